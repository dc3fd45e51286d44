//! The two ends of an epoch: a task that makes groups, and the stream that hands their batches out.
//!
//! The task makes a group for each *credit*. It gets as many as it may run ahead, and one more whenever the stream runs dry. Before each
//! group the ranks' tasks vote, so if any stream has been dropped, all stop at the same point with no message left over. The vote
//! also settles the size of the group: the least that any rank proposes.
//!
//! A rank that is alone and has a credit to spare prepares the next group while the device samples one, and hands one out while the
//! device samples the next. Several ranks cannot, since all must make their collectives in one order.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::vec;

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::future::join;
use futures::{FutureExt, Stream, StreamExt};
use wakeline_core::comm::Communicator;
use wakeline_core::{Completion, Error, Request, Result};

use super::Loader;
use super::plan::largest_bytes;
use super::producer::Producer;
use crate::Batch;
use crate::sampler::Sampler;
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
    let plan = &producer.plan;
    let mut sampler = Sampler::new(w, &plan.graph.0, &plan.options, plan.group_bytes);
    let mut started = None;
    let mut first = 0;
    let mut largest = None;
    while first < plan.steps() || started.is_some() {
        let has_credit = match started {
            None => credits.next().await.is_some(),
            // The first group says how large the next may be.
            Some(_) => {
                w.is_alone() && first < plan.steps() && largest.is_some() && credits.try_recv().is_ok()
            }
        };
        let mut next = None;
        if has_credit || started.is_none() {
            let proposal = plan.steps_a_group(&producer.features, largest);
            match vote(producer, w, first, (has_credit && !made.is_closed()).then_some(proposal)).await? {
                Ok(end) => next = Some(producer.prepare(w, std::mem::replace(&mut first, end)..end).await),
                Err(objection) => {
                    _ = made.unbounded_send(Err(objection));
                    break;
                }
            }
        }

        let mut batches = None;
        if let Some((drafts, started)) = started.take() {
            let group = sampler.finish(started).await?;
            largest = Some(largest_bytes(&group).max(largest.unwrap_or(0.0)));
            batches = Some(producer.complete(w, drafts, group).await?);
        }
        let hand_out = async {
            if let Some(batches) = batches {
                // If nobody is left to take them, the next vote says so.
                _ = made.unbounded_send(Ok(batches.await?));
            }
            Ok::<_, Error>(())
        };
        let start = async {
            if let Some((drafts, roots)) = next.transpose()? {
                started = Some((drafts, sampler.start(roots).await?));
            }
            Ok::<_, Error>(())
        };
        // A group that has been sampled is handed out even if the next fails.
        let (handed_out, has_started) = join(hand_out, start).await;
        handed_out.and(has_started)?;
    }
    Ok(())
}

/// The end of the group that begins at the step `first`, or why there is to be none. A rank whose stream has been dropped has no
/// `proposal` for its length.
async fn vote(producer: &Producer, w: &Worker, first: u64, proposal: Option<u64>) -> Result<Result<u64>> {
    let Producer { plan, features, epoch } = producer;
    let shapes: Vec<_> =
        features.iter().map(|feature| (feature.of, feature.rows.count(), feature.rows.row_bytes())).collect();
    let own = [plan.options.fingerprint((epoch, shapes)), proposal.unwrap_or(0)];
    let votes = if w.is_alone() { vec![own] } else { w.comm.allgather_value(own).await? };
    Ok(if let Some(rank) = votes.iter().position(|&[request, _]| request != votes[0][0]) {
        Err(Error::Mismatch(format!(
            "ranks 0 and {rank} asked their loaders for different epochs or features"
        )))
    } else if let Some(rank) = votes.iter().position(|&[_, steps]| steps == 0) {
        Err(Error::Mismatch(format!(
            "rank {rank} dropped its epoch before step {first}, and this rank went on"
        )))
    } else {
        Ok(votes.iter().fold(plan.steps(), |end, &[_, steps]| end.min(first + steps)))
    })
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
