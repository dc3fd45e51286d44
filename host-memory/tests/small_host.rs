//! Grants on a host of 64 MiB, which `RLIMIT_RSS` stands for. It is a binary with one test, so that nothing else allocates.

#![cfg(target_os = "linux")]

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use wakeline_host_memory::{Cache, Grant, Shortage, max_bytes, register_cache, wait_until_exhausted};

const HOST_BYTES: u64 = 64 << 20;
/// The host has room for one such block, and not for two. The allocator maps one so large on its own, and unmaps it when it is freed.
const BLOCK_BYTES: usize = 40 << 20;

struct OneBlock(Mutex<Vec<u8>>);

impl Cache for OneBlock {
    fn release(&self) {
        *self.0.lock().unwrap() = Vec::new();
    }
}

/// An empty vector, to which its owner never writes.
fn allocate(grant: Grant) -> Result<Vec<u8>, Shortage> {
    let mut block = Vec::with_capacity(BLOCK_BYTES);
    grant.touch(block.spare_capacity_mut())?;
    Ok(block)
}

fn assert_short<T: std::fmt::Debug>(outcome: Result<T, Shortage>) {
    let Shortage { wanted, available, .. } = outcome.unwrap_err();
    assert_eq!(wanted, BLOCK_BYTES as u64);
    assert!(available.is_some_and(|bytes| bytes <= HOST_BYTES - wanted), "{available:?}");
}

fn a_block_counts_before_its_owner_uses_it_and_until_it_is_freed() {
    let block = Grant::new(BLOCK_BYTES).and_then(allocate).unwrap();
    assert_short(Grant::new(BLOCK_BYTES));

    drop(block);
    assert!(Grant::new(BLOCK_BYTES).is_ok());
}

fn of_two_grants_for_the_same_memory_the_later_to_touch_it_fails() {
    let [first, second] = [(); 2].map(|()| Grant::new(BLOCK_BYTES).unwrap());

    let _block = allocate(first).unwrap();

    assert_short(allocate(second));
}

fn a_cache_is_released_before_anything_is_refused() {
    let cache = Arc::new(OneBlock(Grant::new(BLOCK_BYTES).and_then(allocate).unwrap().into()));
    register_cache(Arc::<OneBlock>::downgrade(&cache));

    assert!(Grant::new(BLOCK_BYTES).and_then(allocate).is_ok());
    assert_eq!(cache.0.lock().unwrap().capacity(), 0);
}

fn the_watch_notices_memory_that_was_taken_without_a_grant() {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(wait_until_exhausted()));
    let mut hoard = vec![vec![1u8; HOST_BYTES as usize]];

    // The process must grow while it is watched. The deadline is a minute.
    let noticed = (0..6000).find_map(|_| {
        hoard.push(vec![1; 32 << 10]);
        receiver.recv_timeout(Duration::from_millis(10)).ok()
    });

    assert!(matches!(noticed, Some(Some((held, free))) if held + free >= HOST_BYTES), "{noticed:?}");
}

#[test]
fn a_small_host_refuses_what_it_lacks_and_no_more() {
    let limit = libc::rlimit64 { rlim_cur: HOST_BYTES, rlim_max: HOST_BYTES };
    // SAFETY: the input is a local.
    assert_eq!(unsafe { libc::setrlimit64(libc::RLIMIT_RSS, &limit) }, 0);
    assert_eq!(max_bytes(), Some(HOST_BYTES));

    a_block_counts_before_its_owner_uses_it_and_until_it_is_freed();
    of_two_grants_for_the_same_memory_the_later_to_touch_it_fails();
    a_cache_is_released_before_anything_is_refused();
    the_watch_notices_memory_that_was_taken_without_a_grant();
}
