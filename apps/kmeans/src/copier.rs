//! Copies listed rows on the device, so that they can serve as centroids.

use wakeline_core::lang::*;
use wakeline_core::{Buffer, Completion, Device, Kernel, Output, Queue, Result, View, ViewMut};

use crate::block::Block;
use crate::dataset::Dataset;
use crate::kernel::{Form, Shape};
use crate::real::{Real, Stored, with_stored};

/// An item makes one value of a copy, in the type to compute in and scaled for the cosine.
#[kernel]
fn copy_rows<T: Stored>(
    item: Item,
    shape: Shape,
    values: &[T],
    factors: &[T::Real],
    list: &[u32],
    #[each] copy: &mut T::Real,
) {
    let dims = shape.dims as usize;
    let row = list[item.index() / dims] as usize;
    let factor = if shape.is_cosine != 0 { factors[row] } else { T::Real::ONE };
    *copy = values[row * dims + item.index() % dims].cast::<T::Real>() * factor;
}

pub(crate) fn kernel<T: Stored>() -> Result<Kernel> {
    copy_rows::<T>::definition()
}

/// Takes the values and the factors, the list and the copies.
pub(crate) type CopyRows =
    dyn Fn(&Queue, [View<'_, u8>; 2], &Buffer<u32>, ViewMut<'_, u8>) -> Result<Completion> + Send + Sync;

pub(crate) async fn load_copy_rows(device: &Device, form: Form) -> Result<Box<CopyRows>> {
    with_stored!(form.dtype, |T| {
        let kernel = copy_rows::<T>::load(device).await?;
        Ok(Box::new(move |queue, [values, factors], list, copies| {
            let copies = Output::overwrite(copies.cast::<Real<T>>()?);
            kernel.launch(
                queue,
                form.shape(0, 0),
                values.cast::<T>()?,
                factors.cast::<Real<T>>()?,
                list,
                copies,
            )
        }))
    })
}

pub(crate) struct Copier<'a> {
    queue: &'a Queue,
    of_rows: Box<CopyRows>,
    of_centroids: Box<CopyRows>,
    centroid_bytes: usize,
}

impl<'a> Copier<'a> {
    pub(crate) async fn new(dataset: &Dataset<'a>) -> Result<Self> {
        let queue = &dataset.rows.ranks.queue;
        let form = dataset.rows.form;
        Ok(Self {
            queue,
            of_rows: load_copy_rows(queue.device(), form).await?,
            of_centroids: load_copy_rows(queue.device(), form.of_centroids()).await?,
            centroid_bytes: form.of_centroids().row_bytes(),
        })
    }

    /// The listed ones of some centroids.
    pub(crate) fn centroids(&self, all: &Buffer<u8>, list: Vec<u32>) -> Result<Buffer<u8>> {
        let mut copies = self.queue.device().alloc(list.len() * self.centroid_bytes)?;
        let list = self.queue.upload_new(list)?;
        (self.of_centroids)(self.queue, [all.into(), all.slice(..0)?], &list, (&mut copies).into())?;
        Ok(copies)
    }

    /// The rows with these global numbers, which rise. They are read again unless all the rows are resident. It is a collective,
    /// between passes.
    pub(crate) async fn rows(&self, dataset: &mut Dataset<'_>, wanted: &[u64]) -> Result<Buffer<u8>> {
        let rows = dataset.rows;
        let batch_rows = dataset.layout.batch_rows;
        let mut copies = self.queue.device().alloc(wanted.len() * self.centroid_bytes)?;
        let mut place = wanted.partition_point(|&row| row < rows.first);
        let own = wanted[place..].iter().map(|row| row - rows.first);
        let own: Vec<_> = own.take_while(|&row| row < rows.points.rows()).collect();

        let mut copy = |block: Block<'_>, list: Vec<u32>| {
            let bytes = place * self.centroid_bytes..(place + list.len()) * self.centroid_bytes;
            place += list.len();
            let list = self.queue.upload_new(list)?;
            (self.of_rows)(self.queue, [block.values, block.factors], &list, copies.slice_mut(bytes)?)
        };
        if dataset.layout.resident == dataset.layout.batches() {
            let batch_of = |row: u64| row / batch_rows as u64;
            for some in own.chunk_by(|&row, &next| batch_of(row) == batch_of(next)) {
                let list = some.iter().map(|row| (row % batch_rows as u64) as u32).collect();
                copy(dataset.resident_block(batch_of(some[0]))?, list)?;
            }
        } else {
            for some in own.chunks(batch_rows) {
                dataset.gather(some.into())?;
                copy(dataset.next_gathered(some, false).await?, (0..some.len() as u32).collect())?;
            }
        }
        // Each row is zero on all ranks but its own.
        rows.ranks.sum_reals(rows.form.real(), &mut copies)?;
        Ok(copies)
    }
}
