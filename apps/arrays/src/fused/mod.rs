//! Fused kernels: the elementwise operations of an expression, and perhaps a fold of them, in one pass on each shard.

mod assignment;
mod cascade;
mod chunks;
mod complex;
mod device;
mod geometry;
mod halo;
mod host;
mod launch;
mod op;
mod part;
mod pass;
mod piece;
mod plan;
mod program;

use std::ops::Range;

pub(crate) use assignment::{Assignment, check_unshared};
pub(crate) use cascade::Cascade;
use geometry::WalkForm;
pub(crate) use launch::Key;
use launch::{Form, Lanes, Origin};
pub(crate) use op::Op;
use pass::{Pass, can_fold};
use piece::Piece;
pub(crate) use piece::{Run, Runs};
use plan::Plan;
use program::{Lowered, lower};
use wakeline_core::{Kernel, Result};

use crate::array::{Layout, Shape};
use crate::devices::Shard;
use crate::dtype::Rules;
use crate::expr::{Done, Node, NodeKind, Scalar};
use crate::storage::Data;
use crate::walk::{Region, regions};
use crate::{Array, DType, Expr};

/// No more values than this are added one after another, which bounds the rounding. Equal terms are the worst case, and lose up to
/// eight parts in a million in `f32` at each level.
pub(crate) const LONGEST_CHAIN: usize = 256;

/// Computes `node`, all of whose steps are done. Without a `layout`, its rows stay with those of its operands.
pub(crate) async fn map(node: &Node, done: &Done, layout: Option<Layout>) -> Result<Array> {
    let devices = node.devices.as_ref().expect("only a single number has none");
    let Plan { layout, pieces, halos } = Plan::new(node, done, layout).await?;
    let parts = devices.on_each(async |own| {
        let shape = layout.local(devices.first() + own, &node.shape);
        Pass::map(&pieces[own], &shape, node.dtype).run(&devices.own()[own]).await
    });
    let parts = parts.await?;
    halos.pace(devices).await?;
    Ok(Array::new(devices, &node.shape, node.dtype, layout, parts))
}

/// New data with the first `len` elements of `data`.
pub(crate) async fn copy(shard: &Shard, data: &Data, dtype: DType, len: usize) -> Result<Data> {
    Pass::map(&[Piece::whole(data, dtype, &[len])], &[len], dtype).run(shard).await
}

async fn fold_pieces(
    shard: &Shard,
    pieces: &[Piece],
    shape: &[usize],
    dtype: DType,
    op: Op,
    axes: Range<usize>,
) -> Result<Data> {
    if can_fold(pieces, shape, &axes) {
        return Pass { pieces, shape, dtype, fold: Some((op, axes)) }.run(shard).await;
    }
    let values = Pass::map(pieces, shape, dtype).run(shard).await?;
    Pass { pieces: &[Piece::whole(&values, dtype, shape)], shape, dtype, fold: Some((op, axes)) }
        .run(shard)
        .await
}

/// Folds some neighbouring axes of `node`. Only a sum or a product can be of nothing.
pub(crate) async fn fold(node: &Node, done: &Done, op: Op, axes: Range<usize>) -> Result<Array> {
    let devices = node.devices.as_ref().expect("only a single number has none");
    let dtype = node.dtype;
    let shape: Shape = node.shape[..axes.start].iter().chain(&node.shape[axes.end..]).copied().collect();
    if node.shape.contains(&0) {
        return Expr::full(devices, &shape, crate::math::cast(op == Op::Mul, dtype)).eval_agreed().await;
    }
    let Plan { layout, pieces, halos } = Plan::new(node, done, None).await?;
    let parts = devices.on_each(async |own| {
        let local = layout.local(devices.first() + own, &node.shape);
        fold_pieces(&devices.own()[own], &pieces[own], &local, dtype, op, axes.clone()).await
    });
    let parts = parts.await?;
    drop(pieces);
    halos.pace(devices).await?;
    if axes.start > 0 || layout == Layout::Copied {
        return Ok(Array::new(devices, &shape, dtype, layout, parts));
    }

    // Each shard that has rows has one row of partial results.
    let rows = (0..devices.shards()).map(|shard| layout.rows(shard, 0).len().min(1));
    let partial = Array::new(
        devices,
        &[rows.clone().sum(), shape.iter().product()],
        dtype,
        Layout::of_rows(rows),
        parts,
    );
    let layout = devices.result_layout(&shape, dtype.size());
    let slabs = partial.slabs(&|shard| layout.elements(shard, &shape)).await?;
    let parts = devices.on_each(async |own| {
        let slab = [partial.shape()[0], layout.elements(devices.first() + own, &shape).len()];
        fold_pieces(&devices.own()[own], &[Piece::whole(&slabs[own], dtype, &slab)], &slab, dtype, op, 0..1)
            .await
    });
    let parts = parts.await?;
    Ok(Array::new(devices, &shape, dtype, layout, parts))
}

/// The value of an operation on single numbers.
pub(crate) fn work_out(node: &Node) -> Scalar {
    host::single(&lower(node, &Region::new()).routine)
}

/// Every form that an expression could take, with its first input broadcast along a middle axis.
pub(crate) fn kernels(sample: &Expr) -> [Result<Kernel>; 4] {
    let root = sample.0.as_ref().expect("a sample is valid");
    let Lowered { routine, inputs } = lower(root, &regions(&root.shape, &root.cuts)[0]);
    let origin =
        |node: &Node| if let NodeKind::Positions = node.kind { Origin::Positions } else { Origin::Buffer };
    let strided = |mask| WalkForm::Strided { mask, is_unit: true };
    let op = if root.dtype.is_complex() { Op::Add } else { Op::Max };
    let forms = [
        (Form::Map, Lanes::Packed),
        (Form::Map, Lanes::Spread),
        (Form::Rows(Op::Add), Lanes::Packed),
        (Form::Columns(op), Lanes::One),
    ];
    forms.map(|(form, lanes)| {
        device::kernel(&Key {
            program: routine.program.clone(),
            origins: inputs.iter().map(|(node, _)| origin(node)).collect(),
            walks: [strided(0b101), if lanes == Lanes::Spread { strided(0b111) } else { WalkForm::Flat }]
                .into_iter()
                .collect(),
            walk_of: (0..=inputs.len()).map(|at| u8::from(at > 0 || inputs.is_empty())).collect(),
            axes: 3,
            lanes,
            form,
        })
    })
}
