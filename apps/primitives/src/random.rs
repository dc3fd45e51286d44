//! Random numbers that follow from their position alone, so that they do not depend on who draws them.

/// A stream of them. Kernels get the same from [`SOURCE`](Self::SOURCE), with its bytes as the key.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Random(u64);

impl Random {
    /// `random_bits(key, position)` and `random_below(key, position, bound)` in the portable language.
    pub const SOURCE: &str = include_str!("kernels/random.cl");

    /// The stream of a seed.
    pub fn new(seed: u64) -> Self {
        Self(0).child(seed)
    }

    /// Another that is unrelated to this one.
    #[inline]
    pub fn child(self, number: u64) -> Self {
        Self(self.bits(number))
    }

    /// The word at a position.
    #[inline]
    pub fn bits(self, position: u64) -> u64 {
        let fold = |left: u64, right: u64| {
            let product = u128::from(left) * u128::from(right);
            product as u64 ^ (product >> 64) as u64
        };
        let state = position.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ self.0;
        fold(fold(state, 0xd6e8_feb8_6659_fd93), 0xca5a_8263_9512_1157)
    }

    /// In [0, 1).
    pub fn unit(self, position: u64) -> f64 {
        uniform(self.bits(position))
    }

    /// In `0..bound`.
    #[inline]
    pub fn below(self, position: u64, bound: u64) -> u64 {
        ((u128::from(self.bits(position)) * u128::from(bound)) >> 64) as u64
    }
}

/// A bijection that spreads every bit over the word: the finalizer of SplitMix64.
#[inline]
pub fn mix(word: u64) -> u64 {
    let word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

/// A random word as a number in [0, 1).
#[inline]
pub fn uniform(word: u64) -> f64 {
    (word >> 11) as f64 / (1u64 << 53) as f64
}
