//! Runs an expression's steps in order, and drops each one's result after its last use.

use std::collections::{HashMap, HashSet};

use futures::FutureExt;
use futures::future::BoxFuture;
use wakeline_core::Result;

use super::{ExprStep, Node, NodeKind};
use crate::walk::Walk;
use crate::{Array, algorithms, fft, fused, math, product, transpose};

/// The results of steps, by identity.
#[derive(Default)]
pub(crate) struct Done(HashMap<usize, Array>);

impl Done {
    /// `None` for what a kernel has yet to compute.
    pub(crate) fn array<'a>(&'a self, node: &'a Node) -> Option<&'a Array> {
        match &node.kind {
            NodeKind::Array(array) => Some(array),
            NodeKind::Step(_) => self.0.get(&node.identity()),
            _ => None,
        }
    }

    /// Runs all the steps under `root`, and that too if it is one. It is boxed, since some steps evaluate expressions of their own.
    pub(crate) fn under(root: &Node) -> BoxFuture<'_, Result<Self>> {
        async move {
            let mut done = Self::default();
            let steps = steps_of(root);
            let mut last_uses = HashMap::new();
            for (turn, node) in steps.iter().chain([&root]).enumerate() {
                last_uses.extend(nearest_steps(node).into_iter().map(|used| (used.identity(), turn)));
            }
            for (turn, node) in steps.into_iter().enumerate() {
                let NodeKind::Step(step) = &node.kind else { unreachable!("it is one") };
                let result = Box::pin(done.run(node, step)).await?;
                done.0.retain(|used, _| last_uses[used] > turn);
                done.0.insert(node.identity(), result);
            }
            Ok(done)
        }
        .boxed()
    }

    /// All the steps under `node` have been done. A view of a whole array needs no kernel, or has a faster one, if it only adds or drops
    /// axes of length 1, or swaps the last two.
    async fn finish(&self, node: &Node) -> Result<Array> {
        if let Some(array) = self.array(node) {
            return Ok(array.clone());
        }
        if let NodeKind::View(mapping) = &node.kind
            && let Some(array) = self.array(&node.operands[0])
            && array.len() == node.shape.iter().product::<usize>()
            && array.len() > 0
        {
            let axes = node.shape.len();
            let walk = Walk::of(mapping, array.shape(), axes);
            if walk.equals_within(&Walk::packed(&node.shape), &node.shape) {
                return Box::pin(array.reshaped(&node.shape)).await;
            }
            let mut swapped = Walk::packed(array.shape());
            if axes >= 2 && array.shape().len() == axes && array.shape()[..axes - 2] == node.shape[..axes - 2]
            {
                swapped.strides.swap(axes - 2, axes - 1);
                if walk.equals_within(&swapped, &node.shape)
                    && node.shape[axes - 1] == array.shape()[axes - 2]
                {
                    return Box::pin(transpose::transpose(array)).await;
                }
            }
        }
        fused::map(node, self, None).await
    }

    async fn run(&self, node: &Node, step: &ExprStep) -> Result<Array> {
        if let ExprStep::Fold(op, axes) = step {
            return fused::fold(&node.operands[0], self, *op, axes.clone()).await;
        }
        let mut operands = Vec::new();
        for operand in &node.operands {
            operands.push(self.finish(operand).await?);
        }
        if let ExprStep::Kernel(kernel) = step {
            return Box::pin(kernel.run(node, operands)).await;
        }
        let first = operands.remove(0);
        let work = match *step {
            ExprStep::Keep | ExprStep::Fold(..) | ExprStep::Kernel(_) => return Ok(first),
            ExprStep::CheckExponents => math::check_exponents(first).boxed(),
            ExprStep::Product => product::multiply(&first, &operands[0]).boxed(),
            ExprStep::Fft { ref axes, is_inverse } => fft::transform(first, axes.clone(), is_inverse).boxed(),
            ExprStep::Reshape => first.reshaped(&node.shape).boxed(),
            ExprStep::Scan(op, axis) => algorithms::scan(first, op, axis),
            ExprStep::Sort { gives_indices } => algorithms::sort(first, gives_indices).boxed(),
            ExprStep::Search(side) => algorithms::search(&first, &operands[0], side).boxed(),
            ExprStep::CheckIndices { axis, len } => algorithms::check_indices(first, axis, len).boxed(),
            ExprStep::Gather { width } => {
                algorithms::gather(&first, &operands[0], width, &node.shape).boxed()
            }
            ExprStep::Count => algorithms::count(&first, node.shape[0]).boxed(),
        };
        work.await
    }
}

pub(super) fn evaluate(root: &Node) -> BoxFuture<'_, Result<Array>> {
    async move {
        root.devices.as_ref().ok_or_else(super::no_devices)?;
        let done = if root.has_steps { Done::under(root).await? } else { Done::default() };
        done.finish(root).await
    }
    .boxed()
}

/// Each after those that it needs.
fn steps_of(root: &Node) -> Vec<&Node> {
    fn visit<'a>(node: &'a Node, seen: &mut HashSet<usize>, steps: &mut Vec<&'a Node>) {
        if node.has_steps && seen.insert(node.identity()) {
            for operand in &node.operands {
                visit(operand, seen, steps);
            }
            steps.extend(matches!(node.kind, NodeKind::Step(_)).then_some(node));
        }
    }
    let mut steps = Vec::new();
    visit(root, &mut HashSet::new(), &mut steps);
    steps
}

/// The steps whose results `node` reads.
fn nearest_steps(node: &Node) -> Vec<&Node> {
    let mut open = vec![node];
    let mut seen = HashSet::new();
    let mut steps = Vec::new();
    while let Some(node) = open.pop() {
        for operand in
            node.operands.iter().filter(|operand| operand.has_steps && seen.insert(operand.identity()))
        {
            if matches!(operand.kind, NodeKind::Step(_)) {
                steps.push(&**operand)
            } else {
                open.push(operand)
            }
        }
    }
    steps
}
