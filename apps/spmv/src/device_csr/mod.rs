//! A rank's rows in compressed form on its device, and the steps that matrices and preconditioners are set up with.

mod entries;
mod halo;
mod numbering;
mod product;
mod product_chunks;
mod product_dense;
mod product_hashed;
mod set_up;
mod tidy;

use wakeline_algorithms::{Iota, RunLengths, SaturatingSum, Scan, Search, Sort, SortOrder};
use wakeline_core::lang::{Integer, Item, kernel};
use wakeline_core::{Buffer, Kernel, Preload, Result, View};

use crate::block::read_back;
use crate::{CsrRows, IndexMap, Partition, Scalar};
pub(crate) use halo::Halo;
pub(crate) use product::Hints;
pub(crate) use set_up::SetUp;

/// The columns are numbered as `map` does: the owned ones first, and then the ghosts.
///
/// The rows are *tidy* if each one's columns increase strictly. They are, unless the function that made them says otherwise.
#[derive(Debug)]
pub(crate) struct Csr<T: Scalar> {
    pub(crate) offsets: Buffer<u32>,
    pub(crate) columns: Buffer<u32>,
    pub(crate) values: Buffer<T>,
    pub(crate) rows: Partition,
    pub(crate) map: IndexMap,
}

/// A borrowed [`Csr`], in which other values or columns can stand in for its own.
#[derive(Clone, Copy)]
pub(crate) struct CsrView<'a, T: Scalar> {
    pub(crate) offsets: &'a Buffer<u32>,
    pub(crate) columns: &'a Buffer<u32>,
    pub(crate) values: View<'a, T>,
    pub(crate) rows: &'a Partition,
    pub(crate) map: &'a IndexMap,
}

impl<T: Scalar> Csr<T> {
    /// Takes rows with global `indices`, which it does not tidy. It is a collective, and fails on all ranks if one is out of range.
    pub(crate) async fn from_global<I: Integer>(
        set_up: &SetUp,
        (rows, columns): (&Partition, &Partition),
        offsets: Buffer<u32>,
        indices: View<'_, I>,
        values: Buffer<T>,
    ) -> Result<Self> {
        let (columns, map) = set_up.number(indices, columns).await?;
        Ok(Self { offsets, columns, values, rows: rows.clone(), map })
    }

    pub(crate) fn view(&self) -> CsrView<'_, T> {
        self.with_values((&self.values).into())
    }

    pub(crate) fn with_values<'a, U: Scalar>(&'a self, values: View<'a, U>) -> CsrView<'a, U> {
        CsrView { offsets: &self.offsets, columns: &self.columns, values, rows: &self.rows, map: &self.map }
    }

    /// The same rows with values of another type.
    pub(crate) async fn cast<U: Scalar>(self, set_up: &SetUp) -> Result<Csr<U>> {
        let Self { offsets, columns, values, rows, map } = self;
        Ok(Csr { offsets, columns, values: set_up.cast(values).await?, rows, map })
    }

    /// Leaves only those ghosts in the map that some entry uses.
    pub(crate) async fn drop_unused_ghosts(&mut self, set_up: &SetUp) -> Result<()> {
        if !self.map.ghosts().is_empty() {
            let used = set_up.used_ghosts(&self.map, &self.columns).await?;
            let map = IndexMap::new(self.map.partition().clone(), self.map.rank(), &used)?;
            set_up.renumber((&self.map, &map), (&mut self.columns).into()).await?;
            self.map = map;
        }
        Ok(())
    }

    /// The rows on the host, each in order of global column.
    pub(crate) async fn download(&self, set_up: &SetUp) -> Result<CsrRows<T>> {
        let offsets = read_back(&set_up.queue, &self.offsets).await?;
        let columns = read_back(&set_up.queue, &self.columns).await?;
        let values = read_back(&set_up.queue, &self.values).await?;
        let globals = self.map.globals()?;
        let fill = |row: usize, entries: &mut Vec<(u64, T)>| {
            let own = offsets[row] as usize..offsets[row + 1] as usize;
            entries.extend(own.map(|entry| (globals[columns[entry] as usize], values[entry])));
            entries.sort_unstable_by_key(|entry| entry.0);
        };
        CsrRows::build(offsets.len() - 1, fill)
    }
}

impl<'a, T: Scalar> CsrView<'a, T> {
    /// The number of this rank's rows.
    pub(crate) fn len(self) -> usize {
        self.offsets.len() - 1
    }

    /// Each row's first entry, and the entry after its last.
    pub(crate) fn spans(self) -> Result<(View<'a, u32>, View<'a, u32>)> {
        Ok((self.offsets.slice(..self.len())?, self.offsets.slice(1..)?))
    }

    /// The diagonal of a matrix whose rows and columns are divided alike, with zero where a row has no entry there.
    pub(crate) async fn diagonal(self, set_up: &SetUp) -> Result<Buffer<T>> {
        let mut diagonal = set_up.queue.alloc(self.len())?;
        let kernel = take_diagonal::load(set_up.device()).await?;
        kernel.launch(&set_up.queue, self.offsets, self.columns, self.values, &mut diagonal)?;
        Ok(diagonal)
    }
}

#[kernel]
fn take_diagonal<T: Scalar>(
    item: Item,
    offsets: &[u32],
    #[rows(offsets)] columns: &[u32],
    #[rows(offsets)] values: &[T],
    #[each] diagonal: &mut T,
) {
    let row = item.index() as u32;
    let at = wakeline_algorithms::lower_bound(columns, row);
    *diagonal = if at < columns.len() && columns[at] == row { values[at] } else { T::ZERO };
}

/// Adds what the set-up of any matrix loads before its blocks are laid out.
pub(crate) fn preload_rows<T: Scalar>(preload: Preload) -> Preload {
    preload
        .with(Scan::<u32, SaturatingSum>::load)
        .with(tidy::inspect_rows::<T>::load)
        .with(take_diagonal::<T>::load)
}

/// Adds what numbers the columns of other ranks, and sorts the rows that have some.
pub(crate) fn preload_ghosts<T: Scalar>(preload: Preload) -> Preload {
    preload
        .with(async |device| Sort::<u64>::load(device, SortOrder::Ascending).await)
        .with(RunLengths::<u64>::load)
        .with(numbering::number_ghosts::<u64>::load)
        .with(tidy::sort_rows::<T>::load)
        .with(set_up::clamp_lens::load)
}

/// Adds what products and transposes of matrices load, whatever the rows and the ranks.
pub(crate) fn preload_products(preload: Preload) -> Preload {
    preload
        .with(async |device| Sort::<u32, u32>::load_pairs(device, SortOrder::Ascending).await)
        .with(Search::<u32>::load)
        .with(Iota::<u32>::load)
        .with_kernels(|| {
            Ok(vec![
                entries::number_rows::definition()?,
                numbering::list_globals::definition()?,
                product_hashed::count_in_tables::definition()?,
                product_hashed::fill_from_tables::<f64>::definition()?,
                set_up::clamp_lens::definition()?,
            ])
        })
}

/// The kernels that take values.
pub(crate) fn kernels<T: Scalar>() -> Result<Vec<Kernel>> {
    let single = vec![
        take_diagonal::<T>::definition()?,
        product_hashed::fill_from_tables::<T>::definition()?,
        product_chunks::fill_in_chunks::<T>::definition()?,
        product_dense::use_dense_rows::<T>::definition()?,
    ];
    Ok([single, tidy::kernels::<T>()?].concat())
}

/// The kernels that take only indices.
pub(crate) fn index_kernels() -> Result<Vec<Kernel>> {
    Ok(vec![
        entries::number_rows::definition()?,
        halo::list_entries::definition()?,
        numbering::list_globals::definition()?,
        numbering::mark_ghosts::definition()?,
        numbering::renumber_ghosts::definition()?,
        numbering::number_ghosts::<u64>::definition()?,
        numbering::number_owned::<u64>::definition()?,
        product_chunks::count_in_chunks::definition()?,
        product_hashed::count_in_tables::definition()?,
        set_up::clamp_lens::definition()?,
        set_up::convert::<f32, f64>::definition()?,
        set_up::convert::<f64, f32>::definition()?,
    ])
}
