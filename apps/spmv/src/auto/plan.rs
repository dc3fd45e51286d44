//! Which methods and preconditioners to try on a matrix, and in what order.

use super::PreconditionerKind::{self, Ilu, Jacobi, Lu, Multigrid};
use super::properties::Properties;
use crate::Method::{self, BiCgStab, Cg, Gmres, Minres};
use crate::preconditioner::Signs;

/// Up to this many rows, factoring takes less time than setting anything else up.
const SMALL_ROWS: u64 = 5000;
/// From this many rows on, trying multigrid on a matrix that it may not suit costs little beside incomplete factors.
const LARGE_ROWS: u64 = 100_000;
/// CG with Jacobi takes about this many iterations for each unit of a matrix's [depth](Properties::depth). Multigrid's set-up takes about as
/// long as the second number of them, and each of its solves as the third.
const JACOBI_ITERATIONS: f64 = 3.5;
const MULTIGRID_SET_UP: f64 = 220.0;
const MULTIGRID_SOLVE: f64 = 80.0;
/// On a GPU the set-up also waits for the device some hundred times. On an H200 that is as long as this many iterations that do nothing,
/// and vectors of the second length double an iteration's time.
const GPU_SET_UP: f64 = 1200.0;
const GPU_SATURATING_LEN: f64 = 400_000.0;
/// The patience with the last candidate.
const LONG: u64 = 5000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Candidate {
    pub(super) method: Method,
    pub(super) preconditioner: PreconditionerKind,
    /// Whether it is a second try with incomplete factors, which drops less and restarts less often.
    pub(super) is_thorough: bool,
    /// It has stalled if this many iterations do not gain a factor of ten.
    pub(super) patience: Option<u64>,
    pub(super) reason: &'static str,
}

const fn candidate(
    method: Method,
    preconditioner: PreconditionerKind,
    patience: u64,
    reason: &'static str,
) -> Candidate {
    Candidate { method, preconditioner, is_thorough: false, patience: Some(patience), reason }
}

const DIRECT: Candidate = candidate(Gmres, Lu, 10, "a direct solve takes any matrix that is small enough");
const THOROUGH_ILU: Candidate = Candidate {
    is_thorough: true,
    ..candidate(Gmres, Ilu, 300, "incomplete factors that drop less are nearer to the inverse")
};
const PLAIN_GMRES: Candidate =
    candidate(Gmres, PreconditionerKind::None, LONG, "GMRES alone needs nothing of the matrix");

/// What a user has asked for by name, with no second try.
pub(super) fn named(method: Method, preconditioner: PreconditionerKind) -> Candidate {
    Candidate { method, preconditioner, is_thorough: false, patience: None, reason: "it was asked for" }
}

/// The candidates for a matrix, of which there is at least one. They all have `method`, if that is given.
///
/// One set-up will serve this many `solves`. A user who has told multigrid of the problem's nodes or modes `wants_multigrid`.
pub(super) fn choose_preconditioners(
    matrix: &Properties,
    method: Option<Method>,
    solves: usize,
    wants_multigrid: bool,
) -> Vec<Candidate> {
    let mut all = Vec::new();
    if matrix.rows <= SMALL_ROWS {
        all.push(DIRECT);
    }
    if matrix.suits_cg() {
        let len = matrix.rows as f64 * solves as f64;
        let waits = if matrix.is_on_gpus { GPU_SET_UP / (1.0 + len / GPU_SATURATING_LEN) } else { 0.0 };
        let affordable = waits + MULTIGRID_SET_UP / solves as f64 + MULTIGRID_SOLVE;
        if !wants_multigrid && JACOBI_ITERATIONS * matrix.depth < affordable {
            all.push(candidate(
                Cg,
                Jacobi,
                (affordable / 3.0) as u64,
                "it looks definite, and easy enough to be solved before multigrid is set up",
            ));
        }
        all.extend([
            candidate(Cg, Multigrid, 150, "it looks definite, which suits multigrid"),
            DIRECT,
            candidate(Cg, Ilu, 500, "incomplete Cholesky takes any definite matrix"),
        ]);
    } else if !matrix.is_symmetric && matrix.diagonal != Signs::Unusable {
        if matrix.rows >= LARGE_ROWS {
            all.push(candidate(
                BiCgStab,
                Multigrid,
                20,
                "multigrid is quick to try, and fastest if diffusion dominates",
            ));
        }
        all.extend([
            candidate(BiCgStab, Ilu, 100, "incomplete factors suit convection and transport"),
            DIRECT,
        ]);
    } else {
        all.push(DIRECT);
    }
    all.push(THOROUGH_ILU);
    let diagonal = if matrix.diagonal == Signs::Unusable { PreconditionerKind::None } else { Jacobi };
    if matrix.is_symmetric {
        all.push(candidate(Minres, diagonal, LONG, "MINRES needs only symmetry"));
    } else {
        all.push(PLAIN_GMRES);
    }

    let mut distinct = Vec::<Candidate>::new();
    for own in all.into_iter().map(|own| Candidate { method: method.unwrap_or(own.method), ..own }) {
        if !distinct.contains(&own) {
            distinct.push(own);
        }
    }
    distinct
}

/// The candidates with a preconditioner that a user has named.
pub(super) fn choose_methods(matrix: &Properties, preconditioner: PreconditionerKind) -> Vec<Candidate> {
    // CG's residual can stay level for as long as the matrix has rows. These methods stop by themselves if the matrix does not suit.
    let with = |method, reason| Candidate { reason, ..named(method, preconditioner) };
    let mut all = Vec::new();
    if preconditioner != Lu && matrix.suits_cg() {
        all.push(with(Cg, "it looks definite, and CG does the least work"));
    }
    if matrix.is_symmetric && matches!(preconditioner, Jacobi | PreconditionerKind::None) {
        all.push(with(Minres, "MINRES needs only symmetry"));
    } else if preconditioner != Lu && !matrix.is_symmetric {
        all.push(candidate(BiCgStab, preconditioner, 500, "BiCGStab needs no symmetry, and few vectors"));
    }
    all.push(with(Gmres, "GMRES takes any matrix"));
    all
}
