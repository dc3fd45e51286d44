//! What LSQR multiplies by.

use std::fmt;

use wakeline_core::{Result, ensure};
use wakeline_spmv::{ComplexMatrix, CsrRows, DistributedMatrix, Operator, Scalar};

use super::streamed;
use super::vectors::{RandomVectors, widened};
use crate::array::Shown;
use crate::bridge::{Bridge, layout_of};
use crate::devices::{Arguments, Aspect};
use crate::dtype::Rules;
use crate::math::{abs, cast, conj, expand_dims, matmul, max_along, maximum, sum_along};
use crate::{Array, DType, Expr, Number};

/// The random vectors that measure the columns of a map whose entries are not known. With this many, the estimates for a million
/// columns of one size are within a factor of about 30 of each other.
const SIZE_PROBES: usize = 8;

/// A linear map with its adjoint, for [`Lsqr`](super::Lsqr).
///
/// A diagonal map of real weights is its own adjoint, and needs no matrix:
///
/// ```
/// use wakeline_arrays::{Array, LinearMap, Lsqr};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let devices = wakeline_arrays::Devices::new([wakeline_reference::open()?])?;
/// let weights = Array::from_vec(&devices, &[2], vec![2.0, 4.0]).await?;
/// let b = Array::from_vec(&devices, &[2], vec![2.0, 12.0]).await?;
/// let mut map = LinearMap::expressions(|x| x * &weights, |y| y * &weights);
///
/// let x = Lsqr::new().solve(&mut map, &b).await?.x.to_vec::<f64>().await?;
///
/// assert!((x[0] - 1.0).abs() + (x[1] - 3.0).abs() < 1e-12);
/// # Ok(()) }) }
/// ```
pub struct LinearMap<'a>(MapKind<'a>);

type Function<'a> = Box<dyn FnMut(&Array) -> Expr + Send + 'a>;

enum MapKind<'a> {
    Dense(Array),
    Expressions([Function<'a>; 2]),
    Operators {
        bridges: [Bridge<'a>; 2],
        /// The type of the solution, which may be narrower than theirs.
        result: DType,
        /// A sparse matrix's number of entries, which tells it from others of its shape.
        entries: Option<u64>,
    },
}

/// The types of a problem's vectors.
pub(super) struct Types {
    /// The type of b, and of products with A, in the iteration.
    pub(super) rows: DType,
    /// The type of x in the iteration.
    pub(super) columns: DType,
    /// The type of the solution.
    pub(super) result: DType,
}

impl<'a> LinearMap<'a> {
    /// A matrix, real or complex. If it streams, it is read once in an iteration, for both products.
    pub fn dense(matrix: &Array) -> Result<Self> {
        ensure!(
            matrix.shape().len() == 2,
            "the operator must be a matrix, and not an array of shape {}",
            Shown(matrix.shape())
        );
        Ok(Self(MapKind::Dense(matrix.clone())))
    }

    /// A sparse matrix, and a copy of its transpose, both with their values in `f64`. It is a collective.
    pub async fn sparse<T: Scalar + Number>(matrix: DistributedMatrix<T>) -> Result<Self> {
        if T::DTYPE == DType::F64 {
            return Self::with_transpose(matrix, T::DTYPE).await;
        }
        let CsrRows { offsets, columns, values } = matrix.to_rows().await?;
        let own = CsrRows { offsets, columns, values: values.into_iter().map(Into::into).collect() };
        let comm = matrix.comm().clone();
        let row_partition = matrix.row_partition().clone();
        let column_partition = matrix.column_partition().clone();
        drop(matrix);
        let wide = DistributedMatrix::<f64>::from_rows(&comm, row_partition, column_partition, own).await?;
        Self::with_transpose(wide, T::DTYPE).await
    }

    /// A complex sparse matrix, and a copy of its adjoint. It is a collective.
    pub async fn complex_sparse(matrix: ComplexMatrix<f64>) -> Result<Self> {
        let adjoint = matrix.adjoint().await?;
        let entries = Some(matrix.nnz());
        Self::of_bridges([matrix, adjoint].map(Bridge::complex), DType::C128, entries)
    }

    async fn with_transpose<T: Scalar + Number>(matrix: DistributedMatrix<T>, result: DType) -> Result<Self> {
        let transpose = matrix.transposed().await?;
        let entries = Some(matrix.nnz());
        Self::of_bridges([Bridge::new(matrix), Bridge::new(transpose)], result, entries)
    }

    /// Two of the solvers' operators, of which the second is the adjoint of the first. Each rank must own one range of each vector, in order.
    ///
    /// Their ranks are those of the arrays, or else they have one rank, on the first device. Their vectors do not stream.
    pub fn operators<T: Scalar + Number>(
        forward: impl Operator<T> + 'a,
        adjoint: impl Operator<T> + 'a,
    ) -> Result<Self> {
        Self::of_bridges([Bridge::new(forward), Bridge::new(adjoint)], T::DTYPE, None)
    }

    fn of_bridges([forward, adjoint]: [Bridge<'a>; 2], result: DType, entries: Option<u64>) -> Result<Self> {
        let shapes = [&forward, &adjoint].map(|bridge| [1, 0].map(|side| bridge.partitions[side].len()));
        ensure!(
            shapes[0] == [shapes[1][1], shapes[1][0]],
            "an operator of shape {} cannot have an adjoint of shape {}",
            Shown(&shapes[0]),
            Shown(&shapes[1])
        );
        forward.check_order()?;
        adjoint.check_order()?;
        Ok(Self(MapKind::Operators { bridges: [forward, adjoint], result, entries }))
    }

    /// Two functions of arrays of any shapes, of which the second is the adjoint of the first.
    pub fn expressions(
        forward: impl FnMut(&Array) -> Expr + Send + 'a,
        adjoint: impl FnMut(&Array) -> Expr + Send + 'a,
    ) -> Self {
        Self(MapKind::Expressions([Box::new(forward), Box::new(adjoint)]))
    }

    /// Whether its input and its output are vectors.
    pub(super) fn is_matrix(&self) -> bool {
        !matches!(self.0, MapKind::Expressions(_))
    }

    /// What the ranks compare of it. Expressions are compared whenever they are made.
    pub(super) fn describe(&self, arguments: &mut Arguments) {
        arguments.add(Aspect::Operations, std::mem::discriminant(&self.0));
        match &self.0 {
            MapKind::Dense(matrix) => arguments.add_array(matrix),
            MapKind::Expressions(_) => {}
            MapKind::Operators { bridges, result, entries } => {
                arguments.add(Aspect::Arrays, entries);
                arguments.add(Aspect::Types, result);
                for partition in bridges.iter().flat_map(|bridge| &bridge.partitions) {
                    arguments.add(Aspect::Shapes, partition.ranges().collect::<Vec<_>>());
                }
            }
        }
    }

    /// `b` as the map's output would be divided, or an error if it is of another shape.
    pub(super) async fn accept(&mut self, b: &Array) -> Result<(Array, Types)> {
        let (shape, layout, types) = match &self.0 {
            MapKind::Expressions(_) => {
                let b = cast(b, b.dtype().inexact().computed()).eval_agreed().await?;
                let columns = self.apply(&b, true).await?.dtype()?.inexact().computed();
                let rows = b.dtype().promote(columns.real());
                return Ok((b, Types { rows, columns, result: columns }));
            }
            MapKind::Dense(matrix) => {
                ensure!(
                    matrix.devices().is(b.devices()),
                    "the matrix and the right-hand side belong to different `Devices`"
                );
                let result = matrix.dtype().promote(b.dtype()).inexact().computed();
                let wide = result.promote(DType::F64);
                let types = Types { rows: wide, columns: wide, result };
                ([0, 1].map(|axis| matrix.shape()[axis]), matrix.0.layout.clone(), types)
            }
            MapKind::Operators { bridges: [forward, _], result, .. } => {
                ensure!(
                    !b.dtype().is_complex() || forward.dtype.is_complex(),
                    "a real operator cannot take a right-hand side of {}",
                    b.dtype()
                );
                (
                    [1, 0].map(|side| forward.partitions[side].len() as usize),
                    layout_of(b.devices(), &forward.partitions[1])?,
                    Types { rows: forward.dtype, columns: forward.dtype, result: *result },
                )
            }
        };
        ensure!(
            matches!(*b.shape(), [rows] | [rows, _] if rows == shape[0]),
            "an operator of shape {} needs a right-hand side with {} rows, and not one of shape {}",
            Shown(&shape),
            shape[0],
            Shown(b.shape())
        );
        Ok((b.laid_out(b.shape(), layout).await?, types))
    }

    /// About the size of each column, in `float64`. `b` is like a product with the map, whose arithmetic has this `epsilon`.
    pub(super) async fn column_sizes(&mut self, b: &Array, epsilon: f64) -> Result<Array> {
        if let (MapKind::Dense(matrix), 1..) = (&self.0, b.len()) {
            return max_along(abs(widened(matrix)), &[0]).eval_agreed().await;
        }
        let mut random = RandomVectors::new(b).await?;
        let mut sizes = Expr::from(0.0);
        for _ in 0..SIZE_PROBES {
            let probe = random.draw().eval_agreed().await?;
            let once = widened(self.apply(&probe, true).await?).eval_agreed().await?;
            // An FFT rounds every column by as much as the largest, and a scale would magnify that. So a column counts as at least as
            // large as its rounding suggests.
            let thrice = widened(self.apply(&(probe * 3).eval_agreed().await?, true).await?);
            let rounding = abs(thrice / 3 - &once);
            sizes = maximum(sizes, maximum(abs(once), rounding / epsilon)).eval_agreed().await?.into();
        }
        sizes.eval_agreed().await
    }

    pub(super) async fn apply(&mut self, x: &Array, is_adjoint: bool) -> Result<Expr> {
        Ok(match &mut self.0 {
            // Each shard sums over its own rows, which a product with the transpose would first have to move.
            MapKind::Dense(matrix) if is_adjoint && x.shape().len() == 2 => {
                sum_along(expand_dims(conj(&*matrix), 2) * expand_dims(x, 1), &[0])
            }
            MapKind::Dense(matrix) if is_adjoint => conj(matmul(conj(x), &*matrix)),
            MapKind::Dense(matrix) => matmul(&*matrix, x),
            MapKind::Expressions(functions) => {
                let expr = functions[usize::from(is_adjoint)](x);
                x.devices().start_check("Lsqr::solve", |arguments| expr.describe(arguments)).await?;
                expr
            }
            MapKind::Operators { bridges, .. } => bridges[usize::from(is_adjoint)].run(x).await?.into(),
        })
    }

    /// y = `factors[0]`·Av + `factors[1]`·u, and the adjoint's product with y.
    pub(super) async fn there_and_back(
        &mut self,
        v: &Array,
        u: &Array,
        factors: [f64; 2],
    ) -> Result<(Array, Expr)> {
        if let MapKind::Dense(matrix) = &self.0
            && streamed::pays(matrix)
        {
            return streamed::there_and_back(matrix, v, u, factors).await;
        }
        let product = self.apply(v, false).await?;
        ensure!(
            product.shape()? == u.shape(),
            "the map gives an array of shape {}, and the right-hand side has {}",
            Shown(product.shape()?),
            Shown(u.shape())
        );
        let y = (product * factors[0] + u * factors[1]).eval_agreed().await?;
        let back = self.apply(&y, true).await?;
        Ok((y, back))
    }
}

impl fmt::Debug for LinearMap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            MapKind::Dense(matrix) => write!(f, "LinearMap({matrix:?})"),
            MapKind::Expressions(_) => f.write_str("LinearMap(expressions)"),
            MapKind::Operators { .. } => f.write_str("LinearMap(operators)"),
        }
    }
}
