//! The product of two matrices, across shards and out of core.
//!
//! A shard computes the rows of C that it has of A. It needs all of B, which comes in panels of rows. Whatever is on the host comes in
//! tiles, while a tile of C stays on the device until it is complete. A long inner dimension is cut up too, and a [`Cascade`] sums the
//! parts.

mod gemm;
mod routine;
mod stack;
mod subnormals;

use std::ops::Range;

pub(crate) use routine::Product;
use wakeline_core::{Kernel, Result};

use crate::array::Layout;
use crate::devices::Shard;
use crate::fused::Cascade;
use crate::storage::{Data, GRAIN, Reader, Tile, Writer, runs};
use crate::{Array, Complex, DType, Expr, math};

/// Three tiles each of A and B.
const READ_SLOTS: usize = 6;
/// Larger tiles would only lengthen the wait for the first, and for the last of C.
const MAX_TILE_BYTES: [usize; 2] = [128 << 20, 512 << 20];
/// What a shard holds at a time of the others' rows of B.
const PANEL_BYTES: usize = 512 << 20;
/// cuBLAS takes 32-bit lengths.
const MAX_LEN: usize = 1 << 30;

/// The portable product in a real and a complex type.
pub(crate) fn kernels() -> [Result<Kernel>; 2] {
    [gemm::gemm::<f32, 4, 4, 256>::definition(), gemm::gemm::<Complex<f64>, 2, 2, 256>::definition()]
}

/// Of two matrices, or of two stacks of them.
pub(crate) async fn multiply(a: &Array, b: &Array) -> Result<Array> {
    if a.shape().len() == 3 {
        return Box::pin(stack::multiply(a, b)).await;
    }
    let devices = a.devices();
    let dtype = a.dtype();
    let [m, k, n] = [a.shape()[0], a.shape()[1], b.shape()[1]];
    if [m, k, n].contains(&0) {
        return Expr::full(devices, &[m, n], math::cast(0, dtype)).eval_agreed().await;
    }
    let layout = match &a.0.layout {
        Layout::Copied => devices.result_layout(&[m, n], dtype.size()),
        rows => rows.clone(),
    };
    let a = a.laid_out(&[m, k], layout.clone()).await?;
    let rows = |own| layout.rows(devices.first() + own, m).len();
    // A tile of C that is on the host would have to come back for each panel.
    let is_whole = b.0.layout == Layout::Copied || devices.working_bytes().is_some();
    let panels = runs(k, if is_whole { k } else { PANEL_BYTES / (n * dtype.size()) });
    let is_one_write = devices.working_bytes().is_none() && m.max(n) <= MAX_LEN;
    let mut writers = devices
        .on_each(|own| Writer::reusing(&devices.own()[own], rows(own) * n * dtype.size(), is_one_write))
        .await?;
    let panel_count = panels.len();
    for panel in panels {
        let parts = b
            .gather(&|shard| {
                if layout.rows(shard, m).is_empty() { 0..0 } else { panel.start * n..panel.end * n }
            })
            .await?;
        let each = writers.iter_mut().enumerate().map(|(own, c)| {
            let local = Local {
                shard: &devices.own()[own],
                dtype,
                lens: [rows(own), n, k],
                panel: panel.clone(),
                panel_count,
                factors: [&a.0.parts[own], &parts[own]],
            };
            local.run(c)
        });
        futures::future::try_join_all(each.collect::<Vec<_>>()).await?;
    }
    let parts = futures::future::try_join_all(writers.into_iter().map(Writer::finish)).await?;
    Ok(Array::new(devices, &[m, n], dtype, layout, parts))
}

/// One shard's product of some columns of A and those rows of B.
struct Local<'a> {
    shard: &'a Shard,
    dtype: DType,
    lens: [usize; 3],
    panel: Range<usize>,
    panel_count: usize,
    factors: [&'a Data; 2],
}

impl Local<'_> {
    async fn run(self, c: &mut Writer<'_>) -> Result<()> {
        let [m, n, k] = self.lens;
        let size = self.dtype.size();
        let depth = self.panel.len();
        let is_resident = c.is_resident() && self.factors.iter().all(|factor| factor.is_resident());
        let working = self.shard.budget.working_bytes().filter(|_| !is_resident);
        let max_depth = depth.min(routine::max_depth(self.shard, self.dtype));
        // Each level of the cascade takes a slot, which makes the tiles smaller and more.
        let mut levels = 0;
        let steps = loop {
            let steps = match working {
                Some(working) => tile_lens([m, n, max_depth], size, working, levels),
                None => [MAX_LEN, MAX_LEN, max_depth],
            };
            let turns = depth.div_ceil(steps[2]);
            if turns == 1 || Cascade::levels_for(turns * self.panel_count) <= levels {
                break steps;
            }
            levels += 1;
        };
        let mut cascade =
            Cascade::new(self.shard, self.dtype, levels, m.min(steps[0]) * n.min(steps[1]) * size)?;
        let follows_a_panel = self.panel.start > 0;

        let mut results = Vec::new();
        let mut wanted = Vec::new();
        for (rows, columns) in
            runs(m, steps[0]).flat_map(|rows| runs(n, steps[1]).map(move |columns| (rows.clone(), columns)))
        {
            for inner in runs(depth, steps[2]) {
                wanted.push((
                    self.factors[0],
                    Tile::of(rows.clone(), inner.clone(), k, size).shifted(self.panel.start * size),
                ));
                wanted.push((self.factors[1], Tile::of(inner, columns.clone(), n, size)));
            }
            results.push(Tile::of(rows, columns, n, size));
        }
        let mut reader = Reader::new(self.shard, READ_SLOTS, &wanted)?;
        for (result, pairs) in
            results.into_iter().zip(wanted.as_chunks::<2>().0.chunks(depth.div_ceil(steps[2])))
        {
            for (turn, &[(a, of_a), (b, of_b)]) in pairs.iter().enumerate() {
                let a = reader.next(a, of_a).await?;
                let b = reader.next(b, of_b).await?;
                // A cascade's levels have no gaps between rows, so its result must have none.
                let (target, pitch) =
                    if levels == 0 { c.pitched_target(result)? } else { (c.target(result)?, result.len) };
                let (target, adds) = cascade.target(turn, target, follows_a_panel)?;
                let [m, n, k] = [result.rows, result.len / size, of_b.rows].map(|len| len as u64);
                let pitches = [a.tile.pitch, b.tile.pitch, pitch].map(|bytes| (bytes / size) as u64);
                routine::multiply(
                    self.shard,
                    self.dtype,
                    Product { m, n, k, pitches, adds: adds.into(), count: 1, strides: [0; 3] },
                    [a.view()?, b.view()?],
                    target,
                )
                .await?;
                if levels > 0 {
                    cascade.carry(turn, turn + 1 == pairs.len(), c.target(result)?, follows_a_panel).await?;
                }
            }
            c.commit(result)?;
        }
        Ok(())
    }
}

/// Doubles the lengths of the tiles in turn while all their slots fit. Only the size of C's saves uploads, so the depth lags behind.
fn tile_lens(lens: [usize; 3], size: usize, working_bytes: usize, cascade_levels: usize) -> [usize; 3] {
    let result_slots = Writer::SLOTS + cascade_levels;
    let fits = |steps: [usize; 3]| {
        let [m, n, k] = [0, 1, 2].map(|axis| steps[axis].min(lens[axis]));
        let factor = m.max(n) * k * size;
        let result = m * n * size;
        let rounded = |bytes: usize| bytes.next_multiple_of(GRAIN);
        READ_SLOTS * rounded(factor) + result_slots * rounded(result)
            <= working_bytes.max(GRAIN * (READ_SLOTS + result_slots))
            && factor <= MAX_TILE_BYTES[0]
            && result <= MAX_TILE_BYTES[1]
    };
    let mut steps = [1; 3];
    loop {
        let doubled = |axis: usize| std::array::from_fn(|at| steps[at] << usize::from(at == axis));
        let growing = (0..3).filter(|&axis| steps[axis] < lens[axis] && fits(doubled(axis)));
        match growing.min_by_key(|&axis| steps[axis] * [1, 1, 4][axis]) {
            Some(axis) => steps = doubled(axis),
            None => return steps,
        }
    }
}

#[test]
fn tiles_are_large_enough_to_hide_their_uploads() {
    assert_eq!(tile_lens([1 << 15; 3], 4, 2 << 30, 0), [1 << 14, 1 << 13, 1 << 11]);
    assert_eq!(tile_lens([1 << 30, 8, 8], 4, 1 << 20, 0), [1 << 12, 8, 8]);
}
