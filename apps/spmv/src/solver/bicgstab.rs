//! Van der Vorst's BiCGStab, preconditioned from the right: y = Mp and z = Ms, where s takes the place of r for half an iteration.

use wakeline_core::lang::helper;
use wakeline_core::{Buffer, Device, Result};

use super::engine::{Engine, Iteration, Vectors, pass};
use crate::Scalar;
use crate::fused::*;
use crate::scalar::term;

/// Gives the shadow, p and y.
#[helper]
fn set_shadow<T: Scalar>(_: Factors<T>, [r, d]: [T; 2], _: [T; 3]) -> ([T; 3], [f64; 1]) {
    ([r, r, d * r], [term(r, r)])
}

#[helper]
fn first_half<T: Scalar>(s: Factors<T>, [v, d]: [T; 2], [_z, r]: [T; 2]) -> ([T; 2], [f64; 0]) {
    let r = r - s.alpha * v;
    ([d * r, r], [])
}

#[helper]
fn measure_half<T: Scalar>(_: Factors<T>, [r, t]: [T; 2], _: [T; 0]) -> ([T; 0], [f64; 3]) {
    ([], [term(r, r), term(r, t), term(t, t)])
}

#[helper]
fn second_half<T: Scalar>(s: Factors<T>, [y, z, t, shadow]: [T; 4], [x, r]: [T; 2]) -> ([T; 2], [f64; 2]) {
    let r = r - s.omega * t;
    ([x + (s.x_alpha * y + s.x_omega * z), r], [term(r, r), term(shadow, r)])
}

#[helper]
fn turn<T: Scalar>(s: Factors<T>, [r, v, d]: [T; 3], [_y, p]: [T; 2]) -> ([T; 2], [f64; 0]) {
    let p = r + s.beta * (p - s.omega * v);
    ([d * p, p], [])
}

// It breaks down if a step would drown the residual, or if the cosine of that with the shadow is below 10⁻³⁰. Cosines as small as
// rounding are common, and the method recovers from them.
#[helper]
fn begin_bicgstab(s: &mut State, [rr]: [f64; 1]) {
    s.rho = rr;
    s.first_norm = rr.sqrt();
    s.norm = s.first_norm;
}

#[helper]
fn find_step(s: &mut State, [vv, sigma]: [f64; 2]) {
    s.alpha = s.rho / sigma;
    s.x_alpha = s.alpha * s.scale;
    if !vv.is_finite() {
        s.status = NOT_FINITE;
    } else if sigma == 0.0 || s.alpha.abs() * vv.sqrt() > 1e13 * s.norm {
        s.status = BREAKDOWN;
    }
}

#[helper]
fn find_omega(s: &mut State, [rr, rt, tt]: [f64; 3]) {
    s.omega = 0.0;
    if rr.sqrt() > s.target && tt > 0.0 {
        s.omega = rt / tt;
    }
    s.x_omega = s.omega * s.scale;
    if !(rr + tt).is_finite() {
        s.status = NOT_FINITE;
    }
}

#[helper]
fn find_turn(s: &mut State, [rr, rho]: [f64; 2]) {
    s.norm = rr.sqrt();
    end_iteration(s, s.norm);
    s.beta = rho / s.rho * (s.alpha / s.omega);
    s.rho = rho;
    if s.status == RUNNING && (s.omega == 0.0 || rho.abs() <= 1e-30 * s.first_norm * s.norm) {
        s.status = BREAKDOWN;
    }
}

kernels! {
    sweeps: set_shadow<2, 3, 1>, first_half<2, 2, 0>, measure_half<2, 0, 3>, second_half<4, 2, 2>, turn<3, 2, 0>;
    steps: begin_bicgstab<1>, find_step<2>, find_omega<3>, find_turn<2>;
}

pub(super) struct BiCgStab<'a, T: Scalar> {
    k: &'a Kernels<T>,
    vectors: [Buffer<T>; 5],
}

impl<'a, T: Scalar> BiCgStab<'a, T> {
    pub(super) fn new(k: &'a Kernels<T>, device: &Device, len: usize) -> Result<Self> {
        let new = || device.alloc(len);
        Ok(Self { k, vectors: [new()?, new()?, new()?, new()?, new()?] })
    }
}

impl<T: Scalar> Iteration<T> for BiCgStab<'_, T> {
    fn start(&mut self, e: &mut Engine<'_, T>, Vectors { r, d, .. }: &mut Vectors<'_, T>) -> Result<()> {
        let [shadow, p, y, ..] = &mut self.vectors;
        pass!(e, self.k.set_shadow; r, d => shadow, p, y);
        e.step(&self.k.begin_bicgstab)
    }

    fn iterate(&mut self, e: &mut Engine<'_, T>, Vectors { x, r, t, d }: &mut Vectors<'_, T>) -> Result<()> {
        let Self { k, vectors: [shadow, p, y, v, z] } = self;
        e.precondition_if_general(p, y)?;
        e.scaled_product(y, v)?;
        e.dots(v, shadow)?;
        e.step(&k.find_step)?;
        pass!(e, k.first_half; v, d => z, r);
        e.precondition_if_general(r, z)?;
        e.scaled_product(z, t)?;
        pass!(e, k.measure_half; r, t =>);
        e.step(&k.find_omega)?;
        pass!(e, k.second_half; y, z, t, shadow => x, r);
        e.step(&k.find_turn)?;
        pass!(e, k.turn; r, v, d => y, p);
        Ok(())
    }
}
