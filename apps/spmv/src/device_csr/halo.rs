//! Fetches what belongs to a rank's ghosts during a set-up: elements of any type, or whole rows of a matrix.

use wakeline_core::lang::{Item, kernel};
use wakeline_core::{Buffer, Element, Result};

use super::{Csr, CsrView, SetUp};
use crate::owners::wanted_by_others;
use crate::{IndexMap, Scalar};

/// An *extended* vector has an element for each owned index, and then one for each ghost.
pub(crate) struct Halo {
    owned: usize,
    ghosts: usize,
    /// The local indices that other ranks need, grouped by those.
    wanted: Buffer<u32>,
    /// How many go to each rank, and how many come from each.
    sends: Vec<usize>,
    receives: Vec<usize>,
}

impl Halo {
    /// A collective.
    pub(crate) async fn new(set_up: &SetUp, map: &IndexMap) -> Result<Self> {
        let (wanted, sends) = wanted_by_others(&set_up.comm, map).await?;
        Ok(Self {
            owned: map.owned(),
            ghosts: map.ghosts().len(),
            wanted: set_up.queue.upload_new(wanted)?,
            sends,
            receives: (0..set_up.comm.size()).map(|owner| map.ghosts_of(owner).len()).collect(),
        })
    }

    /// An extended vector of zeros.
    pub(crate) fn alloc<E: Element>(&self, set_up: &SetUp) -> Result<Buffer<E>> {
        set_up.queue.alloc(self.owned + self.ghosts)
    }

    /// Submits the update of an extended vector's ghosts from their owners. It is a collective.
    pub(crate) async fn refresh<E: Element>(&self, set_up: &SetUp, extended: &mut Buffer<E>) -> Result<()> {
        if set_up.comm.size() > 1 {
            let packed = set_up.gather(&*extended, &self.wanted).await?;
            set_up.comm.all_to_all_v(
                &packed,
                &self.sends,
                extended.slice_mut(self.owned..)?,
                &self.receives,
            )?;
        }
        Ok(())
    }

    /// The extended vector that begins as `own` does. It is a collective.
    pub(crate) async fn extend<E: Element>(&self, set_up: &SetUp, own: &Buffer<E>) -> Result<Buffer<E>> {
        let mut extended = self.alloc(set_up)?;
        set_up.queue.copy(own.slice(..self.owned)?, extended.slice_mut(..self.owned)?)?;
        self.refresh(set_up, &mut extended).await?;
        Ok(extended)
    }

    /// A matrix's own rows, followed by those of the ghosts, which are not in order of column. It is a collective.
    pub(super) async fn extend_rows<T: Scalar>(&self, set_up: &SetUp, own: CsrView<'_, T>) -> Result<Csr<T>> {
        let SetUp { comm, queue } = set_up;
        let mut lens = self.alloc(set_up)?;
        set_up.write_lens(own.spans()?, (0, u32::MAX), lens.slice_mut(..self.owned)?).await?;
        self.refresh(set_up, &mut lens).await?;
        let (offsets, entries) = set_up.offsets_of(&lens).await?;
        let (packed_offsets, packed_entries) =
            set_up.offsets_of(&set_up.gather(&lens, &self.wanted).await?).await?;
        let sends = entries_by_rank(set_up, &packed_offsets, 0, &self.sends).await?;
        let receives = entries_by_rank(set_up, &offsets, self.owned, &self.receives).await?;
        let mut leaving = queue.alloc(packed_entries)?;
        let list = list_entries::load(set_up.device()).await?;
        list.launch(queue, own.offsets, &self.wanted, &packed_offsets, &mut leaving)?;

        let kept = own.columns.len();
        let globals = set_up.globals(own.map.partition(), own.map.ghosts()).await?;
        let packed = set_up.gather(&globals, &set_up.gather(own.columns, &leaving).await?).await?;
        let mut arrived = queue.alloc::<u64>(entries - kept)?;
        comm.all_to_all_v(&packed, &sends, &mut arrived, &receives)?;
        let (numbers, map) =
            set_up.number_beside((&arrived).into(), own.map.partition(), own.map.ghosts()).await?;
        let mut columns = queue.alloc(entries)?;
        queue.copy(own.columns, columns.slice_mut(..kept)?)?;
        set_up.renumber((own.map, &map), columns.slice_mut(..kept)?).await?;
        queue.copy(&numbers, columns.slice_mut(kept..)?)?;

        let mut values = queue.alloc(entries)?;
        queue.copy(own.values, values.slice_mut(..kept)?)?;
        let packed = set_up.gather(own.values, &leaving).await?;
        comm.all_to_all_v(&packed, &sends, values.slice_mut(kept..)?, &receives)?;
        Ok(Csr { offsets, columns, values, rows: own.rows.clone(), map })
    }
}

/// The entries in each rank's run of rows. The runs follow each other from `first_row` on.
async fn entries_by_rank(
    set_up: &SetUp,
    offsets: &Buffer<u32>,
    first_row: usize,
    rows_by_rank: &[usize],
) -> Result<Vec<usize>> {
    let mut bounds = vec![first_row as u32];
    for (rank, &rows) in rows_by_rank.iter().enumerate() {
        bounds.push(bounds[rank] + rows as u32);
    }
    let cuts = set_up.gather(offsets, &set_up.queue.upload_new(bounds)?).await?;
    Ok(set_up.queue.download(&cuts)?.await?.windows(2).map(|pair| (pair[1] - pair[0]) as usize).collect())
}

/// Lists the entries of some rows.
#[kernel]
pub(super) fn list_entries(
    _: Item,
    offsets: &[u32],
    #[each] row: &u32,
    packed_offsets: &[u32],
    #[rows(packed_offsets)] entries: &mut [u32],
) {
    let first = offsets[*row as usize];
    for at in 0..entries.len() {
        entries[at] = first + at as u32;
    }
}
