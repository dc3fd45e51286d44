//! One batch with all that kernels need to know of its rows.

use wakeline_core::{Arg, Buffer, Device, LoadedKernel, Queue, Result, View, args};

use crate::assign::find_factors_kernel;
use crate::assign::tensor::Sketch;
use crate::kernel::{Form, Shape, covering};

#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    pub(crate) form: &'a Form,
    pub(crate) rows: usize,
    pub(crate) values: View<'a, u8>,
    /// These two are empty where they are not used.
    pub(crate) factors: View<'a, u8>,
    pub(crate) weights: &'a Buffer<f64>,
    pub(crate) sketch: Option<&'a Sketch>,
}

impl Block<'_> {
    pub(crate) fn shape(&self, k: usize) -> Arg<'static> {
        Arg::value::<Shape>(self.form.shape(self.rows, k))
    }

    /// Some of the rows, for a kernel that needs no weights and no sketch.
    pub(crate) fn part(&self, start: usize, rows: usize) -> Result<Self> {
        let factor_bytes = if self.form.is_cosine() { self.form.real().size() } else { 0 };
        let range = |each| start * each..(start + rows) * each;
        let (values, factors) =
            (self.values.slice(range(self.form.row_bytes()))?, self.factors.slice(range(factor_bytes))?);
        Ok(Self { rows, values, factors, sketch: None, ..*self })
    }
}

/// The factors and the weights of one batch.
pub(crate) struct Extras {
    pub(crate) factors: Buffer<u8>,
    pub(crate) weights: Buffer<f64>,
}

/// Fills [`Extras`].
pub(crate) struct Preparer {
    form: Form,
    find_factors: Option<LoadedKernel>,
}

impl Preparer {
    pub(crate) async fn new(device: &Device, form: Form) -> Result<Self> {
        let find_factors =
            if form.is_cosine() { Some(device.load(&find_factors_kernel(&form)).await?) } else { None };
        Ok(Self { form, find_factors })
    }

    pub(crate) fn alloc(&self, device: &Device, rows: usize) -> Result<Extras> {
        let rows_if = |is_used: bool| if is_used { rows } else { 0 };
        let factors = device.alloc(rows_if(self.form.is_cosine()) * self.form.real().size())?;
        Ok(Extras { factors, weights: device.alloc(rows_if(self.form.is_weighted))? })
    }

    /// `weight` gives that of each of the batch's rows.
    pub(crate) fn fill(
        &self,
        queue: &Queue,
        values: View<'_, u8>,
        weight: impl Fn(usize) -> f64,
        extras: &mut Extras,
    ) -> Result<()> {
        let rows = values.len() / self.form.row_bytes();
        if let Some(kernel) = &self.find_factors {
            let factors = extras.factors.slice_mut(..rows * self.form.real().size())?;
            let args = args![Arg::value(self.form.shape(rows, 0)), values, Arg::overwrite(factors)];
            // SAFETY: the arguments match the source, and there is a factor for each row.
            unsafe { queue.launch(kernel, covering(16 * rows), args) }?;
        }
        if self.form.is_weighted {
            let mut weights = queue.device().alloc_pinned(rows)?;
            weights.iter_mut().enumerate().for_each(|(row, own)| *own = weight(row));
            queue.upload(weights, extras.weights.slice_mut(..rows)?)?;
        }
        Ok(())
    }
}
