//! The inverse of the coarsest level, which may have a null space.
//!
//! A problem with no boundary condition is singular. The inverse of a slightly shifted matrix would multiply the part of a residual
//! along the null space by one over the shift, and even rounding would then swamp the rest. So the null space is found, and is given
//! the gain of a Jacobi step.
//!
//! Sizes are measured against the *mass* M, a diagonal that holds the finest level's, summed with the squares of each P. With a
//! small ε, E = ε(A + εM)⁻¹M has the eigenvalue ε / (λ + ε) where M⁻¹A has λ: nearly 1 on the null space and nearly 0 elsewhere.
//! A power of E is then the projector onto the null space, and A + ME¹⁶ is A with those eigenvalues moved to 1.

use faer::Mat;
use faer::linalg::solvers::DenseSolveCore;
use wakeline_core::Result;
use wakeline_core::comm::Communicator;
use wakeline_core::comm::ReduceOp;

use crate::scalar::Precision;
use crate::{CsrRows, Partition, Scalar};

/// Below this trace, E has no eigenvalue near 1, and so the matrix has no null space.
const MIN_TRACE: f64 = 0.05;

/// This rank's rows of the inverse, from its rows of the matrix and of the mass. It is a collective, and gives `None` on all ranks if
/// there is no inverse even with a shift.
pub(super) async fn inverse<T: Scalar>(
    comm: &Communicator,
    own: &CsrRows<f64>,
    own_mass: &[f64],
    rows: &Partition,
) -> Result<Option<CsrRows<f64>>> {
    let side = rows.len() as usize;
    let own_rows = rows.map_local(comm.rank(), |row| row as usize)?;
    let mut whole = vec![0.0; side * side + side];
    for (local, &row) in own_rows.iter().enumerate() {
        for (column, value) in own.row(local) {
            whole[row * side + column as usize] = value;
        }
        // A coarse unknown that interpolates to nothing has no mass.
        whole[side * side + row] =
            if own_mass[local] == 0.0 { whole[row * side + row] } else { own_mass[local] };
    }
    let whole = comm.allreduce_values(ReduceOp::Sum, &whole).await?;
    let (a, mass) = whole.split_at(side * side);

    let inverse =
        if own_rows.is_empty() { Some(Mat::new()) } else { deflated_inverse(a, mass, Precision::of::<T>()) };
    let has_any_failed = comm.least_value(inverse.is_none().then_some(0)).await?.is_some();
    let Some(inverse) = inverse.filter(|_| !has_any_failed) else { return Ok(None) };
    let fill = |local: usize, entries: &mut Vec<(u64, f64)>| {
        let own = (0..side).map(|column| inverse[(own_rows[local], column)] / mass[column]);
        entries.extend((0..).zip(own));
    };
    CsrRows::build(own_rows.len(), fill).map(Some)
}

/// That of M⁻¹A, whose rows have one size, as partial pivoting needs.
fn deflated_inverse(a: &[f64], mass: &[f64], precision: Precision) -> Option<Mat<f64>> {
    let side = mass.len();
    // The least shift is well above the rounding of the type. The greatest allows for entries that were stored with fewer digits.
    let (mut shift, greatest_shift) = match precision {
        Precision::Single => (1e-6, 1e-5),
        Precision::Double => (2e-14, 1e-9),
    };
    let invert_with = |added: &dyn Fn(usize, usize) -> f64| {
        let sum =
            Mat::from_fn(side, side, |row, column| a[row * side + column] / mass[row] + added(row, column));
        Some(sum.partial_piv_lu().inverse()).filter(|inverse| inverse.as_ref().is_all_finite())
    };
    let mut projector = loop {
        let inverse = invert_with(&|row, column| if row == column { shift } else { 0.0 })?;
        let e = Mat::from_fn(side, side, |row, column| shift * inverse[(row, column)]);
        let trace: f64 = (0..side).map(|row| e[(row, row)]).sum();
        let trace_of_square: f64 =
            (0..side * side).map(|at| e[(at / side, at % side)] * e[(at % side, at / side)]).sum();

        // An eigenvalue of E outside [0, 1.2] comes from one of A that is negative by more than a sixth of the shift.
        if trace_of_square > 1.2 * trace && shift < greatest_shift {
            shift *= 8.0;
        } else if trace < MIN_TRACE {
            return Some(inverse);
        } else {
            break e;
        }
    };
    for _ in 0..4 {
        projector = &projector * &projector;
    }
    invert_with(&|row, column| projector[(row, column)])
}
