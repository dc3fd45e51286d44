//! Applies one of the sparse solvers' operators to arrays.

use wakeline_core::{Queue, Result, View, ViewMut, ensure};
use wakeline_spmv::{ComplexMatrix, Operator, Partition, Scalar, SparseMatrix};

use crate::array::Layout;
use crate::storage::{Data, Tile, Writer};
use crate::{Array, DType, Devices, Number};

/// Submits an operator of any type, on the bytes of vectors with some number of columns.
type Apply<'a> = Box<dyn FnMut(&Queue, View<'_, u8>, ViewMut<'_, u8>, usize) -> Result<()> + Send + 'a>;

pub(crate) struct Bridge<'a> {
    apply: Apply<'a>,
    pub(crate) dtype: DType,
    /// The partitions of the operator's input and output.
    pub(crate) partitions: [Partition; 2],
}

pub(crate) fn layout_of(devices: &Devices, partition: &Partition) -> Result<Layout> {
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
    pub(crate) fn new<T: Scalar + Number>(mut operator: impl Operator<T> + 'a) -> Self {
        let partitions = [operator.column_partition().clone(), operator.row_partition().clone()];
        let apply: Apply<'a> = Box::new(move |queue, x, y, columns| {
            ensure!(
                columns == 1 || operator.prepare_several(columns)?,
                "the operator takes one vector at a time, and the right-hand side has {columns}"
            );
            operator.apply_several(queue, x.cast()?, y.cast()?, columns)
        });
        Self { apply, dtype: T::DTYPE, partitions }
    }

    pub(crate) fn complex(mut matrix: ComplexMatrix<f64>) -> Self {
        let partitions = [matrix.column_partition().clone(), matrix.row_partition().clone()];
        let apply: Apply<'a> = Box::new(move |queue, x, y, columns| {
            matrix.multiply(queue, x.cast()?, y.cast()?, columns).map(drop)
        });
        Self { apply, dtype: DType::C128, partitions }
    }

    pub(crate) fn check_order(&self) -> Result<()> {
        let is_in_order = |partition: &Partition| partition.ranges().map(|(_, owner)| owner).is_sorted();
        ensure!(
            self.partitions.iter().all(is_in_order),
            "each rank must own one range of an operator's vectors, in order"
        );
        Ok(())
    }

    /// `x` is a vector, or has one in each column.
    pub(crate) async fn run(&mut self, x: &Array) -> Result<Array> {
        let devices = x.devices();
        let shard = &x.devices().own()[0];
        let columns = x.shape().get(1).copied().unwrap_or(1);
        let layouts = [layout_of(devices, &self.partitions[0])?, layout_of(devices, &self.partitions[1])?];
        let own_bytes =
            |partition: &Partition| partition.local_len(devices.first()) * columns * self.dtype.size();
        let [from, to] = self.partitions.each_ref().map(|partition| Tile::run(0..own_bytes(partition)));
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
        (self.apply)(&shard.queue, input.view(from)?, (&mut output).into(), columns)?;
        shard.settle().await?;
        let mut parts: Vec<Data> = vec![shard.budget.adopt(output)];
        for other in &devices.own()[1..] {
            parts.push(other.budget.adopt(other.device().alloc(0)?));
        }
        let shape = [&[self.partitions[1].len() as usize], &x.shape()[1..]].concat();
        Ok(Array::new(devices, &shape, self.dtype, to_layout, parts))
    }
}
