//! Emits a program as CUDA C++ or OpenCL C.
//!
//! The source is in the portable subset that people write by hand, and needs the same prelude before it. So it is also a
//! starting point for a tuned variant. One emitter serves both languages, and a table holds what differs.

mod atomics;
mod barriers;
mod expressions;
mod names;
mod statements;
mod table;

use std::collections::HashMap;
use std::fmt::Write;
use std::mem::take;

use crate::{Access, Parameter, Program, Routine, Scalar, Space, Type};
use names::Names;
use table::Table;

/// A language of the C family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// CUDA C++, for NVRTC.
    Cuda,
    /// OpenCL C 1.2. It has no subgroups, so the program's subgroup size must be 1.
    OpenCl,
}

/// The name of the entry point in [`emit`]'s source. It has a suffix, since C has functions named `dot` and `select`.
pub fn entry_point(program: &Program) -> String {
    format!("{}_kernel", names::identifier(&program.name).trim_end_matches('_'))
}

/// The source of `program`.
pub fn emit(program: &Program, language: Language) -> String {
    match language {
        Language::Cuda => Emitter::new(program, &table::CUDA).source(),
        Language::OpenCl => Emitter::new(&barriers::out_of_branches(program), &table::OPENCL).source(),
    }
}

struct Emitter<'a> {
    program: &'a Program,
    table: &'static Table,
    names: Names,
    /// The C name of each variable and memory, by its id.
    variables: Vec<String>,
    memories: Vec<String>,
    types: HashMap<Type, String>,
    routines: HashMap<*const Routine, String>,
    /// The pragmas, types and functions that the kernel needs, each once and after those that it uses.
    definitions: Vec<String>,
    body: String,
    depth: usize,
}

impl<'a> Emitter<'a> {
    fn new(program: &'a Program, table: &'static Table) -> Self {
        let mut names = Names::default();
        names.take(&entry_point(program));
        let memories = program.memories.iter().map(|memory| names.take_for_buffer(&memory.name)).collect();
        let variables = vec![String::new(); program.variables.len()];
        let (types, routines, definitions, body) = Default::default();
        Self { program, table, names, variables, memories, types, routines, definitions, body, depth: 1 }
    }

    fn source(mut self) -> String {
        let program = self.program;
        let parameters: Vec<_> =
            program.parameters.iter().map(|parameter| self.parameter(*parameter)).collect();
        for (memory, name) in program.memories.iter().zip(self.memories.clone()) {
            let element = self.stored_type(&memory.element);
            match memory.space {
                Space::Buffer => self.line(format!("BIND({name});")),
                Space::Shared(len) => self.line(format!("SHARED {element} {name}[{len}];")),
            }
        }
        self.block(&program.body);

        let mut source = String::from(self.table.header);
        for definition in &self.definitions {
            source += definition;
            source += "\n";
        }
        for (position, check) in program.checks.iter().enumerate() {
            _ = writeln!(source, "// Check {}: {}", position + 1, names::comment(check));
        }
        let bounds = match (self.table.launch_bounds, program.max_group_size) {
            (Some(attribute), Some(items)) => match program.resident_groups {
                Some(groups) => format!("{attribute}({items}, {groups}) "),
                None => format!("{attribute}({items}) "),
            },
            _ => String::new(),
        };
        let mut list = parameters.join(", ");
        if list.len() > 72 {
            list = format!("\n    {}", parameters.join(",\n    "));
        }
        _ = write!(source, "KERNEL void {bounds}{}({list}) {{\n{}}}\n", entry_point(program), self.body);
        source
    }

    /// Defines a routine, unless that has been done, and returns its name.
    fn routine(&mut self, routine: &Routine) -> String {
        if let Some(name) = self.routines.get(&std::ptr::from_ref(routine)) {
            return name.clone();
        }
        let name = self.names.take_for_good(&routine.program.name);
        let scope = self.names.enter();
        let mut inner = Emitter {
            program: &routine.program,
            table: self.table,
            names: take(&mut self.names),
            variables: vec![String::new(); routine.program.variables.len()],
            memories: Vec::new(),
            types: take(&mut self.types),
            routines: take(&mut self.routines),
            definitions: take(&mut self.definitions),
            body: String::new(),
            depth: 1,
        };
        let parameters: Vec<_> = routine.program.parameters.iter().map(|&own| inner.parameter(own)).collect();
        inner.block(&routine.program.body);
        let (ty, result) = (inner.stored_type(routine.result.ty()), inner.expr(&routine.result));
        inner.define(format!(
            "FUNCTION {ty} {name}({}) {{\n{}    return {result};\n}}",
            parameters.join(", "),
            inner.body
        ));
        Emitter {
            names: self.names,
            types: self.types,
            routines: self.routines,
            definitions: self.definitions,
            ..
        } = inner;
        self.names.leave(scope);
        self.routines.insert(routine, name.clone());
        name
    }

    fn parameter(&mut self, parameter: Parameter) -> String {
        match parameter {
            Parameter::Buffer(id) => {
                let memory = &self.program.memories[id.0];
                let direction = if memory.access == Access::Read { "IN" } else { "OUT" };
                format!("{direction}({}, {})", self.stored_type(&memory.element), self.memories[id.0])
            }
            Parameter::Value(id) => {
                let variable = &self.program.variables[id.0];
                self.variables[id.0] = self.names.take(&variable.name);
                format!("{} {}", self.stored_type(&variable.ty), self.variables[id.0])
            }
        }
    }

    fn line(&mut self, text: impl AsRef<str>) {
        _ = writeln!(self.body, "{:indent$}{}", "", text.as_ref(), indent = 4 * self.depth);
    }

    fn define(&mut self, definition: String) {
        if !self.definitions.contains(&definition) {
            self.definitions.push(definition);
        }
    }

    /// The C type of a value in memory. OpenCL leaves the size of `bool` open, and neither language is sure to have halves.
    fn stored_type(&mut self, ty: &Type) -> String {
        if let Some(known) = self.types.get(ty) {
            return known.clone();
        }
        let (name, fields) = match ty {
            Type::Scalar(Scalar::Bool) => return "u8".into(),
            Type::Scalar(Scalar::F16 | Scalar::Bf16) => return "u16".into(),
            Type::Scalar(scalar) => return scalar.to_string(),
            // An array in a struct can be assigned and passed as a value.
            Type::Array(element, len) => {
                let element = self.stored_type(element);
                (format!("Array{len}_{element}"), format!(" {element} at[{len}];"))
            }
            Type::Struct(structure) => {
                let mut fields = String::new();
                for ((_, field), name) in structure.fields.iter().zip(names::fields(structure)) {
                    if field.size() > 0 {
                        _ = write!(fields, " {} {name};", self.stored_type(field));
                    }
                }
                (structure.name.clone(), fields)
            }
        };
        let name = self.names.take_for_good(&name);
        let sized = ty.members().into_iter().filter(|(_, member)| member.size() > 0);
        let is_natural = sized.map(|(_, member)| member.align()).max() == Some(ty.align());
        let align = if is_natural { String::new() } else { (self.table.align)(ty.align()) + " " };
        self.define(format!("typedef struct {align}{{{fields} }} {name};"));
        self.types.insert(ty.clone(), name.clone());
        name
    }
}
