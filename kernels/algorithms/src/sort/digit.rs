//! The digits of a key.

use wakeline_core::lang::*;

use crate::order::order_bits;

pub(super) const DIGIT_BITS: u32 = 8;
pub(super) const DIGITS: usize = 1 << DIGIT_BITS;

/// One digit of each key: the bits of `mask`, from bit `shift` on.
#[derive(Clone, Copy, Value)]
pub(super) struct Digit {
    shift: u32,
    mask: u32,
}

#[helper]
impl Digit {
    /// The digit for a pass over keys of which the lowest `key_bits` count.
    pub(super) fn for_pass(pass: u32, key_bits: u32) -> Self {
        let shift = pass * DIGIT_BITS;
        Self { shift, mask: (1 << (key_bits - shift).min(DIGIT_BITS)) - 1 }
    }

    /// It is below `DIGITS`.
    pub(super) fn of<K: Number>(self, key: K, is_descending: bool) -> usize {
        let bits = if is_descending { !order_bits(key) } else { order_bits(key) };
        ((bits >> self.shift).cast::<u32>() & self.mask & (DIGITS as u32 - 1)) as usize
    }
}
