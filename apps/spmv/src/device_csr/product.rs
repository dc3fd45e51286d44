//! The product of two sparse matrices, row by row, as Gustavson's method makes it.
//!
//! One pass counts each row's entries, and a second computes them. Both first give every row to a small team of lanes with a
//! [hash table](super::product_hashed). Rows that do not fit *spill* to larger teams, and at last to [dense rows](super::product_dense).
//! The host's own threads take [chunks of rows](super::product_chunks) instead, which is several times faster there.
//!
//! An entry's terms are added in the order of the left matrix's entries, so a product has the same bits on every run.

use wakeline_core::{Buffer, DeviceKind, Dialect, Result, View};

use super::product_chunks::{count_in_chunks, fill_in_chunks};
use super::product_dense::use_dense_rows;
use super::product_hashed::{ENTRIES_A_LANE, GROUP, count_in_tables, fill_from_tables};
use super::{Csr, CsrView, Halo, SetUp};
use crate::Scalar;

/// What the dense rows may take together, unless a single one needs more.
const DENSE_BYTES: usize = 128 << 20;
const MAX_DENSE_ROWS: usize = 1024;

impl<T: Scalar> CsrView<'_, T> {
    /// This rank's rows of the product with a matrix whose rows are divided like these columns. It is a collective.
    ///
    /// These rows need not be tidy. The product's map may have ghosts that it does not use.
    pub(crate) async fn times(self, set_up: &SetUp, right: CsrView<'_, T>) -> Result<Csr<T>> {
        if set_up.comm.size() == 1 {
            return Product { set_up, left: self, right }.compute().await;
        }
        let extended = Halo::new(set_up, self.map).await?.extend_rows(set_up, right).await?;
        Product { set_up, left: self, right: extended.view() }.compute().await
    }
}

/// `right` has a row for each column of `left`, ghosts included.
struct Product<'a, T: Scalar> {
    set_up: &'a SetUp,
    left: CsrView<'a, T>,
    right: CsrView<'a, T>,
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
        let info = self.set_up.device().info();
        if info.kind == DeviceKind::Cpu && info.capabilities.dialect == Dialect::Host {
            return self.compute_in_chunks().await;
        }
        let mut product = self.with_room(&self.count().await?).await?;
        self.fill(&mut product).await?;
        Ok(product)
    }

    /// The product's offsets, for rows of these lengths.
    async fn with_room(&self, lens: &Buffer<u32>) -> Result<Csr<T>> {
        let (offsets, entries) = self.set_up.offsets_of(lens).await?;
        Ok(Csr {
            offsets,
            columns: self.set_up.queue.alloc(entries)?,
            values: self.set_up.queue.alloc(entries)?,
            rows: self.left.rows.clone(),
            map: self.right.map.clone(),
        })
    }

    /// The product's columns on this rank, ghosts included.
    fn width(&self) -> usize {
        self.right.map.owned() + self.right.map.ghosts().len()
    }

    async fn compute_in_chunks(&self) -> Result<Csr<T>> {
        let Self { set_up, left, right } = *self;
        let queue = &set_up.queue;
        let device = set_up.device();
        let width = self.width().max(1);
        // The chunks' scratch is no larger than the left matrix, unless one chunk's is.
        let max_chunks = 4 * device.info().capabilities.compute_units.max(1) as usize;
        let chunk_rows = left.len().div_ceil((left.columns.len() / width).clamp(1, max_chunks)).max(1);
        let chunks = left.len().div_ceil(chunk_rows);
        let mut stamps = queue.alloc(chunks * width)?;
        let mut lens = queue.alloc(left.len())?;
        count_in_chunks::load(device).await?.launch(
            queue,
            width,
            chunk_rows,
            left.offsets,
            left.columns,
            right.offsets,
            right.columns,
            &mut stamps,
            &mut lens,
        )?;

        let mut product = self.with_room(&lens).await?;
        let bounds: Vec<_> = (0..=chunks).map(|chunk| left.len().min(chunk * chunk_rows) as u32).collect();
        let chunk_offsets = set_up.gather(&product.offsets, &queue.upload_new(bounds)?).await?;
        queue.zero(&mut stamps)?;
        fill_in_chunks::load(device).await?.launch(
            queue,
            width,
            chunk_rows,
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
        Ok(product)
    }

    /// The length of each row of the product.
    async fn count(&self) -> Result<Buffer<u32>> {
        let Self { set_up, left, right } = *self;
        let queue = &set_up.queue;
        let kernel = count_in_tables::load(set_up.device()).await?;
        let mut lens = queue.alloc(left.len())?;
        // A row's length is between that of one right row and that of all its terms. This is their geometric mean.
        let guess = mean_len(right) * mean_len(left).sqrt();
        let launch = |Round { groups, team_bits, listed, spilled, spilled_count }: Round<'_>| {
            kernel.launch(
                queue,
                groups,
                team_bits,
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
        let Self { set_up, left, right } = *self;
        let queue = &set_up.queue;
        let kernel = fill_from_tables::load(set_up.device()).await?;
        let usual_len = 1.3 * mean_len(product.view());
        let Csr { offsets, columns, values, .. } = product;
        let launch = |Round { groups, team_bits, listed, spilled, spilled_count }: Round<'_>| {
            kernel.launch(
                queue,
                groups,
                team_bits,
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
        let Self { set_up, left, right } = *self;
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
