//! Restarted GMRES, preconditioned from the right, with classical Gram-Schmidt applied twice and Givens rotations.
//!
//! Every iteration is the same work, since the kernels read from the state how far the basis has got. `r` holds its newest vector.
//! With m for the most terms, the small array has, each m + 1 long: the first and the second pass's projections after a squared
//! norm, the rotated right-hand side, the cosines, the sines, and then each column of the triangle.
//!
//! Flexible GMRES also keeps each vector as it was preconditioned, and corrects x by a combination of those.

use wakeline_core::comm::ReduceOp;
use wakeline_core::lang::{Item, helper, kernel};
use wakeline_core::{Buffer, Device, Kernel, Result};

use super::basis::{Basis, BasisKernels, Expansion, keep_newest};
use super::engine::{Engine, Iteration, Vectors, pass};
use crate::Scalar;
use crate::fused::*;

#[helper]
fn correct<T: Scalar>(s: Factors<T>, [t]: [T; 1], [x]: [T; 1]) -> ([T; 1], [f64; 0]) {
    ([x + s.scale * t], [])
}

kernels! { sweeps: correct<1, 1, 0>; }

#[kernel]
fn open_cycle(_: Item, #[each] s: &mut State, len: usize, #[chunk(len)] a: &mut [f64]) {
    if s.status != RUNNING {
        return;
    }
    let stride = s.max_terms as usize + 1;
    let norm = a[0].sqrt();
    a[2 * stride] = norm;
    s.beta = 1.0 / norm;
    s.terms = 0;
    if !norm.is_finite() {
        s.status = NOT_FINITE;
    } else if norm <= s.target {
        s.status = SMALL;
    } else if s.first_norm > 0.0 && norm > 0.99999999 * s.first_norm {
        s.status = STAGNATED;
    }
    s.first_norm = norm;
}

/// The new vector's norm follows from Pythagoras, which is accurate after one pass has been taken off. `alpha` keeps the largest
/// entry so far, beside which a diagonal may be mere rounding.
#[kernel]
fn add_column(_: Item, #[each] s: &mut State, len: usize, #[chunk(len)] a: &mut [f64]) {
    if s.status != RUNNING {
        return;
    }
    let stride = s.max_terms as usize + 1;
    let j = s.terms as usize;
    let column = (5 + j) * stride;
    for i in 0..=j {
        a[stride] -= a[stride + 1 + i] * a[stride + 1 + i];
        a[column + i] = a[1 + i] + a[stride + 1 + i];
        s.alpha = s.alpha.max(a[column + i].abs());
    }
    if a[stride] < 0.0 {
        a[stride] = 0.0;
    }
    let below = a[stride].sqrt();
    for i in 0..j {
        let upper = a[column + i];
        let lower = a[column + i + 1];
        a[column + i] = a[3 * stride + i] * upper + a[4 * stride + i] * lower;
        a[column + i + 1] = a[3 * stride + i] * lower - a[4 * stride + i] * upper;
    }
    let diagonal = a[column + j].hypot(below);
    if !diagonal.is_finite() {
        s.status = NOT_FINITE;
    } else if diagonal <= 1e-14 * s.alpha {
        s.status = BREAKDOWN;
    } else {
        a[3 * stride + j] = a[column + j] / diagonal;
        a[4 * stride + j] = below / diagonal;
        a[column + j] = diagonal;
        a[2 * stride + j + 1] = -a[4 * stride + j] * a[2 * stride + j];
        a[2 * stride + j] *= a[3 * stride + j];
        s.beta = 1.0 / below;
        s.terms += 1;
        end_iteration(s, a[2 * stride + j + 1].abs());
    }
}

/// Leaves the solution where the first pass's projections go. If that is so large that its rounding would undo the gain, as on a
/// singular matrix, it takes fewer terms.
#[kernel]
fn solve_triangle(_: Item, #[each] s: &mut State, len: usize, #[chunk(len)] a: &mut [f64]) {
    if s.status != RUNNING {
        return;
    }
    let stride = s.max_terms as usize + 1;
    let mut j = s.terms as usize;
    while j > 0 {
        j -= 1;
        a[1 + j] = a[2 * stride + j];
        for i in j + 1..s.terms as usize {
            a[1 + j] -= a[(5 + i) * stride + j] * a[1 + i];
        }
        a[1 + j] /= a[(5 + j) * stride + j];
        if a[1 + j].abs() * s.alpha > 1e14 * s.first_norm {
            s.terms = s.terms * 3 / 4;
            j = s.terms as usize;
        }
    }
}

pub(super) struct CycleKernels<T: Scalar> {
    sweeps: Kernels<T>,
    basis: BasisKernels<T>,
    open_cycle: open_cycle,
    add_column: add_column,
    solve_triangle: solve_triangle,
    /// `None` unless the method is flexible.
    keep_newest: Option<keep_newest<T>>,
}

impl<T: Scalar> CycleKernels<T> {
    pub(super) async fn load(device: &Device, is_flexible: bool) -> Result<Self> {
        Ok(Self {
            sweeps: Kernels::load(device).await?,
            basis: BasisKernels::load(device).await?,
            open_cycle: open_cycle::load(device).await?,
            add_column: add_column::load(device).await?,
            solve_triangle: solve_triangle::load(device).await?,
            keep_newest: if is_flexible { Some(keep_newest::load(device).await?) } else { None },
        })
    }

    pub(super) fn definitions() -> Result<Vec<Kernel>> {
        let steps = vec![
            open_cycle::definition()?,
            add_column::definition()?,
            solve_triangle::definition()?,
            keep_newest::<T>::definition()?,
        ];
        Ok([steps, Kernels::<T>::definitions()?, BasisKernels::<T>::definitions()?].concat())
    }
}

pub(super) struct Gmres<'a, T: Scalar> {
    k: &'a CycleKernels<T>,
    basis: Basis<T>,
    /// `None` unless the method is flexible.
    preconditioned: Option<Basis<T>>,
    small: Buffer<f64>,
    stride: usize,
}

impl<'a, T: Scalar> Gmres<'a, T> {
    /// The state's most terms must be `restart`.
    pub(super) fn new(k: &'a CycleKernels<T>, device: &Device, len: usize, restart: usize) -> Result<Self> {
        let stride = restart + 1;
        let new_basis = || Basis::new(k.basis.clone(), device, len, restart);
        let preconditioned = k.keep_newest.is_some().then(new_basis).transpose()?;
        Ok(Self {
            k,
            basis: new_basis()?,
            preconditioned,
            small: device.alloc((5 + restart) * stride)?,
            stride,
        })
    }

    fn project(&mut self, e: &mut Engine<'_, T>, pass: usize, r: &Buffer<T>) -> Result<()> {
        let totals = self.small.slice_mut(pass * self.stride..(pass + 1) * self.stride)?;
        e.reducer
            .total(e.queue, ReduceOp::Sum, self.basis.project(e.queue, &e.sweeper.state, r)?, totals)
            .map(drop)
    }

    fn expand(
        &mut self,
        e: &mut Engine<'_, T>,
        expansion: Expansion,
        pass: usize,
        r: &mut Buffer<T>,
    ) -> Result<()> {
        let factors = self.small.slice(pass * self.stride + 1..(pass + 1) * self.stride)?;
        self.basis.expand(e.queue, &e.sweeper.state, expansion, factors, r)
    }

    fn close_cycle(
        &mut self,
        e: &mut Engine<'_, T>,
        Vectors { x, r, t, d }: &mut Vectors<'_, T>,
    ) -> Result<()> {
        self.k.solve_triangle.launch(e.queue, &mut e.sweeper.state, self.small.len(), &mut self.small)?;
        if let Some(preconditioned) = &mut self.preconditioned {
            let factors = self.small.slice(1..self.stride)?;
            preconditioned.expand(e.queue, &e.sweeper.state, Expansion::Combine, factors, t)?;
        } else {
            self.expand(e, Expansion::Combine, 0, r)?;
            e.precondition(d, r, t)?;
        }
        pass!(e, self.k.sweeps.correct; t => x);
        Ok(())
    }
}

impl<T: Scalar> Iteration<T> for Gmres<'_, T> {
    fn start(&mut self, e: &mut Engine<'_, T>, Vectors { r, .. }: &mut Vectors<'_, T>) -> Result<()> {
        e.dots(r, r)?;
        e.reducer.total(
            e.queue,
            ReduceOp::Sum,
            e.sweeper.partials.slice(..e.sweeper.groups)?,
            self.small.slice_mut(..1)?,
        )?;
        self.k.open_cycle.launch(e.queue, &mut e.sweeper.state, self.small.len(), &mut self.small)?;
        self.expand(e, Expansion::Append, 1, r)
    }

    fn iterate(&mut self, e: &mut Engine<'_, T>, Vectors { r, t, d, .. }: &mut Vectors<'_, T>) -> Result<()> {
        e.precondition(d, r, t)?;
        if let Some((keep, preconditioned)) = self.k.keep_newest.as_ref().zip(self.preconditioned.as_mut()) {
            keep.launch(e.queue, &e.sweeper.state, &*t, &mut preconditioned.vectors)?;
        }
        e.scaled_product(t, r)?;
        self.project(e, 0, r)?;
        self.expand(e, Expansion::Subtract, 0, r)?;
        self.project(e, 1, r)?;
        self.k.add_column.launch(e.queue, &mut e.sweeper.state, self.small.len(), &mut self.small)?;
        self.expand(e, Expansion::Append, 1, r)
    }

    fn period(&self) -> Option<u64> {
        Some(self.stride as u64 - 1)
    }

    fn renew(&mut self, e: &mut Engine<'_, T>, v: &mut Vectors<'_, T>) -> Result<()> {
        self.close_cycle(e, v)?;
        e.a.apply(e.queue, (&v.x).into(), (&mut v.t).into())?;
        e.take_methods_residual(v)?;
        self.start(e, v)
    }

    fn finish(&mut self, end: &State, e: &mut Engine<'_, T>, v: &mut Vectors<'_, T>) -> Result<()> {
        if end.terms > 0 { self.close_cycle(e, v) } else { Ok(()) }
    }
}
