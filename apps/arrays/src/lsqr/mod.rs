//! Damped least squares by Paige and Saunders' LSQR.

mod map;
mod streamed;

pub use map::LinearMap;
use wakeline_core::{Error, Result, ensure};

use crate::dtype::Rules;
use crate::math::{abs, cast, complex, greater, imag, max, real, select, sqrt, sum};
use crate::{Array, Complex, DType, Expr};

/// Finds the x that minimizes ‖Ax − b‖² + damp²·‖x‖², and of those the shortest. The devices must have `f64`, in which norms are summed.
///
/// ```
/// use wakeline_arrays::{Array, Devices, LinearMap, Lsqr};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// let devices = Devices::new([wakeline_reference::open()?])?;
/// let a = Array::from_vec(&devices, &[3, 2], vec![1.0, 0.0, 1.0, 1.0, 1.0, 2.0]).await?;
/// let b = Array::from_vec(&devices, &[3], vec![1.0, 3.0, 5.0]).await?;
///
/// let line = Lsqr::new().solve(&mut LinearMap::dense(&a)?, &b).await?;
/// let x = line.x.to_vec::<f64>().await?;
/// assert!(line.converged && (x[0] - 1.0).abs() + (x[1] - 2.0).abs() < 1e-12);
/// # Ok(()) }) }
/// ```
#[derive(Clone, Debug)]
pub struct Lsqr {
    damp: f64,
    rtol: f64,
    max_iter: Option<u64>,
}

/// What [`Lsqr::solve`] found. All ranks have the same numbers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Solution {
    /// The last iterate.
    pub x: Array,
    /// Whether it met the tolerance before the limit on iterations.
    pub converged: bool,
    /// How many it took.
    pub iterations: u64,
    /// ‖Ax − b‖, computed from `x`.
    pub residual_norm: f64,
}

impl Default for Lsqr {
    fn default() -> Self {
        Self::new()
    }
}

impl Lsqr {
    /// No damping, and a tolerance of 1e-8.
    pub fn new() -> Self {
        Self { damp: 0.0, rtol: 1e-8, max_iter: None }
    }

    /// Sets the weight of ‖x‖.
    #[must_use]
    pub fn damp(self, damp: f64) -> Self {
        Self { damp, ..self }
    }

    /// Sets both of LSQR's tolerances. With r for the damped residual, it stops at ‖r‖ ≤ rtol·(‖b‖ + ‖A‖·‖x‖) or at ‖Aᴴr‖ ≤ rtol·‖A‖·‖r‖,
    /// by the method's own estimates.
    #[must_use]
    pub fn rtol(self, rtol: f64) -> Self {
        Self { rtol, ..self }
    }

    /// Sets the limit on iterations. The default is ten times the elements of x or of b, whichever are fewer, and at least 1,000.
    #[must_use]
    pub fn max_iter(self, iterations: u64) -> Self {
        Self { max_iter: Some(iterations), ..self }
    }

    /// Starts from zero. It waits for the devices once in each iteration. A NaN or an infinity is an error.
    pub async fn solve(&self, map: &mut LinearMap<'_>, b: &Array) -> Result<Solution> {
        for (name, value) in [("damping", self.damp), ("tolerance", self.rtol)] {
            ensure!(
                (0.0..f64::INFINITY).contains(&value),
                "the {name} must be a number from 0 up, not {value}"
            );
        }
        // It works on b/‖b‖ and A/‖Aᴴb‖, so that no square overflows whatever the units.
        let b = map.accept(b).await?;
        let (b_norm, mut u) = normalized(b.clone().into(), "the right-hand side").await?;
        let (a_scale, mut v) = normalized(map.apply(&u, true).await?, "the operator").await?;
        let (mut w, mut x) =
            (v.clone(), Expr::full(b.devices(), v.shape(), cast(0, v.dtype())).eval().await?);
        let limit = self.max_iter.unwrap_or((10 * u.len().min(v.len()) as u64).max(1000));
        let (mut state, mut iterations, mut converged) =
            (Recurrence::new(self.damp / a_scale), 0, a_scale == 0.0);

        // `u` is kept with the norm `beta`, which saves a pass over it.
        let (mut alpha, mut beta) = (1.0, 1.0);
        while !converged && iterations < limit {
            let back;
            (u, back) = map.there_and_back(&v, &u, [a_scale.recip(), -alpha / beta]).await?;
            let norm = norm(&u).eval().await?;
            let own = cast(&norm, v.dtype().real());
            let next = select(greater(&own, 0), back / a_scale / &own - &v * &own, 0).eval().await?;
            ensure!(next.shape() == v.shape(), "the adjoint gives arrays of more than one shape");
            Complex { re: alpha, im: beta } =
                complex(self::norm(&next), norm).eval().await?.to_vec().await?[0];
            if !(alpha + beta).is_finite() {
                return Err(not_finite("the operator"));
            }
            let [step, turn] = state.advance(alpha, beta);
            v = (next * if alpha > 0.0 { alpha.recip() } else { 0.0 }).eval().await?;
            (x, w) = ((&x + &w * step).eval().await?, (&v - &w * turn).eval().await?);
            (iterations, converged) =
                (iterations + 1, state.has_converged(self.rtol.max(f64::EPSILON)) || alpha * beta == 0.0);
        }
        let x = if iterations == 0 { x } else { (x * (b_norm / a_scale)).eval().await? };
        let (residual_norm, _) = normalized(map.apply(&x, false).await? - b, "the solution").await?;
        Ok(Solution { x, converged, iterations, residual_norm })
    }
}

fn norm(x: &Array) -> Expr {
    let [re, im] = [real(x), imag(x)].map(|part| cast(part, DType::F64));
    sqrt(sum(if x.dtype().is_complex() { &re * &re + &im * &im } else { &re * &re }))
}

fn not_finite(what: &str) -> Error {
    Error::InvalidArgument(format!("{what} has a NaN or an infinity, or overflows"))
}

/// The norm, and `x` divided by it unless it is zero.
async fn normalized(x: Expr, what: &str) -> Result<(f64, Array)> {
    let (x, number) = (x.eval().await?, async |x: Expr| {
        Ok::<f64, Error>(cast(x, DType::F64).eval().await?.to_vec().await?[0])
    });
    let largest = if x.len() == 0 { 0.0 } else { number(max(abs(&x))).await? };
    if largest == 0.0 || !largest.is_finite() {
        return if largest == 0.0 { Ok((0.0, x)) } else { Err(not_finite(what)) };
    }
    let scaled = (x / largest).eval().await?;
    let rest = number(norm(&scaled)).await?;
    Ok((largest * rest, (scaled / rest).eval().await?))
}

/// The rotations that solve the bidiagonal problem, and the estimates that follow from them, under the names of the paper (ACM TOMS 8, 1982).
struct Recurrence {
    damp: f64,
    alpha: f64,
    rho_bar: f64,
    phi_bar: f64,
    /// The squares of ‖A‖, of the damping's part of the residual, and of the settled part of ‖x‖.
    squares: [f64; 3],
    /// The rotation from the right, and the last settled term, for ‖x‖.
    right: [f64; 3],
    x_norm: f64,
    gradient_norm: f64,
}

impl Recurrence {
    fn new(damp: f64) -> Self {
        Self {
            damp,
            alpha: 1.0,
            rho_bar: 1.0,
            phi_bar: 1.0,
            squares: [0.0; 3],
            right: [-1.0, 0.0, 0.0],
            x_norm: 0.0,
            gradient_norm: 1.0,
        }
    }

    /// Takes the next entries of the bidiagonal, and gives the factors of `w` for `x` and for itself.
    fn advance(&mut self, alpha: f64, beta: f64) -> [f64; 2] {
        self.squares[0] += self.alpha.powi(2) + beta.powi(2) + self.damp.powi(2);
        let damped = self.rho_bar.hypot(self.damp);
        self.squares[1] += (self.damp / damped * self.phi_bar).powi(2);
        let (phi_bar, rho) = (self.rho_bar / damped * self.phi_bar, damped.hypot(beta));
        let (cos, sin) = (damped / rho, beta / rho);
        let (theta, phi) = (sin * alpha, cos * phi_bar);
        (self.alpha, self.rho_bar, self.phi_bar) = (alpha, -cos * alpha, sin * phi_bar);
        self.gradient_norm = (theta * phi).abs();

        let [cos, sin, settled] = self.right;
        let (rest, gamma_bar) = (phi - sin * rho * settled, -cos * rho);
        let gamma = gamma_bar.hypot(theta);
        self.x_norm = self.squares[2].sqrt().hypot(rest / gamma_bar);
        self.right = [gamma_bar / gamma, theta / gamma, rest / gamma];
        self.squares[2] += (rest / gamma).powi(2);
        [phi / rho, theta / rho]
    }

    fn has_converged(&self, tolerance: f64) -> bool {
        let (a_norm, residual) = (self.squares[0].sqrt(), self.phi_bar.hypot(self.squares[1].sqrt()));
        residual <= tolerance * (1.0 + a_norm * self.x_norm)
            || self.gradient_norm <= tolerance * a_norm * residual
    }
}
