//! Buffers, shared arrays and the launch's values, which have the layout of C where WGSL has its own.
//!
//! Each is declared as an array of *units*, and a value is put together from their words.

use std::collections::HashMap;
use std::fmt::Write;

use wakeline_core::ir::{
    Block, Expr, ExprKind, MemoryId, Place, Program, Root, Scalar, Selector, Space, Statement, SubgroupOp,
    Type, VariableId,
};

use super::{Emitter, identifier, word_of};
use crate::interface::parameter_word;

/// How a memory is declared and addressed.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// The bytes that an address counts in. At 1, the array still has words.
    unit: usize,
    /// Each unit is one element, which is a scalar.
    is_scalar: bool,
    /// It has atomic operations, or stores to parts of words whose other parts other work-items may be writing.
    is_atomic: bool,
}

/// How a program uses a memory.
#[derive(Clone, Default)]
struct Usage {
    /// The greatest unit that suits all its places.
    max_unit: Option<usize>,
    is_atomic: bool,
    is_written: bool,
}

impl Usage {
    fn note(&mut self, place: &Place, element: &Type, is_store: bool) {
        let mut unit = if is_store && !place.path.is_empty() { place.ty.align().min(4) } else { 16 };
        let mut ty = element;
        for selector in &place.path {
            let position = if let Selector::Member(position) = selector { *position } else { 0 };
            ty = ty.member(position).unwrap_or(ty);
            if let Selector::Index(_) = selector {
                unit = unit.min(ty.align()).min(4);
            }
        }
        self.max_unit = Some(self.max_unit.map_or(unit, |most| most.min(unit)));
        self.is_written |= is_store;
    }
}

fn note_loads(program: &Program, expr: &Expr, usages: &mut [Usage]) {
    if let ExprKind::Load(place @ Place { root: Root::Element(id, _), .. }) = expr.kind() {
        usages[id.0].note(place, &program.memories[id.0].element, false);
    }
    for operand in expr.operands() {
        note_loads(program, operand, usages);
    }
}

fn note_block(program: &Program, block: &Block, usages: &mut [Usage]) {
    for statement in block {
        match statement {
            Statement::Store(place @ Place { root: Root::Element(id, _), .. }, _) => {
                usages[id.0].note(place, &program.memories[id.0].element, true);
            }
            Statement::Atomic { memory, .. } => {
                usages[memory.0].is_atomic = true;
            }
            _ => {}
        }
        for expr in statement.expressions() {
            note_loads(program, expr, usages);
        }
        for inner in statement.blocks() {
            note_block(program, inner, usages);
        }
    }
}

/// The layout of each memory.
pub(super) fn survey(program: &Program) -> Vec<Layout> {
    let mut usages = vec![Usage::default(); program.memories.len()];
    note_block(program, &program.body, &mut usages);
    // naga's barrier for a subgroup orders no memory, so only atomic accesses keep their order around it.
    let is_subgroup_barrier =
        |statement: &Statement| matches!(statement, Statement::Subgroup(SubgroupOp::Barrier, _));
    if program.body.iter().any(|statement| statement.any(&is_subgroup_barrier)) {
        for usage in usages.iter_mut().filter(|usage| usage.is_written && !usage.is_atomic) {
            usage.is_atomic = true;
            usage.max_unit = usage.max_unit.min(Some(4));
        }
    }
    let mut layouts = Vec::new();
    for (memory, usage) in program.memories.iter().zip(usages) {
        // A shared array starts where we like, so only the size of its elements matters.
        let is_shared = memory.space != Space::Buffer;
        let widest = if is_shared {
            1 << memory.element.size().trailing_zeros().min(4)
        } else {
            memory.element.align()
        };
        let unit = widest.min(usage.max_unit.unwrap_or(16));
        layouts.push(Layout {
            unit: if unit < 4 { 1 } else { unit },
            is_scalar: memory.element.scalar().is_some() && unit == memory.element.size().max(4),
            is_atomic: usage.is_atomic || usage.is_written && unit < 4,
        });
    }
    layouts
}

impl Layout {
    fn unit_type(self) -> String {
        let plain = match self.unit {
            8 if self.is_scalar => "u64",
            8 => "vec2<u32>",
            16 => "vec4<u32>",
            _ => "u32",
        };
        if self.is_atomic { format!("atomic<{plain}>") } else { plain.into() }
    }

    fn read(self, unit: String) -> String {
        if self.is_atomic { format!("atomicLoad(&{unit})") } else { unit }
    }

    fn write(self, unit: String, value: &str) -> String {
        if self.is_atomic { format!("atomicStore(&{unit}, {value});") } else { format!("{unit} = {value};") }
    }
}

/// A scalar from the bits that start at its first byte. `next` gives the word after those.
fn from_bits(scalar: Scalar, bits: String, next: impl FnOnce() -> String) -> String {
    match scalar.size() {
        _ if scalar == Scalar::Bool => format!("(({bits} & 255u) != 0u)"),
        8 => format!("(u64({bits}) | (u64({}) << 32u))", next()),
        4 => bits,
        _ => format!("({bits} & {}u)", (1u32 << scalar.bits()) - 1),
    }
}

impl Emitter<'_> {
    pub(super) fn memory_name(&self, id: MemoryId) -> String {
        format!("{}_m{}", identifier(&self.program.memories[id.0].name), id.0)
    }

    /// Finds where a buffer's view starts, from its byte offset in this word of the parameters. It returns the type of its units.
    pub(super) fn bind_buffer(&mut self, id: MemoryId, word: usize) -> String {
        let layout = self.layouts[id.0];
        self.line(format!(
            "let {}_start = {} / {}u;",
            self.memory_name(id),
            parameter_word(word),
            layout.unit
        ));
        layout.unit_type()
    }

    pub(super) fn bind_value(&mut self, id: VariableId, first_word: usize) {
        let ty = &self.program.variables[id.0].ty;
        let value = self.assemble(ty, 0, &mut |_, offset| {
            let word = parameter_word(first_word + offset / 4);
            if offset % 4 == 0 { word } else { format!("({word} >> {}u)", offset % 4 * 8) }
        });
        self.line(format!("let {} = {value};", self.variable_name(id)));
    }

    pub(super) fn declare_shared(&mut self) {
        for (id, memory) in self.program.memories.iter().enumerate() {
            if let Space::Shared(len) = memory.space {
                let layout = self.layouts[id];
                let units = (len * memory.element.size()).div_ceil(layout.unit.max(4));
                let name = self.memory_name(MemoryId(id));
                _ = writeln!(
                    self.module.definitions,
                    "var<workgroup> {name}: array<{}, {units}>;",
                    layout.unit_type()
                );
            }
        }
    }

    /// The value of a type that starts at `offset`. `bits_at` gives a word whose first bits are those from a byte offset on.
    fn assemble(
        &mut self,
        ty: &Type,
        offset: usize,
        bits_at: &mut dyn FnMut(&mut Self, usize) -> String,
    ) -> String {
        if let Some(scalar) = ty.scalar() {
            return from_bits(scalar, bits_at(self, offset), || bits_at(self, offset + 4));
        }
        let members = ty.members().into_iter().filter(|(_, member)| member.size() > 0);
        let members: Vec<_> =
            members.map(|(start, member)| self.assemble(member, offset + start, bits_at)).collect();
        format!("{}({})", self.ty(ty), members.join(", "))
    }

    /// The first unit of an element.
    pub(super) fn position(&mut self, id: MemoryId, index: &Expr) -> String {
        let memory = &self.program.memories[id.0];
        // WGSL refuses a constant that is out of bounds or overflows, even in code that never runs.
        let index = match (self.folded(index).as_constant(), memory.space) {
            (Some(at), Space::Shared(len)) => Expr::from(at.min(len as u64 - 1)),
            _ => index.clone(),
        };
        let units = (memory.element.size() / self.layouts[id.0].unit) as u32;
        let position = self.expr(&(index.cast(Scalar::U32) * units.into()));
        if memory.space == Space::Buffer {
            format!("({}_start + {position})", self.memory_name(id))
        } else {
            position
        }
    }

    /// A name for the unit that a place lies in or after, and its offset from there in bytes.
    fn address(&mut self, id: MemoryId, index: &Expr, place: &Place) -> (String, usize) {
        let mut unit = self.position(id, index);
        let mut offset = 0;
        let mut ty = &self.program.memories[id.0].element;
        for selector in &place.path {
            match selector {
                Selector::Member(position) => {
                    let (start, member) = ty.members()[*position];
                    offset += start;
                    ty = member;
                }
                Selector::Index(index) => {
                    let last = ty.members().len().saturating_sub(1) as u64;
                    let index =
                        &self.folded(index).as_constant().map_or(index.clone(), |at| at.min(last).into());
                    ty = ty.member(0).unwrap_or(ty);
                    let units = (ty.size() / self.layouts[id.0].unit) as u32;
                    unit = format!(
                        "({unit} + {})",
                        self.expr(&(index.clone().cast(Scalar::U32) * units.into()))
                    );
                }
            }
        }
        (self.keep(unit), offset)
    }

    pub(super) fn load(&mut self, id: MemoryId, index: &Expr, place: &Place) -> String {
        let layout = self.layouts[id.0];
        let name = self.memory_name(id);
        if layout.is_scalar {
            return layout.read(format!("{name}[{}]", self.position(id, index)));
        }
        let (first, offset) = self.address(id, index, place);
        // A GPU loads a whole vector at once.
        let mut loaded = HashMap::new();
        self.assemble(&place.ty, offset, &mut |this, offset| {
            if layout.unit == 1 {
                let word = layout.read(format!("{name}[({first} + {offset}u) >> 2u]"));
                return format!("({word} >> ((({first} + {offset}u) & 3u) * 8u))");
            }
            let at = offset / layout.unit;
            let unit = loaded
                .entry(at)
                .or_insert_with(|| this.keep(layout.read(format!("{name}[{first} + {at}u]"))));
            let word =
                if layout.unit == 4 { unit.clone() } else { format!("{unit}[{}]", offset % layout.unit / 4) };
            if offset % 4 == 0 { word } else { format!("({word} >> {}u)", offset % 4 * 8) }
        })
    }

    /// Lists each scalar of a value, or each word of a longer one, with its byte offset and its size.
    fn take_apart(
        &mut self,
        value: String,
        ty: &Type,
        offset: usize,
        parts: &mut Vec<(usize, usize, String)>,
    ) {
        match ty {
            Type::Scalar(scalar) if word_of(*scalar) == "u32" => parts.push((offset, scalar.size(), value)),
            Type::Scalar(Scalar::Bool) => parts.push((offset, 1, format!("u32({value})"))),
            Type::Scalar(_) => parts.extend([
                (offset, 4, format!("u32({value})")),
                (offset + 4, 4, format!("u32({value} >> 32u)")),
            ]),
            _ => {
                for (position, (start, member)) in
                    ty.members().into_iter().enumerate().filter(|(_, (_, member))| member.size() > 0)
                {
                    self.take_apart(
                        format!("{value}{}", super::expressions::member(ty, position)),
                        member,
                        offset + start,
                        parts,
                    );
                }
            }
        }
    }

    pub(super) fn store(&mut self, id: MemoryId, index: &Expr, place: &Place, value: &Expr) {
        let layout = self.layouts[id.0];
        let name = self.memory_name(id);
        let value = self.expr(value);
        if layout.is_scalar {
            let statement = layout.write(format!("{name}[{}]", self.position(id, index)), &value);
            return self.line(statement);
        }
        // As a variable it is no constant, whose conversion WGSL might refuse.
        let kept = self.new_name();
        self.line(format!("var {kept} = {value};"));
        let (first, offset) = self.address(id, index, place);
        let mut parts = Vec::new();
        self.take_apart(kept, &place.ty, 0, &mut parts);
        if layout.unit == 1 {
            let store = self.byte_store(&name);
            for (start, size, bits) in parts {
                self.line(format!(
                    "{store}({first} + {}u, {bits}, {:#x}u);",
                    offset + start,
                    u32::MAX >> (32 - 8 * size)
                ));
            }
            return;
        }
        let mut words = vec![Vec::new(); place.ty.size() / 4];
        for (start, _, bits) in parts {
            words[start / 4].push(if start % 4 == 0 {
                bits
            } else {
                format!("({bits} << {}u)", start % 4 * 8)
            });
        }
        let words: Vec<_> =
            words.iter().map(|bits| if bits.is_empty() { "0u".into() } else { bits.join(" | ") }).collect();
        for (at, unit) in (offset / layout.unit..).zip(words.chunks(layout.unit / 4)) {
            let value = if layout.unit == 4 {
                unit[0].clone()
            } else {
                format!("{}({})", layout.unit_type(), unit.join(", "))
            };
            self.line(layout.write(format!("{name}[{first} + {at}u]"), &value));
        }
    }

    /// The name of a function that replaces some bytes of a word, and leaves the others as they are.
    fn byte_store(&mut self, name: &str) -> String {
        let body = format!(
            "let shift = (at & 3u) * 8u; var seen = atomicLoad(&{name}[at >> 2u]); loop {{ \
             let outcome = atomicCompareExchangeWeak(&{name}[at >> 2u], seen, (seen & ~(mask << shift)) | (bits << shift)); \
             if outcome.exchanged {{ break; }} seen = outcome.old_value; }}"
        );
        self.helper(format!("{name}_store"), "(at: u32, bits: u32, mask: u32)", &body)
    }
}
