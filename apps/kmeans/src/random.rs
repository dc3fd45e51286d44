//! Random numbers that follow from their position alone, so that they do not depend on who draws them.

#[derive(Clone, Copy)]
pub(crate) struct Stream(u64);

impl Stream {
    pub(crate) fn new(seed: u64) -> Self {
        Self(0).child(seed)
    }

    /// Another that is unrelated to this one.
    pub(crate) fn child(self, number: u64) -> Self {
        Self(self.bits(number))
    }

    #[inline]
    pub(crate) fn bits(self, position: u64) -> u64 {
        let fold = |left: u64, right: u64| {
            let product = u128::from(left) * u128::from(right);
            product as u64 ^ (product >> 64) as u64
        };
        let state = position.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ self.0;
        fold(fold(state, 0xd6e8_feb8_6659_fd93), 0xca5a_8263_9512_1157)
    }

    /// In [0, 1).
    pub(crate) fn unit(self, position: u64) -> f64 {
        (self.bits(position) >> 11) as f64 / (1u64 << 53) as f64
    }

    pub(crate) fn below(self, position: u64, bound: u64) -> u64 {
        ((u128::from(self.bits(position)) * u128::from(bound)) >> 64) as u64
    }
}
