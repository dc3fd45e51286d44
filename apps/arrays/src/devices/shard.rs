//! One device of a set, with its queues, kernels and memory.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use wakeline_core::{Device, Dialect, Error, LoadedKernel, Queue, Result};

use crate::dtype::Rules;
use crate::storage::{Budget, Resident};
use crate::{DType, fft, fused};

/// Before a step takes this much from the pool, it waits for earlier work, which may give some back.
const MIN_AWAITED_BYTES: usize = 16 << 20;

pub(crate) struct Shard {
    pub(crate) queue: Arc<Queue>,
    /// For results on their way out of a slot.
    pub(crate) outbound: Queue,
    /// For halos on their way in. A step waits for those, so they must not queue behind other shards' long kernels.
    pub(crate) halos: Queue,
    pub(crate) budget: Arc<Budget>,
    pub(crate) generated: Mutex<HashMap<fused::Key, LoadedKernel>>,
    fixed: Mutex<HashMap<TypeId, Box<dyn Any + Send>>>,
    pub(crate) transforms: fft::Plans,
    #[cfg(feature = "cuda")]
    pub(crate) cublas: crate::cuda::Cublas,
    #[cfg(feature = "cuda")]
    pub(crate) cufft: crate::cuda::Cufft,
    /// A failure that a wait for memory has taken from the queues, and that [`finish`](Self::finish) has yet to report.
    unreported: Mutex<Option<Error>>,
    pub(crate) received: Count,
    pub(crate) uploaded: Count,
    pub(crate) downloaded: Count,
}

#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    pub(crate) fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Shard {
    pub(super) fn new(device: &Device) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            queue: Arc::new(device.queue()?.named("arrays")),
            outbound: device.queue()?.named("results"),
            halos: device.side_queue()?.named("halos"),
            budget: Budget::new(device),
            generated: Mutex::default(),
            fixed: Mutex::default(),
            transforms: fft::Plans::default(),
            #[cfg(feature = "cuda")]
            cublas: crate::cuda::Cublas::default(),
            #[cfg(feature = "cuda")]
            cufft: crate::cuda::Cufft::default(),
            unreported: Mutex::default(),
            received: Count::default(),
            uploaded: Count::default(),
            downloaded: Count::default(),
        }))
    }

    pub(crate) fn device(&self) -> &Device {
        self.queue.device()
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.device().info().capabilities.dialect
    }

    pub(super) fn max_kernel_buffers(&self) -> usize {
        self.device().info().capabilities.max_kernel_buffers as usize
    }

    pub(crate) fn check_computes(&self, dtype: DType) -> Result<()> {
        let info = self.device().info();
        if dtype.real() == DType::F64 && !info.capabilities.has_f64() {
            return Err(Error::Unsupported(format!("{} cannot compute in {dtype}", info.name)));
        }
        Ok(())
    }

    /// The shard's kernel of type `K`. Only the first call awaits `load`.
    pub(crate) async fn kernel<K: Any + Clone + Send>(
        &self,
        load: impl Future<Output = Result<K>> + Send,
    ) -> Result<K> {
        if let Some(kernel) =
            self.fixed.lock().get(&TypeId::of::<K>()).and_then(|kernel| kernel.downcast_ref())
        {
            return Ok(K::clone(kernel));
        }
        // Boxed, the load is not inlined into each caller and optimized again there.
        let kernel = load.boxed().await?;
        self.fixed.lock().insert(TypeId::of::<K>(), Box::new(kernel.clone()));
        Ok(kernel)
    }

    /// The same for an algorithm, whose runs need it to themselves. It holds a little memory, so under a budget it is not kept.
    pub(crate) async fn algorithm<A: Any + Send>(
        &self,
        load: impl Future<Output = Result<A>> + Send,
    ) -> Result<Arc<Mutex<A>>> {
        let load = load.boxed().map_ok(|algorithm| Arc::new(Mutex::new(algorithm)));
        if self.budget.working_bytes().is_some() { load.await } else { self.kernel(load).await }
    }

    /// Memory with anything in it, which counts against the budget.
    ///
    /// # Safety
    ///
    /// No work reads a byte before other work has written it.
    pub(crate) unsafe fn scratch(&self, bytes: usize) -> Result<Resident> {
        // SAFETY: the caller makes the same promise.
        Ok(self.budget.count(unsafe { self.queue.alloc_uninit(bytes) }?))
    }

    /// Waits for all that has been submitted, and fails if any of it has since the last call.
    pub(crate) async fn finish(&self) -> Result<()> {
        let latest = self.drain().await;
        self.unreported.lock().take().map_or(latest, Err)
    }

    async fn drain(&self) -> Result<()> {
        self.queue.event()?.and(self.outbound.event()?).and(self.halos.event()?).await
    }

    /// Bounds the memory of a loop that runs ahead of the device, before a step takes this much from the pool.
    pub(crate) async fn pace(&self, bytes: usize) -> Result<()> {
        // An earlier step's failure is not this one's.
        if bytes >= MIN_AWAITED_BYTES
            && let Err(failure) = self.drain().await
        {
            self.unreported.lock().get_or_insert(failure);
        }
        self.queue.ready().await
    }

    /// Under a budget, waits for the kernels so far, so that the pool has their scratch memory back.
    pub(crate) async fn free_scratch(&self) -> Result<()> {
        if self.budget.working_bytes().is_some() { self.queue.event()?.await } else { Ok(()) }
    }

    /// Ends a step. Under a budget it waits, since the pool cannot wait for memory that held work has, and the next step needs it.
    pub(crate) async fn settle(&self) -> Result<()> {
        if self.budget.working_bytes().is_some() { self.drain().await } else { Ok(()) }
    }
}

#[cfg(feature = "cuda")]
impl Drop for Shard {
    fn drop(&mut self) {
        self.cublas.close(&self.queue);
    }
}
