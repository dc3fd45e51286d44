//! The product of two sparse matrices, row by row, as Gustavson's method makes it.
//!
//! One pass counts each row's entries, and a second computes them. Both first give every row to a small team of lanes with a
//! [hash table](super::product_hashed). Rows that do not fit *spill* to larger teams, and at last to [dense rows](super::product_dense).
//! The host's own threads take [chunks of rows](super::product_chunks) instead, which is several times faster there.
//!
//! An entry's terms are added in the order of the left matrix's entries, so a product has the same bits on every run.

use wakeline_core::{Buffer, Result, View};

use super::product_chunks::{count_in_chunks, fill_in_chunks};
use super::product_dense::use_dense_rows;
use super::product_hashed::{ENTRIES_A_LANE, GROUP, count_in_tables, fill_from_tables};
use super::{Csr, CsrView, Halo, SetUp};
use crate::Scalar;

/// What the dense rows may take together, unless a single one needs more.
const DENSE_BYTES: usize = 128 << 20;
const MAX_DENSE_ROWS: usize = 1024;

/// What a caller knows of a product, or does not need of it.
#[derive(Clone, Copy)]
pub(crate) struct Hints<'a> {
    /// The plan for the left matrix's ghosts.
    pub(crate) halo: Option<&'a Halo>,
    /// The right matrix's entries come in whole runs of this many columns, which start at multiples of it.
    pub(crate) run: usize,
    /// The offsets of an earlier product of the same two patterns.
    pub(crate) offsets: Option<&'a Buffer<u32>>,
    /// If not, each row's runs may be in any order, which suits only the right matrix of another product.
    pub(crate) sorts: bool,
}

impl Hints<'_> {
    pub(crate) const NONE: Self = Self { halo: None, run: 1, offsets: None, sorts: true };
}

impl<T: Scalar> CsrView<'_, T> {
    /// This rank's rows of the product with a matrix whose rows are divided like these columns. It is a collective.
    ///
    /// These rows need not be tidy. The product's map may have ghosts that it does not use.
    pub(crate) async fn times(self, set_up: &SetUp, right: CsrView<'_, T>) -> Result<Csr<T>> {
        self.times_with(set_up, right, Hints::NONE).await
    }

    /// The same, and faster.
    pub(crate) async fn times_with(
        self,
        set_up: &SetUp,
        right: CsrView<'_, T>,
        hints: Hints<'_>,
    ) -> Result<Csr<T>> {
        if set_up.comm.size() == 1 {
            return Product { set_up, left: self, right, hints }.compute().await;
        }
        let extended = match hints.halo {
            Some(halo) => halo.extend_rows(set_up, right).await?,
            None => Halo::new(set_up, self.map).await?.extend_rows(set_up, right).await?,
        };
        Product { set_up, left: self, right: extended.view(), hints }.compute().await
    }
}

/// `right` has a row for each column of `left`, ghosts included.
struct Product<'a, T: Scalar> {
    set_up: &'a SetUp,
    left: CsrView<'a, T>,
    right: CsrView<'a, T>,
    hints: Hints<'a>,
}

/// One launch of a kernel with hash tables.
struct Round<'a> {
    groups: usize,
    /// The base-2 logarithm of a team's lanes.
    team_bits: u32,
    /// Empty for all the rows.
    listed: View<'a, u32>,
    spilled: &'a mut Buffer<u32>,
    spilled_count: &'a mut Buffer<u32>,
}

impl<T: Scalar> Product<'_, T> {
    async fn compute(&self) -> Result<Csr<T>> {
        let Self { set_up, left, right, hints } = *self;
        let is_on_host = set_up.is_on_host();
        let (offsets, entries) = match hints.offsets {
            Some(known) => (set_up.copy_of(known)?, set_up.read(known, left.len()).await? as usize),
            None if is_on_host => set_up.offsets_of(&self.count_in_chunks().await?).await?,
            None => set_up.offsets_of(&self.count().await?).await?,
        };
        let mut product = Csr {
            offsets,
            columns: set_up.queue.alloc(entries)?,
            values: set_up.queue.alloc(entries)?,
            rows: left.rows.clone(),
            map: right.map.clone(),
        };
        if is_on_host {
            self.fill_in_chunks(&mut product).await?;
        } else {
            self.fill(&mut product).await?;
        }
        Ok(product)
    }

    /// The product's columns on this rank, ghosts included.
    fn width(&self) -> usize {
        self.right.map.owned() + self.right.map.ghosts().len()
    }

    /// The rows in a chunk, and the number of chunks. Their scratch is no larger than the left matrix, unless one chunk's is.
    fn chunks(&self) -> (usize, usize) {
        let left = self.left;
        let max_chunks = 4 * self.set_up.device().info().capabilities.compute_units.max(1) as usize;
        let wanted = (left.columns.len() / self.width().max(1)).clamp(1, max_chunks);
        let chunk_rows = left.len().div_ceil(wanted).max(1);
        (chunk_rows, left.len().div_ceil(chunk_rows))
    }

    async fn count_in_chunks(&self) -> Result<Buffer<u32>> {
        let Self { set_up, left, right, hints } = *self;
        let queue = &set_up.queue;
        let device = set_up.device();
        let width = self.width().max(1);
        let (chunk_rows, chunks) = self.chunks();
        let mut stamps = queue.alloc(chunks * width)?;
        let mut lens = queue.alloc(left.len())?;
        count_in_chunks::load(device).await?.launch(
            queue,
            width,
            chunk_rows,
            hints.run,
            left.offsets,
            left.columns,
            right.offsets,
            right.columns,
            &mut stamps,
            &mut lens,
        )?;
        Ok(lens)
    }

    async fn fill_in_chunks(&self, product: &mut Csr<T>) -> Result<()> {
        let Self { set_up, left, right, hints } = *self;
        let queue = &set_up.queue;
        let device = set_up.device();
        let width = self.width().max(1);
        let (chunk_rows, chunks) = self.chunks();
        let bounds: Vec<_> = (0..=chunks).map(|chunk| left.len().min(chunk * chunk_rows) as u32).collect();
        let chunk_offsets = set_up.gather(&product.offsets, &queue.upload_new(bounds)?).await?;
        let mut stamps = queue.alloc(chunks * width)?;
        fill_in_chunks::load(device).await?.launch(
            queue,
            width,
            chunk_rows,
            hints.run,
            hints.sorts,
            left.offsets,
            left.columns,
            left.values,
            right.offsets,
            right.columns,
            right.values,
            &mut stamps,
            &mut queue.alloc(chunks * width)?,
            &chunk_offsets,
            &mut product.columns,
            &mut product.values,
        )?;
        Ok(())
    }

    /// The length of each row of the product.
    async fn count(&self) -> Result<Buffer<u32>> {
        let Self { set_up, left, right, hints } = *self;
        let queue = &set_up.queue;
        let kernel = count_in_tables::load(set_up.device()).await?;
        let mut lens = queue.alloc(left.len())?;
        // A row's length is between that of one right row and that of all its terms. This is their geometric mean.
        let guess = mean_len(right) * mean_len(left).sqrt() / hints.run as f64;
        let launch = |Round { groups, team_bits, listed, spilled, spilled_count }: Round<'_>| {
            kernel.launch(
                queue,
                groups,
                team_bits,
                hints.run as u32,
                listed,
                left.offsets,
                left.columns,
                right.offsets,
                right.columns,
                &mut lens,
                spilled,
                spilled_count,
            )?;
            Ok(())
        };
        if let Some(wide) = self.in_rounds(guess, launch).await? {
            self.run_dense(&wide, &mut lens, &queue.alloc(0)?, &mut queue.alloc(0)?, &mut queue.alloc(0)?)
                .await?;
        }
        Ok(lens)
    }

    async fn fill(&self, product: &mut Csr<T>) -> Result<()> {
        let Self { set_up, left, right, .. } = *self;
        let queue = &set_up.queue;
        let kernel = fill_from_tables::load(set_up.device()).await?;
        let usual_len = 1.3 * mean_len(product.view());
        let Csr { offsets, columns, values, .. } = product;
        let launch = |Round { groups, team_bits, listed, spilled, spilled_count }: Round<'_>| {
            kernel.launch(
                queue,
                groups,
                team_bits,
                // A table would part the columns of a run.
                self.hints.sorts || self.hints.run > 1,
                listed,
                left.offsets,
                left.columns,
                left.values,
                right.offsets,
                right.columns,
                right.values,
                &*offsets,
                &mut *columns,
                &mut *values,
                spilled,
                spilled_count,
            )?;
            Ok(())
        };
        if let Some(wide) = self.in_rounds(usual_len, launch).await? {
            self.run_dense(&wide, &mut queue.alloc(0)?, offsets, columns, values).await?;
        }
        Ok(())
    }

    /// Launches with teams for rows of `usual_len`, and then with larger ones for the rows that spill. Returns those that no table holds.
    async fn in_rounds(
        &self,
        usual_len: f64,
        mut launch: impl FnMut(Round<'_>) -> Result<()>,
    ) -> Result<Option<Buffer<u32>>> {
        let queue = &self.set_up.queue;
        let mut team = (usual_len as usize).div_ceil(ENTRIES_A_LANE).next_power_of_two().min(GROUP);
        let mut listed = queue.alloc(0)?;
        let mut rows = self.left.len();
        while rows > 0 {
            let mut spilled = queue.alloc(rows)?;
            let mut spilled_count = queue.alloc(1)?;
            launch(Round {
                groups: rows.div_ceil(GROUP / team),
                team_bits: team.ilog2(),
                listed: (&listed).into(),
                spilled: &mut spilled,
                spilled_count: &mut spilled_count,
            })?;
            rows = self.set_up.read(&spilled_count, 0).await? as usize;
            listed = self.set_up.copy_of(spilled.slice(..rows)?)?;
            if team == GROUP {
                break;
            }
            team = (4 * team).min(GROUP);
        }
        Ok((rows > 0).then_some(listed))
    }

    /// Counts into `lens` unless that is empty, and else fills the product's rows.
    async fn run_dense(
        &self,
        listed: &Buffer<u32>,
        lens: &mut Buffer<u32>,
        offsets: &Buffer<u32>,
        columns: &mut Buffer<u32>,
        values: &mut Buffer<T>,
    ) -> Result<()> {
        let Self { set_up, left, right, .. } = *self;
        let queue = &set_up.queue;
        let words = self.width().div_ceil(32);
        let groups = (DENSE_BYTES / (32 * words * size_of::<T>())).clamp(1, MAX_DENSE_ROWS).min(listed.len());
        let mut marks = queue.alloc(groups * words)?;
        let mut sums = queue.alloc(if lens.is_empty() { 32 * groups * words } else { 0 })?;
        use_dense_rows::load(set_up.device()).await?.launch(
            queue,
            groups,
            words,
            listed,
            left.offsets,
            left.columns,
            left.values,
            right.offsets,
            right.columns,
            right.values,
            &mut marks,
            &mut sums,
            lens,
            offsets,
            columns,
            values,
        )?;
        Ok(())
    }
}

fn mean_len<T: Scalar>(matrix: CsrView<'_, T>) -> f64 {
    matrix.columns.len() as f64 / matrix.len().max(1) as f64
}
