//! What vectors of one shape share: the kernels that work on them by column, and their scratch.

use std::sync::{Arc, Mutex, PoisonError};

use wakeline_core::comm::ReduceOp;
use wakeline_core::{Buffer, Completion, Kernel, Output, Queue, Result, View, ViewMut};

use super::Factor;
pub(crate) use super::by_column::Reduction;
use super::by_column::{STEPS, SUMS, by_column, take_roots, tune};
use crate::reducer::{self, GROUP, Reducer};
use crate::{Scalar, ensure};

/// The a, b and y of y = ax + by.
pub(crate) type Update<'a, T> = (Factor<'a>, Factor<'a>, ViewMut<'a, T>);

#[derive(Debug)]
pub(crate) struct Space<T: Scalar> {
    pub(crate) reducer: Arc<Reducer>,
    pub(crate) len: usize,
    pub(crate) columns: usize,
    groups: usize,
    by_column: by_column<T>,
    take_roots: take_roots,
    scratch: Mutex<Scratch<T>>,
}

#[derive(Debug)]
struct Scratch<T: Scalar> {
    partials: Buffer<f64>,
    sums: Buffer<f64>,
    /// Empty, for the arguments that a call lacks.
    no_factors: Buffer<f64>,
    no_y: Buffer<T>,
}

impl<T: Scalar> Space<T> {
    /// For `rows` rows on this rank, of 1 to [`GROUP`] columns.
    pub(crate) async fn new(reducer: Arc<Reducer>, rows: usize, columns: usize) -> Result<Self> {
        let device = reducer.comm.device();
        // SAFETY: the host function is safe Rust, and takes the kernel's parameters.
        let by_column = unsafe { by_column::load_tuned(device, tune::<T>) }.await?;
        let take_roots = take_roots::load(device).await?;
        Self::with_kernels(reducer, rows, columns, by_column, take_roots)
    }

    /// The same for another shape, without loading anything.
    pub(crate) fn with_shape(&self, rows: usize, columns: usize) -> Result<Self> {
        let Self { reducer, by_column, take_roots, .. } = self;
        Self::with_kernels(reducer.clone(), rows, columns, by_column.clone(), take_roots.clone())
    }

    fn with_kernels(
        reducer: Arc<Reducer>,
        rows: usize,
        columns: usize,
        by_column: by_column<T>,
        take_roots: take_roots,
    ) -> Result<Self> {
        let device = reducer.comm.device();
        let groups = reducer::groups(device, rows, GROUP / columns * STEPS);
        let partials = device.alloc(SUMS * columns * groups)?;
        let sums = device.alloc(SUMS * columns)?;
        let scratch =
            Mutex::new(Scratch { partials, sums, no_factors: device.alloc(0)?, no_y: device.alloc(0)? });
        Ok(Self { reducer, len: rows * columns, columns, groups, by_column, take_roots, scratch })
    }

    /// Submits an update, a reduction, or both in one pass, as [`by_column()`] says.
    pub(crate) fn submit(
        &self,
        queue: &Queue,
        x: View<'_, T>,
        update: Option<Update<'_, T>>,
        z: Option<View<'_, T>>,
        result: Option<(Reduction, ViewMut<'_, f64>)>,
    ) -> Result<Completion> {
        let Self { len, columns, groups, .. } = *self;
        let Scratch { partials, sums, no_factors, no_y } =
            &mut *self.scratch.lock().unwrap_or_else(PoisonError::into_inner);
        let (a, b, y) = update.map_or((0.0.into(), 0.0.into(), None), |(a, b, y)| (a, b, Some(y)));
        let arrays = [a.above, a.below, b.above, b.below];
        for found in [Some(x.len()), z.map(|z| z.len()), y.as_ref().map(ViewMut::len)].into_iter().flatten() {
            ensure!(found == len, "a vector has {found} elements on this rank, where {len} are needed");
        }
        for found in
            arrays.iter().flatten().map(View::len).chain(result.as_ref().map(|result| result.1.len()))
        {
            ensure!(found == columns, "a buffer of {found} numbers was given for {columns} columns");
        }

        let reduction = result.as_ref().map_or(Reduction::None, |result| result.0);
        let is_overwritten = b.value == 0.0 && b.above.is_none() && b.below.is_none();
        let y = y.map_or(no_y.into(), |y| if is_overwritten { Output::overwrite(y) } else { y.into() });
        let [a_above, a_below, b_above, b_below] = arrays.map(|array| array.unwrap_or((&*no_factors).into()));
        let passed = self.by_column.launch(
            queue,
            groups,
            columns as u32,
            reduction as u32,
            [a.value, b.value],
            a_above,
            a_below,
            b_above,
            b_below,
            x,
            z.unwrap_or(x.slice(..0)?),
            y,
            Output::overwrite(&mut *partials),
        )?;

        match result {
            None => Ok(passed),
            Some((Reduction::Two, norms)) => {
                self.reducer.total(queue, ReduceOp::Sum, (&*partials).into(), sums.into())?;
                self.take_roots.launch(queue, &*sums, Output::overwrite(norms))
            }
            Some((Reduction::One, totals)) if self.reducer.comm.size() > 1 => {
                // The allreduce finds ranks whose lengths or operations differ. With a second, empty sum for each column, this
                // reduction differs from each of the others in one of the two.
                let partials = partials.slice(..2 * columns * groups)?;
                self.reducer.total(queue, ReduceOp::Sum, partials, sums.slice_mut(..2 * columns)?)?;
                queue.copy(sums.slice(..columns)?, totals)
            }
            Some((_, totals)) => {
                let op = if reduction == Reduction::Max { ReduceOp::Max } else { ReduceOp::Sum };
                self.reducer.total(queue, op, partials.slice(..columns * groups)?, totals)
            }
        }
    }

    /// A reduction of each column, on the host.
    pub(crate) async fn values(
        &self,
        queue: &Queue,
        reduction: Reduction,
        x: View<'_, T>,
        z: Option<View<'_, T>>,
    ) -> Result<Vec<f64>> {
        let mut result = queue.device().alloc(self.columns)?;
        self.submit(queue, x, None, z, Some((reduction, (&mut result).into())))?;
        Ok(queue.download(&result)?.await?.to_vec())
    }

    /// The same of vectors with one column.
    pub(crate) async fn value(
        &self,
        queue: &Queue,
        reduction: Reduction,
        x: View<'_, T>,
        z: Option<View<'_, T>>,
    ) -> Result<f64> {
        Ok(self.values(queue, reduction, x, z).await?[0])
    }
}

pub(crate) fn kernels<T: Scalar>() -> Result<Vec<Kernel>> {
    Ok(vec![tune::<T>(by_column::<T>::definition()?), take_roots::definition()?])
}
