//! What a device can compute by itself.

use wakeline_core::ir::{AtomicOp, Op, Scalar};

/// What a device's arithmetic in `f32` does with subnormal numbers, which are those below 1.2 × 10⁻³⁸.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subnormals {
    /// It computes with them, as IEEE 754 has it.
    Kept,
    /// It may take one for zero, and may give zero for one. Programs then check each result, and mend those that this has changed.
    Flushed,
    /// It keeps them, but programs flush them before they check, as the [`Mask`](crate::Mask) asks for tests.
    Masked,
}

/// What a device can compute by itself. The defaults say that it has everything.
///
/// Every device must have the operations on integers of up to 32 bits, apart from [`Op::MulHigh`], and must cast among all the integers
/// that it has.
pub trait Hardware {
    /// If it has no `f64`, such values become their bits.
    fn has_f64(&self) -> bool {
        true
    }

    /// If it has no 64-bit integers, they and `f64` become structs of two `u32`.
    fn has_int64(&self) -> bool {
        true
    }

    /// Whether it has atomic operations on 64 bits. Nothing can stand in for them.
    fn has_int64_atomics(&self) -> bool {
        true
    }

    /// What it does with subnormal `f32`.
    fn subnormals(&self) -> Subnormals {
        Subnormals::Kept
    }

    /// Whether it does an operation on a float that it has, or [`Op::MulHigh`], as [`Op`] defines it.
    fn has_op(&self, _op: Op, _operand: Scalar) -> bool {
        true
    }

    /// The same for a cast from or to a float.
    fn has_cast(&self, _from: Scalar, _to: Scalar) -> bool {
        true
    }

    /// Whether it has an atomic addition, minimum or maximum. If not, that becomes a loop around compare-and-swap.
    fn has_atomic(&self, _op: AtomicOp, _element: Scalar) -> bool {
        true
    }
}
