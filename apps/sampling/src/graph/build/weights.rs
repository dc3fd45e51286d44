//! Turns the weights of a block's rows into running totals of integers. It takes a weight as its bits, so a device needs no `f64`.

use futures::future::try_join5;
use wakeline_algorithms::{Max, SegmentedReduce, SegmentedScan, Sum};
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Result};

use crate::steps::Worker;

const FRACTION_BITS: u32 = 52;
/// The bits of a quotient that one division of words gives.
const STEP_BITS: u32 = 11;
const STEPS: u32 = 5;

/// A positive float as a significand with its top bit at [`FRACTION_BITS`], and a biased exponent.
#[helper]
fn unpack(bits: u64) -> (u64, i32) {
    let exponent = (bits >> FRACTION_BITS) as i32;
    let leading_bit = 1u64 << FRACTION_BITS;
    if exponent > 0 {
        return (leading_bit | (bits & (leading_bit - 1)), exponent);
    }
    let shift = bits.leading_zeros() - (63 - FRACTION_BITS);
    (bits << shift, 1 - shift as i32)
}

/// `(weight / largest * 2^scale) as u64` for the bits of two positive floats, rounded as `f64` would. The result is at most 2⁶¹.
#[helper]
fn scaled(weight: u64, largest: u64, scale: u32) -> u64 {
    let (dividend, weight_exponent) = unpack(weight);
    let (divisor, largest_exponent) = unpack(largest);
    let is_below = dividend < divisor;
    let mut remainder = (dividend << u32::from(is_below)) - divisor;
    let mut quotient = 1u64;
    for _ in 0..STEPS {
        let shifted = remainder << STEP_BITS;
        let digit = shifted / divisor;
        quotient = quotient << STEP_BITS | digit;
        remainder = shifted - digit * divisor;
    }
    // A quotient of two floats is never half-way between two others, so there is no tie to break.
    let spare_bits = STEPS * STEP_BITS - FRACTION_BITS;
    let rounded = (quotient + (1u64 << (spare_bits - 1))) >> spare_bits;
    let shift =
        weight_exponent - largest_exponent - i32::from(is_below) + scale as i32 - FRACTION_BITS as i32;
    if shift >= 0 { rounded << shift as u32 } else { rounded >> (-shift).min(63) as u32 }
}

/// Makes −0 into 0. Only a weight of zero gets the magnitude 0.
#[kernel]
pub(super) fn classify_weights(
    _: Item,
    #[each] weight: &mut u64,
    #[each] is_positive: &mut u32,
    #[each] magnitude: &mut u32,
) {
    let bits = *weight & (u64::MAX >> 1);
    *weight = bits;
    *is_positive = u32::from(bits > 0);
    *magnitude = ((bits >> 31) as u32).max(u32::from(bits > 0));
}

/// Scales a row's weights so that their total stays below 2⁶². The largest gets at least 30 bits, and none above zero gets less than 1.
#[kernel]
pub(super) fn scale_weights(
    _: Item,
    source_bits: u32,
    starts: &[u32],
    largest: &[u64],
    #[each] key: &u64,
    #[each] weight: &mut u64,
) {
    if *weight > 0 {
        let row = (*key >> source_bits) as usize;
        let len = starts[row + 1] - starts[row];
        *weight = scaled(*weight, largest[row], 30 + len.leading_zeros()).max(1);
    }
}

/// A block's part of the buffers of [`Rows`](crate::graph::Rows) that have these names.
pub(super) struct Weighed {
    pub(super) weights: Buffer<u64>,
    pub(super) positives: Buffer<u32>,
    pub(super) magnitudes: Buffer<u32>,
}

/// `weights` are in the order of the rows, which begin at `starts`. Each of `keys` has its row above this many bits.
pub(super) async fn running_totals(
    w: &Worker,
    mut weights: Buffer<u64>,
    (keys, source_bits): (&Buffer<u64>, u32),
    starts: &Buffer<u32>,
) -> Result<Weighed> {
    let device = w.device();
    let queue = w.queue();
    let loads = try_join5(
        classify_weights::load(device),
        scale_weights::load(device),
        SegmentedReduce::<u64, Max>::load(device),
        SegmentedScan::<u64, Sum>::load(device),
        SegmentedScan::<u32, Sum>::load(device),
    );
    let (classify, scale, mut max, mut sum_weights, mut sum_flags) = Box::pin(loads).await?;
    let len = weights.len();
    let mut weighed =
        Weighed { weights: queue.alloc(len)?, positives: queue.alloc(len)?, magnitudes: queue.alloc(len)? };
    let mut is_positive = queue.alloc(len)?;
    let mut largest = queue.alloc(starts.len() - 1)?;

    classify.launch(queue, &mut weights, &mut is_positive, &mut weighed.magnitudes)?;
    sum_flags.inclusive(queue, Sum, &is_positive, starts, &mut weighed.positives)?;
    // Floats from 0 up are in the order of their bits.
    max.run(queue, Max, &weights, starts, &mut largest)?;
    scale.launch(queue, source_bits, starts, &largest, keys, &mut weights)?;
    sum_weights.inclusive(queue, Sum, &weights, starts, &mut weighed.weights)?;
    Ok(weighed)
}

#[cfg(test)]
mod tests {
    use wakeline_algorithms::Random;

    use super::*;

    #[test]
    fn integers_scale_a_weight_as_floats_do() {
        let stream = Random::new(1);
        for case in 0..200_000 {
            let own = stream.child(case);
            // Any floats, subnormal ones, those of like size, and those with few bits.
            let limit = [f64::MAX.to_bits(), 1 << (1 + case % 56)][usize::from(case % 4 == 1)];
            let largest = 1 + own.below(0, limit);
            let gap = own.below(1, largest.min([u64::MAX, 40 << 52, 3][case as usize % 3]));
            let mask = if case % 5 == 0 { u64::MAX << 48 } else { u64::MAX };
            let [weight, largest] = [largest - gap, largest].map(|bits| (bits & mask).max(1));
            let scale = 30 + own.below(2, 32) as u32;

            let expected = (f64::from_bits(weight) / f64::from_bits(largest) * (1u64 << scale) as f64) as u64;

            assert_eq!(scaled(weight, largest, scale), expected, "{weight:x} / {largest:x} at {scale}");
        }
    }
}
