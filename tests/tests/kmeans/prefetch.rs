//! The prefetcher. Gates fix the orders, so no test reads a clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::{FutureExt, TryStreamExt};
use wakeline::{Error, Result};
use wakeline_kmeans::{DType, Init, KMeans, Points, Prefetch, Prefetcher, Residency, Resources, Source};
use wakeline_tests::{eventually, held_queue, on_every_device, refusal};

/// Rows of three bytes that say where they are. It counts those that are read, and fails at row 900.
struct Counted(Arc<AtomicU64>);

fn row(number: u64) -> [u8; 3] {
    [number as u8, (number >> 8) as u8, 7]
}

impl Source for Counted {
    fn rows(&self) -> u64 {
        1000
    }

    fn dims(&self) -> usize {
        3
    }

    fn dtype(&self) -> DType {
        DType::U8
    }

    fn read(&self, first_row: u64, bytes: &mut [u8]) -> Result<()> {
        for (number, bytes) in (first_row..).zip(bytes.as_chunks_mut().0) {
            *bytes = (number != 900).then(|| row(number)).ok_or(Error::Data("a bad sector".into()))?;
            self.0.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }
}

fn counted() -> (Points, Arc<AtomicU64>) {
    let count = Arc::new(AtomicU64::new(0));
    (Points::new(Counted(count.clone())).unwrap(), count)
}

#[test]
fn batches_come_in_order_through_any_staging_until_the_source_fails() {
    on_every_device(async |device| {
        for (staging_bytes, depth) in [(1, 1), (500, 2), (1 << 20, 5)] {
            let (queue, options) =
                (device.queue()?, Prefetch::new(16).depth(depth).staging_bytes(staging_bytes));
            let mut batches = Prefetcher::new(&device, &counted().0.shard(1, 2)?, options)?;
            batches.request(0..40)?;
            batches.request_list([9, 3, 4, 399])?;
            batches.request(7..7)?;
            batches.request(1..3)?;

            let (mut firsts, mut downloads, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
            while let Some(batch) = batches.try_next().await? {
                firsts.push((batch.first_row(), batch.rows()));
                downloads.push(queue.download(batch.values())?);
            }
            for download in downloads {
                bytes.extend_from_slice(&download.await?);
            }
            assert_eq!(firsts, [(0, 16), (16, 16), (32, 8), (9, 4), (1, 2)]);
            assert!(
                bytes
                    .into_iter()
                    .eq((0..40).chain([9, 3, 4, 399, 1, 2]).flat_map(|number| row(500 + number)))
            );

            assert_eq!(refusal(batches.request(0..501)), "0..501 is not a range of 500 rows");
            batches.request(395..405)?;
            assert_eq!(refusal(batches.try_next().await), "a bad sector (in the host task `read`)");
        }
        Ok(())
    });
}

#[test]
fn the_next_upload_is_issued_before_the_present_batchs_compute_ends() {
    on_every_device(async |device| {
        for depth in [1, 2] {
            let (before, (compute, gate)) = (device.counters().bytes_uploaded, held_queue(&device)?);
            let uploaded = || (device.counters().bytes_uploaded - before) / 300;
            let mut batches = Prefetcher::new(&device, &counted().0, Prefetch::new(100).depth(depth))?;
            batches.request(0..400)?;

            let mut copy = device.alloc(300)?;
            let work = compute.copy(batches.try_next().await?.unwrap().values(), &mut copy)?;
            let second = batches.try_next().now_or_never();
            eventually("the other slots were filled", || uploaded() == depth as u64);

            // The first batch's slot is not written while its work is held.
            assert!(work.status().is_pending() && uploaded() == depth as u64);
            drop(second);
            gate.open();
            while batches.try_next().await?.is_some() {}
            assert!(
                compute.download(&copy)?.await?.iter().copied().eq((0..100).flat_map(row)) && uploaded() == 4
            );
        }
        Ok(())
    });
}

#[test]
fn a_fit_reads_on_into_the_next_pass_unless_prefetch_is_off() {
    on_every_device(async |device| {
        for (prefetch, ahead) in [(true, 150), (false, 0)] {
            let ((points, count), mut seen) = (counted(), 0);
            let start = Init::Given(wakeline_kmeans::Model::new(vec![0.0, 0.0, 0.0, 9.0, 0.0, 0.0], 3)?);
            let resources = Resources::new().batch_rows(50).residency(Residency::Off).prefetch(prefetch);
            let mut kmeans =
                KMeans::new(2).init(start).max_iter(2).resources(resources).on_iteration(|step| {
                    // The fit stands still here. Before its passes, it has read each row once for the centre.
                    let expected = 500 * (1 + step.number) + ahead;
                    eventually("the next pass had begun", || {
                        device.counters();
                        count.load(Ordering::Relaxed) == expected
                    });
                    seen += 1;
                    Ok(())
                });
            kmeans.fit(&device, &points.shard(0, 2)?).await?;
            drop(kmeans);
            assert_eq!(seen, 2);
        }
        Ok(())
    });
}
