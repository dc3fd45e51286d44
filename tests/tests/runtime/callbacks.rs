//! A backend whose events have callbacks is never polled for them.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use wakeline::Result;
use wakeline::backend::{Event, Status};
use wakeline_tests::{eventually, pattern, within_deadline};

use crate::scripted::with_events;

/// It ends when the test's sender is dropped, and counts how often it is asked.
struct Counted {
    ended: Shared<oneshot::Receiver<()>>,
    own: Shared<oneshot::Receiver<()>>,
    queries: Arc<AtomicUsize>,
}

impl Future for Counted {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Status {
        self.queries.fetch_add(1, Ordering::SeqCst);
        self.own.poll_unpin(cx).map(|_| Ok(()))
    }
}

impl Event for Counted {
    fn status(&self) -> Status {
        self.queries.fetch_add(1, Ordering::SeqCst);
        self.ended.clone().now_or_never().map_or(Poll::Pending, |_| Poll::Ready(Ok(())))
    }
}

#[test]
fn an_event_with_a_callback_wakes_the_core_and_is_not_asked_meanwhile() -> Result<()> {
    let (end, ended) = oneshot::channel();
    let ended = ended.shared();
    let queries = Arc::new(AtomicUsize::new(0));
    let theirs = queries.clone();
    let device = with_events(move || {
        Box::new(Counted { ended: ended.clone(), own: ended.clone(), queries: theirs.clone() })
    })?;
    let queue = device.queue()?;
    let x = queue.upload_new(pattern(4, 1))?;
    // Its memory comes back only when the core has seen the download end.
    drop(queue.download(&x)?);

    // Polling would ask some thousand times in this while.
    std::thread::sleep(Duration::from_millis(100));
    assert!(queries.load(Ordering::SeqCst) < 10 && device.counters().pinned_bytes_in_use > 0);
    drop(end);

    eventually("the callback has woken the core", || device.counters().pinned_bytes_in_use == 0);
    assert_eq!(*within_deadline(|| queue.download(&x)?.wait())?, pattern(4, 1));
    Ok(())
}
