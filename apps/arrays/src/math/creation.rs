//! Arrays that follow from a few numbers. They take no memory until they are evaluated, and do not depend on the shards.

use wakeline_core::{Error, Result, ensure};

use super::{cast, equal, greater_equal, less_equal, select};
use crate::algorithms::{Distribution, Elementwise};
use crate::array::{Shape, Shown};
use crate::expr::{ExprStep, Node, NodeKind, Scalar, no_devices, with};
use crate::{DType, Devices, Expr};

/// Passes on an expression or a mistake that was made on these devices.
pub(super) fn made_on(devices: &Devices, make: impl FnOnce() -> Result<Expr>) -> Expr {
    Expr::of(make().and_then(|made| made.0)).made_on(Some(devices))
}

/// An array of zeros.
pub fn zeros(devices: &Devices, shape: &[usize], dtype: DType) -> Expr {
    Expr::full(devices, shape, cast(0, dtype))
}

/// An array of ones.
pub fn ones(devices: &Devices, shape: &[usize], dtype: DType) -> Expr {
    Expr::full(devices, shape, cast(1, dtype))
}

/// A matrix with ones on its diagonal, and zeros elsewhere.
pub fn eye(devices: &Devices, shape: [usize; 2], dtype: DType) -> Expr {
    cast(equal(Expr::coordinates(devices, &shape, 0), Expr::coordinates(devices, &shape, 1)), dtype)
}

/// Zeros the entries of each matrix for which `keeps` is false of the column less the row, and `diagonal`.
fn triangle(x: Expr, diagonal: isize, keeps: fn(Expr, Expr) -> Expr) -> Expr {
    with([x], |[x]| {
        ensure!(x.shape.len() >= 2, "an array of shape {} has no matrices", Shown(&x.shape));
        let devices = x.devices.as_ref().ok_or_else(no_devices)?;
        let [row, column] =
            [0, 1].map(|axis| Expr::coordinates(devices, &x.shape[x.shape.len() - 2..], axis));
        Ok(select(keeps(column - row, (diagonal as i64).into()), &x, cast(0, x.dtype)))
    })
}

/// Each matrix with zeros above a diagonal, which counts up from the main one.
pub fn tril(x: impl Into<Expr>, diagonal: isize) -> Expr {
    triangle(x.into(), diagonal, less_equal)
}

/// Each matrix with zeros below a diagonal, which counts up from the main one.
pub fn triu(x: impl Into<Expr>, diagonal: isize) -> Expr {
    triangle(x.into(), diagonal, greater_equal)
}

/// From `start` in steps up to `stop`, which is left out. It is `int64` if all three are integers, and else `float64`.
pub fn arange(
    devices: &Devices,
    start: impl Into<Expr>,
    stop: impl Into<Expr>,
    step: impl Into<Expr>,
) -> Expr {
    let number = |bound: Expr| {
        let real = bound
            .0?
            .scalar()
            .filter(|value| value.to_complex().im == 0.0 && value.to_complex().re.is_finite());
        real.ok_or_else(|| Error::InvalidArgument("`arange` takes single finite real numbers".into()))
    };
    made_on(devices, || {
        let numbers = [number(start.into())?, number(stop.into())?, number(step.into())?];
        let [first, end, step] = numbers.map(|value| value.to_complex().re);
        ensure!(step != 0.0, "`arange` cannot have a step of 0");
        if let [Scalar::Integer(first), Scalar::Integer(end), Scalar::Integer(step)] = numbers {
            let narrow = |value: i128| {
                i64::try_from(value)
                    .map_err(|_| Error::InvalidArgument(format!("the number {value} does not fit int64")))
            };
            let [start, _, stride] = [narrow(first)?, narrow(end)?, narrow(step)?];
            let len = (((end - first) * step.signum()).max(0) as u128).div_ceil(step.unsigned_abs());
            let counting = Expr::positions(devices, &[len.try_into().unwrap_or(usize::MAX)]);
            return Ok(if [start, stride] == [0, 1] { counting } else { counting * stride + start });
        }
        // NumPy's step is the difference of the first two elements.
        Ok(Expr::positions(devices, &[((end - first) / step).ceil() as usize]) * ((first + step) - first)
            + first)
    })
}

/// `count` evenly spaced numbers in `float64`, from `start` to `stop`, which is the last.
pub fn linspace(devices: &Devices, start: f64, stop: f64, count: usize) -> Expr {
    let positions = Expr::positions(devices, &[count]);
    let intervals = count.max(2) - 1;
    let step = (stop - start) / intervals as f64;
    // The distance between the ends may be beyond the largest number.
    let values = if step.is_finite() {
        &positions * step + start
    } else {
        (&positions * ((stop / 2.0 - start / 2.0) / intervals as f64) + start / 2.0) * 2.0
    };
    select(equal(positions, intervals as i64), stop, values)
}

fn random(devices: &Devices, shape: &[usize], distribution: Distribution, dtype: DType, seed: u64) -> Expr {
    made_on(devices, || {
        let is_float = matches!(dtype, DType::F32 | DType::F64);
        ensure!(
            is_float || matches!(distribution, Distribution::Integers { .. }),
            "random floats are float32 or float64, and not {dtype}"
        );
        let kind = NodeKind::Step(ExprStep::Kernel(Elementwise::random(distribution, dtype, seed)));
        Ok(Expr::of(Node::new(kind, Default::default(), Shape::from_slice(shape), dtype, Some(devices))))
    })
}

/// Random numbers from 0 up to 1, in `float32` or `float64`. Each follows from the seed and its position in C order.
pub fn random_uniform(devices: &Devices, shape: &[usize], dtype: DType, seed: u64) -> Expr {
    random(devices, shape, Distribution::Uniform, dtype, seed)
}

/// The same from the normal distribution of mean 0 and variance 1. Their last bits depend on the backend.
pub fn random_normal(devices: &Devices, shape: &[usize], dtype: DType, seed: u64) -> Expr {
    random(devices, shape, Distribution::Normal, dtype, seed)
}

/// The same for `int64` within a range.
pub fn random_integers(devices: &Devices, shape: &[usize], range: std::ops::Range<i64>, seed: u64) -> Expr {
    made_on(devices, || {
        ensure!(!range.is_empty(), "there are no integers from {} up to {}", range.start, range.end);
        let distribution =
            Distribution::Integers { low: range.start, count: range.end.abs_diff(range.start) };
        Ok(random(devices, shape, distribution, DType::I64, seed))
    })
}
