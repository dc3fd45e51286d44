//! Reductions. Each step turns many elements into few partial results, in a fixed order, until one is left.

use wakeline_core::lang::*;
use wakeline_core::{Completion, Device, Element, Output, Queue, Result, View, ViewMut, ensure};

use crate::counted::counted_len;
use crate::fold::{Fold, Plain};
use crate::scratch::{Nothing, Scratch, is_cpu};
use crate::{Counted, Operator};

const LANES: usize = 256;
/// The loads that a lane has in flight.
const ROWS: usize = 16;
const TILE: usize = LANES * ROWS;
/// The groups for each multiprocessor. A few waves of them even out the ends.
const GROUPS_PER_UNIT: usize = 24;
/// A CPU's chunk, and the independent sums within it that fill its vector units.
const CPU_CHUNK: usize = 1 << 14;
const STRANDS: usize = 32;
/// A GPU's chunk for an operator that does not commute.
const GPU_CHUNK: usize = 64;

/// Each group takes every so-many-th tile.
#[kernel(no_host)]
fn reduce_tiles<T: Value + Element, F: Fold<T>>(
    group: Group<LANES>,
    fold: F,
    x: &[T],
    limit: &[u32],
    #[each] result: &mut F::Output,
) {
    let operator = fold.operator();
    let len = counted_len(x.len(), limit);
    let partials = group.each(|lane| {
        let mut partial = operator.identity();
        let mut start = group.index() * TILE;
        while start < len {
            let mut of_tile = operator.identity();
            if len - start >= TILE {
                for row in 0..ROWS {
                    let at = start + lane.nth(row).index();
                    // SAFETY: the whole tile lies below `len`.
                    of_tile = operator.combine(of_tile, fold.of_one(unsafe { *x.get_unchecked(at) }, at));
                }
            } else {
                for row in 0..ROWS {
                    let at = start + lane.nth(row).index();
                    if at < len {
                        // SAFETY: `len` is at most the length of `x`.
                        of_tile = operator.combine(of_tile, fold.of_one(unsafe { *x.get_unchecked(at) }, at));
                    }
                }
            }
            partial = operator.combine(partial, of_tile);
            start += group.count() * TILE;
        }
        partial
    });
    *result = group.reduce(&partials, |earlier, later| operator.combine(earlier, later));
}

#[kernel]
fn reduce_chunks<T: Value + Element, F: Fold<T>>(
    item: Item,
    #[constant] chunk_len: usize,
    fold: F,
    x: &[T],
    limit: &[u32],
    #[each] result: &mut F::Output,
) {
    let operator = fold.operator();
    let len = counted_len(x.len(), limit);
    let mut at = (item.index() * chunk_len).min(len);
    let end = (at + chunk_len).min(len);
    let mut total = operator.identity();
    if F::Operator::IS_COMMUTATIVE {
        let mut strands = [operator.identity(); STRANDS];
        while end - at >= STRANDS {
            for (offset, (strand, &element)) in strands.iter_mut().zip(&x[at..at + STRANDS]).enumerate() {
                *strand = operator.combine(*strand, fold.of_one(element, at + offset));
            }
            at += STRANDS;
        }
        for strand in strands {
            total = operator.combine(total, strand);
        }
    }
    for (offset, &element) in x[at..end].iter().enumerate() {
        total = operator.combine(total, fold.of_one(element, at + offset));
    }
    *result = total;
}

enum Step<T: Value + Element, F: Fold<T>> {
    /// With the most groups that are worth launching.
    Tiles(reduce_tiles<T, F>, usize),
    Chunks(reduce_chunks<T, F>, usize),
}

impl<T: Value + Element, F: Fold<T>> Step<T, F> {
    async fn load(device: &Device) -> Result<Self> {
        if F::Operator::IS_COMMUTATIVE && !is_cpu(device) {
            let max_groups = GROUPS_PER_UNIT * device.info().capabilities.compute_units as usize;
            return Ok(Self::Tiles(reduce_tiles::load(device).await?, max_groups.clamp(1, TILE)));
        }
        let chunk_len = if is_cpu(device) { CPU_CHUNK } else { GPU_CHUNK };
        Ok(Self::Chunks(reduce_chunks::load(device, chunk_len).await?, chunk_len))
    }

    /// The number of results that it makes of `len` elements.
    fn results(&self, len: usize) -> usize {
        match self {
            Self::Tiles(_, max_groups) => len.div_ceil(TILE).clamp(1, *max_groups),
            Self::Chunks(_, chunk_len) => len.div_ceil(*chunk_len).max(1),
        }
    }

    fn run(
        &self,
        queue: &Queue,
        fold: F,
        x: View<'_, T>,
        limit: View<'_, u32>,
        results: ViewMut<'_, F::Output>,
    ) -> Result<Completion> {
        match self {
            Self::Tiles(kernel, _) => kernel.launch(queue, fold, x, limit, Output::overwrite(results)),
            Self::Chunks(kernel, _) => kernel.launch(queue, fold, x, limit, Output::overwrite(results)),
        }
    }
}

/// A reduction with any [`Fold`].
pub(crate) struct Folder<T: Value + Element, F: Fold<T>> {
    first: Step<T, F>,
    later: Step<F::Output, Plain<F::Operator>>,
    /// The partial results of each step but the last.
    partials: Vec<Scratch<F::Output>>,
    nothing: Nothing,
}

impl<T: Value + Element, F: Fold<T>> Folder<T, F> {
    pub(crate) async fn load(device: &Device) -> Result<Self> {
        let first = Step::load(device).await?;
        let later = Step::load(device).await?;
        Ok(Self { first, later, partials: Vec::new(), nothing: Nothing::new(device)? })
    }

    pub(crate) fn run(
        &mut self,
        queue: &Queue,
        fold: F,
        x: Counted<'_, View<'_, T>>,
        result: ViewMut<'_, F::Output>,
    ) -> Result<Completion> {
        ensure!(result.len() == 1, "the result of a reduction is one element, not {}", result.len());
        let limit = x.limit(&self.nothing)?;
        let mut len = self.first.results(x.view.len());
        if len == 1 {
            return self.first.run(queue, fold, x.view, limit, result);
        }
        let steps = std::iter::successors(Some(len), |&len| Some(self.later.results(len)))
            .take_while(|&len| len > 1)
            .count();
        self.partials.resize_with(steps, Scratch::default);
        let (first, rest) = self.partials.split_first_mut().expect("there is more than one result");
        let merge = Plain(fold.operator());
        let no_limit = self.nothing.input()?;

        let mut partials = first.sized(queue.device(), len)?;
        self.first.run(queue, fold, x.view, limit, partials.into())?;
        for next in rest {
            len = self.later.results(len);
            let next = next.sized(queue.device(), len)?;
            self.later.run(queue, merge, (&*partials).into(), no_limit, next.into())?;
            partials = next;
        }
        self.later.run(queue, merge, (&*partials).into(), no_limit, result)
    }
}

/// Combines all elements into one.
///
/// ```
/// use wakeline_algorithms::{Reduce, Sum};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let x = queue.upload_new(vec![1u32, 2, 3])?;
/// let mut total = device.alloc(1)?;
///
/// let mut reduce = Reduce::load(&device).await?;
/// reduce.run(&queue, Sum, &x, &mut total)?;
///
/// assert_eq!(*queue.download(&total)?.await?, [6]);
/// # Ok(()) }) }
/// ```
pub struct Reduce<T: Value + Element, O: Operator<T>>(Folder<T, Plain<O>>);

impl<T: Value + Element, O: Operator<T>> Reduce<T, O> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        Folder::load(device).await.map(Self)
    }

    /// Writes the combination of `x` to the one element of `result`. That of no elements is the operator's identity.
    pub fn run<'a>(
        &mut self,
        queue: &Queue,
        operator: O,
        x: impl Into<Counted<'a, View<'a, T>>>,
        result: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        self.0.run(queue, Plain(operator), x.into(), result.into())
    }
}

crate::opaque_debug!(Reduce[T: Value + Element, O: Operator<T>][T, O]);
