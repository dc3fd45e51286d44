//! Dependencies follow from access, and nothing else waits.

use wakeline::{Gate, Result};

use super::{Open, assert_same};
use crate::{Step, held_queue, pattern, read};

pub(super) async fn a_reader_on_another_queue_waits_for_the_writer(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let ((writer, gate), reader) = (held_queue(&device)?, device.queue()?);
    let mut x = device.alloc(1000)?;
    writer.upload(pattern(1000, 1), &mut x)?;

    let seen = reader.download(&x)?;
    assert!(seen.status().is_pending());
    gate.open();

    assert_eq!(*seen.await?, pattern(1000, 1));
    Ok(())
}

pub(super) async fn a_writer_waits_for_two_readers_on_two_queues(open: Open<'_>) -> Result<()> {
    let device = open()?;
    for last_to_open in [0, 1] {
        let uploaded = device.counters().bytes_uploaded;
        let writer = device.queue()?;
        let mut x = writer.upload_new(pattern(1000, 1))?;
        let mut readers = Vec::new();
        for _ in 0..2 {
            let (queue, gate) = held_queue(&device)?;
            readers.push((queue.download(&x)?, gate));
        }
        let write = writer.upload(pattern(1000, 2), &mut x)?;

        let ((last, last_gate), (first, first_gate)) = (readers.remove(last_to_open), readers.remove(0));
        first_gate.open();
        assert_eq!(*first.await?, pattern(1000, 1));
        assert!(write.status().is_pending());
        assert_eq!(
            device.counters().bytes_uploaded - uploaded,
            4000,
            "the second upload has not been issued"
        );
        last_gate.open();

        assert_eq!(*last.await?, pattern(1000, 1));
        assert_eq!(read(&writer, &x).await?, pattern(1000, 2));
    }
    Ok(())
}

pub(super) async fn readers_do_not_wait_for_each_other(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let ((held, gate), free) = (held_queue(&device)?, device.queue()?);
    let x = free.upload_new(pattern(100, 1))?;
    let first = held.download(&x)?;

    assert_eq!(read(&free, &x).await?, pattern(100, 1));

    assert!(first.status().is_pending());
    gate.open();
    first.await.map(drop)
}

pub(super) async fn split_parts_keep_the_past_and_are_then_tracked_apart(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let ((filler, fill_gate), (held, gate), free) =
        (held_queue(&device)?, held_queue(&device)?, device.queue()?);
    let mut parts = filler.upload_new(pattern(10, 1))?.split(&[3, 0, 7])?;
    held.upload(pattern(3, 2), &mut parts[0])?;

    let tail = free.download(&parts[2])?;
    assert!(tail.status().is_pending());
    fill_gate.open();
    assert_eq!(*tail.await?, pattern(10, 1)[3..]);

    gate.open();
    assert_eq!(read(&free, &parts[0]).await?, pattern(3, 2));
    assert!(read(&free, &parts[1]).await?.is_empty());
    Ok(())
}

pub(super) async fn a_long_chain_across_two_queues_runs_in_program_order(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (step, queues) = (Step::load(&device).await?, [device.queue()?, device.queue()?]);
    let (x, mut y) = (queues[0].upload_new(pattern(50_000, 1))?, device.alloc(50_000)?);
    let (host_x, mut expected) = (pattern(50_000, 1), vec![0; 50_000]);

    for k in 0..600 {
        step.apply(&queues[k as usize / 3 % 2], &x, &mut y, k)?;
        Step::on_host(&host_x, &mut expected, k);
    }

    assert_same("600 kernels on two queues", &read(&queues[0], &y).await?, &expected);
    if device.info().capabilities.queue_waits {
        assert_eq!(device.counters().held, 0, "the device does the waiting");
    }
    Ok(())
}

pub(super) async fn kernels_on_buffers_of_one_queue_record_few_events(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (step, queue) = (Step::load(&device).await?, device.queue()?);
    let (x, mut y) = (device.alloc(64)?, device.alloc(64)?);
    // Or the launches might be held behind the zeroing.
    x.idle().and(y.idle()).await?;
    let before = device.counters().events_recorded;

    (0..320).try_for_each(|k| step.apply(&queue, &x, &mut y, k).map(drop))?;

    let expected = if device.info().capabilities.events { 2 } else { 320 };
    assert_eq!(device.counters().events_recorded - before, expected);
    queue.event()?.await
}

pub(super) async fn events_cross_to_and_from_every_other_backend(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let others = crate::environment::backends_where(|_| true)
        .iter()
        .map(|other| other.open(0))
        .collect::<Result<Vec<_>>>()?;
    for (source, target) in others.iter().flat_map(|other| [(other, &device), (&device, other)]) {
        let ((foreign, gate), queue) = (held_queue(source)?, target.queue()?);
        let upload = foreign.upload(pattern(9, 1), &mut foreign.device().alloc(9)?)?;
        queue.follow(&upload.event())?;

        let after = queue.event()?;
        assert!(after.status().is_pending());
        gate.open();

        after.await?;
        assert!(upload.status().is_ready());
    }
    Ok(())
}

pub(super) async fn ready_bounds_how_far_a_caller_runs_ahead(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (step, queue, gate) = (Step::load(&device).await?, device.queue()?, Gate::new());
    let (x, mut y) = (device.alloc(8)?, device.alloc(8)?);
    queue.follow(&gate.event())?;
    let mut unfinished = 1;

    while futures::FutureExt::now_or_never(queue.ready()).is_some() {
        step.apply(&queue, &x, &mut y, 1)?;
        unfinished += 1;
        assert!(unfinished <= 64);
    }

    assert_eq!(unfinished, 64);
    gate.open();
    queue.ready().await
}

pub(super) async fn threads_can_share_a_queue_and_a_buffer_that_they_read(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (step, queue) = (Step::load(&device).await?, device.queue()?);
    let mut x = queue.upload_new(pattern(300, 1))?;
    let mut outputs = (0..4).map(|_| device.alloc(300)).collect::<Result<Vec<_>>>()?;

    std::thread::scope(|scope| {
        for y in &mut outputs {
            scope.spawn(|| (0..200).for_each(|k| drop(step.apply(&queue, &x, &mut *y, k).unwrap())));
        }
    });
    device.queue()?.upload(pattern(300, 2), &mut x)?;

    let mut expected = vec![0; 300];
    (0..200).for_each(|k| Step::on_host(&pattern(300, 1), &mut expected, k));
    for y in &outputs {
        assert_same("200 kernels from one of four threads", &read(&queue, y).await?, &expected);
    }
    Ok(())
}

/// A gate holds work in the core. Here the backend has all of it, so its own queues, events and waits must keep the order.
pub(super) async fn work_waits_for_slow_work_that_the_backend_is_running(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (slow, fast, step) = (device.queue()?, device.queue()?, Step::load(&device).await?);
    let (mut x, mut y) = (slow.upload_new(pattern(50, 1))?, slow.upload_new(pattern(50, 2))?);
    let (mut host_x, mut expected) = (pattern(50, 1), pattern(50, 2));

    for round in 0..6 {
        step.apply_slowly(&slow, &x, &mut y, round)?;
        Step::on_host(&host_x, &mut expected, round);
        let follower = if round < 3 { &fast } else { &slow };
        match round % 3 {
            0 => assert_eq!(read(follower, &y).await?, expected, "a reader overtook the writer"),
            1 => host_x = follower.upload(pattern(50, 10 + round as usize), &mut x)?.await?,
            _ => expected = follower.upload(pattern(50, 20 + round as usize), &mut y)?.await?,
        }
        assert_eq!(read(&slow, &y).await?, expected, "a writer overtook earlier work");
    }
    Ok(())
}

pub(super) async fn a_host_task_runs_between_its_neighbours_on_the_queue(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (queue, step) = (device.queue()?, Step::load(&device).await?);
    let (x, mut y) = (device.alloc(8)?, device.alloc(8)?);
    let (earlier, theirs) = (step.apply_slowly(&queue, &x, &mut y, 1)?, device.clone());

    let seen = queue.host_task("look", [], move |_| Ok((earlier.status(), theirs.counters().launches)))?;
    step.apply(&queue, &x, &mut y, 2)?.await?;

    assert!(seen.status().is_ready());
    assert_eq!(seen.await?, (std::task::Poll::Ready(Ok(())), 1));
    Ok(())
}
