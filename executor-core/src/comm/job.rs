//! The life of one rank: run its function, then see its work and its messages out.

use std::collections::VecDeque;
use std::fmt::Display;
use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::future::{Either, select};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::Communicator;
use super::call_log::CallLog;
use super::direct::{Link, Outstanding};
use super::joint_recording::SpareFabrics;
use super::meeting::Rendezvous;
use super::topology::NodeRule;
use crate::error::catch_panic;
use crate::host::{self, Timer, WorkState, pump};
use crate::order::{Node, Scope, Stage, Waiter, WorkKind};
use crate::{Error, Result};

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
    /// The rendezvous of its meetings, which must hear when it has.
    meetings: Mutex<Vec<Arc<Rendezvous>>>,
    /// The most timeouts that one of its meetings may take to name an absent rank, or 0 if it has had none.
    meeting_timeouts: AtomicU32,
    /// A job has one if its ranks take turns.
    pub(super) call_log: Option<Arc<CallLog>>,
    pub(super) node_rule: NodeRule,
    /// It is set before the first message, if at all.
    pub(super) link: OnceLock<Arc<Link>>,
    pub(super) outstanding: Outstanding,
    pub(super) spare_fabrics: Arc<SpareFabrics>,
}

impl Traffic {
    pub(super) fn new(call_log: Option<Arc<CallLog>>, node_rule: NodeRule) -> Arc<Self> {
        Arc::new(Self {
            posts: Mutex::default(),
            failure: Node::external(WorkKind::Other),
            closed: RwLock::default(),
            meetings: Mutex::default(),
            meeting_timeouts: AtomicU32::new(0),
            call_log,
            node_rule,
            link: OnceLock::new(),
            outstanding: Outstanding::default(),
            spare_fabrics: Arc::default(),
        })
    }

    pub(super) fn enter(&self, post: &Arc<Node>) {
        if let Some(host) = post.host().filter(|_| self.call_log.is_none()) {
            host.note_outside(&post.state());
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
        let meetings = std::mem::take(&mut *self.meetings.lock());
        meetings.iter().for_each(|rendezvous| rendezvous.leave());
        self.link.get().inspect(|link| link.close());
    }

    pub(super) fn note_meeting(&self, rendezvous: &Arc<Rendezvous>, timeouts: u32) {
        self.meeting_timeouts.fetch_max(timeouts, Ordering::Relaxed);
        let mut meetings = self.meetings.lock();
        meetings.retain(|other| !other.is_deserted());
        meetings.push(rendezvous.clone());
    }

    pub(super) fn note_failure(&self, error: &Error) {
        self.failure.finish(Err(error.clone()));
    }

    fn unfinished(&self) -> usize {
        self.posts.lock().iter().filter(|post| !post.has_reached(Stage::Done)).count()
    }

    /// Waits until every post has ended or one has failed. A posted message has a deadline of its own, which is
    /// left to pass first because it names the peer. This one is for posts that a closed gate holds, so it does not pass while a
    /// host task of the rank's `scope` is running, which they may be waiting for.
    pub(super) async fn drain(&self, timeout: Duration, scope: Option<&Scope>) -> Result<()> {
        let timeouts = self.meeting_timeouts.load(Ordering::Relaxed).max(1);
        let patience = patience_for(timeout.saturating_mul(timeouts));
        let mut failed = self.failure.reached(Stage::Done);
        loop {
            let before = self.unfinished();
            let posts = self.posts.lock().clone();
            if before == 0 {
                return self.failure.outcome();
            }
            match select(select(&mut failed, Waiter::of(posts)), Timer::new(Instant::now(), patience)).await {
                Either::Left(_) => self.failure.outcome()?,
                Either::Right(_)
                    if scope.is_some_and(Scope::has_running_task) || self.unfinished() != before => {}
                Either::Right(_) => {
                    return Err(Error::System(format!(
                        "messages were still held, or tasks still running, {timeout:?} after their rank ended"
                    )));
                }
            }
        }
    }
}

/// How long the end of a rank waits for work that does not move. It lets deadlines of this `timeout` pass first.
fn patience_for(timeout: Duration) -> Duration {
    timeout.saturating_add(Duration::from_secs(1))
}

/// Why a rank failed.
pub(super) struct Failure<E> {
    /// For the rank's own caller.
    pub(super) error: E,
    /// For its peers.
    pub(super) reason: String,
}

impl<E: From<Error>> From<Error> for Failure<E> {
    fn from(error: Error) -> Self {
        Self { reason: error.to_string(), error: error.into() }
    }
}

/// Runs one rank on this thread, and waits for the work of its `scope`. It fails if `connect` or `body` fails or panics, or if
/// any of its messages failed, awaited or not. Then `failed` hears of it before any other rank can. Work that failed unseen
/// is left in `scope`, since another rank may be about to see it.
///
/// `returned` is called once, when `body` and its messages have ended and before the wait for other work. It is told whether the
/// rank has failed so far.
pub(super) fn run_rank<T, E: From<Error> + Display, F>(
    rank: usize,
    scope: &Arc<Scope>,
    connect: impl FnOnce() -> Result<Communicator>,
    body: impl AsyncFnOnce(Communicator) -> Result<T, E>,
    failed: impl FnOnce(Failure<E>) -> F,
    returned: impl FnOnce(bool),
) -> Result<T, F> {
    let mut connected = None;
    let mut returned = Some(returned);
    let mut report_return = |has_failed| {
        if let Some(returned) = returned.take() {
            returned(has_failed);
        }
    };
    let run = || {
        let comm = connect()?;
        let device = comm.device().clone();
        let (traffic, timeout) = connected.insert((comm.channel.traffic.clone(), comm.timeout()));
        scope.include(device.runtime());
        let value = block_on(async {
            let value = body(comm).await?;
            traffic.drain(*timeout, Some(scope)).await?;
            traffic.failure.outcome()?;
            Ok::<_, E>(value)
        })??;
        report_return(false);
        block_on(async {
            // A task can submit more work and messages before it ends.
            loop {
                traffic.drain(*timeout, Some(scope)).await?;
                let had_tasks = scope.has_unfinished_tasks();
                scope.drain(patience_for(*timeout)).await?;
                if !had_tasks && traffic.unfinished() == 0 {
                    break;
                }
            }
            traffic.failure.outcome()?;
            if traffic.meeting_timeouts.load(Ordering::Relaxed) > 0 {
                // A kernel that gave up on a peer is a message that failed.
                device.runtime().check()?;
            }
            Ok(value)
        })?
    };
    let outcome = match catch_panic(|| Scope::within(Some(scope.clone()), run)) {
        Ok(outcome) => outcome.map_err(|error: E| Failure { reason: error.to_string(), error }),
        Err(reason) => {
            Err(Failure { error: Error::RankFailed { rank, reason: reason.clone() }.into(), reason })
        }
    };
    let cause =
        outcome.as_ref().err().map(|failure| Error::RankFailed { rank, reason: failure.reason.clone() });
    let outcome = outcome.map_err(failed);
    if let Some((traffic, _)) = &connected {
        if let Some(cause) = &cause {
            let meetings = traffic.meetings.lock().clone();
            meetings.iter().for_each(|rendezvous| rendezvous.fail(cause));
        }
        traffic.close();
    }
    report_return(true);
    if let Some((_, timeout)) = connected.filter(|_| cause.is_some()) {
        // A deadlock here only means that nothing is left to save.
        let _ = block_on(scope.finish_host_tasks(patience_for(timeout)));
    }
    outcome
}

/// Calls `body`, and fails if it does, or if work that it submitted has [failed unseen](super#the-end-of-a-job) by the time that it
/// returns. Its work is that of a rank, and nothing here waits for it.
pub fn check_unseen_failures<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let scope = Scope::new();
    let value = Scope::within(Some(scope.clone()), body)?;
    scope.check()?;
    Ok(value)
}

/// Blocks on `future`, and moves the messages on even while that awaits something else.
pub(super) fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    let mut future = pin!(future);
    host::block_on(std::future::poll_fn(|cx| {
        pump::run(Some(cx.waker()));
        future.as_mut().poll(cx)
    }))
}
