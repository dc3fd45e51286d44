//! The order of a device's work.
//!
//! All [`Work`] enters through [`Runtime::submit`], which gives it a [`Node`], and asks each buffer's [`tracker`] what it must follow.
//! If the backend can wait for all of that, the submitter issues an operation to its [`Timeline`] at once. If not, the work is *held*,
//! as a task of the device's thread. While somebody waits on a timeline, its [`progress`] task awaits the backend's events, and
//! finishes the nodes.

mod alarm;
mod allocation;
mod arena;
mod backlog;
mod counters;
mod description;
mod exported;
mod failure;
mod frozen;
mod held;
pub(crate) mod joint_depth;
mod lane;
mod lanes;
mod marker;
mod node;
mod observer;
mod operation;
mod pending_checks;
mod pool;
mod progress;
mod scope;
mod signal;
mod stamp;
mod status;
mod storage;
mod submit;
mod timeline;
mod tracker;
mod untracked;
mod waiter;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use qcell::{QCellOwner, QCellOwnerID};

use crate::backend::{Capabilities, Executor, KernelHandle, KernelSource};
use crate::host::{Host, Placement, exit, sync};
use crate::{Error, Result};
pub(crate) use alarm::Alarm;
use alarm::Alarms;
pub(crate) use allocation::Allocation;
pub(crate) use backlog::{Backlog, Overrun};
pub use counters::Counters;
use counters::Counts;
pub(crate) use exported::Mappings;
pub(crate) use failure::Failure;
pub(crate) use frozen::FrozenSpan;
pub(crate) use held::Held;
pub(crate) use lane::{Lane, LaneRole};
use lanes::Lanes;
pub(crate) use node::{Node, Reached, WorkKind};
pub(crate) use observer::{IssueObserver, Issued, SubmitObserver};
use observer::{IssueObserverSlot, SubmitObservers};
pub(crate) use operation::{Operation, Tally, TransferDirection};
use pool::Pool;
pub(crate) use scope::Scope;
pub(crate) use signal::Stage;
pub(crate) use stamp::{Stamp, seconds_between};
use status::Status;
pub(crate) use storage::{OwnedSpan, Span, Storage};
pub(crate) use submit::{Body, Order, Use, Work};
pub(crate) use timeline::Mark;
use timeline::Timeline;
pub(crate) use tracker::Dependencies;
pub(crate) use waiter::Waiter;

/// All that the queues, buffers and work of one device share. It ends when the last of them does.
pub(crate) struct Runtime {
    pub(crate) executor: Arc<dyn Executor>,
    pub(crate) capabilities: Capabilities,
    pub(crate) counts: Counts,
    pub(crate) kernels: Mutex<HashMap<KernelSource, KernelHandle>>,
    /// Declared after `executor`, so that the device's thread has the last reference to that.
    pub(crate) host: Arc<dyn Host>,
    /// What [`Host::takes_turns`] says.
    pub(crate) takes_turns: bool,
    pub(crate) order: Mutex<Order>,
    pub(crate) issue_observer: IssueObserverSlot,
    pub(crate) alarms: Alarms,
    /// See [`Device::set_peer_access`](crate::Device::set_peer_access). It orders nothing.
    pub(crate) allows_peer_access: AtomicBool,
    order_id: QCellOwnerID,
    pool: Pool,
    /// The pages of status words that no queue has now.
    status_pages: Mutex<Vec<status::Page>>,
    queues: AtomicU64,
    lanes: Lanes,
    fault: OnceLock<Box<Failure>>,
    /// It is done once there is a fault.
    faulted: Arc<Node>,
}

impl Runtime {
    pub(crate) fn new(executor: Arc<dyn Executor>, host: Arc<dyn Host>) -> Arc<Self> {
        let info = executor.info();
        exit::install(info.backend);
        let key = QCellOwner::new();
        let runtime = Arc::new(Self {
            capabilities: info.capabilities.clone(),
            takes_turns: host.takes_turns(),
            host,
            order_id: key.id(),
            order: Mutex::new(Order {
                key,
                frozen: Default::default(),
                observers: SubmitObservers::default(),
            }),
            issue_observer: IssueObserverSlot::default(),
            alarms: Alarms::default(),
            allows_peer_access: AtomicBool::new(true),
            queues: AtomicU64::new(0),
            executor,
            counts: Counts::default(),
            kernels: Mutex::default(),
            pool: Pool::default(),
            status_pages: Mutex::default(),
            lanes: Lanes::default(),
            fault: OnceLock::new(),
            faulted: Node::external(WorkKind::Other),
        });
        // Other backends cannot free on just any thread: a driver may wait for the device, and the simulator for its turn.
        if runtime.has_plain_host_memory() {
            wakeline_host_memory::register_cache(Arc::<Self>::downgrade(&runtime));
        }
        runtime
    }

    pub(crate) fn spawn(&self, placement: Placement, task: impl Future<Output = ()> + Send + 'static) {
        self.host.spawn(Box::pin(task), placement);
    }

    /// Where to start held work that should not delay the caller's next launch. On an eager backend it could not run beside that.
    pub(crate) fn beside_caller(&self) -> Placement {
        if self.capabilities.events { Placement::Background } else { Placement::Inline }
    }

    pub(crate) fn allows_peer_access(&self) -> bool {
        self.allows_peer_access.load(Ordering::Relaxed)
    }

    /// Fails if the device has faulted.
    #[inline(always)]
    pub(crate) fn check(&self) -> Result<()> {
        #[cold]
        fn failed(fault: &Failure) -> Result<()> {
            Err(fault.error().clone())
        }
        self.fault.get().map_or(Ok(()), |fault| failed(fault))
    }

    #[inline]
    pub(crate) fn health(&self) -> Result<(), Box<Failure>> {
        #[cold]
        fn failed(fault: &Failure) -> Result<(), Box<Failure>> {
            Err(Box::new(fault.clone()))
        }
        self.fault.get().map_or(Ok(()), |fault| failed(fault))
    }

    /// Resolves once there is a fault.
    pub(crate) fn faulted(&self) -> Reached {
        self.faulted.reached(Stage::Done)
    }

    /// Marks the device as faulted. The first cause is the one that stays.
    pub(crate) fn set_fault(&self, error: Error) {
        self.fault.get_or_init(|| {
            let fault = match error {
                Error::DeviceFault(_) => error,
                other => Error::DeviceFault(other.to_string()),
            };
            Failure::noted(fault.clone(), fault, &Scope::of_device(self))
        });
        self.faulted.finish(Ok(()));
    }
}

impl Drop for Runtime {
    /// Freeing memory and closing a driver can block, and the last owner may be a future or the engine. So the
    /// device's own thread does both. It drops the executor as it ends, which is after `host` is dropped.
    fn drop(&mut self) {
        if self.fault.get().is_some() {
            // Closing the driver could wait for work that never ends, or free memory that it still uses.
            std::mem::forget((self.executor.clone(), std::mem::take(self.status_pages.get_mut())));
        } else {
            let executor = self.executor.clone();
            let pool = std::mem::take(&mut self.pool);
            let pages = std::mem::take(self.status_pages.get_mut());
            self.spawn(Placement::Urgent, async move {
                pool.release_all(&*executor);
                for page in pages {
                    page.free(&*executor);
                }
            });
        }
    }
}
