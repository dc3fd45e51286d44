//! The private machinery behind a device.
//!
//! A submission makes a [`Node`], and asks each buffer's [`tracker`] what it must follow. If the backend can
//! wait for all of that, the submitter issues the work to a [`Timeline`] at once. If not, the work becomes a task
//! of the device's [`issuer`] thread. The process's [`engine`] polls timelines that somebody waits on, and
//! finishes their nodes.

mod alarm;
mod backlog;
mod doubts;
pub(crate) mod engine;
pub(crate) mod exit;
mod failure;
mod held;
mod inbox;
pub(crate) mod inner;
mod issuer;
mod lane;
mod lanes;
mod node;
mod operation;
mod order;
mod pool;
pub(crate) mod pump;
mod scope;
mod signal;
mod stamp;
mod status;
mod sync;
mod timeline;
mod tracker;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use qcell::{QCellOwner, QCellOwnerID};

use crate::backend::{Access, Capabilities, Executor, KernelHandle, KernelSource, Scheduler};
use crate::counters::Counts;
use crate::kernel::Signatures;
use crate::recording::Recorders;
use crate::trace::TracerSlot;
use crate::{Error, Result};
pub(crate) use alarm::Alarm;
use alarm::Alarms;
pub(crate) use backlog::{Backlog, Overrun};
pub(crate) use failure::Failure;
pub(crate) use held::Held;
use issuer::Issuer;
pub(crate) use lane::{Lane, Role};
use lanes::Lanes;
pub(crate) use node::{Kind, Node, Reached};
pub(crate) use operation::Operation;
pub(crate) use order::{Entry, Order};
pub(crate) use pool::Allocation;
use pool::Pool;
pub(crate) use scope::Scope;
pub(crate) use signal::Stage;
pub(crate) use stamp::{Stamp, seconds_between};
use status::Status;
pub(crate) use timeline::Mark;
use timeline::Timeline;
pub(crate) use tracker::{Dependencies, OwnedSpan, Span, Storage};

/// All that the queues, buffers and work of one device share. It ends when the last of them does.
pub(crate) struct Runtime {
    pub(crate) executor: Arc<dyn Executor>,
    pub(crate) capabilities: Capabilities,
    pub(crate) counts: Counts,
    pub(crate) kernels: Mutex<HashMap<KernelSource, KernelHandle>>,
    pub(crate) signatures: Signatures,
    /// Declared after `executor`, so that the thread's reference to the executor is the last.
    pub(crate) issuer: Issuer,
    pub(crate) scheduler: Option<Scheduler>,
    pub(crate) order: Mutex<Order>,
    pub(crate) tracer: TracerSlot,
    pub(crate) alarms: Alarms,
    /// See [`Device::set_peer_access`](crate::Device::set_peer_access). It orders nothing.
    pub(crate) allows_peer_access: AtomicBool,
    order_id: QCellOwnerID,
    pool: Pool,
    /// Those that no queue has now.
    status_pages: Mutex<Vec<status::Page>>,
    queues: AtomicU64,
    lanes: Lanes,
    fault: OnceLock<Box<Failure>>,
}

impl Runtime {
    pub(crate) fn new(executor: Arc<dyn Executor>) -> Result<Arc<Self>> {
        let info = executor.info();
        exit::install(info.backend);
        engine::start()?;
        let key = QCellOwner::new();
        Ok(Arc::new(Self {
            capabilities: info.capabilities.clone(),
            issuer: Issuer::start(executor.clone())?,
            scheduler: executor.scheduler().cloned(),
            order_id: key.id(),
            order: Mutex::new(Order { key, recorders: Recorders::default() }),
            tracer: TracerSlot::default(),
            alarms: Alarms::default(),
            allows_peer_access: AtomicBool::new(true),
            queues: AtomicU64::new(0),
            executor,
            counts: Counts::default(),
            kernels: Mutex::default(),
            signatures: Signatures::default(),
            pool: Pool::default(),
            status_pages: Mutex::default(),
            lanes: Lanes::default(),
            fault: OnceLock::new(),
        }))
    }

    pub(crate) fn allows_peer_access(&self) -> bool {
        self.allows_peer_access.load(Ordering::Relaxed)
    }

    /// Fails if the device has faulted.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.health().map_err(|fault| fault.error().clone())
    }

    #[inline]
    pub(crate) fn health(&self) -> Result<(), Box<Failure>> {
        #[cold]
        fn failed(fault: &Failure) -> Result<(), Box<Failure>> {
            Err(Box::new(fault.clone()))
        }
        self.fault.get().map_or(Ok(()), |fault| failed(fault))
    }

    /// Marks the device as faulted. The first cause is the one that stays.
    fn set_fault(&self, error: Error) {
        self.fault.get_or_init(|| {
            let fault = match error {
                Error::DeviceFault(_) => error,
                other => Error::DeviceFault(other.to_string()),
            };
            Failure::noted(fault.clone(), fault, &Scope::of_device(self))
        });
    }
}

impl Drop for Runtime {
    /// Freeing memory and closing a driver can block, and the last owner may be a future or the engine. So the
    /// device's own thread does both. It drops the executor as it ends, which is after `issuer` is dropped.
    fn drop(&mut self) {
        if self.fault.get().is_some() {
            // Closing the driver could wait for work that never ends, or free memory that it still uses.
            std::mem::forget((self.executor.clone(), std::mem::take(self.status_pages.get_mut())));
        } else {
            let (executor, pool) = (self.executor.clone(), std::mem::take(&mut self.pool));
            let pages = std::mem::take(self.status_pages.get_mut());
            self.issuer.defer(async move {
                pool.release_all(&*executor);
                for page in pages {
                    page.free(&*executor);
                }
            });
        }
    }
}
