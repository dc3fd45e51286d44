//! What a shader can be trusted to compute.

use wakeline_core::Result;
use wakeline_core::ir::{AtomicOp, Op, Scalar};
use wakeline_emulation::{Hardware, Mask, Subnormals};
use wgpu::{AdapterInfo, Features};

/// WGSL defines the result of little more than sums and products of floats. Quotients and roots may be off by several units, its functions
/// by far more, and a comparison need not see a NaN. Routines stand in for all those.
pub(crate) struct Arithmetic {
    pub(crate) features: Features,
    /// Whether `fma` rounds once, which only a test on the device can tell.
    pub(crate) fuses: bool,
    pub(crate) subnormals: Subnormals,
}

/// Vulkan and Metal let a GPU flush subnormal numbers, and wgpu has no way to forbid it.
pub(crate) fn subnormals_of(adapter: &AdapterInfo) -> Result<Subnormals> {
    Ok(Mask::from_environment()?.subnormals(crate::llvmpipe::is_driver_of(adapter)))
}

impl Hardware for Arithmetic {
    fn has_f64(&self) -> bool {
        self.features.contains(Features::SHADER_F64 | Features::SHADER_INT64)
    }

    fn has_int64(&self) -> bool {
        self.features.contains(Features::SHADER_INT64)
    }

    fn has_int64_atomics(&self) -> bool {
        self.features.contains(Features::SHADER_INT64_ATOMIC_ALL_OPS)
    }

    fn subnormals(&self) -> Subnormals {
        self.subnormals
    }

    fn has_op(&self, op: Op, _: Scalar) -> bool {
        matches!(op, Op::Add | Op::Sub | Op::Mul) || op == Op::MulAdd && self.fuses
    }

    fn has_cast(&self, from: Scalar, to: Scalar) -> bool {
        to.is_float() && !to.is_half() && !from.is_half()
    }

    fn has_atomic(&self, op: AtomicOp, element: Scalar) -> bool {
        !element.is_float() && (op == AtomicOp::Add || !element.is_signed())
    }
}
