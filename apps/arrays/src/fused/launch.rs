//! One launch of a program on operands that are on the device, and the launches that finish a fold.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use smallvec::SmallVec;
use wakeline_core::lang::Value;
use wakeline_core::{Arg, Dialect, Grid, LoadedKernel, Result, View, ViewMut};

use super::geometry::{Geometry, WalkForm};
use super::program::{Program, Routine};
use super::{LONGEST_CHAIN, Op, device, host};
use crate::DType;
use crate::devices::Shard;
use crate::walk::{Walk, reach};

pub(super) const GROUP: usize = 256;
/// The elements of a work-item that has several. Four `f32` are the widest load.
const WIDTH: usize = 4;
/// Shorter rows are not [spread](Lanes::Spread), since neighbouring work-items would then read few neighbouring elements.
const MIN_SPREAD_LEN: usize = 32;
/// The elements of a cache line of `f32`, and the work-items of a subgroup.
const LINE: usize = 32;
/// A fold has up to this many times the groups that the device runs at once, so that few units idle at its end.
const WAVES: usize = 3;
/// So that 32-bit positions do not overflow.
pub(super) const MAX_ELEMENTS: usize = 1 << 30;

/// All that a kernel's code depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(super) program: Arc<Program>,
    pub(super) origins: SmallVec<[Origin; 8]>,
    pub(super) walks: SmallVec<[WalkForm; 4]>,
    /// Which of the walks each input has, and then the output.
    pub(super) walk_of: SmallVec<[u8; 8]>,
    pub(super) axes: usize,
    pub(super) lanes: Lanes,
    pub(super) form: Form,
}

/// Where an input's elements are. Positions count from the lowest that its walk visits.
#[derive(Clone, Copy)]
pub(super) enum Operand<'a> {
    /// In exactly the span of its walk.
    Buffer(View<'a, u8>),
    /// In the output, each where its own result goes.
    Output,
    /// Each is its position plus this number.
    Positions(usize),
}

/// The kind of an [`Operand`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    Buffer,
    Output,
    Positions,
}

/// The elements of one work-item. It needs several loads in flight to fill a GPU's memory bus.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Lanes {
    One,
    /// Neighbours, which one instruction loads.
    Packed,
    /// A quarter of a row apart, for a view whose rows are not aligned.
    Spread,
}

impl Lanes {
    pub(super) fn width(self) -> usize {
        if self == Self::One { 1 } else { WIDTH }
    }
}

/// How [spread](Lanes::Spread) lanes cover a row: lane `n` of the row's work-item `i` has column `i + n * items - lead`. Lane 1 is always
/// within the row.
struct SpreadRow {
    items: usize,
    lead: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Map,
    Rows(Op),
    Columns(Op),
}

impl Form {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Map => "map",
            Self::Rows(_) => "fold_rows",
            Self::Columns(_) => "fold_columns",
        }
    }
}

/// A fold sees the elements as `[outer][len][inner]`, and gives `[outer][splits][inner]`. On the host, `team` is the length of a split.
/// A map has `len` elements, and `splits` work-items whose lanes are all within them.
#[derive(Clone, Copy, Pod, Value, Zeroable)]
#[repr(C)]
pub(super) struct Sizes {
    pub(super) outer: u32,
    pub(super) len: u32,
    pub(super) inner: u32,
    pub(super) splits: u32,
    pub(super) team: u32,
    pub(super) continues: u32,
}

/// A routine on from 1 to [`MAX_ELEMENTS`] elements.
pub(super) struct Launch<'a> {
    routine: &'a Routine,
    inputs: &'a [Operand<'a>],
    geometry: &'a Geometry,
}

impl<'a> Launch<'a> {
    pub(super) fn new(routine: &'a Routine, inputs: &'a [Operand<'a>], geometry: &'a Geometry) -> Self {
        assert!((1..=MAX_ELEMENTS).contains(&geometry.len()) && inputs.len() + 1 == geometry.strides.len());
        for (at, (input, dtype)) in inputs.iter().zip(routine.program.types_of(Op::Input)).enumerate() {
            assert!(geometry.span(at) <= 2 * MAX_ELEMENTS);
            match input {
                Operand::Buffer(view) => assert_eq!(view.len(), geometry.span(at) * dtype.size()),
                Operand::Output => {
                    assert!(
                        dtype == routine.program.dtype()
                            && geometry.strides[at] == geometry.strides[inputs.len()]
                    );
                }
                Operand::Positions(_) => {}
            }
        }
        Self { routine, inputs, geometry }
    }

    /// `out` is the span of the output's walk, whose positions rise in C order.
    pub(super) async fn map(&self, shard: &Shard, out: ViewMut<'_, u8>) -> Result<()> {
        let len = self.geometry.len();
        let row_len = self.geometry.row_len();
        let (lanes, whole_items) = if self.can_pack(shard, Some(&out)) {
            (Lanes::Packed, len / WIDTH)
        } else if row_len >= MIN_SPREAD_LEN && !self.geometry.is_general {
            (Lanes::Spread, len / row_len * self.spread_row(&out).items)
        } else {
            (Lanes::One, len)
        };
        let sizes =
            Sizes { outer: 1, len: len as u32, inner: 1, splits: whole_items as u32, team: 1, continues: 0 };
        self.submit(shard, Form::Map, lanes, whole_items.max(len.div_ceil(WIDTH)), sizes, out).await
    }

    /// Takes the elements as `[outer][len][inner]`, and folds the middle axis. If it `continues`, that starts from what `out` has.
    pub(super) async fn fold(
        &self,
        shard: &Shard,
        op: Op,
        [outer, len, inner]: [usize; 3],
        continues: bool,
        out: ViewMut<'_, u8>,
    ) -> Result<()> {
        let is_even =
            if inner > 1 { inner.is_multiple_of(WIDTH) } else { outer == 1 || len.is_multiple_of(WIDTH) };
        let is_packed = is_even && self.can_pack(shard, Some(&out).filter(|_| inner > 1));
        let lanes = if is_packed { Lanes::Packed } else { Lanes::One };
        let width = lanes.width();
        let (form, cells) =
            if inner > 1 { (Form::Columns(op), outer * inner / width) } else { (Form::Rows(op), outer) };
        let (splits, team) = if shard.dialect() == Dialect::Host {
            let split = if inner > 1 { LONGEST_CHAIN } else { host::TASK };
            (len.div_ceil(split), split)
        } else {
            let (team, steps) = if inner > 1 {
                (1, len)
            } else {
                ((len / (4 * width)).clamp(1, GROUP).next_power_of_two(), len / width)
            };
            let most_items = WAVES * 2048 * shard.device().info().capabilities.compute_units as usize;
            (
                (most_items / (cells * team))
                    .min(steps.div_ceil(32 * team))
                    .max(steps.div_ceil(LONGEST_CHAIN * team))
                    .max(1),
                team,
            )
        };
        let [outer_, len_, inner_, splits_, team_] =
            [outer, len, inner, splits, team].map(|size| size as u32);
        let sizes = Sizes {
            outer: outer_,
            len: len_,
            inner: inner_,
            splits: splits_,
            team: team_,
            continues: (continues && splits == 1).into(),
        };
        let items = cells * splits * if shard.dialect() == Dialect::Host { 1 } else { team };
        if splits == 1 {
            return self.submit(shard, form, lanes, items, sizes, out).await;
        }

        let dtype = self.routine.program.dtype();
        // SAFETY: the launch overwrites it.
        let mut partial = unsafe { shard.scratch(outer * splits * inner * dtype.size()) }?;
        self.submit(shard, form, lanes, items, sizes, (&mut partial.buffer).into()).await?;
        Box::pin(fold_packed(
            shard,
            dtype,
            op,
            (&partial.buffer).into(),
            [outer, splits, inner],
            continues,
            out,
        ))
        .await
    }

    /// Has each subgroup write whole cache lines, unless many work-items would then idle. That takes an eighth off a stencil's time.
    fn spread_row(&self, out: &ViewMut<'_, u8>) -> SpreadRow {
        let len = self.geometry.row_len();
        let raw = View::from(out).raw();
        let lead = raw.offset / self.routine.program.dtype().size() % LINE;
        let items = (lead + len).div_ceil(WIDTH).next_multiple_of(LINE);
        let (last, others) = self.geometry.strides[self.inputs.len()].split_last().expect("there is an axis");
        let are_rows_alike = *last == 1 && others.iter().all(|stride| stride % LINE as isize == 0);
        if are_rows_alike && WIDTH * items <= len + len / 4 {
            SpreadRow { items, lead }
        } else {
            SpreadRow { items: len.div_ceil(WIDTH), lead: 0 }
        }
    }

    /// Whether every operand is the same along a row, or else has whole, aligned packs.
    fn can_pack(&self, shard: &Shard, out: Option<&ViewMut<'_, u8>>) -> bool {
        let Geometry { shape, strides, is_general } = self.geometry;
        let is_aligned = |view: View<'_, u8>, dtype: DType| {
            (view.raw().offset | view.raw().address).is_multiple_of((WIDTH * dtype.size()).min(16))
        };
        let last = shape.len() - 1;
        let has_packs = |strides: &[isize]| {
            strides[last] == 1 && strides[..last].iter().all(|stride| stride % WIDTH as isize == 0)
        };
        let program = &self.routine.program;
        let mut inputs = self.inputs.iter().zip(strides).zip(program.types_of(Op::Input));
        // C can reach the first lanes of a pack that its buffer cuts short, which the typed form does not promise.
        let may_be_short = last == 0 && shard.dialect() != Dialect::Typed;
        !is_general
            && (may_be_short || shape[last].is_multiple_of(WIDTH))
            && has_packs(&strides[self.inputs.len()])
            && out.is_none_or(|out| is_aligned(out.into(), program.dtype()))
            && inputs.all(|((input, strides), dtype)| {
                let is_misaligned = matches!(*input, Operand::Buffer(view) if !is_aligned(view, dtype));
                strides[last] == 0 || has_packs(strides) && !is_misaligned
            })
    }

    async fn submit(
        &self,
        shard: &Shard,
        form: Form,
        lanes: Lanes,
        items: usize,
        sizes: Sizes,
        out: ViewMut<'_, u8>,
    ) -> Result<()> {
        let Self { routine, inputs, geometry } = *self;
        let Sizes { outer, len, inner, splits, .. } = sizes;
        let out_len =
            if form == Form::Map { geometry.span(inputs.len()) } else { (outer * splits * inner) as usize };
        assert_eq!((outer * len * inner) as usize, geometry.len());
        assert_eq!(out.len(), out_len * routine.program.dtype().size());
        let origin = |input: &Operand<'_>| match input {
            Operand::Buffer(_) => Origin::Buffer,
            Operand::Output => Origin::Output,
            Operand::Positions(_) => Origin::Positions,
        };
        let (walks, walk_of) = geometry.walks();
        let key = Key {
            program: routine.program.clone(),
            origins: inputs.iter().map(origin).collect(),
            walks: walks.iter().map(|strides| geometry.form_of(strides, lanes != Lanes::Spread)).collect(),
            walk_of,
            axes: geometry.shape.len(),
            lanes,
            form,
        };
        let kernel = load(shard, &key).await?;

        let reads_out = key.origins.contains(&Origin::Output);
        assert!(form == Form::Map || !reads_out);
        let keeps_some = reads_out || sizes.continues == 1 || out_len > geometry.len();
        let spread_row = (lanes == Lanes::Spread).then(|| self.spread_row(&out));
        let mut args = Vec::with_capacity(16);
        args.extend([Arg::value(sizes), if keeps_some { out.into() } else { Arg::overwrite(out) }]);
        if shard.dialect() == Dialect::Host {
            args.extend(host::describe(&key, geometry));
        }
        args.extend(inputs.iter().filter_map(|input| match *input {
            Operand::Buffer(view) => Some(Arg::from(view)),
            Operand::Output => None,
            Operand::Positions(first) => Some(Arg::from(first as i64)),
        }));
        args.extend(routine.scalars.iter().zip(routine.program.types_of(Op::Scalar)).map(|(bits, dtype)| {
            // An array of bytes stands for any number of its size.
            match dtype.size() {
                1 => Arg::value([bits[0]]),
                2 => Arg::value(bytemuck::cast::<_, [[u8; 2]; 8]>(*bits)[0]),
                4 => Arg::value(bytemuck::cast::<_, [[u8; 4]; 4]>(*bits)[0]),
                _ => Arg::value(bytemuck::cast::<_, [[u8; 8]; 2]>(*bits)[0]),
            }
        }));
        args.extend(geometry.shape[1..].iter().map(|&len| Arg::from(len as u32)));
        if shard.dialect() != Dialect::Host {
            if let Some(SpreadRow { items, lead }) = spread_row {
                args.extend([items, lead].map(|word| Arg::from(word as u32)));
            }
            for (strides, &form) in walks.iter().zip(&key.walks) {
                args.extend(walk_words(strides, &geometry.shape, form, lanes).map(Arg::from));
            }
        }
        // SAFETY: the kernel was built for these arguments. It reads each input along its walk and writes `out` along its own or by
        // `sizes`, and their lengths have been checked against those. `can_pack` has checked the alignment.
        unsafe { shard.queue.launch_slice(&kernel, Grid::covering(items, GROUP as u32), &args) }?.check()
    }
}

/// What a kernel is told of a walk: its first position, and each stride that its form leaves open. Negative strides wrap around.
fn walk_words(strides: &[isize], shape: &[usize], form: WalkForm, lanes: Lanes) -> impl Iterator<Item = u32> {
    let mut words = SmallVec::<[isize; 8]>::new();
    if let WalkForm::Strided { mask, is_unit } = form {
        let unit = if is_unit && lanes == Lanes::Packed { WIDTH as isize } else { 1 };
        words.push(reach(strides, shape)[0] as isize / unit);
        let open = (0..strides.len() - usize::from(is_unit)).filter(|axis| mask >> axis & 1 == 1);
        words.extend(open.map(|axis| strides[axis] / unit));
    }
    words.into_iter().map(|word| word as u32)
}

/// [`Launch::fold`] of the elements of `from` as they are.
pub(super) async fn fold_packed(
    shard: &Shard,
    dtype: DType,
    op: Op,
    from: View<'_, u8>,
    shape: [usize; 3],
    continues: bool,
    out: ViewMut<'_, u8>,
) -> Result<()> {
    let packed = Walk::packed(&shape);
    let geometry = Geometry::new(&shape, &[&packed.strides[..]; 2]);
    let inputs = [Operand::Buffer(from)];
    Launch::new(&Routine::identity(dtype), &inputs, &geometry).fold(shard, op, shape, continues, out).await
}

async fn load(shard: &Shard, key: &Key) -> Result<LoadedKernel> {
    if let Some(kernel) = shard.generated.lock().get(key) {
        return Ok(kernel.clone());
    }
    key.program.0.iter().try_for_each(|instruction| shard.check_computes(instruction.dtype))?;
    let kernel = if shard.dialect() == Dialect::Host { host::kernel(key) } else { device::kernel(key)? };
    let kernel = shard.device().load(&kernel).await?;
    shard.generated.lock().insert(key.clone(), kernel.clone());
    Ok(kernel)
}
