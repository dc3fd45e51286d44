//! The types that rows are stored in and computed in, and conversions between them on the host.

use rayon::prelude::*;
use wakeline_core::Result;
use wakeline_core::lang::{Float, Number, f16};
use wakeline_formats::DType;
use wakeline_formats::host_memory::collected;

/// Converting fewer is not worth another thread.
const VALUES_A_THREAD: usize = 1 << 17;

/// A type that rows can hold. Other crates cannot name this trait, which keeps [`crate::Number`] to these types.
pub trait Stored: Number {
    /// Which it is.
    const TYPE: DType;
    /// The type to compute in.
    type Real: Float;
}

macro_rules! stored {
    ($($stored:ty: $type:ident, $real:ty;)*) => {$(
        impl crate::Number for $stored {}
        impl Stored for $stored {
            const TYPE: DType = DType::$type;
            type Real = $real;
        }
    )*};
}
stored!(f16: F16, f32; f32: F32, f32; f64: F64, f64; u8: U8, f32; i8: I8, f32;);

/// `with_stored!(dtype, |T| body)` evaluates the body with `T` as the [`Stored`] type of a [`DType`].
macro_rules! with_stored {
    ($dtype:expr, |$stored:ident| $body:expr) => {
        $crate::real::with_stored!($dtype, $stored, $body, F16: $crate::f16, F32: f32, F64: f64, U8: u8, I8: i8)
    };
    ($dtype:expr, $stored:ident, $body:expr, $($type:ident: $rust:ty),*) => {
        match $dtype {
            $($crate::DType::$type => {
                type $stored = $rust;
                $body
            })*
            other => unreachable!("points of {other:?} are refused"),
        }
    };
}
pub(crate) use with_stored;

/// The same for a type to compute in.
macro_rules! with_real {
    ($dtype:expr, |$real:ident| $body:expr) => {
        $crate::real::with_stored!($dtype, $real, $body, F32: f32, F64: f64)
    };
}
pub(crate) use with_real;

/// The type that rows of `T` are computed in.
pub(crate) type Real<T> = <T as Stored>::Real;

/// The same for a type that is known only at run time.
pub(crate) fn real_of(stored: DType) -> DType {
    with_stored!(stored, |T| Real::<T>::TYPE)
}

/// Converts as many values as `into` holds. The bytes need no alignment.
#[inline]
pub(crate) fn widen<R: Float>(stored: DType, bytes: &[u8], into: &mut [R]) {
    with_stored!(stored, |T| {
        for (value, &bytes) in into.iter_mut().zip(bytes.as_chunks().0) {
            *value = T::from_ne_bytes(bytes).cast();
        }
    });
}

/// `values` in a type to compute in.
pub(crate) fn narrowed<R: Float>(values: &[f64]) -> Result<Vec<R>> {
    Ok(collected(values.par_iter().with_min_len(VALUES_A_THREAD).map(|value| value.cast()))?)
}

/// The bytes of `values` in a type to compute in.
pub(crate) fn narrow(real: DType, values: &[f64]) -> Result<Vec<u8>> {
    let values = values.par_iter().with_min_len(VALUES_A_THREAD);
    Ok(with_real!(real, |R| collected(values.map(|value| value.cast::<R>().to_ne_bytes()))?.into_flattened()))
}

pub(crate) fn to_f64(stored: DType, bytes: &[u8]) -> Result<Vec<f64>> {
    with_stored!(stored, |T| {
        let values = bytes.as_chunks().0.par_iter().with_min_len(VALUES_A_THREAD);
        Ok(collected(values.map(|&bytes| T::from_ne_bytes(bytes).cast()))?)
    })
}
