//! Emits a program as WGSL, once [`emulate`](wakeline_emulation::emulate) has left only what [`Arithmetic`](crate::arithmetic::Arithmetic) has.
//!
//! Every number is kept as its bits, in a `u32` or a `u64` whose unused bits are zero. So WGSL needs no small or signed types, and no
//! constant is ever a float that it would refuse.

mod expressions;
mod fences;
mod memory;
mod operations;
mod statements;
mod unrolling;

use std::collections::HashMap;
use std::fmt::Write;

use wakeline_core::ir::{Access, Expr, Parameter, Program, Routine, Scalar, Type, VariableId};
use wgpu::Features;

use crate::interface::{FIRST_PARAMETER_WORD, Interface, Slot, Variant};
use fences::Fences;
use memory::Layout;

/// The code of a program, for [`Interface::source`].
pub(crate) struct Shader {
    pub(crate) interface: Interface,
    /// The types, shared arrays and functions.
    definitions: String,
    /// The statements of the entry point.
    body: String,
    has_subgroups: bool,
    has_f64: bool,
}

impl Shader {
    /// Short loops are unrolled as long as that makes at most `max_copies` of a statement.
    pub(crate) fn new(program: &Program, features: Features, max_copies: u64) -> Self {
        let mut module = Module { max_copies, ..Module::default() };
        let mut emitter = Emitter::new(program, &mut module);
        let mut slots = Vec::new();
        let mut word = FIRST_PARAMETER_WORD;
        for parameter in &program.parameters {
            let slot = match *parameter {
                Parameter::Buffer(id) => Slot::Buffer {
                    name: emitter.memory_name(id),
                    element: emitter.bind_buffer(id, word),
                    is_written: program.memories[id.0].access != Access::Read,
                    is_coherent: emitter.fences.is_shared(id)
                        && features.contains(Features::MEMORY_DECORATION_COHERENT),
                },
                Parameter::Value(id) => {
                    emitter.bind_value(id, word);
                    Slot::Value { bytes: program.variables[id.0].ty.size() }
                }
            };
            word += slot.words();
            slots.push(slot);
        }
        emitter.declare_shared();
        emitter.block(&program.body);
        let body = emitter.body;
        Self {
            interface: Interface(slots),
            definitions: module.definitions,
            body,
            has_subgroups: program.subgroup_size > 1,
            has_f64: module.has_f64,
        }
    }

    /// One whose statements were written in WGSL.
    pub(crate) fn by_hand(slots: Vec<Slot>, body: &str) -> Self {
        Self {
            interface: Interface(slots),
            definitions: String::new(),
            body: body.into(),
            has_subgroups: false,
            has_f64: body.contains("f64("),
        }
    }

    /// `checks_loops` adds the test for [a driver that cuts loops short](crate::llvmpipe).
    pub(crate) fn source(&self, variant: Variant, checks_loops: bool) -> String {
        let extensions = if self.has_f64 { "enable wgpu_f64;\n" } else { "" };
        let mut source = extensions.to_owned() + &self.interface.declarations(variant) + &self.definitions;
        let [x, y, z] = variant.group_size;
        // Nothing says that consecutive local ids share a subgroup, so a program with subgroups counts by those.
        let (inputs, local_id) = if self.has_subgroups {
            (
                "@builtin(subgroup_id) subgroup: u32, @builtin(subgroup_size) lanes: u32, @builtin(subgroup_invocation_id) lane: u32",
                "\n    let index = subgroup * lanes + lane;\n    \
                 let local_id = vec3(index % GROUP_SIZE.x, index / GROUP_SIZE.x % GROUP_SIZE.y, index / (GROUP_SIZE.x * GROUP_SIZE.y));",
            )
        } else {
            ("@builtin(local_invocation_id) local_id: vec3<u32>", "")
        };
        let [declaration, check] = if checks_loops { crate::llvmpipe::CHECK } else { ["", ""] };
        _ = write!(
            source,
            "{declaration}const GROUP_SIZE = vec3({x}u, {y}u, {z}u);\n\n\
             @compute @workgroup_size({x}, {y}, {z})\n\
             fn main(@builtin(workgroup_id) dispatched: vec3<u32>, {inputs}) {{{local_id}\n    var group_size = GROUP_SIZE;\n{}{}{check}}}\n",
            crate::interface::FIND_GROUP,
            self.body
        );
        source
    }
}

/// What the functions of a shader share.
#[derive(Default)]
struct Module {
    definitions: String,
    types: HashMap<Type, String>,
    routines: HashMap<*const Routine, String>,
    helpers: Vec<String>,
    max_copies: u64,
    has_f64: bool,
}

/// Emits one function.
struct Emitter<'a> {
    program: &'a Program,
    module: &'a mut Module,
    /// By memory.
    layouts: Vec<Layout>,
    fences: Fences,
    /// The integers that are known in this copy of an unrolled loop.
    constants: HashMap<VariableId, Expr>,
    body: String,
    depth: usize,
    temporaries: usize,
}

/// The letters and digits of a user's name. A suffix always follows, so it is no word of the language.
fn identifier(name: &str) -> String {
    let words = name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("_");
    if name.starts_with(|letter: char| letter.is_ascii_alphabetic()) { name } else { format!("v{name}") }
}

/// The type that holds a scalar.
fn word_of(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::Bool => "bool",
        _ if scalar.size() == 8 => "u64",
        _ => "u32",
    }
}

fn literal(scalar: Scalar, bits: u64) -> String {
    let suffix = if scalar.size() == 8 { "lu" } else { "u" };
    match scalar {
        Scalar::Bool => (bits != 0).to_string(),
        _ if bits > 0xffff => format!("{bits:#x}{suffix}"),
        _ => format!("{bits}{suffix}"),
    }
}

impl<'a> Emitter<'a> {
    fn new(program: &'a Program, module: &'a mut Module) -> Self {
        let layouts = memory::survey(program);
        Self {
            program,
            module,
            layouts,
            fences: Fences::new(program),
            constants: HashMap::new(),
            body: String::new(),
            depth: 1,
            temporaries: 0,
        }
    }

    fn line(&mut self, text: impl AsRef<str>) {
        _ = writeln!(self.body, "{:indent$}{}", "", text.as_ref(), indent = 4 * self.depth);
    }

    fn new_name(&mut self) -> String {
        self.temporaries += 1;
        format!("t{}", self.temporaries)
    }

    /// Evaluates `text` here, and gives a name for its value.
    fn keep(&mut self, text: String) -> String {
        let name = self.new_name();
        self.line(format!("let {name} = {text};"));
        name
    }

    /// Defines a function unless that has been done, and gives its name.
    fn helper(&mut self, name: String, signature: &str, body: &str) -> String {
        if !self.module.helpers.contains(&name) {
            _ = writeln!(self.module.definitions, "fn {name}{signature} {{ {body} }}");
            self.module.helpers.push(name.clone());
        }
        name
    }

    fn ty(&mut self, ty: &Type) -> String {
        match ty {
            Type::Scalar(scalar) => word_of(*scalar).into(),
            Type::Array(element, len) => format!("array<{}, {len}>", self.ty(element)),
            Type::Struct(_) if self.module.types.contains_key(ty) => self.module.types[ty].clone(),
            Type::Struct(structure) => {
                let mut fields = Vec::new();
                for (position, (_, field)) in
                    structure.fields.iter().enumerate().filter(|(_, (_, field))| field.size() > 0)
                {
                    fields.push(format!(
                        "{}: {}",
                        expressions::field_name(structure, position),
                        self.ty(field)
                    ));
                }
                let name = format!("{}_t{}", identifier(&structure.name), self.module.types.len());
                _ = writeln!(self.module.definitions, "struct {name} {{ {} }}", fields.join(", "));
                self.module.types.insert(ty.clone(), name.clone());
                name
            }
        }
    }

    /// Defines a routine unless that has been done, and gives its name.
    fn routine(&mut self, routine: &Routine) -> String {
        if let Some(name) = self.module.routines.get(&std::ptr::from_ref(routine)) {
            return name.clone();
        }
        let program = &routine.program;
        let mut inner = Emitter::new(program, self.module);
        let mut parameters = Vec::new();
        for parameter in &program.parameters {
            if let Parameter::Value(id) = *parameter {
                parameters.push(format!(
                    "{}: {}",
                    inner.variable_name(id),
                    inner.ty(&program.variables[id.0].ty)
                ));
            }
        }
        inner.block(&program.body);
        let ty = inner.ty(routine.result.ty());
        let result = inner.expr(&routine.result);
        let body = inner.body;

        let name = format!("{}_r{}", identifier(&program.name), self.module.routines.len());
        _ = writeln!(
            self.module.definitions,
            "fn {name}({}) -> {ty} {{\n{body}    return {result};\n}}",
            parameters.join(", ")
        );
        self.module.routines.insert(routine, name.clone());
        name
    }
}
