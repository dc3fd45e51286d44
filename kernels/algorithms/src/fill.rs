//! Fills buffers.

use wakeline_core::lang::*;
use wakeline_core::{Completion, Device, Element, Output, Queue, Result, ViewMut};

#[kernel]
fn fill<T: Value + Element>(_: Item, value: T, #[each] out: &mut T) {
    *out = value;
}

#[kernel]
fn iota<T: Number>(item: Item, start: T, step: T, #[each] out: &mut T) {
    *out = start + step * item.index().cast();
}

/// Sets every element to one value.
///
/// ```
/// use wakeline_algorithms::Fill;
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let mut x = device.alloc(3)?;
///
/// let fill = Fill::load(&device).await?;
/// fill.run(&queue, 7u32, &mut x)?;
///
/// assert_eq!(*queue.download(&x)?.await?, [7, 7, 7]);
/// # Ok(()) }) }
/// ```
#[derive(Clone, Debug)]
pub struct Fill<T: Value + Element>(fill<T>);

impl<T: Value + Element> Fill<T> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        fill::load(device).await.map(Self)
    }

    /// Sets all of `out` to `value`.
    pub fn run<'a>(&self, queue: &Queue, value: T, out: impl Into<ViewMut<'a, T>>) -> Result<Completion> {
        self.0.launch(queue, value, Output::overwrite(out))
    }
}

/// Counts.
///
/// ```
/// use wakeline_algorithms::Iota;
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let mut x = device.alloc(3)?;
///
/// let iota = Iota::load(&device).await?;
/// iota.run(&queue, 10u32, 5, &mut x)?;
///
/// assert_eq!(*queue.download(&x)?.await?, [10, 15, 20]);
/// # Ok(()) }) }
/// ```
#[derive(Clone, Debug)]
pub struct Iota<T: Number>(iota<T>);

impl<T: Number> Iota<T> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        iota::load(device).await.map(Self)
    }

    /// Sets `out[i]` to `start + step * i`, computed in `T`.
    pub fn run<'a>(
        &self,
        queue: &Queue,
        start: T,
        step: T,
        out: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        self.0.launch(queue, start, step, Output::overwrite(out))
    }
}
