//! A replay does what the recorded calls did, as a graph where the backend has them.

use wakeline::Result;

use super::{Open, assert_same};
use crate::{Step, held_queue, pattern, read};

pub(super) async fn a_replay_repeats_its_work_on_the_latest_data(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (queue, other, step) = (device.queue()?, device.queue()?, Step::load(&device).await?);
    let (mut x, mut y, mut z) = (device.alloc(700)?, device.alloc(700)?, device.alloc(700)?);
    let mut recording = device.record(|| {
        (0..5).try_for_each(|k| step.apply(&queue, &x, &mut y, k).map(drop))?;
        queue.copy(&y, &mut z).map(drop)
    })?;
    let mut expected = vec![0; 700];
    (0..5).for_each(|k| Step::on_host(&[0; 700], &mut expected, k));
    queue.event()?.await?;
    let before = device.counters();

    for round in 0..10 {
        other.upload(pattern(700, round), &mut x)?;
        recording.replay()?;
        (0..5).for_each(|k| Step::on_host(&pattern(700, round), &mut expected, k));
        assert_same(&format!("replay {round}"), &read(&other, &z).await?, &expected);
    }

    let after = device.counters();
    assert_eq!((after.launches - before.launches, after.device_allocations), (50, before.device_allocations));
    assert_eq!(after.graph_launches, if device.info().capabilities.graphs { 10 } else { 0 });
    Ok(())
}

pub(super) async fn a_replay_outlives_its_recording_and_zeroes_what_was_allocated(
    open: Open<'_>,
) -> Result<()> {
    let device = open()?;
    let (queue, step) = (device.queue()?, Step::load(&device).await?);
    let (x, mut y) = (queue.upload_new(pattern(90, 1))?, device.alloc(90)?);
    let mut recording = device.record(|| {
        let mut scratch = device.alloc(90)?;
        step.apply(&queue, &x, &mut scratch, 1)?;
        step.apply_slowly(&queue, &scratch, &mut y, 2).map(drop)
    })?;
    recording.replay()?;
    let gate = wakeline::Gate::new();
    queue.follow(&gate.event())?;

    recording.replay()?;
    drop((recording, x));
    let _bystanders = [device.alloc::<u32>(90)?, device.alloc(90)?];
    gate.open();

    let (mut scratch, mut expected) = (vec![0; 90], vec![0; 90]);
    Step::on_host(&pattern(90, 1), &mut scratch, 1);
    (0..3).for_each(|_| Step::on_host(&scratch, &mut expected, 2));
    assert_eq!(read(&queue, &y).await?, expected);
    Ok(())
}

pub(super) async fn a_replay_holds_only_the_steps_that_have_to_wait(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (queue, step) = (device.queue()?, Step::load(&device).await?);
    let (x, mut early) = (queue.upload_new(pattern(5, 1))?, device.alloc(5)?);
    let (mut late, mut y) = (device.alloc(5)?, device.alloc(5)?);
    let mut recording = device.record(|| {
        step.apply(&queue, &x, &mut early, 0)?;
        step.apply(&queue, &late, &mut y, 0).map(drop)
    })?;
    let (held, gate) = held_queue(&device)?;
    held.upload(pattern(5, 2), &mut late)?;

    recording.replay()?;

    let times_four: Vec<_> = pattern(5, 1).iter().map(|x| 4 * x).collect();
    assert_eq!(read(&device.queue()?, &early).await?, times_four);
    gate.open();
    assert_eq!(read(&queue, &y).await?, pattern(5, 2));
    Ok(())
}
