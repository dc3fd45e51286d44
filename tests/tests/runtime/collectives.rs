//! Collectives give every rank what a serial loop over the ranks would, on both transports.

use std::sync::atomic::{AtomicUsize, Ordering};

use wakeline::Result;
use wakeline::comm::{Communicator, ReduceOp};
use wakeline_tests::{on_every_backend, on_every_path, on_ranks};

use crate::{pattern, read};

/// Submits every collective at several lengths before it looks at any result.
pub(crate) async fn check_collectives(comm: &Communicator) -> Result<()> {
    let (device, rank, size, queue) = (comm.device(), comm.rank(), comm.size(), comm.device().queue()?);
    let mut results = Vec::new();
    for (round, len) in [0, 1, 5, 20_000].into_iter().enumerate() {
        let of = |rank| pattern(len, 10 * round + rank);

        let (mut data, root) = (queue.upload_new(of(rank))?, round % size);
        comm.broadcast(root, &mut data)?;
        results.push(("broadcast", data, of(root)));

        let mut all = device.alloc(len * size)?;
        comm.allgather(&queue.upload_new(of(rank))?, &mut all)?;
        results.push(("allgather", all, (0..size).flat_map(of).collect()));

        let piece = |from: usize, to: usize| pattern((from + 2 * to) % 3 * len, 100 * from + to);
        let (out, back): (Vec<_>, Vec<_>) =
            (0..size).map(|peer| (piece(rank, peer), piece(peer, rank))).unzip();
        let [out_counts, back_counts] =
            [&out, &back].map(|pieces| pieces.iter().map(Vec::len).collect::<Vec<_>>());
        let mut got = device.alloc(back_counts.iter().sum())?;
        comm.all_to_all_v(&queue.upload_new(out.concat())?, &out_counts, &mut got, &back_counts)?;
        results.push(("all_to_all_v", got, back.concat()));

        let scrambled =
            |rank| of(rank).into_iter().map(|value| value.wrapping_mul(2_654_435_761)).collect::<Vec<_>>();
        let ops = [
            (ReduceOp::Sum, u32::wrapping_add as fn(u32, u32) -> u32),
            (ReduceOp::Product, u32::wrapping_mul),
            (ReduceOp::Min, u32::min),
            (ReduceOp::Max, u32::max),
        ];
        for (op, combine) in ops {
            let mut data = queue.upload_new(scrambled(rank))?;
            comm.allreduce(op, &mut data)?;
            let merge = |total: Vec<u32>, term: Vec<u32>| {
                total.into_iter().zip(term).map(|(a, b)| combine(a, b)).collect()
            };
            results.push(("allreduce", data, (0..size).map(scrambled).reduce(merge).unwrap()));
        }
    }
    // The sum of these is past 32 bits, and their average is not.
    let mut large = queue.upload_new(vec![u32::MAX - 2 * rank as u32, rank as u32])?;
    comm.allreduce(ReduceOp::Average, &mut large)?;
    results.push(("average", large, vec![u32::MAX - (size as u32 - 1), (size as u32 - 1) / 2]));
    for (name, buffer, expected) in results {
        assert!(
            read(&queue, &buffer).await? == expected,
            "{name} of {} elements on rank {rank} of {size}",
            expected.len()
        );
    }
    Ok(())
}

/// Awaits two duplicates in an order that differs by rank. Each must still pair with its own on the others.
pub(crate) async fn check_concurrent_duplicates(comm: &Communicator) -> Result<()> {
    let (queue, (first, second)) = (comm.device().queue()?, (comm.duplicate(), comm.duplicate()));
    let copies = if comm.rank() == 0 {
        [first.await?, second.await?]
    } else {
        let second = second.await?;
        [first.await?, second]
    };
    let mut data = [queue.upload_new(vec![1])?, queue.upload_new(vec![100])?];
    for (copy, data) in copies.iter().zip(&mut data) {
        copy.allreduce(ReduceOp::Sum, data)?;
    }
    let size = comm.size() as u32;
    assert_eq!([read(&queue, &data[0]).await?, read(&queue, &data[1]).await?], [[size], [100 * size]]);

    // Two pipelines owe each other no order, and a duplicate need not be awaited.
    let [older, newer] = &copies;
    let early = (comm.rank() == 0).then(|| older.duplicate());
    newer.duplicate().await?;
    drop(early.unwrap_or_else(|| older.duplicate()));
    Ok(())
}

#[test]
fn duplicates_pair_up_in_the_order_of_the_calls() {
    on_every_backend(|backend| {
        on_ranks(backend, 3, async |comm| check_concurrent_duplicates(&comm).await).map(drop)
    });
}

#[test]
fn collectives_match_a_serial_loop() {
    on_every_path(|jobs| {
        [1, 2, 3, 7]
            .into_iter()
            .try_for_each(|ranks| jobs.run(ranks, async |comm| check_collectives(&comm).await).map(drop))
    });
}

#[test]
fn floats_are_reduced_in_order_of_rank_and_keep_a_nan() {
    on_every_backend(|backend| {
        on_ranks(backend, 3, async |comm| {
            let (queue, own) =
                (comm.device().queue()?, [[1e16, 1.0], [1.0, f64::NAN], [-1e16, 0.0]][comm.rank()]);
            for (op, expected) in [(ReduceOp::Sum, 0.0), (ReduceOp::Min, -1e16), (ReduceOp::Max, 1e16)] {
                let mut data = queue.upload_new(own.to_vec())?;
                comm.allreduce(op, &mut data)?;
                let got = queue.download(&data)?.await?;
                assert!(got[0] == expected && got[1].is_nan(), "{op:?} gave {got:?}");
            }
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn ranks_that_reduce_by_different_operations_or_types_all_get_a_mismatch() {
    for differs_in_type in [false, true] {
        on_every_backend(|backend| {
            let mismatches = AtomicUsize::new(0);
            let job = on_ranks(backend, 3, async |comm| {
                let device = comm.device();
                let outcome = async {
                    match (comm.rank(), differs_in_type) {
                        (1, true) => comm.allreduce(ReduceOp::Sum, &mut device.alloc::<i32>(5)?)?.await,
                        (1, false) => comm.allreduce(ReduceOp::Max, &mut device.alloc::<f32>(5)?)?.await,
                        _ => comm.allreduce(ReduceOp::Sum, &mut device.alloc::<f32>(5)?)?.await,
                    }
                };
                let error = outcome.await.unwrap_err();
                mismatches
                    .fetch_add(error.to_string().contains("mismatched collectives").into(), Ordering::SeqCst);
                Ok(())
            });
            assert!(matches!(job, Err(wakeline::Error::Mismatch(_))), "{job:?}");
            assert_eq!(mismatches.into_inner(), 3);
            Ok(())
        });
    }
}

#[test]
fn no_rank_leaves_a_barrier_before_all_have_entered() {
    on_every_backend(|backend| {
        let entered = AtomicUsize::new(0);
        on_ranks(backend, 5, async |comm| {
            for round in 1..=100 {
                entered.fetch_add(1, Ordering::SeqCst);
                comm.barrier()?.await?;
                assert!(entered.load(Ordering::SeqCst) >= 5 * round);
            }
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn collectives_go_on_when_their_tags_wrap_around() -> Result<()> {
    wakeline_tests::within_deadline(|| {
        on_ranks(&wakeline::Selection::new("reference")?, 2, async |comm| {
            let (queue, mut all) = (comm.device().queue()?, comm.device().alloc(2)?);
            for round in 0..17_000 {
                comm.allgather(&queue.upload_new(vec![2 * round + comm.rank() as u32])?, &mut all)?;
                assert_eq!(read(&queue, &all).await?, [2 * round, 2 * round + 1]);
            }
            Ok(())
        })
        .map(drop)
    })
}
