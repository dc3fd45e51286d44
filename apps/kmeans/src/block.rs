//! One batch with all that kernels need to know of its rows.

use wakeline_core::{Arg, Buffer, Completion, Device, Output, Queue, Result, View, ViewMut};

use crate::assign::sketch::Sketch;
use crate::kernel::{Form, Shape};
use crate::real::{Real, Stored, with_stored};
use crate::squares::{find_factors, groups_for, team_for};

/// The shape, the values and the factors of a block.
pub(crate) type Typed<'a, T> = (Shape, View<'a, T>, View<'a, Real<T>>);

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

impl<'a> Block<'a> {
    /// It has no sketch yet.
    pub(crate) fn new(form: &'a Form, values: View<'a, u8>, extras: &'a Extras) -> Self {
        let rows = values.len() / form.row_bytes();
        Self { form, rows, values, factors: (&extras.factors).into(), weights: &extras.weights, sketch: None }
    }

    /// Rows that need no factors, for kernels that need no weights. `no_weights` is empty.
    pub(crate) fn plain(form: &'a Form, values: View<'a, u8>, no_weights: &'a Buffer<f64>) -> Result<Self> {
        let rows = values.len() / form.row_bytes();
        Ok(Self { form, rows, values, factors: values.slice(..0)?, weights: no_weights, sketch: None })
    }

    /// The first arguments of a kernel for rows of `T`.
    pub(crate) fn points<T: Stored>(&self, k: usize) -> Result<Typed<'a, T>> {
        Ok((self.form.shape(self.rows, k), self.values.cast()?, self.factors.cast()?))
    }

    pub(crate) fn shape(&self, k: usize) -> Arg<'static> {
        Arg::value::<Shape>(self.form.shape(self.rows, k))
    }

    /// Some of the rows, for a kernel that needs no weights and no sketch.
    pub(crate) fn part(&self, start: usize, rows: usize) -> Result<Self> {
        let factor_bytes = if self.form.is_cosine() { self.form.real().size() } else { 0 };
        let range = |each| start * each..(start + rows) * each;
        let values = self.values.slice(range(self.form.row_bytes()))?;
        let factors = self.factors.slice(range(factor_bytes))?;
        Ok(Self { rows, values, factors, sketch: None, ..*self })
    }
}

/// The factors and the weights of one batch.
pub(crate) struct Extras {
    pub(crate) factors: Buffer<u8>,
    pub(crate) weights: Buffer<f64>,
}

/// Takes the bytes of some rows, and of their factors.
type FindFactors = dyn Fn(&Queue, View<'_, u8>, ViewMut<'_, u8>) -> Result<Completion> + Send + Sync;

/// Fills [`Extras`].
pub(crate) struct Preparer {
    form: Form,
    find_factors: Option<Box<FindFactors>>,
}

impl Preparer {
    pub(crate) async fn new(device: &Device, form: Form) -> Result<Self> {
        if !form.is_cosine() {
            return Ok(Self { form, find_factors: None });
        }
        let team = team_for(device);
        let find: Box<FindFactors> = with_stored!(form.dtype, |T| {
            let kernel = find_factors::<T>::load(device, team).await?;
            Box::new(move |queue, values, factors| {
                let values = values.cast::<T>()?;
                let factors = factors.cast::<Real<T>>()?;
                kernel.launch(
                    queue,
                    groups_for(factors.len(), team),
                    form.dims,
                    values,
                    Output::overwrite(factors),
                )
            })
        });
        Ok(Self { form, find_factors: Some(find) })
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
        if let Some(find) = &self.find_factors {
            find(queue, values, extras.factors.slice_mut(..rows * self.form.real().size())?)?;
        }
        if self.form.is_weighted {
            let mut weights = queue.device().alloc_pinned(rows)?;
            weights.iter_mut().enumerate().for_each(|(row, own)| *own = weight(row));
            queue.upload(weights, extras.weights.slice_mut(..rows)?)?;
        }
        Ok(())
    }
}
