//! Lets a simulated queue wait for words in memory that other devices' kernels raise.

use std::future::poll_fn;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use wakeline_core::backend::Words;

/// The waits of all simulations. Each is woken only when it can end, so no simulation disturbs another's order.
static WAITING: Mutex<Vec<(Words, Waker)>> = Mutex::new(Vec::new());

/// # Safety
///
/// The words are valid.
unsafe fn have_risen(words: &Words) -> bool {
    let load = |address| {
        // SAFETY: our caller vouches for them, and they are used only atomically.
        unsafe { AtomicU64::from_ptr(ptr::with_exposed_provenance_mut(address)) }.load(Ordering::Acquire)
    };
    words.leads.iter().all(|&(address, lead)| load(address) >= load(words.base) + lead)
}

/// # Safety
///
/// The words are valid until this resolves or is dropped.
pub(super) async unsafe fn wait_for(words: &Words) {
    struct Withdraw<'a>(&'a Words);
    impl Drop for Withdraw<'_> {
        fn drop(&mut self) {
            let _dropped_outside_the_lock: Vec<_> =
                WAITING.lock().extract_if(.., |(words, _)| words == self.0).collect();
        }
    }
    let _withdraw = Withdraw(words);
    poll_fn(|cx| {
        let mut waiting = WAITING.lock();
        // SAFETY: our caller makes the same promise.
        if unsafe { have_risen(words) } {
            return Poll::Ready(());
        }
        waiting.push((words.clone(), cx.waker().clone()));
        Poll::Pending
    })
    .await;
}

/// To be called after each kernel.
pub(super) fn wake_those_that_can_end() {
    // SAFETY: a wait is listed only while its words are valid.
    let can_end = |(words, _): &mut (Words, Waker)| unsafe { have_risen(words) };
    // They are woken under the lock, so a kernel's waiters are runnable before its queue goes on, whichever thread has seen them first.
    WAITING.lock().extract_if(.., can_end).for_each(|(_, waker)| waker.wake());
}
