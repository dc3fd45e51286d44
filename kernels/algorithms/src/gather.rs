//! Copies listed elements or rows, in the widest words that their alignment allows.

use bytemuck::{Pod, Zeroable};
use futures::future::try_join4;
use wakeline_core::lang::*;
use wakeline_core::{Completion, Device, Element, Queue, Result, View, ViewMut, ensure};

use crate::Counted;
use crate::counted::counted_len;
use crate::scratch::{Nothing, Target, is_cpu};

const LANES: usize = 256;
/// A lane loads this many words before it stores any, to keep enough loads in flight.
const STEPS: usize = 4;

#[derive(Clone, Copy, Value, Pod, Zeroable)]
#[repr(C, align(16))]
struct Quad([u32; 4]);

/// The rows of a source.
#[derive(Clone, Copy, Value)]
struct Rows {
    count: usize,
    words: u32,
    /// An index beyond them gives zeros, and is no failure.
    pads: bool,
}

/// Whether `row` is one of them.
#[helper]
fn has_row(rows: Rows, row: usize) -> bool {
    assert!(row < rows.count || rows.pads, "an index is out of bounds");
    row < rows.count
}

#[kernel(no_host)]
fn gather_tiles<W: Value + Element, I: Integer>(
    group: Group<LANES>,
    rows: Rows,
    limit: &[u32],
    from: &[W],
    indices: &[I],
    #[chunk(LANES * STEPS)] out: &mut [W],
) {
    let start = group.index() * LANES * STEPS;
    let words = rows.words.max(1);
    let len = counted_len(indices.len(), limit) * words as usize;
    group.each(|lane| {
        let mut own = [W::from_words([]); STEPS];
        for step in 0..STEPS {
            let at = start + lane.nth(step).index();
            if at < len {
                // A GPU divides 32 bits far faster than 64.
                let place =
                    if len <= u32::MAX as usize { (at as u32 / words) as usize } else { at / words as usize };
                let row: usize = indices[place].cast();
                if has_row(rows, row) {
                    own[step] = from[row * words as usize + (at - place * words as usize)];
                }
            }
        }
        for step in 0..STEPS {
            if start + lane.nth(step).index() < len {
                out[lane.nth(step)] = own[step];
            }
        }
    });
}

#[kernel]
fn gather_rows<W: Value + Element, I: Integer>(
    item: Item,
    rows: Rows,
    words: usize,
    limit: &[u32],
    from: &[W],
    #[each] index: &I,
    #[chunk(words)] out: &mut [W],
) {
    let row: usize = (*index).cast();
    if item.index() >= counted_len(usize::MAX, limit) {
        return;
    }
    if !has_row(rows, row) {
        for word in out {
            *word = W::from_words([]);
        }
    } else if words == 1 {
        out[0] = from[row];
    } else {
        for (word, &source) in out.iter_mut().zip(&from[row * words..]) {
            *word = source;
        }
    }
}

#[derive(Clone)]
enum ByWord<W: Value + Element, I: Integer> {
    Tiles(gather_tiles<W, I>),
    Rows(gather_rows<W, I>),
}

impl<W: Value + Element, I: Integer> ByWord<W, I> {
    async fn load(device: &Device) -> Result<Self> {
        if is_cpu(device) {
            gather_rows::load(device).await.map(Self::Rows)
        } else {
            gather_tiles::load(device).await.map(Self::Tiles)
        }
    }

    /// `rows` counts bytes in place of words.
    fn run(
        &self,
        queue: &Queue,
        rows: Rows,
        limit: View<'_, u32>,
        from: View<'_, u8>,
        indices: View<'_, I>,
        out: Target<'_, u8>,
    ) -> Result<Completion> {
        let rows = Rows { words: rows.words / size_of::<W>() as u32, ..rows };
        let from = from.cast()?;
        let mut out = Target { view: out.view.cast()?, is_overwritten: out.is_overwritten };
        match self {
            Self::Tiles(kernel) => kernel.launch(queue, rows, limit, from, indices, out.lend()),
            Self::Rows(kernel) => {
                kernel.launch(queue, rows, rows.words as usize, limit, from, indices, out.lend())
            }
        }
    }
}

/// Copies listed elements or rows, of any type, one after another. `I` is the type of the indices.
///
/// ```
/// use wakeline_algorithms::Gather;
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let table = queue.upload_new(vec![10u32, 11, 20, 21, 30, 31])?;
/// let indices = queue.upload_new(vec![2u32, 0])?;
/// let mut rows = device.alloc(4)?;
///
/// let gather = Gather::load(&device).await?;
/// gather.rows(&queue, &table, 2, &indices, &mut rows)?;
///
/// assert_eq!(*queue.download(&rows)?.await?, [30, 31, 10, 11]);
/// # Ok(()) }) }
/// ```
pub struct Gather<I: Integer> {
    quads: ByWord<Quad, I>,
    pairs: ByWord<u64, I>,
    words: ByWord<u32, I>,
    bytes: ByWord<u8, I>,
    pads: bool,
    nothing: Nothing,
}

impl<I: Integer> Gather<I> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        let (quads, pairs, words, bytes) =
            try_join4(ByWord::load(device), ByWord::load(device), ByWord::load(device), ByWord::load(device))
                .await?;
        Ok(Self { quads, pairs, words, bytes, pads: false, nothing: Nothing::new(device)? })
    }

    /// Makes an index out of bounds give zeros, where it would fail the run.
    #[must_use]
    pub fn or_zeros(self) -> Self {
        Self { pads: true, ..self }
    }

    /// Sets `out[i]` to `from[indices[i]]`.
    pub fn run<'a, T: Element>(
        &self,
        queue: &Queue,
        from: impl Into<View<'a, T>>,
        indices: impl Into<Counted<'a, View<'a, I>>>,
        out: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        self.rows(queue, from, 1, indices, out)
    }

    /// The same for rows of `width` elements each.
    pub fn rows<'a, T: Element>(
        &self,
        queue: &Queue,
        from: impl Into<View<'a, T>>,
        width: usize,
        indices: impl Into<Counted<'a, View<'a, I>>>,
        out: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        let from = from.into();
        let indices = indices.into();
        let out = out.into();
        let count = indices.view.len();
        let row_bytes = width.saturating_mul(size_of::<T>());
        ensure!((1..=u32::MAX as usize).contains(&row_bytes), "a row cannot have {row_bytes} bytes");
        ensure!(
            count.checked_mul(width) == Some(out.len()),
            "{} elements are not {count} rows of {width}",
            out.len()
        );
        let rows = Rows { count: from.len() / width, words: row_bytes as u32, pads: self.pads };
        let from = from.slice(..rows.count * width)?.into_bytes();
        self.run_in_bytes(queue, rows, from, indices, out.into_bytes())
    }

    fn run_in_bytes(
        &self,
        queue: &Queue,
        rows: Rows,
        from: View<'_, u8>,
        indices: Counted<'_, View<'_, I>>,
        out: ViewMut<'_, u8>,
    ) -> Result<Completion> {
        let starts = [from.raw(), View::from(&out).raw()]
            .iter()
            .fold(rows.words as usize, |bits, raw| bits | raw.offset | raw.address);
        let limit = indices.limit(&self.nothing)?;
        let out = Target { view: out, is_overwritten: indices.is_whole() };
        match starts.trailing_zeros() {
            4.. => self.quads.run(queue, rows, limit, from, indices.view, out),
            3 => self.pairs.run(queue, rows, limit, from, indices.view, out),
            2 => self.words.run(queue, rows, limit, from, indices.view, out),
            _ => self.bytes.run(queue, rows, limit, from, indices.view, out),
        }
    }
}

crate::opaque_debug!(Gather[I: Integer][I]);
