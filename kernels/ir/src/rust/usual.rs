//! A second program for the usual launch, which is faster on a GPU.
//!
//! In such a launch no buffer and no shape has more than [`MAX_USUAL_LEN`] elements, so most indices can be computed and compared
//! in 32 bits. And a slice that is indexed by the item's own index has an element for every item, so that needs no check.

use std::collections::HashMap;

use crate::{Block, Builder, Expr, ExprKind, Op, Place, Root, Scalar, Statement, Type};

/// The most elements in a buffer, and the most items, of a usual launch.
pub const MAX_USUAL_LEN: usize = 1 << 30;

/// The least and the greatest value that a `U64` would have if its arithmetic did not wrap.
type Range = (i128, i128);

const HALF: i128 = 1 << 31;

#[derive(Default)]
pub(super) struct Usual {
    ranges: HashMap<Expr, Range>,
    /// For each variable that has been narrowed: its old value, and what gives that now.
    widened: HashMap<Expr, Expr>,
    /// For each slice: that the item's index is within it, and its parameter's position.
    coverings: Vec<(Expr, usize)>,
    /// The positions of the slices that the program takes to have an element for every item.
    pub(super) covering: Vec<usize>,
}

impl Usual {
    /// Notes the length of a buffer, which is a whole `slice` at that position if there is one.
    pub(super) fn note_buffer(&mut self, len: &Expr, slice: Option<usize>, index: &Expr) {
        self.ranges.insert(len.clone(), (0, MAX_USUAL_LEN as i128));
        self.coverings.extend(slice.map(|position| (index.clone().less(len.clone()), position)));
    }

    pub(super) fn note_item(&mut self, position: &[Expr], shape: &[Expr], index: &Expr) {
        let max = MAX_USUAL_LEN as i128;
        // The index is used only within the shape. A position may lie beyond it, in the last group.
        self.ranges.insert(index.clone(), (0, max));
        self.ranges.extend(position.iter().map(|at| (at.clone(), (0, max + max / 2))));
        for (axis, along) in shape.iter().enumerate() {
            self.ranges.insert(along.clone(), (0, max));
            for other in &shape[..axis] {
                self.ranges.insert(along.clone() * other.clone(), (0, max));
                self.ranges.insert(other.clone() * along.clone(), (0, max));
            }
        }
    }

    /// Whether `condition` holds in a launch whose slices cover its items, which the program then needs.
    pub(super) fn assume_covered(&mut self, condition: &Expr) -> bool {
        let Some(&(_, position)) = self.coverings.iter().find(|(covered, _)| covered == condition) else {
            return false;
        };
        if !self.covering.contains(&position) {
            self.covering.push(position);
        }
        true
    }

    fn range(&self, value: &Expr) -> Option<Range> {
        if *value.ty() != Type::Scalar(Scalar::U64) {
            return None;
        }
        let range = match (self.ranges.get(value), value.kind()) {
            (Some(known), _) => *known,
            (_, ExprKind::Constant(bits)) => (bits.cast_signed().into(), bits.cast_signed().into()),
            (_, ExprKind::Cast(inner)) => {
                inner.ty().scalar().filter(|from| from.is_integer() && from.size() < 8)?.limits()
            }
            (_, ExprKind::Op(op @ (Op::Add | Op::Sub | Op::Mul), operands)) => {
                let a = self.range(&operands[0])?;
                let b = self.range(&operands[1])?;
                let products = [a.0 * b.0, a.0 * b.1, a.1 * b.0, a.1 * b.1];
                match op {
                    Op::Add => (a.0 + b.0, a.1 + b.1),
                    Op::Sub => (a.0 - b.1, a.1 - b.0),
                    _ => (products.into_iter().min()?, products.into_iter().max()?),
                }
            }
            _ => return None,
        };
        (-2 * HALF <= range.0 && range.1 < 2 * HALF).then_some(range)
    }

    /// Whether the low 32 bits of two values compare as the values do.
    fn compare_narrowly(&self, operands: &[Expr]) -> bool {
        let (Some(a), Some(b)) = (self.range(&operands[0]), self.range(&operands[1])) else { return false };
        // A value below zero is above any small one, in 32 bits as in 64.
        let is_safe = |one: Range, other: Range| one.0 >= 0 || (one.0 >= -HALF && other.1 < HALF);
        is_safe(a, b) && is_safe(b, a)
    }

    fn narrow_one(&self, expr: Expr) -> Expr {
        match expr.kind() {
            ExprKind::Op(op @ (Op::Lt | Op::Le | Op::Eq | Op::Ne), operands)
                if self.compare_narrowly(operands) =>
            {
                Expr::op(*op, [low_half(&operands[0]), low_half(&operands[1])])
            }
            // An index that is used is in bounds, and so is small.
            ExprKind::Load(place @ Place { root: Root::Element(memory, index), .. })
                if self.range(index).is_some() =>
            {
                Place { root: Root::Element(*memory, low_half(index)), ..place.clone() }.load()
            }
            _ => self.widened.get(&expr).cloned().unwrap_or(expr),
        }
    }

    /// Keeps indices in 32 bits, and compares them there, wherever that gives the same result.
    pub(super) fn narrow(&mut self, builder: &mut Builder, block: &mut Block) {
        for statement in block {
            statement.rewrite(&|expr| self.narrow_one(expr));
            if let Statement::Declare(id, value) = statement {
                let wide = builder.place(*id).load();
                let range = self.ranges.get(&wide).copied().or_else(|| self.range(value));
                if let Some((least, greatest)) = range.filter(|_| builder.is_fixed(&wide)) {
                    let mut stand_in = wide.clone();
                    if least >= 0 || (least >= -HALF && greatest < HALF) {
                        builder.program.variables[id.0].ty = Scalar::U32.into();
                        *value = low_half(value);
                        stand_in = builder
                            .place(*id)
                            .load()
                            .cast(if least < 0 { Scalar::I32 } else { Scalar::U32 })
                            .cast(Scalar::U64);
                        self.widened.insert(wide, stand_in.clone());
                    }
                    self.ranges.insert(stand_in, (least, greatest));
                }
            }
            for inner in statement.blocks_mut() {
                self.narrow(builder, inner);
            }
        }
    }
}

/// The low 32 bits of an integer, computed in 32 bits.
fn low_half(value: &Expr) -> Expr {
    let is_wide =
        |value: &Expr| value.ty().scalar().is_some_and(|scalar| scalar.is_integer() && scalar.size() >= 4);
    match value.kind() {
        ExprKind::Op(op @ (Op::Add | Op::Sub | Op::Mul), operands) if is_wide(value) => {
            Expr::op(*op, [low_half(&operands[0]), low_half(&operands[1])])
        }
        ExprKind::Cast(inner) if is_wide(inner) && is_wide(value) => low_half(inner),
        _ => value.clone().cast(Scalar::U32),
    }
}
