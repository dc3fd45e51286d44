//! An estimate of the largest eigenvalue of D⁻¹A.

use std::sync::Arc;

use wakeline_algorithms::Random;
use wakeline_core::comm::Communicator;
use wakeline_core::{Buffer, Result};

use super::Jacobi;
use crate::block::read_back;
use crate::reducer::Reducer;
use crate::vector::space::{Reduction, Space};
use crate::{Operator, Scalar, ensure};

/// After these, even an eigenvalue that stands alone among 10⁹ is seldom missed by a tenth.
const STEPS: usize = 20;

/// By Lanczos's method, from a start that depends only on the global row. For a symmetric matrix it is never too high. It is a collective.
pub(super) async fn largest_eigenvalue<T: Scalar>(
    comm: &Communicator,
    a: &mut dyn Operator<T>,
    jacobi: &mut Jacobi<T>,
) -> Result<f64> {
    let device = comm.device();
    let len = jacobi.inverse.len();
    ensure!(
        jacobi.sign.is_some(),
        "the diagonal has both signs, so the matrix is indefinite, which Chebyshev and multigrid cannot precondition"
    );
    let sign = jacobi.sign.unwrap_or(1.0);
    let queue = &device.queue()?;
    let space = Space::new(Arc::new(Reducer::for_set_up(comm).await?), len, 1).await?;
    let update = |a: f64, x: &Buffer<T>, b: f64, y: &mut Buffer<T>| {
        space.submit(queue, x.into(), Some((a.into(), b.into(), y.into())), None, None)
    };

    // The vectors u are orthogonal under D⁻¹, and z is D⁻¹u. Under that measure, the start has as much of one row as of any other.
    let mut inverses = read_back(queue, &jacobi.inverse).await?.into_iter().map(Into::<f64>::into);
    let entry = |row| {
        T::from_f64(
            (2.0 * Random::new(0).uniform::<f64>(row) - 1.0) / inverses.next().unwrap_or(1.0).abs().sqrt(),
        )
    };
    let start = jacobi.rows.map_local(comm.rank(), entry)?;
    let mut u = queue.upload_new(start)?;
    let mut earlier = device.alloc(len)?;
    let mut z = device.alloc(len)?;
    let mut product = device.alloc(len)?;
    let mut rows = Vec::<(f64, f64)>::new();
    for _ in 0..STEPS {
        jacobi.scale(queue, (&u).into(), (&mut z).into())?;
        let beta = (sign * space.value(queue, Reduction::Dot, (&u).into(), Some((&z).into())).await?).sqrt();
        if rows.last().map_or(beta == 0.0, |last| beta <= 1e-5 * last.0.abs()) {
            break;
        }
        a.apply(queue, (&z).into(), (&mut product).into())?;
        let alpha = sign * space.value(queue, Reduction::Dot, (&product).into(), Some((&z).into())).await?
            / (beta * beta);
        ensure!(
            alpha.is_finite(),
            "the matrix has a NaN or an infinity, or its entries overflow when squared"
        );
        update(1.0 / beta, &product, -rows.last().map_or(0.0, |last| beta / last.1), &mut earlier)?;
        update(-alpha / beta, &u, 1.0, &mut earlier)?;
        std::mem::swap(&mut u, &mut earlier);
        rows.push((alpha, beta));
    }
    // The trace is the size, so some eigenvalue is at least 1.
    Ok(largest_of_tridiagonal(&rows).max(1.0))
}

/// By bisection. Each row has its diagonal entry, and the one that joins it to the row before.
fn largest_of_tridiagonal(rows: &[(f64, f64)]) -> f64 {
    // Below zero at each step of an elimination only if all eigenvalues are below the bound.
    let is_above_all = |bound: f64| {
        let mut pivot = f64::NEG_INFINITY;
        rows.iter().all(|&(diagonal, beside)| {
            pivot = diagonal - bound - beside * beside / pivot;
            pivot < 0.0
        })
    };
    let mut low = 0.0;
    let mut high =
        rows.iter().map(|row| row.0.abs()).chain(rows.iter().skip(1).map(|row| row.1)).sum::<f64>();
    for _ in 0..60 {
        let middle = f64::midpoint(low, high);
        *(if is_above_all(middle) { &mut high } else { &mut low }) = middle;
    }
    high
}

#[test]
fn the_second_difference_has_its_known_largest_eigenvalue() {
    let found = largest_of_tridiagonal(&[(2.0, 1.0); 9]);
    assert!((found - (2.0 + 2.0 * (std::f64::consts::PI / 10.0).cos())).abs() < 1e-12, "{found}");
}
