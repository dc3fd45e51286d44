//! What a solver is asked to do.

use std::fmt;

use wakeline_core::Result;

use crate::fused::HISTORY;
use crate::scalar::Precision;
use crate::{Scalar, ensure};

/// A Krylov method.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// Conjugate gradients, for a symmetric, definite matrix and preconditioner. It takes two reductions an iteration.
    #[default]
    Cg,
    /// The same with one reduction, which overlaps the product. It moves about twice the bytes of vectors, and can take many more
    /// iterations on an ill-conditioned matrix.
    PipelinedCg,
    /// For any matrix, with two products an iteration. It is preconditioned from the right.
    BiCgStab,
    /// For any matrix, with [restarts](Options::restart). It is preconditioned from the right, and orthogonalizes twice.
    Gmres,
    /// For a symmetric matrix that may be indefinite, with a symmetric, definite preconditioner. Of a diagonal one it takes
    /// the magnitudes. It never restarts, and takes three reductions an iteration.
    Minres,
    /// GMRES for a preconditioner that changes from one iteration to the next. It keeps twice the vectors.
    FlexibleGmres,
}

impl Method {
    pub(crate) fn needs_symmetry(self) -> bool {
        matches!(self, Self::Cg | Self::PipelinedCg | Self::Minres)
    }
}

/// The command's name for it.
impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cg => "cg",
            Self::PipelinedCg => "pipelined-cg",
            Self::BiCgStab => "bicgstab",
            Self::Gmres => "gmres",
            Self::Minres => "minres",
            Self::FlexibleGmres => "fgmres",
        })
    }
}

/// The options of a [`Solver`](super::Solver). All ranks must give the same.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub(crate) method: Method,
    /// Whether the user has named the method, or left it to the default.
    pub(crate) is_method_named: bool,
    /// `None` for the default of the values' type.
    pub(super) rtol: Option<f64>,
    pub(super) atol: f64,
    pub(crate) max_iter: u64,
    pub(crate) restart: usize,
    pub(super) check_every: Option<usize>,
    pub(super) replays: bool,
    /// A solve has stalled if this many iterations do not gain a factor of ten.
    pub(crate) patience: Option<u64>,
}

impl Options {
    /// The defaults for a method.
    pub fn new(method: Method) -> Self {
        Self {
            method,
            is_method_named: true,
            rtol: None,
            atol: 0.0,
            max_iter: 100_000,
            restart: 30,
            check_every: None,
            replays: true,
            patience: None,
        }
    }

    /// It stops at ‖b − Ax‖ ≤ max(rtol·‖b‖, atol). The residual must then also be small with each row divided by its size: 10⁻⁵ for
    /// an `rtol` of 10⁻⁸, and in general the relative tolerance to the power 5/8.
    ///
    /// The default is 10⁻⁸ in `f64`. In `f32` it is 10⁻⁵, but a solve that stalls above that has converged if it is within 10⁻³,
    /// since rounding x to `f32` alone leaves such a residual on a large grid.
    #[must_use]
    pub fn rtol(self, rtol: f64) -> Self {
        Self { rtol: Some(rtol), ..self }
    }

    /// See [`rtol`](Self::rtol). The default is 0.
    #[must_use]
    pub fn atol(self, atol: f64) -> Self {
        Self { atol, ..self }
    }

    /// Limits the iterations, by default to 100,000. Those of GMRES are counted through its restarts.
    #[must_use]
    pub fn max_iter(self, max_iter: u64) -> Self {
        Self { max_iter, ..self }
    }

    /// Sets the iterations after which GMRES restarts, from 1 to 1,000. It keeps a vector for each. The default is 30.
    #[must_use]
    pub fn restart(self, restart: usize) -> Self {
        Self { restart, ..self }
    }

    /// Has the host look at the residual after every 1 to 64 iterations. That changes no result. By default it looks more often the
    /// longer an iteration takes.
    #[must_use]
    pub fn check_every(self, iterations: usize) -> Self {
        Self { check_every: Some(iterations), ..self }
    }

    /// Sets whether an iteration is recorded once and replayed, as it is by default. If not, the operator and the preconditioner are
    /// called each time.
    #[must_use]
    pub fn replay(self, replays: bool) -> Self {
        Self { replays, ..self }
    }

    /// The most terms in a cycle of GMRES.
    pub(super) fn max_terms(&self) -> usize {
        self.max_iter.clamp(1, self.restart as u64) as usize
    }

    /// The vectors that the method keeps of a cycle.
    pub(super) fn basis_vectors(&self) -> usize {
        match self.method {
            Method::Gmres => self.max_terms(),
            Method::FlexibleGmres => 2 * self.max_terms(),
            _ => 0,
        }
    }

    /// The norm of the residual to aim at, and the one to accept from a solve that stalls.
    pub(super) fn targets<T: Scalar>(&self, norm_of_b: f64) -> (f64, f64) {
        let (aim, acceptable) = match (self.rtol, Precision::of::<T>()) {
            (Some(rtol), _) => (rtol, rtol),
            (None, Precision::Double) => (1e-8, 1e-8),
            (None, Precision::Single) => (1e-5, 1e-3),
        };
        (self.atol.max(aim * norm_of_b), self.atol.max(acceptable * norm_of_b))
    }

    /// For ranks to compare.
    pub(super) fn words<T: Scalar>(&self) -> [u64; 7] {
        let check_every = self.check_every.map_or(u64::MAX, |every| every as u64);
        [
            self.method as u64,
            size_of::<T>() as u64,
            self.rtol.map_or(u64::MAX, f64::to_bits),
            self.atol.to_bits(),
            self.max_iter,
            self.restart as u64,
            check_every,
        ]
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (name, tolerance) in [("rtol", self.rtol.unwrap_or(0.0)), ("atol", self.atol)] {
            ensure!(
                (0.0..f64::INFINITY).contains(&tolerance),
                "{name} must be a number from 0 up, not {tolerance}"
            );
        }
        ensure!(
            (1..=1000).contains(&self.restart),
            "GMRES must restart after 1 to 1000 iterations, not {}",
            self.restart
        );
        let every = self.check_every.unwrap_or(1);
        ensure!(
            (1..=HISTORY).contains(&every),
            "the host must look every 1 to {HISTORY} iterations, not {every}"
        );
        Ok(())
    }
}

impl Default for Options {
    fn default() -> Self {
        let named = Self::new(Method::default());
        Self { is_method_named: false, ..named }
    }
}
