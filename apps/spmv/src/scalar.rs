//! The types of a matrix's values.

use std::fmt::Debug;
use std::ops::{Add, AddAssign, Mul};

use wakeline_core::{Device, Element, Error, Kernel, Result};
use wakeline_formats::NpyElement;

/// `f32` or `f64`.
pub trait Scalar:
    Element
    + NpyElement
    + Debug
    + PartialEq
    + Add<Output = Self>
    + Mul<Output = Self>
    + AddAssign
    + Into<f64>
    + Sealed
{
    /// The type's name, in Rust and in kernels.
    const NAME: &str;
    /// Zero.
    const ZERO: Self;
    /// One.
    const ONE: Self;

    /// The nearest value.
    fn from_f64(value: f64) -> Self;
}

mod sealed {
    /// Keeps [`super::Scalar`] to the types that the kernels know.
    pub trait Sealed {}
}
use sealed::Sealed;

macro_rules! scalar {
    ($float:ident) => {
        impl Sealed for $float {}
        impl Scalar for $float {
            const NAME: &str = stringify!($float);
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;

            fn from_f64(value: f64) -> Self {
                value as Self
            }
        }
    };
}
scalar!(f32);
scalar!(f64);

/// Makes `real` mean `T` in the kernel's sources.
pub(crate) fn typed<T: Scalar>(kernel: Kernel) -> Kernel {
    kernel.define("real", T::NAME)
}

pub(crate) fn check_supported<T: Scalar>(device: &Device) -> Result<()> {
    if T::NAME == "f64" && !device.info().capabilities.fp64 {
        return Err(Error::Unsupported(format!("{} cannot compute in f64: use f32", device.info().name)));
    }
    Ok(())
}
