//! A kernel that is ready to launch.

use std::fmt;
use std::sync::Arc;

use wakeline_ir::{Program, Scalar};

use super::signature::{Signature, Signatures};
use super::{Arg, Kernel};
use crate::backend::{Capabilities, Dialect, KernelHandle};
use crate::error::ensure;
use crate::order::Runtime;
use crate::{Error, Result};

/// CUDA's limit on shared arrays of fixed size. It holds on every backend, so that code stays portable.
const MAX_STATIC_SHARED_BYTES: usize = 48 << 10;

/// A [`Kernel`] compiled for one device, from [`Device::load`](crate::Device::load).
#[derive(Clone)]
pub struct LoadedKernel {
    runtime: Arc<Runtime>,
    handle: KernelHandle,
    name: String,
    variant: Option<usize>,
    /// `None` if no source gives the parameters for certain.
    signature: Option<Arc<Signature>>,
    /// It comes from `#[kernel]`, which lays out its launches.
    is_typed: bool,
    /// The host has no function for it, and needs the grid to run its program.
    pub(crate) is_interpreted: bool,
    /// Its program, if a launch must pass a status word for that one's checks.
    pub(crate) checked: Option<Arc<Program>>,
}

impl LoadedKernel {
    pub(crate) async fn load(
        runtime: &Arc<Runtime>,
        signatures: &Signatures,
        kernel: &Kernel,
    ) -> Result<Self> {
        runtime.check()?;
        let (source, variant) = kernel.try_source_for(&runtime.capabilities)?;
        if let Some(program) = &source.program {
            check_fits(program, &runtime.capabilities)?;
        }
        let checked =
            source.program.clone().filter(|program| kernel.rust().is_some() && !program.checks.is_empty());
        let is_interpreted = source.host.is_none() && runtime.capabilities.dialect == Dialect::Host;
        let name = source.name.clone();
        ensure!(
            !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_'),
            "the kernel name {name:?} is not a C identifier"
        );
        let variant_text = variant.map(|_| source.text.clone());
        let read_signature =
            || signatures.get(&name, kernel.portable_text(), variant_text, &runtime.capabilities);
        let is_typed = kernel.rust().is_some();
        let signature = if is_typed { None } else { read_signature() };
        // Errors give the name that the user wrote, and not that of the entry point in the generated source.
        let written_name = source.program.as_ref().map_or(name, |program| program.name.to_string());
        let written_name = kernel.rust().map_or(written_name, |rust| rust.name.into());
        let known = runtime.kernels.lock().get(&source).copied();
        let handle = match known {
            Some(handle) => handle,
            None => {
                let handle = runtime.executor.compile(source.clone()).await?;
                *runtime.kernels.lock().entry(source).or_insert(handle)
            }
        };
        Ok(Self {
            runtime: runtime.clone(),
            handle,
            name: written_name,
            variant,
            signature,
            is_typed,
            is_interpreted,
            checked,
        })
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
        ensure!(
            !self.is_typed,
            "`{}` comes from `#[kernel]`, so only its own `launch` can launch it",
            self.name
        );
        self.signature.as_ref().map_or(Ok(()), |signature| signature.check(&self.name, args))
    }
}

/// A CPU keeps the variables of a whole group on one thread's stack, which must not overflow. The sum over all its arrays may be
/// more than this, since it counts copies that are never alive together.
const MAX_ARRAY_BYTES: usize = 512 << 10;
const MAX_TOTAL_ARRAY_BYTES: usize = 4 << 20;
/// Compilers keep smaller variables in registers, or let them share their space, so those do not count.
const MIN_ARRAY_BYTES: usize = 256;

/// Refuses a program that needs more than the device has.
fn check_fits(program: &Program, device: &Capabilities) -> Result<()> {
    let max_shared_bytes = MAX_STATIC_SHARED_BYTES.min(device.max_shared_bytes as usize);
    let sizes =
        program.variables.iter().map(|variable| variable.ty.size()).filter(|&size| size >= MIN_ARRAY_BYTES);
    let arrays = sizes.map(|size| size.saturating_mul(program.max_group_size.unwrap_or(1) as usize));
    let largest = arrays.clone().max().unwrap_or(0);
    let total = arrays.fold(0, usize::saturating_add);
    let shortfall = if !device.has_f64() && program.uses(Scalar::F64) {
        "`f64`, which this device lacks".into()
    } else if program.shared_bytes() > max_shared_bytes {
        format!("{} bytes of shared memory, and the limit is {max_shared_bytes}", program.shared_bytes())
    } else if largest > MAX_ARRAY_BYTES {
        format!(
            "{largest} bytes for a local array in each group, and the limit is {MAX_ARRAY_BYTES}: use a buffer"
        )
    } else if total > MAX_TOTAL_ARRAY_BYTES {
        format!(
            "{total} bytes for the local arrays of each group, and the limit is {MAX_TOTAL_ARRAY_BYTES}: use a buffer"
        )
    } else {
        return Ok(());
    };
    Err(Error::Unsupported(format!("kernel `{}` needs {shortfall}", program.name)))
}

impl fmt::Debug for LoadedKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadedKernel").field("name", &self.name).field("variant", &self.variant).finish()
    }
}
