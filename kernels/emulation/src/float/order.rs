//! Comparisons, and rounding to whole numbers.

use wakeline_core::lang::*;

use super::format::Format;

#[helper]
fn has_nan<U: Integer>(a: U, b: U) -> bool {
    let format = Format::of::<U>();
    format.unsigned(a).max(format.unsigned(b)) > format.infinity::<U>()
}

/// An unsigned integer in the order of the floats, for which the two zeros are equal.
#[helper]
fn rank<U: Integer>(x: U) -> U {
    let sign = Format::of::<U>().sign::<U>();
    if x >= sign { U::ZERO - x } else { x + sign }
}

#[helper]
pub(crate) fn is_equal<U: Integer>(a: U, b: U) -> bool {
    !has_nan(a, b) & (rank(a) == rank(b))
}

#[helper]
pub(crate) fn is_below<U: Integer>(a: U, b: U) -> bool {
    !has_nan(a, b) & (rank(a) < rank(b))
}

#[helper]
pub(crate) fn is_at_most<U: Integer>(a: U, b: U) -> bool {
    !has_nan(a, b) & (rank(a) <= rank(b))
}

/// The lesser or the greater. A NaN loses to a number.
#[helper]
pub(crate) fn extreme<U: Integer>(a: U, b: U, is_least: bool) -> U {
    let takes_second = if has_nan(a, b) { has_nan(a, a) } else { (rank(b) < rank(a)) == is_least };
    if takes_second { b } else { a }
}

/// How to round to a whole number.
pub(crate) const TOWARD_ZERO: u32 = 0;
pub(crate) const DOWN: u32 = 1;
pub(crate) const UP: u32 = 2;
pub(crate) const HALVES_AWAY: u32 = 3;
pub(crate) const HALVES_TO_EVEN: u32 = 4;

#[helper]
pub(crate) fn whole<U: Integer>(x: U, rule: u32) -> U {
    let format = Format::of::<U>();
    let unsigned = format.unsigned(x);
    let sign = x & format.sign::<U>();
    let power = (unsigned >> format.fraction).cast::<i32>() - format.bias();
    let one = format.bias().cast::<U>() << format.fraction;

    // The bits of a whole number's successor are `step` above its own, and `half` lies halfway.
    let step = if power < 0 { one } else { format.unit::<U>() >> power.min(format.fraction as i32) };
    let below = if power < 0 { U::ZERO } else { unsigned & (U::ZERO - step) };
    let half = if power < 0 { one - format.unit::<U>() } else { step >> 1 };
    let rest = unsigned - below;
    let is_odd = below & step != U::ZERO;
    let goes_on = match rule {
        DOWN => sign != U::ZERO,
        UP => sign == U::ZERO,
        HALVES_AWAY => rest >= half,
        HALVES_TO_EVEN => rest > half || rest == half && is_odd,
        _ => false,
    };
    sign | if rest != U::ZERO && goes_on { below + step } else { below }
}
