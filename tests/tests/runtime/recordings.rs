//! What a recording takes, what it refuses, and replays among ranks.

use wakeline::comm::{Exchange, ReduceOp};
use wakeline::{Error, Gate, Result};
use wakeline_tests::{on_every_backend, on_every_device, on_ranks};

use crate::{Step, pattern, read, refusal};

#[test]
fn what_cannot_be_repeated_is_refused_and_a_failed_body_ends_the_recording() {
    on_every_device(async |device| {
        let (queue, mut x) = (device.queue()?, device.alloc::<u32>(4)?);
        let transfer = "an upload or a download, unlike a copy with a host buffer, cannot be recorded";

        assert_eq!(refusal(device.record(|| queue.upload(vec![0; 4], &mut x).map(drop))), transfer);
        assert_eq!(refusal(device.record(|| queue.download(&x).map(drop))), transfer);
        let task = device.record(|| queue.host_task("task", [], |_| Ok(())).map(drop));
        assert_eq!(refusal(task), "a host task cannot be recorded");
        let nested = device.record(|| device.record(|| Ok(())).map(drop));
        assert_eq!(refusal(nested), "this thread is recording on this device already");

        assert_eq!(read(&queue, &x).await?, [0; 4]);
        Ok(())
    });
}

#[test]
fn a_recording_takes_replays_and_its_own_waits_but_not_other_threads_work() {
    on_every_backend(|backend| {
        let device = backend.open(0)?;
        let (first, second, step) =
            (device.queue()?, device.queue()?, pollster::block_on(Step::load(&device))?);
        let (x, mut y, mut z, mut other) =
            (device.alloc(3)?, device.alloc(3)?, device.alloc(3)?, device.alloc(3)?);
        let mut inner =
            device.record(|| (1..3).try_for_each(|k| step.apply(&first, &x, &mut y, k).map(drop)))?;
        let mut outer = device.record(|| {
            second.follow(&inner.replay()?)?;
            std::thread::scope(|scope| {
                scope.spawn(|| step.apply(&first, &x, &mut other, 7)).join().unwrap()
            })?;
            step.apply(&second, &x, &mut z, 1).map(drop)
        })?;
        let gate = Gate::new();
        first.follow(&gate.event())?;

        outer.replay()?;

        let after_the_wait = device.queue()?.download(&z)?;
        assert!((0..100).all(|_| after_the_wait.status().is_pending()));
        gate.open();
        assert_eq!(*after_the_wait.wait()?, [4; 3]);
        let three_times = (0..3).fold(0, |y, _| 3 * (3 * y + 1) + 2);
        assert_eq!(
            (&*first.download(&y)?.wait()?, &*first.download(&other)?.wait()?),
            (&[three_times; 3][..], &[7; 3][..])
        );
        Ok(())
    });
}

#[test]
fn a_rank_that_replays_stays_in_step_with_one_that_makes_the_calls() {
    on_every_backend(|backend| {
        let ys = on_ranks(backend, 3, async |comm| {
            let (device, rank) = (comm.device(), comm.rank());
            let (queue, step) = (device.queue()?, Step::load(device).await?);
            let mut exchange = Exchange::new(&comm, &[((rank + 1) % 3, 5)], &[((rank + 2) % 3, 5)], 1)?;
            let (mut x, mut y) = (device.alloc(5)?, queue.upload_new(pattern(5, rank))?);
            let mut round = || -> Result<()> {
                exchange.start(&y, &mut x)?;
                (0..2).try_for_each(|_| step.apply(&queue, &x, &mut y, rank as u32).map(drop))?;
                comm.barrier()?;
                comm.allreduce(ReduceOp::Max, y.slice_mut(..2)?).map(drop)
            };
            let mut recording = device.record(&mut round)?;
            for turn in 0..9 {
                if turn % 3 == rank { round()? } else { drop(recording.replay()?) }
            }
            read(&queue, &y).await
        })?;

        let mut expected = [0, 1, 2].map(|rank| pattern(5, rank));
        for _ in 0..10 {
            let xs = expected.clone();
            for (rank, y) in expected.iter_mut().enumerate() {
                (0..2).for_each(|_| Step::on_host(&xs[(rank + 2) % 3], y, rank as u32));
            }
            let most = [0, 1].map(|at| expected.iter().map(|y| y[at]).max().unwrap());
            expected.iter_mut().for_each(|y| y[..2].copy_from_slice(&most));
        }
        assert_eq!(ys, expected);
        Ok(())
    });
}

#[test]
fn a_poisoned_input_reaches_only_the_replayed_steps_that_read_it() {
    on_every_device(async |device| {
        let (queue, step, mut staged) =
            (device.queue()?, Step::load(&device).await?, device.alloc_host::<u32>(3)?);
        let (x, mut sound, mut spoiled) = (device.alloc(3)?, device.alloc(3)?, device.alloc(3)?);
        let mut recording = device.record(|| {
            step.apply(&queue, &x, &mut sound, 1)?;
            queue.copy(&staged, &mut spoiled).map(drop)
        })?;
        let cause = Error::Data("no disk (in the host task `read`)".into());
        let theirs = Error::Data("no disk".into());
        let failed = queue.host_task("read", wakeline::args![&mut staged], |_| Err::<(), _>(theirs))?;
        assert_eq!(failed.await, Err(cause.clone()));

        assert_eq!(recording.replay()?.await, Err(cause.clone()));

        assert_eq!((read(&queue, &sound).await?, read(&queue, &spoiled).await), (vec![4; 3], Err(cause)));
        Ok(())
    });
}

#[test]
fn a_recorded_wait_for_a_queues_event_holds_in_each_replay() {
    on_every_device(async |device| {
        let (first, second, gate) = (device.queue()?, device.queue()?, Gate::new());
        let mut recording = device.record(|| second.follow(&first.event()?))?;
        first.follow(&gate.event())?;

        recording.replay()?;

        let after_the_wait = second.event()?;
        assert!((0..100).all(|_| after_the_wait.status().is_pending()));
        gate.open();
        after_the_wait.await
    });
}

#[test]
fn scratch_that_is_split_within_a_recording_or_after_it_is_tracked_by_its_parts() {
    on_every_device(async |device| {
        let (queue, other, step) = (device.queue()?, device.queue()?, Step::load(&device).await?);
        let (x, mut y) = (queue.upload_new(pattern(4, 1))?, device.alloc(4)?);
        let mut recording = device.record(|| {
            let mut scratch = device.alloc(8)?.split(&[4, 4])?;
            step.apply(&queue, &x, &mut scratch[1], 1)?;
            queue.copy(&scratch[1], &mut y).map(drop)
        })?;
        let (mut halves, gate) = (y.split(&[2, 2])?, Gate::new());
        other.upload(vec![0, 0], &mut halves[1])?;
        queue.follow(&gate.event())?;

        recording.replay()?;

        let seen = other.download(&halves[1])?;
        assert!((0..100).all(|_| seen.status().is_pending()));
        gate.open();
        assert_eq!(*seen.await?, [pattern(4, 1)[2] + 1, pattern(4, 1)[3] + 1]);
        Ok(())
    });
}

#[test]
fn replayed_sends_let_go_of_their_buffer_before_they_are_received() {
    const LEN: usize = 20_000;
    on_every_backend(|backend| {
        let test = async |comm: wakeline::comm::Communicator| {
            let (device, mut seen) = (comm.device(), Vec::new());
            let (queue, step, zeros, mut x) =
                (device.queue()?, Step::load(device).await?, device.alloc(LEN)?, device.alloc(LEN)?);
            if comm.rank() == 0 {
                let mut recording = device.record(|| {
                    comm.send(1, 0, &x).and_then(|_| step.apply(&queue, &zeros, &mut x, 1)).map(drop)
                })?;
                (0..3).try_for_each(|_| recording.replay().map(drop))?;
                queue.event()?.await?;
            }
            comm.barrier()?.await?;
            for _ in 0..4 * comm.rank() {
                comm.receive(0, 0, &mut x)?;
                seen.push(read(&queue, &x).await?[LEN - 1]);
            }
            Ok(seen)
        };
        assert_eq!(on_ranks(backend, 2, test)?[1], [0, 1, 4, 13]);
        Ok(())
    });
}

#[test]
fn a_recording_keeps_an_empty_buffer_that_was_split() {
    on_every_device(async |device| {
        let queue = device.queue()?;
        let _recording = device.record(|| {
            let mut nothing = device.alloc::<u32>(0)?;
            // SAFETY: the closure touches nothing.
            unsafe { queue.native("nothing", wakeline::args![&mut nothing], |_, _| Ok(())) }?;
            nothing.split(&[0, 0]).map(drop)
        })?;

        queue.event()?.await?;

        assert_eq!(device.counters().device_bytes_in_use, 256);
        Ok(())
    });
}

#[test]
fn a_wait_that_a_replay_could_not_keep_is_refused() {
    on_every_backend(|backend| {
        let test = async |comm: wakeline::comm::Communicator| {
            let (queue, x, mut y) =
                (comm.device().queue()?, comm.device().alloc::<u8>(1)?, comm.device().alloc::<u8>(1)?);
            let recording =
                comm.device().record(|| comm.send(0, 0, &x).and_then(|_| queue.follow(&x.idle())));
            comm.receive(0, 0, &mut y)?.await.map(|()| refusal(recording))
        };
        assert_eq!(
            on_ranks(backend, 1, test)?,
            ["a wait for a buffer to be idle after a send cannot be recorded"]
        );
        Ok(())
    });
}
