//! Assignments in a loop, and their replays.

use std::collections::HashMap;

use pollster::block_on;
use wakeline::{Device, Result, Space};
use wakeline_arrays::math::*;
use wakeline_arrays::{Array, Devices, Formula, s};
use wakeline_tests::{on_every_backend, on_every_device, on_ranks};

use crate::{ONE, Setting, UNEVEN, WITH_AN_EMPTY_RANK, everywhere, refusal};

const LEN: usize = 12;

async fn start(devices: &Devices) -> Result<Array> {
    Array::from_fn(devices, &[LEN], |at| (at * at % 7) as i64).await
}

/// It reads the array on both sides of what it writes, and a sum of all of it.
async fn step(u: &mut Array) -> Result<()> {
    u.assign(s![1..-1], (u.slice(s![..-2]) + 2 * u.slice(s![2..]) + sum(&*u)) % 101).await?;
    u.update(s![..;2], |old| old + 1).await
}

fn after(steps: usize) -> Vec<i64> {
    let mut u: Vec<_> = (0..LEN).map(|at| (at * at % 7) as i64).collect();
    for _ in 0..steps {
        let old = u.clone();
        (1..LEN - 1).for_each(|at| u[at] = (old[at - 1] + 2 * old[at + 1] + old.iter().sum::<i64>()) % 101);
        u.iter_mut().step_by(2).for_each(|value| *value += 1);
    }
    u
}

async fn replay_nine_times(device: &Device, devices: &Devices) -> Result<()> {
    let mut u = start(devices).await?;
    step(&mut u).await?;
    // Only the first shard of this clone is written, and yet none shares its memory with `u` afterwards.
    let mut changed = u.clone();
    changed.assign(s![0], -1).await?;
    let copy = u.copy().await?;
    let mut recording = device.record(|| block_on(step(&mut u)))?;
    let snapshot = reshape(&u, &[3, 4]).eval().await?;
    for _ in 0..9 {
        recording.replay()?;
    }
    assert_eq!(u.to_vec::<i64>().await?, after(11));
    assert_eq!(snapshot.to_vec::<i64>().await?, after(2));
    assert_eq!(copy.to_vec::<i64>().await?, after(1));
    assert_eq!(changed.to_vec::<i64>().await?[1..], after(1)[1..]);

    // A step between replays writes the memory that they use.
    step(&mut u).await?;
    recording.replay()?;
    assert_eq!(u.to_vec::<i64>().await?, after(13));
    Ok(())
}

#[test]
fn nine_replays_advance_nine_steps_on_one_shard_and_on_three() {
    on_every_device(async |device| {
        replay_nine_times(&device, &Devices::new([device.clone()])?).await?;
        replay_nine_times(&device, &Devices::new(vec![device.clone(); 3])?).await
    });
}

#[test]
fn nine_replays_advance_nine_steps_over_ranks() {
    on_every_backend(|backend| {
        if backend.simulation().is_some() {
            // Its ranks share a thread, so one cannot block within a recording.
            return Ok(());
        }
        on_ranks(backend, 3, async |comm| {
            replay_nine_times(comm.device(), &Devices::of_ranks(&comm).await?).await
        })
        .map(drop)
    });
}

#[test]
fn a_formula_replays_and_sees_what_is_assigned_between_replays() {
    on_every_device(async |device| {
        let devices = Devices::new([device.clone()])?;
        let u = Array::from_vec(&devices, &[2], vec![0f32, 10.0]).await?;
        let rate = Array::from_vec(&devices, &[], vec![1f32]).await?;
        let mut arrays = HashMap::from([("u".into(), u), ("rate".into(), rate)]);
        let formula = Formula::parse("u = u + rate", &["u", "rate"])?;
        let mut recording = device.record(|| block_on(formula.run(&devices, &mut arrays)))?;
        for _ in 0..9 {
            recording.replay()?;
        }
        Formula::parse("rate = 100", &["rate"])?.run(&devices, &mut arrays).await?;
        recording.replay()?;
        assert_eq!(arrays["u"].to_vec::<f32>().await?, [110.0, 120.0]);
        Ok(())
    });
}

#[test]
fn what_a_replay_would_get_wrong_is_refused() {
    on_every_device(async |device| {
        let devices = Devices::new([device.clone()])?;
        let mut u = start(&devices).await?;
        assert!(refusal(device.record(|| block_on((&u + 1).eval()))).contains("`eval` cannot be recorded"));
        let listed = arange(&devices, 0, 2, 1);
        assert!(
            refusal(device.record(|| block_on(u.assign(s![listed], 0))))
                .contains("with an array as an index")
        );
        let clone = u.clone();
        assert!(refusal(device.record(|| block_on(step(&mut u)))).contains("shares its memory"));
        assert_eq!(u.to_vec::<i64>().await?, after(0));

        // With the recording gone, the array is a value like any other.
        step(&mut u).await?;
        assert_eq!([u.to_vec::<i64>().await?, clone.to_vec().await?], [after(1), after(0)]);

        device.set_budget(Space::Device, Some(1 << 20));
        let mut u = start(&Devices::new([device.clone()])?).await?;
        assert!(refusal(device.record(|| block_on(step(&mut u)))).contains("under a budget"));
        Ok(())
    });
}

#[test]
fn a_step_allocates_nothing() {
    everywhere(&[ONE, UNEVEN, WITH_AN_EMPTY_RANK, Setting { weights: &[1; 4], ..ONE }], async |devices| {
        let mut u = Array::from_fn(devices, &[40, 300], |at| at as f32).await?;
        let mut next = (&u * 1).eval().await?;
        let allocations =
            || devices.devices().map(|device| device.counters().device_allocations).sum::<u64>();
        let mut before = 0;
        for step in 0..50 {
            next.assign(s![1..-1], u.slice(s![2..]) - u.slice(s![..-2])).await?;
            u.assign(s![1..], u.slice(s![..-1]) + next.slice(s![1..])).await?;
            if step == 7 {
                devices.finish().await?;
                before = allocations();
            }
        }
        // A message can hold its memory for a moment after it has ended, so the pool may need a spare of each of the three buffers.
        let spares = if devices.communicator().is_some() { 3 } else { 0 };
        assert!(allocations() <= before + spares, "{before}, and then {}", allocations());
        Ok(())
    });
}
