//! Atomic operations.

use wakeline_core::ir::{AtomicOp, Expr, Loop, MemoryId, Op, Scalar, Statement, VariableId};
use wakeline_core::{Error, Result};

use super::Rewriter;

impl Rewriter<'_, '_> {
    pub(super) fn atomic(
        &mut self,
        op: AtomicOp,
        (memory, index): (MemoryId, &Expr),
        operands: &[Expr],
        old: Option<VariableId>,
    ) -> Result<()> {
        let scalar = self.source.memories[memory.0].element.scalar().expect("the program was validated");
        let hardware = self.arithmetic.hardware;
        if scalar.size() == 8 && !(hardware.has_int64() && hardware.has_int64_atomics()) {
            return Err(Error::Unsupported(format!(
                "kernel `{}` needs atomic operations on `{scalar}`, and this device has none on 64 bits",
                self.source.name
            )));
        }
        let memory = self.memories[&memory];
        let index = self.index(index)?;
        let operands = self.all(operands)?;
        let old = old.map(|id| self.variable(id));
        let combination = match op {
            AtomicOp::Add => Some(Op::Add),
            AtomicOp::Min => Some(Op::Min),
            AtomicOp::Max => Some(Op::Max),
            _ => None,
        };
        let is_native = self.arithmetic.has(scalar)
            && hardware.has_atomic(op, scalar)
            && !(self.arithmetic.mends && scalar == Scalar::F32);
        let Some(combination) = combination.filter(|_| !is_native) else {
            self.builder.push(Statement::Atomic { op, memory, index, operands, old });
            return Ok(());
        };

        let index = self.builder.bind("index", index);
        let operand = self.builder.bind("operand", operands[0].clone());
        let first = self.builder.atomic(AtomicOp::Load, memory, index.clone(), Vec::new());
        let seen = self.builder.variable("seen", first);
        let seen = self.builder.place(seen);
        let combined = self.arithmetic.op(combination, scalar, vec![seen.load(), operand])?;
        let are_same = |a: Expr, b: Expr| a.bitcast(scalar.unsigned()).equals(b.bitcast(scalar.unsigned()));
        let attempt = self.builder.block(|builder| {
            let wanted = builder.bind("wanted", combined);
            builder.when(are_same(wanted.clone(), seen.load()), |builder| builder.push(Statement::Break));
            let found = builder.atomic(AtomicOp::CompareAndSwap, memory, index, vec![seen.load(), wanted]);
            builder.when(are_same(found.clone(), seen.load()), |builder| builder.push(Statement::Break));
            builder.store(seen.clone(), found);
        });
        self.builder.push(Statement::Loop(Loop::new(true.into(), attempt)));
        if let Some(old) = old {
            self.builder.store(self.builder.place(old), seen.load());
        }
        Ok(())
    }
}
