//! Expressions, which have no effects, and the places that they read.

use std::sync::Arc;

use crate::{MemoryId, Op, Routine, Scalar, Type, VariableId, evaluate};

/// A typed expression. Clones are cheap.
///
/// The constructors fold constants. They do not check types: [`Builder::finish`](crate::Builder::finish) does. An expression
/// reads its places when a statement evaluates it, so [`bind`](crate::Builder::bind) one to keep its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expr(Arc<(ExprKind, Type)>);

/// What an expression does. An emitter must handle every case.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ExprKind {
    /// The bits of a scalar. Those above its width are zero, and a `Bool` is 0 or 1.
    Constant(u64),
    /// An array or a struct whose scalars are all zero.
    Zero,
    /// A `U32` that tells where the work-item is, along an axis from 0 to 2.
    Builtin(Builtin, usize),
    /// The value in a place.
    Load(Place),
    /// An operation on scalars that are not halves.
    Op(Op, Vec<Expr>),
    /// Rust's `as`, to the expression's type. A cast to a float rounds to nearest. In a cast to an integer, integers wrap, floats saturate, NaN
    /// gives 0, and a `Bool` 0 or 1. Nothing casts to `Bool`.
    Cast(Expr),
    /// The same bits as another scalar of the same size.
    Bitcast(Expr),
    /// A condition, the value if it holds, and the value if not. Only the chosen one may be evaluated: a bounds check guards a load in this way.
    Select(Expr, Expr, Expr),
    /// An array or a struct, from all its members.
    Compose(Vec<Expr>),
    /// A field of a struct, or an element of an array, by position.
    Member(Expr, usize),
    /// The result of a routine for these arguments. The program of a `#[kernel]` has none.
    Call(Arc<Routine>, Vec<Expr>),
}

/// A work-item's coordinates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    /// Its position in its group.
    LocalId,
    /// Its group's position in the grid.
    GroupId,
    /// The work-items in a group.
    GroupSize,
    /// The groups in the grid.
    GroupCount,
}

/// Somewhere that holds a value. Its indices must be in bounds whenever it is read or written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Place {
    /// The variable or the element that it lies in.
    pub root: Root,
    /// The way from there to it.
    pub path: Vec<Selector>,
    /// The type of its value.
    pub ty: Type,
}

/// Where a [`Place`] starts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Root {
    /// A work-item's own variable.
    Variable(VariableId),
    /// The element of a buffer or a shared array at a `U32` or `U64` index.
    Element(MemoryId, Expr),
}

/// One step into a struct or an array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Selector {
    /// A field or an element, by position.
    Member(usize),
    /// An array's element at a `U32` or `U64` index.
    Index(Expr),
}

impl Place {
    /// A field or an element of it.
    #[must_use]
    pub fn member(mut self, position: usize) -> Self {
        self.ty = self.ty.member(position).unwrap_or(&self.ty).clone();
        self.path.push(Selector::Member(position));
        self
    }

    /// An element of it.
    #[must_use]
    pub fn index(mut self, index: Expr) -> Self {
        if let Type::Array(element, _) = &self.ty {
            self.ty = (**element).clone();
        }
        self.path.push(Selector::Index(index));
        self
    }

    /// Its value.
    pub fn load(&self) -> Expr {
        if self.ty.size() == 0 {
            return Expr::zero(self.ty.clone());
        }
        Expr::new(ExprKind::Load(self.clone()), self.ty.clone())
    }

    /// The indices on the way to it.
    pub fn indices(&self) -> impl Iterator<Item = &Expr> {
        let first = if let Root::Element(_, index) = &self.root { Some(index) } else { None };
        first.into_iter().chain(self.path.iter().filter_map(|selector| match selector {
            Selector::Index(index) => Some(index),
            Selector::Member(_) => None,
        }))
    }
}

impl Expr {
    pub(crate) fn new(kind: ExprKind, ty: impl Into<Type>) -> Self {
        Self(Arc::new((kind, ty.into())))
    }

    /// What it does.
    pub fn kind(&self) -> &ExprKind {
        &self.0.0
    }

    /// The type of its value.
    pub fn ty(&self) -> &Type {
        &self.0.1
    }

    /// The expressions directly within it.
    pub fn operands(&self) -> Vec<&Self> {
        match self.kind() {
            ExprKind::Constant(_) | ExprKind::Zero | ExprKind::Builtin(..) => Vec::new(),
            ExprKind::Load(place) => place.indices().collect(),
            ExprKind::Op(_, operands) | ExprKind::Compose(operands) | ExprKind::Call(_, operands) => {
                operands.iter().collect()
            }
            ExprKind::Cast(operand) | ExprKind::Bitcast(operand) | ExprKind::Member(operand, _) => {
                vec![operand]
            }
            ExprKind::Select(condition, yes, no) => vec![condition, yes, no],
        }
    }

    /// Its bits, if it is a constant scalar.
    pub fn as_constant(&self) -> Option<u64> {
        if let ExprKind::Constant(bits) = self.kind() { Some(*bits) } else { None }
    }

    /// The scalar whose bits are the low ones of `bits`.
    pub fn from_bits(scalar: Scalar, bits: u64) -> Self {
        let bits = if scalar == Scalar::Bool { bits & 1 } else { evaluate::wrap(scalar, bits.into()) };
        Self::new(ExprKind::Constant(bits), scalar)
    }

    /// The value that starts `bytes`, in the host's byte order. `None` if they are too few.
    pub fn from_bytes(ty: &Type, bytes: &[u8]) -> Option<Self> {
        if let Some(scalar) = ty.scalar() {
            let mut word = [0; 8];
            word[..scalar.size()].copy_from_slice(bytes.get(..scalar.size())?);
            return Some(Self::from_bits(scalar, u64::from_le_bytes(word)));
        }
        let members =
            ty.members().into_iter().map(|(offset, member)| Self::from_bytes(member, bytes.get(offset..)?));
        Some(Self::compose(ty.clone(), members.collect::<Option<_>>()?))
    }

    /// The value whose scalars are all zero.
    pub fn zero(ty: impl Into<Type>) -> Self {
        match ty.into() {
            Type::Scalar(scalar) => Self::from_bits(scalar, 0),
            ty => Self::new(ExprKind::Zero, ty),
        }
    }

    /// One of the work-item's coordinates.
    pub fn builtin(builtin: Builtin, axis: usize) -> Self {
        Self::new(ExprKind::Builtin(builtin, axis), Scalar::U32)
    }

    /// The work-item's position in the grid, as a `U64`.
    pub fn global_id(axis: usize) -> Self {
        let wide = |builtin| Self::builtin(builtin, axis).cast(Scalar::U64);
        wide(Builtin::GroupId) * wide(Builtin::GroupSize) + wide(Builtin::LocalId)
    }

    /// Applies an operation. Halves are computed as `F32`, and rounded once more.
    pub fn op(op: Op, operands: impl Into<Vec<Self>>) -> Self {
        let mut operands: Vec<Self> = operands.into();
        let scalar = operands.first().and_then(|first| first.ty().scalar()).unwrap_or(Scalar::Bool);
        if scalar.is_half() && operands.iter().all(|operand| operand.ty() == operands[0].ty()) {
            let widened: Vec<_> = operands.into_iter().map(|operand| operand.cast(Scalar::F32)).collect();
            return Self::op(op, widened).cast(op.result(scalar));
        }
        if let (Op::Shl | Op::Shr, [_, distance]) = (op, &mut operands[..]) {
            *distance = distance.clone().cast(Scalar::U32);
        }
        let folded = Self::is_well_typed(op, &operands).then(|| Self::fold(op, scalar, &operands));
        folded.flatten().unwrap_or_else(|| Self::new(ExprKind::Op(op, operands), op.result(scalar)))
    }

    pub(crate) fn is_well_typed(op: Op, operands: &[Self]) -> bool {
        let Some(scalar) = operands.first().and_then(|first| first.ty().scalar()) else { return false };
        let others = if matches!(op, Op::Shl | Op::Shr) { Scalar::U32 } else { scalar };
        operands.len() == op.arity()
            && op.accepts(scalar)
            && !scalar.is_half()
            && operands[1..].iter().all(|operand| operand.ty().scalar() == Some(others))
    }

    fn fold(op: Op, scalar: Scalar, operands: &[Self]) -> Option<Self> {
        let constants = [0, 1, 2].map(|position| operands.get(position).map_or(Some(0), Self::as_constant));
        if let ([Some(a), Some(b), Some(c)], true) = (constants, op.is_exact()) {
            return Some(Self::from_bits(op.result(scalar), evaluate::apply(op, scalar, [a, b, c])));
        }
        let is_bool = scalar == Scalar::Bool;
        let kept = match (op, constants[0], constants[1]) {
            _ if scalar.is_float() => return None,
            (Op::Add | Op::Sub | Op::Or | Op::Xor | Op::Shl | Op::Shr, _, Some(0)) => 0,
            (Op::Mul | Op::Div, _, Some(1)) | (Op::Mul | Op::And, Some(0), _) => 0,
            (Op::Add | Op::Or, Some(0), _) | (Op::Mul, Some(1), _) | (Op::Mul | Op::And, _, Some(0)) => 1,
            (Op::And, _, Some(1)) | (Op::Or, Some(1), _) if is_bool => 0,
            (Op::And, Some(1), _) | (Op::Or, _, Some(1)) if is_bool => 1,
            _ => return None,
        };
        Some(operands[kept].clone())
    }

    /// Converts a scalar as Rust's `as` does. A half goes through `F32`.
    #[must_use]
    pub fn cast(self, to: Scalar) -> Self {
        match (self.ty().scalar(), self.as_constant()) {
            (Some(from), _) if from == to => self,
            (Some(from), _)
                if (from.is_half() || to.is_half()) && from != Scalar::F32 && to != Scalar::F32 =>
            {
                self.cast(Scalar::F32).cast(to)
            }
            (Some(from), Some(bits)) if to != Scalar::Bool => {
                Self::from_bits(to, evaluate::cast(from, to, bits))
            }
            _ => Self::new(ExprKind::Cast(self), to),
        }
    }

    /// The same bits as another scalar of the same size.
    #[must_use]
    pub fn bitcast(self, to: Scalar) -> Self {
        match (self.ty().scalar(), self.as_constant()) {
            (Some(from), _) if from == to => self,
            (Some(from), Some(bits)) if from.size() == to.size() => Self::from_bits(to, bits),
            _ => Self::new(ExprKind::Bitcast(self), to),
        }
    }

    /// `yes` if this condition holds, and `no` if not. Only the chosen one is evaluated.
    #[must_use]
    pub fn select(self, yes: Self, no: Self) -> Self {
        match self.as_constant().filter(|_| self.ty().scalar() == Some(Scalar::Bool) && yes.ty() == no.ty()) {
            Some(0) => no,
            Some(_) => yes,
            None => Self::new(ExprKind::Select(self, yes.clone(), no), yes.ty().clone()),
        }
    }

    /// An array or a struct, from all its members.
    pub fn compose(ty: Type, members: Vec<Self>) -> Self {
        if ty.size() == 0 { Self::zero(ty) } else { Self::new(ExprKind::Compose(members), ty) }
    }

    /// The result of a routine.
    pub fn call(routine: &Arc<Routine>, arguments: Vec<Self>) -> Self {
        Self::new(ExprKind::Call(routine.clone(), arguments), routine.result.ty().clone())
    }

    /// A field or an element.
    #[must_use]
    pub fn member(&self, position: usize) -> Self {
        let ty = self.ty().member(position);
        match (self.kind(), ty) {
            (ExprKind::Compose(members), _) if position < members.len() => members[position].clone(),
            (kind, Some(ty)) if *kind == ExprKind::Zero || ty.size() == 0 => Self::zero(ty.clone()),
            (ExprKind::Load(place), _) => place.clone().member(position).load(),
            _ => Self::new(ExprKind::Member(self.clone(), position), ty.unwrap_or(self.ty()).clone()),
        }
    }

    /// Whether it is below `other`.
    #[must_use]
    pub fn less(self, other: Self) -> Self {
        Self::op(Op::Lt, [self, other])
    }

    /// Whether it is below `other`, or equal to it.
    #[must_use]
    pub fn at_most(self, other: Self) -> Self {
        Self::op(Op::Le, [self, other])
    }

    /// Whether it equals `other`.
    #[must_use]
    pub fn equals(self, other: Self) -> Self {
        Self::op(Op::Eq, [self, other])
    }

    /// Whether it does not equal `other`.
    #[must_use]
    pub fn differs(self, other: Self) -> Self {
        Self::op(Op::Ne, [self, other])
    }

    /// The number `value`, cast to this expression's type.
    #[must_use]
    pub fn like(&self, value: i64) -> Self {
        Self::from(value).cast(self.ty().scalar().unwrap_or(Scalar::I64))
    }
}

macro_rules! constants {
    ($($rust:ty => $scalar:ident, $bits:expr;)*) => {$(
        impl From<$rust> for Expr {
            fn from(value: $rust) -> Self {
                Self::from_bits(Scalar::$scalar, ($bits)(value))
            }
        }
    )*};
}
constants! {
    bool => Bool, u64::from;
    u32 => U32, u64::from;
    u64 => U64, u64::from;
    usize => U64, |value| value as u64;
    i32 => I32, |value| value as u64;
    i64 => I64, i64::cast_unsigned;
    f32 => F32, |value| f32::to_bits(value).into();
    f64 => F64, f64::to_bits;
}

macro_rules! operators {
    ($($trait:ident::$method:ident($($right:ident)?) => $op:ident),*) => {$(
        impl std::ops::$trait for Expr {
            type Output = Self;

            fn $method(self $(, $right: Self)?) -> Self {
                Self::op(Op::$op, [self $(, $right)?])
            }
        }
    )*};
}
operators!(
    Add::add(right) => Add, Sub::sub(right) => Sub, Mul::mul(right) => Mul, Div::div(right) => Div,
    Rem::rem(right) => Rem, BitAnd::bitand(right) => And, BitOr::bitor(right) => Or, BitXor::bitxor(right) => Xor,
    Shl::shl(right) => Shl, Shr::shr(right) => Shr, Neg::neg() => Neg, Not::not() => Not
);
