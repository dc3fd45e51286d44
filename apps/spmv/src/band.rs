//! Copies columns out of a vector that has several, and back.

use wakeline_core::lang::{Item, Relaxed, Value, helper, kernel};
use wakeline_core::{Buffer, Completion, Device, Kernel, Output, Queue, Result, View, ViewMut};

use crate::Scalar;
use crate::guarded::read_or;

/// `count` columns from the `first` on, of a user's vector with `stride` of them.
///
/// Each of the user's values has `parts` numbers side by side: 2 if it is complex, and else 1. In the *packed* vector, which has only
/// the band's columns, each part has a row of its own, as in a matrix's [real form](crate::ComplexMatrix).
#[derive(Clone, Copy, Debug, Value)]
pub(crate) struct Band {
    pub(crate) stride: usize,
    pub(crate) first: usize,
    pub(crate) count: usize,
    pub(crate) parts: usize,
}

#[helper]
impl Band {
    /// Where the user's vector has an element of the packed one.
    #[inline(always)]
    fn place(self, packed: usize) -> usize {
        let row = packed / self.count;
        let part = row & (self.parts - 1);
        (row - part) * self.stride + (self.first + packed - row * self.count) * self.parts + part
    }
}

/// Moves a [`Band`] out of a vector and back.
#[derive(Debug)]
pub(crate) struct Packer<T: Scalar> {
    pack: pack_band<T>,
    unpack: unpack_band<T>,
    no_factors: Buffer<f64>,
}

impl<T: Scalar> Packer<T> {
    pub(crate) async fn load(device: &Device) -> Result<Self> {
        Ok(Self {
            pack: pack_band::load(device).await?,
            unpack: unpack_band::load(device).await?,
            no_factors: device.alloc(0)?,
        })
    }

    /// Submits the copy of a band, with each column multiplied by its factor if there are any.
    pub(crate) fn pack(
        &self,
        queue: &Queue,
        (whole, band): (View<'_, T>, Band),
        factors: Option<&Buffer<f64>>,
        packed: &mut Buffer<T>,
    ) -> Result<Completion> {
        self.pack.launch(queue, band, factors.unwrap_or(&self.no_factors), whole, Output::overwrite(packed))
    }

    /// Submits the way back, which divides by the factors. An element stays as it is where that gives no finite number.
    pub(crate) fn unpack(
        &self,
        queue: &Queue,
        packed: &Buffer<T>,
        factors: Option<&Buffer<f64>>,
        (whole, band): (ViewMut<'_, T>, Band),
    ) -> Result<Completion> {
        self.unpack.launch(queue, band, factors.unwrap_or(&self.no_factors), packed, whole)
    }
}

#[kernel]
fn pack_band<T: Scalar>(item: Item, band: Band, factors: &[f64], whole: &[T], #[each] packed: &mut T) {
    let factor = read_or(factors, item.index() % band.count, 1.0);
    *packed = (factor * whole[band.place(item.index())].cast::<f64>()).cast();
}

#[kernel]
fn unpack_band<T: Scalar>(item: Item, band: Band, factors: &[f64], #[each] packed: &T, whole: &[Relaxed<T>]) {
    let value: T = (packed.cast::<f64>() / read_or(factors, item.index() % band.count, 1.0)).cast();
    if factors.is_empty() || value.is_finite() {
        whole[band.place(item.index())].store(value);
    }
}

/// A vector with `columns` copies of one column. It may block while a kernel compiles.
pub(crate) fn repeated<T: Scalar>(queue: &Queue, column: View<'_, T>, columns: usize) -> Result<Buffer<T>> {
    let mut wide = queue.alloc(column.len() * columns)?;
    pollster::block_on(repeat_column::load(queue.device()))?.launch(queue, columns, column, &mut wide)?;
    Ok(wide)
}

#[kernel]
fn repeat_column<T: Scalar>(item: Item, columns: usize, column: &[T], #[each] wide: &mut T) {
    *wide = column[item.index() / columns];
}

pub(crate) fn kernels<T: Scalar>() -> Result<Vec<Kernel>> {
    Ok(vec![
        pack_band::<T>::definition()?,
        unpack_band::<T>::definition()?,
        repeat_column::<T>::definition()?,
    ])
}
