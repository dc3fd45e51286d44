//! Fourier transforms, and their frequencies.

use wakeline_core::{Result, ensure};

use super::creation::made_on;
use super::{Pad, axis_in, cast, concatenate, conj, less, marked, pad, real, roll, select};
use crate::array::Shown;
use crate::dtype::Rules;
use crate::expr::{ExprStep, view_along, with};
use crate::{Devices, Expr};

fn transform(x: Expr, axes: &[isize], is_inverse: bool) -> Expr {
    with([x], |[x]| {
        let dtype = if x.dtype.is_exact() { crate::DType::C128 } else { x.dtype.complex() };
        let mut result = cast(Expr::of(Ok(x.clone())), dtype).0?;
        let mut count = 1.0;
        let mut axes = axes.iter().map(|&axis| axis_in(&x.shape, axis)).collect::<Result<Vec<_>>>()?;
        axes.sort_unstable();
        for &axis in &axes {
            ensure!(
                x.shape[axis] > 0,
                "axis {axis} of an array of shape {} has nothing to transform",
                Shown(&x.shape)
            );
            count *= x.shape[axis] as f64;
        }
        for run in axes.chunk_by(|axis, next| axis + 1 == *next) {
            result = Expr::step(
                ExprStep::Fft { axes: run[0]..run[0] + run.len(), is_inverse },
                &[&result],
                &x.shape,
                dtype,
            )
            .0?;
        }
        Ok(if is_inverse { Expr::of(Ok(result)) * count.recip() } else { Expr::of(Ok(result)) })
    })
}

/// The discrete Fourier transform along each of some axes, of any lengths. It is not scaled. `float32` gives `complex64`.
///
/// Along the first axis, the shards swap their rows for slabs of columns and back. Along the others nothing moves.
pub fn fftn(x: impl Into<Expr>, axes: &[isize]) -> Expr {
    transform(x.into(), axes, false)
}

/// The inverse of [`fftn`], which divides by the lengths.
pub fn ifftn(x: impl Into<Expr>, axes: &[isize]) -> Expr {
    transform(x.into(), axes, true)
}

/// [`fftn`] along the last axis.
pub fn fft(x: impl Into<Expr>) -> Expr {
    fftn(x, &[-1])
}

/// [`ifftn`] along the last axis.
pub fn ifft(x: impl Into<Expr>) -> Expr {
    ifftn(x, &[-1])
}

/// [`fftn`] along the last two axes.
pub fn fft2(x: impl Into<Expr>) -> Expr {
    fftn(x, &[-2, -1])
}

/// [`ifftn`] along the last two axes.
pub fn ifft2(x: impl Into<Expr>) -> Expr {
    ifftn(x, &[-2, -1])
}

/// The first `len` elements along an axis, with zeros after those that it has.
pub(crate) fn resized(x: Expr, len: usize, axis: isize) -> Expr {
    with([x], |[x]| {
        let axis = axis_in(&x.shape, axis)?;
        if len <= x.shape[axis] {
            return view_along(&x, axis, 0, 1, len);
        }
        let mut widths = vec![[0; 2]; x.shape.len()];
        widths[axis][1] = len - x.shape[axis];
        Ok(pad(&x, &widths, Pad::Constant(0.into())))
    })
}

/// [`fftn`] of real numbers. Along the last of `axes` it keeps only the frequencies from 0 up, since the others mirror them.
pub fn rfftn(x: impl Into<Expr>, axes: &[isize]) -> Expr {
    with([x.into()], |[x]| {
        ensure!(!x.dtype.is_complex(), "a real transform cannot take {}", x.dtype);
        let Some((&last, others)) = axes.split_last() else { return Ok(fftn(&x, axes)) };
        let half = resized(fftn(&x, &[last]), x.shape[axis_in(&x.shape, last)?] / 2 + 1, last);
        Ok(fftn(half, others))
    })
}

/// The inverse of [`rfftn`]. `len` is the result's along the last of `axes`, where 2k and 2k + 1 both have k + 1 frequencies.
pub fn irfftn(x: impl Into<Expr>, len: usize, axes: &[isize]) -> Expr {
    with([x.into()], |[x]| {
        ensure!(len > 0, "a real transform needs a length of at least 1");
        let Some((&last, others)) = axes.split_last() else { return Ok(real(ifftn(&x, axes))) };
        let half = resized(ifftn(&x, others), len / 2 + 1, last).0?;
        let mirrored = (len - 1) / 2;
        let negative = conj(view_along(&half, axis_in(&x.shape, last)?, mirrored, -1, mirrored)?);
        Ok(real(ifftn(concatenate([Expr::from(&half), negative], last), &[last])))
    })
}

/// [`rfftn`] along the last axis.
pub fn rfft(x: impl Into<Expr>) -> Expr {
    rfftn(x, &[-1])
}

/// [`irfftn`] along the last axis.
pub fn irfft(x: impl Into<Expr>, len: usize) -> Expr {
    irfftn(x, len, &[-1])
}

fn shifted(x: Expr, axes: &[isize], direction: isize) -> Expr {
    with([x], |[x]| {
        let chosen =
            (0..).zip(&x.shape).zip(marked(&x.shape, Some(axes))?).filter(|(_, is_chosen)| *is_chosen);
        Ok(chosen.fold(Expr::from(&x), |x, ((axis, &len), _)| roll(x, direction * (len / 2) as isize, axis)))
    })
}

/// Moves frequency 0 to the middle of some axes.
pub fn fftshift(x: impl Into<Expr>, axes: &[isize]) -> Expr {
    shifted(x.into(), axes, 1)
}

/// The inverse of [`fftshift`].
pub fn ifftshift(x: impl Into<Expr>, axes: &[isize]) -> Expr {
    shifted(x.into(), axes, -1)
}

/// The first `count` multiples of the lowest frequency, of which those from `wrap` on are negative.
fn frequencies(devices: &Devices, len: usize, spacing: f64, [count, wrap]: [usize; 2]) -> Expr {
    made_on(devices, || {
        ensure!(len > 0 && spacing != 0.0, "frequencies need a length and a spacing that are not 0");
        let multiples = Expr::positions(devices, &[count]);
        Ok(select(less(&multiples, wrap as i64), &multiples, &multiples - len as i64)
            * (1.0 / (len as f64 * spacing)))
    })
}

/// The frequency of each element of the [`fft`] of `len` samples that are `spacing` apart.
pub fn fftfreq(devices: &Devices, len: usize, spacing: f64) -> Expr {
    frequencies(devices, len, spacing, [len, len.div_ceil(2)])
}

/// The same for [`rfft`].
pub fn rfftfreq(devices: &Devices, len: usize, spacing: f64) -> Expr {
    frequencies(devices, len, spacing, [len / 2 + 1; 2])
}
