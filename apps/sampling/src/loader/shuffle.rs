//! A random order of which any rank can compute any place.

use wakeline_algorithms::Random;

const ROUNDS: usize = 4;
/// With fewer bits in a half, some orders of a short list would be much likelier than others.
const MIN_BITS: u32 = 5;

/// A permutation of `0..len`: a Feistel network on a larger range, repeated until it lands within this one.
#[derive(Clone, Copy)]
pub(crate) struct Shuffle {
    rounds: [Random; ROUNDS],
    half_bits: u32,
    len: u64,
}

impl Shuffle {
    pub(crate) fn new(stream: Random, len: u64) -> Self {
        let half_bits = (u64::BITS - len.saturating_sub(1).leading_zeros()).div_ceil(2).max(MIN_BITS);
        Self { rounds: std::array::from_fn(|round| stream.child(round as u64)), half_bits, len }
    }

    /// `place` is below the length.
    #[inline]
    pub(crate) fn at(&self, mut place: u64) -> u64 {
        loop {
            place = self.step(place);
            if place < self.len {
                return place;
            }
        }
    }

    /// The same for many places. It has no branch that depends on one of them, so a core works on several at once.
    pub(crate) fn apply(&self, places: &mut [u64]) {
        let mut pending: Vec<_> = (0..places.len()).collect();
        while !pending.is_empty() {
            let mut left = 0;
            for next in 0..pending.len() {
                let at = pending[next];
                places[at] = self.step(places[at]);
                pending[left] = at;
                left += usize::from(places[at] >= self.len);
            }
            pending.truncate(left);
        }
    }

    #[inline]
    fn step(&self, place: u64) -> u64 {
        let mask = (1 << self.half_bits) - 1;
        let halves = (place >> self.half_bits, place & mask);
        let (high, low) =
            self.rounds.iter().fold(halves, |(high, low), round| (low, high ^ round.bits(low) & mask));
        high << self.half_bits | low
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_a_permutation_of_any_length() {
        for len in [0, 1, 2, 3, 1023, 1024, 1025, 5000] {
            let mut order: Vec<_> =
                (0..len).map(|place| Shuffle::new(Random::new(len), len).at(place)).collect();
            let mut together: Vec<_> = (0..len).collect();
            Shuffle::new(Random::new(len), len).apply(&mut together);
            assert_eq!(together, order);
            order.sort_unstable();
            assert!(order.into_iter().eq(0..len), "{len}");
        }
    }

    #[test]
    fn all_orders_of_four_are_about_as_likely() {
        let mut counts = std::collections::BTreeMap::new();
        for seed in 0..2400 {
            *counts
                .entry([0, 1, 2, 3].map(|place| Shuffle::new(Random::new(seed), 4).at(place)))
                .or_insert(0.0) += 1.0;
        }
        let chi_square: f64 = counts.values().map(|count: &f64| (count - 100.0).powi(2) / 100.0).sum();
        assert!(
            counts.len() == 24 && chi_square < 49.7,
            "the 0.1% point for 23 degrees of freedom: {counts:?}"
        );
    }
}
