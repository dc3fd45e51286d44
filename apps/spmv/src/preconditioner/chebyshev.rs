//! A polynomial in D⁻¹A that damps the top of its spectrum.

use wakeline_core::comm::Communicator;
use wakeline_core::{Buffer, Queue, Result, View, ViewMut};
use wakeline_primitives::HostCollectives;

use super::spectrum::largest_eigenvalue;
use crate::fused::{Sweep, sweep};
use crate::operator::check_square;
use crate::{Jacobi, Operator, Partition, Preconditioner, Scalar, ensure};

/// What the estimate of the largest eigenvalue is multiplied by, since one above the interval would be amplified.
pub(super) const MARGIN: f64 = 1.1;

sweep! {
    first_term: reads(d, b) writes(change, x) updates() values(gain) {
        change = gain * d * b;
        x = change;
    }
    next_term: reads(d, b, ax) writes() updates(change, x) values(gain, kept) {
        change = kept * change + gain * d * (b - ax);
        x += change;
    }
}

/// A few steps of Chebyshev's iteration on a [`Jacobi`] preconditioner. It spends products to save reductions, and needs no matrix.
#[derive(Debug)]
pub struct Chebyshev<T: Scalar> {
    jacobi: Jacobi<T>,
    /// For each term, the factor of the scaled residual and that of the term before.
    terms: Vec<[f64; 2]>,
    change: Buffer<T>,
    /// Scratch.
    pub(super) product: Buffer<T>,
    first_term: Sweep<2, 2>,
    next_term: Sweep<3, 2>,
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
        HostCollectives::new(comm)?.check_same("degrees", degree as u64).await?;
        ensure!((1..=32).contains(&degree), "the degree must be from 1 to 32, not {degree}");
        ensure!(jacobi.rows == *a.row_partition(), "the diagonal is not divided like the operator's rows");
        let high = MARGIN * largest_eigenvalue(comm, a, &mut jacobi).await?;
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
        let (centre, radius, device, len) =
            (high.midpoint(low), (high - low) / 2.0, comm.device(), jacobi.inverse.len());
        let (mut terms, mut rho) = (vec![[1.0 / centre, 0.0]], radius / centre);
        for _ in 1..degree {
            let next = 1.0 / (2.0 * centre / radius - rho);
            terms.push([2.0 * next / radius, next * std::mem::replace(&mut rho, next)]);
        }
        let (first_term, next_term) =
            (first_term().load::<T>(device).await?, next_term().load::<T>(device).await?);
        Ok(Self {
            jacobi,
            terms,
            change: device.alloc(len)?,
            product: device.alloc(len)?,
            first_term,
            next_term,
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
        let Self { jacobi: Jacobi { inverse, sweeper, .. }, terms, change, product, first_term, next_term } =
            self;
        for (index, &factors) in terms.iter().enumerate() {
            if starts && index == 0 {
                sweeper.run(
                    queue,
                    first_term,
                    [(&*inverse).into(), b],
                    [change.into(), x.into()],
                    factors,
                )?;
            } else {
                a.apply(queue, (&*x).into(), product.into())?;
                sweeper.run(
                    queue,
                    next_term,
                    [(&*inverse).into(), b, (&*product).into()],
                    [change.into(), x.into()],
                    factors,
                )?;
            }
        }
        Ok(())
    }

    /// Leaves b − Ax in the scratch.
    pub(super) fn residual(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        subtract_from: &Sweep<1, 1>,
        b: View<'_, T>,
        x: View<'_, T>,
    ) -> Result<()> {
        a.apply(queue, x, (&mut self.product).into())?;
        self.jacobi.sweeper.run(queue, subtract_from, [b], [(&mut self.product).into()], [0.0; 2])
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
