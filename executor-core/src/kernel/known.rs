//! The Rust kernels that a device has loaded.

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
    /// The addresses of the functions that [`Device::preload`](crate::Device::preload) has had.
    lists: Mutex<HashSet<usize>>,
}

impl KnownKernels {
    /// Whether it has not seen this list before.
    pub(crate) fn note_list(&self, list: fn() -> Result<Vec<Kernel>>) -> bool {
        self.lists.lock().insert(list as usize)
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
