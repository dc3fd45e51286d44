//! What a solver is asked to do.

use wakeline_core::Result;

use crate::ensure;
use crate::fused::HISTORY;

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
}

/// The options of a [`Solver`](super::Solver). All ranks must give the same.
#[derive(Clone, Debug)]
pub struct Options {
    pub(super) method: Method,
    pub(super) rtol: f64,
    pub(super) atol: f64,
    pub(super) max_iter: u64,
    pub(super) restart: usize,
    pub(super) check_every: Option<usize>,
    pub(super) replays: bool,
}

impl Options {
    /// The defaults for a method.
    pub fn new(method: Method) -> Self {
        Self {
            method,
            rtol: 1e-8,
            atol: 0.0,
            max_iter: 100_000,
            restart: 30,
            check_every: None,
            replays: true,
        }
    }

    /// It stops at ‖b − Ax‖ ≤ max(rtol·‖b‖, atol). The default is 10⁻⁸, which `f32` seldom reaches.
    #[must_use]
    pub fn rtol(self, rtol: f64) -> Self {
        Self { rtol, ..self }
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

    /// Of a cycle of GMRES.
    pub(super) fn most_terms(&self) -> usize {
        self.max_iter.clamp(1, self.restart as u64) as usize
    }

    /// For ranks to compare.
    pub(super) fn words(&self) -> [u64; 6] {
        let check_every = self.check_every.map_or(u64::MAX, |every| every as u64);
        [
            self.method as u64,
            self.rtol.to_bits(),
            self.atol.to_bits(),
            self.max_iter,
            self.restart as u64,
            check_every,
        ]
    }

    pub(super) fn check(&self) -> Result<()> {
        for (name, tolerance) in [("rtol", self.rtol), ("atol", self.atol)] {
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
        Self::new(Method::default())
    }
}
