//! Loads kernels on a device.

use futures::future::{BoxFuture, join};

use super::Device;
use crate::backend::{DeviceKind, Dialect};
use crate::{Kernel, LoadedKernel, Result};

/// A kernel's faster form for the usual launch, and the positions of the slices that must have an element for every item there.
pub(crate) type UsualForm = (LoadedKernel, Vec<usize>);

impl Device {
    /// Compiles the form of `kernel` that suits this device best, or finds it compiled.
    pub async fn load(&self, kernel: &Kernel) -> Result<LoadedKernel> {
        self.load_boxed(kernel).await
    }

    /// An `async fn` is compiled again in each crate that awaits it, and a boxed one only here.
    fn load_boxed<'a>(&'a self, kernel: &'a Kernel) -> BoxFuture<'a, Result<LoadedKernel>> {
        Box::pin(self.0.kernels.load(self.runtime(), &self.0.signatures, kernel))
    }

    /// Loads a kernel, and side by side with that its usual form, if it gains from one.
    pub(crate) async fn load_forms(&self, kernel: &Kernel) -> Result<(LoadedKernel, Option<UsualForm>)> {
        let load_usual = async {
            if self.is_gpu()
                && let Some((form, covering)) = kernel.usual_form(&self.info().capabilities)?
            {
                return Ok(Some((self.load(&form).await?, covering)));
            }
            Ok(None)
        };
        let (general, usual): (_, Result<_>) = join(self.load(kernel), load_usual).await;
        Ok((general?, usual?))
    }

    /// Whether it is a GPU that compiles its kernels, as a simulated one does not.
    pub(super) fn is_gpu(&self) -> bool {
        self.info().kind == DeviceKind::Gpu && self.info().capabilities.dialect != Dialect::Host
    }
}
