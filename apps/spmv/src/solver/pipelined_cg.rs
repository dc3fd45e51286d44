//! The pipelined CG of Ghysels and Vanroose (2014). Beside r and p it carries u = Mr, w = Au, s = Ap, q = Ms and z = Aq, so that an
//! iteration's one reduction can travel while m = Mw and t = Am are computed.

use wakeline_core::lang::helper;
use wakeline_core::{Buffer, Device, Result};

use super::cg::{check_signs, count_signs};
use super::engine::{Engine, Iteration, Vectors, pass, weights};
use crate::Scalar;
use crate::fused::*;
use crate::scalar::term;

#[helper]
fn update_all<T: Scalar>(
    s: Factors<T>,
    [t, d, weight]: [T; 3],
    [x, r, u, w, m, p, ap, q, z]: [T; 9],
) -> ([T; 9], [f64; 3]) {
    let z = t + s.beta * z;
    let q = m + s.beta * q;
    let ap = w + s.beta * ap;
    let p = u + s.beta * p;
    let r = r - s.alpha * ap;
    let u = u - s.alpha * q;
    let w = w - s.alpha * z;
    ([x + s.x_alpha * p, r, u, w, d * w, p, ap, q, z], [term(weight * r, weight * r), term(r, u), term(w, u)])
}

#[helper]
fn next_direction<T: Scalar>(s: Factors<T>, [u]: [T; 1], [p]: [T; 1]) -> ([T; 1], [f64; 0]) {
    ([u + s.beta * p], [])
}

#[helper]
fn begin_pipeline(s: &mut State, [_rr, ru, wu]: [f64; 3]) {
    s.rho = ru;
    s.sign = wu / wu.abs();
    s.alpha = ru / wu;
    s.x_alpha = s.alpha * s.scale;
    if ru == 0.0 {
        s.status = INDEFINITE_PRECONDITIONER;
    } else if wu == 0.0 {
        s.status = INDEFINITE_MATRIX;
    } else if !s.alpha.is_finite() {
        s.status = NOT_FINITE;
    }
}

#[helper]
fn advance_pipeline(s: &mut State, [rr, ru, wu]: [f64; 3]) {
    end_iteration(s, rr.sqrt());
    s.beta = ru / s.rho;
    let pap = wu - s.beta * ru / s.alpha;
    if s.status == RUNNING && (s.beta <= 0.0 || pap * s.sign <= 0.0) {
        s.status = DRIFTED;
    } else {
        s.rho = ru;
        s.alpha = ru / pap;
        s.x_alpha = s.alpha * s.scale;
    }
}

#[helper]
fn blame_preconditioner(s: &mut State, [_rr, ru]: [f64; 2]) {
    if ru / s.rho <= 0.0 {
        s.status = INDEFINITE_PRECONDITIONER;
    }
}

#[helper]
fn blame_matrix(s: &mut State, [_pp, pap]: [f64; 2]) {
    if pap * s.sign <= 0.0 {
        s.status = INDEFINITE_MATRIX;
    }
}

kernels! {
    sweeps: count_signs<1, 0, 2>, update_all<3, 9, 3>, next_direction<1, 1, 0>;
    steps: check_signs<2>, begin_pipeline<3>, advance_pipeline<3>, blame_preconditioner<2>, blame_matrix<2>;
}

pub(super) struct PipelinedCg<'a, T: Scalar> {
    k: &'a Kernels<T>,
    vectors: [Buffer<T>; 7],
}

impl<'a, T: Scalar> PipelinedCg<'a, T> {
    pub(super) fn new(k: &'a Kernels<T>, device: &Device, len: usize) -> Result<Self> {
        let new = || device.alloc(len);
        Ok(Self { k, vectors: [new()?, new()?, new()?, new()?, new()?, new()?, new()?] })
    }

    fn update(
        &mut self,
        step: &Step<impl StepBody<3>, 3>,
        e: &mut Engine<'_, T>,
        Vectors { x, r, t, d }: &mut Vectors<'_, T>,
    ) -> Result<()> {
        let [u, w, m, p, s, q, z] = &mut self.vectors;
        pass!(e, self.k.update_all; t, d, weights!(e) => x, r, u, w, m, p, s, q, z);
        e.step_after(step, |e| {
            e.precondition_if_general(w, m)?;
            e.product(m, t)
        })
    }
}

impl<T: Scalar> Iteration<T> for PipelinedCg<'_, T> {
    fn start(&mut self, e: &mut Engine<'_, T>, v: &mut Vectors<'_, T>) -> Result<()> {
        let k = self.k;
        let [u, w, ..] = &mut self.vectors;
        pass!(e, k.count_signs; &v.d =>);
        e.step(&k.check_signs)?;
        e.precondition(&v.d, &v.r, u)?;
        e.product(u, w)?;
        // With α and β zero, this only sums.
        self.update(&k.begin_pipeline, e, v)
    }

    fn iterate(&mut self, e: &mut Engine<'_, T>, v: &mut Vectors<'_, T>) -> Result<()> {
        self.update(&self.k.advance_pipeline, e, v)
    }

    /// A wrong sign in the recurrences may be rounding, so this computes both forms afresh.
    fn finish(
        &mut self,
        end: &State,
        e: &mut Engine<'_, T>,
        Vectors { r, t, d, .. }: &mut Vectors<'_, T>,
    ) -> Result<()> {
        let k = self.k;
        let [u, _, _, p, ..] = &mut self.vectors;
        if end.status == DRIFTED {
            e.precondition(d, r, u)?;
            e.dots(r, u)?;
            e.step(&k.blame_preconditioner)?;
            pass!(e, k.next_direction; u => p);
            e.product(p, t)?;
            e.dots(p, t)?;
            e.step(&k.blame_matrix)?;
        }
        Ok(())
    }
}
