//! The Rust kernels that a device has loaded.

use std::any::TypeId;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Kernel, LoadedKernel, RustKernel, Signatures};
use crate::Result;
use crate::order::Runtime;

/// Kernels by their Rust form and the address of their host function. Loading one again then prints no source, which matters to a
/// set-up that loads each kernel where it needs it.
#[derive(Default)]
pub(crate) struct KnownKernels {
    loaded: Mutex<HashMap<(Arc<RustKernel>, usize), LoadedKernel>>,
    /// The functions that a [`Preload`](crate::Preload) has run.
    preloads: Mutex<HashSet<TypeId>>,
}

impl KnownKernels {
    /// Whether it has not seen this function before.
    pub(crate) fn note_preload(&self, function: TypeId) -> bool {
        self.preloads.lock().insert(function)
    }

    pub(crate) async fn load(
        &self,
        runtime: &Arc<Runtime>,
        signatures: &Signatures,
        kernel: &Kernel,
    ) -> Result<LoadedKernel> {
        let Some(key) = kernel.rust().cloned().zip(kernel.plain_host_address()) else {
            return LoadedKernel::load(runtime, signatures, kernel).await;
        };
        runtime.check()?;
        if let Some(known) = self.loaded.lock().get(&key) {
            return Ok(known.clone());
        }
        let loaded = LoadedKernel::load(runtime, signatures, kernel).await?;
        self.loaded.lock().insert(key, loaded.clone());
        Ok(loaded)
    }
}
