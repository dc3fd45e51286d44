//! Waits for the end of some work, without showing a failure to the program.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures::FutureExt;
use smallvec::SmallVec;

use super::{Node, Reached, joint_depth};
use crate::Result;
use crate::host::{self, WorkState, engine, pump};

/// While a backend is on the work, the future asks to be polled again for this long before it leaves the waiting
/// to the queue's [progress task](super::progress). Short work is then seen to end without a thread being woken.
const EAGER_POLLING: Duration = Duration::from_micros(100);

/// A future that resolves when all its nodes are done.
pub(crate) struct Waiter {
    parts: SmallVec<[Reached; 1]>,
    first_poll: Option<Instant>,
}

impl Waiter {
    pub(crate) fn of(nodes: impl IntoIterator<Item = Arc<Node>>) -> Self {
        Self { parts: nodes.into_iter().map(Reached::end_of).collect(), first_poll: None }
    }

    #[inline]
    pub(crate) fn one(node: Arc<Node>) -> Self {
        Self { parts: SmallVec::from_buf([Reached::end_of(node)]), first_poll: None }
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.parts.iter().map(Reached::node)
    }

    pub(crate) fn extend(&mut self, other: Self) {
        self.parts.extend(other.parts);
    }

    /// Asks the backends, without blocking.
    pub(crate) fn has_ended(&self) -> bool {
        let Some(unfinished) = self.nodes().find(|node| !node.test()) else { return true };
        pump::run(None);
        unfinished.let_others_run();
        false
    }

    /// Blocks the thread. It spins briefly, and then sleeps. It fails only in a deadlock.
    pub(crate) fn wait(&self) -> Result<()> {
        let start = Instant::now();
        let can_spin = host::current().is_none() && self.nodes().all(|node| node.host().is_none());
        while can_spin && start.elapsed() < engine::SPIN {
            if self.has_ended() {
                return Ok(());
            }
            std::thread::yield_now();
        }
        host::block_on(Self::of(self.nodes().cloned()))
    }
}

impl Future for Waiter {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { parts, first_poll } = self.get_mut();
        for part in parts {
            let node = part.node();
            if node.test() {
                continue;
            }
            if joint_depth::get() == 0 {
                pump::run(Some(cx.waker()));
                if must_poll_again(node, first_poll) {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
            ready!(part.poll_unpin(cx));
        }
        Poll::Ready(())
    }
}

fn must_poll_again(node: &Arc<Node>, first_poll: &mut Option<Instant>) -> bool {
    let is_short = node.host().is_none()
        && node.is_running()
        && first_poll.get_or_insert_with(Instant::now).elapsed() < EAGER_POLLING;
    is_short
        || host::current().as_deref().or(node.host()).is_some_and(|host| host.before_waiting(&node.state()))
}
