//! The life of one rank: run its function, then see its messages out.

use std::collections::VecDeque;
use std::fmt::Display;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use futures::future::{Either, select};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::Communicator;
use super::ledger::Ledger;
use super::meeting::Board;
use crate::error::catch_panic;
use crate::runtime::engine::Timer;
use crate::runtime::{Kind, Node, Stage, pump};
use crate::{Completion, Error, Result, scheduler};

/// How long a rank waits for a peer, unless its job says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// The posts of one rank, on a communicator and all its duplicates.
pub(super) struct Traffic {
    /// All that are unfinished, among others, the oldest first.
    posts: Mutex<VecDeque<Arc<Node>>>,
    /// It is done, with the error, when the first post fails.
    failure: Arc<Node>,
    /// The rank has ended.
    closed: RwLock<bool>,
    /// Those of its meetings, which must hear of that.
    boards: Mutex<Vec<Arc<Board>>>,
    /// The most timeouts that one of its meetings may take to name an absent rank, or 0 if it has had none.
    meeting_timeouts: AtomicU32,
    /// A job has one if a scheduler runs all its ranks.
    pub(super) ledger: Option<Arc<Ledger>>,
}

impl Traffic {
    pub(super) fn new(ledger: Option<Arc<Ledger>>) -> Arc<Self> {
        Arc::new(Self {
            posts: Mutex::default(),
            failure: Node::external(Kind::Other),
            closed: RwLock::default(),
            boards: Mutex::default(),
            meeting_timeouts: AtomicU32::new(0),
            ledger,
        })
    }

    pub(super) fn enter(&self, post: &Arc<Node>) {
        if let Some(scheduler) = post.scheduler().filter(|_| self.ledger.is_none()) {
            scheduler.note_outside(post);
        }
        let mut posts = self.posts.lock();
        if posts.len() == posts.capacity() {
            posts.retain(|post| !post.has_reached(Stage::Done));
            let kept = posts.len();
            posts.reserve(kept);
        }
        posts.push_back(post.clone());
    }

    /// To be held while posting, so that nothing is posted once the rank has ended.
    pub(super) fn while_open(&self) -> Result<RwLockReadGuard<'_, bool>> {
        let open = Some(self.closed.read()).filter(|closed| !**closed);
        open.ok_or_else(|| Error::System("a message was posted after its rank had ended".into()))
    }

    pub(super) fn close(&self) {
        *self.closed.write() = true;
        let boards = std::mem::take(&mut *self.boards.lock());
        boards.iter().for_each(|board| board.leave());
    }

    pub(super) fn note_meeting(&self, board: &Arc<Board>, timeouts: u32) {
        self.meeting_timeouts.fetch_max(timeouts, Ordering::Relaxed);
        let mut boards = self.boards.lock();
        boards.retain(|other| !other.is_deserted());
        boards.push(board.clone());
    }

    pub(super) fn note_failure(&self, error: &Error) {
        self.failure.finish(Err(error.clone()));
    }

    fn unfinished(&self) -> usize {
        self.posts.lock().iter().filter(|post| !post.has_reached(Stage::Done)).count()
    }

    /// Waits until every post has ended or one has failed. A posted message has a deadline of its own, which is
    /// left to pass first because it names the peer. This one is for posts that a closed gate holds.
    pub(super) async fn drain(&self, timeout: Duration) -> Result<()> {
        let timeouts = self.meeting_timeouts.load(Ordering::Relaxed).max(1);
        let (patience, mut failed) = (
            timeout.saturating_mul(timeouts).saturating_add(Duration::from_secs(1)),
            self.failure.reached(Stage::Done),
        );
        loop {
            let before = self.unfinished();
            let posts = self.posts.lock().clone();
            if before == 0 {
                return self.failure.outcome();
            }
            match select(select(&mut failed, Completion::of(posts)), Timer::new(Instant::now(), patience))
                .await
            {
                Either::Left(_) => self.failure.outcome()?,
                Either::Right(_) if self.unfinished() != before => {}
                Either::Right(_) => {
                    return Err(Error::System(format!(
                        "messages were still held, or tasks still running, {timeout:?} after their rank ended"
                    )));
                }
            }
        }
    }
}

/// Why a rank failed.
pub(super) struct Failure<E> {
    /// For the rank's own caller.
    pub(super) error: E,
    /// For its peers.
    pub(super) reason: String,
}

/// Runs one rank on this thread. It fails if `connect` or `body` fails or panics, or if any of its messages
/// failed, awaited or not. Then `failed` hears of it before any other rank can.
pub(super) fn run_rank<T, E: From<Error> + Display, F>(
    rank: usize,
    connect: impl FnOnce() -> Result<Communicator>,
    body: impl AsyncFnOnce(Communicator) -> Result<T, E>,
    failed: impl FnOnce(Failure<E>) -> F,
) -> Result<T, F> {
    let mut traffic = None;
    let run = || {
        let comm = connect()?;
        let (traffic, timeout) = (traffic.insert(comm.channel.traffic.clone()), comm.channel.timeout);
        let device = comm.device().clone();
        let mut rank = pin!(async {
            let value = body(comm).await?;
            traffic.drain(timeout).await?;
            if traffic.meeting_timeouts.load(Ordering::Relaxed) > 0 {
                // A kernel that gave up on a peer is a message that failed.
                device.runtime().check()?;
            }
            Ok(value)
        });
        // Messages go on even while the body awaits something else.
        scheduler::block_on(std::future::poll_fn(|cx| {
            pump::run(Some(cx.waker()));
            rank.as_mut().poll(cx)
        }))?
    };
    let outcome = match catch_panic(run) {
        Ok(outcome) => outcome.map_err(|error: E| Failure { reason: error.to_string(), error }),
        Err(reason) => {
            Err(Failure { error: Error::RankFailed { rank, reason: reason.clone() }.into(), reason })
        }
    };
    let cause =
        outcome.as_ref().err().map(|failure| Error::RankFailed { rank, reason: failure.reason.clone() });
    let outcome = outcome.map_err(failed);
    if let Some(traffic) = traffic {
        let boards = traffic.boards.lock().clone();
        cause.inspect(|cause| boards.iter().for_each(|board| board.fail(cause)));
        traffic.close();
    }
    outcome
}
