//! Loads kernels on a device.

use futures::future::{join, join_all};

use super::Device;
use crate::backend::{DeviceKind, Dialect};
use crate::host::unblock;
use crate::{Kernel, LoadedKernel, Result};

/// A kernel's faster form for the usual launch, and the positions of the slices that must have an element for every item there.
pub(crate) type UsualForm = (LoadedKernel, Vec<usize>);

impl Device {
    /// Compiles the form of `kernel` that suits this device best, or finds it compiled.
    pub async fn load(&self, kernel: &Kernel) -> Result<LoadedKernel> {
        self.0.kernels.load(self.runtime(), &self.0.signatures, kernel).await
    }

    /// Makes later loads of some kernels quick. Each function gives a list of them, and gets a thread of its own.
    ///
    /// A load takes a millisecond or two even with a full cache, so join this with work that loads dozens, one after another. It does
    /// nothing unless the device is a GPU, or for a list that it has had. A kernel that fails is left to its later load.
    ///
    /// ```
    /// use wakeline_core::lang::{Item, kernel};
    ///
    /// #[kernel]
    /// fn double(_: Item, #[each] x: &mut f32) {
    ///     *x *= 2.0;
    /// }
    ///
    /// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
    /// # let device = wakeline_reference::open()?;
    /// device.preload(&[|| Ok(vec![double::definition()?])]).await;
    /// let double = double::load(&device).await?;
    /// # Ok(()) }) }
    /// ```
    pub async fn preload(&self, lists: &[fn() -> Result<Vec<Kernel>>]) {
        let new_lists = lists.iter().filter(|&&list| self.is_gpu() && self.0.kernels.note_list(list));
        let loads = new_lists.map(|&list| {
            let device = self.clone();
            unblock(move || {
                for kernel in list()? {
                    let _reported_later = pollster::block_on(device.load_forms(&kernel));
                }
                Ok(())
            })
        });
        let _reported_later = join_all(loads).await;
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
    fn is_gpu(&self) -> bool {
        self.info().kind == DeviceKind::Gpu && self.info().capabilities.dialect != Dialect::Host
    }
}
