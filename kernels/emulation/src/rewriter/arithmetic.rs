//! What stands for each type, operation and cast. A method's scalars are the source's, and its expressions have been rewritten.

use std::collections::HashMap;
use std::sync::Arc;

use wakeline_core::Result;
use wakeline_core::ir::{Expr, Op, Routine, Scalar, Type};
use wakeline_core::lang::Value;

use super::{rewrite_routine, routine_of_kernel};
use crate::integer::Pair;
use crate::routines::{Task, cast_word};
use crate::{Hardware, Subnormals};

pub(super) struct Arithmetic<'h> {
    pub(super) hardware: &'h dyn Hardware,
    /// The program's own routines, each with what it has become.
    pub(super) called: Vec<(Arc<Routine>, Arc<Routine>)>,
    /// The hardware may flush subnormal `f32`, and the program must keep them.
    pub(super) mends: bool,
    /// One of our own routines is being rewritten. Those know what the hardware does with subnormal numbers, and need no guards.
    is_in_routine: bool,
    pair: Type,
    routines: HashMap<Task, Arc<Routine>>,
}

impl<'h> Arithmetic<'h> {
    pub(super) fn new(hardware: &'h dyn Hardware, may_flush: bool) -> Self {
        Self {
            called: Vec::new(),
            hardware,
            mends: !may_flush && hardware.subnormals() != Subnormals::Kept,
            is_in_routine: false,
            pair: Pair::ty(),
            routines: HashMap::new(),
        }
    }

    fn is_pair(&self, scalar: Scalar) -> bool {
        scalar.size() == 8 && !self.hardware.has_int64()
    }

    pub(super) fn has(&self, scalar: Scalar) -> bool {
        !self.is_pair(scalar) && (scalar != Scalar::F64 || self.hardware.has_f64())
    }

    /// It has the same size and alignment.
    pub(super) fn ty(&self, ty: &Type) -> Type {
        match ty {
            Type::Scalar(scalar) if self.is_pair(*scalar) => self.pair.clone(),
            Type::Scalar(scalar) if !self.has(*scalar) => Scalar::U64.into(),
            Type::Array(element, len) => Type::array(self.ty(element), *len),
            Type::Struct(structure) => {
                let fields = structure.fields.iter().map(|(name, field)| (name.as_str(), self.ty(field)));
                Type::structure(&structure.name, structure.align, fields.collect())
            }
            Type::Scalar(_) => ty.clone(),
        }
    }

    pub(super) fn constant(&self, scalar: Scalar, bits: u64) -> Expr {
        Expr::from_bytes(&self.ty(&scalar.into()), &bits.to_le_bytes()).expect("no scalar has more bytes")
    }

    fn call(&mut self, task: Task, arguments: Vec<Expr>) -> Result<Expr> {
        if !self.routines.contains_key(&task) {
            let plain = routine_of_kernel(&*task.kernel_program()?, &task.name(), task.arity())?;
            let was_in_routine = std::mem::replace(&mut self.is_in_routine, true);
            let routine = rewrite_routine(&plain, self);
            self.is_in_routine = was_in_routine;
            self.routines.insert(task, routine?);
        }
        Ok(Expr::call(&self.routines[&task], arguments))
    }

    /// An operand or a result of the hardware's own arithmetic.
    fn masked(&mut self, value: Expr) -> Result<Expr> {
        if self.hardware.subnormals() == Subnormals::Masked && value.ty().scalar() == Some(Scalar::F32) {
            self.call(Task::Flush, vec![value])
        } else {
            Ok(value)
        }
    }

    fn widened(&self, word: Expr) -> Expr {
        Expr::compose(self.pair.clone(), vec![word, 0u32.into()])
    }

    pub(super) fn op(&mut self, op: Op, scalar: Scalar, mut operands: Vec<Expr>) -> Result<Expr> {
        let result = op.result(scalar);
        let as_result = |word: Expr| if result == Scalar::Bool { word.differs(0u32.into()) } else { word };
        if scalar.is_float() || op == Op::MulHigh {
            let mends = self.mends && scalar == Scalar::F32;
            let has_guard = matches!(op, Op::Add | Op::Sub | Op::Mul | Op::MulAdd);
            // The library functions are within their bounds whether or not a product is rounded before its sum.
            if op == Op::MulAdd && self.is_in_routine && self.has(scalar) && !self.hardware.has_op(op, scalar)
            {
                let addend = operands.pop().expect("it has three operands");
                let product = self.op(Op::Mul, scalar, operands)?;
                return self.op(Op::Add, scalar, vec![product, addend]);
            }
            if !self.has(scalar) || !self.hardware.has_op(op, scalar) || mends && !has_guard {
                return self.call(Task::Op(op, scalar), operands).map(as_result);
            }
            if mends && !self.is_in_routine {
                return self.call(Task::Guarded(op), operands);
            }
            let operands: Vec<_> =
                operands.into_iter().map(|operand| self.masked(operand)).collect::<Result<_>>()?;
            return self.masked(Expr::op(op, operands));
        } else if self.is_pair(scalar) {
            if let (Op::Shl | Op::Shr, [_, distance]) = (op, &mut operands[..]) {
                *distance = self.widened(distance.clone());
            }
            let pair = self.call(Task::PairOp(op, scalar), operands)?;
            return Ok(if result == scalar { pair } else { as_result(pair.member(0)) });
        }
        Ok(Expr::op(op, operands))
    }

    pub(super) fn bitcast(&self, value: Expr, to: Scalar) -> Expr {
        match self.ty(&to.into()) {
            Type::Scalar(to) => value.bitcast(to),
            _ => value,
        }
    }

    pub(super) fn cast(&mut self, value: Expr, from: Scalar, to: Scalar) -> Result<Expr> {
        if !from.is_float() && !to.is_float() {
            return self.cast_integer(value, from, to);
        }
        if from == Scalar::Bool {
            return Ok(value.select(
                self.constant(to, Expr::from(1u32).cast(to).as_constant().unwrap_or(0)),
                self.constant(to, 0),
            ));
        }
        let mends = self.mends && from.is_float() && to.is_float() && from != to;
        let has_guard = !from.is_half() && !to.is_half();
        if self.has(from) && self.has(to) && self.hardware.has_cast(from, to) && (!mends || has_guard) {
            if mends && !self.is_in_routine {
                return self.call(Task::GuardedCast(to), vec![value]);
            }
            let value = self.masked(value)?;
            return self.masked(value.cast(to));
        }
        let word = cast_word(from, to);
        let bits = self.cast_integer(self.bitcast(value, from.unsigned()), from.unsigned(), word)?;
        let bits = self.call(Task::Cast(from, to), vec![bits])?;
        let bits = self.cast_integer(bits, word, to.unsigned())?;
        Ok(self.bitcast(bits, to))
    }

    fn cast_integer(&mut self, value: Expr, from: Scalar, to: Scalar) -> Result<Expr> {
        Ok(match (self.is_pair(from), self.is_pair(to)) {
            (false, false) => value.cast(to),
            (true, true) => value,
            (true, false) => value.member(0).cast(to),
            (false, true) if from.is_signed() => {
                self.call(Task::Extend, vec![self.widened(value.cast(Scalar::U32))])?
            }
            (false, true) => self.widened(value.cast(Scalar::U32)),
        })
    }
}
