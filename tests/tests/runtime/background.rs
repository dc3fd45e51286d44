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
fn a_tasks_value_error_or_panic_reaches_its_request() {
    on_every_backend(|backend| {
        let outcomes = on_ranks(backend, 1, async |comm| {
            let run = |case: usize| {
                comm.spawn("case", async move {
                    [Ok(7), Err(Error::Data("no".into()))].get(case).expect("none").clone()
                })
            };
            Ok([run(0)?.await, run(1)?.await, run(2)?.await])
        })?;
        let panic = Error::HostTask { task: "case".into(), reason: "panicked: none".into() };
        assert_eq!(outcomes, [[Ok(7), Err(Error::Data("no".into())), Err(panic)]]);
        Ok(())
    });
}
