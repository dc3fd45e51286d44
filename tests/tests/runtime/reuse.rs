//! Dropped memory is reused in queue order, and the parts of a split can be joined.

use wakeline::{Buffer, Error, Space};
use wakeline_tests::{Random, on_every_device, seeds};

use crate::scripted::{LARGE, with_divisible_memory};
use crate::{Step, held_queue, pattern, read, refusal};

#[test]
fn a_loop_that_runs_ahead_of_the_device_takes_no_more_memory() {
    on_every_device(async |device| {
        let step = Step::load(&device).await?;
        let (queue, gate) = held_queue(&device)?;
        let mut x = queue.upload_new(pattern(500, 1))?;
        let mut expected = pattern(500, 1);

        for round in 0..40 {
            let mut y = queue.alloc(500)?;
            step.apply(&queue, &x, &mut y, round)?;
            x = y;
            expected.iter_mut().for_each(|value| *value += round);
        }

        assert!(device.counters().device_allocations <= 3, "{:?}", device.counters());
        gate.open();
        assert_eq!(read(&queue, &x).await?, expected);
        Ok(())
    });
}

#[test]
fn another_queue_follows_the_work_on_reused_memory_and_a_plain_allocation_does_not() {
    on_every_device(async |device| {
        let other = device.queue()?;
        let (queue, gate) = held_queue(&device)?;
        let mut old = queue.alloc(64)?;
        queue.upload_slice(&pattern(64, 1), &mut old)?;
        let old_values = queue.download(&old)?;
        let place = old.raw();
        drop(old);

        let plain = device.alloc::<u32>(64)?;
        // SAFETY: the upload fills it.
        let mut reused = unsafe { queue.alloc_uninit(64) }?;
        let upload = other.upload(pattern(64, 2), &mut reused)?;

        assert_eq!(read(&device.queue()?, &plain).await?, [0; 64]);
        assert!(reused.raw() == place && upload.status().is_pending());
        gate.open();
        assert_eq!(*old_values.await?, pattern(64, 1));
        assert_eq!(read(&other, &reused).await?, pattern(64, 2));
        Ok(())
    });
}

#[test]
fn reused_memory_does_not_pass_its_poison_on() {
    on_every_device(async |device| {
        let (queue, gate) = held_queue(&device)?;
        let mut staged = device.alloc_host::<u32>(8)?;
        let failed = queue
            .host_task("fail", wakeline::args![&mut staged], |_| Err::<(), _>(wakeline::Error::data("no")))?;
        queue.copy(&staged, &mut queue.alloc(8)?)?;

        // SAFETY: only the half that the upload fills is read.
        let mut reused = unsafe { queue.alloc_uninit(8) }?;
        queue.upload(pattern(4, 1), reused.slice_mut(..4)?)?;
        gate.open();

        assert_eq!(*queue.download(reused.slice(..4)?)?.await?, pattern(4, 1));
        assert_eq!(refusal(failed.await), "no (in the host task `fail`)");
        Ok(())
    });
}

#[test]
fn random_splits_and_joins_with_work_on_several_queues_match_a_serial_run() {
    on_every_device(async |device| {
        let step = Step::load(&device).await?;
        let queues = [device.queue()?, device.queue()?, device.queue()?];
        let x = queues[0].upload_new(pattern(200, 0))?;
        for seed in seeds(4) {
            let mut random = Random::new(seed);
            let mut expected = pattern(200, 1);
            let mut parts = vec![queues[0].upload_new(expected.clone())?];
            for round in 0..60 {
                let at = random.below(parts.len());
                let len = parts[at].len();
                match random.below(4) {
                    0 => {
                        let first = random.below(len + 1);
                        let pieces = parts.remove(at).split(&[first, len - first])?;
                        parts.splice(at..at, pieces);
                    }
                    1 => {
                        let whole = Buffer::join(&mut parts.drain(at..parts.len().min(at + 3)).collect())?;
                        parts.insert(at, whole);
                    }
                    _ => {
                        let start = parts[..at].iter().map(Buffer::len).sum();
                        step.apply(&queues[random.below(3)], &x, &mut parts[at], round)?;
                        Step::on_host(&pattern(200, 0), &mut expected[start..][..len], round);
                    }
                }
            }
            assert_eq!(read(&queues[1], &Buffer::join(&mut parts)?).await?, expected, "seed {seed}");
        }
        Ok(())
    });
}

#[test]
fn a_joined_buffer_splits_into_parts_that_are_tracked_apart_again() {
    on_every_device(async |device| {
        let (held, gate) = held_queue(&device)?;
        let whole = Buffer::join(&mut device.queue()?.upload_new(pattern(12, 1))?.split(&[6, 6])?)?;
        let mut parts = whole.split(&[2, 10])?;

        held.zero(&mut parts[0])?;

        assert_eq!(read(&device.queue()?, &parts[1]).await?, pattern(12, 1)[2..]);
        assert!(parts[1].device() == &device && parts[0].slice(1..)?.device() == &device);
        gate.open();
        Ok(())
    });
}

#[test]
fn parts_that_do_not_follow_each_other_are_refused_and_kept() {
    on_every_device(async |device| {
        let mut parts = device.alloc::<u8>(3)?.split(&[1, 1, 1])?;
        parts.swap(1, 2);
        let mut strangers = vec![device.alloc::<u8>(0)?, device.alloc(1)?];

        assert_eq!(
            refusal(Buffer::join(&mut parts)),
            "part 1 does not follow part 0 in the buffer that they were split from"
        );
        assert!(Buffer::join(&mut strangers).is_err() && Buffer::<u8>::join(&mut Vec::new()).is_err());
        assert_eq!(parts.len(), 3);
        Ok(())
    });
}

/// The backend allows one large allocation at a time, so the buffers that do not fit the first chunk get allocations of their own.
#[test]
fn small_buffers_share_a_chunk_which_goes_back_with_the_last_of_them() -> wakeline::Result<()> {
    let device = with_divisible_memory()?;
    let queue = device.queue()?;
    let upload = |salt| queue.upload_new(pattern(1024, salt));
    let mut buffers = (0..600).map(upload).collect::<wakeline::Result<Vec<_>>>()?;

    assert_eq!(buffers[511].raw().address - buffers[0].raw().address, 511 * 4096);
    for (salt, buffer) in buffers.iter().enumerate() {
        assert_eq!(*queue.download(buffer)?.wait()?, pattern(1024, salt));
    }
    buffers.truncate(1);
    assert!(matches!(device.alloc::<u8>(4 * LARGE), Err(Error::OutOfMemory { .. })));
    buffers.clear();
    device.alloc::<u8>(4 * LARGE).map(drop)
}

#[test]
fn under_a_budget_no_chunk_is_taken() -> wakeline::Result<()> {
    let device = with_divisible_memory()?;
    device.set_budget(Space::Device, Some(2 * LARGE as u64));
    let _small = device.alloc::<u8>(1)?;

    assert!(device.alloc::<u8>(LARGE).is_ok());
    assert_eq!(device.counters().device_allocations, 2);
    Ok(())
}

#[test]
fn on_the_host_memory_of_other_sizes_is_reused_and_a_loop_still_settles() -> wakeline::Result<()> {
    let device = wakeline::reference::open()?;
    let queue = device.queue()?;
    let address_of = |len: usize| {
        let mut buffer = device.alloc::<u8>(len)?;
        assert!(queue.download(&buffer)?.wait()?.iter().all(|&byte| byte == 0));
        queue.upload(vec![7; len], &mut buffer)?.wait().map(|_| buffer.raw().address)
    };
    let round = || Ok::<_, Error>([address_of(4 << 20)?, address_of(1 << 20)?]);

    let [large, small] = round()?;
    assert_eq!(large, small);
    for _ in 0..40 {
        round()?;
    }
    let settled = device.counters().device_allocations;
    round()?;
    assert_eq!(device.counters().device_allocations, settled);
    Ok(())
}
