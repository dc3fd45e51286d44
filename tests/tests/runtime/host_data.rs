//! Messages and collectives on the host's data, and receives of unknown length.

use wakeline::comm::{Communicator, Exchange, ReduceOp};
use wakeline::{Buffer, Error, Result, args};
use wakeline_tests::{on_every_backend, on_ranks};

use crate::{pattern, read, refusal};

fn on_host(comm: &Communicator, values: &[u32]) -> Result<Buffer<u32>> {
    let mut pinned = comm.device().alloc_pinned(values.len())?;
    pinned.copy_from_slice(values);
    Ok(pinned.into())
}

async fn contents(buffer: &Buffer<u32>) -> Result<Vec<u32>> {
    buffer.device().queue()?.host_task("look", args![buffer], |args| Ok(args.read().to_vec()))?.await
}

/// It makes no copy to or from the device.
pub(crate) async fn check_host_data(comm: &Communicator) -> Result<()> {
    let rank = comm.rank();
    let size = comm.size();
    let before = (rank + size - 1) % size;
    let copies = comm.device().counters().copies;
    for len in [0, 3, 9000] {
        let sums: Vec<u32> =
            (0..len).map(|at| (0..size).map(|rank| pattern(len, rank)[at]).sum()).take(len.min(50)).collect();
        assert_eq!(comm.allreduce_values(ReduceOp::Sum, &pattern(len, rank)).await?[..sums.len()], sums);
        assert_eq!(comm.broadcast_values(size - 1, &pattern(len, rank)).await?, pattern(len, size - 1));

        let piece = |from: usize, to: usize| pattern((from + 2 * to) % 3 * len, 10 * from + to);
        let out: Vec<_> = (0..size).map(|to| piece(rank, to)).collect();
        let back: Vec<_> = (0..size).map(|from| piece(from, rank)).collect();
        let lens = |pieces: &[Vec<u32>]| pieces.iter().map(Vec::len).collect::<Vec<_>>();
        assert_eq!(comm.shuffle_values(&out.concat(), &lens(&out)).await?, (back.concat(), lens(&back)));

        let own = on_host(comm, &pattern(len, rank))?;
        let mut got = [comm.device().alloc_host(len)?, comm.device().alloc_host(len)?];
        comm.send((rank + 1) % size, 4, &own)?;
        comm.receive(before, 4, &mut got[0])?;
        Exchange::new(comm, &[((rank + 1) % size, len)], &[(before, len)], 1)?.start(&own, &mut got[1])?;
        for got in &got {
            assert_eq!(contents(got).await?, pattern(len, before));
        }
    }
    let mut owned =
        comm.send_to_owners((0..20).map(|item| [item, rank]).collect(), |item| item[0] % size).await?;
    owned.sort_unstable();
    assert!(
        owned
            .into_iter()
            .eq((rank..20).step_by(size).flat_map(|item| (0..size).map(move |from| [item, from])))
    );
    assert!(
        comm.offsets(rank + 1).await?.into_iter().eq((0..=size as u64).map(|rank| rank * (rank + 1) / 2))
    );
    assert_eq!(comm.least_value((rank == size - 1).then_some(u64::MAX)).await?, Some(u64::MAX));
    assert_eq!(comm.least_value(None).await?, None);
    assert_eq!(comm.device().counters().copies, copies);
    Ok(())
}

pub(crate) async fn check_receives_of_unknown_length(comm: &Communicator) -> Result<()> {
    const ROOM: usize = 6000;
    let before = (comm.rank() + comm.size() - 1) % comm.size();
    let queue = comm.device().queue()?;
    let mut on_device = queue.upload_new(vec![7; ROOM])?;
    let mut on_host = on_host(comm, &[7; ROOM])?;
    for len in [ROOM, 0, 5, ROOM - 1] {
        let own = queue.upload_new(pattern(len, comm.rank()))?;
        for _ in 0..2 {
            comm.send((comm.rank() + 1) % comm.size(), 1, &own)?;
        }
        let first = comm.receive_up_to(before, 1, &mut on_device)?;
        let second = comm.receive_up_to(before, 1, &mut on_host)?;

        let expected = [pattern(len, before), vec![0; ROOM - len]].concat();
        assert!(read(&queue, &on_device).await? == expected && contents(&on_host).await? == expected);
        assert_eq!([first.await?, second.await?], [len; 2]);
    }
    Ok(())
}

#[test]
fn host_data_travels_without_the_device() {
    on_every_backend(|backend| {
        [1, 3].into_iter().try_for_each(|ranks| {
            on_ranks(backend, ranks, async |comm| check_host_data(&comm).await).map(drop)
        })
    });
}

#[test]
fn a_receive_of_unknown_length_says_how_much_came_and_zeroes_the_rest() {
    on_every_backend(|backend| {
        on_ranks(backend, 3, async |comm| check_receives_of_unknown_length(&comm).await).map(drop)
    });
}

#[test]
fn such_a_receive_refuses_too_much_and_a_part_of_an_element() {
    on_every_backend(|backend| {
        for (bytes, cause) in [
            (12, "12 bytes were sent where at most 8 were expected"),
            (5, "5 bytes are not a whole number of u32"),
        ] {
            let outcome = on_ranks(backend, 1, async |comm| {
                comm.send(0, 0, &comm.device().alloc::<u8>(bytes)?)?;
                comm.receive_up_to(0, 0, &mut comm.device().alloc::<u32>(2)?)?.await
            });
            let message = refusal(outcome);
            assert!(message.ends_with(cause), "{message}");
        }
        Ok(())
    });
}

#[test]
fn all_ranks_get_the_failure_that_one_rank_would_have_met_first() {
    on_every_backend(|backend| {
        on_ranks(backend, 3, async |comm| {
            let rank = comm.rank();
            let own = || if rank == 0 { Ok(()) } else { Err(Error::System(format!("rank {rank} é"))) };

            assert_eq!(refusal(comm.agree(own()).await), "rank 1 é");
            assert_eq!(refusal(comm.agree_on_arguments(own()).await), "on rank 1, rank 1 é");
            assert_eq!(refusal(comm.agree_on_file(own(), |_| Some(9 - rank as u64)).await), "rank 2 é");
            assert_eq!(
                refusal(comm.check_same("sizes", rank / 2).await),
                "mismatched collectives: ranks 0 and 2 were given different sizes"
            );
            comm.check_same("tolerances", f32::NAN).await?;
            assert!(matches!(
                comm.allreduce_values(ReduceOp::Sum, &vec![1; rank]).await,
                Err(Error::Mismatch(_))
            ));
            assert_eq!(
                refusal(comm.send_to_owners(vec![2 * rank], |&item| item).await),
                "on rank 2, there is no rank 4 among 3"
            );
            assert_eq!(refusal(comm.all_to_all_counts(&[1]).await), "1 counts were given for 3 ranks");
            assert_eq!(comm.agree(Ok(rank)).await, Ok(rank));
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn a_rank_that_ends_with_the_agreed_error_does_not_take_it_from_the_others() {
    let cause = Error::InvalidArgument("bad".into());
    on_every_backend(|backend| {
        for _ in 0..20 {
            let errors = parking_lot::Mutex::new(Vec::new());
            let job = on_ranks(backend, 3, async |comm| {
                let own = if comm.rank() == 1 { Err(cause.clone()) } else { Ok(()) };
                comm.agree(own).await.inspect_err(|error| errors.lock().push(error.clone()))
            });
            assert_eq!(job, Err(cause.clone()));
            assert_eq!(errors.into_inner(), vec![cause.clone(); 3]);
        }
        Ok(())
    });
}
