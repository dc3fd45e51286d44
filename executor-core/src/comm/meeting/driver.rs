//! Takes one rank's calls through their rounds. It is a task that lives while there are any.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;

use super::arrival::{Agreed, arrive};
use super::handshake::handshake;
use super::{AnyJoint, Call, Joint, Origin, Participant, Round};
use crate::Result;
use crate::error::{Error, describe_panic};
use crate::host::Disposed;
use crate::order::{Node, OwnedSpan, Stage, joint_depth};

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

    pub(super) fn start(self, participant: Arc<Participant>) {
        let runtime = participant.lane.runtime().clone();
        runtime.spawn(runtime.beside_caller(), joint_depth::within_joint(self.drive(participant)));
    }

    async fn drive(mut self, participant: Arc<Participant>) {
        loop {
            let first = {
                let mut waiting = participant.waiting.lock();
                let is_shown = waiting.calls.len() > waiting.withheld;
                match is_shown.then(|| waiting.calls.pop_front()).flatten() {
                    Some(first) => first,
                    None => return waiting.driver = Some(self),
                }
            };
            first.held.unblocked().await;
            self.calls.push(first);
            self.gather(&participant);

            let began = Instant::now();
            let mut lent = Vec::new();
            let agreed = self.agree(&participant).await;
            // Those that some rank has not got to go back.
            let common = agreed.as_ref().map_or(1, |agreed| agreed.calls);
            if common < self.calls.len() {
                let mut waiting = participant.waiting.lock();
                self.calls.drain(common..).rev().for_each(|call| waiting.calls.push_front(call));
            }
            self.calls.iter().for_each(|call| call.held.wait_on_device());
            let outcome = match agreed {
                Ok(agreed) => self.run(&participant, agreed.brought_bytes, &mut lent).await,
                Err(error) => Err(error),
            };
            let mut outcome = outcome.map_err(|error| participant.fail(error));
            participant.rendezvous.return_loans();
            for user in lent.drain(..).flat_map(|loan| loan.span().users()) {
                user.reached(Stage::Done).await;
                outcome = outcome.and_then(|()| user.outcome().map_err(|error| participant.fail(error)));
            }
            self.conclude(&participant, began, &outcome);
        }
    }

    /// Adds the calls that can share the first one's round.
    fn gather(&mut self, participant: &Participant) {
        let first = &self.calls[0];
        if !participant.is_one_node || !(participant.is_brief)(&first.subject) || first.held.inputs().is_err()
        {
            return;
        }
        let is_replay = first.origin != Origin::Program;
        let mut waiting = participant.waiting.lock();
        let can_join = |call: &Call| {
            (call.origin != Origin::Program) == is_replay
                && (participant.is_brief)(&call.subject)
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

    async fn agree(&mut self, participant: &Participant) -> Result<Agreed> {
        let Call { subject, held, .. } = &self.calls[0];
        let channel = &participant.comm.channel;
        channel.check(&[])?;
        let own = held.inputs().and_then(|()| participant.lane.runtime().check());
        if !participant.is_one_node {
            handshake(channel, *subject, own, participant.describe).await?;
            return Ok(Agreed { calls: 1, brought_bytes: None });
        }
        own?;
        arrive(participant, &self.calls, self.last.as_ref(), participant.spin(ARRIVAL_SPIN)).await
    }

    async fn run(
        &mut self,
        participant: &Participant,
        brought_bytes: Option<usize>,
        lent: &mut Vec<OwnedSpan>,
    ) -> Result<()> {
        let spin = participant.spin(if participant.lane.runtime().capabilities.events {
            ARRIVAL_SPIN
        } else {
            WORKING_SPIN
        });
        let mut round = Round {
            participant,
            calls: &self.calls,
            previous: self.last.as_ref(),
            spin,
            lent,
            last_part: None,
            brought_bytes,
            is_at_barrier: false,
        };
        let joint = self.joint.as_mut().expect("it is not being dropped");
        let outcome = AssertUnwindSafe(async {
            joint.run(&mut round).await.and_then(|()| round.check_barrier_ended())
        })
        .catch_unwind()
        .await;
        if let Some(part) = round.last_part {
            for Call { held, .. } in &mut self.calls {
                held.after.add(&held.node, &part, true);
            }
        }
        outcome.unwrap_or_else(|panic| {
            Err(Error::System(format!("a joint operation {}", describe_panic(&*panic))))
        })
    }

    /// Issues the round's calls, with one marker for all.
    fn conclude(&mut self, participant: &Participant, began: Instant, outcome: &Result<()>) {
        if let Some(observer) = participant.lane.runtime().issue_observer.get() {
            let name = (participant.describe)(&self.calls[0].subject);
            let more = self.calls.len() - 1;
            let name = if more == 0 { name } else { format!("{name}, and {more} more") };
            observer.host_work_ended("collectives", name, began, None);
        }
        // Every rank's marker takes its time on the stream, so between brief rounds they are left until somebody asks.
        let is_followed = (participant.is_brief)(&self.calls[0].subject)
            && participant
                .waiting
                .lock()
                .calls
                .front()
                .is_some_and(|next| (participant.is_brief)(&next.subject) && next.held.is_unblocked());
        let count = self.calls.len();
        let needs_marker = !is_followed && self.calls.iter().any(|call| call.held.is_shared);
        for (index, Call { uses, held, .. }) in self.calls.drain(..).enumerate() {
            // First, so that whoever sees the call end finds dropped buffers back in their pool.
            drop(uses);
            self.last = Some(held.issue(needs_marker && index + 1 == count, outcome));
        }
    }
}

impl Participant {
    /// A simulation runs one rank at a time, so there it is no use to spin.
    fn spin(&self, limit: Duration) -> Duration {
        if self.lane.runtime().takes_turns { Duration::ZERO } else { limit }
    }

    /// Ends the meeting for all ranks, and returns the first cause that this rank has seen.
    fn fail(&self, error: Error) -> Error {
        self.rendezvous.fail(&error);
        self.comm.channel.poison(error)
    }
}

impl Drop for Driver {
    /// The joint may own what the kernels of its last round still use.
    fn drop(&mut self) {
        let joint = Disposed::new(self.joint.take());
        if let Some(last) = self.last.take() {
            last.retain(joint);
        }
    }
}
