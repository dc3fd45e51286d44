//! A polynomial in D⁻¹A that damps the top of its spectrum.

use wakeline_core::comm::Communicator;
use wakeline_core::lang::helper;
use wakeline_core::{Buffer, Queue, Result, View, ViewMut};

use super::jacobi::check_input;
use super::spectrum::{MARGIN, largest_eigenvalue};
use crate::band::repeated;
use crate::columns::Scratch;
use crate::device_csr::SetUp;
use crate::fused::{Factors, Sweeper, kernels};
use crate::operator::check_square;
use crate::{Jacobi, Operator, Partition, Preconditioner, Scalar, ensure};

/// The first term from zero.
#[helper]
fn start_terms<T: Scalar>(s: Factors<T>, [d, b]: [T; 2], _: [T; 1]) -> ([T; 1], [f64; 0]) {
    ([s.given[0] * d * b], [])
}

/// Replaces Ax by the next iterate, where the one before x counts as zero.
#[helper]
fn first_step<T: Scalar>(s: Factors<T>, [d, b, x]: [T; 3], [ax]: [T; 1]) -> ([T; 1], [f64; 0]) {
    let [gain, kept] = s.given;
    ([x + (kept * x + gain * d * (b - ax))], [])
}

/// Replaces the iterate before x by the one after it.
#[helper]
fn next_step<T: Scalar>(s: Factors<T>, [d, b, x, ax]: [T; 4], [before]: [T; 1]) -> ([T; 1], [f64; 0]) {
    let [gain, kept] = s.given;
    ([x + (kept * (x - before) + gain * d * (b - ax))], [])
}

#[helper]
fn subtract_from<T: Scalar>(_: Factors<T>, [b]: [T; 1], [r]: [T; 1]) -> ([T; 1], [f64; 0]) {
    ([b - r], [])
}

kernels! { sweeps: start_terms<2, 1, 0>, first_step<3, 1, 0>, next_step<4, 1, 0>, subtract_from<1, 1, 0>; }

/// A few steps of Chebyshev's iteration on a [`Jacobi`] preconditioner. It spends products to save reductions, and needs no matrix.
///
/// ```
/// use wakeline_spmv::{Chebyshev, Jacobi, Method, Options, Solver};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let comm = wakeline_core::comm::Communicator::single(wakeline_reference::open()?)?;
/// # let queue = comm.device().queue()?;
/// # let source = "stencil7:4".parse()?;
/// # let mut a = wakeline_spmv::DistributedMatrix::<f64>::load(&comm, &source, Default::default()).await?;
/// # let b = queue.upload_new(vec![1.0; a.local_rows()])?;
/// # let mut x = comm.device().alloc(a.local_columns())?;
/// let jacobi = Jacobi::new(&a).await?;
/// let mut chebyshev = Chebyshev::new(&comm, &mut a, jacobi, 3).await?;
/// let mut solver = Solver::new(&comm, Options::new(Method::Cg)).await?;
///
/// let report = solver.solve(&queue, &mut a, Some(&mut chebyshev), &b, &mut x).await?;
///
/// assert!(report.converged);
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct Chebyshev<T: Scalar> {
    rows: Partition,
    /// For each term, the factor of the scaled residual and that of the last change.
    terms: Vec<[f64; 2]>,
    vectors: Scratch<Vectors<T>>,
    kernels: Kernels<T>,
}

/// They all have as many columns.
#[derive(Debug)]
struct Vectors<T: Scalar> {
    inverse_diagonal: Buffer<T>,
    /// The iterates alternate between this and the caller's x.
    other: Buffer<T>,
    product: Buffer<T>,
    sweeper: Sweeper<T>,
}

impl<T: Scalar> Vectors<T> {
    fn new(inverse_diagonal: Buffer<T>) -> Result<Self> {
        let device = inverse_diagonal.device().clone();
        let len = inverse_diagonal.len();
        let sweeper = Sweeper::new(&device, len)?;
        Ok(Self { inverse_diagonal, other: device.alloc(len)?, product: device.alloc(len)?, sweeper })
    }
}

impl<T: Scalar> Chebyshev<T> {
    /// With 1 to 32 terms, which take one product fewer. It is a collective, and takes 20 products to estimate the largest eigenvalue.
    /// The eigenvalues should be nearly real, and the diagonal must have one sign.
    pub async fn new(
        comm: &Communicator,
        a: &mut dyn Operator<T>,
        mut jacobi: Jacobi<T>,
        degree: usize,
    ) -> Result<Self> {
        check_square(a, "a preconditioner")?;
        comm.check_same("degrees", degree as u64).await?;
        ensure!((1..=32).contains(&degree), "the degree must be from 1 to 32, not {degree}");
        ensure!(jacobi.rows == *a.row_partition(), "the diagonal is not divided like the operator's rows");
        jacobi.check_one_sign()?;
        let high =
            MARGIN * largest_eigenvalue(&SetUp::new(comm)?, a, &mut jacobi, true, f64::INFINITY).await?;
        // Above the low end, this many terms leave about a quarter of any error.
        Self::on_interval(comm, jacobi, degree, high / (degree * degree + 1) as f64, high).await
    }

    pub(super) async fn on_interval(
        comm: &Communicator,
        jacobi: Jacobi<T>,
        degree: usize,
        low: f64,
        high: f64,
    ) -> Result<Self> {
        let centre = high.midpoint(low);
        let radius = (high - low) / 2.0;
        let mut terms = vec![[1.0 / centre, 0.0]];
        let mut rho = radius / centre;
        for _ in 1..degree {
            let next = 1.0 / (2.0 * centre / radius - rho);
            terms.push([2.0 * next / radius, next * std::mem::replace(&mut rho, next)]);
        }
        Ok(Self {
            rows: jacobi.rows,
            terms,
            vectors: Scratch::new(Vectors::new(jacobi.inverse)?),
            kernels: Kernels::load(comm.device()).await?,
        })
    }

    /// Brings `x` nearer to the solution of Ax = b. If it `starts`, that is from zero. If not, the degree is even.
    pub(super) fn smooth(
        &mut self,
        queue: &Queue,
        (a, columns): (&mut dyn Operator<T>, usize),
        b: View<'_, T>,
        x: &mut ViewMut<'_, T>,
        starts: bool,
    ) -> Result<()> {
        let Self { terms, vectors, kernels, .. } = self;
        let Vectors { inverse_diagonal, other, product, sweeper } = vectors.get(columns)?;
        check_input(b, inverse_diagonal.len())?;
        let d = (&*inverse_diagonal).into();
        let mut latest = ViewMut::from(x);
        let mut next = ViewMut::from(other);
        if terms.len() % 2 == 1 {
            std::mem::swap(&mut latest, &mut next);
        }
        for (index, &factors) in terms.iter().enumerate() {
            let x = View::from(&latest);
            if starts && index == 0 {
                sweeper.run(queue, &kernels.start_terms, [d, b], [(&mut next).into()], factors, true)?;
            } else if index == usize::from(starts) {
                a.apply_several(queue, x, (&mut next).into(), columns)?;
                sweeper.run(queue, &kernels.first_step, [d, b, x], [(&mut next).into()], factors, false)?;
            } else {
                a.apply_several(queue, x, product.into(), columns)?;
                let inputs = [d, b, x, (&*product).into()];
                sweeper.run(queue, &kernels.next_step, inputs, [(&mut next).into()], factors, false)?;
            }
            std::mem::swap(&mut latest, &mut next);
        }
        Ok(())
    }

    /// Submits b − Ax, into scratch.
    pub(super) fn residual(
        &mut self,
        queue: &Queue,
        (a, columns): (&mut dyn Operator<T>, usize),
        b: View<'_, T>,
        x: View<'_, T>,
    ) -> Result<View<'_, T>> {
        let Vectors { product, sweeper, .. } = self.vectors.get(columns)?;
        a.apply_several(queue, x, product.into(), columns)?;
        sweeper.run(queue, &self.kernels.subtract_from, [b], [product.into()], [0.0; 2], false)?;
        Ok((&*product).into())
    }
}

impl<T: Scalar> Preconditioner<T> for Chebyshev<T> {
    fn partition(&self) -> Option<&Partition> {
        Some(&self.rows)
    }

    fn apply(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        r: View<'_, T>,
        z: ViewMut<'_, T>,
    ) -> Result<()> {
        self.apply_several(queue, a, r, z, 1)
    }

    fn prepare_several(&mut self, columns: usize) -> Result<bool> {
        self.vectors.prepare(columns, |one| {
            let queue = one.inverse_diagonal.device().queue()?;
            Vectors::new(repeated(&queue, (&one.inverse_diagonal).into(), columns)?)
        })?;
        Ok(true)
    }

    fn apply_several(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        r: View<'_, T>,
        mut z: ViewMut<'_, T>,
        columns: usize,
    ) -> Result<()> {
        self.smooth(queue, (a, columns), r, &mut z, true)
    }
}
