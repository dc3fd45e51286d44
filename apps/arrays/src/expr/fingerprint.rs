//! What the ranks compare of an expression.

use std::collections::HashMap;
use std::mem::discriminant;

use super::{Expr, Node, NodeKind};
use crate::devices::{Arguments, Aspect};

impl Expr {
    pub(crate) fn describe(&self, arguments: &mut Arguments) {
        match &self.0 {
            Ok(root) => _ = describe(root, &mut HashMap::new(), arguments),
            Err(error) => arguments.add(Aspect::Mistakes, error.to_string()),
        }
    }
}

/// Describes each node once, after its operands, and returns its position in that order.
fn describe(node: &Node, positions: &mut HashMap<usize, usize>, arguments: &mut Arguments) -> usize {
    if let Some(&position) = positions.get(&node.identity()) {
        return position;
    }
    for operand in &node.operands {
        let position = describe(operand, positions, arguments);
        arguments.add(Aspect::Operations, position);
    }
    arguments.add(Aspect::Operations, discriminant(&node.kind));
    match &node.kind {
        NodeKind::Array(array) => arguments.add_array(array),
        NodeKind::Scalar { value, .. } => arguments.add(Aspect::Numbers, value.to_bits(node.dtype)),
        NodeKind::Map(op) => arguments.add(Aspect::Operations, op),
        NodeKind::Positions => {}
        NodeKind::View(mapping) => arguments.add(Aspect::Operations, mapping),
        NodeKind::Join { axis, .. } => arguments.add(Aspect::Operations, axis),
        NodeKind::Step(step) => arguments.add(Aspect::Operations, step),
    }
    arguments.add(Aspect::Shapes, &node.shape[..]);
    arguments.add(Aspect::Types, node.dtype);
    if let Some(devices) = &node.devices {
        arguments.add(Aspect::Weights, devices.weights());
    }
    let position = positions.len();
    positions.insert(node.identity(), position);
    position
}
