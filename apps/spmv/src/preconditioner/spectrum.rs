//! An estimate of the largest eigenvalue of D⁻¹A.

use wakeline_algorithms::Random;
use wakeline_core::lang::{Item, helper, kernel};
use wakeline_core::{Kernel, Result};

use super::Jacobi;
use crate::device_csr::SetUp;
use crate::fused::{Factors, kernels};
use crate::reducer::Reducer;
use crate::scalar::term;
use crate::{Operator, Scalar, ensure};

/// What the estimate is multiplied by to end an interval, since an eigenvalue above that would be amplified.
pub(super) const MARGIN: f64 = 1.1;
/// After these, even an eigenvalue that stands alone among 10⁹ is seldom missed by a tenth.
const STEPS: usize = 20;

/// Sums v·v and v·D⁻¹Av, weighted by the diagonal's magnitude if the first given number is 1.
#[helper]
fn measure_lanczos<T: Scalar>(s: Factors<T>, [inverse, v, av]: [T; 3], _: [T; 0]) -> ([T; 0], [f64; 2]) {
    let weighted = if s.given[0] == T::ONE { v / inverse.abs() } else { v };
    ([], [term(weighted, v), term(weighted, inverse * av)])
}

kernels! { sweeps: measure_lanczos<3, 0, 2>; }

/// Under the weights, the start has as much of one row as of any other.
#[kernel]
fn start_lanczos<T: Scalar>(
    _: Item,
    is_weighted: bool,
    #[each] global: &u64,
    #[each] inverse: &T,
    #[each] v: &mut T,
) {
    let random = (2.0 * Random::new(0).uniform::<f64>(*global) - 1.0).cast::<T>();
    *v = if is_weighted { random * inverse.abs().sqrt() } else { random };
}

#[kernel]
fn advance_lanczos<T: Scalar>(
    _: Item,
    factors: [T; 3],
    #[each] inverse: &T,
    #[each] av: &T,
    #[each] v: &T,
    #[each] earlier: &mut T,
) {
    *earlier = factors[0] * (*inverse * *av) + factors[1] * *v + factors[2] * *earlier;
}

/// By Lanczos's method, from a start that depends only on the global row. It is a collective.
///
/// If it `is_weighted` by the diagonal, it is never too high for a matrix that is symmetric but for the signs of its rows. It gives a
/// known `bound` as soon as the estimate is within the [`MARGIN`] of that.
pub(super) async fn largest_eigenvalue<T: Scalar>(
    set_up: &SetUp,
    a: &mut dyn Operator<T>,
    jacobi: &mut Jacobi<T>,
    is_weighted: bool,
    bound: f64,
) -> Result<f64> {
    let SetUp { comm, queue } = set_up;
    let device = comm.device();
    let Jacobi { inverse, sweeper, rows, .. } = jacobi;
    let reducer = Reducer::for_set_up(comm).await?;
    let sweeps = Kernels::load(device).await?;
    let advance = advance_lanczos::load(device).await?;
    let mut v = queue.alloc(inverse.len())?;
    let mut earlier = queue.alloc(inverse.len())?;
    let mut product = queue.alloc(inverse.len())?;
    start_lanczos::load(device).await?.launch(
        queue,
        is_weighted,
        &set_up.globals(rows, &[]).await?,
        &*inverse,
        &mut v,
    )?;

    let mut tridiagonal = Vec::<(f64, f64)>::new();
    for _ in 0..STEPS {
        a.apply(queue, (&v).into(), (&mut product).into())?;
        let inputs = [(&*inverse).into(), (&v).into(), (&product).into()];
        sweeper.run(queue, &sweeps.measure_lanczos, inputs, [], [f64::from(is_weighted), 0.0], false)?;
        let totals = sweeper.sums::<2>(queue, &reducer).await?;
        let beta = totals[0].sqrt();
        if tridiagonal.last().map_or(beta == 0.0, |last| beta <= 1e-5 * last.0.abs()) {
            break;
        }
        let alpha = totals[1] / totals[0];
        ensure!(
            alpha.is_finite(),
            "the matrix has a NaN or an infinity, or its entries overflow when squared"
        );
        let factors = [1.0 / beta, -alpha / beta, -tridiagonal.last().map_or(0.0, |last| beta / last.1)];
        tridiagonal.push((alpha, beta));
        if MARGIN * largest_of_tridiagonal(&tridiagonal) >= bound {
            return Ok(bound);
        }
        advance.launch(queue, factors.map(T::from_f64), &*inverse, &product, &v, &mut earlier)?;
        std::mem::swap(&mut v, &mut earlier);
    }
    // The trace is the size, so some eigenvalue is at least 1.
    Ok(largest_of_tridiagonal(&tridiagonal).max(1.0))
}

pub(super) fn definitions<T: Scalar>() -> Result<Vec<Kernel>> {
    let plain = vec![start_lanczos::<T>::definition()?, advance_lanczos::<T>::definition()?];
    Ok([plain, Kernels::<T>::definitions()?].concat())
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
