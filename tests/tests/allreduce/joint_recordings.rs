//! Collectives in a joint recording.

use wakeline::comm::JointRecorder;
use wakeline_allreduce::{Algorithm, Collectives, ReduceOp};
use wakeline_tests::{Random, on_every_path};

#[test]
fn a_replayed_allreduce_has_the_bits_of_the_recorded_one_and_is_planned_unless_its_order_differs() {
    on_every_path(|jobs| {
        jobs.run(3, async |comm| {
            let queue = comm.device().queue()?;
            let mut collectives = Collectives::new(&comm).await?;
            let recorder = JointRecorder::new(&comm).await?;
            let input = queue.upload_new(Random::new(comm.rank() as u64).values(77))?;
            for (algorithm, op) in [
                (Algorithm::Auto, ReduceOp::Sum),
                (Algorithm::Auto, ReduceOp::Average),
                (Algorithm::RecursiveDoubling, ReduceOp::Sum),
            ] {
                collectives.set_algorithm(algorithm)?;
                let mut output = comm.device().alloc::<f64>(77)?;
                let twice = || {
                    collectives.allreduce(op, (&input, &mut output))?;
                    collectives.allreduce(op, &mut output)
                };
                let mut recording = recorder.record(twice).await?;
                let recorded = queue.download(&output)?.await?;
                queue.zero(&mut output)?;

                recording.replay()?;

                assert_eq!(*queue.download(&output)?.await?, *recorded);
                let is_planned = jobs.share_graphs() && algorithm == Algorithm::Auto;
                assert_eq!(recording.check_one_graph().is_ok(), is_planned, "{recording:?}");
            }
            Ok(())
        })
        .map(drop)
    });
}
