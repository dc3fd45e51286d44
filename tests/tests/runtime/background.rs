//! Tasks that run beside a rank's main one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use wakeline::Error;
use wakeline_tests::{on_every_backend, on_ranks};

#[test]
fn a_rank_waits_for_a_task_that_nobody_awaits() {
    on_every_backend(|backend| {
        let total = Arc::new(AtomicU64::new(0));
        on_ranks(backend, 3, async |comm| {
            let (own, total) = (comm.duplicate().await?, total.clone());
            let task = async move {
                for round in 0..5 {
                    let all = own.allgather_value(10 * round + own.rank() as u64).await?;
                    total.fetch_add(all.iter().sum(), Ordering::Relaxed);
                }
                Ok(())
            };
            comm.spawn("sums", task)?;
            comm.barrier()?.await
        })?;
        assert_eq!(total.load(Ordering::Relaxed), 3 * (3 * 100 + 5 * 3));
        Ok(())
    });
}

#[test]
fn a_tasks_value_reaches_its_request() {
    on_every_backend(|backend| {
        assert_eq!(on_ranks(backend, 1, async |comm| comm.spawn("seven", async { Ok(7) })?.await)?, [7]);
        Ok(())
    });
}

#[test]
fn a_task_that_fails_ends_the_job_with_its_cause_though_nobody_awaits_it() {
    on_every_backend(|backend| {
        for (case, cause) in
            ["no such row", "host task `case` failed: panicked: none"].into_iter().enumerate()
        {
            let outcome = on_ranks(backend, 2, async |comm| {
                let own = comm.duplicate().await?;
                let task =
                    async move { [Err::<(), _>(Error::Data(cause.into()))].get(case).expect("none").clone() };
                if comm.rank() == 0 { own.spawn("case", task).map(drop) } else { own.barrier()?.await }
            });
            assert!(outcome.as_ref().is_err_and(|error| error.to_string().contains(cause)), "{outcome:?}");
        }
        Ok(())
    });
}
