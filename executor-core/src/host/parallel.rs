//! Spreads a kernel's items over the host's cores.
//!
//! The launching thread works too, and waits only for helpers that have started. So a launch ends even if the pool is busy, and it
//! never runs the program's own rayon jobs while it holds a queue.

use std::any::Any;
use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::pool::POOL;
use crate::backend::failed_check::FailedCheck;

/// A launch with smaller buffers starts alone, and asks for help only once it has taken [`ALONE`].
const SMALL_BYTES: usize = 1 << 20;
/// A few times what it takes to wake a thread.
const ALONE: Duration = Duration::from_micros(50);

type Work<'a> = dyn Fn(Range<usize>) + Sync + 'a;

struct Job {
    /// A helper holds the lock while it works. `None` once the launch is over.
    work: RwLock<Option<&'static Work<'static>>>,
    /// The first item that nobody has claimed. It orders nothing: the lock publishes the results.
    next: AtomicUsize,
    count: usize,
    threads: usize,
    failure: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job {
    /// Claims ranges until none is left. They shrink towards the end, so that the threads finish together.
    fn share(&self, work: &Work<'_>) {
        let end_from = |start: usize| {
            let len =
                ((self.count - start) / (2 * self.threads)).max(self.count / (64 * self.threads)).max(1);
            self.count.min(start + len)
        };
        let claim = || {
            self.next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |start| {
                (start < self.count).then(|| end_from(start))
            })
        };
        let outcome = FailedCheck::catch(|| {
            while let Ok(start) = claim() {
                work(start..end_from(start));
            }
        });
        if let Err(payload) = outcome {
            self.next.store(self.count, Ordering::Relaxed);
            self.failure.lock().get_or_insert(payload);
        }
    }
}

/// Calls `work` with disjoint ranges that make up `0..count`. `bytes` is the size of the data that they cover.
pub(crate) fn for_ranges(count: usize, bytes: usize, work: &Work<'_>) {
    let mut done = 0;
    if bytes < SMALL_BYTES {
        let started = Instant::now();
        while done < count && started.elapsed() < ALONE {
            let end = count.min(4 * done + 1);
            work(done..end);
            done = end;
        }
    }
    if done == count {
        return;
    }
    let Some(pool) = POOL.as_ref().filter(|pool| pool.current_num_threads() > 1 && count - done > 1) else {
        return work(done..count);
    };
    // SAFETY: the reference is taken out again below, under the lock that every user holds, and nothing before that unwinds.
    let lent = unsafe { std::mem::transmute::<&Work<'_>, &'static Work<'static>>(work) };
    let threads = pool.current_num_threads().min(count - done);
    let job = Arc::new(Job {
        work: RwLock::new(Some(lent)),
        next: done.into(),
        count,
        threads,
        failure: Mutex::default(),
    });
    for _ in 1..threads {
        let job = job.clone();
        pool.spawn(move || {
            let Some(lock) = job.work.try_read() else { return };
            if let Some(work) = *lock {
                job.share(work);
            }
        });
    }
    job.share(work);
    *job.work.write() = None;
    let failure = job.failure.lock().take();
    if let Some(payload) = failure {
        resume_unwind(payload);
    }
}

/// Calls `work` for each of `parts`, on this thread and on those of Wakeline's pool, and returns the results in order. A panic
/// reaches the caller.
///
/// It suits a [`HostFn`](crate::HostFn), since it ends even if no other thread is free. Each part should be worth waking one for, and
/// `work` must not wait for other work of Wakeline's.
pub fn map_parallel<P: Send, R: Send>(
    parts: impl IntoIterator<Item = P>,
    work: impl Fn(P) -> R + Sync,
) -> Vec<R> {
    let slots: Vec<_> = parts.into_iter().map(|part| Mutex::new((Some(part), None))).collect();
    for_ranges(slots.len(), usize::MAX, &|range| {
        for slot in &slots[range] {
            let (part, result) = &mut *slot.lock();
            *result = part.take().map(&work);
        }
    });
    slots.into_iter().filter_map(|slot| slot.into_inner().1).collect()
}
