//! The nodes that rearrange elements, and are fused into the kernel that reads them.

use std::sync::Arc;

use smallvec::smallvec;
use wakeline_core::Result;

use super::{Expr, Node, NodeKind};
use crate::array::{Shape, count_of};
use crate::walk::{Along, Mapping, mapping_of, whole};
use crate::{DType, Devices};

/// The elements of `node` at the coordinates that `mapping` gives for those of `shape`.
pub(crate) fn view(node: &Arc<Node>, mapping: Mapping, shape: &[usize]) -> Result<Expr> {
    if let (NodeKind::View(inner), false) = (&node.kind, shape.contains(&0)) {
        return view(&node.operands[0], inner.iter().map(|along| along.through(&mapping)).collect(), shape);
    }
    if node.shape[..] == *shape && mapping == mapping_of(&whole(shape)) {
        return Ok(node.into());
    }
    let kind = NodeKind::View(mapping);
    Ok(Expr::of(Node::new(kind, smallvec![node.clone()], Shape::from_slice(shape), node.dtype, None)))
}

/// A view of `len` elements along one axis, and of all along the others.
pub(crate) fn view_along(
    node: &Arc<Node>,
    axis: usize,
    start: usize,
    step: isize,
    len: usize,
) -> Result<Expr> {
    let mut mapping = mapping_of(&whole(&node.shape));
    mapping[axis] = Along::new(start, step, axis, len);
    let mut shape = node.shape.clone();
    shape[axis] = len;
    view(node, mapping, &shape)
}

/// One or more nodes of one type, whose shapes differ only along `axis`, one after another.
pub(crate) fn join(axis: usize, nodes: &[Arc<Node>]) -> Result<Expr> {
    let mut shape = nodes[0].shape.clone();
    shape[axis] = 0;
    let mut starts = Vec::new();
    let mut operands = super::node::Operands::new();
    for node in nodes.iter().filter(|node| node.shape[axis] > 0) {
        starts.push(shape[axis]);
        shape[axis] = shape[axis].saturating_add(node.shape[axis]);
        operands.push(node.clone());
    }
    if operands.len() <= 1 {
        return Ok(operands.first().unwrap_or(&nodes[0]).into());
    }
    Ok(Expr::of(Node::new(NodeKind::Join { axis, starts }, operands, shape, nodes[0].dtype, None)))
}

impl Expr {
    /// An array of `int64` whose elements are their own positions in C order. It takes no memory.
    pub(crate) fn positions(devices: &Devices, shape: &[usize]) -> Self {
        let leaf =
            |_| Node::leaf(NodeKind::Positions, Shape::from_slice(shape), DType::I64, Some(devices.clone()));
        Self::of(count_of(shape).map(leaf)).made_on(Some(devices))
    }

    /// The coordinates along one axis of `shape`, with a length of 1 along the others.
    pub(crate) fn coordinates(devices: &Devices, shape: &[usize], axis: usize) -> Self {
        let mut own: Shape = smallvec![1; shape.len()];
        own[axis] = shape[axis];
        Self::positions(devices, &own)
    }
}
