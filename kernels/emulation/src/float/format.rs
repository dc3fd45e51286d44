//! The fields of a float, and rounding.

use wakeline_core::lang::*;

/// The layout of a number. Its methods take the bits in any unsigned integer that is wide enough.
#[derive(Clone, Copy, Value)]
pub(crate) struct Format {
    pub(crate) bits: u32,
    /// The bits after a float's point. An integer has none.
    pub(crate) fraction: u32,
    pub(crate) is_signed: bool,
}

#[helper]
impl Format {
    /// The float of the same size as `T`.
    pub(crate) fn of<T: Number>() -> Self {
        let is_double = size_of::<T>() == 8;
        Self { bits: 8 * size_of::<T>() as u32, fraction: if is_double { 52 } else { 23 }, is_signed: true }
    }

    pub(crate) fn bias(self) -> i32 {
        (1i32 << (self.bits - self.fraction - 2)) - 1
    }

    pub(crate) fn sign<U: Integer>(self) -> U {
        U::ONE << (self.bits - 1)
    }

    /// The least normal number, whose one bit is the first of the exponent.
    pub(crate) fn unit<U: Integer>(self) -> U {
        U::ONE << self.fraction
    }

    pub(crate) fn infinity<U: Integer>(self) -> U {
        self.sign::<U>() - self.unit::<U>()
    }

    pub(crate) fn nan<U: Integer>(self) -> U {
        self.infinity::<U>() | self.unit::<U>() >> 1
    }

    /// A float without its sign. Such bits are in the order of the values, with every NaN above infinity.
    pub(crate) fn unsigned<U: Integer>(self, x: U) -> U {
        x & (self.sign::<U>() - U::ONE)
    }

    /// An exponent and a significand, where the unsigned float `x` is significand × 2^exponent.
    pub(crate) fn decode<U: Integer>(self, x: U) -> (i32, U) {
        let field = (x >> self.fraction).cast::<i32>().max(1);
        (field - self.bias() - self.fraction as i32, x - ((field - 1).cast::<U>() << self.fraction))
    }

    /// The same for a float above zero, with the significand's first bit at [`unit`](Self::unit) even if it is subnormal.
    pub(crate) fn normalize<U: Integer>(self, x: U) -> (i32, U) {
        let (exponent, significand) = self.decode(x);
        let shift = significand.leading_zeros() - (U::BITS - 1 - self.fraction);
        (exponent - shift as i32, significand << shift)
    }

    /// The unsigned float nearest to significand × 2^exponent. If that is not the exact value, the significand has at least two bits more
    /// than a float keeps, and its last is set.
    pub(crate) fn encode<U: Integer>(self, exponent: i32, significand: U) -> U {
        let spare = significand.leading_zeros();
        let all = significand << spare;
        let field = exponent + (U::BITS - 1 - spare) as i32 + self.bias();
        let dropped = U::BITS - 1 - self.fraction + (1 - field).max(0) as u32;
        let halves = all >> (dropped - 1);
        let kept = halves >> 1;
        let is_past_half = all << (U::BITS + 1 - dropped) != U::ZERO;
        let carry = halves & (kept | u32::from(is_past_half).cast::<U>()) & U::ONE;
        if significand == U::ZERO || dropped > U::BITS {
            U::ZERO
        } else if field > 2 * self.bias() {
            self.infinity::<U>()
        } else {
            ((field.max(1) - 1).cast::<U>() << self.fraction) + kept + carry
        }
    }
}

/// Sets the last bit of `kept` if any bit has been `lost`, so that rounding knows of them.
#[helper]
pub(crate) fn sticky<U: Integer>(kept: U, lost: U) -> U {
    kept | u32::from(lost != U::ZERO).cast::<U>()
}

/// Shifts right by any distance, and keeps a [`sticky`] bit.
#[helper]
pub(crate) fn shift_sticky<U: Integer>(x: U, distance: u32) -> U {
    let distance = distance.min(U::BITS - 1);
    sticky(x >> distance, x << 1 << (U::BITS - 1 - distance))
}
