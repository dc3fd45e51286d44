//! Guesses, callbacks, replays, operators of one's own, and what the host does and does not wait for.

use std::ops::ControlFlow;
use std::sync::Mutex;

use futures::FutureExt;
use wakeline::{Completion, Gate, Queue, Result, View, ViewMut, args};
use wakeline_spmv::{
    Chebyshev, DistributedMatrix, Jacobi, Method, Operator, Options, Partition, Preconditioner, Solver, Stop,
};
use wakeline_tests::{Random, on_every_backend, on_ranks};

use super::{METHODS, System, With, everywhere, grid, on_the_cpu};
use crate::part_of;

#[test]
fn how_often_the_host_looks_and_whether_it_replays_change_no_bit() {
    let (a, b) = (grid(7, 1.0, 0.0), Random::new(1).values(49));
    everywhere(&[2], async |comm| {
        let mut system = System::<f64>::new(comm, &a, With::Jacobi).await?;
        for options in METHODS.map(|method| Options::new(method).restart(6).rtol(1e-4)) {
            let (report, x) = system.solve(options.clone().check_every(1).replay(false), &b).await?;
            let (late, late_x) = system.solve(options.clone().check_every(11), &b).await?;
            let (_, limited_x) =
                system.solve(options.clone().rtol(0.0).max_iter(report.iterations), &b).await?;

            assert!(
                report.converged
                    && report.history.iter().position(|&norm| norm <= 1e-4)
                        == Some(report.iterations as usize)
            );
            assert!(late.history == report.history && late_x == x, "{options:?}");
            // BiCGStab can end half-way through an iteration.
            assert!(
                limited_x.iter().zip(&x).all(|(a, b)| a == b || format!("{options:?}").contains("BiCg")),
                "{options:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn a_guess_is_used_and_any_scale_takes_the_same_iterations() {
    let (a, b) = (grid(8, 1.0, 0.0), Random::new(2).values(64));
    on_the_cpu(&[1, 3], async |comm| {
        let mut system = System::<f64>::new(comm, &a, With::Jacobi).await?;
        for options in METHODS.map(Options::new) {
            let (cold, x) = system.solve(options.clone(), &b).await?;
            let near: Vec<_> = x.iter().zip(&b).map(|(x, b)| x + 1e-7 * b).collect();
            assert!(
                (1..=cold.iterations / 2)
                    .contains(&system.solve_from(options.clone(), &b, &near).await?.0.iterations)
            );
            let (done, same) = system.solve_from(options.clone(), &b, &x).await?;
            assert!(done.converged && done.iterations == 0 && same == x);
            assert!(system.solve(options.clone().atol(0.1), &b).await?.0.iterations < cold.iterations / 2);

            for scale in [2f64.powi(-900), 2f64.powi(900)] {
                let (report, found) =
                    system.solve(options.clone(), &b.iter().map(|b| b * scale).collect::<Vec<_>>()).await?;
                assert!(
                    report.iterations == cold.iterations
                        && found.iter().zip(&x).all(|(found, x)| *found == x * scale),
                    "{options:?}"
                );
            }
        }
        Ok(())
    });
}

#[test]
fn one_ranks_callback_hears_every_iteration_and_stops_all() {
    let (a, b) = (grid(16, 1.0, 0.0), Random::new(3).values(256));
    everywhere(&[1, 3], async |comm| {
        let (mut matrix, queue, mut heard) =
            (a.distribute_evenly(comm).await?, comm.device().queue()?, vec![1.0]);
        let b = queue.upload_new(part_of::<f64>(&b, matrix.row_partition(), comm.rank()))?;
        let (mut solver, mut x) =
            (Solver::new(comm, Options::default().check_every(3)).await?, comm.device().alloc(b.len())?);
        let listen = |iteration, residual| {
            assert_eq!(iteration, heard.len() as u64);
            heard.push(residual);
            if iteration == 5 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };

        let is_listener = comm.rank() + 1 == comm.size();
        let report = match is_listener {
            true => solver.solve_with(&queue, &mut matrix, None, &b, &mut x, listen).await?,
            false => solver.solve(&queue, &mut matrix, None, &b, &mut x).await?,
        };

        // It is heard after the sixth, by when three more have been submitted.
        assert_eq!((report.stop, report.iterations), (Stop::Callback, 9));
        assert!(
            (report.relative_residual / report.history[9] - 1.0).abs() < 1e-10
                && (!is_listener || heard == report.history)
        );
        Ok(())
    });
}

/// A matrix that the solver cannot see, with something to do at each call.
pub(super) struct Hidden<F>(pub(super) DistributedMatrix<f64>, pub(super) usize, pub(super) F);

impl<F: FnMut(&Queue, usize) -> Result<()> + Send> Operator<f64> for Hidden<F> {
    fn row_partition(&self) -> &Partition {
        self.0.row_partition()
    }

    fn apply(&mut self, queue: &Queue, x: View<'_, f64>, y: ViewMut<'_, f64>) -> Result<()> {
        self.1 += 1;
        (self.2)(queue, self.1)?;
        self.0.apply(queue, x, y).map(drop)
    }
}

pub(super) struct Copying;

impl Preconditioner<f64> for Copying {
    fn apply(
        &mut self,
        queue: &Queue,
        _: &mut dyn Operator<f64>,
        r: View<'_, f64>,
        z: ViewMut<'_, f64>,
    ) -> Result<()> {
        queue.copy(r, z).map(drop)
    }
}

#[test]
fn an_operator_of_ones_own_is_recorded_once_and_iterations_allocate_nothing() {
    let (a, b) = (grid(12, 1.0, 0.0), Random::new(4).values(144));
    everywhere(&[1], async |comm| {
        let plain = System::<f64>::new(comm, &a, With::Nothing).await?.count(Method::Cg, &b).await?;
        let (mut hidden, device) =
            (Hidden(a.distribute_evenly(comm).await?, 0, |_: &Queue, _| Ok(())), comm.device());
        let (queue, mut solver) = (device.queue()?, Solver::new(comm, Options::default()).await?);
        let (b, mut x, mut allocations) = (queue.upload_new(b.clone())?, device.alloc(144)?, Vec::new());
        let count = |_, _| {
            allocations.push(device.counters().device_allocations);
            ControlFlow::Continue(())
        };
        let launches = device.counters().graph_launches;

        let report = solver.solve_with(&queue, &mut hidden, Some(&mut Copying), &b, &mut x, count).await?;

        assert_eq!(
            (report.iterations, hidden.1),
            (plain, 8),
            "one call for the iteration, three for residuals, and four for the rows' sizes"
        );
        assert_eq!(allocations[0], allocations[plain as usize - 1]);
        assert!(
            !device.info().capabilities.graphs || device.counters().graph_launches - launches >= plain - 1
        );

        let jacobi = Jacobi::from_diagonal(comm, hidden.row_partition(), &[4.0; 144]).await?;
        let mut chebyshev = Chebyshev::new(comm, &mut hidden, jacobi, 4).await?;
        let report =
            solver.solve(&queue, &mut hidden, Some(&mut chebyshev), &b, &mut device.alloc(144)?).await?;
        assert!(report.converged && 2 * report.iterations < plain, "{report:?}");
        Ok(())
    });
}

/// Solves a diagonal system, whose products need no messages, with each rank's hook. The first call is for the residual.
fn solve_with_hooks<F: FnMut(&Queue, usize) -> Result<()> + Send>(
    options: Options,
    hook: impl Fn(usize, Completion, Option<Gate>) -> F + Sync,
) {
    let a = crate::Triplets {
        shape: (40, 40),
        entries: (0..40).map(|row| (row, row, 1.0 + row as f64)).collect(),
    };
    on_every_backend(|backend| {
        let gate = Gate::new();
        let (event, gate) = (gate.event(), Mutex::new(Some(gate)));
        let job = async |comm: wakeline::comm::Communicator| {
            let gate = (comm.rank() == 0).then(|| gate.lock().unwrap().take()).flatten();
            let mut hidden =
                Hidden(a.distribute_evenly(&comm).await?, 0, hook(comm.rank(), event.clone(), gate));
            let (queue, mut solver) =
                (comm.device().queue()?, Solver::new(&comm, options.clone().replay(false)).await?);
            solver
                .solve(
                    &queue,
                    &mut hidden,
                    None,
                    &queue.upload_new(vec![1.0; 20])?,
                    &mut comm.device().alloc(20)?,
                )
                .await?
                .check()
        };
        on_ranks(backend, 2, job).map(drop)
    });
}

#[test]
fn the_host_submits_two_intervals_while_the_device_is_held() {
    // If it waited for any of them, the gate would never open.
    solve_with_hooks(Options::default().check_every(8), |_, event, mut gate| {
        move |queue, call| {
            if let Some(gate) = gate.take_if(|_| call == 1 + 16) {
                gate.open();
            }
            if call == 2 { queue.follow(&event) } else { Ok(()) }
        }
    });
}

#[test]
fn pipelined_cg_runs_its_product_while_the_reduction_waits_for_a_peer() {
    // Rank 1 is held before its part in the fourth call's reduction, until rank 0's device has got to that call's product.
    solve_with_hooks(Options::new(Method::PipelinedCg), |rank, event, mut gate| {
        move |queue, call| match (rank, call) {
            (1, 3) => queue.follow(&event),
            (0, 4) => {
                let gate = gate.take().unwrap();
                queue
                    .host_task("open", args![], move |_| {
                        gate.open();
                        Ok(())
                    })
                    .map(drop)
            }
            _ => Ok(()),
        }
    });
}

#[test]
fn after_a_solve_is_dropped_the_next_is_refused() {
    let a = grid(4, 1.0, 0.0);
    let job = async |comm: wakeline::comm::Communicator| {
        let (mut system, queue) =
            (System::<f64>::new(&comm, &a, With::Jacobi).await?, comm.device().queue()?);
        let (b, mut x) = (queue.upload_new(vec![1.0; 8])?, comm.device().alloc(8)?);
        let mut solver = Solver::new(&comm, Options::default()).await?;
        if comm.rank() == 1 {
            // It never comes, and ends with rank 0's failure.
            return comm.barrier()?.await;
        }
        assert!(solver.solve(&queue, &mut system.matrix, None, &b, &mut x).now_or_never().is_none());
        solver.solve(&queue, &mut system.matrix, None, &b, &mut x).await.map(drop)
    };
    on_every_backend(|backend| {
        assert!(wakeline_tests::refusal(on_ranks(backend, 2, job)).contains("dropped unfinished"));
        Ok(())
    });
}
