//! The scalars of an iterative method.

use bytemuck::{Pod, Zeroable};

/// The latest residual norms that a [`State`] keeps.
pub(crate) const HISTORY: usize = 64;

macro_rules! state {
    (statuses { $($(#[$why:meta])* $status:ident = $code:literal,)* } fields { $($(#[$doc:meta])* $field:ident: $type:ident,)* }) => {
        $($(#[$why])* pub(crate) const $status: u64 = $code;)*

        /// Every rank has the same bits here. Norms are those of the scaled residual.
        #[derive(Clone, Copy, Debug, Pod, Zeroable)]
        #[repr(C)]
        pub(crate) struct State {
            $($(#[$doc])* pub(crate) $field: $type,)*
            /// The norm after iteration i + 1 is at i modulo the length.
            pub(crate) history: [f64; HISTORY],
        }

        /// The same in C.
        pub(super) fn declarations() -> String {
            let statuses = concat!($("#define ", stringify!($status), " ", $code, "\n"),*);
            let fields = concat!($(stringify!($type $field;)),*);
            format!("{statuses}#define HISTORY {HISTORY}\ntypedef struct {{ {fields} f64 history[HISTORY]; }} State;\n")
        }
    };
}

state! {
    statuses {
        RUNNING = 0,
        /// The method's own residual has reached the target.
        SMALL = 1,
        LIMIT = 2,
        DIVERGED = 3,
        NOT_FINITE = 4,
        INDEFINITE_MATRIX = 5,
        INDEFINITE_PRECONDITIONER = 6,
        BREAKDOWN = 7,
        STAGNATED = 8,
        /// Rounding has spoilt the recurrences, and a fresh start will mend them.
        DRIFTED = 9,
    }
    fields {
        status: u64,
        /// Those that have ended, counted through restarts.
        iteration: u64,
        limit: u64,
        target: f64,
        /// A norm above this has diverged.
        ceiling: f64,
        /// The power of two that the residual was divided by, so that no square leaves the range, and its inverse.
        scale: f64,
        inverse_scale: f64,
        alpha: f64,
        beta: f64,
        omega: f64,
        rho: f64,
        /// α and ω times the scale, for updating x.
        x_alpha: f64,
        x_omega: f64,
        /// Of the first pᵀAp, which all later ones must share.
        sign: f64,
        /// Of the residual that a cycle began with, and of the latest.
        first_norm: f64,
        norm: f64,
        /// The vectors of its basis that GMRES has finished with, and the most that it has room for.
        terms: u64,
        most_terms: u64,
    }
}

/// Counts an iteration that has left this norm, and stops if that is called for.
pub(crate) fn end_iteration(s: &mut State, norm: f64) {
    if !norm.is_finite() {
        s.status = NOT_FINITE;
        return;
    }
    s.history[s.iteration as usize % HISTORY] = norm;
    s.iteration += 1;
    s.status = match norm {
        _ if norm <= s.target => SMALL,
        _ if norm > s.ceiling => DIVERGED,
        _ if s.iteration == s.limit => LIMIT,
        _ => RUNNING,
    };
}
