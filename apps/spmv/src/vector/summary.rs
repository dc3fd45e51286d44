//! A vector in two numbers, for reports.

use wakeline_core::comm::Communicator;
use wakeline_core::{Buffer, Result};

use crate::Scalar;

/// The sum and the Euclidean norm of a vector.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct VectorSummary {
    /// The sum of the elements.
    pub sum: f64,
    /// The root of the sum of their squares, which need not itself be representable.
    pub norm2: f64,
}

/// Summarizes a distributed vector on the host, in `f64`. It is a collective, and every rank gets the same bits.
pub async fn summarize<T: Scalar>(comm: &Communicator, part: &Buffer<T>) -> Result<VectorSummary> {
    let part = part.device().queue()?.download(part)?.await?;
    let values = part.iter().map(|&value| value.into());
    let parts = comm.allgather_value([values.clone().sum(), norm2(values)]).await?;
    // Adding zero turns the −0 of an empty sum into 0.
    let sum = parts.iter().map(|part| part[0]).sum::<f64>() + 0.0;
    Ok(VectorSummary { sum, norm2: norm2(parts.iter().map(|part| part[1])) })
}

/// Scales by a power of two near the largest magnitude, so that no square overflows and no rounding is added.
fn norm2(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let largest = values.clone().map(f64::abs).fold(0.0, f64::max);
    let exponent_alone = f64::from_bits(largest.to_bits() & (0x7ff << 52));
    let scale = exponent_alone.clamp(f64::MIN_POSITIVE, f64::MAX);
    scale * values.fold(0.0, |sum, value| sum + (value / scale).powi(2)).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_norm_survives_extreme_magnitudes() {
        let norm = |values: &[f64]| norm2(values.iter().copied());
        for scale in [1.0, 2f64.powi(1000), 2f64.powi(-1000)] {
            assert_eq!(norm(&[3.0 * scale, -4.0 * scale]), 5.0 * scale);
        }
        assert_eq!([norm(&[]), norm(&[0.0]), norm(&[1.0, f64::INFINITY])], [0.0, 0.0, f64::INFINITY]);
        assert!(norm(&[f64::NAN, 1.0]).is_nan());
    }
}
