//! Emits atomic operations. Those that a device lacks become a loop around compare-and-swap.

use super::Emitter;
use crate::{AtomicOp, Expr, MemoryId, Scalar, Space};

impl Emitter<'_> {
    /// The call, as an expression for the element's old value.
    pub(super) fn atomic(&mut self, op: AtomicOp, id: MemoryId, index: &Expr, operands: &[Expr]) -> String {
        let memory = &self.program.memories[id.0];
        let scalar = memory.element.scalar().unwrap_or(Scalar::U32);
        let space = if memory.space == Space::Buffer { "GLOBAL" } else { "LOCAL" };
        if let Some(pragma) = self.table.enable_long_atomics.filter(|_| scalar.size() == 8) {
            self.define(pragma.into());
        }
        let index = self.value(index);
        let mut arguments = vec![format!("&{}[{index}]", self.memories[id.0])];
        arguments.extend(operands.iter().map(|operand| self.expr(operand)));

        // Signed types have the device's own function only where the sign matters.
        let native = (self.table.atomic)(op, scalar);
        let suits_sign = !scalar.is_signed() || matches!(op, AtomicOp::Min | AtomicOp::Max);
        // CUDA's addition to global memory flushes subnormal `f32`.
        let flushes = op == AtomicOp::Add && scalar == Scalar::F32 && memory.space == Space::Buffer;
        let function = match native.as_ref().filter(|_| suits_sign && !flushes) {
            Some(native) => native.clone(),
            None => {
                let name = format!("atomic_{op:?}_{space}_{scalar}").to_lowercase();
                let values = ["", &format!(", {scalar} a"), &format!(", {scalar} a, {scalar} b")][op.arity()]
                    .to_owned();
                let result = if op == AtomicOp::Store { "void".into() } else { scalar.to_string() };
                let mut body = self.atomic_body(op, scalar, space);
                if let Some(add) = native.filter(|_| flushes) {
                    // Beside a term of 2⁻⁹⁵ or more, no subnormal number matters and none can result.
                    body = format!("if (fabs(a) >= 2.6e-29f) return {add}(element, a);\n    {body}");
                }
                self.define(format!(
                    "FUNCTION {result} {name}({space} {scalar}* element{values}) {{\n    {body}\n}}"
                ));
                name
            }
        };
        format!("{function}({})", arguments.join(", "))
    }

    /// Statements that apply `op` to `element`, through the unsigned integer of its size.
    fn atomic_body(&mut self, op: AtomicOp, scalar: Scalar, space: &str) -> String {
        let word = scalar.unsigned();
        let pointer = format!("({space} {word}*)element");
        let native = |op| (self.table.atomic)(op, word).unwrap_or_default();
        let swap = native(AtomicOp::Swap);
        let add = native(AtomicOp::Add);
        let compare_and_swap = native(AtomicOp::CompareAndSwap);
        let [a, b] = ["a", "b"].map(|operand| self.bitcast(operand, scalar, word));
        let load = if self.table.has_atomic_volatile {
            format!("*(volatile {space} {word}*)element")
        } else {
            format!("{add}({pointer}, ({word})0)")
        };
        let is_arithmetic =
            matches!(op, AtomicOp::Min | AtomicOp::Max) || (op == AtomicOp::Add && scalar.is_float());
        let old_bits = match (op, (self.table.atomic)(op, word)) {
            (AtomicOp::Store, _) if self.table.has_atomic_volatile => return format!("{load} = {a};"),
            (AtomicOp::Store, _) => return format!("{swap}({pointer}, {a});"),
            (AtomicOp::Load, _) => load,
            (AtomicOp::CompareAndSwap, _) => format!("{compare_and_swap}({pointer}, {a}, {b})"),
            (_, Some(native)) if !is_arithmetic => format!("{native}({pointer}, {a})"),
            _ => {
                let combined = match op {
                    AtomicOp::Min if scalar.is_float() => "fmin(old, a)",
                    AtomicOp::Max if scalar.is_float() => "fmax(old, a)",
                    AtomicOp::Min => "(old < a ? old : a)",
                    AtomicOp::Max => "(old < a ? a : old)",
                    AtomicOp::And => "(old & a)",
                    AtomicOp::Or => "(old | a)",
                    AtomicOp::Xor => "(old ^ a)",
                    _ => "(old + a)",
                };
                let old = self.bitcast("seen", word, scalar);
                let new = self.bitcast(combined, scalar, word);
                let lines = [
                    &format!("{word} seen = {load};"),
                    "while (true) {",
                    &format!("    const {scalar} old = {old};"),
                    &format!("    const {word} wanted = {new};"),
                    &format!(
                        "    const {word} found = wanted == seen ? seen : {compare_and_swap}({pointer}, seen, wanted);"
                    ),
                    "    if (found == seen) return old;",
                    "    seen = found;",
                    "}",
                ];
                return lines.join("\n    ");
            }
        };
        format!("return {};", self.bitcast(&old_bits, word, scalar))
    }
}
