//! The scalars of an iterative method.

use bytemuck::{Pod, Zeroable};
use wakeline_core::lang::{Value, helper};

use crate::Scalar;

/// The latest residual norms that a [`State`] keeps.
pub(crate) const HISTORY: usize = 64;

pub(crate) const RUNNING: u64 = 0;
/// The method's own residual has reached the target.
pub(crate) const SMALL: u64 = 1;
pub(crate) const LIMIT: u64 = 2;
pub(crate) const DIVERGED: u64 = 3;
pub(crate) const NOT_FINITE: u64 = 4;
pub(crate) const INDEFINITE_MATRIX: u64 = 5;
pub(crate) const INDEFINITE_PRECONDITIONER: u64 = 6;
pub(crate) const BREAKDOWN: u64 = 7;
pub(crate) const STAGNATED: u64 = 8;
/// Rounding has spoilt the recurrences, and a fresh start will mend them.
pub(crate) const DRIFTED: u64 = 9;

/// Every rank has the same bits here. Norms are those of the scaled residual.
#[derive(Clone, Copy, Debug, Pod, Zeroable, Value)]
#[repr(C)]
pub(crate) struct State {
    pub(crate) status: u64,
    /// The iterations that have ended, counted through restarts.
    pub(crate) iteration: u64,
    pub(crate) limit: u64,
    pub(crate) target: f64,
    /// A norm above this has diverged.
    pub(crate) ceiling: f64,
    /// The power of two that the residual was divided by, so that no square leaves the range, and its inverse.
    pub(crate) scale: f64,
    pub(crate) inverse_scale: f64,
    pub(crate) alpha: f64,
    pub(crate) beta: f64,
    pub(crate) omega: f64,
    pub(crate) gamma: f64,
    pub(crate) rho: f64,
    /// α and ω times the scale, for updating x.
    pub(crate) x_alpha: f64,
    pub(crate) x_omega: f64,
    /// The sign of the first pᵀAp, which all later ones must share.
    pub(crate) sign: f64,
    /// The norm of the residual that a cycle began with, and of the latest.
    pub(crate) first_norm: f64,
    pub(crate) norm: f64,
    /// The vectors of its basis that GMRES has finished with, and the most that it has room for.
    pub(crate) terms: u64,
    pub(crate) max_terms: u64,
    pub(crate) lanczos: Lanczos,
    /// The norm after iteration i + 1 is at i modulo the length.
    pub(crate) history: [f64; HISTORY],
}

/// What MINRES carries from one iteration to the next.
#[derive(Clone, Copy, Debug, Pod, Zeroable, Value)]
#[repr(C)]
pub(crate) struct Lanczos {
    /// The newest diagonal entry of the tridiagonal matrix, and the norms of the two newest vectors.
    pub(crate) alpha: f64,
    pub(crate) beta: f64,
    pub(crate) earlier_beta: f64,
    /// The last rotation, and what it has made of the next column's two entries above the diagonal.
    pub(crate) cosine: f64,
    pub(crate) sine: f64,
    pub(crate) delta: f64,
    pub(crate) epsilon: f64,
    /// The norm of the residual under the preconditioner.
    pub(crate) phi: f64,
}

/// What a sweep multiplies by, in its vectors' type: scalars of the [`State`], and two numbers that the host has `given`.
#[derive(Clone, Copy, Value)]
pub(crate) struct Factors<T> {
    pub(crate) scale: T,
    pub(crate) inverse_scale: T,
    pub(crate) alpha: T,
    pub(crate) beta: T,
    pub(crate) omega: T,
    pub(crate) gamma: T,
    pub(crate) x_alpha: T,
    pub(crate) x_omega: T,
    pub(crate) given: [T; 2],
}

#[helper]
pub(super) fn factors<T: Scalar>(s: &State, given: [T; 2]) -> Factors<T> {
    Factors {
        scale: s.scale.cast(),
        inverse_scale: s.inverse_scale.cast(),
        alpha: s.alpha.cast(),
        beta: s.beta.cast(),
        omega: s.omega.cast(),
        gamma: s.gamma.cast(),
        x_alpha: s.x_alpha.cast(),
        x_omega: s.x_omega.cast(),
        given,
    }
}

/// Counts an iteration that has left this norm, and stops if that is called for.
#[helper]
pub(crate) fn end_iteration(s: &mut State, norm: f64) {
    if !norm.is_finite() {
        s.status = NOT_FINITE;
        return;
    }
    s.history[s.iteration as usize % HISTORY] = norm;
    s.iteration += 1;
    s.status = match s.iteration {
        _ if norm <= s.target => SMALL,
        _ if norm > s.ceiling => DIVERGED,
        count if count == s.limit => LIMIT,
        _ => RUNNING,
    };
}
