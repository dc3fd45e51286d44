//! Scans, selections and runs.

use wakeline::lang::*;
use wakeline::{Device, Result};
use wakeline_algorithms::*;
use wakeline_tests::{Random, eventually, interpreted, on_every_device, on_every_lowering};

use crate::{Compose, composed, fetch, fetch_counted, lengths, long, maps, numbers, offsets};

fn running<T: Copy>(start: T, values: &[T], combine: impl Fn(T, T) -> T) -> Vec<T> {
    let mut all = vec![start];
    for &value in values {
        all.push(combine(all[all.len() - 1], value));
    }
    all
}

#[test]
fn prefix_sums_come_in_every_form() {
    on_every_lowering(async |device| {
        let (queue, mut scan) = (device.queue()?, Scan::load(&device).await?);
        for len in lengths(&device) {
            let values = numbers(8, len, 400);
            let sums = running(0, &values, |sum, value| sum + value);
            let (mut x, mut out) = (queue.upload_new(values.clone())?, device.alloc(len + 1)?);

            scan.exclusive(&queue, Sum, &x, &mut out)?;
            assert!(fetch(&queue, &out).await? == sums, "at {len}");

            scan.inclusive(&queue, Sum, &x, out.slice_mut(..len)?)?;
            assert!(fetch(&queue, &out).await?[..len] == sums[1..], "at {len}");

            scan.exclusive_in_place(
                &queue,
                Sum,
                Counted::new_mut(&mut x, &queue.upload_new(vec![len as u32 / 2])?),
            )?;
            assert!(fetch(&queue, &x).await? == [&sums[..len / 2], &values[len / 2..]].concat(), "at {len}");
        }
        Ok(())
    });
}

async fn check_order<const IS_EXACT: bool>(device: &Device, len: usize) -> Result<()> {
    let (queue, values) = (device.queue()?, maps(len));
    let mut x = queue.upload_new(values.clone())?;

    Scan::load(device).await?.inclusive_in_place(&queue, Compose::<IS_EXACT>, &mut x)?;

    assert!(fetch(&queue, &x).await? == running([1, 0], &values, |total, map| composed(&[total, map]))[1..]);
    Ok(())
}

#[test]
fn a_scan_gives_its_scratch_back_and_runs_again() {
    on_every_device(async |device| {
        let (queue, mut scan) = (device.queue()?, Scan::load(&device).await?);
        let (x, mut out) = (device.alloc::<u32>(50_000)?, device.alloc(50_000)?);
        let before = device.counters().device_bytes_in_use;

        for _ in 0..2 {
            let run = scan.inclusive(&queue, Sum, &x, &mut out)?;
            scan.free_scratch();
            run.await?;

            eventually("the scratch is back", || device.counters().device_bytes_in_use <= before);
        }
        Ok(())
    });
}

#[test]
fn a_scan_keeps_the_order_of_its_operands() {
    on_every_lowering(async |device| {
        check_order::<false>(&device, long(&device)).await?;
        check_order::<true>(&device, long(&device)).await
    });
}

#[derive(Clone, Copy, Value)]
struct AddAll;

#[helper]
impl Operator<[u64; 8]> for AddAll {
    fn identity(self) -> [u64; 8] {
        [0; 8]
    }

    fn combine(self, mut earlier: [u64; 8], later: [u64; 8]) -> [u64; 8] {
        for (sum, &value) in earlier.iter_mut().zip(&later) {
            *sum += value;
        }
        earlier
    }
}

#[test]
fn the_widest_values_scan_over_more_tiles_than_one_look_covers() -> Result<()> {
    pollster::block_on(async {
        let (device, len) = (interpreted(32)?, 35 * 256);
        let queue = device.queue()?;
        let mut x =
            queue.upload_new((0..len).map(|at| [1, 2, 3, 4, 5, 6, at, 1 << 40]).collect::<Vec<_>>())?;

        Scan::load(&device).await?.exclusive_in_place(&queue, AddAll, &mut x)?;

        let expected = (0..len).map(|n| [n, 2 * n, 3 * n, 4 * n, 5 * n, 6 * n, (n * n - n) / 2, n << 40]);
        assert!(fetch(&queue, &x).await?.into_iter().eq(expected));
        Ok(())
    })
}

#[test]
fn a_scan_of_floats_is_accurate_and_repeats_bit_for_bit() {
    on_every_device(async |device| {
        let (queue, mut scan, len) = (device.queue()?, Scan::load(&device).await?, 4 * long(&device));
        let values: Vec<f32> =
            Random::new(9).values(len).into_iter().map(|value| 0.1 + value as f32 / 100.0).collect();
        let (x, mut out) = (queue.upload_new(values.clone())?, device.alloc(len)?);

        scan.inclusive(&queue, Sum, &x, &mut out)?;

        let (first, mut exact) = (fetch(&queue, &out).await?, 0.0);
        for (&found, &value) in first.iter().zip(&values) {
            exact += f64::from(value);
            assert!((f64::from(found) / exact - 1.0).abs() < 2e-5, "{found} is not {exact}");
        }
        for _ in 0..3 {
            scan.inclusive(&queue, Sum, &x, &mut out)?;
            assert!(fetch(&queue, &out).await? == first);
        }
        Ok(())
    });
}

#[test]
fn a_segmented_scan_starts_anew_in_each_segment() {
    on_every_lowering(async |device| {
        let (queue, mut scan) = (device.queue()?, SegmentedScan::load(&device).await?);
        for len in lengths(&device) {
            let (values, cuts) = (numbers(10, len, 1 << 20), offsets(len));
            let (x, on_device) = (queue.upload_new(values.clone())?, queue.upload_new(cuts.clone())?);
            let (mut through, mut before) = (device.alloc(len)?, device.alloc(len)?);

            scan.inclusive(&queue, Min, &x, &on_device, &mut through)?;
            scan.exclusive(&queue, Min, &x, &on_device, &mut before)?;

            let least: Vec<_> = cuts
                .windows(2)
                .map(|ends| running(u32::MAX, &values[ends[0] as usize..ends[1] as usize], u32::min))
                .collect();
            assert!(fetch(&queue, &through).await?.iter().eq(least.iter().flat_map(|all| &all[1..])));
            assert!(
                fetch(&queue, &before).await?.iter().eq(least.iter().flat_map(|all| &all[..all.len() - 1]))
            );
        }
        Ok(())
    });
}

#[derive(Clone, Copy, Value)]
struct Below(u32);

#[helper]
impl Predicate<u32> for Below {
    fn test(self, value: u32) -> bool {
        value < self.0
    }
}

#[test]
fn a_selection_keeps_the_order_and_leaves_its_count_on_the_device() {
    on_every_lowering(async |device| {
        let (queue, mut count) = (device.queue()?, queue_count(&device)?);
        let (mut select, mut by_flags) = (Select::load(&device).await?, SelectBy::load(&device).await?);
        let mut partition = Partition::load(&device).await?;
        for (len, threshold) in lengths(&device).into_iter().zip([5, 0, 1000, 300]) {
            let values = numbers(11, len, 1000);
            let (low, high): (Vec<u32>, Vec<u32>) = values.iter().partition(|&&value| value < threshold);
            let (x, mut kept, mut rejected) =
                (queue.upload_new(values.clone())?, device.alloc(len)?, device.alloc(len)?);

            partition.run(&queue, Below(threshold), &x, &mut kept, &mut rejected, &mut count)?;
            assert!(fetch_counted(&queue, &kept, &count).await? == low);
            assert!(fetch(&queue, &rejected).await?[..high.len()] == high);

            let (mut fewer, mut fewer_count) = (device.alloc(len)?, queue_count(&device)?);
            select.run(&queue, Below(100), Counted::new(&kept, &count), &mut fewer, &mut fewer_count)?;
            assert!(
                fetch_counted(&queue, &fewer, &fewer_count)
                    .await?
                    .iter()
                    .eq(low.iter().filter(|&&value| value < 100))
            );

            let flags = queue.upload_new(values.iter().map(|value| (value % 3) as u8).collect::<Vec<_>>())?;
            by_flags.run(&queue, NonZero, &flags, &x, &mut kept, &mut count)?;
            assert!(
                fetch_counted(&queue, &kept, &count)
                    .await?
                    .iter()
                    .eq(values.iter().filter(|&&value| value % 3 != 0))
            );
        }
        Ok(())
    });
}

/// A count that is wrong until something writes it.
fn queue_count(device: &Device) -> Result<wakeline::Buffer<u32>> {
    device.queue()?.upload_new(vec![u32::MAX])
}

#[test]
fn runs_of_equal_keys_give_their_keys_lengths_and_combined_values() {
    on_every_lowering(async |device| {
        let (queue, mut count) = (device.queue()?, queue_count(&device)?);
        let (mut lengths_of, mut by_key) =
            (RunLengths::load(&device).await?, ReduceByKey::load(&device).await?);
        for len in lengths(&device) {
            let cuts = offsets(len);
            let keys: Vec<i64> =
                (0..len as u32).map(|at| (cuts.partition_point(|&cut| cut <= at) % 5) as i64 - 2).collect();
            let (values, runs): (_, Vec<&[i64]>) =
                (maps(len), keys.chunk_by(|left, right| left == right).collect());
            let (on_device, mut run_keys) = (queue.upload_new(keys.clone())?, device.alloc(len)?);
            let (mut run_lengths, mut totals) = (device.alloc(len)?, device.alloc(len)?);

            lengths_of.unique(&queue, &on_device, &mut run_keys, &mut count)?;
            assert!(
                fetch_counted(&queue, &run_keys, &count).await?.into_iter().eq(runs.iter().map(|run| run[0]))
            );

            lengths_of.run(&queue, &on_device, &mut run_keys, &mut run_lengths, &mut count)?;
            assert!(
                fetch_counted(&queue, &run_lengths, &count)
                    .await?
                    .into_iter()
                    .eq(runs.iter().map(|run| run.len() as u32))
            );

            by_key.run(
                &queue,
                Compose::<false>,
                (&on_device, &queue.upload_new(values.clone())?),
                (&mut run_keys, &mut totals),
                &mut count,
            )?;
            let mut rest = &values[..];
            let expected = runs.iter().map(|run| composed(rest.split_off(..run.len()).unwrap()));
            assert!(fetch_counted(&queue, &totals, &count).await?.into_iter().eq(expected));
        }
        Ok(())
    });
}

#[derive(Clone, Copy, Value)]
struct CheckedSum;

#[helper]
impl Operator<u32> for CheckedSum {
    fn identity(self) -> u32 {
        0
    }

    fn combine(self, earlier: u32, later: u32) -> u32 {
        assert!(earlier <= u32::MAX - later, "overflow");
        earlier + later
    }
}

#[test]
fn an_operator_never_gets_an_element_twice() {
    on_every_lowering(async |device| {
        let queue = device.queue()?;
        let mut x = vec![0; crate::long(&device)];
        x[0] = 3_000_000_000;
        let mut x = queue.upload_new(x)?;

        Scan::load(&device).await?.inclusive_in_place(&queue, CheckedSum, &mut x)?;

        assert!(fetch(&queue, &x).await?.iter().all(|&sum| sum == 3_000_000_000));
        Ok(())
    });
}
