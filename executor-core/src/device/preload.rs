//! Loads kernels ahead of their use, side by side.

use std::any::TypeId;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::{BoxFuture, LocalBoxFuture, join_all};

use super::Device;
use crate::host::start_polling;
use crate::{Kernel, Result};

/// Loads that run in the background, so that later loads of the same kernels are quick. It resolves when all have ended.
///
/// A GPU's compiler takes a tenth of a second or more for a kernel, and even a cached one takes a millisecond or two to load. A set-up
/// that loads each kernel where it needs it would wait for them in turn. Name them here first, and await this when the set-up ends:
/// a driver may hold up other work while it loads a kernel.
///
/// A load of a kernel that is still compiling waits for it through the [disk cache](crate::backend::compile_cached), and with no cache compiles it again.
///
/// It does nothing unless the device is a GPU. A load that fails here is left to fail again where its kernel is needed.
///
/// ```
/// use wakeline_core::lang::{Item, kernel};
///
/// #[kernel]
/// fn double(_: Item, #[each] x: &mut f32) {
///     *x *= 2.0;
/// }
///
/// #[kernel]
/// fn halve(_: Item, #[each] x: &mut f32) {
///     *x /= 2.0;
/// }
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// let preload = device.preload().with(double::load).with(halve::load);
/// let double = double::load(&device).await?;
/// let halve = halve::load(&device).await?; // It has been compiling meanwhile.
/// preload.await;
/// # Ok(()) }) }
/// ```
#[must_use = "the loads go on, but should end before the set-up does"]
pub struct Preload {
    device: Device,
    running: Vec<BoxFuture<'static, Result<()>>>,
}

impl Device {
    /// Starts an empty [`Preload`].
    pub fn preload(&self) -> Preload {
        Preload { device: self.clone(), running: Vec::new() }
    }
}

impl Preload {
    /// Runs the `load` of a kernel or an algorithm on a thread of its own, and drops what it returns.
    /// A function that captures nothing runs only once for a device, and only the first `Preload` that names it waits for it.
    pub fn with<T, F: AsyncFnOnce(&Device) -> Result<T> + Send + 'static>(self, load: F) -> Self {
        self.start(
            identity_of::<F>(),
            Box::new(|device| Box::pin(async move { load(&device).await.map(drop) })),
        )
    }

    /// The same for a function that lists kernels, which it then loads side by side.
    pub fn with_kernels<F: FnOnce() -> Result<Vec<Kernel>> + Send + 'static>(self, list: F) -> Self {
        self.start(
            identity_of::<F>(),
            Box::new(|device| Box::pin(async move { load_all(&device, &list()?).await })),
        )
    }

    fn start(mut self, identity: Option<TypeId>, load: Load) -> Self {
        let known = &self.device.0.kernels;
        if self.device.is_gpu() && identity.is_none_or(|identity| known.note_preload(identity)) {
            let device = self.device.clone();
            self.running.push(start_polling(move || load(device)).boxed());
        }
        self
    }
}

type Load = Box<dyn FnOnce(Device) -> LocalBoxFuture<'static, Result<()>> + Send>;

/// The type of a function tells what it loads only if it captures nothing.
fn identity_of<F: 'static>() -> Option<TypeId> {
    (size_of::<F>() == 0).then(TypeId::of::<F>)
}

async fn load_all(device: &Device, kernels: &[Kernel]) -> Result<()> {
    let loads = join_all(kernels.iter().map(|kernel| device.load_forms(kernel)));
    loads.await.into_iter().try_for_each(|loaded| loaded.map(drop))
}

impl Future for Preload {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.running.retain_mut(|load| load.poll_unpin(context).is_pending());
        if self.running.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl fmt::Debug for Preload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Preload").field("running", &self.running.len()).finish()
    }
}
