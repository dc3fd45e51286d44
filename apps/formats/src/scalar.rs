//! Real and complex values, for readers that serve both.

use bytemuck::Pod;

use crate::encoding::Encoding;

/// The refusal of a complex matrix by a reader of real values.
pub(crate) const REAL_NEEDED: &str = "the matrix is complex, but real values are needed";

/// An `f64`, or a real and an imaginary part.
pub(crate) trait Scalar: Pod + Send + Sync {
    const IS_COMPLEX: bool;

    /// A real type drops the imaginary part.
    fn from_parts(parts: [f64; 2]) -> Self;

    fn parts(self) -> [f64; 2];

    /// Appends the whole elements in `bytes`, which it overwrites. Only a complex type takes complex elements.
    fn decode(encoding: &Encoding, bytes: &mut Vec<u8>, values: &mut Vec<Self>);

    fn modulus(self) -> f64;

    fn plus(self, other: Self) -> Self {
        Self::from_parts([0, 1].map(|part| self.parts()[part] + other.parts()[part]))
    }

    fn minus(self, other: Self) -> Self {
        Self::from_parts([0, 1].map(|part| self.parts()[part] - other.parts()[part]))
    }
}

impl Scalar for f64 {
    const IS_COMPLEX: bool = false;

    #[inline]
    fn from_parts([real, _]: [f64; 2]) -> Self {
        real
    }

    #[inline]
    fn parts(self) -> [f64; 2] {
        [self, 0.0]
    }

    fn decode(encoding: &Encoding, bytes: &mut Vec<u8>, values: &mut Vec<Self>) {
        encoding.widen(bytes, values);
    }

    fn modulus(self) -> f64 {
        self.abs()
    }
}

impl Scalar for [f64; 2] {
    const IS_COMPLEX: bool = true;

    #[inline]
    fn from_parts(parts: [f64; 2]) -> Self {
        parts
    }

    #[inline]
    fn parts(self) -> [f64; 2] {
        self
    }

    fn decode(encoding: &Encoding, bytes: &mut Vec<u8>, values: &mut Vec<Self>) {
        let mut numbers = Vec::new();
        encoding.widen(bytes, &mut numbers);
        if encoding.is_complex() {
            values.extend_from_slice(numbers.as_chunks().0);
        } else {
            values.extend(numbers.into_iter().map(f64::parts));
        }
    }

    fn modulus(self) -> f64 {
        self[0].hypot(self[1])
    }
}
