//! Data whose right result is exact in every type and in any order of combining.

use wakeline_allreduce::{Number, bf16, f16};

use super::options::Operation;

/// The data repeats after this many elements. It is a prime, so that no misplaced shard or chunk looks right.
pub(super) const PERIOD: usize = 4099;

pub(crate) trait Sample: Number + PartialEq {
    /// Integers wrap and round towards zero, and small floats go through `f32`, as in a reduction.
    fn of(value: f64) -> Self;
}

macro_rules! samples {
    ($($($number:ty),* => $convert:expr;)*) => {$($(
        impl Sample for $number {
            fn of(value: f64) -> Self {
                $convert(value)
            }
        }
    )*)*};
}
samples! {
    i8, u8, i32, u32, i64, u64 => |value| value as i64 as Self;
    f32, f64 => |value| value as Self;
    f16, bf16 => |value| Self::from_f32(value as f32);
}

#[derive(Clone, Copy)]
pub(super) struct Pattern {
    pub(super) op: Operation,
    pub(super) ranks: usize,
    pub(super) seed: u64,
}

impl Pattern {
    fn random(&self, stream: usize, index: usize) -> usize {
        let mix = |state: u64, word: u64| (state.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ([self.seed, stream as u64, index as u64, 1].into_iter().fold(1, mix) >> 40) as usize
    }

    /// From 1 to 100. Of a product's terms, all but three are 1.
    fn term(&self, rank: usize, index: usize) -> f64 {
        match self.op {
            Operation::Product if (rank + self.random(usize::MAX, index)) % self.ranks >= 3 => 1.0,
            Operation::Product => (1 + self.random(rank, index) % 5) as f64,
            _ => (1 + self.random(rank, index) % 100) as f64,
        }
    }

    /// One period of a rank's input.
    pub(super) fn input<T: Sample>(&self, rank: usize) -> Vec<T> {
        (0..PERIOD).map(|index| T::of(self.term(rank, index))).collect()
    }

    /// One period of their reduction.
    pub(super) fn reduced<T: Sample>(&self) -> Vec<T> {
        let at = |index| {
            let terms = (0..self.ranks).map(|rank| self.term(rank, index));
            match self.op {
                Operation::Sum => terms.sum(),
                Operation::Product => terms.product(),
                Operation::Min => terms.fold(f64::INFINITY, f64::min),
                Operation::Max => terms.fold(0.0, f64::max),
                Operation::Average => terms.sum::<f64>() / self.ranks as f64,
            }
        };
        (0..PERIOD).map(|index| T::of(at(index))).collect()
    }
}

/// Fills `values`, which start at `start` in the whole array, from one period.
pub(super) fn repeat<T: Copy>(period: &[T], start: usize, values: &mut [T]) {
    let turned = [&period[start % PERIOD..], &period[..start % PERIOD]].concat();
    values.chunks_mut(PERIOD).for_each(|some| some.copy_from_slice(&turned[..some.len()]));
}

/// How many of `values` differ from what [`repeat`] would have given.
pub(super) fn count_wrong<T: Sample>(period: &[T], start: usize, values: &[T]) -> usize {
    let turned = [&period[start % PERIOD..], &period[..start % PERIOD]].concat();
    let is_right = |some: &&[T]| {
        bytemuck::cast_slice::<T, u8>(some) == bytemuck::cast_slice::<T, u8>(&turned[..some.len()])
    };
    let doubtful = values.chunks(PERIOD).filter(|some| !is_right(some));
    doubtful.map(|some| some.iter().zip(&turned).filter(|(got, right)| got != right).count()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_wrong_element_is_counted() {
        let period = Pattern { op: Operation::Sum, ranks: 3, seed: 0 }.reduced::<f32>();
        let mut values = vec![0.0; 10_000];
        repeat(&period, 5000, &mut values);
        assert_eq!((values[7], count_wrong(&period, 5000, &values)), (period[5007 - PERIOD], 0));
        assert!(count_wrong(&period, 5001, &values) > 9800);
        values[0] = f32::NAN;
        values[9999] = 0.0;
        assert_eq!(count_wrong(&period, 5000, &values), 2);
    }
}
