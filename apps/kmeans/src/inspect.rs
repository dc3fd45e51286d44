//! Checks each row as it first passes, and measures how far the rows spread.

use wakeline_core::lang::*;
use wakeline_core::{Buffer, Completion, Error, Kernel, Queue, Result, View, ViewMut};

use crate::block::Block;
use crate::frame::Rows;
use crate::kernel::{IN_FLIGHT, Shape};
use crate::real::{Real, Stored, to_f64, with_stored};

/// The rows that one item adds up.
const SPAN_ROWS: usize = 512;

/// Over all ranks.
#[derive(Clone, Copy)]
pub(crate) struct Spread {
    /// The mean over the columns, with weights.
    pub(crate) variance: f64,
    /// The weight of all rows.
    pub(crate) weight: f64,
    /// The squared distances to the centre of the rows that have weight.
    pub(crate) squares: f64,
    /// The same with weights.
    pub(crate) inertia: f64,
}

/// An item takes one column of a span of rows. It sums the weighted centred values, the squares of those that have weight, and the
/// weighted squares. `worst` becomes the complement of the first row with a value beyond `limit`, or stays 0.
#[kernel]
fn inspect<T: Stored>(
    item: Item,
    shape: Shape,
    values: &[T],
    factors: &[T::Real],
    weights: &[f64],
    centre: &[T::Real],
    limit: T::Real,
    #[each] part: &mut [f64; 3],
    worst: &Atomic<u32>,
) {
    let dims = shape.dims as usize;
    let first = item.index() / dims * SPAN_ROWS;
    let column = item.index() % dims;
    let end = (first + SPAN_ROWS).min(shape.rows as usize);
    let middle: f64 = centre[column].cast();
    let mut sum = 0.0;
    let mut squares = 0.0;
    let mut weighted = 0.0;
    let mut bad = 0u32;
    for start in (first..end).step_by(IN_FLIGHT) {
        let mut loaded = [T::ZERO; IN_FLIGHT];
        for nth in 0..IN_FLIGHT {
            loaded[nth] = values[(start + nth).min(end - 1) * dims + column];
        }
        for nth in 0..IN_FLIGHT {
            let row = start + nth;
            if row >= end {
                break;
            }
            let value = loaded[nth].cast::<T::Real>()
                * if shape.is_cosine != 0 { factors[row] } else { T::Real::ONE };
            let weight = if shape.is_weighted != 0 { weights[row] } else { 1.0 };
            if value.is_nan() || value.abs() > limit {
                bad = bad.max(!(row as u32));
            }
            let centred = value.cast::<f64>() - middle;
            sum += weight * centred;
            squares += if weight > 0.0 { centred * centred } else { 0.0 };
            weighted += weight * centred * centred;
        }
    }
    *part = [sum, squares, weighted];
    if bad != 0 {
        worst.fetch_max(bad);
    }
}

/// Adds the spans to the totals, in order. `first_bad` becomes the first bad row of all, from 1, or stays 0.
#[kernel]
fn fold_inspection(
    item: Item,
    parts: &[f64],
    worst: &u32,
    first_row: u64,
    #[each] total: &mut f64,
    first_bad: &Relaxed<u64>,
) {
    let mut sum = *total;
    for &part in parts[item.index()..].iter().step_by(item.count()) {
        sum += part;
    }
    *total = sum;
    if item.index() == 0 && *worst != 0 && first_bad.load() == 0 {
        first_bad.store(first_row + u64::from(!*worst) + 1);
    }
}

pub(crate) fn kernels<T: Stored>() -> [Result<Kernel>; 2] {
    [inspect::<T>::definition(), fold_inspection::definition()]
}

/// Takes a block, the centre, the parts and the worst row.
type Inspect = dyn Fn(&Queue, Block<'_>, View<'_, u8>, ViewMut<'_, [f64; 3]>, &mut Buffer<u32>) -> Result<Completion>
    + Send
    + Sync;

pub(crate) struct Inspector {
    inspect: Box<Inspect>,
    fold: fold_inspection,
    parts: Buffer<[f64; 3]>,
    worst: Buffer<u32>,
    totals: Buffer<f64>,
    first_bad: Buffer<u64>,
}

impl Inspector {
    pub(crate) async fn new(rows: Rows<'_>, batch_rows: usize) -> Result<Self> {
        let device = rows.ranks.device();
        let dims = rows.form.dims;
        let inspect: Box<Inspect> = with_stored!(rows.form.dtype, |T| {
            let kernel = inspect::<T>::load(device).await?;
            Box::new(move |queue, block, centre, parts, worst| {
                let (shape, values, factors) = block.points::<T>(0)?;
                let centre = centre.cast::<Real<T>>()?;
                let limit = block.form.limit().cast();
                kernel.launch(queue, shape, values, factors, block.weights, centre, limit, parts, worst)
            })
        });
        Ok(Self {
            inspect,
            fold: fold_inspection::load(device).await?,
            parts: device.alloc(batch_rows.div_ceil(SPAN_ROWS) * dims)?,
            worst: device.alloc(1)?,
            totals: device.alloc(3 * dims)?,
            first_bad: device.alloc(1)?,
        })
    }

    /// Batches must come in order.
    pub(crate) fn inspect(
        &mut self,
        rows: Rows<'_>,
        block: Block<'_>,
        first_row: u64,
        centre: &Buffer<u8>,
    ) -> Result<()> {
        let queue = &rows.ranks.queue;
        let len = block.rows.div_ceil(SPAN_ROWS) * rows.form.dims;
        (self.inspect)(queue, block, centre.into(), self.parts.slice_mut(..len)?, &mut self.worst)?;
        let parts = self.parts.slice(..len)?.cast::<f64>()?;
        self.fold.launch(queue, parts, &self.worst, first_row, &mut self.totals, &mut self.first_bad)?;
        Ok(())
    }

    /// Fails on all ranks if any has seen a bad row. It is a collective.
    pub(crate) async fn finish(self, rows: Rows<'_>) -> Result<Spread> {
        let first_bad = rows.ranks.queue.download(&self.first_bad)?;
        let mut totals = rows.ranks.queue.download(&self.totals)?.await?.to_vec();
        let bad_row = first_bad.await?[0].checked_sub(1);
        rows.ranks.agree(bad_row.map_or(Ok(()), |row| explain(rows, row))).await?;
        rows.ranks.sum(&mut totals).await?;
        let own_weight =
            rows.points.weights().map_or(rows.points.rows() as f64, |weights| weights.iter().sum());
        let weight: f64 = rows.ranks.gather(own_weight).await?.iter().sum();
        let columns = totals.as_chunks().0;
        let variances =
            columns.iter().map(|[sum, _, weighted]| (weighted / weight - (sum / weight).powi(2)).max(0.0));
        Ok(Spread {
            weight,
            variance: variances.sum::<f64>() / columns.len() as f64,
            squares: columns.iter().map(|[_, squares, _]| squares).sum(),
            inertia: columns.iter().map(|[_, _, weighted]| weighted).sum(),
        })
    }
}

/// The error for a row that the kernel has refused.
fn explain(rows: Rows<'_>, row: u64) -> Result<()> {
    let mut bytes = vec![0; rows.form.row_bytes()];
    let limit = rows.form.limit();
    rows.points.read(row, &mut bytes)?;
    let values = to_f64(rows.form.dtype, &bytes)?;
    let find =
        |is_bad: &dyn Fn(f64) -> bool| values.iter().copied().enumerate().find(|&(_, value)| is_bad(value));
    let cause = if let Some((column, value)) = find(&|value| !value.is_finite()) {
        format!("column {column} is {value}")
    } else if !rows.form.is_cosine() {
        let (column, value) = find(&|value| value.abs() > 0.999 * limit).unwrap_or((0, values[0]));
        format!("column {column} is {value:e}, and distances overflow beyond {limit:.1e}")
    } else if find(&|value| value != 0.0).is_none() {
        "it is all zeros, so it has no cosine with anything".into()
    } else {
        "it is too long or too short to be scaled to length 1".into()
    };
    // A shard numbers its rows as the whole source does, but a rank's own rows count from 0.
    let is_ambiguous = rows.ranks.count > 1 && !rows.points.is_shard;
    let rank = if is_ambiguous { format!("on rank {}, ", rows.ranks.rank) } else { String::new() };
    Err(Error::Data(format!("{rank}{}: {cause}", rows.points.name_of(row))))
}
