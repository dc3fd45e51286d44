//! A rank or a message that fails ends the job, with its cause.

use std::sync::{Barrier, OnceLock};
use std::time::Duration;

use wakeline::Error;
use wakeline::comm::{Exchange, ReduceOp};
use wakeline_tests::{MessagePath, on_every_path};

use crate::{held_queue, read, refusal};

#[test]
fn a_rank_that_fails_or_panics_ends_the_job_with_its_message() {
    on_every_path(|jobs| {
        for (panics, expected) in [(false, "no disk"), (true, "rank 1 failed: panicked: no disk")] {
            let outcome = jobs.run(3, async |comm| {
                let copy = comm.duplicate().await?;
                match comm.rank() {
                    0 => copy.allreduce(ReduceOp::Sum, &mut comm.device().alloc::<f32>(9)?)?.await,
                    1 if panics => panic!("no disk"),
                    1 => Err(Error::Data("no disk".into())),
                    _ => comm.receive(0, 0, &mut comm.device().alloc::<f32>(9)?)?.await,
                }
            });
            assert_eq!(refusal(outcome), expected);
        }
        Ok(())
    });
}

#[test]
fn a_timeout_names_the_peer_and_poisons_the_communicator_and_the_buffer() {
    on_every_path(|jobs| {
        let (after, both) = (Duration::from_millis(20), Barrier::new(2));
        let is_timeout = |error: &Error| matches!(error, Error::Timeout { rank: 0, peer: 1, after: waited, .. } if *waited == after);

        let outcome = jobs.run_within(after, 2, async |comm| {
            let (queue, mut x) = (comm.device().queue()?, comm.device().alloc(4)?);
            let seen = if comm.rank() == 0 {
                vec![
                    comm.receive(1, 0, &mut x)?.await.err(),
                    read(&queue, &x).await.err(),
                    comm.barrier().err(),
                ]
            } else {
                Vec::new()
            };
            both.wait();
            assert!(seen.iter().all(|error| error.as_ref().is_some_and(is_timeout)), "{seen:?}");
            Ok::<_, Error>(())
        });

        assert!(outcome.as_ref().is_err_and(is_timeout), "the job fails though the rank went on");
        Ok(())
    });
}

#[test]
fn the_staging_of_a_send_that_timed_out_is_never_written_again() {
    on_every_path(|jobs| {
        let both = Barrier::new(2);
        let sender = OnceLock::new();

        let outcome = jobs.run_within(Duration::from_millis(20), 2, async |comm| {
            if comm.rank() == 0 {
                let device = sender.get_or_init(|| comm.device().clone());
                let mut exchange = Exchange::<u8>::new(&comm, &[(1, 100_000)], &[], 1)?;
                let (queue, gate) = held_queue(device)?;
                let (x, mut none) = (queue.upload_new(vec![1; 100_000])?, device.alloc(0)?);
                let rounds = (0..4).map(|_| exchange.start(&x, &mut none)).collect::<Result<Vec<_>, _>>()?;
                gate.open();
                futures::future::join_all(rounds).await;
            }
            both.wait();
            Ok(())
        });

        assert!(matches!(outcome, Err(Error::Timeout { peer: 1, .. })), "{outcome:?}");
        let counters = sender.get().unwrap().counters();
        let copied = counters.bytes_downloaded + counters.bytes_buffered;
        if jobs.path == MessagePath::Staged {
            assert_eq!(copied, 100_000, "only the first round was staged");
        }
        assert!(copied <= 100_000, "a round after the failure was copied");
        Ok(())
    });
}

#[test]
fn lengths_that_disagree_are_an_error_with_both() {
    on_every_path(|jobs| {
        let outcome = jobs
            .run(2, async |comm| comm.broadcast(0, &mut comm.device().alloc::<u32>(3 + comm.rank())?)?.await);
        assert_eq!(
            refusal(outcome),
            "the message from rank 0 to rank 1 failed: 12 bytes were sent where 16 were expected \
             (in `broadcast`, which all ranks must call alike)"
        );
        Ok(())
    });
}

#[test]
fn waiting_for_a_rank_that_has_ended_fails_at_once() {
    on_every_path(|jobs| {
        let outcome = jobs.run(2, async |comm| match comm.rank() {
            0 => comm.receive(1, 0, &mut comm.device().alloc::<u8>(1)?)?.await,
            _ => Ok(()),
        });
        assert_eq!(
            refusal(outcome),
            "the message from rank 1 to rank 0 failed: rank 1 ended without sending it"
        );
        Ok(())
    });
}
