//! Division, remainders and square roots.

use wakeline_core::lang::*;

use super::format::{Format, sticky};

/// The bits of a quotient that one step finds.
const DIGIT_BITS: u32 = 14;

/// Long division, whose digits come from a 16-bit reciprocal. No digit is too large, and the rest stays below four divisors.
#[helper]
pub(crate) fn divide<U: Integer>(a: U, b: U) -> U {
    let format = Format::of::<U>();
    let dividend = format.unsigned(a);
    let divisor = format.unsigned(b);
    let (exponent, first) = format.normalize(dividend);
    let (divisor_exponent, second) = format.normalize(divisor);
    let reciprocal = u32::MAX / ((second >> (format.fraction - 16)).cast::<u32>() + 1).max(1);

    let mut state = next_digit(next_digit((U::ZERO, first), second, reciprocal), second, reciprocal);
    if U::BITS == 64 {
        state = next_digit(next_digit(state, second, reciprocal), second, reciprocal);
    }
    let (quotient, rest) = take_out(take_out(state, second, 1), second, 0);
    let digits = U::BITS / 16;
    let rounded =
        format.encode(exponent - divisor_exponent - (digits * DIGIT_BITS) as i32, sticky(quotient, rest));

    let infinity = format.infinity::<U>();
    let unsigned = if dividend.max(divisor) > infinity
        || dividend == divisor && (divisor == infinity || divisor == U::ZERO)
    {
        format.nan::<U>()
    } else if dividend == infinity || divisor == U::ZERO {
        infinity
    } else if divisor == infinity {
        U::ZERO
    } else {
        rounded
    };
    (a ^ b) & format.sign::<U>() | unsigned
}

/// The shifted rest may overflow, but what the digit leaves of it does not.
#[helper]
fn next_digit<U: Integer>((quotient, rest): (U, U), divisor: U, reciprocal: u32) -> (U, U) {
    let leading = (rest >> (Format::of::<U>().fraction - 23)).cast::<u32>();
    let digit = (leading.mul_high(reciprocal << 16) >> (23 - DIGIT_BITS)).cast::<U>();
    ((quotient << DIGIT_BITS) + digit, (rest << DIGIT_BITS) - digit * divisor)
}

/// Moves 2^power divisors from the rest to the quotient, if it has as many.
#[helper]
fn take_out<U: Integer>((quotient, rest): (U, U), divisor: U, power: u32) -> (U, U) {
    if rest >= divisor << power {
        (quotient + (U::ONE << power), rest - (divisor << power))
    } else {
        (quotient, rest)
    }
}

/// It has the sign of the dividend, and is exact.
#[helper]
pub(crate) fn remainder<U: Integer>(a: U, b: U) -> U {
    let format = Format::of::<U>();
    let dividend = format.unsigned(a);
    let divisor = format.unsigned(b);
    if dividend >= format.infinity::<U>() || divisor > format.infinity::<U>() || divisor == U::ZERO {
        format.nan::<U>()
    } else if dividend < divisor {
        a
    } else {
        let (exponent, first) = format.decode(dividend);
        let (divisor_exponent, second) = format.decode(divisor);
        let mut left = (exponent - divisor_exponent) as u32;
        let mut rest = first;
        loop {
            let step = left.min(U::BITS - 1 - format.fraction);
            rest = (rest << step) % second.max(U::ONE);
            left -= step;
            if left == 0 {
                break;
            }
        }
        a & format.sign::<U>() | format.encode(divisor_exponent, rest)
    }
}

/// Newton's method finds the root to a few units in the last place, and integers then settle those.
#[helper]
pub(crate) fn square_root<T: Float>(x: T) -> T {
    let format = Format::of::<T>();
    let bits = x.to_bits();
    let (exponent, significand) = format.normalize(format.unsigned(bits));
    let power = exponent + format.fraction as i32;
    let odd = power & 1;
    let one = T::ONE.to_bits();
    let unit = format.unit::<T::Bits>();
    // It is from 1 to 4, and the first guess at its inverse root is a line that is off by less than a tenth.
    let reduced = T::from_bits(one + (odd.cast::<T::Bits>() << format.fraction) + significand - unit);
    let mut inverse = 1.066.cast::<T>() - 0.152.cast::<T>() * reduced;
    inverse = refine(refine(refine(inverse, reduced), reduced), reduced);
    if size_of::<T>() == 8 {
        inverse = refine(refine(inverse, reduced), reduced);
    }
    let guess = reduced * inverse;
    let guess = guess + (reduced - guess * guess) * (0.5.cast::<T>() * inverse);

    let root = guess.to_bits().clamp(one, one + unit) - one + unit;
    let state = (root, (significand << (format.fraction + odd as u32)) - root * root);
    let (root, _) = round_root(round_root(state));
    let result = one + ((power >> 1).cast::<T::Bits>() << format.fraction) + root - unit;
    if format.unsigned(bits) == T::Bits::ZERO || bits == format.infinity::<T::Bits>() {
        x
    } else if bits > format.infinity::<T::Bits>() {
        T::NAN
    } else {
        T::from_bits(result)
    }
}

#[helper]
fn refine<T: Float>(inverse_root: T, x: T) -> T {
    inverse_root * (1.5.cast::<T>() - 0.5.cast::<T>() * x * (inverse_root * inverse_root))
}

/// Takes an integer root a step toward the nearest. `rest` is what its square falls short by, which may be negative.
#[helper]
fn round_root<U: Integer>((root, rest): (U, U)) -> (U, U) {
    let sign = Format::of::<U>().sign::<U>();
    if root - rest >= sign {
        (root + U::ONE, rest - root - root - U::ONE)
    } else if rest + root - U::ONE >= sign {
        (root - U::ONE, rest + root + root - U::ONE)
    } else {
        (root, rest)
    }
}
