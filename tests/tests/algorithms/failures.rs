//! Bad input is an error, after which an algorithm works again. Runs can be recorded.

use wakeline::Error;
use wakeline_algorithms::*;
use wakeline_tests::{on_every_device, on_every_lowering};

use crate::{fetch, fetch_counted, numbers};

#[track_caller]
fn assert_says<T: std::fmt::Debug>(outcome: wakeline::Result<T>, cause: &str) {
    assert!(
        matches!(&outcome, Err(error @ (Error::Kernel { .. } | Error::InvalidArgument(_))) if error.to_string().contains(cause)),
        "{outcome:?}"
    );
}

#[test]
fn bad_indices_offsets_and_a_full_table_fail_the_run() {
    on_every_lowering(async |device| {
        let (queue, x) = (device.queue()?, device.alloc::<u32>(4)?);
        let indices = queue.upload_new(vec![0, -1, 2, 3])?;

        assert_says(
            Gather::load(&device).await?.run(&queue, &x, &indices, &mut device.alloc(4)?)?.await,
            "out of bounds",
        );
        assert_says(
            Scatter::load(&device).await?.run(&queue, &x, &indices, &mut device.alloc(4)?)?.await,
            "out of bounds",
        );
        assert_says(
            HashTable::new(&device, 1).await?.insert_indices(&queue, &indices)?.await,
            "the hash table is full",
        );

        let mut reduce = SegmentedReduce::load(&device).await?;
        for offsets in [vec![1, 2, 4], vec![0, 2, 3], vec![0, 5, 4], vec![0, 2, 9]] {
            let (offsets, mut sums) = (queue.upload_new(offsets)?, device.alloc(2)?);
            reduce.run(&queue, Sum, &x, &offsets, &mut sums)?;
            assert_says(
                fetch(&queue, &sums).await,
                "the offsets of segments must rise from 0 to the number of elements",
            );
        }
        Ok(())
    });
}

#[test]
fn wrong_lengths_are_refused() {
    on_every_device(async |device| {
        let (queue, x, mut short) = (device.queue()?, device.alloc::<u32>(4)?, device.alloc::<u32>(3)?);

        assert_says(Reduce::load(&device).await?.run(&queue, Sum, &x, &mut short), "one element, not 3");
        assert_says(
            Scan::load(&device).await?.inclusive(&queue, Sum, &x, &mut short),
            "cannot fill an output of 3",
        );
        assert_says(
            Select::load(&device).await?.run(&queue, NonZero, &x, &mut short, &mut device.alloc(1)?),
            "an output has 3",
        );
        assert_says(
            Reduce::load(&device).await?.run(&queue, Sum, Counted::new(&x, &short), &mut device.alloc(1)?),
            "a count is a buffer of one element",
        );
        Ok(())
    });
}

#[test]
fn scratch_memory_does_not_keep_the_poison_of_a_failed_run() {
    on_every_device(async |device| {
        let (queue, len) = (device.queue()?, 40_000);
        let (gather, mut sort) =
            (Gather::load(&device).await?, Sort::load(&device, SortOrder::Ascending).await?);
        let (mut select, mut reduce) = (Select::load(&device).await?, Reduce::load(&device).await?);
        let values = numbers(16, len, 100);
        let (from, mut total) = (queue.upload_new(values.clone())?, device.alloc(1)?);

        for last in [len as u32, len as u32 - 1] {
            let indices = queue.upload_new((0..len as u32 - 1).chain([last]).collect::<Vec<_>>())?;
            let (mut x, mut kept, mut count) = (device.alloc(len)?, device.alloc(len)?, device.alloc(1)?);
            gather.run(&queue, &from, &indices, &mut x)?;
            sort.keys(&queue, &mut x)?;
            select.run(&queue, NonZero, &x, &mut kept, &mut count)?;
            reduce.run(&queue, Sum, Counted::new(&kept, &count), &mut total)?;

            assert_eq!(
                fetch(&queue, &total).await.ok(),
                (last < len as u32).then(|| vec![values.iter().sum()])
            );
        }
        Ok(())
    });
}

#[test]
fn a_chain_of_algorithms_replays_on_new_data() {
    on_every_device(async |device| {
        let (queue, len) = (device.queue()?, 40_000);
        let (mut select, mut runs) = (Select::load(&device).await?, RunLengths::load(&device).await?);
        let mut sort = Sort::load(&device, SortOrder::Ascending).await?;
        let [mut x, mut kept, mut distinct] = [(); 3].map(|()| device.alloc::<u32>(len).unwrap());
        let (mut count, mut distinct_count) = (device.alloc(1)?, device.alloc(1)?);
        let mut recording = device.record(|| {
            select.run(&queue, NonZero, &x, &mut kept, &mut count)?;
            sort.keys(&queue, Counted::new_mut(&mut kept, &count))?;
            runs.unique(&queue, Counted::new(&kept, &count), &mut distinct, &mut distinct_count)
        })?;

        for bound in [100_000, 3] {
            let mut values = numbers(17, len, bound);
            queue.upload(values.clone(), &mut x)?;
            recording.replay()?;

            values.retain(|&value| value != 0);
            values.sort_unstable();
            values.dedup();
            assert!(fetch_counted(&queue, &distinct, &distinct_count).await? == values);
        }
        Ok(())
    });
}

#[test]
fn a_replay_on_another_thread_does_not_disturb_a_run() {
    on_every_device(async |device| {
        if device.info().backend == wakeline::sim::NAME || crate::is_slow(&device) {
            return Ok(());
        }
        let (queue, other) = (device.queue()?, device.queue()?);
        let (ones, twos) = (queue.upload_new(vec![1u32; 70_000])?, queue.upload_new(vec![2u32; 70_000])?);
        let (mut sum, mut other_sum) = (device.alloc(1)?, device.alloc(1)?);
        let mut reduce = Reduce::load(&device).await?;
        let mut recording = device.record(|| reduce.run(&other, Sum, &twos, &mut other_sum))?;
        let replays = std::thread::spawn(move || (0..300).try_for_each(|_| recording.replay()?.wait()));

        while !replays.is_finished() {
            reduce.run(&queue, Sum, &ones, &mut sum)?;

            assert_eq!(fetch(&queue, &sum).await?, [70_000]);
        }
        replays.join().unwrap()?;
        assert_eq!(fetch(&queue, &other_sum).await?, [140_000]);
        Ok(())
    });
}

#[test]
fn a_sort_stays_in_bounds_while_a_replay_changes_its_keys() {
    on_every_lowering(async |device| {
        if device.info().backend == wakeline::sim::NAME || device.info().name.contains("Oclgrind") {
            return Ok(());
        }
        let (queue, other) = (device.queue()?, device.queue()?);
        let (large, mut keys) = (queue.upload_new(numbers(1, 64, 1 << 31))?, device.alloc::<u32>(64)?);
        let mut sort = Sort::load(&device, SortOrder::Ascending).await?;
        let mut recording = device.record(|| other.copy(&large, &mut keys))?;
        let is_done = std::sync::atomic::AtomicBool::new(false);

        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(std::sync::atomic::Ordering::Relaxed) && recording.replay().is_ok() {
                    std::thread::yield_now();
                }
            });
            for _ in 0..3 {
                // A failed check would be in order here, but a fault of the device would not.
                let _outcome = queue.zero(&mut keys).and_then(|_| sort.keys(&queue, &mut keys)?.wait());
            }
            is_done.store(true, std::sync::atomic::Ordering::Relaxed);
        });

        let mut fresh = queue.upload_new(vec![3, 1, 2])?;
        sort.keys(&queue, &mut fresh)?;
        assert_eq!(fetch(&queue, &fresh).await?, [1, 2, 3]);
        Ok(())
    });
}

#[test]
fn a_run_on_another_device_s_queue_is_refused_and_leaves_no_trace() {
    on_every_device(async |device| {
        let (queue, foreign) = (device.queue()?, wakeline::open("reference")?.queue()?);
        let mut keys = queue.upload_new(vec![3u32, 1, 2])?;
        let mut sort = Sort::load(&device, SortOrder::Ascending).await?;

        assert_says(sort.keys(&foreign, &mut keys), "another device");
        sort.keys(&queue, &mut keys)?;

        assert_eq!(fetch(&queue, &keys).await?, [1, 2, 3]);
        Ok(())
    });
}
