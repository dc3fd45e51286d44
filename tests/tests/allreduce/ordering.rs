//! Collectives among other work: late ranks, replays, long runs and several at once.

use wakeline::comm::Communicator;
use wakeline::{Buffer, Result};
use wakeline_allreduce::{Collectives, Options, ReduceOp};
use wakeline_tests::{Step, eventually, held_queue, on_every_backend, on_ranks, pattern, read};

use crate::rig::Rig;

/// Every rank's vector, to follow a chain of calls on the host.
struct Model(Vec<Vec<u32>>);

impl Model {
    fn new(ranks: usize, len: usize) -> Self {
        Self((0..ranks).map(|rank| pattern(len, rank)).collect())
    }

    fn allreduce(&mut self, len: usize) {
        for index in 0..len {
            let sum = self.0.iter().fold(0u32, |sum, own| sum.wrapping_add(own[index]));
            self.0.iter_mut().for_each(|own| own[index] = sum);
        }
    }

    /// [`Step`] on each rank, with its first vector and its number.
    fn step(&mut self) {
        for (rank, own) in self.0.iter_mut().enumerate() {
            Step::on_host(&pattern(own.len(), rank), own, rank as u32);
        }
    }
}

async fn start(comm: &Communicator, len: usize) -> Result<(Rig, Step, Buffer<u32>, Buffer<u32>)> {
    let rig = Rig::new(comm, Options::new()).await?;
    let own = || rig.queue.upload_new(pattern(len, comm.rank()));
    let (x, y) = (own()?, own()?);
    Ok((rig, Step::load(comm.device()).await?, x, y))
}

#[test]
fn a_late_rank_holds_up_the_results_and_no_caller() {
    let job = async |comm: Communicator| {
        let ((mut rig, step, x, mut y), mut model) = (start(&comm, 300).await?, Model::new(3, 300));
        for (round, algorithm) in rig.algorithms().into_iter().enumerate() {
            rig.collectives.set_algorithm(algorithm)?;
            // One rank calls only after the others have, and another's data is not there yet.
            let (is_absent, (queue, gate)) = (comm.rank() == round % 3, held_queue(comm.device())?);
            let gate = if comm.rank() == (round + 1) % 3 {
                Some(gate)
            } else {
                gate.open();
                None
            };
            step.apply_slowly(&queue, &x, &mut y, comm.rank() as u32)?;
            let mut calls =
                || [300, 7].map(|len| rig.collectives.allreduce(ReduceOp::Sum, y.slice_mut(..len)?));
            let early = (!is_absent).then(&mut calls);
            comm.barrier()?.await?;
            for request in early.unwrap_or_else(calls) {
                assert!(request?.status().is_pending());
            }
            comm.barrier()?.await?;
            gate.into_iter().for_each(|gate| gate.open());

            model.step();
            [300, 7].into_iter().for_each(|len| model.allreduce(len));
            assert_eq!(read(&rig.queue, &y).await?, model.0[comm.rank()], "{algorithm}");
        }
        Ok(())
    };
    on_every_backend(|backend| on_ranks(backend, 3, job).map(drop));
}

#[test]
fn replays_follow_their_data_and_allocate_nothing() {
    let job = async |comm: Communicator| {
        let ((mut rig, step, x, mut y), mut model) = (start(&comm, 500).await?, Model::new(3, 500));
        for algorithm in rig.algorithms() {
            rig.collectives.set_algorithm(algorithm)?;
            let mut calls = || {
                step.apply(&rig.queue, &x, &mut y, comm.rank() as u32)?;
                [500, 3, 90].iter().try_for_each(|&len| {
                    rig.collectives.allreduce(ReduceOp::Sum, y.slice_mut(..len)?).map(drop)
                })
            };
            let mut recording = comm.device().record(&mut calls)?;
            let mut warm = None;
            for round in 0..5 {
                // A replay and the same calls can stand for each other.
                if round == 3 && comm.rank() == 1 {
                    calls()?
                } else {
                    recording.replay()?.await?
                }
                warm.get_or_insert(comm.device().counters());
            }
            for _ in 0..6 {
                model.step();
                [500, 3, 90].into_iter().for_each(|len| model.allreduce(len));
            }
            assert_eq!(read(&rig.queue, &y).await?, model.0[comm.rank()], "{algorithm}");
            // A send that is buffered takes memory from the pool, which may be the first to need that much.
            let (warm, now) = (warm.unwrap(), comm.device().counters());
            let has_buffered = now.bytes_buffered > warm.bytes_buffered;
            assert!(now.device_allocations == warm.device_allocations || has_buffered, "{algorithm}");
        }
        Ok(())
    };
    on_every_backend(|backend| on_ranks(backend, 3, job).map(drop));
}

/// Makes `calls` allreduces with no wait between them, of sizes that keep changing. In each, one rank gives its first vector
/// and the others their last result. Those are an odd number, so no error is ever multiplied away.
pub(crate) async fn back_to_back(comm: &Communicator, rig: &Rig, calls: usize, longest: usize) -> Result<()> {
    let (rank, ranks) = (comm.rank(), comm.size());
    assert!(ranks.is_multiple_of(2));
    let (firsts, mut expected) = (Model::new(ranks, longest).0, pattern(longest, 99));
    let (x, mut y) = (rig.queue.upload_new(firsts[rank].clone())?, rig.queue.upload_new(expected.clone())?);
    // Mostly short, so that the host can follow.
    let len = |call: usize| {
        1 + crate::oracle::hash(call as u64) as usize % if call % 97 == 1 { longest } else { 100 }
    };
    for call in 0..calls {
        let y = y.slice_mut(..len(call))?;
        match call % ranks == rank {
            true => rig.collectives.allreduce(ReduceOp::Sum, (x.slice(..y.len())?, y))?,
            false => rig.collectives.allreduce(ReduceOp::Sum, y)?,
        };
    }
    for call in 0..calls {
        for (total, first) in expected[..len(call)].iter_mut().zip(&firsts[call % ranks]) {
            *total = total.wrapping_mul(ranks as u32 - 1).wrapping_add(*first);
        }
    }
    assert!(read(&rig.queue, &y).await? == expected);
    Ok(())
}

#[test]
fn more_calls_than_a_queue_holds_go_back_to_back() {
    on_every_backend(|backend| {
        let calls = if backend.backend() == "reference" || backend.backend() == "cuda" { 5000 } else { 100 };
        let job =
            async |comm| back_to_back(&comm, &Rig::new(&comm, Options::new()).await?, calls, 1000).await;
        on_ranks(backend, 4, job).map(drop)
    });
}

#[test]
fn two_handles_do_not_wait_for_each_other() {
    let job = async |comm: Communicator| {
        let (handles, queue) =
            ([Collectives::new(&comm).await?, Collectives::new(&comm).await?], comm.device().queue()?);
        let mut buffers =
            [queue.upload_new(pattern(99, comm.rank()))?, queue.upload_new(pattern(77, comm.rank()))?];
        for which in [comm.rank() % 2, 1 - comm.rank() % 2] {
            handles[which].allreduce(ReduceOp::Max, &mut buffers[which])?;
        }
        assert_eq!(
            [read(&queue, &buffers[0]).await?, read(&queue, &buffers[1]).await?],
            [pattern(99, 3), pattern(77, 3)]
        );
        Ok(())
    };
    on_every_backend(|backend| on_ranks(backend, 4, job).map(drop));
}

#[test]
fn a_call_outlives_its_handle_its_request_and_its_input_and_then_all_memory_comes_back() {
    let job = async |comm: Communicator| {
        for algorithm in Rig::new(&comm, Options::new()).await?.algorithms() {
            let (mut collectives, (queue, gate)) =
                (Collectives::new(&comm).await?, held_queue(comm.device())?);
            let (x, mut y) = (queue.upload_new(pattern(200, comm.rank()))?, comm.device().alloc(200)?);
            collectives.set_algorithm(algorithm)?;
            drop(collectives.allreduce(ReduceOp::Min, (&x, &mut y))?);
            drop((collectives, x));
            gate.open();
            assert_eq!(read(&queue, &y).await?, pattern(200, 0), "{algorithm}");
        }
        Ok(comm.device().clone())
    };
    on_every_backend(|backend| {
        for device in on_ranks(backend, 2, job)? {
            eventually("the memory came back", || device.counters().device_bytes_in_use == 0);
        }
        Ok(())
    });
}
