//! The graph behind an expression.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use wakeline_core::{Result, ensure};

use super::{Expr, Scalar};
use crate::algorithms::{Elementwise, Side};
use crate::array::{Shape, count_of};
use crate::fused::Op;
use crate::walk::{Cut, Mapping};
use crate::{Array, DType, Devices};

/// The most arrays and numbers in one kernel, which keeps it within the 1,024 bytes of arguments that any OpenCL device takes.
const MAX_OPERANDS: usize = 48;
const MAX_OPERATIONS: usize = 400;
/// The most regions that the operands' cuts may make of a node, each of which is a launch. A stencil of radius 2 in three axes has 125.
const MAX_REGIONS: usize = 128;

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
    /// Where its kernel passes from one operand of a [`Join`](NodeKind::Join) to the next, in order.
    pub(crate) cuts: Vec<Cut>,
    depth: usize,
    cost: Cost,
}

/// At least the operands of a node's kernel, its operations, and the buffers that it reads.
type Cost = [usize; 3];
const ARRAY_COST: Cost = [1, 0, 1];

pub(crate) enum NodeKind {
    Array(Array),
    /// A *weak* one was a plain number, whose type yields to an array's.
    Scalar {
        value: Scalar,
        is_weak: bool,
    },
    /// Element by element. Its operands have one type, but for the condition of a selection.
    Map(Op),
    /// Each element is its own position in C order, as an `int64`.
    Positions,
    /// Some of its operand's elements, in any order of axes.
    View(Mapping),
    /// Its operands, one after another along an axis. None is empty.
    Join {
        axis: usize,
        starts: Vec<usize>,
    },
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
    /// The running sum or product along an axis.
    Scan(Op, usize),
    /// Along the last axis.
    Sort {
        gives_indices: bool,
    },
    /// The places of the second operand's elements in the first.
    Search(Side),
    /// Passes on its operand's indices into this axis, unless one is out of bounds.
    CheckIndices {
        axis: usize,
        len: usize,
    },
    /// The rows of the first operand, of `width` elements each, that the second lists.
    Gather {
        width: usize,
    },
    /// How often each of its operand's integers occurs. Those that have no bin are left out.
    Count,
    /// A kernel of its own. Its operands have its shape.
    Kernel(Elementwise),
}

impl Node {
    pub(crate) fn leaf(kind: NodeKind, shape: Shape, dtype: DType, devices: Option<Devices>) -> Arc<Self> {
        let cost = if let NodeKind::Array(_) = kind { ARRAY_COST } else { [1, 0, 0] };
        Arc::new(Self {
            kind,
            operands: Operands::new(),
            shape,
            dtype,
            devices,
            has_steps: false,
            cuts: Vec::new(),
            depth: 0,
            cost,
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
        ensure!(
            matches!(kind, NodeKind::Map(_)) || devices.is_some(),
            "a single number cannot be given axes"
        );
        let has_steps = is_step || operands.iter().any(|operand| operand.has_steps);
        let mut node = Self {
            kind,
            operands,
            shape,
            dtype,
            devices,
            has_steps,
            cuts: Vec::new(),
            depth,
            cost: ARRAY_COST,
        };
        if !is_step {
            node.fit_one_kernel();
            node.fit_few_regions();
        }
        Ok(Arc::new(node))
    }

    /// Makes steps of its costliest operands until the rest can be one kernel.
    fn fit_one_kernel(&mut self) {
        if !matches!(self.kind, NodeKind::Map(_)) {
            self.cost =
                [0, 1, 2].map(|at| self.operands.iter().map(|operand| operand.cost[at]).max().unwrap_or(0));
            return;
        }
        let limits =
            [MAX_OPERANDS, MAX_OPERATIONS, self.devices.as_ref().map_or(usize::MAX, Devices::max_inputs)];
        let is_over = |cost: Cost| cost.iter().zip(&limits).any(|(own, limit)| own > limit);
        let own = [0, self.operations(), 0];
        self.cost =
            self.operands.iter().fold(own, |all, operand| [0, 1, 2].map(|at| all[at] + operand.cost[at]));
        while is_over(self.cost) {
            // That sum counts what is shared more than once.
            let mut cost = Cost::default();
            self.count(&mut HashSet::new(), &mut cost);
            self.cost = cost;
            if is_over(cost) {
                let costs = self.operands.iter().map(|operand| operand.cost.iter().sum::<usize>());
                self.keep(costs.enumerate().max_by_key(|&(_, cost)| cost).expect("it has operands").0);
            }
        }
    }

    /// Finds its cuts. If they make too many regions, the operands that have cuts become steps.
    fn fit_few_regions(&mut self) {
        self.cuts = self.find_cuts();
        let along_each_axis = self.cuts.chunk_by(|cut, next| cut.0 == next.0);
        if along_each_axis.fold(1, |count: usize, cuts| count.saturating_mul(cuts.len() + 1)) > MAX_REGIONS {
            for at in 0..self.operands.len() {
                if !self.operands[at].cuts.is_empty() {
                    self.keep(at);
                }
            }
            self.cuts = self.find_cuts();
        }
    }

    fn find_cuts(&self) -> Vec<Cut> {
        let mut cuts = Vec::new();
        for (at, operand) in self.operands.iter().enumerate() {
            for &(along, bound) in &operand.cuts {
                cuts.extend(match &self.kind {
                    NodeKind::View(mapping) => mapping[along].cut(bound, &self.shape),
                    NodeKind::Join { axis, starts } if *axis == along => Some((along, starts[at] + bound)),
                    _ => Some((along + self.shape.len() - operand.shape.len(), bound)),
                });
            }
        }
        if let NodeKind::Join { axis, starts } = &self.kind {
            cuts.extend(starts[1..].iter().map(|&start| (*axis, start)));
        }
        cuts.sort_unstable();
        cuts.dedup();
        cuts
    }

    /// Has an operand computed apart.
    fn keep(&mut self, at: usize) {
        let operand = self.operands[at].clone();
        self.operands[at] = Arc::new(Self {
            kind: NodeKind::Step(ExprStep::Keep),
            shape: operand.shape.clone(),
            dtype: operand.dtype,
            devices: operand.devices.clone(),
            has_steps: true,
            cuts: Vec::new(),
            depth: operand.depth,
            cost: ARRAY_COST,
            operands: smallvec![operand],
        });
        self.has_steps = true;
    }

    /// What it adds to a kernel's length.
    fn operations(&self) -> usize {
        if let NodeKind::Map(op) = self.kind { op.cost(self.dtype) } else { 0 }
    }

    /// What lies under a view is computed anew for it, and so shares nothing with the rest.
    fn count(&self, seen: &mut HashSet<usize>, cost: &mut Cost) {
        if !seen.insert(self.identity()) {
            return;
        }
        if matches!(self.kind, NodeKind::Map(_)) {
            cost[1] += self.operations();
            for operand in &self.operands {
                operand.count(seen, cost);
            }
        } else {
            *cost = [0, 1, 2].map(|at| cost[at] + self.cost[at]);
        }
    }

    /// The arrays that it is made from.
    pub(crate) fn arrays(&self) -> Vec<&Array> {
        let mut arrays = Vec::new();
        let mut seen = HashSet::new();
        let mut open = vec![self];
        while let Some(node) = open.pop() {
            if let NodeKind::Array(array) = &node.kind {
                arrays.push(array);
            }
            open.extend(
                node.operands
                    .iter()
                    .map(|operand| &**operand)
                    .filter(|operand| seen.insert(operand.identity())),
            );
        }
        arrays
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
