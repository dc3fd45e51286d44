//! A polynomial in D⁻¹A that damps the top of its spectrum.

use wakeline_core::comm::Communicator;
use wakeline_core::lang::helper;
use wakeline_core::{Buffer, Queue, Result, View, ViewMut};

use super::spectrum::{MARGIN, largest_eigenvalue};
use crate::device_csr::SetUp;
use crate::fused::{Factors, kernels};
use crate::operator::check_square;
use crate::{Jacobi, Operator, Partition, Preconditioner, Scalar, ensure};

/// Gives the change and x.
#[helper]
fn first_term<T: Scalar>(s: Factors<T>, [d, b]: [T; 2], _: [T; 2]) -> ([T; 2], [f64; 0]) {
    let change = s.given[0] * d * b;
    ([change, change], [])
}

#[helper]
fn next_term<T: Scalar>(s: Factors<T>, [d, b, ax]: [T; 3], [change, x]: [T; 2]) -> ([T; 2], [f64; 0]) {
    let [gain, kept] = s.given;
    let change = kept * change + gain * d * (b - ax);
    ([change, x + change], [])
}

#[helper]
fn subtract_from<T: Scalar>(_: Factors<T>, [b]: [T; 1], [r]: [T; 1]) -> ([T; 1], [f64; 0]) {
    ([b - r], [])
}

kernels! { sweeps: first_term<2, 2, 0>, next_term<3, 2, 0>, subtract_from<1, 1, 0>; }

/// A few steps of Chebyshev's iteration on a [`Jacobi`] preconditioner. It spends products to save reductions, and needs no matrix.
#[derive(Debug)]
pub struct Chebyshev<T: Scalar> {
    jacobi: Jacobi<T>,
    /// For each term, the factor of the scaled residual and that of the term before.
    terms: Vec<[f64; 2]>,
    change: Buffer<T>,
    /// Scratch.
    pub(super) product: Buffer<T>,
    kernels: Kernels<T>,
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
        let device = comm.device();
        let len = jacobi.inverse.len();
        let mut terms = vec![[1.0 / centre, 0.0]];
        let mut rho = radius / centre;
        for _ in 1..degree {
            let next = 1.0 / (2.0 * centre / radius - rho);
            terms.push([2.0 * next / radius, next * std::mem::replace(&mut rho, next)]);
        }
        Ok(Self {
            jacobi,
            terms,
            change: device.alloc(len)?,
            product: device.alloc(len)?,
            kernels: Kernels::load(device).await?,
        })
    }

    /// Brings `x` nearer to the solution of Ax = b. If it `starts`, from zero, and if not, after a call that did.
    pub(super) fn smooth(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        b: View<'_, T>,
        x: &mut ViewMut<'_, T>,
        starts: bool,
    ) -> Result<()> {
        self.jacobi.check_len(b)?;
        let Self { jacobi: Jacobi { inverse, sweeper, .. }, terms, change, product, kernels } = self;
        let d = (&*inverse).into();
        for (index, &factors) in terms.iter().enumerate() {
            if starts && index == 0 {
                sweeper.run(queue, &kernels.first_term, [d, b], [change.into(), x.into()], factors, true)?;
            } else {
                a.apply(queue, (&*x).into(), product.into())?;
                let inputs = [d, b, (&*product).into()];
                sweeper.run(queue, &kernels.next_term, inputs, [change.into(), x.into()], factors, false)?;
            }
        }
        Ok(())
    }

    /// Leaves b − Ax in the scratch.
    pub(super) fn residual(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        b: View<'_, T>,
        x: View<'_, T>,
    ) -> Result<()> {
        a.apply(queue, x, (&mut self.product).into())?;
        let outputs = [(&mut self.product).into()];
        self.jacobi.sweeper.run(queue, &self.kernels.subtract_from, [b], outputs, [0.0; 2], false)
    }
}

impl<T: Scalar> Preconditioner<T> for Chebyshev<T> {
    fn partition(&self) -> Option<&Partition> {
        Some(&self.jacobi.rows)
    }

    fn apply(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        r: View<'_, T>,
        mut z: ViewMut<'_, T>,
    ) -> Result<()> {
        self.smooth(queue, a, r, &mut z, true)
    }
}
