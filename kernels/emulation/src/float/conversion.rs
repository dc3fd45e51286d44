//! Rust's `as`, from or to a float.

use wakeline_core::lang::*;

use super::format::Format;

/// `U` is as wide as both formats, and the bits of `x` above its own are zero.
#[helper]
pub(crate) fn convert<U: Integer>(x: U, from: Format, to: Format) -> U {
    let is_negative = from.is_signed && x >= from.sign::<U>();
    let sign = if is_negative { to.sign::<U>() } else { U::ZERO };
    if from.fraction == 0 {
        sign | to.encode(0, if is_negative { from.sign::<U>() + from.sign::<U>() - x } else { x })
    } else if to.fraction == 0 {
        to_integer(from.unsigned(x), is_negative, from, to)
    } else {
        let unsigned = from.unsigned(x);
        let (exponent, significand) = from.decode(unsigned);
        let finite = to.encode(exponent, significand);
        let other = if unsigned == from.infinity::<U>() { to.infinity::<U>() } else { to.nan::<U>() };
        sign | if unsigned < from.infinity::<U>() { finite } else { other }
    }
}

/// It saturates, and a NaN gives zero.
#[helper]
fn to_integer<U: Integer>(unsigned: U, is_negative: bool, from: Format, to: Format) -> U {
    let (exponent, significand) = from.decode(unsigned);
    let whole = if exponent + from.fraction as i32 >= U::BITS as i32 {
        U::GREATEST
    } else if exponent >= 0 {
        significand << exponent
    } else {
        significand >> (-exponent).min(U::BITS as i32 - 1)
    };
    let greatest = U::GREATEST >> (U::BITS - to.bits + u32::from(to.is_signed));
    if unsigned > from.infinity::<U>() || is_negative && !to.is_signed {
        U::ZERO
    } else if is_negative {
        U::ZERO - whole.min(greatest + U::ONE)
    } else {
        whole.min(greatest)
    }
}
