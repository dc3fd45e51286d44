//! Collectives in a joint recording.

use wakeline::Buffer;
use wakeline_allreduce::{Algorithm, Collectives, ReduceOp};
use wakeline_tests::{Jobs, Random, on_every_path};

#[test]
fn a_replayed_allreduce_has_the_bits_of_a_call_and_is_planned_unless_its_order_differs() {
    on_every_path(|jobs| {
        jobs.run(3, async |comm| {
            let queue = comm.device().queue()?;
            let mut collectives = Collectives::new(&comm).await?;
            let recorder = Jobs::recorder(&comm).await?;
            let input = queue.upload_new(Random::new(comm.rank() as u64).values(77))?;
            for (algorithm, op) in [
                (Algorithm::Auto, ReduceOp::Sum),
                (Algorithm::Auto, ReduceOp::Average),
                (Algorithm::RecursiveDoubling, ReduceOp::Sum),
            ] {
                collectives.set_algorithm(algorithm)?;
                let mut output = comm.device().alloc::<f64>(77)?;
                let twice = |output: &mut Buffer<f64>| {
                    collectives.allreduce(op, (&input, &mut *output))?;
                    collectives.allreduce(op, output)
                };
                twice(&mut output)?;
                let called = queue.download(&output)?.await?;
                let mut recording = recorder.record(|| twice(&mut output)).await?;
                queue.zero(&mut output)?;

                recording.replay()?;

                assert_eq!(*queue.download(&output)?.await?, *called);
                let other_orders = [Algorithm::RecursiveDoubling, Algorithm::Hierarchical];
                let is_planned = jobs.plan() && !other_orders.contains(&collectives.algorithm_for(8 * 77));
                assert_eq!(recording.check_planned().is_ok(), is_planned, "{recording:?}");
            }
            Ok(())
        })
        .map(drop)
    });
}
