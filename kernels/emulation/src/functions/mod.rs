//! The mathematical functions of `f32` and `f64`, from their arithmetic.
//!
//! Each reduces its argument to a small range, and sums as much of a Taylor series there as the type has digits for. None uses a fused
//! product, which would be slow where that is missing too.

pub(crate) mod circular;
pub(crate) mod exponential;
pub(crate) mod logarithm;
mod series;
mod sums;
