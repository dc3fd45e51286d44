//! Collectives by NCCL, as native operations.
//!
//! NCCL rounds small floats at every hop and averages in its own way, so those reductions are widened first and finished
//! afterwards, as across nodes.

mod library;
mod turn;

use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

use bytemuck::Zeroable;
use library::{Library, UniqueId};
use parking_lot::RwLock;
use wakeline_core::comm::{Communicator, ReduceOp};
use wakeline_core::{Arg, Completion, Error, Queue, Result, View, ViewMut};

use crate::combine::Combiner;
use crate::data::{Data, origins};
use crate::messages::Pending;
use crate::number::NumberType;
use crate::plan::{Plan, RankSet};
use crate::scratch::Scratch;

/// Fails if the library is not there.
pub(crate) fn check() -> Result<()> {
    Library::get().map(drop)
}

#[derive(Default)]
pub(crate) struct Nccl {
    /// Made by the first call, since that takes about a second.
    connection: Option<Arc<Connection>>,
    widened: Scratch,
}

struct Connection {
    library: &'static Library,
    handle: OnceLock<usize>,
    rank: usize,
    ranks: usize,
}

impl Nccl {
    pub(crate) async fn run(
        &mut self,
        combiner: &mut Combiner,
        comm: &Communicator,
        plan: &Plan,
        data: &mut Data<'_>,
    ) -> Result<()> {
        let _turn = turn::take(comm, comm.device().info().uuid.unwrap_or_default()).await?;
        let connection = match &self.connection {
            Some(connection) => connection,
            None => self.connection.insert(Connection::open(comm, &combiner.queue).await?),
        };
        let Some(reduction) = plan.reduction.filter(|&reduction| reduction != reduction.partial()) else {
            return connection.submit(&combiner.queue, *plan, data.buffers())?.await;
        };
        combiner.load(reduction).await?;
        let wide = Plan {
            shards: plan.shards.scaled(|bytes| reduction.widened(bytes)),
            reduction: Some(reduction.partial()),
            ..*plan
        };
        let mut widened = self.widened.take(comm.device(), wide.bytes())?;
        let mut pending = Pending::default();
        pending.add(combiner.run(reduction.widen()?, data.input(0..plan.bytes())?, (&mut widened).into())?);
        pending.add(connection.submit(&combiner.queue, wide, (None, (&mut widened).into()))?);
        let [kept, totals] = [plan, &wide].map(|plan| plan.share(plan.target, comm.rank()));
        if !kept.is_empty() {
            pending.add(combiner.run(
                reduction.finish()?,
                View::from(&widened).slice(totals)?,
                data.output(kept)?,
            )?);
        }
        pending.end().await
    }
}

impl Connection {
    async fn open(comm: &Communicator, queue: &Queue) -> Result<Arc<Self>> {
        let library = Library::get()?;
        let mut id = UniqueId::zeroed();
        if comm.rank() == 0 {
            // SAFETY: the output is a local.
            library.check("to start", unsafe { (library.unique_id)(&mut id) })?;
        }
        let id = comm.allgather_value(id).await?[0];
        let connection =
            Arc::new(Self { library, handle: OnceLock::new(), rank: comm.rank(), ranks: comm.size() });
        let this = connection.clone();
        let connect = move |_, []: [_; 0]| {
            let mut handle = 0;
            // SAFETY: the output is a local, and the context is current.
            library.check("to connect", unsafe {
                (library.connect)(&mut handle, this.ranks as c_int, id, this.rank as c_int)
            })?;
            this.handle.get_or_init(|| handle);
            // SAFETY: the handler only takes a lock.
            unsafe { libc::atexit(stop_destroying) };
            Ok(())
        };
        // SAFETY: the device is a CUDA one, and the closure queues nothing. It waits only for the other ranks' same call.
        unsafe { queue.native("connect to NCCL", [], connect) }?.await?;
        Ok(connection)
    }

    fn submit(
        self: &Arc<Self>,
        queue: &Queue,
        plan: Plan,
        (input, output): (Option<View<'_, u8>>, ViewMut<'_, u8>),
    ) -> Result<Completion> {
        let this = self.clone();
        // SAFETY: the buffers have the lengths that the plan needs, and NCCL orders its work on the stream that it is given.
        unsafe {
            match input {
                None => queue.native("NCCL", [Arg::from(output)], move |stream, raw| {
                    this.call(&plan, origins(&plan, this.rank, &raw), stream.0)
                }),
                Some(input) => queue.native("NCCL", [input.into(), output.into()], move |stream, raw| {
                    this.call(&plan, origins(&plan, this.rank, &raw), stream.0)
                }),
            }
        }
    }

    /// # Safety
    ///
    /// The buffers are this device's and suit the plan, and the stream is live.
    unsafe fn call(&self, plan: &Plan, origins: [usize; 2], stream: usize) -> Result<()> {
        let nccl = self.library;
        let comm = *self.handle.get().expect("it has connected");
        let kind = plan.reduction.map_or(NumberType::U8, |reduction| reduction.kind);
        let op = plan.reduction.map_or(Ok(0), |reduction| op_of(reduction.op))?;
        let dtype = dtype_of(kind);
        let [input, output] = origins;
        let count = plan.bytes() / kind.size();
        let at = |origin: usize, rank| origin.wrapping_add(plan.shards.start(rank));
        let is_even = plan.shards.longest() * self.ranks == plan.bytes();
        let each = count / self.ranks;

        // SAFETY: our caller vouches for the ranges. NCCL does not touch the buffer of a rank that is no source or no target.
        let code = unsafe {
            match (plan.source, plan.target) {
                (RankSet::All, RankSet::All) => {
                    (nccl.allreduce)(input, output, count, dtype, op, comm, stream)
                }
                (_, RankSet::Root(root)) => {
                    (nccl.reduce)(input, output, count, dtype, op, root as c_int, comm, stream)
                }
                (RankSet::Root(root), _) => {
                    (nccl.broadcast)(input, output, count, dtype, root as c_int, comm, stream)
                }
                (RankSet::All, _) if is_even => {
                    (nccl.reduce_scatter)(input, at(output, self.rank), each, dtype, op, comm, stream)
                }
                _ if is_even => (nccl.allgather)(at(input, self.rank), output, each, dtype, comm, stream),
                // Its own forms need shards of one length.
                (source, _) => {
                    let mut codes = vec![(nccl.start_group)()];
                    for owner in (0..self.ranks).filter(|&owner| !plan.shards.of(owner).is_empty()) {
                        let from = at(input, owner);
                        let to = at(output, owner);
                        let count = plan.shards.of(owner).len() / kind.size();
                        codes.push(match source {
                            RankSet::All => {
                                (nccl.reduce)(from, to, count, dtype, op, owner as c_int, comm, stream)
                            }
                            _ => (nccl.broadcast)(from, to, count, dtype, owner as c_int, comm, stream),
                        });
                    }
                    codes.push((nccl.end_group)());
                    codes.into_iter().find(|&code| code != 0).unwrap_or(0)
                }
            }
        };
        nccl.check("in a collective", code)
    }
}

fn op_of(op: ReduceOp) -> Result<c_int> {
    let code = [ReduceOp::Sum, ReduceOp::Product, ReduceOp::Max, ReduceOp::Min]
        .iter()
        .position(|&known| known == op);
    code.map(|code| code as c_int).ok_or_else(|| Error::Unsupported(format!("NCCL cannot reduce by {op:?}")))
}

fn dtype_of(kind: NumberType) -> c_int {
    match kind {
        NumberType::I8 => 0,
        NumberType::U8 => 1,
        NumberType::I32 => 2,
        NumberType::U32 => 3,
        NumberType::I64 => 4,
        NumberType::U64 => 5,
        NumberType::F16 => 6,
        NumberType::F32 => 7,
        NumberType::F64 => 8,
        NumberType::Bf16 => 9,
    }
}

/// A connection is dropped on a thread of the runtime's, perhaps while the process exits and NCCL takes itself apart.
static IS_EXITING: RwLock<bool> = RwLock::new(false);

/// It is registered after NCCL's own handlers, and so runs before them.
extern "C" fn stop_destroying() {
    *IS_EXITING.write() = true;
}

impl Drop for Connection {
    fn drop(&mut self) {
        let is_exiting = IS_EXITING.read();
        // SAFETY: it is ours, and every operation on it kept this alive until its end. A failure leaks it.
        self.handle.get().filter(|_| !*is_exiting).map(|&handle| unsafe { (self.library.destroy)(handle) });
    }
}
