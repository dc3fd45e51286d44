//! Runs an expression's steps in order, and drops each one's result after its last use.

use std::collections::{HashMap, HashSet};

use futures::FutureExt;
use futures::future::BoxFuture;
use wakeline_core::{Error, Result};

use super::{ExprStep, Node, NodeKind};
use crate::{Array, fft, fused, math, product, transpose};

/// The results of steps, by identity.
#[derive(Default)]
pub(crate) struct Done(HashMap<usize, Array>);

impl Done {
    /// `None` for what a kernel has yet to compute.
    pub(crate) fn array<'a>(&'a self, node: &'a Node) -> Option<&'a Array> {
        match &node.kind {
            NodeKind::Array(array) => Some(array),
            NodeKind::Step(_) => self.0.get(&node.identity()),
            NodeKind::Scalar { .. } | NodeKind::Map(_) => None,
        }
    }

    /// All the steps under `node` have been done.
    async fn finish(&self, node: &Node) -> Result<Array> {
        match self.array(node) {
            Some(array) => Ok(array.clone()),
            None => fused::map(node, self).await,
        }
    }

    async fn run(&self, node: &Node, step: &ExprStep) -> Result<Array> {
        if let ExprStep::Fold(op, axes) = step {
            return fused::fold(&node.operands[0], self, *op, axes.clone()).await;
        }
        let first = self.finish(&node.operands[0]).await?;
        match *step {
            ExprStep::Keep | ExprStep::Fold(..) => Ok(first),
            ExprStep::CheckExponents => math::check_exponents(first).await,
            ExprStep::Product => product::multiply(&first, &self.finish(&node.operands[1]).await?).await,
            ExprStep::Fft { ref axes, is_inverse } => fft::transform(first, axes.clone(), is_inverse).await,
            ExprStep::Reshape => first.reshaped(&node.shape).await,
            ExprStep::Transpose => transpose::transpose(&first).await,
        }
    }
}

/// It is boxed, since some steps evaluate expressions of their own.
pub(super) fn evaluate(root: &Node) -> BoxFuture<'_, Result<Array>> {
    async move {
        root.devices.as_ref().ok_or_else(|| {
            Error::InvalidArgument("an expression of numbers alone has no devices: use `Expr::full`".into())
        })?;
        let mut done = Done::default();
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
