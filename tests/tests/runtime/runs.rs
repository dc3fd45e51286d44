//! Launches in a row share their bookkeeping, and still behave as if each had its own.

use std::sync::atomic::{AtomicU8, Ordering};

use pollster::block_on;
use wakeline::{Buffer, Device, Error, Grid, Kernel, Queue, Result, args};
use wakeline_tests::within_deadline;

use crate::scripted::{BUSY, FINISHED, scripted};
use crate::{Step, held_queue, pattern, read};

/// Runs `test` with an idle queue, and four buffers that only it has used. Work does not end until the test says so.
fn on_a_busy_device(
    test: impl FnOnce(&Device, &Queue, &Step, [Buffer<u32>; 4], &AtomicU8) -> Result<()> + Send,
) -> Result<()> {
    within_deadline(|| {
        let (device, state) = scripted()?;
        state.store(FINISHED, Ordering::SeqCst);
        let (queue, step) = (device.queue()?, block_on(Step::load(&device))?);
        let buffers = [0, 1, 2, 3].map(|seed| queue.upload_new(pattern(8, seed)).unwrap());
        queue.event()?.wait()?;
        state.store(BUSY, Ordering::SeqCst);
        test(&device, &queue, &step, buffers, &state)
    })
}

#[test]
fn a_refused_launch_in_a_run_poisons_only_its_output() -> Result<()> {
    on_a_busy_device(|device, queue, step, [x, mut y, mut bad, mut worse], state| {
        let broken = block_on(device.load(&Kernel::new("broken", "", |_| panic!("on purpose"))))?;
        let cause = Error::Kernel { kernel: "broken".into(), reason: "panicked: on purpose".into() };

        let before = step.apply(queue, &x, &mut y, 1)?;
        // SAFETY: the kernel touches nothing.
        let refused = unsafe { queue.launch(&broken, Grid::covering(1, 1), args![&y, &mut bad]) }?;
        let after = step.apply(queue, &x, &mut y, 2)?;
        let poisoned = step.apply(queue, &bad, &mut worse, 3)?;
        state.store(FINISHED, Ordering::SeqCst);

        let outcomes = [before, refused, after, poisoned].map(|launch| launch.wait());
        assert_eq!(outcomes, [Ok(()), Err(cause.clone()), Ok(()), Err(cause.clone())]);
        let mut expected = pattern(8, 1);
        (1..=2).for_each(|k| Step::on_host(&pattern(8, 0), &mut expected, k));
        assert_eq!(block_on(read(queue, &y))?, expected);
        assert_eq!(queue.event()?.wait(), Err(cause));
        assert_eq!(device.counters().launches, 3, "the refused one was tried once");
        Ok(())
    })
}

#[test]
fn a_launch_does_not_end_with_one_that_has_ended() -> Result<()> {
    on_a_busy_device(|_, queue, step, [x, mut y, ..], state| {
        state.store(FINISHED, Ordering::SeqCst);
        step.apply(queue, &x, &mut y, 1)?.wait()?;
        state.store(BUSY, Ordering::SeqCst);

        let later = step.apply(queue, &x, &mut y, 2)?;

        assert!(later.status().is_pending());
        state.store(FINISHED, Ordering::SeqCst);
        later.wait()
    })
}

#[test]
fn what_the_second_of_a_run_uses_is_kept_from_other_queues_and_from_the_pool() -> Result<()> {
    on_a_busy_device(|device, queue, step, [x, mut y, mut input, mut output], state| {
        let in_use = device.counters().device_bytes_in_use;
        step.apply(queue, &x, &mut y, 1)?;
        step.apply(queue, &input, &mut output, 2)?;

        drop(output);
        assert_eq!(device.counters().device_bytes_in_use, in_use);
        let writer = device.queue()?.zero(&mut input)?;
        assert_eq!(device.counters().held, 1);

        state.store(FINISHED, Ordering::SeqCst);
        writer.wait()?;
        assert!(device.counters().device_bytes_in_use < in_use);
        Ok(())
    })
}

#[test]
fn a_launch_does_not_pass_held_work_to_join_a_run() -> Result<()> {
    on_a_busy_device(|device, queue, step, [x, mut y, ..], state| {
        let (other, gate) = held_queue(device)?;
        step.apply(queue, &x, &mut y, 1)?;
        queue.follow(&other.event()?)?;

        let last = step.apply(queue, &x, &mut y, 2)?;

        assert_eq!(device.counters().launches, 1);
        state.store(FINISHED, Ordering::SeqCst);
        gate.open();
        last.wait()
    })
}

#[test]
fn every_launch_of_a_run_counts_towards_the_next_event() -> Result<()> {
    on_a_busy_device(|device, queue, step, [x, mut y, ..], state| {
        state.store(FINISHED, Ordering::SeqCst);
        let before = device.counters().events_recorded;

        (0..5 * 128).try_for_each(|k| step.apply(queue, &x, &mut y, k).map(drop))?;

        assert_eq!(device.counters().events_recorded - before, 5);
        Ok(())
    })
}

#[test]
fn a_launch_on_new_or_split_memory_follows_other_queues_and_not_just_the_run() -> Result<()> {
    on_a_busy_device(|device, queue, step, [x, mut y, whole, _], state| {
        let (other, mut parts) = (device.queue()?, whole.split(&[8, 0])?);
        let mut new = device.alloc(8)?;
        step.apply(queue, &x, &mut y, 1)?;
        step.apply(queue, &x, &mut parts[0], 2)?;

        step.apply(&other, &parts[0], &mut new, 3)?;
        step.apply(queue, &new, &mut y, 4)?;

        assert_eq!(device.counters().launches, 2);
        state.store(FINISHED, Ordering::SeqCst);
        let (x, [mut expected, mut part, mut sum]) =
            (pattern(8, 0), [pattern(8, 1), pattern(8, 2), vec![0; 8]]);
        Step::on_host(&x, &mut expected, 1);
        Step::on_host(&x, &mut part, 2);
        Step::on_host(&part, &mut sum, 3);
        Step::on_host(&sum, &mut expected, 4);
        assert_eq!(block_on(read(queue, &y))?, expected);
        Ok(())
    })
}

#[test]
fn two_threads_can_make_runs_on_one_queue() -> Result<()> {
    on_a_busy_device(|_, queue, step, [x, y, z, _], state| {
        state.store(FINISHED, Ordering::SeqCst);
        let run = |mut output: Buffer<u32>, seed: u32| {
            let mut expected = pattern(8, seed as usize);
            for k in 0..3000 {
                let launch = step.apply(queue, &x, &mut output, k).unwrap();
                Step::on_host(&pattern(8, 0), &mut expected, k);
                if k % (40 + seed) == 0 {
                    launch.wait().unwrap();
                }
            }
            assert_eq!(block_on(read(queue, &output)), Ok(expected));
        };

        std::thread::scope(|threads| {
            threads.spawn(|| run(y, 1));
            run(z, 2);
        });
        Ok(())
    })
}
