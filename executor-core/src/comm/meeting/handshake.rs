//! Checks, by messages, that ranks on several nodes are making the same call.
//!
//! Each rank reports to its parent in a tree once its children have, and the root's result goes back down. A timeout
//! travels as a result too, and each level waits one timeout longer than that below it. So every rank names the rank
//! that is absent, and not one that is waiting for it.

use std::ptr;
use std::sync::Arc;
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use futures::future::{BoxFuture, Either, select};

use super::{Describe, Subject, mismatch};
use crate::backend::Space;
use crate::comm::Message;
use crate::comm::channel::{Channel, Tag};
use crate::comm::post::{Direction, Half};
use crate::comm::wire_result::WireResult;
use crate::host::Timer;
use crate::order::Storage;
use crate::{Error, Result};

const CHILDREN: usize = 8;

type Transfer = BoxFuture<'static, Result<Message>>;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Report {
    subject: Subject,
    result: WireResult,
}

fn depth(rank: usize) -> u32 {
    rank.checked_sub(1).map_or(0, |before| 1 + depth(before / CHILDREN))
}

/// The longest that a handshake takes, in timeouts.
pub(super) fn max_timeouts(size: usize) -> u32 {
    2 * depth(size - 1) + 1
}

/// `own` is whether this rank can go ahead.
pub(super) async fn handshake(
    channel: &Arc<Channel>,
    subject: Subject,
    own: Result<()>,
    describe: Describe,
) -> Result<()> {
    let rank = channel.transport.rank();
    let size = channel.transport.size();
    let tag = channel.collective_tag("handshake", format_args!(""));
    let call = Handshake { channel, tag, subject, began: Instant::now() };
    let levels = depth(size - 1);
    let children = (rank * CHILDREN + 1..size).take(CHILDREN);

    let mut outcome = own;
    let mut present = Vec::new();
    let reports: Result<Vec<_>> =
        children.map(|child| call.post(Direction::Receive, child, &Ok(()))).collect();
    for posted in reports? {
        let child = posted.0;
        let agrees = call.finish(posted, levels - depth(rank)).await.and_then(|report| {
            present.push(child);
            report.result.outcome()?;
            (report.subject == subject)
                .then_some(())
                .ok_or_else(|| mismatch(describe, (rank, &subject), (child, &report.subject)))
        });
        outcome = outcome.and(agrees);
    }

    if let Some(parent) = rank.checked_sub(1).map(|before| before / CHILDREN) {
        let sent = call.post(Direction::Send, parent, &outcome)?;
        let answer = call.post(Direction::Receive, parent, &Ok(()))?;
        let patience = levels + depth(rank);
        let heard = async {
            call.finish(answer, patience).await?.result.outcome().and(call.finish(sent, patience).await)
        };
        outcome = outcome.and(heard.await.map(drop));
    }

    let answers: Result<Vec<_>> =
        present.iter().map(|&child| call.post(Direction::Send, child, &outcome)).collect();
    for posted in answers.map_err(|error| outcome.clone().err().unwrap_or(error))? {
        outcome = outcome.and(call.finish(posted, max_timeouts(size)).await.map(drop));
    }
    outcome
}

struct Handshake<'a> {
    channel: &'a Arc<Channel>,
    tag: Tag,
    subject: Subject,
    began: Instant,
}

impl Handshake<'_> {
    /// Starts to send a report of `outcome`, or to receive one.
    fn post(&self, direction: Direction, peer: usize, outcome: &Result<()>) -> Result<(usize, Transfer)> {
        let result = WireResult::of(outcome.as_ref().copied(), self.channel.transport.rank());
        let staging = Storage::new(self.channel.device.runtime(), Space::Pinned, size_of::<Report>())?;
        let message = Message::new(staging.span());
        // SAFETY: the memory is the host's, aligned, of this size, and ours alone.
        unsafe { message.as_ptr().cast::<Report>().write(Report { subject: self.subject, result }) };
        Ok((
            peer,
            self.channel
                .start(direction, self.tag.number, vec![(peer, Half::Message(message))], false)?
                .remove(0)
                .transfer,
        ))
    }

    /// Waits for a transfer until this many timeouts have passed since the call began.
    async fn finish(&self, (peer, transfer): (usize, Transfer), timeouts: u32) -> Result<Report> {
        let after = self.channel.timeout.saturating_mul(timeouts);
        match select(transfer, Timer::new(self.began, after)).await {
            Either::Left((message, _)) => {
                // SAFETY: it holds a report, and the transport is done with it.
                message.map(|message| unsafe { ptr::read(message.as_ptr().cast()) })
            }
            Either::Right(_) => {
                Err(Error::Timeout { rank: self.channel.transport.rank(), peer, after, operation: None })
            }
        }
    }
}
