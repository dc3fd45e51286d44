//! Between devices that reach each other a message is one copy, and no rank's own work waits for a peer because of that.

#[cfg(feature = "mpi")]
mod between_processes;
mod exchanges;

use std::sync::Barrier;

use wakeline::comm::Communicator;
use wakeline::lang::*;
use wakeline::{Counters, Error, Result, Space};
use wakeline_tests::{Jobs, Random, on_every_path, seeds};

use crate::{Step, held_queue, pattern, read};

/// Too long to be sent before its receive is posted.
const LEN: usize = 10_000;
const BYTES: u64 = 4 * LEN as u64;

fn where_direct(test: impl Fn(&Jobs<'_>) -> Result<()>) {
    on_every_path(|jobs| if jobs.are_direct() { test(jobs) } else { Ok(()) });
}

/// The bytes that a rank has staged, buffered, and taken straight from peers.
fn ways(comm: &Communicator) -> [u64; 3] {
    let Counters { bytes_staged, bytes_buffered, bytes_from_peers, .. } = comm.device().counters();
    [bytes_staged, bytes_buffered, bytes_from_peers]
}

#[test]
fn the_counters_say_which_way_a_message_went_whoever_came_first() {
    on_every_path(|jobs| {
        for first in 0..2 {
            let ranks = jobs.run(2, async |comm| {
                let queue = comm.device().queue()?;
                let mut x = queue.upload_new(pattern(LEN, comm.rank()))?;
                x.idle().await?;
                if comm.rank() != first {
                    comm.barrier()?.await?;
                }
                let request =
                    if comm.rank() == 0 { comm.send(1, 0, &x) } else { comm.receive(0, 0, &mut x) }?;
                if comm.rank() == first {
                    comm.barrier()?.await?;
                }
                request.await?;
                assert_eq!(read(&queue, &x).await?, pattern(LEN, 0));
                Ok(ways(&comm))
            })?;

            assert_eq!(ranks, if jobs.are_direct() { [[0; 3], [0, 0, BYTES]] } else { [[BYTES, 0, 0]; 2] });
        }
        Ok(())
    });
}

#[test]
fn a_trace_shows_which_way_a_message_went() {
    on_every_path(|jobs| {
        let ranks = jobs.run(2, async |comm| {
            let mut x = comm.device().queue()?.upload_new(pattern(LEN, comm.rank()))?;
            x.idle().await?;
            let tracing = comm.device().trace()?;
            if comm.rank() == 0 { comm.send(1, 0, &x) } else { comm.receive(0, 0, &mut x) }?.await?;
            let trace = tracing.finish().await?;
            let copies = trace.spans().iter().filter(|span| span.lane != "messages");
            Ok(copies
                .map(|span| format!("{} on {}", span.name, span.lane.split(' ').next().unwrap()))
                .collect::<Vec<_>>()
                .join(", "))
        })?;

        let staged = ["download on outgoing", "upload on incoming"];
        assert_eq!(ranks, if jobs.are_direct() { ["", "copy on incoming"] } else { staged });
        Ok(())
    });
}

#[test]
fn an_all_to_all_copies_each_piece_once() {
    where_direct(|jobs| {
        jobs.run(3, async |comm| {
            let rank = comm.rank();
            let queue = comm.device().queue()?;
            let len = |from: usize, to: usize| (from + 2 * to) % 4 * LEN;
            let piece = |from, to| pattern(len(from, to), 3 * from + to);
            let sent = queue.upload_new((0..3).flat_map(|to| piece(rank, to)).collect::<Vec<_>>())?;
            let expected: Vec<_> = (0..3).flat_map(|from| piece(from, rank)).collect();
            let mut got = comm.device().alloc(expected.len())?;

            let counts = [[0, 1, 2].map(|to| len(rank, to)), [0, 1, 2].map(|from| len(from, rank))];
            comm.all_to_all_v(&sent, &counts[0], &mut got, &counts[1])?.await?;

            assert_eq!(read(&queue, &got).await?, expected);
            assert_eq!(ways(&comm), [0, 0, 4 * expected.len() as u64]);
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn a_copy_follows_the_kernels_of_both_ranks() {
    where_direct(|jobs| {
        let ranks = jobs.run(2, async |comm| {
            let queue = comm.device().queue()?;
            let step = Step::load(comm.device()).await?;
            let zeros = comm.device().alloc(LEN)?;
            let mut x = queue.upload_new(pattern(LEN, comm.rank()))?;
            let mut y = comm.device().alloc(LEN)?;
            comm.barrier()?.await?;
            if comm.rank() == 0 {
                step.apply_slowly(&queue, &zeros, &mut x, 1)?;
                comm.send(1, 0, &x)?;
                // It must not overtake the copy.
                queue.zero(&mut x)?;
            } else {
                step.apply_slowly(&queue, &x, &mut y, 0)?;
                comm.receive(0, 0, &mut x)?;
                step.apply(&queue, &x, &mut y, 0)?;
            }
            read(&queue, &y).await
        })?;

        let mut sent = pattern(LEN, 0);
        Step::on_host(&[0; LEN], &mut sent, 1);
        let mut expected = pattern(LEN, 1);
        Step::on_host(&sent, &mut expected, 0);
        assert_eq!(ranks[1], expected);
        Ok(())
    });
}

#[test]
fn a_send_whose_buffer_is_needed_is_buffered_on_the_device_and_under_a_budget_is_staged() {
    where_direct(|jobs| {
        for (budget, expected) in [(None, [0, BYTES, 0]), (Some(1 << 20), [BYTES, 0, 0])] {
            let ranks = jobs.run(2, async |comm| {
                comm.device().set_budget(Space::Device, budget);
                let queue = comm.device().queue()?;
                let mut x = queue.upload_new(pattern(LEN, comm.rank()))?;
                if comm.rank() == 0 {
                    comm.send(1, 0, &x)?;
                    x.idle().await?;
                    queue.zero(&mut x)?.await?;
                    comm.barrier()?.await?;
                } else {
                    comm.barrier()?.await?;
                    comm.receive(0, 0, &mut x)?;
                    assert_eq!(read(&queue, &x).await?, pattern(LEN, 0));
                }
                Ok(ways(&comm))
            })?;
            assert_eq!(ranks[0], expected);
        }
        Ok(())
    });
}

#[test]
fn a_send_ends_once_its_receive_is_posted_though_that_buffer_is_not_free() {
    on_every_path(|jobs| {
        jobs.run(2, async |comm| {
            let (held, gate) = held_queue(comm.device())?;
            let queue = comm.device().queue()?;
            let mut x = queue.upload_new(pattern(LEN, comm.rank()))?;
            let mut before = comm.device().alloc(LEN)?;
            if comm.rank() == 0 {
                comm.send(1, 0, &x)?.await?;
                queue.zero(&mut x)?.await?;
            } else {
                held.copy(&x, &mut before)?;
                comm.receive(0, 0, &mut x)?;
            }
            comm.barrier()?.await?;
            gate.open();
            if comm.rank() == 1 {
                assert_eq!(read(&queue, &before).await?, pattern(LEN, 1));
                assert_eq!(read(&queue, &x).await?, pattern(LEN, 0));
            }
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn ranks_swap_one_buffer_in_place() {
    on_every_path(|jobs| {
        jobs.run(2, async |comm| {
            let queue = comm.device().queue()?;
            let peer = 1 - comm.rank();
            let mut x = queue.upload_new(pattern(LEN, comm.rank()))?;
            for _ in 0..3 {
                comm.send(peer, 0, &x)?;
                comm.receive(peer, 0, &mut x)?;
            }
            assert_eq!(read(&queue, &x).await?, pattern(LEN, peer));
            Ok(())
        })
        .map(drop)
    });
}

/// A copy that waited on the device for rank 1's stalled queue would hold up its other message, and rank 0's buffer.
#[test]
fn a_receive_whose_buffer_is_busy_holds_up_neither_its_sender_nor_other_messages() {
    on_every_path(|jobs| {
        jobs.run(2, async |comm| {
            let (held, gate) = held_queue(comm.device())?;
            let queue = comm.device().queue()?;
            let mut x = queue.upload_new(pattern(LEN, comm.rank()))?;
            let mut y = queue.upload_new(pattern(LEN, 2 + comm.rank()))?;
            if comm.rank() == 0 {
                comm.send(1, 0, &x)?;
                queue.zero(&mut x)?.await?;
                comm.send(1, 1, &y)?;
            } else {
                held.zero(&mut x)?;
                comm.receive(0, 0, &mut x)?;
                comm.receive(0, 1, &mut y)?;
                assert_eq!(read(&queue, &y).await?, pattern(LEN, 2));
            }
            gate.open();
            if comm.rank() == 1 {
                assert_eq!(read(&queue, &x).await?, pattern(LEN, 0));
            }
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn under_a_budget_a_dropped_buffer_comes_back_though_its_send_is_unmatched() {
    const LARGE: usize = 150_000;
    on_every_path(|jobs| {
        jobs.run(2, async |comm| {
            let queue = comm.device().queue()?;
            comm.device().set_budget(Space::Device, Some(1 << 20));
            if comm.rank() == 0 {
                for round in 0..3 {
                    let x = queue.upload_new(pattern(LARGE, round))?;
                    x.idle().await?;
                    comm.send(1, 0, &x)?;
                }
            }
            comm.barrier()?.await?;
            if comm.rank() == 1 {
                let mut x = comm.device().alloc(LARGE)?;
                for round in 0..3 {
                    comm.receive(0, 0, &mut x)?;
                    assert_eq!(read(&queue, &x).await?, pattern(LARGE, round));
                }
            }
            Ok(())
        })
        .map(drop)
    });
}

#[kernel]
pub(crate) fn look_up(_: Item, table: &[u32], #[each] x: &mut u32) {
    *x = table[*x as usize];
}

#[test]
fn a_check_that_fails_before_a_send_fails_the_receive() {
    on_every_path(|jobs| {
        let both = Barrier::new(2);
        let outcome = jobs.run(2, async |comm| {
            let queue = comm.device().queue()?;
            let mut x = queue.upload_new(vec![0u32, 7, 1])?;
            let kernel = look_up::load(comm.device()).await?;
            let seen = if comm.rank() == 0 {
                kernel.launch(&queue, &queue.upload_new(vec![5, 6])?, &mut x)?;
                comm.send(1, 0, &x)?.await
            } else {
                async { comm.receive(0, 0, &mut x).map(drop).and(read(&queue, &x).await.map(drop)) }.await
            };
            both.wait();
            assert!(matches!(seen, Err(Error::Kernel { .. })), "{seen:?}");
            Ok(())
        });
        assert!(matches!(outcome, Err(Error::Kernel { .. })), "{outcome:?}");
        Ok(())
    });
}

/// Each rank has three buffers, the last on the host. Ranks submit their halves of the messages in the order of one list, with
/// writes in between, and wait for nothing until the end.
async fn check_random_messages(comm: &Communicator, seed: u64) -> Result<()> {
    let device = comm.device();
    let queue = device.queue()?;
    let step = Step::load(device).await?;
    let len = [5, LEN][seed as usize % 2];
    let zeros = device.alloc(len)?;
    let mut expected: Vec<_> = (0..3 * comm.size()).map(|buffer| pattern(len, buffer)).collect();
    let first = 3 * comm.rank();
    let mut own =
        vec![queue.upload_new(expected[first].clone())?, queue.upload_new(expected[first + 1].clone())?];
    own.push(device.alloc_host(len)?);
    queue.copy(&queue.upload_new(expected[first + 2].clone())?, &mut own[2])?;

    let mut random = Random::new(seed);
    for number in 0..40 {
        let [from, to] = [(); 2].map(|()| random.below(expected.len()));
        let is_from_host = from % 3 == 2;
        // A host buffer is not buffered, so it cannot be sent to itself.
        if is_from_host && from == to {
            continue;
        }
        expected[to] = expected[from].clone();
        if from / 3 == comm.rank() {
            comm.send(to / 3, number % 2, &own[from % 3])?;
        }
        if to / 3 == comm.rank() {
            comm.receive(from / 3, number % 2, &mut own[to % 3])?;
        }
        if !is_from_host {
            Step::on_host(&vec![0; len], &mut expected[from], number);
            if from / 3 == comm.rank() {
                step.apply(&queue, &zeros, &mut own[from % 3], number)?;
            }
        }
    }

    let mut copy = device.alloc(len)?;
    for (buffer, expected) in own.iter().zip(&expected[first..]) {
        queue.copy(buffer, &mut copy)?;
        assert!(read(&queue, &copy).await? == *expected, "with the seed {seed}");
    }
    Ok(())
}

#[test]
fn random_messages_among_device_and_host_buffers_give_what_a_serial_loop_does() {
    on_every_path(|jobs| {
        for seed in seeds(3) {
            jobs.run(3, async |comm| check_random_messages(&comm, seed).await)?;
        }
        Ok(())
    });
}
