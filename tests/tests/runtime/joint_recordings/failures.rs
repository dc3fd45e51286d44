//! Ranks that disagree, are late or fail.

use std::sync::Barrier;
use std::time::Duration;

use wakeline::Error;
use wakeline::comm::ReduceOp;
use wakeline_tests::{Jobs, on_every_path};

use super::{ring, ring_serially, where_planned};
use crate::direct_messages::look_up;
use crate::{pattern, read, refusal};

#[test]
fn ranks_that_replay_different_things_get_a_mismatch_with_both() {
    where_planned(|jobs| {
        let outcome = jobs.run(2, async |comm| {
            let queue = comm.device().queue()?;
            let (mut recording, _) = ring(&comm, &Jobs::recorder(&comm).await?, &queue).await?;
            recording.replay_times(1 + comm.rank())?.await
        });
        let both =
            "rank 1 called 2 replays of joint recording 0 where rank 0 called 1 replay of joint recording 0";
        assert!(refusal(outcome).ends_with(both));
        Ok(())
    });
}

#[test]
fn a_rank_that_has_ended_or_failed_is_named_at_once() {
    where_planned(|jobs| {
        for (outcome_of_rank_1, expected) in
            [(Ok(()), "rank 1 ended without"), (Err(Error::Data("no disk".into())), "no disk")]
        {
            let outcome = jobs.run(2, async |comm| {
                let queue = comm.device().queue()?;
                let (mut recording, own) = ring(&comm, &Jobs::recorder(&comm).await?, &queue).await?;
                own.idle().await?;
                if comm.rank() == 0 { recording.replay()?.await } else { outcome_of_rank_1.clone() }
            });
            let message = refusal(outcome);
            assert!(message.contains(expected), "{message}");
        }
        Ok(())
    });
}

#[test]
fn a_late_rank_is_named_within_the_timeout_and_no_buffer_is_written() {
    where_planned(|jobs| {
        let both = Barrier::new(2);
        let outcome = jobs.run_within(
            Duration::from_secs(if jobs.backend.backend() == "cuda" { 10 } else { 2 }),
            2,
            async |comm| {
                let queue = comm.device().queue()?;
                let (mut recording, own) = ring(&comm, &Jobs::recorder(&comm).await?, &queue).await?;
                own.idle().await?;
                let seen = if comm.rank() == 0 { recording.replay()?.await } else { Ok(()) };
                both.wait();
                if comm.rank() == 1 {
                    assert_eq!(read(&queue, &own).await?, ring_serially(2, 1)[1]);
                }
                seen
            },
        );
        assert!(matches!(outcome, Err(Error::Timeout { rank: 0, peer: 1, .. })), "{outcome:?}");
        Ok(())
    });
}

#[test]
fn a_check_that_fails_on_one_rank_fails_the_job_and_in_one_graph_the_replay_on_all() {
    where_planned(|jobs| {
        let all = Barrier::new(3);
        let outcome = jobs.run(3, async |comm| {
            let queue = comm.device().queue()?;
            let kernel = look_up::load(comm.device()).await?;
            // Rank 2's index leaves its table in the first round.
            let table = queue.upload_new(vec![if comm.rank() == 2 { 5 } else { 0 }])?;
            let mut x = comm.device().alloc(1)?;
            let recorder = Jobs::recorder(&comm).await?;
            let mut recording = recorder.record(|| kernel.launch(&queue, &table, &mut x)).await?;
            recording.replay_times(2)?;
            let seen = read(&queue, &x).await;
            all.wait();
            let has_failed = matches!(&seen, Err(Error::Kernel { kernel, .. }) if kernel == "look_up");
            assert_eq!(has_failed, jobs.share_graphs() || comm.rank() == 2, "{seen:?}");
            Ok(())
        });
        assert!(matches!(outcome, Err(Error::Kernel { .. })), "{outcome:?}");
        Ok(())
    });
}

#[test]
fn work_that_was_recorded_before_an_error_still_runs() {
    on_every_path(|jobs| {
        jobs.run(2, async |comm| {
            let queue = comm.device().queue()?;
            let x = queue.upload_new(pattern(5, comm.rank()))?;
            let mut y = comm.device().alloc(5)?;
            let failing = || queue.copy(&x, &mut y).and(Err::<(), _>(Error::Data("no disk".into())));

            assert_eq!(refusal(Jobs::recorder(&comm).await?.record(failing).await), "no disk");

            assert_eq!(read(&queue, &y).await?, pattern(5, comm.rank()));
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn an_error_in_one_ranks_body_reaches_all() {
    where_planned(|jobs| {
        for error in [Error::Data("no disk".into()), Error::Unsupported("no tape".into())] {
            let errors = jobs.run(3, async |comm| {
                let body = || if comm.rank() == 1 { Err(error.clone()) } else { Ok(()) };
                Ok(Jobs::recorder(&comm).await?.record(body).await.err())
            })?;
            assert_eq!(errors, vec![Some(error); 3]);
        }
        Ok(())
    });
}

#[test]
fn a_collective_that_only_some_ranks_recorded_pairs_with_no_later_one() {
    where_planned(|jobs| {
        let outcome = jobs.run(2, async |comm| {
            let mut x = comm.device().queue()?.upload_new(pattern(5, comm.rank()))?;
            let body = || match comm.rank() {
                0 => comm.allreduce(ReduceOp::Sum, &mut x),
                _ => Err(Error::Data("no disk".into())),
            };
            assert_eq!(refusal(Jobs::recorder(&comm).await?.record(body).await), "no disk");
            let _ = async { comm.allreduce(ReduceOp::Sum, &mut x)?.await }.await;
            Ok(())
        });
        assert!(refusal(outcome).contains("no disk"));
        Ok(())
    });
}
