//! Reading a decimal number with hardly a branch on its sign or its count of digits.
//!
//! In a file of random values, such branches are mispredicted on most lines.

use crate::number::leading_digits;

/// 5²⁷ is the last power of five below 2⁶³.
const MAX_DECIMALS: usize = 27;

/// For each k, an r and an s such that 10⁻ᵏ · 2ˢ lies from r to r + 1, and r has 64 bits.
const RECIPROCALS: [(u64, u32); MAX_DECIMALS + 1] = {
    let (mut table, mut k) = ([(0, 0); MAX_DECIMALS + 1], 0);
    while k <= MAX_DECIMALS {
        let power = 5u128.pow(k as u32);
        let shift = 64 + power.ilog2();
        table[k] = ((((1 << shift) - 1) / power) as u64, shift + k as u32);
        k += 1;
    }
    table
};

const POWERS_OF_TEN: [u64; 9] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];

/// The correctly rounded number at the front of `text`, and its length.
#[inline(always)]
pub(crate) fn quick_real(text: &[u8]) -> Option<(f64, usize)> {
    // `Option::or_else` is not inlined here, which costs a tenth of the time.
    if let Some(window) = text.first_chunk()
        && let Some(read) = usual_real(window)
    {
        return Some(read);
    }
    any_real(text)
}

#[inline(never)]
fn any_real(text: &[u8]) -> Option<(f64, usize)> {
    fast_float2::parse_partial(text).ok()
}

/// Reads a number such as `-3`, `0.125` or `1.25e-03` whose digits fit 64 bits, and declines all else.
#[inline(always)]
fn usual_real(text: &[u8; 48]) -> Option<(f64, usize)> {
    let digits_at = |at: usize| text.get(at..)?.first_chunk().map(|&bytes| leading_digits(bytes));
    let sign = usize::from(text[0] == b'-');
    let (mut digits, whole @ 1..8) = digits_at(sign)? else { return None };
    let (mut end, mut decimals) = (sign + whole, 0);
    if text[end] == b'.' {
        let mut goes_on = true;
        for word in 0..3 {
            let (value, count) = digits_at(end + 1 + 8 * word)?;
            let (value, count) = (value * u64::from(goes_on), count * usize::from(goes_on));
            digits = digits.checked_mul(*POWERS_OF_TEN.get(count)?)?.checked_add(value)?;
            (decimals, goes_on) = (decimals + count, count == 8);
            // A file's fractions tend to be all short or all long, so this one branch is predicted.
            if word == 0 && !goes_on {
                break;
            }
        }
        if goes_on {
            return None;
        }
        end += 1 + decimals;
    }
    if text.get(end)?.eq_ignore_ascii_case(&b'e') {
        let is_negative = *text.get(end + 1)? == b'-';
        end += 1 + usize::from(is_negative | (text[end + 1] == b'+'));
        let (exponent, count @ 1..4) = digits_at(end)? else { return None };
        decimals = decimals.checked_add_signed(if is_negative { 1 } else { -1 } * exponent as isize)?;
        end += count;
    }
    let magnitude = if digits == 0 { 0.0 } else { scale(digits, decimals)? };
    Some((f64::from_bits(magnitude.to_bits() | (sign as u64) << 63), end))
}

/// `digits` · 10^−`decimals`, unless it lies too near the middle between two floats to tell.
#[inline(always)]
fn scale(digits: u64, decimals: usize) -> Option<f64> {
    let (&(reciprocal, shift), zeros) = (RECIPROCALS.get(decimals)?, digits.leading_zeros());
    // The exact product lies from `low` to `low + 2`. If both ends round to one float, so does it.
    let low = ((u128::from(digits << zeros) * u128::from(reciprocal)) >> 66) as i64;
    let power_of_two = f64::from_bits(u64::from(1023 + 66 - shift - zeros) << 52);
    (low as f64 == (low + 2) as f64).then_some(low as f64 * power_of_two)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_read_as_the_general_parser_reads_it() {
        let odd =
            ["0", "-0.0", "1.", "1.e2", "1e", "1e+", "1e0005", "-", "12345678", "1.5D3", "nan", "5e-324"];
        let ties = ["9007199.254740993e9", "9007199.254740995e9", "1844674.4073709551616", "0.5", "1e-27"];
        let random = (1..10_000u64).map(|seed| {
            let bits = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let (value, decimals) = (bits as i64 as f64 / 1.5f64.powi(seed as i32 % 170), seed as usize % 27);
            if seed % 2 == 0 { format!("{value:.decimals$}") } else { format!("{value:.decimals$e}") }
        });
        for word in odd.into_iter().chain(ties).map(String::from).chain(random) {
            let text = format!("{word}\n{}", "7".repeat(48));
            let exact = |(value, length): (f64, usize)| (value.to_bits(), length);
            let expected = fast_float2::parse_partial(&text).ok().map(exact);
            assert_eq!(quick_real(text.as_bytes()).map(exact), expected, "{word}");
        }
    }
}
