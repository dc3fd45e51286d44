//! Paige and Saunders's MINRES: Lanczos's method on MA, with Givens rotations of its tridiagonal matrix.
//!
//! u is the newest Lanczos vector before it is divided by its norm β, and z = Mu. The method reduces the residual's norm under M. The
//! plain residual follows from r ← sin²·r − (φ/γ)·u, so that the stopping test sees what it does under the other methods. A diagonal
//! preconditioner counts by its magnitudes, which makes it definite. A negative definite one is negated, by the state's `sign`.

use wakeline_core::lang::helper;
use wakeline_core::{Buffer, Device, Result};

use super::engine::{Engine, Iteration, Vectors, pass, weights};
use crate::Scalar;
use crate::fused::*;
use crate::scalar::term;

/// Gives z, the earlier u, u, and the two directions.
#[helper]
fn reset_minres<T: Scalar>(_: Factors<T>, [r, d]: [T; 2], _: [T; 5]) -> ([T; 5], [f64; 0]) {
    ([d.abs() * r, T::ZERO, r, T::ZERO, T::ZERO], [])
}

/// `t` has Az, and gets the next z if the preconditioner is a diagonal.
#[helper]
fn next_lanczos<T: Scalar>(s: Factors<T>, [d]: [T; 1], [t, earlier, u]: [T; 3]) -> ([T; 3], [f64; 0]) {
    let next = s.omega * t - s.alpha * u - s.beta * earlier;
    ([d.abs() * next, u, next], [])
}

#[helper]
fn advance_minres<T: Scalar>(
    s: Factors<T>,
    [next_z, u, weight]: [T; 3],
    [z, earlier, w, x, r]: [T; 5],
) -> ([T; 5], [f64; 1]) {
    let next = s.omega * z - s.alpha * w - s.beta * earlier;
    let r = s.gamma * r - s.x_omega * u;
    ([next_z, w, next, x + s.x_alpha * next, r], [term(weight * r, weight * r)])
}

#[helper]
fn begin_minres(s: &mut State, [_uu, uz]: [f64; 2]) {
    s.sign = uz.signum();
    s.lanczos.beta = uz.abs().sqrt();
    s.lanczos.phi = s.lanczos.beta;
    s.lanczos.cosine = -1.0;
    if uz == 0.0 {
        s.status = INDEFINITE_PRECONDITIONER;
    }
}

#[helper]
fn find_diagonal(s: &mut State, [_zz, zaz]: [f64; 2]) {
    let beta = s.lanczos.beta;
    s.lanczos.alpha = zaz / (beta * beta);
    s.omega = s.sign / beta;
    s.alpha = s.lanczos.alpha / beta;
    s.beta = if s.lanczos.earlier_beta > 0.0 { beta / s.lanczos.earlier_beta } else { 0.0 };
    if !s.lanczos.alpha.is_finite() {
        s.status = NOT_FINITE;
    }
}

/// `norm` keeps the largest entry of the tridiagonal matrix so far, beside which a pivot may be mere rounding.
#[helper]
fn rotate(s: &mut State, [_uu, uz]: [f64; 2]) {
    let old = s.lanczos;
    let beta = uz.abs().sqrt();
    let above = old.cosine * old.delta + old.sine * old.alpha;
    let diagonal = old.sine * old.delta - old.cosine * old.alpha;
    let pivot = diagonal.hypot(beta);
    let cosine = diagonal / pivot;
    let sine = beta / pivot;
    s.lanczos = Lanczos {
        alpha: old.alpha,
        beta,
        earlier_beta: old.beta,
        cosine,
        sine,
        delta: -old.cosine * beta,
        epsilon: old.sine * beta,
        phi: sine * old.phi,
    };
    s.omega = s.sign / (old.beta * pivot);
    s.alpha = above / pivot;
    s.beta = old.epsilon / pivot;
    s.gamma = sine * sine;
    s.x_alpha = cosine * old.phi * s.scale;
    s.x_omega = cosine * old.phi / pivot;
    s.norm = s.norm.max(old.alpha.abs()).max(beta);
    if s.sign * uz < 0.0 && beta > 1e-7 * s.norm {
        s.status = INDEFINITE_PRECONDITIONER;
    } else if !pivot.is_finite() {
        s.status = NOT_FINITE;
    } else if pivot <= 1e-14 * s.norm {
        s.status = BREAKDOWN;
    }
}

#[helper]
fn end_minres(s: &mut State, [rr]: [f64; 1]) {
    end_iteration(s, rr.sqrt());
    if s.status == RUNNING && s.lanczos.beta <= 1e-14 * s.norm {
        s.status = BREAKDOWN;
    }
}

kernels! {
    sweeps: reset_minres<2, 5, 0>, next_lanczos<1, 3, 0>, advance_minres<3, 5, 1>;
    steps: begin_minres<2>, find_diagonal<2>, rotate<2>, end_minres<1>;
}

pub(super) struct Minres<'a, T: Scalar> {
    k: &'a Kernels<T>,
    vectors: [Buffer<T>; 5],
}

impl<'a, T: Scalar> Minres<'a, T> {
    pub(super) fn new(k: &'a Kernels<T>, device: &Device, len: usize) -> Result<Self> {
        let new = || device.alloc(len);
        Ok(Self { k, vectors: [new()?, new()?, new()?, new()?, new()?] })
    }
}

impl<T: Scalar> Iteration<T> for Minres<'_, T> {
    fn start(&mut self, e: &mut Engine<'_, T>, Vectors { r, d, .. }: &mut Vectors<'_, T>) -> Result<()> {
        let Self { k, vectors: [z, earlier_u, u, earlier_w, w] } = self;
        pass!(e, k.reset_minres; r, d => z, earlier_u, u, earlier_w, w);
        e.precondition_if_general(u, z)?;
        e.dots(u, z)?;
        e.step(&k.begin_minres)
    }

    fn iterate(&mut self, e: &mut Engine<'_, T>, Vectors { x, r, t, d }: &mut Vectors<'_, T>) -> Result<()> {
        let Self { k, vectors: [z, earlier_u, u, earlier_w, w] } = self;
        e.product(z, t)?;
        e.dots(z, t)?;
        e.step(&k.find_diagonal)?;
        pass!(e, k.next_lanczos; d => t, earlier_u, u);
        e.precondition_if_general(u, t)?;
        e.dots(u, t)?;
        e.step(&k.rotate)?;
        pass!(e, k.advance_minres; t, u, weights!(e) => z, earlier_w, w, x, r);
        e.step(&k.end_minres)
    }
}
