//! Vectors with several columns, which are stored row by row.

use wakeline_core::lang::{Item, Relaxed, Value, helper, kernel};
use wakeline_core::{Buffer, Completion, Device, Kernel, Output, Queue, Result, View, ViewMut};

use crate::guarded::read_or;
use crate::{Scalar, ensure};

/// The most columns of a vector.
const MAX_COLUMNS: usize = 1 << 16;

pub(crate) fn check_columns(columns: usize) -> Result<()> {
    ensure!(
        (1..=MAX_COLUMNS).contains(&columns),
        "there must be from 1 to {MAX_COLUMNS} vectors, not {columns}"
    );
    Ok(())
}

/// Checks that the vector called `name` has `columns` elements for each of a matrix's `owned` rows or columns.
pub(crate) fn check_len(name: &str, len: usize, (owned, kind): (usize, &str), columns: usize) -> Result<()> {
    let each = || if columns == 1 { String::new() } else { format!(" for each of {columns} vectors") };
    ensure!(
        owned.checked_mul(columns) == Some(len),
        "{name} has {len} elements, but this rank owns {owned} {kind}{}",
        each()
    );
    Ok(())
}

/// Scratch for vectors with one column, and for the latest other number of them.
#[derive(Debug)]
pub(crate) struct Scratch<S> {
    pub(crate) one: S,
    several: Option<(usize, S)>,
}

impl<S> Scratch<S> {
    pub(crate) fn new(one: S) -> Self {
        Self { one, several: None }
    }

    /// Unless there is scratch for that many columns, `widen` makes it from that for one.
    pub(crate) fn prepare(&mut self, columns: usize, widen: impl FnOnce(&S) -> Result<S>) -> Result<()> {
        if self.get(columns).is_err() {
            check_columns(columns)?;
            self.several = None;
            self.several = Some((columns, widen(&self.one)?));
        }
        Ok(())
    }

    pub(crate) fn get(&mut self, columns: usize) -> Result<&mut S> {
        match &mut self.several {
            Some((prepared, several)) if *prepared == columns => Ok(several),
            _ => {
                ensure!(columns == 1, "it has not been prepared for {columns} columns");
                Ok(&mut self.one)
            }
        }
    }
}

impl<T: Scalar> Scratch<Buffer<T>> {
    /// For scratch that is one vector.
    pub(crate) fn prepare_vector(&mut self, columns: usize) -> Result<()> {
        self.prepare(columns, |one| one.device().alloc(one.len() * columns))
    }
}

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
