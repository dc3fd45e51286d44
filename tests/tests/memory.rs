//! Memory stays flat however much is submitted. It is a binary with one test, so that nothing else allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use wakeline::comm::Communicator;
use wakeline::{Device, Result};
use wakeline_tests::{Step, backends, on_ranks, seeds, within_deadline};

struct Counting;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let live = LIVE.fetch_add(layout.size(), Relaxed) + layout.size();
        if live > PEAK.load(Relaxed) {
            PEAK.store(live, Relaxed);
        }
        // SAFETY: our caller makes the same promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: our caller makes the same promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Resident bytes, which include the driver's. 0 where there is no `/proc`.
fn resident() -> usize {
    let text = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    text.split(' ').nth(1).map_or(0, |pages| 4096 * pages.parse::<usize>().unwrap())
}

/// Runs `work` for a twentieth of `count` to warm up, and then for all of it. The heap may peak `slack` bytes higher,
/// for the backlog. A leak of one byte in a submission would exceed that at five million.
///
/// A backlog grows if the machine stalls whoever it waits for by half a second, so there are three tries. A leak shows in each.
fn assert_flat(what: &str, count: u64, slack: usize, work: impl Fn(u64) -> Result<()>) {
    within_deadline(|| work(count / 20)).unwrap();
    let is_flat = |_| {
        let (live, was_resident) = (LIVE.load(Relaxed), resident());
        PEAK.store(live, Relaxed);

        within_deadline(|| work(count)).unwrap();

        let (heap, grown) =
            (PEAK.load(Relaxed).saturating_sub(live), resident().saturating_sub(was_resident));
        println!("{what}, {count}: the heap peaked {heap} bytes higher, and {grown} more are resident");
        heap < slack && grown < 64 << 20
    };
    assert!((0..3).any(is_flat), "{what}");
}

/// Mostly launches on one queue. Now and then, another queue reads and a temporary buffer comes and goes.
async fn submit(device: &Device, count: u64, awaited: bool) -> Result<()> {
    let (queue, other, step) = (device.queue()?, device.queue()?, Step::load(device).await?);
    let (x, mut y, mut z, mut expected) = (device.alloc(1)?, device.alloc(1)?, device.alloc(1)?, [0]);
    for turn in 0..count as u32 {
        let event = match turn % 1000 {
            0 => step.apply(&other, &x, &mut z, 0)?,
            1 => step.apply(&other, &device.alloc(1)?, &mut z, 0)?,
            _ => {
                Step::on_host(&[0], &mut expected, turn);
                step.apply(&queue, &x, &mut y, turn)?
            }
        };
        if awaited {
            event.await?;
        }
    }
    assert_eq!(*queue.download(&y)?.await?, expected);
    assert!(device.counters().device_allocations < 200);
    other.event()?.await
}

/// Rank 0 sends and rank 1 receives, and neither awaits. Each stalls once, as on a busy machine.
async fn stream(comm: Communicator, count: u64) -> Result<()> {
    let mut x = comm.device().alloc::<u32>(1)?;
    comm.barrier()?.await?;
    let mut next = || if comm.rank() == 0 { comm.send(1, 0, &x) } else { comm.receive(0, 0, &mut x) };
    for turn in 1..count {
        if turn == (1 + comm.rank() as u64) * count / 8 {
            std::thread::sleep(Duration::from_millis(150));
        }
        drop(next()?);
    }
    next()?.await
}

#[test]
fn millions_of_submissions_leave_memory_flat() {
    for backend in backends() {
        let (name, device) = (backend.backend(), backend.open(0).unwrap());
        // `WAKELINE_EFFORT=100` makes it at least ten million of each. An await costs two wake-ups, so there are fewer.
        let count = seeds(100_000).end;
        let dropped = if name == "reference" { count.max(1_000_000) } else { count };
        assert_flat(&format!("{name}, dropped"), dropped, 4 << 20, |count| {
            pollster::block_on(submit(&device, count, false))
        });
        assert_flat(&format!("{name}, awaited"), count, 1 << 20, |count| {
            pollster::block_on(submit(&device, count, true))
        });
        // The backlog is up to 2,048 receives and twice as many direct sends, at some 3 KB each.
        let messages = |count| on_ranks(&backend, 2, async |comm| stream(comm, count).await).map(drop);
        assert_flat(&format!("{name}, messages"), 30_000, 24 << 20, messages);
    }
}
