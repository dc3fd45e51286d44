//! The arrays, numbers and lengths that a fused kernel takes, and its program's value at a position.

use wakeline_core::ir::{Access, Builder, Expr, MemoryId, Op as Primitive, Place, Scalar, Type, Unroll};

use super::{Key, Op, arithmetic, repeat};
use crate::DType;
use crate::dtype::Rules;

/// Neighbouring elements. Several are aligned so that one instruction loads up to 16 bytes of them.
pub(super) fn pack_type(dtype: DType, width: usize) -> Type {
    let align = if width > 1 { (dtype.size() * width).min(16) } else { 1 };
    Type::structure("Pack", align, vec![("lanes", Type::array(dtype.ty(), width))])
}

pub(super) fn lane_of(pack: &Place, lane: Expr) -> Place {
    pack.clone().member(0).index(lane)
}

pub(super) fn each_lane(builder: &mut Builder, width: usize, body: impl FnOnce(&mut Builder, Expr)) {
    let lanes = [0, width as u32, 1].map(Expr::from);
    repeat(builder, "lane", lanes, Unroll::By(width as u32), body);
}

/// An input that varies along the last axis is a buffer of packs. Any other has one element for all lanes of a pack.
pub(super) struct Operands<'a> {
    key: &'a Key,
    inputs: Vec<MemoryId>,
    scalars: Vec<Expr>,
    /// The length of each axis but the first. That of the last counts packs.
    lens: Vec<Expr>,
}

impl<'a> Operands<'a> {
    /// Adds the parameters: the inputs, the scalars, and the length in elements of each axis but the first.
    pub(super) fn declare(builder: &mut Builder, key: &'a Key) -> Self {
        let mut operands = Self { key, inputs: Vec::new(), scalars: Vec::new(), lens: Vec::new() };
        for (input, dtype) in key.program.types_of(Op::Input).enumerate() {
            let element = if operands.has_packs(input) { pack_type(dtype, key.width) } else { dtype.ty() };
            operands.inputs.push(builder.buffer("input", element, Access::Read));
        }
        for dtype in key.program.types_of(Op::Scalar) {
            operands.scalars.push(builder.value("scalar", dtype.ty()));
        }
        for axis in 1..key.axes {
            let unit = if axis + 1 == key.axes { key.width as u32 } else { 1 };
            let len = builder.value("axis_len", Scalar::U32) / unit.into();
            // No length is zero. A compiler that sees so needs no branch around a division by it.
            operands.lens.push(builder.bind("along", Expr::op(Primitive::Max, [len, 1u32.into()])));
        }
        operands
    }

    fn has_packs(&self, input: usize) -> bool {
        self.key.masks[input] >> (self.key.axes - 1) & 1 == 1
    }

    /// A variable with the program's values for the pack at `position`. Each input is loaded once.
    pub(super) fn pack(&self, builder: &mut Builder, position: &Expr) -> Place {
        let mut loaded = self.locate(builder, position);
        for place in &mut loaded {
            let copy = builder.variable("loaded", place.load());
            *place = builder.place(copy);
        }
        let values =
            builder.variable("values", Expr::zero(pack_type(self.key.program.dtype(), self.key.width)));
        let values = builder.place(values);
        each_lane(builder, self.key.width, |builder, lane| {
            let value = self.evaluate(builder, &loaded, &lane);
            builder.store(lane_of(&values, lane), value);
        });
        values
    }

    /// The program's value for one lane of the pack at `position`. No other lane is read.
    pub(super) fn one(&self, builder: &mut Builder, position: &Expr, lane: &Expr) -> Expr {
        let places = self.locate(builder, position);
        self.evaluate(builder, &places, lane)
    }

    /// Where each input has its operands for the pack at `position`.
    fn locate(&self, builder: &mut Builder, position: &Expr) -> Vec<Place> {
        let mut coordinates = vec![position.clone(); self.key.axes];
        for (axis, len) in self.lens.iter().enumerate().rev() {
            let rest = coordinates[axis + 1].clone();
            coordinates[axis] = builder.bind("rest", rest.clone() / len.clone());
            coordinates[axis + 1] =
                builder.bind("coordinate", rest - coordinates[axis].clone() * len.clone());
        }
        let index = |mask: u32| {
            if mask.count_ones() as usize == self.key.axes {
                return position.clone();
            }
            let mut axes = (0..self.key.axes).filter(|axis| mask >> axis & 1 == 1);
            let first = axes.next().map_or(0u32.into(), |axis| coordinates[axis].clone());
            axes.fold(first, |outer, axis| outer * self.lens[axis - 1].clone() + coordinates[axis].clone())
        };
        self.inputs
            .iter()
            .zip(&self.key.masks)
            .map(|(&input, &mask)| builder.element(input, index(mask)))
            .collect()
    }

    fn evaluate(&self, builder: &mut Builder, inputs: &[Place], lane: &Expr) -> Expr {
        let mut results: Vec<Expr> = Vec::new();
        for instruction in &self.key.program.0 {
            let number = usize::from(instruction.operands[0]);
            let result = match instruction.op {
                Op::Input if self.has_packs(number) => lane_of(&inputs[number], lane.clone()).load(),
                Op::Input => inputs[number].load(),
                Op::Scalar => self.scalars[number].clone(),
                Op::Halves => (Expr::from(number as f64) / 2f64.into()).cast(instruction.dtype.scalar()),
                op => {
                    let operands: Vec<_> = instruction.operands().map(|at| results[at].clone()).collect();
                    arithmetic::apply(builder, op, instruction.dtype, &operands)
                }
            };
            results.push(builder.bind(&format!("v{}", results.len()), result));
        }
        results.pop().expect("a program has an instruction")
    }
}
