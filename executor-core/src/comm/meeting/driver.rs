//! Takes one rank's calls through their rounds. It is a task that lives while there are any.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use smallvec::SmallVec;

use super::board::NOTE_BYTES;
use super::roll_call::roll_call;
use super::{AnyJoint, Call, Joint, Origin, Round, Seat, Subject, mismatch};
use crate::Result;
use crate::error::{Error, describe_panic};
use crate::runtime::{Node, OwnedSpan, Stage, engine, inner};

/// How long a rank spins for its peers to arrive, before it leaves the waiting to others. On an eager backend this is the
/// caller's time, and being woken would cost about as much.
const ARRIVAL_SPIN: Duration = Duration::from_micros(50);
/// The same within a round on an eager backend, where the peers are sure to be on their way.
const WORKING_SPIN: Duration = Duration::from_millis(1);

pub(super) struct Driver {
    /// `None` only while this is dropped.
    joint: Option<Box<dyn AnyJoint>>,
    /// The latest call that was issued.
    last: Option<Arc<Node>>,
    /// The calls of the present round.
    calls: Vec<Call>,
}

impl Driver {
    pub(super) fn new(joint: impl Joint) -> Self {
        Self { joint: Some(Box::new(joint)), last: None, calls: Vec::new() }
    }

    pub(super) fn start(self, seat: Arc<Seat>) {
        let runtime = seat.lane.runtime().clone();
        runtime.issuer.run(runtime.capabilities.events, inner::as_inner(self.drive(seat)));
    }

    async fn drive(mut self, seat: Arc<Seat>) {
        loop {
            let first = {
                let mut waiting = seat.waiting.lock();
                let is_shown = waiting.calls.len() > waiting.withheld;
                match is_shown.then(|| waiting.calls.pop_front()).flatten() {
                    Some(first) => first,
                    None => return waiting.driver = Some(self),
                }
            };
            first.held.unblocked().await;
            self.calls.push(first);
            self.gather(&seat);

            let (began, mut lent) = (Instant::now(), Vec::new());
            let agreed = Self::agree(&seat, &self.calls).await;
            // Those that some rank has not got to go back.
            let common = *agreed.as_ref().unwrap_or(&1);
            if common < self.calls.len() {
                let mut waiting = seat.waiting.lock();
                self.calls.drain(common..).rev().for_each(|call| waiting.calls.push_front(call));
            }
            self.calls.iter().for_each(|call| call.held.wait_on_device());
            let outcome = match agreed {
                Ok(_) => self.run(&seat, &mut lent).await,
                Err(error) => Err(error),
            };
            let mut outcome = outcome.map_err(|error| seat.fail(error));
            seat.board.return_loans();
            for user in lent.drain(..).flat_map(|loan| loan.users()) {
                user.reached(Stage::Done).await;
                outcome = outcome.and_then(|()| user.outcome().map_err(|error| seat.fail(error)));
            }
            self.conclude(&seat, began, &outcome);
        }
    }

    /// Adds the calls that can share the first one's round.
    fn gather(&mut self, seat: &Seat) {
        let first = &self.calls[0];
        if !seat.is_one_node || !(seat.is_brief)(&first.subject) || first.held.inputs().is_err() {
            return;
        }
        let (is_replay, mut waiting) = (first.origin != Origin::Program, seat.waiting.lock());
        let can_join = |call: &Call| {
            (call.origin != Origin::Program) == is_replay
                && (seat.is_brief)(&call.subject)
                && call.held.is_unblocked()
                && call.held.inputs().is_ok()
        };
        while self.calls.len() < Round::MAX_CALLS
            && waiting.calls.len() > waiting.withheld
            && can_join(&waiting.calls[0])
        {
            self.calls.extend(waiting.calls.pop_front());
        }
        // Only whole replays follow the first, so that the same few rounds come again.
        if let Some(last) = self.calls.iter().rposition(|call| call.origin == Origin::EndOfReplay) {
            self.calls.drain(last + 1..).rev().for_each(|call| waiting.calls.push_front(call));
        }
    }

    /// How many of the calls all ranks are making, which is at least one.
    async fn agree(seat: &Seat, calls: &[Call]) -> Result<usize> {
        let (Call { subject, held, .. }, Seat { comm, board, .. }) = (&calls[0], seat);
        comm.channel.check(&[])?;
        let own = held.inputs().and_then(|()| seat.lane.runtime().check());
        if !seat.is_one_node {
            return roll_call(&comm.channel, *subject, own, seat.describe).await.map(|()| 1);
        }
        own?;

        const { assert!(size_of::<u64>() + Round::MAX_CALLS * size_of::<Subject>() <= NOTE_BYTES) };
        let mut note = SmallVec::<[u64; 8]>::from_slice(&[calls.len() as u64]);
        calls.iter().for_each(|call| note.extend_from_slice(&call.subject));
        let waiting = |absent| {
            held.describe(|| format!("{}, which rank {absent} has not called", (seat.describe)(subject)))
        };
        // SAFETY: only the driver uses the board, one barrier at a time, and the notes are read before the next.
        let note_of = unsafe {
            board.pass(bytemuck::cast_slice(&note), seat.spin(ARRIVAL_SPIN), waiting).await?;
            |position| bytemuck::cast_slice::<u8, u64>(board.note(position, size_of_val(&note[..])))
        };

        let subjects =
            |position| note_of(position)[1..].as_chunks::<4>().0.iter().take(note_of(position)[0] as usize);
        let mut common = calls.len();
        for other in 1..board.ranks.len() {
            common = common
                .min(subjects(0).zip(subjects(other)).take_while(|(first, theirs)| first == theirs).count());
            if let Some((first, theirs)) = subjects(0).zip(subjects(other)).next().filter(|_| common == 0) {
                return Err(mismatch(seat.describe, (board.ranks[0], first), (board.ranks[other], theirs)));
            }
        }
        Ok(common)
    }

    async fn run(&mut self, seat: &Seat, lent: &mut Vec<OwnedSpan>) -> Result<()> {
        let spin =
            seat.spin(if seat.lane.runtime().capabilities.events { ARRIVAL_SPIN } else { WORKING_SPIN });
        let mut round = Round {
            seat,
            calls: &self.calls,
            previous: self.last.as_ref(),
            spin,
            lent,
            is_at_barrier: false,
        };
        let joint = self.joint.as_mut().expect("it is not being dropped");
        let outcome = AssertUnwindSafe(async {
            joint.run(&mut round).await.and_then(|()| round.check_barrier_ended())
        })
        .catch_unwind()
        .await;
        outcome.unwrap_or_else(|panic| {
            Err(Error::System(format!("a joint operation {}", describe_panic(&*panic))))
        })
    }

    /// Issues the round's calls, with one marker for all.
    fn conclude(&mut self, seat: &Seat, began: Instant, outcome: &Result<()>) {
        if let Some(tracer) = seat.lane.runtime().tracer.get() {
            let (name, more) = ((seat.describe)(&self.calls[0].subject), self.calls.len() - 1);
            let name = if more == 0 { name } else { format!("{name}, and {more} more") };
            tracer.add_ended("collectives", name, began, None);
        }
        // Every rank's marker takes its time on the stream, so between brief rounds they are left until somebody asks.
        let is_followed = (seat.is_brief)(&self.calls[0].subject)
            && seat
                .waiting
                .lock()
                .calls
                .front()
                .is_some_and(|next| (seat.is_brief)(&next.subject) && next.held.is_unblocked());
        let (count, needs_marker) =
            (self.calls.len(), !is_followed && self.calls.iter().any(|call| call.held.is_shared));
        for (index, Call { uses, held, .. }) in self.calls.drain(..).enumerate() {
            // First, so that whoever sees the call end finds dropped buffers back in their pool.
            drop(uses);
            self.last = Some(held.issue(needs_marker && index + 1 == count, outcome));
        }
    }
}

impl Seat {
    /// A simulation runs one rank at a time, so there it is no use to spin.
    fn spin(&self, limit: Duration) -> Duration {
        if self.lane.runtime().scheduler.is_some() { Duration::ZERO } else { limit }
    }

    /// Ends the meeting for all ranks, and returns the first cause that this rank has seen.
    fn fail(&self, error: Error) -> Error {
        self.board.fail(&error);
        self.comm.channel.poison(error)
    }
}

impl Drop for Driver {
    /// The joint may own what the kernels of its last round still use.
    fn drop(&mut self) {
        let joint = engine::Disposed::new(self.joint.take());
        if let Some(last) = self.last.take() {
            last.retain(joint);
        }
    }
}
