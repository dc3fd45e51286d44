//! The elements that some indices pick of a shape, by NumPy's rules.

use std::sync::Arc;

use wakeline_core::{Error, Result, ensure};

use super::{Index, IndexKind, position_along};
use crate::array::{Shape, Shown, count_of};
use crate::dtype::Rules;
use crate::expr::{ExprStep, Node, NodeKind, Scalar, broadcast, no_devices, view};
use crate::fused::{Run, Runs};
use crate::math::{cast, less, reshape, select};
use crate::walk::{Along, Mapping};
use crate::{DType, Expr};

/// What one index does to the next axes.
enum Pick {
    At(usize),
    /// With a `len` of at most 1, the step is 1.
    Range {
        start: usize,
        step: isize,
        len: usize,
    },
    NewAxis,
    /// Positions in C order within this many axes.
    Listed(Expr, usize),
}

pub(crate) struct Selection {
    picks: Vec<Pick>,
    /// Whether something else stands between its arrays and integers. The arrays' axes then come first in the result.
    is_scattered: bool,
}

/// A selection with arrays among its indices, as rows of the array in C order.
pub(crate) struct Listed {
    /// Of `int64`. It has the first axes of `shape`.
    pub(crate) positions: Expr,
    /// The elements of a row, which are the rest of `shape`.
    width: usize,
    pub(crate) shape: Shape,
}

impl Listed {
    pub(crate) fn gathered_from(&self, node: &Arc<Node>) -> Expr {
        let gather = |positions| {
            Expr::step(ExprStep::Gather { width: self.width }, &[node, positions], &self.shape, node.dtype)
        };
        self.positions.0.as_ref().map_or(self.positions.clone(), gather)
    }
}

fn range(start: Option<i128>, end: Option<i128>, step: i128, axis: usize, len: usize) -> Result<Pick> {
    ensure!(step != 0, "the slice of axis {axis} with length {len} has a step of 0");
    let all = len as i128;
    let [least, most] = if step > 0 { [0, all] } else { [-1, all - 1] };
    let within = |bound: i128| if bound < 0 { bound + all } else { bound }.clamp(least, most);
    let start = start.map_or(if step > 0 { least } else { most }, within);
    let end = end.map_or(if step > 0 { most } else { least }, within);
    let len = (((end - start) * step.signum()).max(0) as u128).div_ceil(step.unsigned_abs()) as usize;
    Ok(Pick::Range {
        start: if len > 0 { start as usize } else { 0 },
        step: if len > 1 { step as isize } else { 1 },
        len,
    })
}

fn array(indices: &Expr, axis: usize, len: usize) -> Result<Pick> {
    let node = indices.0.clone()?;
    ensure!(
        node.dtype != DType::Bool || node.devices.is_none(),
        "a mask decides the shape of the result, so it needs `index` and not `slice`"
    );
    ensure!(
        node.dtype.is_exact() && node.dtype != DType::Bool,
        "the index of axis {axis} is of {}, and must be of integers",
        node.dtype
    );
    if let Some(Scalar::Integer(index)) = node.scalar() {
        return position_along(index, axis, len).map(Pick::At);
    }
    if matches!(node.kind, NodeKind::Positions) && node.shape.iter().product::<usize>() <= len {
        return Ok(Pick::Listed(indices.clone(), 1));
    }
    let checked =
        cast(Expr::step(ExprStep::CheckIndices { axis, len }, &[&node], &node.shape, node.dtype), DType::I64);
    Ok(Pick::Listed(select(less(&checked, 0), &checked + len as i64, &checked), 1))
}

impl Pick {
    fn axes(&self) -> usize {
        match self {
            Self::NewAxis => 0,
            Self::At(_) | Self::Range { .. } => 1,
            Self::Listed(_, axes) => *axes,
        }
    }

    /// The length of the axis that it gives the result, if that is one of its own.
    fn len(&self) -> Option<usize> {
        match self {
            Self::Range { len, .. } => Some(*len),
            Self::NewAxis => Some(1),
            Self::At(_) | Self::Listed(..) => None,
        }
    }
}

impl Selection {
    pub(crate) fn new(shape: &[usize], indices: &[Index]) -> Result<Self> {
        let axes_of = |index: &Index| match &index.0 {
            IndexKind::NewAxis | IndexKind::Ellipsis => 0,
            IndexKind::Found(_, mask) => mask.len(),
            _ => 1,
        };
        let indexed: usize = indices.iter().map(axes_of).sum();
        ensure!(
            indexed <= shape.len(),
            "{indexed} indices are too many for an array of shape {}",
            Shown(shape)
        );
        let ellipses = indices.iter().filter(|index| matches!(index.0, IndexKind::Ellipsis)).count();
        ensure!(ellipses <= 1, "an index can have only one `...`");

        let whole = |&len: &usize| Pick::Range { start: 0, step: 1, len };
        let mut picks = Vec::new();
        let mut axis = 0;
        for index in indices {
            match &index.0 {
                IndexKind::At(at) => picks.push(Pick::At(position_along(*at, axis, shape[axis])?)),
                &IndexKind::Range { start, end, step } => {
                    picks.push(range(start, end, step, axis, shape[axis])?)
                }
                IndexKind::NewAxis => picks.push(Pick::NewAxis),
                IndexKind::Ellipsis => {
                    picks.extend(shape[axis..][..shape.len() - indexed].iter().map(whole));
                    axis += shape.len() - indexed;
                }
                IndexKind::Array(indices) => picks.push(array(indices, axis, shape[axis])?),
                IndexKind::Found(positions, mask) => {
                    for (at, (own, len)) in (axis..).zip(mask.iter().zip(&shape[axis..])) {
                        ensure!(
                            own == len,
                            "a mask of length {own} does not match axis {at} with length {len}"
                        );
                    }
                    picks.push(Pick::Listed(positions.clone(), mask.len()));
                }
            }
            axis += axes_of(index);
        }
        picks.extend(shape[axis..].iter().map(whole));

        let is_advanced =
            |index: &Index| matches!(index.0, IndexKind::At(_) | IndexKind::Array(_) | IndexKind::Found(..));
        let groups = indices.chunk_by(|index, next| is_advanced(index) == is_advanced(next));
        Ok(Self { picks, is_scattered: groups.filter(|group| is_advanced(&group[0])).count() > 1 })
    }

    /// The shape of the result, if no index is an array.
    pub(crate) fn shape(&self) -> Shape {
        self.picks.iter().filter_map(Pick::len).collect()
    }

    /// The result, if no index is an array.
    pub(crate) fn view_of(&self, node: &Arc<Node>) -> Result<Expr> {
        let mut mapping = Mapping::new();
        let mut axis = 0;
        for pick in &self.picks {
            match *pick {
                Pick::At(at) => mapping.push(Along::fixed(at)),
                Pick::Range { start, step, len } => mapping.push(Along::new(start, step, axis, len)),
                Pick::NewAxis | Pick::Listed(..) => {}
            }
            axis += usize::from(pick.len().is_some());
        }
        view(node, mapping, &self.shape())
    }

    /// If no index is an array: the selected coordinates along each of the array's axes in rising order, and `values`, which have the
    /// [shape](Self::shape) of the result, arranged like those.
    pub(crate) fn align(&self, values: &Arc<Node>) -> Result<(Runs, Expr)> {
        let mut runs = Runs::new();
        let mut mapping = Mapping::new();
        for pick in &self.picks {
            match *pick {
                Pick::At(at) => runs.push(Run::of(at..at + 1)),
                Pick::Range { start, step, len } => {
                    let first = if step > 0 { 0 } else { len - 1 };
                    mapping.push(Along::new(first, step.signum(), runs.len(), len));
                    runs.push(Run {
                        start: start - first * step.unsigned_abs(),
                        step: step.unsigned_abs(),
                        len,
                    });
                }
                Pick::NewAxis | Pick::Listed(..) => mapping.push(Along::fixed(0)),
            }
        }
        let lens: Shape = runs.iter().map(|run| run.len).collect();
        Ok((runs, view(values, mapping, &lens)?))
    }

    /// `None` if no index is an array.
    pub(crate) fn listed(&self, node: &Node) -> Result<Option<Listed>> {
        let Some(first) = self.picks.iter().position(|pick| matches!(pick, Pick::Listed(..))) else {
            return Ok(None);
        };
        let devices = node.devices.as_ref().ok_or_else(no_devices)?;
        let mut common = Shape::new();
        for pick in &self.picks {
            if let Pick::Listed(positions, _) = pick {
                let mismatch =
                    |cause| Error::InvalidArgument(format!("the arrays of an index do not match: {cause}"));
                common = broadcast(&common, positions.shape()?).map_err(mismatch)?;
            }
        }
        let common_axis =
            if self.is_scattered { 0 } else { self.picks[..first].iter().filter_map(Pick::len).count() };
        let mut shape = self.shape();
        shape.insert_from_slice(common_axis, &common);
        count_of(&shape)?;

        // The last axes that are taken whole make up a row, as far as that fits a block.
        let mut picks = &self.picks[..];
        let mut axes = &node.shape[..];
        let mut width = 1;
        while let ([others @ .., Pick::Range { start: 0, step: 1, len }], [outer @ .., last]) = (picks, axes)
            && len == last
            && devices.block_rows(width * len * node.dtype.size()) > 0
        {
            width *= len;
            picks = others;
            axes = outer;
        }
        let leading = &shape[..shape.len() - (self.picks.len() - picks.len())];

        let mut positions = Expr::from(0i64);
        let mut axis = 0;
        let mut own_axes = (0..common_axis).chain(common_axis + common.len()..);
        for pick in picks {
            let own_axis = pick.len().and_then(|_| own_axes.next());
            let coordinates = match (pick, own_axis) {
                (&Pick::At(at), _) => Expr::from(at as i64),
                (&Pick::Range { start, step, .. }, Some(own)) => {
                    Expr::coordinates(devices, leading, own) * step as i64 + start as i64
                }
                (Pick::Listed(listed, _), _) => reshape(
                    listed,
                    &[listed.shape()?, &vec![1; leading.len() - common_axis - common.len()]].concat(),
                ),
                _ => continue,
            };
            let len: usize = axes[axis..axis + pick.axes()].iter().product();
            positions = if axis == 0 { coordinates } else { positions * len as i64 + coordinates };
            axis += pick.axes();
        }
        if positions.shape()? != leading {
            positions = Expr::full(devices, leading, positions);
        }
        Ok(Some(Listed { positions, width, shape }))
    }
}
