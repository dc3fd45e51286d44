//! Messages between ranks, ordered like any other work.
//!
//! A *job* runs one function on every rank, each with a [`Communicator`]. Ranks are threads of this process
//! ([`InProcess`]) or, with the `mpi` feature, processes of an MPI launcher (`Mpi`).
//!
//! ```
//! use wakeline_core::comm::{InProcess, ReduceOp};
//!
//! # fn main() -> wakeline_core::Result<()> {
//! let devices = vec![wakeline_reference::open()?, wakeline_reference::open()?];
//! let sums = InProcess::new().run(devices, async |comm| {
//!     let queue = comm.device().queue()?;
//!     let mut x = queue.upload_new(vec![10 + comm.rank() as u32])?;
//!     comm.allreduce(ReduceOp::Sum, &mut x)?; // follows the upload, and the download follows it
//!     Ok::<_, wakeline_core::Error>(queue.download(&x)?.await?[0])
//! })?;
//! assert_eq!(sums, [21, 21]);
//! # Ok(()) }
//! ```
//!
//! # The end of a job
//!
//! A rank ends when its function has returned and its work has ended, awaited or not. Its work is its messages, its tasks,
//! and what is submitted while it runs to its own device, or to one on which it has made a queue or a host task. If none of
//! that ends for as long as the timeout, as behind a [`Gate`](crate::Gate) that stays closed, the job fails and names it. A host
//! task that is running may take as long as it needs.
//!
//! The job also fails if work failed *unseen*: no future reported that failure, whether its own, that of work which read
//! its output, or its queue's [`event`](crate::Queue::event). The error names the task or the kernel. Work whose result
//! may never be needed belongs on a [speculative](crate::Queue::speculative) queue.
//!
//! A rank that fails still lets its host tasks finish, except those that wait for something that is not running.

mod agreement;
mod background;
mod call_log;
mod channel;
mod collectives;
mod communicator;
mod direct;
mod exchange;
mod in_process;
mod job;
mod joint_recording;
mod mailbox;
mod meeting;
#[cfg(feature = "mpi")]
mod mpi;
mod peer_proof;
mod post;
mod reduce;
mod segment;
mod shared_file;
mod topology;
mod traces;
mod transport;
mod values;
mod window;
mod wire_result;

#[cfg(feature = "mpi")]
pub use self::mpi::Mpi;
pub use communicator::Communicator;
pub use exchange::Exchange;
pub use in_process::InProcess;
pub use job::{DEFAULT_TIMEOUT, check_unseen_failures};
pub use joint_recording::{Allreduce, JointRecorder, JointRecording, joint_kernels};
pub use meeting::{Joint, Meeting, Round, Subject};
pub use reduce::{ReduceOp, Reducible};
pub use topology::Topology;
pub use transport::{Message, Transfer, Transport};
pub use window::Window;
