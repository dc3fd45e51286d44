//! Rows in the host's memory.

use half::f16;
use wakeline_core::{Element, Result, ensure};
use wakeline_formats::ValueType;

use super::Source;

/// A type that rows can hold: `f32`, `f64`, `f16`, `u8` or `i8`.
pub trait Value: Element + sealed::Typed {}

mod sealed {
    /// Keeps [`super::Value`] to the types that the kernels know.
    pub trait Typed {
        /// Which it is.
        const TYPE: super::ValueType;
    }
}

macro_rules! values {
    ($($value:ty: $type:ident),*) => {$(
        impl Value for $value {}
        impl sealed::Typed for $value {
            const TYPE: ValueType = ValueType::$type;
        }
    )*};
}
values!(f16: F16, f32: F32, f64: F64, u8: U8, i8: I8);

/// Fills its first argument from an offset in bytes.
type Copier = Box<dyn Fn(&mut [u8], usize) + Send + Sync>;

pub(super) struct InMemory {
    rows: u64,
    dims: usize,
    value_type: ValueType,
    copy: Copier,
}

impl InMemory {
    pub(super) fn new<T: Value>(
        len: usize,
        dims: usize,
        copy: impl Fn(&mut [u8], usize) + Send + Sync + 'static,
    ) -> Result<Self> {
        ensure!(dims > 0 && len.is_multiple_of(dims), "{len} values do not make whole rows of {dims}");
        Ok(Self { rows: (len / dims) as u64, dims, value_type: T::TYPE, copy: Box::new(copy) })
    }
}

impl Source for InMemory {
    fn rows(&self) -> u64 {
        self.rows
    }

    fn dims(&self) -> usize {
        self.dims
    }

    fn value_type(&self) -> ValueType {
        self.value_type
    }

    fn read(&self, first_row: u64, bytes: &mut [u8]) -> Result<()> {
        (self.copy)(bytes, first_row as usize * self.dims * self.value_type.size());
        Ok(())
    }
}
