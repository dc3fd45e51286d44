//! One launch of a program on operands that are on the device, and the launches that finish a fold.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use smallvec::{SmallVec, smallvec};
use wakeline_core::lang::Value;
use wakeline_core::{Arg, Dialect, Grid, LoadedKernel, Result, View, ViewMut};

use super::program::Program;
use super::{LONGEST_CHAIN, Op, device, host};
use crate::array::Shape;
use crate::devices::Shard;
use crate::expr::Bits;

pub(super) const GROUP: usize = 256;
/// The elements of a work-item, where lengths and addresses allow. Four `f32` are the widest load.
const WIDTH: usize = 4;
/// So that 32-bit positions do not overflow.
pub(super) const MAX_ELEMENTS: usize = 1 << 30;

/// For each input, a bit for each axis along which it varies.
pub(super) type Masks = SmallVec<[u32; 4]>;

/// All that a kernel's code depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(super) program: Arc<Program>,
    pub(super) masks: Masks,
    pub(super) axes: usize,
    pub(super) width: usize,
    pub(super) form: Form,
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

/// A program on from 1 to [`MAX_ELEMENTS`] elements.
pub(super) struct Launch<'a> {
    program: &'a Arc<Program>,
    inputs: &'a [View<'a, u8>],
    scalars: &'a [Bits],
    /// Axes of length 1 are left out, and neighbours that every input treats alike are one.
    shape: Shape,
    masks: Masks,
}

impl<'a> Launch<'a> {
    /// Each input is packed, and has the lengths of `shape` along the axes of its mask.
    pub(super) fn new(
        program: &'a Arc<Program>,
        inputs: &'a [View<'a, u8>],
        scalars: &'a [Bits],
        shape: &[usize],
        masks: &[u32],
    ) -> Self {
        let (mut merged, mut own, mut last): (Shape, Masks, _) =
            (Shape::new(), smallvec![0; masks.len()], None);
        for (axis, &len) in shape.iter().enumerate().filter(|&(_, &len)| len != 1) {
            if last
                .replace(axis)
                .is_some_and(|last| masks.iter().all(|mask| mask >> axis & 1 == mask >> last & 1))
            {
                *merged.last_mut().expect("there was one") *= len;
            } else {
                own.iter_mut().zip(masks).for_each(|(own, mask)| *own |= (mask >> axis & 1) << merged.len());
                merged.push(len);
            }
        }
        if merged.is_empty() {
            // As a longer array's would be, so that it needs no other kernel.
            merged = smallvec![1];
            own = smallvec![1; masks.len()];
        }
        assert!(
            (1..=MAX_ELEMENTS).contains(&merged.iter().product::<usize>()) && inputs.len() == masks.len()
        );
        for ((input, mask), dtype) in inputs.iter().zip(&own).zip(program.types_of(Op::Input)) {
            let lens =
                merged.iter().enumerate().filter(|(axis, _)| mask >> axis & 1 == 1).map(|(_, len)| len);
            assert_eq!(input.len(), lens.product::<usize>() * dtype.size());
        }
        Self { program, inputs, scalars, shape: merged, masks: own }
    }

    pub(super) async fn map(&self, shard: &Shard, out: ViewMut<'_, u8>) -> Result<()> {
        let len = self.shape.iter().product::<usize>();
        let width = self.width(shard, Some(&out));
        let sizes = Sizes { outer: 1, len: len as u32, inner: 1, splits: 1, team: 1, continues: 0 };
        self.submit(shard, Form::Map, width, len.div_ceil(width), sizes, out).await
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
        let width = if is_even { self.width(shard, Some(&out).filter(|_| inner > 1)) } else { 1 };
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
            let at_once = 2048 * shard.device().info().capabilities.compute_units as usize;
            (
                (at_once / (cells * team))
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
            return self.submit(shard, form, width, items, sizes, out).await;
        }

        let dtype = self.program.dtype();
        let shape = [outer, splits, inner];
        // SAFETY: the launch overwrites it.
        let mut partial = unsafe { shard.scratch(outer * splits * inner * dtype.size()) }?;
        self.submit(shard, form, width, items, sizes, (&mut partial.buffer).into()).await?;
        let identity = Arc::new(Program::identity(dtype));
        let inputs = [(&partial.buffer).into()];
        Box::pin(Launch::new(&identity, &inputs, &[], &shape, &[!0]).fold(shard, op, shape, continues, out))
            .await
    }

    fn width(&self, shard: &Shard, out: Option<&ViewMut<'_, u8>>) -> usize {
        let is_aligned = |view: View<'_, u8>, size: usize| {
            (view.raw().offset | view.raw().address).is_multiple_of((WIDTH * size).min(16))
        };
        let last = self.shape.len() - 1;
        let mut inputs = self.inputs.iter().zip(&self.masks).zip(self.program.types_of(Op::Input));
        // C can reach the first lanes of a pack that its buffer cuts short, which the typed form does not promise.
        let may_be_short = last == 0 && shard.dialect() != Dialect::Typed;
        let fits = (may_be_short || self.shape[last].is_multiple_of(WIDTH))
            && inputs.all(|((&input, mask), dtype)| mask >> last & 1 == 0 || is_aligned(input, dtype.size()))
            && out.is_none_or(|out| is_aligned(out.into(), self.program.dtype().size()));
        if fits { WIDTH } else { 1 }
    }

    async fn submit(
        &self,
        shard: &Shard,
        form: Form,
        width: usize,
        items: usize,
        sizes: Sizes,
        out: ViewMut<'_, u8>,
    ) -> Result<()> {
        let Sizes { outer, len, inner, splits, .. } = sizes;
        assert_eq!((outer * len * inner) as usize, self.shape.iter().product::<usize>());
        assert_eq!(
            out.len(),
            if form == Form::Map { len } else { outer * splits * inner } as usize
                * self.program.dtype().size()
        );
        let key = Key {
            program: self.program.clone(),
            masks: self.masks.clone(),
            axes: self.shape.len(),
            width,
            form,
        };
        let kernel = load(shard, &key).await?;

        let mut args = Vec::with_capacity(16);
        args.extend([Arg::value(sizes), if sizes.continues == 1 { out.into() } else { Arg::overwrite(out) }]);
        if shard.dialect() == Dialect::Host {
            args.extend(host::describe(&key));
        }
        args.extend(self.inputs.iter().map(|&input| Arg::from(input)));
        args.extend(self.scalars.iter().zip(self.program.types_of(Op::Scalar)).map(|(bits, dtype)| {
            // An array of bytes stands for any number of its size.
            match dtype.size() {
                1 => Arg::value([bits[0]]),
                2 => Arg::value(bytemuck::cast::<_, [[u8; 2]; 8]>(*bits)[0]),
                4 => Arg::value(bytemuck::cast::<_, [[u8; 4]; 4]>(*bits)[0]),
                _ => Arg::value(bytemuck::cast::<_, [[u8; 8]; 2]>(*bits)[0]),
            }
        }));
        args.extend(self.shape[1..].iter().map(|&len| Arg::from(len as u32)));
        // SAFETY: the kernel was built for these arguments. It reads each input at the positions of its mask and writes `out` by
        // `sizes`, and their lengths have been checked against those. `width` has checked the alignment.
        unsafe { shard.queue.launch_slice(&kernel, Grid::covering(items, GROUP as u32), &args) }?.check()
    }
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
