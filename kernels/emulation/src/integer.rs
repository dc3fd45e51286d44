//! 64-bit integers from 32-bit ones, and the upper halves of products.

use bytemuck::{Pod, Zeroable};
use wakeline_core::lang::*;

/// A 64-bit integer, with its layout.
#[derive(Clone, Copy, Debug, PartialEq, Value, Pod, Zeroable)]
#[repr(C, align(8))]
pub(crate) struct Pair {
    pub(crate) low: u32,
    pub(crate) high: u32,
}

#[helper]
impl Pair {
    pub(crate) fn of(low: u32) -> Self {
        Self { low, high: 0 }
    }

    pub(crate) fn added(self, other: Self) -> Self {
        let low = self.low + other.low;
        Self { low, high: self.high + other.high + u32::from(low < self.low) }
    }

    pub(crate) fn difference(self, other: Self) -> Self {
        Self { low: self.low - other.low, high: self.high - other.high - u32::from(self.low < other.low) }
    }

    pub(crate) fn product(self, other: Self) -> Self {
        let high = upper_half(self.low, other.low) + self.low * other.high + self.high * other.low;
        Self { low: self.low * other.low, high }
    }

    pub(crate) fn is_equal(self, other: Self) -> bool {
        self.low == other.low && self.high == other.high
    }

    pub(crate) fn is_below(self, other: Self, is_signed: bool) -> bool {
        let flip = u32::from(is_signed) << 31;
        (self.high ^ flip) < (other.high ^ flip) || self.high == other.high && self.low < other.low
    }

    pub(crate) fn is_negative(self, is_signed: bool) -> bool {
        is_signed && self.high >> 31 == 1
    }

    pub(crate) fn negated_if(self, condition: bool) -> Self {
        if condition { Self::of(0).difference(self) } else { self }
    }

    /// A shift of 32 bits counts modulo 32, so the bits that cross between the words move in two steps.
    pub(crate) fn moved_left(self, distance: u32) -> Self {
        let low = self.low << distance;
        let high = self.high << distance | self.low >> 1 >> !distance;
        if distance & 32 == 0 { Self { low, high } } else { Self { low: 0, high: low } }
    }

    pub(crate) fn moved_right(self, distance: u32, is_signed: bool) -> Self {
        let fill = if self.is_negative(is_signed) { u32::MAX } else { 0 };
        let low = self.low >> distance | self.high << 1 << !distance;
        let high = self.high >> distance | fill << 1 << !distance;
        if distance & 32 == 0 { Self { low, high } } else { Self { low: high, high: fill } }
    }

    pub(crate) fn spare_bits(self) -> u32 {
        if self.high == 0 { 32 + self.low.leading_zeros() } else { self.high.leading_zeros() }
    }

    /// The quotient and the remainder. A divisor of zero gives zero and the dividend.
    pub(crate) fn divided(self, divisor: Self, is_signed: bool) -> (Self, Self) {
        let is_negative = self.is_negative(is_signed);
        let is_divisor_negative = divisor.is_negative(is_signed);
        let mut rest = self.negated_if(is_negative);
        let divisor = divisor.negated_if(is_divisor_negative);
        let mut quotient = Self::of(0);
        if (divisor.low | divisor.high) != 0 && !rest.is_below(divisor, false) {
            if rest.high == 0 {
                quotient.low = rest.low / divisor.low.max(1);
                rest.low -= quotient.low * divisor.low;
            } else {
                for bit in (0..divisor.spare_bits() - rest.spare_bits() + 1).rev() {
                    let part = divisor.moved_left(bit);
                    quotient = quotient.added(quotient);
                    if !rest.is_below(part, false) {
                        rest = rest.difference(part);
                        quotient.low |= 1;
                    }
                }
            }
        }
        (quotient.negated_if(is_negative != is_divisor_negative), rest.negated_if(is_negative))
    }
}

/// The upper half of the product of two unsigned integers, from the products of their halves.
#[helper]
pub(crate) fn upper_half<U: Integer>(a: U, b: U) -> U {
    let half = U::BITS / 2;
    let mask = (U::ONE << half) - U::ONE;
    let first = (a >> half) * (b & mask) + ((a & mask) * (b & mask) >> half);
    let second = (a & mask) * (b >> half) + (first & mask);
    (a >> half) * (b >> half) + (first >> half) + (second >> half)
}
