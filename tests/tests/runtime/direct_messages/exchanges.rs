//! An exchange whose rounds run ahead of their peer.

use std::sync::Barrier;
use std::thread::sleep;
use std::time::Duration;

use wakeline::comm::{Communicator, Exchange};
use wakeline::{Result, Space};
use wakeline_tests::{eventually, on_every_path};

use super::{BYTES, LEN, look_up, where_direct};
use crate::{pattern, read};

/// An exchange in which rank 0 sends `len` elements to rank 1.
fn one_way(comm: &Communicator, len: usize, in_flight: usize) -> Result<Exchange<u32>> {
    let run = [(1 - comm.rank(), len)];
    let (sends, receives) = if comm.rank() == 0 { (&run[..], &[][..]) } else { (&[][..], &run[..]) };
    Exchange::new(comm, sends, receives, in_flight)
}

#[test]
fn an_exchange_whose_receives_are_late_allocates_nothing() {
    where_direct(|jobs| {
        let ahead = Barrier::new(2);
        jobs.run(2, async |comm| {
            let device = comm.device();
            let queue = device.queue()?;
            let mut exchange = one_way(&comm, LEN, 2)?;
            let mut x = device.alloc(LEN)?;
            let mut none = device.alloc(0)?;
            let allocations = || [device.counters().device_allocations, device.counters().pinned_allocations];
            let before = allocations();
            if comm.rank() == 0 {
                for round in 0..5 {
                    queue.upload(pattern(LEN, round), &mut x)?;
                    exchange.start(&x, &mut none)?;
                }
                eventually("two rounds were buffered", || device.counters().bytes_buffered == 2 * BYTES);
                ahead.wait();
                x.idle().await?;
                assert_eq!(allocations(), before);
            } else {
                ahead.wait();
                for round in 0..5 {
                    exchange.start(&none, &mut x)?;
                    assert_eq!(read(&queue, &x).await?, pattern(LEN, round));
                }
            }
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn a_round_that_is_started_ahead_has_the_whole_timeout_from_its_turn() {
    const ROUNDS: usize = 15;
    on_every_path(|jobs| {
        // The simulator's clock does not follow a sleep.
        if jobs.backend.backend() != "reference" {
            return Ok(());
        }
        for slow in 0..2 {
            jobs.run_within(Duration::from_millis(1000), 2, async |comm| {
                let queue = comm.device().queue()?;
                let mut exchange = one_way(&comm, LEN, 1)?;
                let mut none = comm.device().alloc(0)?;
                let mut all = Vec::new();
                for round in 0..ROUNDS {
                    if comm.rank() == slow {
                        sleep(Duration::from_millis(100));
                    }
                    let mut x = queue.upload_new(pattern(LEN, round + ROUNDS * comm.rank()))?;
                    if comm.rank() == 0 {
                        exchange.start(&x, &mut none)
                    } else {
                        exchange.start(&none, &mut x)
                    }?;
                    all.push(x);
                }
                for (round, x) in all.iter().enumerate() {
                    assert_eq!(read(&queue, x).await?, pattern(LEN, round));
                }
                Ok(())
            })?;
        }
        Ok(())
    });
}

#[test]
fn small_rounds_end_before_their_receives_are_posted() {
    const ROUNDS: usize = 40;
    on_every_path(|jobs| {
        // The simulator lets any send wait for its receive.
        if jobs.backend.simulation().is_some() {
            return Ok(());
        }
        // At the second size, they fill all the memory that the exchange has set aside.
        for len in [5, 4096] {
            jobs.run(2, async |comm| {
                let queue = comm.device().queue()?;
                let mut exchange = one_way(&comm.duplicate().await?, len, 1)?;
                let mut x = comm.device().alloc(len)?;
                let mut none = comm.device().alloc(0)?;
                if comm.rank() == 1 {
                    comm.barrier()?.await?;
                }
                for round in 0..ROUNDS {
                    if comm.rank() == 0 {
                        queue.upload(pattern(len, round), &mut x)?;
                        exchange.start(&x, &mut none)?.await?;
                    } else {
                        exchange.start(&none, &mut x)?;
                        assert_eq!(read(&queue, &x).await?, pattern(len, round));
                    }
                }
                if comm.rank() == 0 {
                    comm.barrier()?.await?;
                }
                Ok(())
            })?;
        }
        Ok(())
    });
}

#[test]
fn an_exchange_that_is_older_than_the_budget_gives_its_buffer_back_unasked() {
    where_direct(|jobs| {
        if jobs.backend.simulation().is_some() {
            return Ok(());
        }
        jobs.run(2, async |comm| {
            let device = comm.device();
            let queue = device.queue()?;
            let mut exchange = one_way(&comm.duplicate().await?, LEN, 1)?;
            device.set_budget(Space::Device, Some(1 << 30));
            let mut x = queue.upload_new(pattern(LEN, comm.rank()))?;
            let mut none = device.alloc(0)?;
            if comm.rank() == 0 {
                exchange.start(&x, &mut none)?;
                eventually("it was buffered", || device.counters().bytes_buffered == BYTES);
            }
            comm.barrier()?.await?;
            if comm.rank() == 1 {
                exchange.start(&none, &mut x)?;
                assert_eq!(read(&queue, &x).await?, pattern(LEN, 0));
            }
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn a_round_into_a_poisoned_buffer_does_not_fail_the_next() {
    on_every_path(|jobs| {
        jobs.run(2, async |comm| {
            let queue = comm.device().queue()?;
            let mut exchange = one_way(&comm.duplicate().await?, 2, 1)?;
            let mut none = comm.device().alloc(0)?;
            if comm.rank() == 0 {
                comm.barrier()?.await?;
                for round in 0..2 {
                    exchange.start(&queue.upload_new(pattern(2, round))?, &mut none)?.await?;
                }
                return Ok(());
            }
            let mut poisoned = queue.upload_new(vec![0u32, 7, 1])?;
            let table = queue.upload_new(vec![5, 6])?;
            assert!(
                look_up::load(comm.device()).await?.launch(&queue, &table, &mut poisoned)?.await.is_err()
            );
            let mut clean = comm.device().alloc(2)?;

            exchange.start(&none, poisoned.slice_mut(..2)?)?;
            exchange.start(&none, &mut clean)?;
            comm.barrier()?.await?;

            assert_eq!(read(&comm.device().queue()?, &clean).await?, pattern(2, 1));
            Ok(())
        })
        .map(drop)
    });
}
