//! Sums and products.

use wakeline_core::lang::*;

use super::format::{Format, shift_sticky, sticky};

#[helper]
pub(crate) fn add<U: Integer>(a: U, b: U) -> U {
    let format = Format::of::<U>();
    let is_first_larger = format.unsigned(a) >= format.unsigned(b);
    let large = format.unsigned(a).max(format.unsigned(b));
    let small = format.unsigned(a).min(format.unsigned(b));
    let sign = (if is_first_larger { a } else { b }) & format.sign::<U>();
    let subtracts = (a ^ b) >= format.sign::<U>();

    let guard = U::BITS - 2 - format.fraction;
    let (exponent, first) = format.decode(large);
    let (small_exponent, second) = format.decode(small);
    let second = shift_sticky(second << guard, (exponent - small_exponent) as u32);
    let sum = if subtracts { (first << guard) - second } else { (first << guard) + second };
    let rounded = format.encode(exponent - guard as i32, sum);
    if subtracts && large == small {
        if large >= format.infinity::<U>() { format.nan::<U>() } else { U::ZERO }
    } else {
        sign | if large >= format.infinity::<U>() { large } else { rounded }
    }
}

#[helper]
pub(crate) fn multiply<U: Integer>(a: U, b: U) -> U {
    let format = Format::of::<U>();
    let large = format.unsigned(a).max(format.unsigned(b));
    let small = format.unsigned(a).min(format.unsigned(b));
    let (exponent, high, low) = full_product(large, small);
    let rounded = format.encode(exponent + U::BITS as i32, sticky(high, low));
    let product = if large < format.infinity::<U>() {
        rounded
    } else if small == U::ZERO {
        format.nan::<U>()
    } else {
        large
    };
    (a ^ b) & format.sign::<U>() | product
}

/// The product of two finite unsigned floats: an exponent, and a significand of two words. Unless that is zero, two or three of its first
/// bits are free, and at least 14 of its last.
#[helper]
fn full_product<U: Integer>(a: U, b: U) -> (i32, U, U) {
    let format = Format::of::<U>();
    let spare = U::BITS - 2 - format.fraction;
    let (first_exponent, first) = format.normalize(a);
    let (second_exponent, second) = format.normalize(b);
    let first = first << spare;
    let second = second << spare;
    (first_exponent + second_exponent - 2 * spare as i32, first.mul_high(second), first * second)
}

/// Shifts two words right by any distance, and keeps a sticky bit.
#[helper]
fn shift_both<U: Integer>(high: U, low: U, distance: u32) -> (U, U) {
    if distance < U::BITS {
        (high >> distance, shift_sticky(low, distance) | high << 1 << !distance)
    } else {
        (U::ZERO, sticky(shift_sticky(high, distance - U::BITS), low))
    }
}

/// a × b + c, with one rounding.
#[helper]
pub(crate) fn multiply_add<U: Integer>(a: U, b: U, c: U) -> U {
    let format = Format::of::<U>();
    let large = format.unsigned(a).max(format.unsigned(b));
    let small = format.unsigned(a).min(format.unsigned(b));
    let addend = format.unsigned(c);
    let product_sign = (a ^ b) & format.sign::<U>();
    if large >= format.infinity::<U>() || small == U::ZERO {
        // The product is zero, infinite or NaN, and so needs no rounding.
        let product = if large < format.infinity::<U>() {
            U::ZERO
        } else if small == U::ZERO {
            format.nan::<U>()
        } else {
            large
        };
        add(product_sign | product, c)
    } else if addend >= format.infinity::<U>() {
        c
    } else {
        let (product_exponent, high, low) = full_product(large, small);
        let spare = U::BITS - 3 - format.fraction;
        let (own_exponent, own) = format.normalize(addend);
        let own_exponent =
            if addend == U::ZERO { product_exponent } else { own_exponent - (spare + U::BITS) as i32 };
        let exponent = product_exponent.max(own_exponent);
        let (first_high, first_low) = shift_both(high, low, (exponent - product_exponent) as u32);
        let (second_high, second_low) = shift_both(own << spare, U::ZERO, (exponent - own_exponent) as u32);

        let (second_high, second_low) =
            negate_if(product_sign != c & format.sign::<U>(), second_high, second_low);
        let low = first_low + second_low;
        let high = first_high + second_high + u32::from(low < first_low).cast::<U>();
        let flip = high & format.sign::<U>();
        let (high, low) = negate_if(flip != U::ZERO, high, low);

        let used = U::BITS - high.leading_zeros();
        let rounded = format.encode(exponent + used as i32, shift_both(high, low, used).1);
        if (high | low) == U::ZERO { U::ZERO } else { (product_sign ^ flip) | rounded }
    }
}

#[helper]
fn negate_if<U: Integer>(condition: bool, high: U, low: U) -> (U, U) {
    if condition { (!high + u32::from(low == U::ZERO).cast::<U>(), U::ZERO - low) } else { (high, low) }
}

/// x × 2^power, with one rounding.
#[helper]
pub(crate) fn scale<U: Integer>(x: U, power: i32) -> U {
    let format = Format::of::<U>();
    let (exponent, significand) = format.decode(format.unsigned(x));
    let scaled = x & format.sign::<U>() | format.encode(exponent + power, significand);
    if format.unsigned(x) < format.infinity::<U>() { scaled } else { x }
}
