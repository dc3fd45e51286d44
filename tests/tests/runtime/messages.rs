//! Messages between two ranks are ordered like any other work.

use wakeline::Gate;
use wakeline::comm::Exchange;
use wakeline_tests::{eventually, on_every_path};

use crate::{Step, held_queue, pattern, read, refusal};

#[test]
fn a_send_is_posted_when_its_kernel_ends_and_a_receive_at_once() {
    on_every_path(|jobs| {
        let ranks = jobs.run(2, async |comm| {
            let (device, peer) = (comm.device(), 1 - comm.rank());
            let ((queue, gate), step) = (held_queue(device)?, Step::load(device).await?);
            let (x, mut y, mut got) =
                (device.queue()?.upload_new(pattern(99, comm.rank()))?, device.alloc(99)?, device.alloc(99)?);

            step.apply(&queue, &x, &mut y, 0)?;
            comm.send(peer, 3, &y)?;
            comm.receive(peer, 3, &mut got)?;
            assert_eq!((device.counters().sends_posted, device.counters().receives_posted), (0, 1));
            gate.open();

            eventually("the send was posted unasked", || device.counters().sends_posted == 1);
            read(&queue, &got).await
        })?;
        assert_eq!(ranks, [pattern(99, 1), pattern(99, 0)]);
        Ok(())
    });
}

#[test]
fn a_buffer_can_be_overwritten_before_its_message_is_received() {
    const LEN: usize = 100_000;
    on_every_path(|jobs| {
        jobs.run(2, async |comm| {
            let queue = comm.device().queue()?;
            let mut x = queue.upload_new(pattern(LEN, comm.rank()))?;
            if comm.rank() == 0 {
                let send = comm.send(1, 0, &x)?;
                queue.upload(pattern(LEN, 9), &mut x)?.await?;
                assert!(send.status().is_pending());
                comm.barrier()?.await
            } else {
                comm.barrier()?.await?;
                comm.receive(0, 0, &mut x)?;
                assert_eq!(read(&queue, &x).await?, pattern(LEN, 0));
                Ok(())
            }
        })
        .map(drop)
    });
}

#[test]
fn messages_keep_their_order_within_a_tag_and_pass_each_other_across_tags() {
    on_every_path(|jobs| {
        jobs.run(1, async |comm| {
            let device = comm.device();
            let ((held, gate), free) = (held_queue(device)?, device.queue()?);
            let mut got = device.alloc(30)?.split(&[10; 3])?;
            for (tag, buffer) in [5, 5, 6].into_iter().zip(&mut got) {
                comm.receive(0, tag, buffer)?;
            }

            comm.send(0, 5, &held.upload_new(pattern(10, 0))?)?;
            comm.send(0, 5, &free.upload_new(pattern(10, 1))?)?;
            comm.send(0, 6, &free.upload_new(pattern(10, 2))?)?;

            assert_eq!(read(&free, &got[2]).await?, pattern(10, 2));
            assert_eq!(device.counters().sends_posted, 1);
            gate.open();
            assert_eq!(
                [read(&free, &got[0]).await?, read(&free, &got[1]).await?],
                [pattern(10, 0), pattern(10, 1)]
            );
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn a_duplicates_messages_never_meet_the_originals() {
    on_every_path(|jobs| {
        jobs.run(2, async |comm| {
            let (queue, peer, copy) = (comm.device().queue()?, 1 - comm.rank(), comm.duplicate().await?);
            let mut got = comm.device().alloc(8)?.split(&[4, 4])?;

            comm.send(peer, 0, &queue.upload_new(pattern(4, peer))?)?;
            copy.send(peer, 0, &queue.upload_new(pattern(4, 10 + peer))?)?;
            copy.receive(peer, 0, &mut got[1])?.await?;
            comm.receive(peer, 0, &mut got[0])?.await?;

            assert_eq!(read(&queue, &got[0]).await?, pattern(4, comm.rank()));
            assert_eq!(read(&queue, &got[1]).await?, pattern(4, 10 + comm.rank()));
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn a_job_delivers_a_send_that_nobody_awaited() {
    on_every_path(|jobs| {
        let got = jobs.run(2, async |comm| {
            let (queue, mut x) = (comm.device().queue()?, comm.device().alloc(50_000)?);
            if comm.rank() == 0 {
                std::mem::forget(comm.send(1, 0, &queue.upload_new(pattern(50_000, 4))?)?);
                return Ok(Vec::new());
            }
            comm.receive(0, 0, &mut x)?;
            read(&queue, &x).await
        })?;
        assert_eq!(got[1], pattern(50_000, 4));
        Ok(())
    });
}

#[test]
fn an_exchange_runs_far_ahead_on_its_own_staging() {
    const ROUNDS: usize = 30;
    on_every_path(|jobs| {
        jobs.run(3, async |comm| {
            let (device, rank, queue) = (comm.device(), comm.rank(), comm.device().queue()?);
            let (next, previous, gate) = ((rank + 1) % 3, (rank + 2) % 3, Gate::new());
            let mut exchange = Exchange::new(&comm, &[(next, 5000)], &[(previous, 5000)], 2)?;
            let (mut out, mut got) =
                (device.alloc(5000)?, device.alloc(ROUNDS * 5000)?.split(&[5000; ROUNDS])?);
            let before = device.counters().pinned_allocations;

            queue.follow(&gate.event())?;
            for (round, got) in got.iter_mut().enumerate() {
                queue.upload(pattern(5000, 3 * round + rank), &mut out)?;
                exchange.start(&out, got)?;
            }
            assert_eq!(device.counters().pinned_allocations, before);
            gate.open();

            for (round, got) in got.iter().enumerate() {
                assert_eq!(read(&queue, got).await?, pattern(5000, 3 * round + previous));
            }
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn ready_bounds_the_sends_in_flight_however_small() {
    on_every_path(|jobs| {
        if jobs.backend.simulation().is_some() {
            // Under some seeds it buffers no sends, as any transport may.
            return Ok(());
        }
        jobs.run(1, async |comm| {
            let (queue, mut got) = (comm.device().queue()?, comm.device().alloc(1)?);
            // The transport takes the first 64 at once, and the next 64 may stay unfinished.
            for value in 0..128 {
                comm.send(0, value, &queue.upload_new(vec![value])?)?;
                eventually("it was posted", || comm.device().counters().sends_posted > value.into());
                comm.ready().await?;
            }
            comm.send(0, 128, &queue.upload_new(vec![128u32])?)?;
            eventually("all were posted", || comm.device().counters().sends_posted == 129);
            assert!(futures::FutureExt::now_or_never(comm.ready()).is_none());

            for value in 0..=128 {
                comm.receive(0, value, &mut got)?;
                assert_eq!(read(&queue, &got).await?, [value]);
            }
            comm.ready().await
        })
        .map(drop)
    });
}

#[test]
fn bad_calls_are_refused_and_leave_the_communicator_sound() {
    on_every_path(|jobs| {
        jobs.run(2, async |comm| {
            let (x, mut y) = (comm.device().alloc::<u8>(3)?, comm.device().alloc::<u8>(5)?);
            assert_eq!(refusal(comm.send(2, 0, &x)), "there is no rank 2 among 2");
            assert_eq!(refusal(comm.receive(0, 1 << 14, &mut y)), "tag 16384 is above the highest, 16383");
            assert_eq!(
                refusal(comm.allgather(&x, &mut y)),
                "2 parts of 3 elements do not fill a buffer of 5"
            );
            assert_eq!(refusal(comm.all_to_all_v(&x, &[3], &mut y, &[5])), "1 counts were given for 2 ranks");
            assert_eq!(
                refusal(comm.all_to_all_v(&x, &[1, 2], &mut y, &[2, 2])),
                "the counts [2, 2] do not add up to a buffer of 5 elements"
            );
            assert_eq!(
                refusal(comm.broadcast(0, &mut jobs.open(0)?.alloc::<u8>(1)?)),
                "a buffer belongs to another device"
            );
            comm.barrier()?.await
        })
        .map(drop)
    });
}
