//! An expression as straight-line code on real numbers.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Op, complex};
use crate::DType;
use crate::dtype::Rules;
use crate::expr::{Bits, Node, NodeKind, Scalar};
use crate::walk::{Along, Mapping, Region, mapping_of};

/// Its result has its own position as a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Instruction {
    pub(super) op: Op,
    pub(super) dtype: DType,
    /// The type of its last operand.
    pub(super) within: DType,
    pub(super) count: u8,
    /// Earlier instructions, or with a `count` of 0, the number of an input or a scalar, or a constant's halves.
    pub(super) operands: [u16; 3],
}

/// It has no value or size of the user's in it. Its last instruction is the result. Only that and the inputs can be complex.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Program(pub(super) Vec<Instruction>);

impl Instruction {
    fn leaf(op: Op, dtype: DType, number: usize) -> Self {
        Self { op, dtype, within: dtype, count: 0, operands: [number as u16, 0, 0] }
    }

    pub(super) fn operands(&self) -> impl Iterator<Item = usize> {
        self.operands[..self.count.into()].iter().map(|&operand| operand.into())
    }
}

impl Program {
    /// The one that passes its input on.
    pub(super) fn identity(dtype: DType) -> Self {
        Self(vec![Instruction::leaf(Op::Input, dtype, 0)])
    }

    pub(super) fn dtype(&self) -> DType {
        self.0[self.0.len() - 1].dtype
    }

    /// The types of its inputs or its scalars, in order.
    pub(super) fn types_of(&self, op: Op) -> impl Iterator<Item = DType> {
        self.0.iter().filter(move |instruction| instruction.op == op).map(|instruction| instruction.dtype)
    }
}

/// A program with its numbers.
pub(super) struct Routine {
    pub(super) program: Arc<Program>,
    pub(super) scalars: SmallVec<[Bits; 4]>,
}

impl Routine {
    pub(super) fn identity(dtype: DType) -> Self {
        Self { program: Arc::new(Program::identity(dtype)), scalars: SmallVec::new() }
    }
}

/// A routine with what it is to run on.
pub(super) struct Lowered<'a> {
    pub(super) routine: Routine,
    /// Arrays, steps and positions, each with its coordinates in terms of the region's.
    pub(super) inputs: SmallVec<[(&'a Node, Mapping); 4]>,
}

type Code = RefCell<Vec<Instruction>>;

/// The result of an instruction. Operators on it add more.
#[derive(Clone, Copy)]
pub(super) struct Register<'c>(&'c Code, u16);

impl<'c> Register<'c> {
    fn push(code: &'c Code, instruction: Instruction) -> Self {
        code.borrow_mut().push(instruction);
        Self(code, code.borrow().len() as u16 - 1)
    }

    pub(super) fn dtype(self) -> DType {
        self.0.borrow()[usize::from(self.1)].dtype
    }

    fn typed(op: Op, dtype: DType, all: &[Self]) -> Self {
        let operands = std::array::from_fn(|at| all.get(at).map_or(0, |operand| operand.1));
        Self::push(
            all[0].0,
            Instruction { op, dtype, within: all[all.len() - 1].dtype(), count: all.len() as u8, operands },
        )
    }

    pub(super) fn of(op: Op, operands: &[Self]) -> Self {
        Self::typed(op, op.result(operands[operands.len() - 1].dtype()), operands)
    }

    pub(super) fn then(self, op: Op) -> Self {
        Self::of(op, &[self])
    }

    pub(super) fn with(self, op: Op, other: Self) -> Self {
        Self::of(op, &[self, other])
    }

    pub(super) fn select(self, yes: Self, no: Self) -> Self {
        Self::of(Op::Select, &[self, yes, no])
    }

    /// A constant of its type.
    pub(super) fn halves(self, count: usize) -> Self {
        let constant = Instruction::leaf(Op::Halves, self.dtype(), count);
        let known = self.0.borrow().iter().position(|instruction| *instruction == constant);
        known.map_or_else(|| Self::push(self.0, constant), |at| Self(self.0, at as u16))
    }

    /// A whole constant of its type, below 2¹⁵.
    pub(super) fn whole(self, value: usize) -> Self {
        self.halves(2 * value)
    }

    pub(super) fn infinity(self) -> Self {
        self.whole(1) / self.whole(0)
    }

    pub(super) fn less(self, other: Self) -> Self {
        self.with(Op::Lt, other)
    }

    pub(super) fn is_zero(self) -> Self {
        self.with(Op::Eq, self.whole(0))
    }

    pub(super) fn is_nan(self) -> Self {
        self.with(Op::Ne, self)
    }

    pub(super) fn is_infinite(self) -> Self {
        self.then(Op::Abs).with(Op::Eq, self.infinity())
    }

    /// A `float32` that rounds to the `float16` nearest to this `float64`. Rounding to `float32` can make a tie, so the neighbour on the
    /// other side of that is tried too.
    fn nearest_half(self) -> Self {
        let single = self.cast(DType::F32);
        let rounded = |value: Self| value.cast(DType::F16).cast(DType::F32);
        // An infinity stands at 2¹⁶.
        let limit = single.whole(256) * single.whole(256);
        let first = rounded(single).with(Op::Min, limit).with(Op::Max, limit.then(Op::Neg));
        let second = rounded(single + (single - first));
        let distance = |candidate: Self| (self - candidate.cast(DType::F64)).then(Op::Abs);
        distance(second).less(distance(first)).select(second, single)
    }

    pub(super) fn cast(self, dtype: DType) -> Self {
        match dtype {
            _ if dtype == self.dtype() => self,
            // `float16` is converted only to and from `float32`.
            _ if self.dtype() == DType::F16 => Self::typed(Op::Cast, DType::F32, &[self]).cast(dtype),
            DType::F16 if self.dtype() == DType::F64 => self.nearest_half().cast(dtype),
            DType::F16 if self.dtype().is_exact() => self.cast(DType::F32).cast(dtype),
            DType::Bool => self.with(Op::Ne, self.halves(0)),
            _ => Self::typed(Op::Cast, dtype, &[self]),
        }
    }
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl ops::$name for Register<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.with(Op::$name, other)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

/// A real part, and perhaps an imaginary one.
pub(super) type Value<'c> = (Register<'c>, Option<Register<'c>>);

struct Builder<'a, 'c> {
    code: &'c Code,
    /// By the identity of a node, and the number of the view that it is read through.
    known: HashMap<(usize, usize), Value<'c>>,
    /// The coordinates of the root, and of each operand of a view or a join, in terms of the region's.
    views: SmallVec<[Mapping; 1]>,
    inputs: SmallVec<[(&'a Node, Mapping); 4]>,
    scalars: SmallVec<[Bits; 4]>,
}

impl<'a, 'c> Builder<'a, 'c> {
    fn scalar(&mut self, value: Scalar, dtype: DType) -> Register<'c> {
        self.scalars.push(value.to_bits(dtype));
        Register::push(self.code, Instruction::leaf(Op::Scalar, dtype, self.scalars.len() - 1))
    }

    /// The coordinates of a node that is broadcast to the operand of a view.
    fn mapping(&self, node: &Node, view: usize) -> Mapping {
        let outer = &self.views[view];
        let own = outer[outer.len() - node.shape.len()..].iter().zip(&node.shape);
        own.map(|(&along, &len)| if len == 1 { Along::fixed(0) } else { along }).collect()
    }

    fn value_at(&mut self, node: &'a Node, mapping: Mapping) -> Value<'c> {
        self.views.push(mapping);
        self.value(node, self.views.len() - 1)
    }

    fn value(&mut self, node: &'a Node, view: usize) -> Value<'c> {
        if let Some(&value) = self.known.get(&(node.identity(), view)) {
            return value;
        }
        let part = node.dtype.real();
        let is_complex = node.dtype.is_complex();
        let value = match node.kind {
            NodeKind::Scalar { value, .. } => (
                self.scalar(value, part),
                is_complex.then(|| self.scalar(Scalar::real(value.to_complex().im), part)),
            ),
            NodeKind::View(ref inner) => {
                let outer = self.mapping(node, view);
                self.value_at(&node.operands[0], inner.iter().map(|along| along.through(&outer)).collect())
            }
            NodeKind::Join { axis, ref starts } => {
                let mut mapping = self.mapping(node, view);
                let at = starts.partition_point(|&start| start <= mapping[axis].start) - 1;
                mapping[axis].start -= starts[at];
                self.value_at(&node.operands[at], mapping)
            }
            NodeKind::Array(_) | NodeKind::Step(_) | NodeKind::Positions => {
                self.inputs.push((node, self.mapping(node, view)));
                let input = Register::push(
                    self.code,
                    Instruction::leaf(Op::Input, node.dtype, self.inputs.len() - 1),
                );
                if is_complex { (input.then(Op::Real), Some(input.then(Op::Imag))) } else { (input, None) }
            }
            NodeKind::Map(op) => {
                let operands: SmallVec<[_; 3]> =
                    node.operands.iter().map(|operand| self.value(operand, view)).collect();
                match (op, &operands[..]) {
                    (Op::Cast, &[(re, Some(im))]) if part == DType::Bool => {
                        (re.cast(part).with(Op::Or, im.cast(part)), None)
                    }
                    (Op::Cast, &[(re, im)]) => {
                        let re = re.cast(part);
                        (re, is_complex.then(|| im.map_or_else(|| re.halves(0), |im| im.cast(part))))
                    }
                    (Op::Pack, &[(re, _), (im, _)]) => (re.cast(part), Some(im.cast(part))),
                    (_, [.., (_, Some(_))]) => complex::apply(op, &operands),
                    _ => {
                        let computed = operands.iter().map(|(real, _)| real.cast(real.dtype().computed()));
                        (Register::of(op, &computed.collect::<SmallVec<[_; 3]>>()).cast(part), None)
                    }
                }
            }
        };
        self.known.insert((node.identity(), view), value);
        value
    }
}

/// The code for a region of `root` that none of its cuts divides. The inputs are in order of first use.
pub(super) fn lower<'a>(root: &'a Node, region: &Region) -> Lowered<'a> {
    let code = RefCell::new(Vec::with_capacity(16));
    let mut builder = Builder {
        code: &code,
        known: HashMap::with_capacity(16),
        views: SmallVec::new(),
        inputs: SmallVec::new(),
        scalars: SmallVec::new(),
    };
    match builder.value_at(root, mapping_of(region)) {
        (re, Some(im)) => _ = re.with(Op::Pack, im),
        (result, None) if usize::from(result.1) + 1 < code.borrow().len() => _ = result.then(Op::Cast),
        _ => {}
    }
    let Builder { inputs, scalars, .. } = builder;
    Lowered { routine: Routine { program: Arc::new(Program(code.take())), scalars }, inputs }
}
