//! Some entries of some rows of a [`Csr`](crate::device_csr::Csr), named without copying them.

use wakeline_algorithms::lower_bound;
use wakeline_core::lang::{Item, Relaxed, Value, kernel};
use wakeline_core::{Buffer, Result, View};

use crate::device_csr::SetUp;

/// Row `i` has the entries `firsts[i]..ends[i]`, whose columns increase.
pub(crate) struct Spans<'a> {
    /// The columns of all entries of the matrix.
    pub(super) columns: &'a Buffer<u32>,
    /// The column that counts as 0. No entry here is left of it.
    pub(super) first_column: u32,
    pub(super) firsts: Buffer<u32>,
    pub(super) ends: Buffer<u32>,
    /// The element of `y` that each row goes to, in increasing order, if that is not the row's own number.
    pub(super) targets: Option<Buffer<u32>>,
}

/// The entries with a column in `min_column..end_column`, of the rows with a length in `min_len..=max_len`.
#[derive(Clone, Copy, Value)]
pub(super) struct Selection {
    pub(super) min_column: u32,
    pub(super) end_column: u32,
    pub(super) min_len: u32,
    pub(super) max_len: u32,
}

impl Selection {
    pub(super) const ALL: Self = Self { min_column: 0, end_column: u32::MAX, min_len: 0, max_len: u32::MAX };
}

impl<'a> Spans<'a> {
    /// The entries with a column in `first_column..end_column`, of rows that have these spans.
    pub(crate) async fn between(
        set_up: &SetUp,
        columns: &'a Buffer<u32>,
        spans: (View<'_, u32>, View<'_, u32>),
        (first_column, end_column): (u32, u32),
    ) -> Result<Self> {
        let selection = Selection { min_column: first_column, end_column, ..Selection::ALL };
        let (firsts, ends) = select(set_up, columns, spans, selection).await?;
        Ok(Self { columns, first_column, firsts, ends, targets: None })
    }

    pub(crate) fn len(&self) -> usize {
        self.firsts.len()
    }

    pub(super) fn views(&self) -> (View<'_, u32>, View<'_, u32>) {
        ((&self.firsts).into(), (&self.ends).into())
    }

    /// The same rows with only some entries.
    pub(super) async fn select(&self, set_up: &SetUp, selection: Selection) -> Result<Self> {
        let (firsts, ends) = select(set_up, self.columns, self.views(), selection).await?;
        let targets = self.targets.as_ref().map(|targets| set_up.copy_of(targets)).transpose()?;
        Ok(Self { firsts, ends, targets, ..*self })
    }

    /// The same, with only the rows that have entries.
    pub(crate) async fn without_empty_rows(self, set_up: &SetUp) -> Result<Self> {
        let queue = &set_up.queue;
        let mut is_kept = queue.alloc(self.len())?;
        set_up.write_lens(self.views(), (0, 1), (&mut is_kept).into()).await?;
        let (places, len) = set_up.offsets_of(&is_kept).await?;
        let mut kept = queue.alloc(len)?;
        list_kept_rows::load(set_up.device()).await?.launch(
            queue,
            &is_kept,
            places.slice(..self.len())?,
            &mut kept,
        )?;
        let firsts = set_up.gather(&self.firsts, &kept).await?;
        let ends = set_up.gather(&self.ends, &kept).await?;
        let targets = match &self.targets {
            Some(targets) => set_up.gather(targets, &kept).await?,
            None => kept,
        };
        Ok(Self { firsts, ends, targets: Some(targets), ..self })
    }
}

async fn select(
    set_up: &SetUp,
    columns: &Buffer<u32>,
    (old_firsts, old_ends): (View<'_, u32>, View<'_, u32>),
    selection: Selection,
) -> Result<(Buffer<u32>, Buffer<u32>)> {
    let mut firsts = set_up.queue.alloc(old_firsts.len())?;
    let mut ends = set_up.queue.alloc(old_firsts.len())?;
    let kernel = narrow_spans::load(set_up.device()).await?;
    kernel.launch(&set_up.queue, selection, columns, old_firsts, old_ends, &mut firsts, &mut ends)?;
    Ok((firsts, ends))
}

#[kernel]
pub(super) fn narrow_spans(
    _: Item,
    selection: Selection,
    columns: &[u32],
    #[each] old_first: &u32,
    #[each] old_end: &u32,
    #[each] first: &mut u32,
    #[each] end: &mut u32,
) {
    let len = *old_end - *old_first;
    let is_kept = selection.min_len <= len && len <= selection.max_len;
    *first = *old_first;
    *end = if is_kept { *old_end } else { *old_first };
    let own = &columns[*first as usize..*end as usize];
    if selection.min_column > 0 {
        *first += lower_bound(own, selection.min_column) as u32;
    }
    if selection.end_column < u32::MAX {
        *end = *old_first + lower_bound(own, selection.end_column) as u32;
    }
}

#[kernel]
pub(super) fn list_kept_rows(item: Item, #[each] is_kept: &u32, #[each] place: &u32, kept: &[Relaxed<u32>]) {
    if *is_kept == 1 {
        kept[*place as usize].store(item.index() as u32);
    }
}
