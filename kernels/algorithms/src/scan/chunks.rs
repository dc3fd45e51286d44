//! A scan on a CPU: each item goes through a chunk in order.

use wakeline_core::lang::*;

use super::job::{Job, Words};
use super::tiles::WRITES_TOTAL;
use crate::counted::counted_len;

pub(super) const CHUNK: usize = 1 << 14;

/// # Safety
///
/// The buffers suit the job for `room` elements, and there is an item for each chunk of those.
#[kernel]
pub(super) unsafe fn scan_chunks<J: Job>(
    item: Item,
    #[constant] pass: u32,
    job: J,
    room: usize,
    limit: &[u32],
    first: &[J::First],
    second: &[J::Second],
    first_out: &[Relaxed<J::FirstOut>],
    second_out: &[Relaxed<J::SecondOut>],
    count: &[Relaxed<u32>],
    prefixes: &[Relaxed<Words>],
) {
    let len = counted_len(room, limit);
    let start = item.index() * CHUNK;
    let end = len.min(start + CHUNK);
    let mut before = job.identity();
    if pass == WRITES_TOTAL {
        for at in start..end {
            // SAFETY: `at` is below `len`.
            let element = unsafe { job.fetch(at, len, (first, second), first_out) };
            before = job.combine(before, job.partial(element));
        }
        prefixes[item.index()].store(before.to_words());
        return;
    }

    let before_chunk =
        if prefixes.is_empty() { before } else { J::Partial::from_words(prefixes[item.index()].load()) };
    for at in start..end {
        // SAFETY: `at` is below `len`.
        unsafe {
            let element = job.fetch(at, len, (first, second), first_out);
            let own = job.partial(element);
            let through = job.combine(before, own);
            // A small float would be lost if it were added straight to the large sum of all earlier chunks.
            job.emit(
                at,
                element,
                own,
                job.combine(before_chunk, job.settle(before, through)),
                (first_out, second_out),
            );
            before = through;
        }
    }
    if end == len && (start < len || start == 0) {
        let results = job.finish(len, job.combine(before_chunk, before), first_out);
        for count in count {
            count.store(results);
        }
    }
}
