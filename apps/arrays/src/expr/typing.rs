//! Broadcasting and conversion of the operands of an elementwise operation.

use std::sync::Arc;

use smallvec::SmallVec;
use smallvec::smallvec;
use wakeline_core::lang::f16;
use wakeline_core::{Result, ensure};

use super::node::Operands;
use super::{Expr, Node, NodeKind, Scalar};
use crate::DType;
use crate::array::{Shape, Shown};
use crate::dtype::Rules;
use crate::fused::{self, Op};

/// Makes an expression of some others, unless one of those has failed.
pub(crate) fn with<const N: usize>(
    operands: [Expr; N],
    make: impl FnOnce([Arc<Node>; N]) -> Result<Expr>,
) -> Expr {
    let mut make = Some(make);
    with_slice(&operands, &mut |nodes| make.take().expect("it is called once")(array_of(nodes)))
}

/// [`with`] for any number of operands.
pub(crate) fn with_all(operands: Vec<Expr>, make: impl FnOnce(Vec<Arc<Node>>) -> Result<Expr>) -> Expr {
    let mut make = Some(make);
    with_slice(&operands, &mut |nodes| make.take().expect("it is called once")(nodes.into_vec()))
}

type Nodes = SmallVec<[Arc<Node>; 3]>;

/// It is not generic, since each of a hundred functions would get a copy.
fn with_slice(operands: &[Expr], make: &mut dyn FnMut(Nodes) -> Result<Expr>) -> Expr {
    let nodes: Result<Nodes> = operands.iter().map(|operand| operand.0.clone()).collect();
    Expr::of(nodes.and_then(make).and_then(|made| made.0)).made_on(operands.iter().find_map(Expr::devices))
}

fn array_of<const N: usize>(nodes: Nodes) -> [Arc<Node>; N] {
    let mut nodes = nodes.into_iter();
    std::array::from_fn(|_| nodes.next().expect("each operand has one"))
}

pub(crate) fn broadcast(left: &[usize], right: &[usize]) -> Result<Shape> {
    let (long, short) = if left.len() >= right.len() { (left, right) } else { (right, left) };
    let mut shape = Shape::from_slice(long);
    for (len, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        ensure!(
            *len == other || *len == 1 || other == 1,
            "the shapes {} and {} cannot be broadcast together",
            Shown(left),
            Shown(right)
        );
        *len = if other == 1 { *len } else { other };
    }
    Ok(shape)
}

pub(crate) fn common_type(operands: &[Arc<Node>]) -> DType {
    let of = |is_weak| {
        operands.iter().filter(|node| node.is_weak() == is_weak).map(|node| node.dtype).reduce(DType::promote)
    };
    match (of(false), of(true)) {
        (Some(strong), Some(weak)) => strong.promote_weak(weak),
        (strong, weak) => strong.or(weak).expect("there is an operand"),
    }
}

pub(crate) fn cast(node: &Arc<Node>, dtype: DType) -> Expr {
    match node.scalar() {
        _ if node.dtype == dtype => Expr::of(Ok(node.clone())),
        Some(value) => Expr::number(Scalar::from_bits(&value.to_bits(dtype), dtype), dtype, node.is_weak()),
        None => Expr::of(Node::new(
            NodeKind::Map(Op::Cast),
            smallvec![node.clone()],
            node.shape.clone(),
            dtype,
            None,
        )),
    }
}

/// Whether it is a plain number that a narrow float would turn into an infinity, or rob of its digits.
fn is_beyond(node: &Arc<Node>, dtype: DType) -> bool {
    let range = match dtype {
        DType::F16 => f16::MIN_POSITIVE.to_f64()..=f16::MAX.to_f64(),
        DType::F32 => f64::from(f32::MIN_POSITIVE)..=f64::from(f32::MAX),
        _ => return false,
    };
    let is_beyond = |part: f64| part != 0.0 && part.is_finite() && !range.contains(&part.abs());
    let value = node.scalar().filter(|_| node.is_weak()).map(Scalar::to_complex);
    value.is_some_and(|value| is_beyond(value.re) || is_beyond(value.im))
}

/// Refuses a single integer that would wrap around in `dtype`.
pub(crate) fn check_fits(node: &Node, dtype: DType) -> Result<()> {
    if let (Some(Scalar::Integer(value)), true) = (node.scalar(), dtype.is_exact() && dtype != DType::Bool) {
        ensure!(
            (dtype.limits()[0]..=dtype.limits()[1]).contains(&value),
            "the number {value} does not fit {dtype}"
        );
    }
    Ok(())
}

/// `op` in the type `within`, to which it converts the operands. On single numbers it is worked out now.
pub(crate) fn apply(op: Op, within: DType, operands: &[Arc<Node>]) -> Result<Expr> {
    ensure!(op.takes(within), "`{}` does not take {within}", op.name());
    if operands.iter().any(|operand| is_beyond(operand, within.real())) {
        let wider = within.promote(if within == DType::F16 { DType::F32 } else { DType::F64 });
        return Ok(cast(&apply(op, wider, operands)?.0?, op.result(within)));
    }
    let mut shape = Shape::new();
    let mut converted = Operands::new();
    for (at, operand) in operands.iter().enumerate() {
        let dtype = if (op, at) == (Op::Select, 0) { DType::Bool } else { within };
        check_fits(operand, dtype)?;
        shape = broadcast(&shape, &operand.shape)?;
        converted.push(cast(operand, dtype).0?);
    }
    let node = Node::new(NodeKind::Map(op), converted, shape, op.result(within), None)?;
    if operands.iter().all(|operand| operand.scalar().is_some()) {
        return Ok(Expr::number(
            fused::work_out(&node),
            node.dtype,
            operands.iter().all(|operand| operand.is_weak()),
        ));
    }
    Ok(Expr::of(Ok(node)))
}
