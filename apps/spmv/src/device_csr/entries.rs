//! From entries in any order, on any rank, to each rank's own rows. A transpose is such a list.

use wakeline_algorithms::{Search, Sort, SortOrder};
use wakeline_core::lang::{Integer, Item, kernel};
use wakeline_core::{Buffer, Element, Result, View};

use super::{Csr, CsrView, SetUp};
use crate::{IndexMap, Partition, Scalar};

/// Entries in order of row, and in their given order within a row.
struct Sorted<I: Integer, T: Scalar> {
    rows: Buffer<u32>,
    columns: Buffer<I>,
    values: Buffer<T>,
}

impl<T: Scalar> Csr<T> {
    /// Sends each entry to the owner of its row, and does not tidy. `rows` are numbered as `row_map` does, and `columns` are global.
    /// It is a collective. An owner has its own entries first, and then those of the others in order of rank.
    pub(crate) async fn from_entries<I: Integer>(
        set_up: &SetUp,
        (row_map, column_partition): (&IndexMap, &Partition),
        rows: Buffer<u32>,
        columns: View<'_, I>,
        values: View<'_, T>,
    ) -> Result<Self> {
        let owned = row_map.owned();
        let mut sorted = Sorted::new(set_up, owned + row_map.ghosts().len(), rows, columns, values).await?;
        if set_up.comm.size() > 1 {
            sorted = sorted.send_to_owners(set_up, row_map).await?;
        }
        let offsets = sorted.starts_of(set_up, &set_up.counting(owned + 1).await?).await?;
        let partitions = (row_map.partition(), column_partition);
        Self::from_global(set_up, partitions, offsets, (&sorted.columns).into(), sorted.values).await
    }
}

impl<T: Scalar> CsrView<'_, T> {
    /// This rank's rows of the transpose. It is a collective.
    pub(crate) async fn transposed(self, set_up: &SetUp) -> Result<Csr<T>> {
        let mut columns = set_up.queue.alloc(self.columns.len())?;
        let globals = set_up.globals(self.rows, &[]).await?;
        number_rows::load(set_up.device()).await?.launch(
            &set_up.queue,
            self.offsets,
            &globals,
            &mut columns,
        )?;
        drop(globals);
        let rows = set_up.copy_of(self.columns)?;
        // Ghosts are in order of owner and then of index, which is the order in which their entries arrive. So the rows are tidy.
        Csr::from_entries(set_up, (self.map, self.rows), rows, (&columns).into(), self.values).await
    }
}

impl<I: Integer, T: Scalar> Sorted<I, T> {
    /// Each of `rows` is below `row_count`.
    async fn new(
        set_up: &SetUp,
        row_count: usize,
        mut rows: Buffer<u32>,
        columns: View<'_, I>,
        values: View<'_, T>,
    ) -> Result<Self> {
        SetUp::check_sortable(rows.len())?;
        let mut order = set_up.counting(rows.len()).await?;
        let mut sort = Sort::load_pairs(set_up.device(), SortOrder::Ascending).await?;
        sort.set_key_bits(row_count.max(1).ilog2() + 1)?;
        sort.pairs(&set_up.queue, &mut rows, &mut order)?;
        drop(sort);
        Ok(Self {
            rows,
            columns: set_up.gather(columns, &order).await?,
            values: set_up.gather(values, &order).await?,
        })
    }

    /// Where each of these rows begins.
    async fn starts_of(&self, set_up: &SetUp, rows: &Buffer<u32>) -> Result<Buffer<u32>> {
        let mut starts = set_up.queue.alloc(rows.len())?;
        Search::load(set_up.device()).await?.lower_bounds(&set_up.queue, &self.rows, rows, &mut starts)?;
        Ok(starts)
    }

    /// The entries of ghost rows are at the end, in order of owner.
    async fn send_to_owners(mut self, set_up: &SetUp, map: &IndexMap) -> Result<Self> {
        let queue = &set_up.queue;
        let owned = map.owned();
        let ends = (0..set_up.comm.size()).map(|owner| map.ghosts_of(owner).end);
        let bounds: Vec<_> = [0].into_iter().chain(ends).map(|ghost| (owned + ghost) as u32).collect();
        let cuts = queue.download(&self.starts_of(set_up, &queue.upload_new(bounds)?).await?)?.await?;
        let kept = cuts[0] as usize;
        let sends: Vec<_> = cuts.windows(2).map(|pair| (pair[1] - pair[0]) as usize).collect();
        let receives = set_up.comm.all_to_all_counts(&sends).await?;

        let mut at_owner = queue.alloc(owned + map.ghosts().len())?;
        queue.upload(map.ghosts_at_owners(), at_owner.slice_mut(owned..)?)?;
        let leaving = set_up.gather(&at_owner, self.rows.slice(kept..)?).await?;
        queue.copy(&leaving, self.rows.slice_mut(kept..)?)?;

        let rows = swap_tail(set_up, self.rows, kept, &sends, &receives)?;
        let columns = swap_tail(set_up, self.columns, kept, &sends, &receives)?;
        let values = swap_tail(set_up, self.values, kept, &sends, &receives)?;
        Self::new(set_up, owned, rows, (&columns).into(), (&values).into()).await
    }
}

/// Sends all but the first `kept` elements away, and puts what arrives in their place.
fn swap_tail<E: Element>(
    set_up: &SetUp,
    old: Buffer<E>,
    kept: usize,
    sends: &[usize],
    receives: &[usize],
) -> Result<Buffer<E>> {
    let mut new = set_up.queue.alloc(kept + receives.iter().sum::<usize>())?;
    set_up.queue.copy(old.slice(..kept)?, new.slice_mut(..kept)?)?;
    set_up.comm.all_to_all_v(old.slice(kept..)?, sends, new.slice_mut(kept..)?, receives)?;
    Ok(new)
}

/// Gives each entry its global row.
#[kernel]
pub(super) fn number_rows(_: Item, offsets: &[u32], #[each] global: &u64, #[rows(offsets)] rows: &mut [u64]) {
    for row in rows.iter_mut() {
        *row = *global;
    }
}
