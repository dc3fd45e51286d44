//! Conjugate gradients. With a diagonal preconditioner, an iteration moves 12 vectors beside its product.

use wakeline_core::lang::helper;
use wakeline_core::{Buffer, Device, Result};

use super::engine::{Engine, Iteration, Vectors, pass, weights};
use crate::Scalar;
use crate::fused::*;
use crate::scalar::term;

#[helper]
pub(super) fn count_signs<T: Scalar>(_: Factors<T>, [d]: [T; 1], _: [T; 0]) -> ([T; 0], [f64; 2]) {
    ([], if d < T::ZERO { [1.0, 0.0] } else { [0.0, 1.0] })
}

#[helper]
fn update_residual<T: Scalar>(s: Factors<T>, [q, d, weight]: [T; 3], [r]: [T; 1]) -> ([T; 1], [f64; 2]) {
    let r = r - s.alpha * q;
    ([r], [term(weight * r, weight * r), term(r, d * r)])
}

#[helper]
fn measure_residual<T: Scalar>(_: Factors<T>, [r, z, weight]: [T; 3], _: [T; 0]) -> ([T; 0], [f64; 2]) {
    ([], [term(weight * r, weight * r), term(r, z)])
}

/// `x` waits for this sweep, which reads `p` anyway.
#[helper]
fn update_direction<T: Scalar>(s: Factors<T>, [z, d]: [T; 2], [x, p]: [T; 2]) -> ([T; 2], [f64; 0]) {
    ([x + s.x_alpha * p, d * z + s.beta * p], [])
}

#[helper]
pub(super) fn check_signs(s: &mut State, [negative, positive]: [f64; 2]) {
    if negative > 0.0 && positive > 0.0 {
        s.status = INDEFINITE_PRECONDITIONER;
    }
}

#[helper]
fn begin_cg(s: &mut State, [_rr, rz]: [f64; 2]) {
    s.rho = rz;
    if rz == 0.0 {
        s.status = INDEFINITE_PRECONDITIONER;
    }
}

#[helper]
fn find_alpha(s: &mut State, [_pp, pq]: [f64; 2]) {
    // ρ is zero only before the method has begun.
    if s.rho == 0.0 {
        return;
    }
    if s.sign == 0.0 {
        s.sign = pq / pq.abs();
    }
    s.x_alpha = 0.0;
    if !pq.is_finite() {
        s.status = NOT_FINITE;
    } else if pq * s.sign > 0.0 {
        s.alpha = s.rho / pq;
        s.x_alpha = s.alpha * s.scale;
    } else {
        s.status = INDEFINITE_MATRIX;
    }
}

#[helper]
fn find_beta(s: &mut State, [rr, rz]: [f64; 2]) {
    if s.rho == 0.0 {
        begin_cg(s, [rr, rz]);
        return;
    }
    end_iteration(s, rr.sqrt());
    s.beta = rz / s.rho;
    s.rho = rz;
    if s.status == RUNNING && s.beta <= 0.0 {
        s.status = INDEFINITE_PRECONDITIONER;
    }
}

kernels! {
    sweeps: count_signs<1, 0, 2>, update_residual<3, 1, 2>, measure_residual<3, 0, 2>, update_direction<2, 2, 0>;
    steps: check_signs<2>, begin_cg<2>, find_alpha<2>, find_beta<2>;
}

pub(super) struct Cg<'a, T: Scalar> {
    k: &'a Kernels<T>,
    p: Buffer<T>,
}

impl<'a, T: Scalar> Cg<'a, T> {
    pub(super) fn new(k: &'a Kernels<T>, device: &Device, len: usize) -> Result<Self> {
        Ok(Self { k, p: device.alloc(len)? })
    }
}

impl<T: Scalar> Iteration<T> for Cg<'_, T> {
    /// With p, α and β zero, an iteration leaves p = Mr. That wastes a product, and spares the host the preconditioner's messages.
    fn starts_by_iterating(&self, e: &Engine<'_, T>) -> bool {
        e.m.is_some() && e.reducer.comm.size() > 1
    }

    fn start(&mut self, e: &mut Engine<'_, T>, Vectors { r, d, .. }: &mut Vectors<'_, T>) -> Result<()> {
        if self.starts_by_iterating(e) {
            return e.queue.zero(&mut self.p).map(drop);
        }
        let Self { k, p } = self;
        pass!(e, k.count_signs; d =>);
        e.step(&k.check_signs)?;
        e.precondition(d, r, p)?;
        e.dots(r, p)?;
        e.step(&k.begin_cg)
    }

    fn iterate(&mut self, e: &mut Engine<'_, T>, Vectors { x, r, t, d }: &mut Vectors<'_, T>) -> Result<()> {
        let Self { k, p } = self;
        e.product(p, t)?;
        e.dots(p, t)?;
        e.step(&k.find_alpha)?;
        pass!(e, k.update_residual; t, d, weights!(e) => r);
        let z = if e.precondition_if_general(r, t)? {
            pass!(e, k.measure_residual; r, t, weights!(e) =>);
            t
        } else {
            r
        };
        e.step(&k.find_beta)?;
        pass!(e, k.update_direction; z, d => x, p);
        Ok(())
    }

    fn finish(
        &mut self,
        end: &State,
        e: &mut Engine<'_, T>,
        Vectors { x, r, d, .. }: &mut Vectors<'_, T>,
    ) -> Result<()> {
        if end.x_alpha != 0.0 && ![RUNNING, NOT_FINITE].contains(&end.status) {
            pass!(e, self.k.update_direction; r, d => x, &mut self.p);
        }
        Ok(())
    }
}
