//! New values for a matrix, on its device.

use std::sync::Arc;

use rayon::prelude::*;
use wakeline_core::lang::{Item, kernel};
use wakeline_core::{Buffer, Completion, Error, Output, Queue, Result, View};
use wakeline_formats::host_memory::filled;

use crate::block::read_back;
use crate::device_csr::SetUp;
use crate::owners::send_to_owners;
use crate::scalar::add_compensated;
use crate::triplets::check_positions;
use crate::{DistributedMatrix, Index, IndexMap, Partition, RowGatherer, Scalar, ensure};

/// A plan for giving a matrix new values on its existing pattern, as a time step or a Newton step does.
///
/// Each rank names its positions once, in any order, for any rank's rows, and with repeats. After that, values in the same order
/// go from one device buffer to their owners and are summed into the matrix, with no set-up and no wait.
///
/// ```
/// use wakeline_spmv::{Assembly, DistributedMatrix, Partition};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let comm = wakeline_core::comm::Communicator::single(wakeline_reference::open()?)?;
/// # let queue = comm.device().queue()?;
/// let rows = Partition::even(2, comm.size())?;
/// let pattern = [(0, 0, 1.0f64), (1, 1, 1.0)];
/// let mut a = DistributedMatrix::from_triplets(&comm, rows.clone(), rows, pattern).await?;
/// let mut assembly = Assembly::new(&a, &[(1, 1), (0, 0), (1, 1)]).await?;
///
/// let values = queue.upload_new(vec![2.0, 7.0, 3.0])?; // or what a kernel wrote
/// assembly.apply(&queue, &values, &mut a)?;
///
/// assert_eq!(a.to_rows().await?.values, [7.0, 5.0]);
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct Assembly<T: Scalar> {
    matrix: Arc<()>,
    len: usize,
    gatherer: RowGatherer<T>,
    ghosts: Buffer<T>,
    /// The values in the order of the matrix's compressed rows, on their way into its formats.
    values: Buffer<T>,
    value_sums: Sums,
    diagonal_sums: Sums,
    collect: collect<T>,
}

/// Value `i` is the sum of `sources[starts[i]..starts[i + 1]]`, which number this rank's own contributions and then its ghosts.
#[derive(Debug)]
struct Sums {
    starts: Buffer<u32>,
    sources: Buffer<u32>,
}

impl<T: Scalar> Assembly<T> {
    /// Plans for values at these (row, column). It is a collective, and fails on all ranks if a position is not in the pattern.
    pub async fn new(matrix: &DistributedMatrix<T>, positions: &[(u64, u64)]) -> Result<Self> {
        let comm = matrix.comm();
        let rows = matrix.row_partition();
        let columns = matrix.index_map();
        check_positions(comm, positions.iter().copied(), rows.len(), columns.partition().len()).await?;

        // The contributions are a distributed vector, of which each row's owner gathers some.
        let contributions = Partition::from_bounds(&comm.offsets(positions.len()).await?)?;
        let numbered = contributions
            .indices(comm.rank())
            .zip(positions)
            .map(|(number, &(row, column))| [number, row, column]);
        let mut arrived = send_to_owners(comm, numbered.collect(), rows, |item| item[1]).await?;
        arrived.par_sort_unstable();
        let numbers: Vec<_> = arrived.iter().map(|item| item[0]).collect();
        let map = comm.agree_on_arguments(IndexMap::new(contributions, comm.rank(), &numbers)).await?;
        let sources = map.renumber(&numbers)?;

        let set_up = SetUp::new(comm)?;
        let queue = &set_up.queue;
        let pattern = matrix.to_device_csr(&set_up).await?;
        let offsets = read_back(queue, &pattern.offsets).await?;
        let pattern_columns = read_back(queue, &pattern.columns).await?;
        let local_row = |row| rows.locate(row).expect("it has been checked").1;
        let find = |&[_, row, column]: &[u64; 3]| {
            let place = columns.to_local(column).and_then(|index| {
                let column = match index {
                    Index::Owned(local) => local,
                    Index::Ghost(position) => columns.owned() + position,
                };
                let start = offsets[local_row(row)] as usize;
                let own = &pattern_columns[start..offsets[local_row(row) + 1] as usize];
                Some(start + own.binary_search(&(column as u32)).ok()?)
            });
            place.ok_or_else(|| {
                Error::InvalidArgument(format!(
                    "the position ({row}, {column}) is not in the matrix's pattern"
                ))
            })
        };
        let places: Vec<_> = comm.agree_on_arguments(arrived.par_iter().map(find).collect()).await?;

        let value_sums =
            Sums::new(queue, pattern_columns.len(), places.iter().copied().zip(sources.iter().copied()))?;
        let on_diagonal = arrived
            .iter()
            .zip(&sources)
            .filter(|(item, _)| item[1] == item[2] && !matrix.diagonal.is_empty());
        let on_diagonal = on_diagonal.map(|(item, &source)| (local_row(item[1]), source));
        let diagonal_sums = Sums::new(queue, matrix.diagonal.len(), on_diagonal)?;
        Ok(Self {
            matrix: matrix.identity.clone(),
            len: positions.len(),
            gatherer: RowGatherer::new(comm, &map, 1, 1).await?,
            ghosts: comm.device().alloc(map.ghosts().len())?,
            values: pattern.values,
            value_sums,
            diagonal_sums,
            collect: collect::load(comm.device()).await?,
        })
    }

    /// Submits the replacement of all the matrix's values, by one for each of this rank's positions. An entry that no rank has named
    /// becomes zero. It is a collective. Terms are added in order of rank and position, and preconditioners keep the old values.
    pub fn apply<'a>(
        &mut self,
        queue: &Queue,
        values: impl Into<View<'a, T>>,
        matrix: &mut DistributedMatrix<T>,
    ) -> Result<Completion> {
        let own = values.into();
        ensure!(Arc::ptr_eq(&self.matrix, &matrix.identity), "this assembly was planned for another matrix");
        ensure!(own.len() == self.len, "{} values were given for {} positions", own.len(), self.len);
        let mut all = self.gatherer.apply_async(queue, own, &mut self.ghosts)?.event();
        let outputs = [(&self.value_sums, &mut self.values), (&self.diagonal_sums, &mut matrix.diagonal)];
        for (Sums { starts, sources }, values) in outputs {
            let values = Output::overwrite(values);
            all = all.and(self.collect.launch(queue, starts, sources, own, &self.ghosts, values)?);
        }
        Ok(all.and(matrix.set_values(queue, (&self.values).into())?))
    }
}

impl Sums {
    /// For `len` values, from each term's value and source.
    fn new(queue: &Queue, len: usize, terms: impl Iterator<Item = (usize, u32)> + Clone) -> Result<Self> {
        // A counting sort. Each value's start moves to its end, which is the next one's start.
        let mut starts = filled(0u32, len + 2)?;
        terms.clone().for_each(|(place, _)| starts[place + 2] += 1);
        (1..starts.len()).for_each(|place| starts[place] += starts[place - 1]);
        let mut sources = filled(0, starts[len + 1] as usize)?;
        for (place, source) in terms {
            sources[starts[place + 1] as usize] = source;
            starts[place + 1] += 1;
        }
        starts.pop();
        Ok(Self { starts: queue.upload_new(starts)?, sources: queue.upload_new(sources)? })
    }
}

/// Sets each stored value to the sum of its sources, in order.
#[kernel]
pub(crate) fn collect<T: Scalar>(
    _: Item,
    starts: &[u32],
    #[rows(starts)] sources: &[u32],
    own: &[T],
    ghosts: &[T],
    #[each] value: &mut T,
) {
    let mut sum = (T::ZERO, T::ZERO);
    for &source in sources {
        let at = source as usize;
        sum = add_compensated(sum, if at < own.len() { own[at] } else { ghosts[at - own.len()] });
    }
    *value = sum.0;
}
