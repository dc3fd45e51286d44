//! Fused kernels: the elementwise operations of an expression, and perhaps a fold of them, in one pass on each shard.

mod cascade;
mod complex;
mod device;
mod host;
mod launch;
mod op;
mod pass;
mod program;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use cascade::Cascade;
pub(crate) use launch::Key;
use launch::{Form, Masks};
pub(crate) use op::Op;
use pass::Pass;
use program::{Lowered, Program, lower};
use smallvec::{SmallVec, smallvec};
use wakeline_core::{Kernel, Result};

use crate::array::{Layout, Shape};
use crate::dtype::Rules;
use crate::expr::{Bits, Done, Node, Scalar};
use crate::storage::{Data, Writer};
use crate::{Array, Devices, Expr};

/// No more values than this are added one after another, which bounds the rounding. Equal terms are the worst case, and lose up to
/// eight parts in a million in `f32` at each level.
pub(crate) const LONGEST_CHAIN: usize = 256;

/// An expression whose operands are where its shards need them.
struct Placed<'a> {
    devices: &'a Devices,
    shape: &'a [usize],
    layout: Layout,
    program: Arc<Program>,
    scalars: SmallVec<[Bits; 4]>,
    inputs: SmallVec<[Array; 4]>,
    masks: Masks,
}

impl<'a> Placed<'a> {
    /// The rows are divided like those of the largest operand that has them all.
    async fn new(node: &'a Node, done: &Done) -> Result<Self> {
        let Lowered { program, inputs, scalars } = lower(node);
        let shape = &node.shape[..];
        let devices = node.devices.as_ref().expect("only a single number has none");
        let mut inputs: SmallVec<[_; 4]> =
            inputs.iter().map(|input| done.array(input).expect("its step has been done").clone()).collect();
        let has_rows = |array: &Array| {
            !shape.is_empty() && array.shape().len() == shape.len() && array.shape()[0] == shape[0]
        };
        let divided = inputs.iter().rev().filter(|input| has_rows(input) && input.0.layout != Layout::Copied);
        let layout = match divided.max_by_key(|input| input.len() * input.dtype().size()) {
            Some(largest) => largest.0.layout.clone(),
            None if devices.shards() == 1 => Layout::Copied,
            None if inputs.is_empty() => devices.layout(shape),
            None => devices.result_layout(shape, node.dtype.size()),
        };
        let masks = inputs
            .iter()
            .map(|input| {
                (0..shape.len())
                    .rev()
                    .zip(input.shape().iter().rev())
                    .fold(0, |mask, (axis, &len)| mask | u32::from(len != 1) << axis)
            })
            .collect();
        for input in &mut inputs {
            let wanted = if has_rows(input) { &layout } else { &Layout::Copied };
            if input.0.layout != *wanted {
                *input = Box::pin(input.laid_out(input.shape(), wanted.clone())).await?;
            }
        }
        Ok(Self { devices, shape, layout, program: Arc::new(program), scalars, inputs, masks })
    }

    async fn run(&self, own: usize, fold: Option<(Op, Range<usize>)>) -> Result<Data> {
        let shard = &self.devices.own()[own];
        let shape = self.layout.local(self.devices.first() + own, self.shape);
        if shape.contains(&0) {
            return Writer::new(shard, 0).await?.finish().await;
        }
        let inputs = self.inputs.iter().map(|input| &input.0.parts[own]).collect();
        Pass { program: &self.program, scalars: &self.scalars, inputs, masks: &self.masks, shape, fold }
            .run(shard)
            .await
    }
}

pub(crate) async fn map(node: &Node, done: &Done) -> Result<Array> {
    let placed = Placed::new(node, done).await?;
    let parts = placed.devices.on_each(|own| placed.run(own, None)).await?;
    Ok(Array::new(placed.devices, &node.shape, node.dtype, placed.layout, parts))
}

/// Folds some neighbouring axes of `node`. Only a sum can be of nothing.
pub(crate) async fn fold(node: &Node, done: &Done, op: Op, axes: Range<usize>) -> Result<Array> {
    let shape: Shape = node.shape[..axes.start].iter().chain(&node.shape[axes.end..]).copied().collect();
    if let (true, Some(devices)) = (node.shape.contains(&0), &node.devices) {
        return Expr::full(devices, &shape, crate::math::cast(0, node.dtype)).eval_agreed().await;
    }
    let placed = Placed::new(node, done).await?;
    let devices = placed.devices;
    let dtype = node.dtype;
    let parts = devices.on_each(|own| placed.run(own, Some((op, axes.clone())))).await?;
    if axes.start > 0 || placed.layout == Layout::Copied {
        return Ok(Array::new(devices, &shape, dtype, placed.layout, parts));
    }

    // Each shard that has rows has one row of partial results.
    let rows = (0..devices.shards()).map(|shard| placed.layout.rows(shard, 0).len().min(1));
    let partial = Array::new(
        devices,
        &[rows.clone().sum(), shape.iter().product()],
        dtype,
        Layout::of_rows(rows),
        parts,
    );
    let layout = devices.result_layout(&shape, dtype.size());
    let program = Arc::new(Program::identity(dtype));
    let masks = smallvec![!0];
    let slabs = partial.slabs(&|shard| layout.elements(shard, &shape)).await?;
    let parts = devices.on_each(|own| {
        let shape = smallvec![partial.shape()[0], layout.elements(devices.first() + own, &shape).len()];
        Pass {
            program: &program,
            scalars: &[],
            inputs: smallvec![&slabs[own]],
            masks: &masks,
            shape,
            fold: Some((op, 0..1)),
        }
        .run(&devices.own()[own])
    });
    let parts = parts.await?;
    Ok(Array::new(devices, &shape, dtype, layout, parts))
}

/// The value of an operation on single numbers.
pub(crate) fn work_out(node: &Node) -> Scalar {
    let Lowered { program, scalars, .. } = lower(node);
    host::single(program, &scalars)
}

/// Every form that an expression could take, with its first input broadcast along a middle axis.
pub(crate) fn kernels(sample: &Expr) -> [Result<Kernel>; 3] {
    let Lowered { program, inputs, .. } = lower(sample.0.as_ref().expect("a sample is valid"));
    let (program, masks): (_, Masks) =
        (Arc::new(program), (0..inputs.len()).map(|at| if at == 0 { 0b101 } else { 0b111 }).collect());
    let op = if program.dtype().is_complex() { Op::Add } else { Op::Max };
    let forms = [(Form::Map, 4), (Form::Rows(Op::Add), 4), (Form::Columns(op), 1)];
    forms.map(|(form, width)| {
        device::kernel(&Key { program: program.clone(), masks: masks.clone(), axes: 3, width, form })
    })
}
