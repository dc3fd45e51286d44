//! The arrays, numbers and lengths that a fused kernel takes, and its program's value at a position.

use wakeline_core::ir::{Access, Builder, Expr, MemoryId, Op as Primitive, Place, Scalar, Type, Unroll};

use super::super::geometry::WalkForm;
use super::super::launch::{Lanes, Origin};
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

enum Input {
    Memory(MemoryId),
    /// The value at position 0.
    Positions(Expr),
}

/// An input's values for the lanes of one work-item.
enum Loaded {
    Each(Place),
    Same(Expr),
    /// That of the first lane, from which the others count up.
    Rising(Expr),
}

impl Loaded {
    fn at(&self, lane: &Expr) -> Expr {
        match self {
            Self::Each(pack) => lane_of(pack, lane.clone()).load(),
            Self::Same(value) => value.clone(),
            Self::Rising(first) => first.clone() + lane.clone().cast(Scalar::I64),
        }
    }
}

/// What a kernel is told of a walk. A stride that is 0 is left out.
struct Strided {
    first: Expr,
    strides: Vec<Option<Expr>>,
}

/// Where a work-item is.
pub(super) struct Site {
    /// Its coordinate along the last axis, which counts work-items.
    column: Expr,
    /// For each walk, the index at the start of the row, or at the work-item itself if the walk is flat.
    starts: Vec<Expr>,
}

/// With [packed](Lanes::Packed) lanes, an operand that varies along the last axis is a buffer of packs, and its indices count those.
pub(super) struct Operands<'a> {
    key: &'a Key,
    out: MemoryId,
    inputs: Vec<Input>,
    scalars: Vec<Expr>,
    /// The length of each axis but the first. That of the last counts work-items.
    lens: Vec<Expr>,
    /// With spread lanes: the elements of a row, its work-items, and the columns before it that they start at.
    spread_row: Option<[Expr; 3]>,
    /// `None` for a flat one.
    walks: Vec<Option<Strided>>,
}

impl<'a> Operands<'a> {
    /// Adds the parameters: the inputs, the scalars, the length in elements of each axis but the first, the work-items and the lead of
    /// a spread row, and the words of each walk. `len` is the number of elements of a map.
    pub(super) fn declare(builder: &mut Builder, key: &'a Key, out: MemoryId, len: Expr) -> Self {
        let width = key.lanes.width() as u32;
        let mut own = Self {
            key,
            out,
            inputs: Vec::new(),
            scalars: Vec::new(),
            lens: Vec::new(),
            spread_row: None,
            walks: Vec::new(),
        };
        for (input, dtype) in key.program.types_of(Op::Input).enumerate() {
            let element = if own.has_packs(input) { pack_type(dtype, key.lanes.width()) } else { dtype.ty() };
            own.inputs.push(match key.origins[input] {
                Origin::Buffer => Input::Memory(builder.buffer("input", element, Access::Read)),
                Origin::Output => Input::Memory(out),
                Origin::Positions => Input::Positions(builder.value("first_position", Scalar::I64)),
            });
        }
        for dtype in key.program.types_of(Op::Scalar) {
            own.scalars.push(builder.value("scalar", dtype.ty()));
        }
        let mut lens: Vec<_> = (1..key.axes).map(|_| builder.value("axis_len", Scalar::U32)).collect();
        let row_len = lens.last().cloned().unwrap_or(len);
        let mut row_items = (row_len.clone() + (width - 1).into()) / width.into();
        if key.lanes == Lanes::Spread {
            row_items = builder.value("row_items", Scalar::U32);
            own.spread_row = Some([row_len, row_items.clone(), builder.value("lead", Scalar::U32)]);
        }
        if let Some(last) = lens.last_mut() {
            *last = row_items;
        }
        for len in lens {
            // No length is zero. A compiler that sees so needs no branch around a division by it.
            own.lens.push(builder.bind("along", Expr::op(Primitive::Max, [len, 1u32.into()])));
        }
        for &form in &key.walks {
            let WalkForm::Strided { mask, is_unit } = form else {
                own.walks.push(None);
                continue;
            };
            let first = builder.value("first", Scalar::U32);
            let stride = |axis: usize| {
                let is_known = is_unit && axis + 1 == key.axes;
                (mask >> axis & 1 == 1)
                    .then(|| if is_known { 1u32.into() } else { builder.value("stride", Scalar::U32) })
            };
            own.walks.push(Some(Strided { first, strides: (0..key.axes).map(stride).collect() }));
        }
        own
    }

    /// Whether an operand varies along the last axis. The output comes after the inputs.
    fn varies(&self, operand: usize) -> bool {
        match self.key.walks[usize::from(self.key.walk_of[operand])] {
            WalkForm::Flat => true,
            WalkForm::Strided { mask, .. } => mask >> (self.key.axes - 1) & 1 == 1,
        }
    }

    fn has_packs(&self, operand: usize) -> bool {
        self.key.lanes == Lanes::Packed && self.varies(operand)
    }

    /// The site of the work-item at `position` in C order.
    pub(super) fn locate(&self, builder: &mut Builder, position: &Expr) -> Site {
        let mut coordinates = vec![position.clone(); self.key.axes];
        for (axis, len) in self.lens.iter().enumerate().rev() {
            let rest = coordinates[axis + 1].clone();
            coordinates[axis] = builder.bind("rest", rest.clone() / len.clone());
            coordinates[axis + 1] =
                builder.bind("coordinate", rest - coordinates[axis].clone() * len.clone());
        }
        let column = coordinates.pop().expect("there is an axis");
        let start = |walk: &Option<Strided>| {
            let Some(Strided { first, strides }) = walk else { return position.clone() };
            let terms =
                coordinates.iter().zip(strides).filter_map(|(at, stride)| Some(at.clone() * stride.clone()?));
            builder.bind("row_start", terms.fold(first.clone(), |sum, term| sum + term))
        };
        Site { column, starts: self.walks.iter().map(start).collect() }
    }

    /// An operand's index at a column of the site's row.
    fn index(&self, operand: usize, site: &Site, column: &Expr) -> Expr {
        let walk = usize::from(self.key.walk_of[operand]);
        let stride = self.walks[walk].as_ref().and_then(|walk| walk.strides[self.key.axes - 1].clone());
        stride.into_iter().fold(site.starts[walk].clone(), |start, stride| start + column.clone() * stride)
    }

    /// The column of a [spread](Lanes::Spread) lane. One that is outside the row repeats lane 1, so that no lane needs a branch.
    fn spread_column(&self, site: &Site, lane: &Expr) -> Expr {
        let [len, items, lead] = self.spread_row.clone().expect("the lanes are spread");
        // Before the row, it wraps around.
        let first = site.column.clone() - lead;
        let column = first.clone() + lane.clone() * items.clone();
        column.clone().less(len).select(column, first + items)
    }

    /// Where an input has its pack or its element. Nothing is read yet.
    fn find(&self, builder: &Builder, input: usize, index: Expr) -> Loaded {
        match (&self.inputs[input], self.has_packs(input)) {
            (&Input::Memory(memory), true) => Loaded::Each(builder.element(memory, index)),
            (&Input::Memory(memory), false) => Loaded::Same(builder.element(memory, index).load()),
            (Input::Positions(first), true) => Loaded::Rising(
                first.clone() + (index * (self.key.lanes.width() as u32).into()).cast(Scalar::I64),
            ),
            (Input::Positions(first), false) => Loaded::Same(first.clone() + index.cast(Scalar::I64)),
        }
    }

    /// A variable with the program's values for all lanes of a site. Each input is loaded once, before any is used.
    pub(super) fn values(&self, builder: &mut Builder, site: &Site) -> Place {
        let width = self.key.lanes.width();
        let new_pack = |builder: &mut Builder, name, first| {
            let variable = builder.variable(name, first);
            builder.place(variable)
        };
        let mut loaded = Vec::new();
        for (input, dtype) in self.key.program.types_of(Op::Input).enumerate() {
            if self.key.lanes == Lanes::Spread && self.varies(input) {
                let pack = new_pack(builder, "loaded", Expr::zero(pack_type(dtype, width)));
                each_lane(builder, width, |builder, lane| {
                    let index = self.index(input, site, &self.spread_column(site, &lane));
                    builder.store(lane_of(&pack, lane.clone()), self.find(builder, input, index).at(&lane));
                });
                loaded.push(Loaded::Each(pack));
                continue;
            }
            loaded.push(match self.find(builder, input, self.index(input, site, &site.column)) {
                Loaded::Each(pack) => Loaded::Each(new_pack(builder, "loaded", pack.load())),
                Loaded::Same(value) => Loaded::Same(new_pack(builder, "loaded", value).load()),
                rising => rising,
            });
        }
        let values = new_pack(builder, "values", Expr::zero(pack_type(self.key.program.dtype(), width)));
        each_lane(builder, width, |builder, lane| {
            let value = self.evaluate(builder, &loaded, &lane);
            builder.store(lane_of(&values, lane), value);
        });
        values
    }

    /// The program's value for one packed lane of a site. No other lane is read.
    pub(super) fn one(&self, builder: &mut Builder, site: &Site, lane: &Expr) -> Expr {
        let find = |input| self.find(builder, input, self.index(input, site, &site.column));
        let found: Vec<_> = (0..self.inputs.len()).map(find).collect();
        self.evaluate(builder, &found, lane)
    }

    /// A map's pack or element at a site.
    pub(super) fn output(&self, builder: &Builder, site: &Site) -> Place {
        builder.element(self.out, self.index(self.inputs.len(), site, &site.column))
    }

    /// Stores a map's values for all lanes of a site.
    pub(super) fn store(&self, builder: &mut Builder, site: &Site, values: &Place) {
        match self.key.lanes {
            Lanes::One => builder.store(self.output(builder, site), lane_of(values, 0u32.into()).load()),
            Lanes::Packed => builder.store(self.output(builder, site), values.load()),
            Lanes::Spread => each_lane(builder, self.key.lanes.width(), |builder, lane| {
                let index = self.index(self.inputs.len(), site, &self.spread_column(site, &lane));
                builder.store(builder.element(self.out, index), lane_of(values, lane).load());
            }),
        }
    }

    fn evaluate(&self, builder: &mut Builder, inputs: &[Loaded], lane: &Expr) -> Expr {
        let mut results: Vec<Expr> = Vec::new();
        for instruction in &self.key.program.0 {
            let number = usize::from(instruction.operands[0]);
            let result = match instruction.op {
                Op::Input => inputs[number].at(lane),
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
