//! Calls that are refused, ranks that disagree or stay away, and faults.

use std::sync::Mutex;
use std::time::Duration;

use wakeline::comm::{Communicator, InProcess};
use wakeline::sim::{Fault, Simulation};
use wakeline::{Completion, Error, Gate, Request, Result, Selection};
use wakeline_allreduce::{Algorithm, Collectives, Options, ReduceOp};
use wakeline_tests::{backends, on_every_backend, on_ranks, pattern, read, refusal, seeds, within_deadline};

/// On one node the ranks agree in shared memory, and on several by messages.
const NODES: [[u64; 3]; 2] = [[0, 0, 0], [0, 0, 1]];

/// The error of `call` on each of three ranks, which stay until all have theirs. It fails if any cannot set up.
fn errors_of(
    backend: &Selection,
    nodes: [u64; 3],
    timeout: Duration,
    call: impl AsyncFn(&Communicator, &mut Collectives) -> Result<()> + Sync,
) -> Result<Vec<Error>> {
    let (errors, all_failed) = (Mutex::new(Vec::new()), Gate::new());
    let (all_have_failed, all_failed) = (all_failed.event(), Mutex::new(Some(all_failed)));
    let job = async |comm: Communicator| {
        let mut set_up = Collectives::with_options(&comm, Options::new().node(nodes[comm.rank()])).await;
        let outcome = match &mut set_up {
            Ok(collectives) => Ok(call(&comm, collectives).await.err()),
            Err(error) => Err(error.clone()),
        };
        errors.lock().unwrap().push((comm.rank(), outcome));
        if errors.lock().unwrap().len() == 3 {
            all_failed.lock().unwrap().take().into_iter().for_each(Gate::open);
        }
        all_have_failed.clone().await
    };
    let devices = (0..3).map(|rank| backend.open(rank)).collect::<Result<_>>()?;
    let outcome = InProcess::new().timeout(timeout).run(devices, job);
    let mut errors = errors.into_inner().unwrap();
    assert!(outcome.is_err() && errors.len() == 3, "{outcome:?}, {errors:?}");
    // One rank's failure to set up is the others' timeout, so it goes first.
    errors.sort_by_key(|(rank, outcome)| (matches!(outcome, Err(Error::Timeout { .. })), *rank));
    errors.into_iter().filter_map(|(_, error)| error.transpose()).collect()
}

#[test]
fn ranks_that_call_different_things_all_get_an_error_that_names_both() {
    type Call = fn(&Communicator, &mut Collectives) -> Result<Request>;
    let usual: Call = |comm, all| all.allreduce(ReduceOp::Sum, &mut comm.device().alloc::<f32>(10)?);
    let others: [(Call, _); 6] = [
        (
            |comm, all| all.allreduce(ReduceOp::Sum, &mut comm.device().alloc::<f32>(9)?),
            "allreduce (sum) of 9 f32 by chunked",
        ),
        (
            |comm, all| all.allreduce(ReduceOp::Sum, &mut comm.device().alloc::<f32>(0)?),
            "allreduce (sum) of 0 f32 by chunked",
        ),
        (
            |comm, all| all.allreduce(ReduceOp::Sum, &mut comm.device().alloc::<i32>(10)?),
            "allreduce (sum) of 10 i32 by chunked",
        ),
        (
            |comm, all| all.allreduce(ReduceOp::Max, &mut comm.device().alloc::<f32>(10)?),
            "allreduce (max) of 10 f32 by chunked",
        ),
        (
            |comm, all| all.broadcast(1, &mut comm.device().alloc::<f32>(10)?),
            "broadcast from rank 1 of 10 f32 by chunked",
        ),
        (
            |comm, all| {
                all.set_algorithm(Algorithm::Hierarchical)?;
                all.allreduce(ReduceOp::Sum, &mut comm.device().alloc::<f32>(10)?)
            },
            "allreduce (sum) of 10 f32 by hierarchical",
        ),
    ];
    on_every_backend(|backend| {
        for (nodes, (other, name)) in NODES.iter().flat_map(|&nodes| others.map(|other| (nodes, other))) {
            let errors = errors_of(backend, nodes, Duration::from_secs(100), async |comm, collectives| {
                collectives.set_algorithm(Algorithm::Chunked)?;
                usual(comm, collectives)?;
                let error =
                    (if comm.rank() == 2 { other } else { usual })(comm, collectives)?.await.unwrap_err();
                assert_eq!(async { usual(comm, collectives)?.await }.await, Err(error.clone()));
                Err(error)
            })?;
            let both =
                format!("rank 2 called {name} where rank 0 called allreduce (sum) of 10 f32 by chunked");
            assert_eq!(errors, vec![Error::Mismatch(both); 3]);
        }
        Ok(())
    });
}

#[test]
fn a_rank_that_never_arrives_is_a_timeout_that_names_it() {
    for backend in backends().iter().filter(|backend| backend.simulation().is_none()) {
        for (nodes, absent) in [(NODES[0], 1), (NODES[1], 0), (NODES[1], 2)] {
            let call = async |comm: &Communicator, collectives: &mut Collectives| match comm.rank() == absent
            {
                true => Ok(()),
                false => collectives.allreduce(ReduceOp::Sum, &mut comm.device().alloc::<f32>(10)?)?.await,
            };
            // Setting up has the same timeout, and other tests can hold a card's driver for longer than the first.
            let within = |seconds| errors_of(backend, nodes, Duration::from_secs(seconds), call);
            let again = |outcome, seconds| match outcome {
                Err(Error::Timeout { .. }) => within(seconds),
                outcome => outcome,
            };
            let errors = within_deadline(|| [4, 16].into_iter().fold(within(1), again)).unwrap();
            let names_it = |error: &Error| matches!(error, Error::Timeout { peer, .. } if *peer == absent);
            assert!(errors.len() == 2 && errors.iter().all(names_it), "{errors:?}");
        }
    }
}

#[test]
fn the_simulator_names_the_absent_rank_at_once() {
    let outcome = within_deadline(|| {
        on_ranks(&Simulation::new(0).into(), 3, async |comm| {
            let collectives = Collectives::new(&comm).await?;
            if comm.rank() != 1 {
                collectives.allgather(&mut comm.device().alloc::<u8>(3)?)?.await?;
            }
            comm.barrier()?.await
        })
    });
    let report = refusal(outcome);
    assert!(report.contains("allgather of 3 u8 by shared-memory, which rank 1 has not called"), "{report}");
}

#[test]
fn a_rank_that_ends_or_fails_without_the_call_is_named_at_once() {
    on_every_backend(|backend| {
        for (ending, named) in [(Ok(()), "rank 1"), (Err(Error::Data("no disk".into())), "no disk")] {
            for nodes in NODES {
                let outcome = on_ranks(backend, 3, async |comm| {
                    let collectives =
                        Collectives::with_options(&comm, Options::new().node(nodes[comm.rank()])).await?;
                    match comm.rank() {
                        1 => ending.clone(),
                        _ => {
                            collectives.allreduce(ReduceOp::Sum, &mut comm.device().alloc::<f32>(10)?)?.await
                        }
                    }
                });
                let message = refusal(outcome);
                assert!(message.contains(named) && !message.contains("timed out"), "{message}");
            }
        }
        Ok(())
    });
}

#[test]
fn a_poisoned_input_fails_the_call_on_every_rank() {
    on_every_backend(|backend| {
        for nodes in NODES {
            let errors = errors_of(backend, nodes, Duration::from_secs(100), async |comm, collectives| {
                let (queue, device) = (comm.device().queue()?, comm.device());
                let (mut staged, mut x) = (device.alloc_host::<u32>(4)?, device.alloc(4)?);
                if comm.rank() == 1 {
                    queue.host_task("load", wakeline::args![&mut staged], |_| {
                        Err::<(), _>(Error::Data("no disk".into()))
                    })?;
                }
                queue.copy(&staged, &mut x)?;
                collectives.allreduce(ReduceOp::Sum, &mut x)?;
                read(&queue, &x).await.map(drop)
            })?;
            let has_cause = |error: &Error| error.to_string().ends_with("no disk (in the host task `load`)");
            assert!(errors.len() == 3 && errors.iter().all(has_cause), "{errors:?}");
        }
        Ok(())
    });
}

#[test]
fn a_call_that_cannot_work_is_refused_and_leaves_the_ranks_in_step() {
    let job = async |comm: Communicator| {
        let (mut all, device, rank) = (Collectives::new(&comm).await?, comm.device(), comm.rank());
        let (queue, mut y) = (device.queue()?, device.alloc::<u32>(4)?);
        let mut x = queue.upload_new(pattern(5, rank))?;
        all.set_algorithm(Algorithm::Chunked)?;
        let messages = [
            refusal(all.allreduce(ReduceOp::Sum, (&x, &mut y))),
            refusal(all.reduce_scatter(ReduceOp::Min, (&x, &mut y))),
            refusal(all.allgather((&y, &mut x))),
            refusal(all.broadcast(2, &mut x)),
            refusal(all.allgather(&mut device.alloc_host::<u8>(2)?)),
            refusal(all.allgather(&mut wakeline::open("reference")?.alloc::<u8>(2)?)),
            refusal(Collectives::with_options(&comm, Options::new().chunk_bytes(100)).await),
            refusal(Collectives::with_options(&comm, Options::new().chunk_bytes(128 << rank)).await),
        ];
        let expected = [
            format!(
                "allreduce (sum) of 5 u32 by chunked needs an output of 5 elements on rank {rank}, not 4"
            ),
            format!(
                "reduce-scatter (min) of 5 u32 by chunked needs an output of {} elements on rank {rank}, not 4",
                3 - rank
            ),
            format!(
                "allgather of 5 u32 by chunked needs an input of {} elements on rank {rank}, not 4",
                3 - rank
            ),
            "there is no rank 2 among 2".into(),
            "a joint operation cannot use a host buffer".into(),
            "a buffer belongs to another device".into(),
            "a chunk of 100 bytes is not a multiple of 128 from 128 bytes to 1 GiB".into(),
            "mismatched collectives: ranks 0 and 1 set up collectives with different options".into(),
        ];
        assert_eq!(messages, expected);
        let foreign =
            if device.info().backend == "cuda" { Algorithm::SharedMemory } else { Algorithm::TwoShot };
        let message = refusal(all.set_algorithm(foreign));
        assert!(
            message.starts_with(&format!("the {foreign} algorithm is unavailable: it needs every rank")),
            "{message}"
        );

        all.broadcast(1, &mut x)?;
        assert_eq!((read(&queue, &x).await?, all.algorithm_for(0)), (pattern(5, 1), Algorithm::Chunked));
        Ok(())
    };
    on_every_backend(|backend| on_ranks(backend, 2, job).map(drop));
}

/// The job's outcome, once every future that it made has resolved.
fn run_with_faults(sim: &Simulation, algorithm: Algorithm, arm: impl Fn() + Sync) -> Result<Vec<Vec<u32>>> {
    let (events, mut outcome) = (Mutex::<Vec<Completion>>::default(), None);
    let rank = async |comm: Communicator| {
        let node = (algorithm == Algorithm::Hierarchical && comm.rank() == 2).into();
        let (mut collectives, queue) =
            (Collectives::with_options(&comm, Options::new().node(node)).await?, comm.device().queue()?);
        let mut x = queue.upload_new(pattern(70, comm.rank()))?;
        collectives.set_algorithm(algorithm)?;
        comm.barrier()?.await?;
        (comm.rank() == 0).then(&arm);
        for op in [ReduceOp::Average, ReduceOp::Max] {
            let event = collectives.allreduce(op, &mut x)?.event();
            events.lock().unwrap().push(event);
        }
        read(&queue, &x).await
    };
    let job = async {
        outcome = Some(InProcess::new().run(vec![sim.device()?, sim.device()?, sim.device()?], rank));
        let events = std::mem::take(&mut *events.lock().unwrap());
        futures::future::join_all(events).await;
        Ok(())
    };
    sim.run(job).expect("every future resolves, and no memory is freed in flight");
    outcome.unwrap()
}

#[test]
fn with_a_fault_at_any_step_every_future_resolves_and_no_wrong_result_is_given() {
    let algorithms =
        [Algorithm::SharedMemory, Algorithm::RecursiveDoubling, Algorithm::Chunked, Algorithm::Hierarchical];
    for (seed, algorithm) in seeds(1).flat_map(|seed| algorithms.map(|algorithm| (seed, algorithm))) {
        let (clean, right, at_start) =
            (Simulation::new(seed), Ok(vec![pattern(70, 1); 3]), Mutex::new(Vec::new()));
        let chances = || Fault::ALL.iter().map(|&fault| clean.chances(fault));
        assert_eq!(
            within_deadline(|| run_with_faults(&clean, algorithm, || at_start
                .lock()
                .unwrap()
                .extend(chances()))),
            right
        );

        let counts = chances().zip(at_start.into_inner().unwrap()).map(|(all, in_set_up)| all - in_set_up);
        for (fault, nth) in
            Fault::ALL.iter().zip(counts).flat_map(|(&fault, count)| (1..=count).map(move |nth| (fault, nth)))
        {
            let sim = Simulation::new(seed);

            let outcome = within_deadline(|| run_with_faults(&sim, algorithm, || sim.inject(fault, nth)));

            let cause = if fault == Fault::Allocation {
                "out of ".into()
            } else {
                format!("injected {fault:?} fault")
            };
            let is_named = outcome.as_ref().is_err_and(|error| error.to_string().contains(&cause));
            // Zeroing scratch that is then overwritten can fail without harm, and a send that the device cannot buffer goes to the host.
            let may_buffer = fault == Fault::Allocation && algorithm != Algorithm::SharedMemory;
            let is_harmless =
                (matches!(fault, Fault::Copy | Fault::Device) || may_buffer) && outcome == right;
            assert!(is_named || is_harmless, "seed {seed}, {algorithm}, {fault:?} {nth}: {outcome:?}");
        }
    }
}

#[test]
fn the_job_returns_the_error_of_a_rank_that_others_are_waiting_for() {
    let job = async |comm: Communicator| {
        let (collectives, mut x) = (Collectives::new(&comm).await?, comm.device().alloc::<f32>(10)?);
        let call = (comm.rank() != 1).then(|| collectives.allreduce(ReduceOp::Sum, &mut x)).transpose()?;
        comm.barrier()?.await?;
        call.ok_or(Error::Data("no disk".into()))?.await
    };
    on_every_backend(|backend| {
        (0..10).for_each(|_| assert_eq!(on_ranks(backend, 3, job), Err(Error::Data("no disk".into()))));
        Ok(())
    });
}

#[test]
fn across_nodes_a_call_that_nobody_awaits_still_names_the_absent_rank() {
    let (devices, timeout) =
        ((0..2).map(|_| wakeline::open("reference").unwrap()).collect(), Duration::from_millis(1200));
    let job = async |comm: Communicator| {
        let collectives = Collectives::with_options(&comm, Options::new().node(comm.rank() as u64)).await?;
        match comm.rank() {
            0 => std::thread::sleep(3 * timeout),
            _ => drop(collectives.allgather(&mut comm.device().alloc::<u8>(2)?)?),
        }
        Ok::<_, Error>(())
    };
    let outcome = within_deadline(|| InProcess::new().timeout(timeout).run(devices, job));
    assert!(matches!(outcome, Err(Error::Timeout { rank: 1, peer: 0, .. })), "{outcome:?}");
}
