//! What LSQR multiplies by.

use std::fmt;

use wakeline_core::{Result, ensure};
use wakeline_spmv::{DistributedMatrix, Operator, Partition, Scalar};

use super::streamed;
use crate::array::{Layout, Shown};
use crate::dtype::Rules;
use crate::math::{cast, conj, matmul};
use crate::storage::{Data, Tile, Writer};
use crate::{Array, DType, Devices, Expr, Number};

/// A linear map with its adjoint, for [`Lsqr`](super::Lsqr).
pub struct LinearMap<'a>(Kind<'a>);

type Function<'a> = Box<dyn FnMut(&Array) -> Expr + Send + 'a>;

enum Kind<'a> {
    Dense(Array),
    Expressions([Function<'a>; 2]),
    Operators([Bridge<'a>; 2]),
}

/// Submits an [`Operator`] of any type, on bytes.
type Apply<'a> = Box<
    dyn FnMut(
            &wakeline_core::Queue,
            wakeline_core::View<'_, u8>,
            wakeline_core::ViewMut<'_, u8>,
        ) -> Result<()>
        + Send
        + 'a,
>;

struct Bridge<'a> {
    apply: Apply<'a>,
    dtype: DType,
    /// Of its input and its output.
    partitions: [Partition; 2],
}

impl<'a> LinearMap<'a> {
    /// A matrix, real or complex. If it streams, it is read once in an iteration, for both products.
    pub fn dense(matrix: &Array) -> Result<Self> {
        ensure!(
            matrix.shape().len() == 2,
            "the operator must be a matrix, and not an array of shape {}",
            Shown(matrix.shape())
        );
        Ok(Self(Kind::Dense(matrix.clone())))
    }

    /// A sparse matrix, and a copy of its transpose. It is a collective.
    pub async fn sparse<T: Scalar + Number>(matrix: DistributedMatrix<T>) -> Result<Self> {
        let transpose = matrix.transposed().await?;
        Self::operators(matrix, transpose)
    }

    /// Two of the solvers' operators, of which the second is the adjoint of the first. Each rank must own one range of each vector, in order.
    ///
    /// Their ranks are those of the arrays, or else they have one rank, on the first device. Their vectors do not stream.
    pub fn operators<T: Scalar + Number>(
        forward: impl Operator<T> + 'a,
        adjoint: impl Operator<T> + 'a,
    ) -> Result<Self> {
        let [forward, adjoint] = [Bridge::new(forward), Bridge::new(adjoint)];
        let shapes = [&forward, &adjoint].map(|bridge| [1, 0].map(|side| bridge.partitions[side].len()));
        ensure!(
            shapes[0] == [shapes[1][1], shapes[1][0]],
            "an operator of shape {} cannot have an adjoint of shape {}",
            Shown(&shapes[0]),
            Shown(&shapes[1])
        );
        let is_in_order = |partition: &Partition| partition.ranges().map(|(_, owner)| owner).is_sorted();
        ensure!(
            forward.partitions.iter().chain(&adjoint.partitions).all(is_in_order),
            "each rank must own one range of an operator's vectors, in order"
        );
        Ok(Self(Kind::Operators([forward, adjoint])))
    }

    /// Two functions of arrays of any shapes, of which the second is the adjoint of the first.
    pub fn expressions(
        forward: impl FnMut(&Array) -> Expr + Send + 'a,
        adjoint: impl FnMut(&Array) -> Expr + Send + 'a,
    ) -> Self {
        Self(Kind::Expressions([Box::new(forward), Box::new(adjoint)]))
    }

    /// `b` as the map's output would be divided and typed, or an error if it is of another shape.
    pub(super) async fn accept(&mut self, b: &Array) -> Result<Array> {
        let (shape, layout, dtype) = match &self.0 {
            Kind::Expressions(_) => return cast(b, b.dtype().inexact()).eval().await,
            Kind::Dense(matrix) => {
                ensure!(
                    matrix.devices().is(b.devices()),
                    "the matrix and the right-hand side belong to different `Devices`"
                );
                (
                    [0, 1].map(|axis| matrix.shape()[axis]),
                    matrix.0.layout.clone(),
                    matrix.dtype().promote(b.dtype()).inexact(),
                )
            }
            Kind::Operators([forward, _]) => {
                ensure!(
                    !b.dtype().is_complex(),
                    "a real operator cannot take a right-hand side of {}",
                    b.dtype()
                );
                (
                    [1, 0].map(|side| forward.partitions[side].len() as usize),
                    layout_of(b.devices(), &forward.partitions[1])?,
                    forward.dtype,
                )
            }
        };
        ensure!(
            b.shape() == [shape[0]],
            "an operator of shape {} needs a right-hand side of shape ({},), and not {}",
            Shown(&shape),
            shape[0],
            Shown(b.shape())
        );
        cast(b.laid_out(b.shape(), layout).await?, dtype).eval().await
    }

    pub(super) async fn apply(&mut self, x: &Array, is_adjoint: bool) -> Result<Expr> {
        Ok(match &mut self.0 {
            Kind::Dense(matrix) if is_adjoint => conj(matmul(conj(x), &*matrix)),
            Kind::Dense(matrix) => matmul(&*matrix, x),
            Kind::Expressions(functions) => functions[usize::from(is_adjoint)](x),
            Kind::Operators(bridges) => bridges[usize::from(is_adjoint)].run(x).await?.into(),
        })
    }

    /// y = `factors[0]`·Av + `factors[1]`·u, and the adjoint's product with y.
    pub(super) async fn there_and_back(
        &mut self,
        v: &Array,
        u: &Array,
        factors: [f64; 2],
    ) -> Result<(Array, Expr)> {
        if let Kind::Dense(matrix) = &self.0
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
        let y = (product * factors[0] + u * factors[1]).eval().await?;
        let back = self.apply(&y, true).await?;
        Ok((y, back))
    }
}

fn layout_of(devices: &Devices, partition: &Partition) -> Result<Layout> {
    let ranks = devices.comm().map_or(1, |comm| comm.size());
    ensure!(
        partition.ranks() == ranks,
        "the operator has {} ranks, and the arrays {ranks}",
        partition.ranks()
    );
    Ok(Layout::of_rows(
        (0..devices.shards()).map(|shard| if shard < ranks { partition.local_len(shard) } else { 0 }),
    ))
}

impl<'a> Bridge<'a> {
    fn new<T: Scalar + Number>(mut operator: impl Operator<T> + 'a) -> Self {
        let partitions = [operator.column_partition().clone(), operator.row_partition().clone()];
        Self {
            apply: Box::new(move |queue, x, y| operator.apply(queue, x.cast()?, y.cast()?)),
            dtype: T::DTYPE,
            partitions,
        }
    }

    async fn run(&mut self, x: &Array) -> Result<Array> {
        let (devices, shard) = (x.devices(), &x.devices().own()[0]);
        let layouts = [layout_of(devices, &self.partitions[0])?, layout_of(devices, &self.partitions[1])?];
        let [from, to] = self
            .partitions
            .each_ref()
            .map(|partition| Tile::run(0..partition.local_len(devices.first()) * self.dtype.size()));
        let [from_layout, to_layout] = layouts;
        let mut input = x.laid_out(x.shape(), from_layout).await?.0.parts[0].clone();
        if !input.is_resident() {
            input = Devices::alone(shard)
                .exchange_into(&[input], vec![Writer::on_device(shard, from.len).await?], &|_, _| {
                    Some([from; 2])
                })
                .await?
                .remove(0);
        }
        // An operator is safe code, and may leave some of its output alone.
        let mut output = shard.device().alloc(to.len)?;
        shard.queue.ready().await?;
        (self.apply)(&shard.queue, input.view(from)?, (&mut output).into())?;
        shard.settle().await?;
        let mut parts: Vec<Data> = vec![shard.stock.adopt(output)];
        for other in &devices.own()[1..] {
            parts.push(other.stock.adopt(other.device().alloc(0)?));
        }
        Ok(Array::new(devices, &[self.partitions[1].len() as usize], self.dtype, to_layout, parts))
    }
}

impl fmt::Debug for LinearMap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Dense(matrix) => write!(f, "LinearMap({matrix:?})"),
            Kind::Expressions(_) => f.write_str("LinearMap(expressions)"),
            Kind::Operators(_) => f.write_str("LinearMap(operators)"),
        }
    }
}
