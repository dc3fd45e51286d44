//! Writes or adds elements at listed places.

use wakeline_core::lang::*;
use wakeline_core::{Completion, Device, Element, Queue, Result, View, ViewMut};

use crate::Counted;
use crate::counted::counted_len;
use crate::scratch::Nothing;

#[kernel]
fn scatter<T: Value + Element, I: Integer>(
    item: Item,
    limit: &[u32],
    #[each] values: &T,
    #[each] indices: &I,
    out: &[Relaxed<T>],
) {
    if item.index() < counted_len(usize::MAX, limit) {
        out[(*indices).cast::<usize>()].store(*values);
    }
}

#[kernel]
fn scatter_add<T: AtomicNumber, I: Integer>(
    item: Item,
    limit: &[u32],
    #[each] values: &T,
    #[each] indices: &I,
    out: &[Atomic<T>],
) {
    if item.index() < counted_len(usize::MAX, limit) {
        out[(*indices).cast::<usize>()].fetch_add(*values);
    }
}

/// Writes elements at listed places.
///
/// ```
/// use wakeline_algorithms::Scatter;
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let values = queue.upload_new(vec![7u32, 8])?;
/// let indices = queue.upload_new(vec![2u32, 0])?;
/// let mut out = device.alloc(3)?;
///
/// let scatter = Scatter::load(&device).await?;
/// scatter.run(&queue, &values, &indices, &mut out)?;
///
/// assert_eq!(*queue.download(&out)?.await?, [8, 0, 7]);
/// # Ok(()) }) }
/// ```
pub struct Scatter<T: Value + Element, I: Integer>(scatter<T, I>, Nothing);

impl<T: Value + Element, I: Integer> Scatter<T, I> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        Ok(Self(scatter::load(device).await?, Nothing::new(device)?))
    }

    /// Sets `out[indices[i]]` to `values[i]`. Where an index repeats, the values race as [`Relaxed`] says.
    pub fn run<'a>(
        &self,
        queue: &Queue,
        values: impl Into<View<'a, T>>,
        indices: impl Into<Counted<'a, View<'a, I>>>,
        out: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        let indices = indices.into();
        self.0.launch(queue, indices.limit(&self.1)?, values.into(), indices.view, out.into())
    }
}

/// Adds elements at listed places.
///
/// ```
/// use wakeline_algorithms::ScatterAdd;
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let values = queue.upload_new(vec![1u32, 2, 4])?;
/// let indices = queue.upload_new(vec![1u32, 0, 1])?;
/// let mut sums = device.alloc(2)?;
///
/// let scatter = ScatterAdd::load(&device).await?;
/// scatter.run(&queue, &values, &indices, &mut sums)?;
///
/// assert_eq!(*queue.download(&sums)?.await?, [2, 5]);
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct ScatterAdd<T: AtomicNumber, I: Integer>(scatter_add<T, I>, Nothing);

impl<T: AtomicNumber, I: Integer> ScatterAdd<T, I> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        Ok(Self(scatter_add::load(device).await?, Nothing::new(device)?))
    }

    /// Adds `values[i]` to `out[indices[i]]`. Floats are added in no particular order, as [`Atomic`] says.
    pub fn run<'a>(
        &self,
        queue: &Queue,
        values: impl Into<View<'a, T>>,
        indices: impl Into<Counted<'a, View<'a, I>>>,
        out: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        let indices = indices.into();
        self.0.launch(queue, indices.limit(&self.1)?, values.into(), indices.view, out.into())
    }
}

crate::opaque_debug!(Scatter[T: Value + Element, I: Integer][T, I]);
