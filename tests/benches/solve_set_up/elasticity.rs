//! An elastic cube of trilinear hexahedra, held at one face, and the time to an answer on it.

use std::time::Instant;

use rayon::prelude::*;
use wakeline::comm::{Communicator, ReduceOp};
use wakeline::{Buffer, Queue, Result};
use wakeline_spmv::{
    AutoOptions, AutoSolver, CsrRows, DistributedMatrix, MultigridOptions, Partition, rigid_body_modes,
};
use wakeline_tests::Random;

use crate::time;

pub(crate) const HEADING: &str = "| Unknowns | Entries | Ranks | Iterations | The matrix from host rows, ms | Set-up and solve, ms | Of which solve, ms |\n|--:|--:|--:|--:|--:|--:|--:|";
/// Lamé's constants, for Poisson's ratio 0.3.
const LAMBDA: f64 = 1.5;
const MU: f64 = 1.0;

/// ∫ ∂ᵢNₐ ∂ⱼN_b over a unit cube, whose corners `a` and `b` have a bit for each axis.
fn integral(a: usize, i: usize, b: usize, j: usize) -> f64 {
    let slope = |corner: usize, axis: usize| if corner >> axis & 1 == 1 { 1.0 } else { -1.0 };
    let along = |axis| match (axis == i, axis == j) {
        (true, true) => slope(a, axis) * slope(b, axis),
        (true, false) => slope(a, axis) / 2.0,
        (false, true) => slope(b, axis) / 2.0,
        _ if (a ^ b) >> axis & 1 == 0 => 1.0 / 3.0,
        _ => 1.0 / 6.0,
    };
    (0..3).map(along).product()
}

/// An element's matrix, with a row and a column for each axis of each corner.
fn stiffness() -> [[f64; 24]; 24] {
    std::array::from_fn(|row| {
        std::array::from_fn(|column| {
            let [a, i, b, j] = [row / 3, row % 3, column / 3, column % 3];
            let shear: f64 = (0..3).filter(|_| i == j).map(|axis| integral(a, axis, b, axis)).sum();
            LAMBDA * integral(a, i, b, j) + MU * (integral(a, j, b, i) + shear)
        })
    })
}

/// One rank's part of a cube with `side` free nodes along each axis. One more layer of nodes, below the first axis's 0, is held.
pub(crate) struct Body {
    pub(crate) rows: Partition,
    pub(crate) own: CsrRows<f64>,
    modes: Buffer<f64>,
}

impl Body {
    pub(crate) async fn new(comm: &Communicator, queue: &Queue, side: u64) -> Result<Self> {
        let ranks = comm.size() as u64;
        let rows = Partition::from_bounds(
            &(0..=ranks).map(|rank| 3 * (side.pow(3) * rank / ranks)).collect::<Vec<_>>(),
        )?;
        let side = side as i64;
        let point = |row: u64| [1, side, side * side].map(|stride| row as i64 / 3 / stride % side);
        let element = stiffness();
        let entries_of = |row: u64| {
            let mut sums = [None; 81];
            for (a, b) in (0..64).map(|pair| (pair / 8, pair % 8)) {
                let origin = |axis: usize| point(row)[axis] - (a >> axis & 1) as i64;
                let is_element = (0..3).all(|axis| (-i64::from(axis == 0)..side - 1).contains(&origin(axis)));
                if is_element && origin(0) + (b & 1) as i64 >= 0 {
                    let near =
                        (0..3).rev().fold(0, |near, axis| 3 * near + 1 + (b >> axis & 1) - (a >> axis & 1));
                    for j in 0..3 {
                        *sums[3 * near + j].get_or_insert(0.0) +=
                            element[3 * a + row as usize % 3][3 * b + j];
                    }
                }
            }
            (0..81i64).zip(sums).filter_map(move |(at, sum)| {
                let step = (at / 3 % 3 - 1) + side * (at / 9 % 3 - 1) + side * side * (at / 27 - 1);
                Some(((row as i64 / 3 * 3 + 3 * step + at % 3) as u64, sum?))
            })
        };
        let own_rows = rows.map_local(comm.rank(), |row| row)?;
        let mut offsets = vec![0];
        offsets.par_extend(own_rows.par_iter().map(|&row| entries_of(row).count()));
        (1..offsets.len()).for_each(|row| offsets[row] += offsets[row - 1]);
        let (columns, values) = own_rows.par_iter().flat_map_iter(|&row| entries_of(row)).unzip();
        let coordinates: Vec<_> = own_rows.iter().flat_map(|&row| point(row)).map(|at| at as f64).collect();
        let modes = queue.upload_new(rigid_body_modes::<f64>(comm, &rows, &coordinates, 3).await?)?;
        Ok(Self { rows, own: CsrRows { offsets, columns, values }, modes })
    }

    pub(crate) fn options(&self) -> AutoOptions<'_, f64> {
        AutoOptions::default()
            .multigrid(MultigridOptions::default().block_size(3).near_null_space(&self.modes, 6))
    }
}

/// Solves for a random load, and recomputes the residual on the host.
pub(crate) async fn time_answer(comm: &Communicator, side: u64) -> Result<()> {
    let queue = comm.device().queue()?;
    let body = Body::new(comm, &queue, side).await?;
    let Body { rows, own, .. } = &body;
    let copy = own.clone();
    comm.barrier()?.await?;
    let start = Instant::now();
    let mut a = DistributedMatrix::from_rows(comm, rows.clone(), rows.clone(), copy).await?;
    let building = 1e3 * start.elapsed().as_secs_f64();
    let load = Random::new(comm.rank() as u64).values(a.local_rows());
    let b = queue.upload_new(load.clone())?;
    let mut x = queue.alloc(b.len())?;
    let mut attempts = Vec::new();
    let answer = async |()| {
        queue.zero(&mut x)?;
        let mut solver = AutoSolver::new(&mut a, body.options()).await?;
        solver.solve(&queue, &mut a, &b, &mut x).await?.check()?;
        attempts = solver.attempts().to_vec();
        Ok(())
    };
    let answering = time(comm, || (), answer).await?;

    let mut whole_x = vec![0.0; rows.len() as usize];
    for (row, &value) in rows.indices(comm.rank()).zip(queue.download(&x)?.await?.iter()) {
        whole_x[row as usize] = value;
    }
    let whole_x = comm.allreduce_values(ReduceOp::Sum, &whole_x).await?;
    let residual = |(ends, load): (&[usize], &f64)| {
        load - (ends[0]..ends[1]).map(|at| own.values[at] * whole_x[own.columns[at] as usize]).sum::<f64>()
    };
    let squares = [
        own.offsets.par_windows(2).zip(&load).map(|row| residual(row).powi(2)).sum(),
        load.iter().map(|load| load * load).sum::<f64>(),
    ];
    let squares = comm.allreduce_values(ReduceOp::Sum, &squares).await?;
    assert!(squares[0].sqrt() <= 1.01e-8 * squares[1].sqrt(), "{squares:?}");
    if comm.rank() == 0 {
        let iterations: u64 = attempts.iter().map(|attempt| attempt.iterations).sum();
        let solving: f64 = attempts
            .iter()
            .filter_map(|attempt| attempt.solve_time)
            .map(|time| 1e3 * time.as_secs_f64())
            .sum();
        println!(
            "| {} | {} | {} | {iterations} | {building:.0} | {answering:.0} | {solving:.0} |",
            rows.len(),
            a.nnz(),
            comm.size()
        );
    }
    Ok(())
}
