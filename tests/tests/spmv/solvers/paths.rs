//! A solve by each way that messages can take.

use wakeline_spmv::{Method, Options, Solver};
use wakeline_tests::{MessagePath, Random, on_every_path};

use super::{METHODS, System, With, grid};
use crate::part_of;

#[test]
fn every_path_gives_the_same_bits() {
    let a = grid(18, 1.0, 0.0);
    let b = Random::new(3).values(324);
    let first = std::sync::Mutex::new(None);
    on_every_path(|jobs| {
        // With two ranks, every algorithm sums in the same order.
        let ranks = jobs.run(2, async |comm| {
            let mut solutions = Vec::new();
            for (method, with) in
                METHODS.into_iter().zip([With::Multigrid, With::Jacobi, With::Nothing, With::Blocks(2)])
            {
                let options = Options::new(method).restart(3).rtol(0.0).max_iter(5);
                solutions.push(System::<f64>::new(&comm, &a, with).await?.solve(options, &b).await?.1);
            }
            Ok(solutions)
        })?;
        let mut first = first.lock().unwrap();
        if jobs.path == MessagePath::Best {
            *first = Some(ranks);
        } else {
            assert!(*first == Some(ranks));
        }
        Ok(())
    });
}

#[test]
fn a_hundred_iterations_on_four_ranks_stage_no_byte_and_post_no_message() {
    let a = grid(20, 1.0, 0.0);
    let b = Random::new(4).values(400);
    on_every_path(|jobs| {
        // A solver does not plan for contexts that take turns on a card.
        if !(jobs.share_graphs() || (jobs.plan() && jobs.backend.simulation().is_some())) {
            return Ok(());
        }
        jobs.run(4, async |comm| {
            let device = comm.device();
            let queue = device.queue()?;
            for (with, more) in [(With::Nothing, 100), (With::Multigrid, 4)] {
                let System { mut matrix, mut m, .. } = System::<f64>::new(&comm, &a, with).await?;
                let b = queue.upload_new(part_of::<f64>(&b, matrix.row_partition(), comm.rank()))?;
                // What a solve does before and after its iterations is the same for any number of them.
                let mut posts = Vec::new();
                let mut staged = Vec::new();
                for iterations in [1, 1 + more] {
                    let mut solver =
                        Solver::new(&comm, Options::new(Method::Cg).rtol(0.0).max_iter(iterations)).await?;
                    solver.check_planned()?;
                    let mut x = device.alloc(b.len())?;
                    let before = device.counters();
                    let report = solver.solve(&queue, &mut matrix, m.as_deref_mut(), &b, &mut x).await?;
                    let after = device.counters();

                    assert_eq!(report.iterations, iterations);
                    assert!(after.graph_launches - before.graph_launches >= iterations);
                    staged.push(after.bytes_staged - before.bytes_staged);
                    posts.push([
                        after.sends_posted - before.sends_posted,
                        after.receives_posted - before.receives_posted,
                    ]);
                }
                // On several nodes, the sums that are not replayed are staged too.
                assert_eq!(staged, [if jobs.path == MessagePath::TwoNodes { staged[0] } else { 0 }; 2]);
                // Ranks on several nodes meet by messages before each run of replays.
                assert!(posts[0] == posts[1] || jobs.path == MessagePath::TwoNodes, "{with:?}: {posts:?}");
            }
            Ok(())
        })
        .map(drop)
    });
}
