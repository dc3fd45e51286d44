//! The graph behind an expression.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use wakeline_core::{Result, ensure};

use super::{Expr, Scalar};
use crate::array::{Shape, count_of};
use crate::fused::Op;
use crate::{Array, DType, Devices};

/// The most arrays and numbers in one kernel, which keeps it within the 1,024 bytes of arguments that any OpenCL device takes.
const MAX_OPERANDS: usize = 48;
const MAX_OPERATIONS: usize = 400;

pub(crate) type Operands = SmallVec<[Arc<Node>; 3]>;

pub(crate) struct Node {
    pub(crate) kind: NodeKind,
    pub(crate) operands: Operands,
    pub(crate) shape: Shape,
    pub(crate) dtype: DType,
    /// `None` for a single number.
    pub(crate) devices: Option<Devices>,
    /// Whether it, or anything under it, is an [`ExprStep`].
    pub(crate) has_steps: bool,
    depth: usize,
    /// At least the operands and the operations of its kernel.
    cost: [usize; 2],
}

pub(crate) enum NodeKind {
    Array(Array),
    /// A *weak* one was a plain number, whose type yields to an array's.
    Scalar {
        value: Scalar,
        is_weak: bool,
    },
    /// Element by element. Its operands have one type, but for the condition of a selection.
    Map(Op),
    Step(ExprStep),
}

/// What ends a fused kernel, and gives an array.
#[derive(Hash)]
pub(crate) enum ExprStep {
    Keep,
    /// Passes on the exponents of a power of integers, unless one is negative.
    CheckExponents,
    Fold(Op, Range<usize>),
    Product,
    /// It is not scaled.
    Fft {
        axes: Range<usize>,
        is_inverse: bool,
    },
    Reshape,
    Transpose,
}

impl Node {
    pub(super) fn leaf(kind: NodeKind, shape: Shape, dtype: DType, devices: Option<Devices>) -> Arc<Self> {
        Arc::new(Self {
            kind,
            operands: Operands::new(),
            shape,
            dtype,
            devices,
            has_steps: false,
            depth: 0,
            cost: [1, 0],
        })
    }

    /// It lives on `devices`, or else where its operands do.
    pub(crate) fn new(
        kind: NodeKind,
        operands: Operands,
        shape: Shape,
        dtype: DType,
        devices: Option<&Devices>,
    ) -> Result<Arc<Self>> {
        count_of(&shape)?;
        let mut all =
            devices.into_iter().chain(operands.iter().filter_map(|operand| operand.devices.as_ref()));
        let devices = all.next().cloned();
        ensure!(
            all.all(|other| devices.as_ref().is_some_and(|first| first.is(other))),
            "the operands belong to different `Devices`"
        );
        let depth = 1 + operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
        ensure!(
            depth <= Expr::MAX_DEPTH,
            "the expression is nested more than {} operations deep: evaluate a part of it first",
            Expr::MAX_DEPTH
        );

        let is_step = matches!(kind, NodeKind::Step(_));
        ensure!(!is_step || devices.is_some(), "a single number cannot be given axes");
        let has_steps = is_step || operands.iter().any(|operand| operand.has_steps);
        let mut node = Self { kind, operands, shape, dtype, devices, has_steps, depth, cost: [1, 0] };
        if !is_step {
            node.fit_one_kernel();
        }
        Ok(Arc::new(node))
    }

    /// Makes steps of its costliest operands until the rest can be one kernel.
    fn fit_one_kernel(&mut self) {
        let is_over =
            |[operands, operations]: [usize; 2]| operands > MAX_OPERANDS || operations > MAX_OPERATIONS;
        let own = [0, self.operations()];
        self.cost =
            self.operands.iter().fold(own, |all, operand| [0, 1].map(|at| all[at] + operand.cost[at]));
        while is_over(self.cost) {
            // That sum counts what is shared more than once.
            let mut cost = [0, 0];
            self.count(&mut HashSet::new(), &mut cost);
            self.cost = cost;
            if is_over(cost) {
                let operand = self
                    .operands
                    .iter_mut()
                    .max_by_key(|operand| operand.cost[0] + operand.cost[1])
                    .expect("it has some");
                let Self { shape, dtype, devices, depth, .. } = &**operand;
                let kind = NodeKind::Step(ExprStep::Keep);
                let operands = smallvec![operand.clone()];
                let kept = Self {
                    kind,
                    operands,
                    shape: shape.clone(),
                    dtype: *dtype,
                    devices: devices.clone(),
                    has_steps: true,
                    depth: *depth,
                    cost: [1, 0],
                };
                *operand = Arc::new(kept);
                self.has_steps = true;
            }
        }
    }

    /// What it adds to a kernel's length.
    fn operations(&self) -> usize {
        if let NodeKind::Map(op) = self.kind { op.cost(self.dtype) } else { 0 }
    }

    fn count(&self, seen: &mut HashSet<usize>, cost: &mut [usize; 2]) {
        if seen.insert(self.identity()) {
            let is_fused = matches!(self.kind, NodeKind::Map(_));
            cost[0] += usize::from(!is_fused);
            cost[1] += self.operations();
            self.operands.iter().filter(|_| is_fused).for_each(|operand| operand.count(seen, cost));
        }
    }

    /// It is the same for all nodes of one array.
    pub(crate) fn identity(&self) -> usize {
        match &self.kind {
            NodeKind::Array(array) => Arc::as_ptr(&array.0).addr(),
            _ => std::ptr::from_ref(self).addr(),
        }
    }

    pub(crate) fn scalar(&self) -> Option<Scalar> {
        if let NodeKind::Scalar { value, .. } = self.kind { Some(value) } else { None }
    }

    pub(crate) fn is_weak(&self) -> bool {
        matches!(self.kind, NodeKind::Scalar { is_weak: true, .. })
    }
}
