//! Ways in which safe code could hang the runtime, or make it use memory unsoundly.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use parking_lot::Mutex;
use wakeline::comm::{Communicator, InProcess, Joint, Meeting, Round, Subject, Topology, Window};
use wakeline::{Buffer, Device, Error, Queue, Result, Space, args};
use wakeline_spmv::{DistributedMatrix, Distribution, summarize};
use wakeline_tests::{on_every_backend, on_every_device, on_ranks, within_deadline};

use crate::{Step, held_queue, pattern, read, refusal};

/// Calls `body` on every thread of rayon's global pool at once.
fn on_all_rayon_threads<T: Send>(body: impl Fn(usize) -> Result<T> + Sync) -> Vec<T> {
    // Two such calls at once could each take some of the threads.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let all_are_here = Barrier::new(rayon::current_num_threads());
    let outcomes = within_deadline(|| {
        rayon::broadcast(|thread| {
            all_are_here.wait();
            body(thread.index())
        })
    });
    outcomes.into_iter().collect::<Result<_>>().unwrap()
}

async fn laplacian(comm: &Communicator) -> Result<DistributedMatrix<f64>> {
    DistributedMatrix::load(comm, &"stencil7:40".parse()?, Distribution::Even).await
}

/// A row sums to the number of neighbours that it lacks.
const SUM_OF_ENTRIES: f64 = 6.0 * 40.0 * 40.0;

#[test]
fn host_kernels_end_while_all_of_rayons_threads_wait_for_them() -> Result<()> {
    let comm = Communicator::single(wakeline::open("reference")?)?;
    let matrix = Mutex::new(pollster::block_on(laplacian(&comm))?);

    let sums = on_all_rayon_threads(|_| {
        // Held work runs on the device's thread, which is not one of the pool's.
        let (queue, gate) = held_queue(comm.device())?;
        let mut y = comm.device().alloc(64_000)?;
        matrix.lock().apply(&queue, &queue.upload_new(vec![1.0; 64_000])?, &mut y)?;
        gate.open();
        Ok(pollster::block_on(queue.download(&y)?)?.iter().sum::<f64>())
    });

    assert!(sums.iter().all(|&sum| sum == SUM_OF_ENTRIES));
    Ok(())
}

#[test]
fn jobs_end_while_all_of_rayons_threads_wait_for_them() {
    let job = async |comm: Communicator| {
        let mut matrix = laplacian(&comm).await?;
        let queue = comm.device().queue()?;
        let mut y = comm.device().alloc(matrix.local_rows())?;
        matrix.apply(&queue, &queue.upload_new(vec![1.0; matrix.local_columns()])?, &mut y)?;
        Ok(summarize(&comm, &y).await?.sum)
    };

    let sums = on_all_rayon_threads(|thread| {
        let sim = wakeline::sim::Simulation::new(thread as u64);
        let simulated = sim.run(async { InProcess::new().run(vec![sim.device()?, sim.device()?], job) })?;
        Ok([simulated, on_ranks(&wakeline::Selection::new("reference")?, 2, job)?].concat())
    });

    assert!(sums.concat().iter().all(|&sum| sum == SUM_OF_ENTRIES));
}

#[test]
fn what_a_recorded_launch_relies_on_cannot_change_until_the_recording_is_dropped() {
    on_every_device(async |device| {
        let step = Step::load(&device).await?;
        let queue = device.queue()?;
        let mut indices = queue.upload_new(pattern(8, 1))?;
        let mut y = device.alloc(4)?;
        let mut earlier = device.record(|| {
            step.apply(&queue, &y, indices.slice_mut(..0)?, 0).and(queue.zero(indices.slice_mut(3..5)?))
        })?;
        let validated = read(&queue, &indices).await?[..4].to_vec();

        let mut recording = device.record(|| {
            let _frozen = indices.slice(..4)?.freeze();
            step.apply(&queue, indices.slice(..4)?, &mut y, 0)
        })?;

        assert!(refusal(queue.upload(pattern(8, 2), &mut indices)).starts_with("this buffer is frozen"));
        assert!(step.apply(&queue, &y, &mut indices, 0).is_err() && earlier.replay().is_err());
        let mut parts = indices.split(&[4, 4])?;
        assert!(queue.zero(&mut parts[0]).is_err() && queue.zero(&mut parts[1]).is_ok());
        recording.replay()?;
        assert!(read(&queue, &y).await?.into_iter().eq(validated.iter().map(|index| 4 * index)));
        let outer = device.record(|| recording.replay())?;
        drop(recording);
        assert!(queue.zero(&mut parts[0]).is_err());
        drop(outer);
        queue.zero(&mut parts[0])?.await
    });
}

#[test]
fn a_frozen_range_refuses_a_message_before_it_is_posted_and_spares_a_replay_beside_it() {
    on_every_backend(|backend| {
        on_ranks(backend, 1, async |comm| {
            let step = Step::load(comm.device()).await?;
            let queue = comm.device().queue()?;
            let ones = queue.upload_new(vec![1; 4])?;
            let mut x = comm.device().alloc(8)?;
            let mut beside = comm.device().record(|| {
                step.apply(&queue, &ones, x.slice_mut(4..)?, 0)?;
                step.apply(&queue, &ones, x.slice_mut(4..)?, 0)
            })?;
            comm.send(0, 0, &ones)?;

            let frozen = x.slice(..4)?.freeze();
            assert!(
                comm.receive(0, 0, x.slice_mut(..4)?).is_err() && comm.receive_up_to(0, 0, &mut x).is_err()
            );
            beside.replay()?;
            drop(frozen);

            comm.receive(0, 0, x.slice_mut(..4)?)?;
            assert_eq!(read(&queue, &x).await?, [1, 1, 1, 1, 40, 40, 40, 40]);
            Ok(())
        })
        .map(drop)
    });
}

struct Idle;

impl Joint for Idle {
    fn describe(_: &Subject) -> String {
        "idle".into()
    }

    async fn run(&mut self, _: &mut Round<'_>) -> Result<()> {
        Ok(())
    }
}

/// Fails if the poison of `buffer` can be cleared.
async fn check_stays_poisoned(queue: &Queue, buffer: &mut Buffer<u32>, source: &Buffer<u32>) -> Result<()> {
    for _ in 0..2 {
        let overwritten = queue.copy(source, &mut *buffer)?.await;
        assert!(matches!(overwritten, Err(Error::Timeout { .. })), "{overwritten:?}");
    }
    Ok(())
}

#[test]
fn memory_that_a_stalled_peer_may_still_write_stays_poisoned() {
    let has_checked = Barrier::new(2);
    let devices = vec![wakeline::open("reference").unwrap(), wakeline::open("reference").unwrap()];
    let comms = InProcess::new().timeout(Duration::from_secs(2)).communicators(devices).unwrap();
    let rank = async |comm: &Communicator| {
        let queue = comm.device().queue()?;
        let topology = Topology::discover(comm, 0).await?;
        let window = Arc::new(Window::new(comm, &topology, 16).await?);
        let meeting = Meeting::new(comm, &topology, comm.device().queue()?, 0, Idle).await?;
        // SAFETY: it is the window's only buffer, and nothing else uses the block.
        let mut mapped = unsafe { window.buffer::<u32>(&queue, 4) }?;
        let mut on_host = comm.device().alloc_host(4)?;
        // It is too long to be buffered.
        let mut sent = comm.device().alloc_host(1 << 14)?;
        let mut private = comm.device().alloc::<u32>(4)?;
        let source = comm.device().alloc(4)?;
        if comm.rank() == 0 {
            let received = comm.receive(1, 0, &mut on_host)?;
            comm.send(1, 0, &sent)?;
            assert!(
                meeting.submit([0; 4], &args![&mut mapped, &mut private])?.await.is_err()
                    && received.await.is_err()
            );

            check_stays_poisoned(&queue, &mut mapped, &source).await?;
            check_stays_poisoned(&queue, &mut on_host, &source).await?;
            check_stays_poisoned(&queue, &mut sent, &comm.device().alloc(1 << 14)?).await?;
            queue.copy(&source, &mut private)?.await?;
        }
        has_checked.wait();
        Ok::<_, Error>(())
    };

    within_deadline(|| {
        std::thread::scope(|scope| {
            for comm in &comms {
                scope.spawn(|| pollster::block_on(rank(comm)).unwrap());
            }
        });
    });
}

#[test]
fn ranks_whose_topologies_differ_get_an_error() {
    on_every_backend(|backend| {
        on_ranks(backend, 3, async |comm| {
            let together = Topology::discover(&comm, 0).await?;
            let apart = Topology::discover(&comm, (comm.rank() / 2) as u64).await?;
            let own = if comm.rank() == 1 { &apart } else { &together };

            let meeting = Meeting::new(&comm, own, comm.device().queue()?, 0, Idle).await;
            let window = Window::new(&comm, own, 8).await;

            for refusal in [refusal(meeting), refusal(window)] {
                assert_eq!(refusal, "mismatched collectives: ranks 0 and 1 were given different topologies");
            }
            Ok(())
        })
        .map(drop)
    });
}

/// Fills the budget, drops that while a long queue of work still uses it, and allocates again.
struct Churn(Device, Step);

impl Joint for Churn {
    fn describe(_: &Subject) -> String {
        "churn".into()
    }

    async fn run(&mut self, _: &mut Round<'_>) -> Result<()> {
        let Self(device, step) = self;
        let queue = device.queue()?;
        let x = device.alloc(64)?;
        device.set_budget(Space::Device, Some(device.counters().device_bytes_in_use + 256));
        for _ in 0..2 {
            let mut y = device.alloc(64)?;
            step.apply_slowly(&queue, &x, &mut y, 1)?;
            for _ in 0..300 {
                step.apply(&queue, &x, &mut y, 1)?;
            }
        }
        Ok(())
    }
}

#[test]
fn an_allocation_over_the_budget_within_a_joint_operation_waits_for_the_device() {
    let job = async |comm: Communicator| {
        let device = comm.device();
        let churn = Churn(device.clone(), Step::load(device).await?);
        let meeting =
            Meeting::new(&comm, &Topology::discover(&comm, 0).await?, device.queue()?, 0, churn).await?;
        meeting.submit([0; 4], &[])?.await
    };

    on_every_backend(|backend| on_ranks(backend, 1, job).map(drop));
    within_deadline(|| InProcess::new().run(vec![Device::new(crate::released::Threaded::new())?], job))
        .unwrap();
}
