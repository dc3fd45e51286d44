//! A block as plain compressed rows, for the host's own threads.
//!
//! A core has no lanes to keep busy, so unless a slice is made of diagonals it gains nothing from the other formats, and they take far
//! longer to lay out. An item sums one row, in two chains, so its error is at most (length + 2) u Σ|a x|.
//!
//! Neighbouring rows are stored in order of length. A core then predicts where each ends, and a miss takes as long as a short row.

use wakeline_core::lang::{Item, Relaxed, helper, kernel};
use wakeline_core::{Buffer, Completion, Device, Kernel, Queue, Result, View};

use super::output::{Form, Operands, update};
use super::{Origin, Spans};
use crate::Scalar;
use crate::device_csr::{Csr, SetUp};

/// The columns of the vectors that one pass over a row takes.
const AT_ONCE: usize = 8;
/// The rows that are put in order together. Their part of y stays in the first cache.
const WINDOW: usize = 1024;
/// Rows of this length or more count as equally long.
const LONG: usize = 63;

#[derive(Debug)]
pub(super) struct Plain<T: Scalar> {
    /// Which of the panel's rows each stored one is.
    order: Buffer<u32>,
    offsets: Buffer<u32>,
    columns: Buffer<u32>,
    pub(super) values: Buffer<T>,
    pack: pack_rows<T>,
    /// For one column and for several, once they have been loaded.
    kernels: [Option<plain<T>>; 2],
}

impl<T: Scalar> Plain<T> {
    /// Its values are zero.
    pub(super) async fn new(set_up: &SetUp, rows: &Spans<'_>) -> Result<Self> {
        let queue = &set_up.queue;
        let mut lens = queue.alloc(rows.len())?;
        set_up.write_lens(rows.views(), (0, u32::MAX), (&mut lens).into()).await?;
        let mut order = queue.alloc(rows.len())?;
        order_by_length::load(set_up.device()).await?.launch(queue, &lens, &mut order)?;
        let (offsets, entries) = set_up.offsets_of(&set_up.gather(&lens, &order).await?).await?;
        let mut columns = queue.alloc(entries)?;
        let fill = fill_row_columns::load(set_up.device()).await?;
        fill.launch(queue, rows.first_column, &order, &rows.firsts, rows.columns, &offsets, &mut columns)?;
        let pack = pack_rows::load(set_up.device()).await?;
        Ok(Self { order, offsets, columns, values: queue.alloc(entries)?, pack, kernels: [None, None] })
    }

    pub(super) async fn prepare(&mut self, device: &Device, form: Form) -> Result<()> {
        self.kernels[usize::from(form.has_columns)] = Some(plain::load(device, form).await?);
        Ok(())
    }

    pub(super) fn pack(
        &mut self,
        queue: &Queue,
        origin: &Origin,
        row_values: View<'_, T>,
    ) -> Result<Completion> {
        self.pack.launch(queue, &self.order, &origin.firsts, row_values, &self.offsets, &mut self.values)
    }

    pub(super) async fn unpack(
        &self,
        queue: &Queue,
        origin: &Origin,
        rows: &mut Csr<T>,
    ) -> Result<Completion> {
        let Self { order, offsets, columns, values, .. } = self;
        let Origin { firsts, first_column } = origin;
        let kernel = unpack_rows::load(queue.device()).await?;
        kernel.launch(
            queue,
            *first_column,
            order,
            firsts,
            offsets,
            columns,
            values,
            &mut rows.columns,
            &mut rows.values,
        )
    }

    /// # Safety
    ///
    /// As for [`Block::apply`](super::Block::apply).
    pub(super) unsafe fn apply(&self, queue: &Queue, mut operands: Operands<'_, T>) -> Result<Completion> {
        let Self { order, offsets, columns, values, kernels, .. } = self;
        let Operands { alpha, x, beta, columns: stride, targets, .. } = operands;
        let kernel = kernels[usize::from(stride > 1)].as_ref().expect("it has been prepared");
        // SAFETY: the order is one of the panel's rows, and the caller vouches for the vectors.
        unsafe {
            kernel.launch(
                queue,
                order,
                offsets,
                columns,
                values,
                x,
                targets,
                operands.output(),
                alpha,
                beta,
                stride as u32,
            )
        }
    }
}

/// y = αAx + βy.
///
/// # Safety
///
/// Each `row` is one of the panel's, and the vectors are as [`Block::apply`](super::Block::apply) requires.
#[kernel]
unsafe fn plain<T: Scalar>(
    _: Item,
    #[each] row: &u32,
    offsets: &[u32],
    #[rows(offsets)] columns: &[u32],
    #[rows(offsets)] values: &[T],
    x: &[T],
    targets: &[u32],
    y: &[Relaxed<T>],
    alpha: T,
    beta: T,
    stride: u32,
    #[constant] form: Form,
) {
    // SAFETY: an entry's column is a row of `x`, and the row's target one of `y`.
    unsafe {
        let target = form.target(targets, *row);
        if !form.has_columns {
            let [sum] = sum_row::<T, 1>(columns, values, x, 1, 0);
            update(y.get_unchecked(target), alpha, sum, beta);
            return;
        }
        let stride = stride as usize;
        let whole = stride / AT_ONCE * AT_ONCE;
        for first in (0..whole).step_by(AT_ONCE) {
            let sums = sum_row::<T, AT_ONCE>(columns, values, x, stride, first);
            for index in 0..AT_ONCE {
                update(y.get_unchecked(target * stride + first + index), alpha, sums[index], beta);
            }
        }
        for index in whole..stride {
            let [sum] = sum_row::<T, 1>(columns, values, x, stride, index);
            update(y.get_unchecked(target * stride + index), alpha, sum, beta);
        }
    }
}

/// A row's products with `N` columns of `x`, from the `first` on.
#[helper]
#[inline(always)]
unsafe fn sum_row<T: Scalar, const N: usize>(
    columns: &[u32],
    values: &[T],
    x: &[T],
    stride: usize,
    first: usize,
) -> [T; N] {
    let mut even = [T::ZERO; N];
    let mut odd = [T::ZERO; N];
    let mut at = 0;
    // SAFETY: there is a value for each column, and the caller vouches that `x` has those rows and columns.
    unsafe {
        while at + 1 < columns.len() {
            let early = *columns.get_unchecked(at) as usize * stride + first;
            let late = *columns.get_unchecked(at + 1) as usize * stride + first;
            for index in 0..N {
                even[index] += *values.get_unchecked(at) * *x.get_unchecked(early + index);
                odd[index] += *values.get_unchecked(at + 1) * *x.get_unchecked(late + index);
            }
            at += 2;
        }
        if at < columns.len() {
            let last = *columns.get_unchecked(at) as usize * stride + first;
            for index in 0..N {
                even[index] += *values.get_unchecked(at) * *x.get_unchecked(last + index);
            }
        }
    }
    for index in 0..N {
        even[index] += odd[index];
    }
    even
}

/// A counting sort of one window's rows.
#[kernel]
pub(super) fn order_by_length(item: Item, #[chunk(WINDOW)] lens: &[u32], #[chunk(WINDOW)] order: &mut [u32]) {
    let mut starts = [0u32; LONG + 2];
    for &len in lens {
        starts[(len as usize).min(LONG) + 1] += 1;
    }
    for len in 0..LONG {
        starts[len + 1] += starts[len];
    }
    for at in 0..lens.len() {
        let len = (lens[at] as usize).min(LONG);
        order[starts[len] as usize] = (item.index() * WINDOW + at) as u32;
        starts[len] += 1;
    }
}

#[kernel]
pub(super) fn fill_row_columns(
    _: Item,
    first_column: u32,
    #[each] row: &u32,
    firsts: &[u32],
    row_columns: &[u32],
    offsets: &[u32],
    #[rows(offsets)] columns: &mut [u32],
) {
    let first = firsts[*row as usize] as usize;
    for at in 0..columns.len() {
        columns[at] = row_columns[first + at] - first_column;
    }
}

#[kernel]
fn pack_rows<T: Scalar>(
    _: Item,
    #[each] row: &u32,
    firsts: &[u32],
    row_values: &[T],
    offsets: &[u32],
    #[rows(offsets)] values: &mut [T],
) {
    let first = firsts[*row as usize] as usize;
    for at in 0..values.len() {
        values[at] = row_values[first + at];
    }
}

#[kernel]
fn unpack_rows<T: Scalar>(
    _: Item,
    first_column: u32,
    #[each] row: &u32,
    firsts: &[u32],
    offsets: &[u32],
    #[rows(offsets)] columns: &[u32],
    #[rows(offsets)] values: &[T],
    row_columns: &[Relaxed<u32>],
    row_values: &[Relaxed<T>],
) {
    let first = firsts[*row as usize] as usize;
    for at in 0..columns.len() {
        row_columns[first + at].store(first_column + columns[at]);
        row_values[first + at].store(values[at]);
    }
}

pub(super) fn kernels<T: Scalar>(form: Form) -> Result<Vec<Kernel>> {
    Ok(vec![plain::<T>::definition(form)?, pack_rows::<T>::definition()?, unpack_rows::<T>::definition()?])
}
