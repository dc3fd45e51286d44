//! The two ends of an epoch: a task that makes groups, and the stream that hands their batches out.
//!
//! The task makes a group for each *credit*. It gets as many as it may run ahead, and one more whenever the stream runs dry. Before each
//! group the ranks' tasks vote, so if any stream has been dropped, all stop at the same point with no message left over. The vote
//! also settles the size of the group: the least that any rank proposes.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::vec;

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::{FutureExt, Stream, StreamExt};
use wakeline_core::comm::Communicator;
use wakeline_core::{Completion, Error, Request, Result};

use super::Loader;
use super::plan::bytes_of;
use super::producer::Producer;
use crate::Batch;
use crate::steps::Worker;

/// One pass over the seeds, from [`Loader::epoch`]. Every rank's has [`Loader::steps`] batches, or ends with an error.
///
/// Dropping it does not block. All ranks must drop theirs after the same number of batches: one that goes on gets an error.
/// The next cannot start while this one exists:
///
/// ```compile_fail,E0499
/// # fn both(loader: &mut wakeline_sampling::Loader) {
/// let _first = loader.epoch(0);
/// let _second = loader.epoch(1);
/// # }
/// ```
#[derive(Debug)]
pub struct Epoch<'a> {
    ready: vec::IntoIter<Batch>,
    groups: UnboundedReceiver<Result<Vec<Batch>>>,
    credits: UnboundedSender<()>,
    has_asked: bool,
    steps_left: u64,
    task: Completion,
    loader: PhantomData<&'a mut Loader>,
}

impl Epoch<'_> {
    /// Starts the task, which takes the worker over when `earlier` has ended, and hands it on. `comm` is the worker's.
    pub(super) fn start(
        producer: Producer,
        comm: &Communicator,
        earlier: impl Future<Output = Result<Worker>> + Send + 'static,
    ) -> Result<(Self, Request<Worker>)> {
        let (credits, granted) = unbounded();
        let (made, groups) = unbounded();
        let plan = producer.plan.clone();
        (0..plan.options.prefetch).for_each(|_| _ = credits.unbounded_send(()));
        let task = comm.spawn("loader", async move {
            let worker = earlier.await?;
            produce(&producer, &worker, granted, made).await.map(|()| worker)
        })?;
        let ready = Vec::new().into_iter();
        let steps_left = plan.steps();
        Ok((
            Self {
                ready,
                groups,
                credits,
                has_asked: false,
                steps_left,
                task: task.event(),
                loader: PhantomData,
            },
            task,
        ))
    }
}

/// This keeps the loader borrowed to the end, since the next epoch would wait for this one's task for ever.
impl Drop for Epoch<'_> {
    fn drop(&mut self) {}
}

/// An error that it returns has left the ranks out of step. One that it sends has not.
async fn produce(
    producer: &Producer,
    w: &Worker,
    mut credits: UnboundedReceiver<()>,
    made: UnboundedSender<Result<Vec<Batch>>>,
) -> Result<()> {
    let Producer { plan, features, epoch } = producer;
    let shapes: Vec<_> =
        features.iter().map(|feature| (feature.of, feature.rows.count(), feature.rows.row_bytes())).collect();
    let steps = plan.steps();
    let request = plan.options.fingerprint((epoch, shapes));
    let mut first = 0;
    let mut largest = None;
    while first < steps {
        let is_dropped = credits.next().await.is_none() || made.is_closed();
        let own = [u64::from(is_dropped), request, plan.steps_a_group(features, largest)];
        let votes = if w.is_alone() { vec![own] } else { w.comm.allgather_value(own).await? };
        let objection = match (
            votes.iter().position(|vote| vote[1] != votes[0][1]),
            votes.iter().position(|vote| vote[0] == 1),
        ) {
            (Some(rank), _) => Error::Mismatch(format!(
                "ranks 0 and {rank} asked their loaders for different epochs or features"
            )),
            (_, Some(rank)) => Error::Mismatch(format!(
                "rank {rank} dropped its epoch before step {first}, and this rank went on"
            )),
            _ => {
                let end = votes.iter().fold(steps, |end, vote| end.min(first + vote[2]));
                let group = producer.group(w, first..end).await?;
                first = end;
                largest = group.iter().map(bytes_of).chain(largest).reduce(f64::max);
                // If nobody is left to take it, the next vote says so.
                _ = made.unbounded_send(Ok(group));
                continue;
            }
        };
        _ = made.unbounded_send(Err(objection));
        break;
    }
    Ok(())
}

impl Stream for Epoch<'_> {
    type Item = Result<Batch>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while self.steps_left > 0 {
            if let Some(batch) = self.ready.next() {
                self.steps_left -= 1;
                return Poll::Ready(Some(Ok(batch)));
            }
            if !std::mem::replace(&mut self.has_asked, true) {
                // The task may have made all its groups already.
                _ = self.credits.unbounded_send(());
            }
            let group = match self.groups.poll_next_unpin(cx) {
                Poll::Ready(Some(group)) => group,
                Poll::Ready(None) => ready!(self.task.poll_unpin(cx))
                    .map(|()| unreachable!("a task that stops early says why")),
                Poll::Pending => {
                    // Waiting for it too is what moves the messages of an MPI that only this thread may call, and a simulation.
                    _ = self.task.poll_unpin(cx);
                    return Poll::Pending;
                }
            };
            self.has_asked = false;
            match group {
                Ok(batches) => self.ready = batches.into_iter(),
                Err(error) => {
                    self.steps_left = 0;
                    return Poll::Ready(Some(Err(error)));
                }
            }
        }
        Poll::Ready(None)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, self.steps_left.try_into().ok())
    }
}
