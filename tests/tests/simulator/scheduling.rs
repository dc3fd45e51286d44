//! A seed fixes the order, seeds differ, and a deadlock is told at once.

use std::collections::HashSet;
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use wakeline::comm::{Communicator, InProcess};
use wakeline::sim::{Simulation, explore};
use wakeline::{Device, Error, Queue, Result, args};
use wakeline_tests::{held_queue, refusal, within_deadline};

type Log = Arc<Mutex<Vec<usize>>>;

fn note(queue: &Queue, log: &Log, entry: usize) -> Result<()> {
    let log = log.clone();
    let call = move |_, []: [_; 0]| {
        log.lock().unwrap().push(entry);
        Ok(())
    };
    // SAFETY: the closure touches no buffer.
    unsafe { queue.native("note", [], call) }.map(drop)
}

/// Logs from two queues, a host task and the rank itself, around a message.
async fn log_on_rank(comm: Communicator, log: &Log) -> Result<()> {
    let (device, rank) = (comm.device(), comm.rank());
    let (queues, x, mut y) =
        ([device.queue()?, device.queue()?], device.alloc::<u8>(1)?, device.alloc::<u8>(1)?);
    (0..6).try_for_each(|turn| note(&queues[turn % 2], log, 10 * rank + turn))?;
    comm.send((rank + 1) % 3, 0, &x)?;
    queues[0].follow(&comm.receive((rank + 2) % 3, 0, &mut y)?.event())?;
    let theirs = log.clone();
    queues[0]
        .host_task("note", [], move |_| Ok(theirs.lock().map(|mut log| log.push(10 * rank + 6)).is_ok()))?
        .await?;
    log.lock().unwrap().push(10 * rank + 7);
    queues[1].event()?.await
}

/// So long that a busy machine cannot spoil a replay.
fn patient(seed: u64) -> Simulation {
    let sim = Simulation::new(seed);
    sim.set_patience(Duration::from_secs(100));
    sim
}

#[test]
fn a_seed_gives_the_same_order_across_ranks_and_other_seeds_give_others() {
    let order = |seed| {
        let (sim, log) = (patient(seed), Log::default());
        let devices = (0..3).map(|_| sim.device().unwrap()).collect();
        within_deadline(|| InProcess::new().run(devices, async |comm| log_on_rank(comm, &log).await))
            .unwrap();
        assert!(sim.is_replayable());
        log.lock().unwrap().clone()
    };

    let orders: Vec<_> = (0..40).map(order).collect();

    assert_eq!(orders, (0..40).map(order).collect::<Vec<_>>());
    assert_eq!(orders.iter().collect::<HashSet<_>>().len(), 40);
}

#[test]
fn under_a_foreign_executor_every_interleaving_of_two_queues_comes_up_and_replays() {
    let order = |seed| {
        let (device, log) = (patient(seed).device()?, Log::default());
        let queues = [device.queue()?, device.queue()?];
        (0..4).try_for_each(|entry| note(&queues[entry / 2], &log, entry))?;
        pollster::block_on(queues[0].event()?.and(queues[1].event()?))?;
        Ok(log.lock().unwrap().clone())
    };
    let orders = || within_deadline(|| (0..400).map(order).collect::<Result<Vec<_>>>()).unwrap();

    let legal = [[0, 1, 2, 3], [0, 2, 1, 3], [0, 2, 3, 1], [2, 0, 1, 3], [2, 0, 3, 1], [2, 3, 0, 1]];
    assert_eq!(HashSet::<Vec<_>>::from_iter(orders()), legal.map(Vec::from).into());
    assert_eq!(orders(), orders());
}

#[test]
fn a_deadlock_among_devices_that_were_opened_one_by_one_says_who_waits_for_whom() {
    let devices: Vec<Device> = (0..2).map(|_| wakeline::open("sim:5").unwrap()).collect();

    let outcome = within_deadline(|| {
        InProcess::new().run(devices, async |comm| {
            let (queue, mut x) = (comm.device().queue()?.named("output"), comm.device().alloc::<u8>(1)?);
            comm.receive(1 - comm.rank(), 3, &mut x)?;
            queue.download(&x)?.wait()?;
            comm.send(1 - comm.rank(), 3, &x)?.await
        })
    });

    let line = |rank, peer| {
        format!(
            "\n  rank {rank} waits for `download` on output, held by the unmatched receive from rank {peer} (tag 3)"
        )
    };
    assert_eq!(refusal(outcome), format!("deadlock:{}{}", line(0, 1), line(1, 0)));
}

#[test]
fn waiting_behind_ones_own_gate_is_a_deadlock() {
    let sim = Simulation::new(0);

    let outcome = within_deadline(|| {
        sim.run(async {
            let (queue, _gate) = held_queue(&sim.device()?)?;
            queue.named("held").event()?.await
        })
    });

    assert_eq!(
        outcome,
        Err(Error::Deadlock("\n  the main task waits for a point on held, held by a closed gate".into()))
    );
}

#[test]
fn waiting_for_something_outside_is_no_deadlock() {
    let test = async |sim: &Simulation| {
        let ((sender, receiver), (real, gate)) =
            (futures::channel::oneshot::channel(), held_queue(&wakeline::open("reference")?)?);
        let queue = sim.device()?.queue()?;
        queue.follow(&real.event()?)?;
        std::thread::spawn(|| {
            std::thread::sleep(Duration::from_millis(10));
            gate.open();
            std::thread::sleep(Duration::from_millis(10));
            sender.send(7)
        });
        queue.event()?.await?;
        assert_eq!(receiver.await, Ok(7));
        Ok(())
    };
    within_deadline(|| explore(0..3, test)).unwrap();
}

#[test]
fn ranks_that_block_on_each_other_unseen_go_on_and_the_run_says_that_it_may_not_replay() {
    let (sim, both) = (Simulation::new(0), Barrier::new(2));
    sim.set_patience(Duration::from_millis(10));

    let job = || {
        InProcess::new()
            .run(vec![sim.device()?, sim.device()?], async |comm| comm.barrier()?.await.map(|()| both.wait()))
    };

    assert!(within_deadline(job).is_ok() && !sim.is_replayable());
}

#[test]
fn work_that_nobody_awaited_still_fails_the_run_and_its_seed_is_told() {
    let failure = within_deadline(|| {
        explore(7..9, async |sim| {
            let device = sim.device()?;
            // SAFETY: the closure touches nothing.
            unsafe {
                device.queue()?.native("late", args![&device.alloc::<u8>(1)?], |_, _| panic!("on purpose"))
            }
            .map(drop)
        })
    });

    assert_eq!(
        failure.unwrap_err().to_string(),
        "failed under seed 7: device fault: kernel `late` failed: panicked: on purpose"
    );
}

#[test]
fn a_gate_that_another_thread_opens_is_no_deadlock() {
    let sim = patient(0);
    let test = async {
        let (queue, gate) = held_queue(&sim.device()?)?;
        std::thread::spawn(|| {
            std::thread::sleep(Duration::from_millis(20));
            gate.open();
        });
        queue.event()?.await
    };
    assert_eq!(within_deadline(|| sim.run(test)), Ok(()));
}

#[test]
fn a_deadlock_is_found_behind_a_combinator_that_polls_only_what_was_woken() {
    for seed in 0..10 {
        let sim = patient(seed);
        let outcome = within_deadline(|| {
            InProcess::new().run(vec![sim.device()?, sim.device()?], async |comm| {
                let (queue, mut x) = (comm.device().queue()?, comm.device().alloc::<u8>(1)?);
                let events =
                    [comm.receive(1 - comm.rank(), 0, &mut x)?.event(), queue.event()?, queue.event()?];
                FuturesUnordered::from_iter(events).try_collect::<()>().await
            })
        });
        assert!(matches!(outcome, Err(Error::Deadlock(_))), "{outcome:?}");
    }
}

#[test]
fn ranks_that_both_send_far_ahead_are_not_held_for_ever() {
    let test = async |sim: &Simulation| {
        InProcess::new().run(vec![sim.device()?, sim.device()?], async |comm| {
            let (peer, x, mut y) =
                (1 - comm.rank(), comm.device().alloc::<u8>(1)?, comm.device().alloc::<u8>(1)?);
            (0..2300).try_for_each(|_| comm.send(peer, 0, &x).map(drop))?;
            (0..2300).try_for_each(|_| comm.receive(peer, 0, &mut y).map(drop))
        })
    };
    within_deadline(|| explore(0..2, test)).unwrap();
}

#[test]
fn host_tasks_replay_under_a_foreign_executor() {
    let order = |seed| {
        let (device, log) = (patient(seed).device()?, Log::default());
        let queues = [device.queue()?, device.queue()?];
        for entry in 0..8 {
            let theirs = log.clone();
            queues[entry % 2]
                .host_task("note", [], move |_| Ok(theirs.lock().map(|mut log| log.push(entry)).is_ok()))?;
            note(&queues[0], &log, 10 + entry)?;
        }
        pollster::block_on(queues[0].event()?.and(queues[1].event()?))?;
        Ok(log.lock().unwrap().clone())
    };
    let orders = || within_deadline(|| (0..40).map(order).collect::<Result<Vec<_>>>()).unwrap();

    assert_eq!(orders(), orders());
}

#[test]
fn a_run_outlasts_a_host_task_that_outlasts_the_patience() {
    let (sim, log) = (Simulation::new(0), Log::default());
    sim.set_patience(Duration::from_millis(1));
    let test = async {
        let queue = sim.device()?.queue()?;
        queue.host_task("sleep", [], |_| {
            std::thread::sleep(Duration::from_millis(30));
            Ok(())
        })?;
        note(&queue, &log, 1)
    };

    within_deadline(|| sim.run(test)).unwrap();

    assert_eq!(*log.lock().unwrap(), [1]);
}

#[test]
fn work_that_follows_another_backends_is_no_deadlock_and_does_not_claim_to_replay() {
    let real = wakeline::open("reference").unwrap().queue().unwrap();
    for seed in 0..300 {
        let (sim, (go, told)) = (patient(seed), std::sync::mpsc::channel());
        let test = async {
            let queue = sim.device()?.queue()?;
            queue.follow(&real.host_task("wait", [], move |_| Ok(told.recv()))?.event())?;
            go.send(()).unwrap();
            queue.event()?.await
        };
        assert_eq!((within_deadline(|| sim.run(test)), sim.is_replayable()), (Ok(()), false));
    }
}

#[test]
fn a_gate_that_holds_only_a_peers_send_is_given_its_time_too() {
    let sim = patient(0);
    let body = async |comm: Communicator| {
        let ((queue, gate), peer) = (held_queue(comm.device())?, 1 - comm.rank());
        comm.send(peer, 0, &queue.upload_new(vec![1u8])?)?;
        std::thread::spawn(|| {
            std::thread::sleep(Duration::from_millis(30));
            gate.open();
        });
        comm.receive(peer, 0, &mut comm.device().alloc::<u8>(1)?)?.await
    };
    within_deadline(|| InProcess::new().run(vec![sim.device()?, sim.device()?], body)).unwrap();
}

#[test]
fn a_future_that_was_dropped_is_not_waited_for() {
    let body = async |comm: Communicator| {
        let (queue, x, mut y) =
            (comm.device().queue()?, comm.device().alloc::<u8>(1)?, comm.device().alloc::<u8>(1)?);
        let (receive, download) = (comm.receive(0, 0, &mut y)?, queue.download(&y)?);
        assert!(futures::FutureExt::now_or_never(receive).is_none());
        let (sender, later) = futures::channel::oneshot::channel();
        std::thread::spawn(|| {
            std::thread::sleep(Duration::from_millis(30));
            sender.send(())
        });
        later.await.unwrap();
        comm.send(0, 0, &x)?;
        download.await.map(drop)
    };
    within_deadline(|| InProcess::new().run(vec![patient(0).device()?], body)).unwrap();
}

#[test]
fn exploring_no_seeds_is_a_failure() {
    let failure = explore(0..0, async |_| Ok(())).unwrap_err();
    assert_eq!(failure.message, "`explore` was given no seeds");
}
