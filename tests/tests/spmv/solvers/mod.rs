//! The solvers and preconditioners. Every residual is recomputed by a serial product.

mod auto;
mod control;
mod factors;
mod failures;
mod more_methods;
mod null_spaces;
mod paths;
mod preconditioners;
mod real_operators;
mod samples;
mod scaled_rows;
mod several;

use wakeline::comm::Communicator;
use wakeline::{Result, Selection};
use wakeline_spmv::{
    BlockJacobi, Chebyshev, DistributedMatrix, Ilu, IluOptions, Jacobi, Lu, Method, Multigrid, Options,
    Partition, Preconditioner, Report, Scalar, Solver,
};
use wakeline_tests::{Random, on_every_backend, on_ranks};

use crate::{Triplets, part_of};

const METHODS: [Method; 4] = [Method::Cg, Method::PipelinedCg, Method::BiCgStab, Method::Gmres];

#[derive(Clone, Copy, Debug, PartialEq)]
enum With {
    Nothing,
    Jacobi,
    Blocks(usize),
    Chebyshev(usize),
    Multigrid,
    Ilu,
    Lu,
}

impl With {
    async fn make<T: Scalar>(
        self,
        comm: &Communicator,
        a: &mut DistributedMatrix<T>,
    ) -> Result<Option<Box<dyn Preconditioner<T>>>> {
        Ok(Some(match self {
            Self::Nothing => return Ok(None),
            Self::Jacobi => Box::new(Jacobi::new(a).await?),
            Self::Blocks(size) => Box::new(BlockJacobi::new(a, size).await?),
            Self::Chebyshev(degree) => {
                let jacobi = Jacobi::new(a).await?;
                Box::new(Chebyshev::new(comm, a, jacobi, degree).await?)
            }
            Self::Multigrid => Box::new(Multigrid::new(a).await?),
            Self::Ilu => Box::new(Ilu::new(a, IluOptions::default()).await?),
            Self::Lu => Box::new(Lu::new(a).await?),
        }))
    }
}

/// −ε·u_xx − u_yy + wind·(u_x + u_y) on a square grid, by central differences.
pub(crate) fn grid(side: usize, epsilon: f64, wind: f64) -> Triplets {
    let mut entries = Vec::new();
    for row in 0..side * side {
        for (at, stride, diffusion) in [(row % side, 1, epsilon), (row / side, side, 1.0)] {
            entries.push((row, row, 2.0 * diffusion));
            entries.extend((at > 0).then(|| (row, row - stride, -diffusion - wind)));
            entries.extend((at + 1 < side).then(|| (row, row + stride, -diffusion + wind)));
        }
    }
    Triplets { shape: (side * side, side * side), entries }
}

fn dense(rows: &[&[f64]]) -> Triplets {
    let entries = rows.iter().enumerate().flat_map(|(row, values)| {
        values.iter().enumerate().map(move |(column, &value)| (row, column, value))
    });
    Triplets { shape: (rows.len(), rows[0].len()), entries: entries.collect() }
}

fn dot(u: &[f64], v: &[f64]) -> f64 {
    u.iter().zip(v).map(|(u, v)| u * v).sum()
}

fn norm(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(0.0, f64::hypot)
}

/// The whole of a vector on every rank.
pub(crate) async fn whole<T: Scalar>(
    comm: &Communicator,
    partition: &Partition,
    part: &[T],
) -> Result<Vec<f64>> {
    let (queue, mut all) = (comm.device().queue()?, vec![0.0; partition.len() as usize]);
    partition.indices(comm.rank()).zip(part).for_each(|(index, &value)| all[index as usize] = value.into());
    let mut all = queue.upload_new(all)?;
    comm.allreduce(wakeline::comm::ReduceOp::Sum, &mut all)?;
    Ok(queue.download(&all)?.await?.to_vec())
}

/// One rank's part in a system.
struct System<'a, T: Scalar> {
    comm: &'a Communicator,
    a: &'a Triplets,
    matrix: DistributedMatrix<T>,
    m: Option<Box<dyn Preconditioner<T>>>,
}

impl<'a, T: Scalar> System<'a, T> {
    async fn new(comm: &'a Communicator, a: &'a Triplets, with: With) -> Result<Self> {
        let even = |len| Partition::even(len as u64, comm.size());
        let mut matrix = a.distribute(comm, &even(a.shape.0)?, &even(a.shape.1)?).await?;
        Ok(Self { comm, a, m: with.make(comm, &mut matrix).await?, matrix })
    }

    /// Solves from `x`, and checks the residual that is reported.
    async fn solve_from(&mut self, options: Options, b: &[f64], x: &[f64]) -> Result<(Report, Vec<f64>)> {
        let (comm, queue, rows) =
            (self.comm, self.comm.device().queue()?, self.matrix.row_partition().clone());
        let own_b = queue.upload_new(part_of::<T>(b, &rows, comm.rank()))?;
        let mut own_x = queue.upload_new(part_of::<T>(x, self.matrix.column_partition(), comm.rank()))?;
        let m = self.m.as_deref_mut();

        let report =
            Solver::new(comm, options).await?.solve(&queue, &mut self.matrix, m, &own_b, &mut own_x).await?;

        let x = whole(comm, &rows, &queue.download(&own_x)?.await?).await?;
        let (product, size) = (self.a.times(&x), norm(b.iter().copied()).max(f64::MIN_POSITIVE));
        let residual = norm(product.iter().zip(b).map(|(ax, b)| b - ax.0)) / size;
        let rounding =
            if T::NAME == "f32" { 3e-7 } else { 1e-15 } * (1.0 + norm(product.iter().map(|ax| ax.1)) / size);
        let agrees = (residual - report.relative_residual).abs() <= rounding;
        assert!(
            agrees || !report.converged && !rounding.is_finite(),
            "the residual is {residual}, but {report:?}"
        );
        assert_eq!(report.history.len() as u64, report.iterations + 1);
        Ok((report, x))
    }

    async fn solve(&mut self, options: Options, b: &[f64]) -> Result<(Report, Vec<f64>)> {
        self.solve_from(options, b, &vec![0.0; self.a.shape.1]).await
    }

    /// The iterations to the default tolerance, which it must reach.
    async fn count(&mut self, method: Method, b: &[f64]) -> Result<u64> {
        let (report, _) = self.solve(Options::new(method), b).await?;
        assert!(report.converged && report.relative_residual <= 1e-8, "{method:?}: {:?}", report.check());
        Ok(report.iterations)
    }
}

/// Runs a job on these numbers of ranks of every backend.
pub(crate) fn everywhere(ranks: &[usize], job: impl AsyncFn(&Communicator) -> Result<()> + Sync) {
    on_every_backend(|backend| on(backend, ranks, &job));
}

fn on(
    backend: &Selection,
    ranks: &[usize],
    job: &(impl AsyncFn(&Communicator) -> Result<()> + Sync),
) -> Result<()> {
    ranks.iter().try_for_each(|&ranks| on_ranks(backend, ranks, async |comm| job(&comm).await).map(drop))
}

/// For what does not depend on the backend.
pub(crate) fn on_the_cpu(ranks: &[usize], job: impl AsyncFn(&Communicator) -> Result<()> + Sync) {
    for backend in
        wakeline_tests::backends().iter().filter(|backend| ["reference", "cuda"].contains(&backend.backend()))
    {
        wakeline_tests::within_deadline(|| on(backend, ranks, &job)).unwrap();
    }
}

#[test]
fn bicgstab_and_gmres_solve_convection_and_diffusion_with_every_preconditioner() {
    let (a, b) = (grid(18, 1.0, 0.6), Random::new(1).values(18 * 18));
    everywhere(&[1, 3], async |comm| {
        let all = [With::Nothing, With::Multigrid, With::Jacobi, With::Blocks(6), With::Chebyshev(3)];
        let mut counts = Vec::new();
        for with in all.into_iter().take(if comm.device().info().backend == "sim" { 2 } else { 5 }) {
            let mut system = System::<f64>::new(comm, &a, with).await?;
            counts.push([system.count(Method::BiCgStab, &b).await?, system.count(Method::Gmres, &b).await?]);
        }
        assert!(counts[0][1] > 30, "GMRES restarts: {counts:?}");
        assert!([0, 1].iter().all(|&method| 2 * counts[1][method] < counts[0][method]), "{counts:?}");
        Ok(())
    });
}

#[test]
fn both_kinds_of_cg_follow_the_textbook_iterates() {
    let (mut a, b) = (grid(9, 1.0, 0.0), Random::new(2).values(81));
    a.entries.extend((0..81).map(|row| (row, row, (row % 5) as f64)));
    let jacobi =
        |r: &[f64]| r.iter().enumerate().map(|(row, r)| r / (4 + row % 5) as f64).collect::<Vec<_>>();
    let (mut x, mut r, mut p, mut norms) = (vec![0.0; 81], b.clone(), jacobi(&b), vec![1.0]);
    for _ in 0..7 {
        let (q, rho): (Vec<_>, _) = (a.times(&p).iter().map(|q| q.0).collect(), dot(&r, &jacobi(&r)));
        let alpha = rho / dot(&p, &q);
        (0..81).for_each(|row| (x[row], r[row]) = (x[row] + alpha * p[row], r[row] - alpha * q[row]));
        let z = jacobi(&r);
        (0..81).for_each(|row| p[row] = z[row] + dot(&r, &z) / rho * p[row]);
        norms.push((dot(&r, &r) / dot(&b, &b)).sqrt());
    }

    everywhere(&[1, 3], async |comm| {
        // Blocks of one row are the same, by the path that is not fused.
        for (with, method) in [With::Jacobi, With::Blocks(1)]
            .into_iter()
            .flat_map(|with| [(with, Method::Cg), (with, Method::PipelinedCg)])
        {
            let (report, found) =
                System::<f64>::new(comm, &a, with).await?.solve(Options::new(method).max_iter(7), &b).await?;
            assert_eq!((report.stop, report.iterations), (wakeline_spmv::Stop::IterationLimit, 7));
            let pairs = found.iter().zip(&x).chain(report.history.iter().zip(&norms));
            assert!(
                pairs.clone().all(|(found, wanted)| (found - wanted).abs() < 1e-13),
                "{method:?} with {with:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn f32_reaches_what_it_can_and_says_when_it_cannot() {
    let (a, b) = (grid(20, 1.0, 0.0), Random::new(3).values(400));
    everywhere(&[2], async |comm| {
        let mut system = System::<f32>::new(comm, &a, With::Multigrid).await?;
        // OpenCL takes long to compile them all.
        for method in METHODS.into_iter().take(if comm.device().info().backend == "opencl" { 1 } else { 4 }) {
            let (report, _) = system.solve(Options::new(method).rtol(1e-5), &b).await?;
            assert!(report.converged && report.iterations < 12, "{method:?}: {report:?}");
        }
        let (report, _) = system.solve(Options::new(Method::Cg).rtol(1e-9), &b).await?;
        assert!(
            report.stop == wakeline_spmv::Stop::Stagnated && report.relative_residual < 1e-5,
            "{report:?}"
        );
        Ok(())
    });
}

#[test]
fn f32_has_a_default_tolerance_that_it_can_reach() {
    // With a smooth b, x is far larger than b, and rounding x leaves a residual above 10⁻⁵.
    let a = grid(70, 1.0, 0.0);
    let cases = [(Random::new(4).values(4900), 0.0..=1e-5), (vec![1.0; 4900], 1e-5..=1e-3)];
    on_the_cpu(&[1, 2], async |comm| {
        let mut system = System::<f32>::new(comm, &a, With::Multigrid).await?;
        for (b, expected) in &cases {
            for method in METHODS {
                let (report, _) = system.solve(Options::new(method), b).await?;
                assert!(
                    report.converged && expected.contains(&report.relative_residual),
                    "{method:?}: {report:?}"
                );
            }
        }
        Ok(())
    });
}
