//! A kernel that is ready to launch.

use std::fmt;
use std::sync::Arc;

use super::signature::Signature;
use super::{Arg, Kernel};
use crate::Result;
use crate::backend::KernelHandle;
use crate::error::ensure;
use crate::runtime::Runtime;

/// A [`Kernel`] compiled for one device, from [`Device::load`](crate::Device::load).
#[derive(Clone)]
pub struct LoadedKernel {
    runtime: Arc<Runtime>,
    handle: KernelHandle,
    name: String,
    variant: Option<usize>,
    /// `None` if no source gives the parameters for certain.
    signature: Option<Arc<Signature>>,
}

impl LoadedKernel {
    pub(crate) async fn load(runtime: &Arc<Runtime>, kernel: &Kernel) -> Result<Self> {
        runtime.check()?;
        let (source, variant) = kernel.source_for(&runtime.capabilities);
        let name = source.name.clone();
        ensure!(
            !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_'),
            "the kernel name {name:?} is not a C identifier"
        );
        let variant_text = variant.map(|_| source.text.clone());
        let signature =
            runtime.signatures.get(&name, kernel.portable_text(), variant_text, &runtime.capabilities);
        let known = runtime.kernels.lock().get(&source).copied();
        let handle = match known {
            Some(handle) => handle,
            None => {
                let handle = runtime.executor.compile(source.clone()).await?;
                *runtime.kernels.lock().entry(source).or_insert(handle)
            }
        };
        Ok(Self { runtime: runtime.clone(), handle, name, variant, signature })
    }

    /// Which of the kernel's variants this is, in the order that they were added. `None` is the portable source or
    /// the host function.
    pub fn variant(&self) -> Option<usize> {
        self.variant
    }

    #[inline]
    pub(crate) fn handle_on(&self, runtime: &Arc<Runtime>) -> Result<KernelHandle> {
        ensure!(Arc::ptr_eq(&self.runtime, runtime), "kernel `{}` was loaded on another device", self.name);
        Ok(self.handle)
    }

    #[inline]
    pub(crate) fn check_arguments(&self, args: &[Arg<'_>]) -> Result<()> {
        self.signature.as_ref().map_or(Ok(()), |signature| signature.check(&self.name, args))
    }
}

impl fmt::Debug for LoadedKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadedKernel").field("name", &self.name).field("variant", &self.variant).finish()
    }
}
