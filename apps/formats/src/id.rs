//! Node ids: whole numbers from 0 to 2⁶³ − 1, which are never rounded.

use crate::DType;
use crate::error::{Parsed, quote};
use crate::number::parse_literal;

pub(crate) const MAX_ID: u64 = i64::MAX as u64;

/// The most digits before an exponent that adds zeros. R writes a round id as `1e+05` or `1.25e+08`, whereas
/// `1.23457E+11` is what a spreadsheet or `%g` leaves of a longer one.
const ROUND_DIGITS: usize = 3;

const NEGATIVE: &str = "is negative";
const NOT_WHOLE: &str = "is not a whole number";
const TOO_LARGE: &str = "is too large: the limit is 2^63 - 1";

/// Reads an id such as `3`, `+3`, `3.0` or `3.0e+00`. `what` names it in a message.
pub(crate) fn parse_id(word: &[u8], what: &str) -> Parsed<u64> {
    parse_decimal(word).map_err(|fault| format!("the {what} {} {fault}", quote(word)))
}

fn parse_decimal(word: &[u8]) -> Result<u64, &'static str> {
    // The float only vouches for the spelling and the sign.
    let rounded = parse_literal(word).filter(|_| word.iter().any(u8::is_ascii_digit)).ok_or(NOT_WHOLE)?;
    if rounded < 0.0 {
        return Err(NEGATIVE);
    }
    if matches!(word, [b'1'..=b'9', .., b'.', b'0', b'0', b'0'] if word.len() <= "999.000".len()) {
        return Err("has a point that may mark decimals or thousands: save ids as plain integers");
    }
    let mut halves = word.splitn(2, u8::is_ascii_alphabetic);
    let mantissa = halves.next().unwrap_or_default();
    let exponent = halves.next().map_or(Ok(0), |digits| String::from_utf8_lossy(digits).parse::<i32>());
    let exponent = exponent.map_err(|_| if rounded > 1.0 { TOO_LARGE } else { NOT_WHOLE })?;
    let digits = || mantissa.iter().filter(|byte| byte.is_ascii_digit()).map(|digit| u64::from(digit - b'0'));
    let decimals = mantissa.iter().skip_while(|&&byte| byte != b'.').skip(1).count();

    let count = digits().count();
    let shift = i64::from(exponent) - decimals as i64;
    let whole = count.saturating_sub(shift.min(0).unsigned_abs() as usize);
    if digits().skip(whole).any(|digit| digit != 0) {
        return Err(NOT_WHOLE);
    }
    let id = digits()
        .take(whole)
        .try_fold(0u64, |id, digit| id.checked_mul(10)?.checked_add(digit))
        .and_then(|id| id.checked_mul(10u64.checked_pow(shift.max(0) as u32)?))
        .filter(|&id| id <= MAX_ID)
        .ok_or(TOO_LARGE)?;
    if shift > 0 && count > ROUND_DIGITS {
        return Err("may have lost its last digits: save ids as integers");
    }
    Ok(id)
}

/// An element of a binary array, as it is stored.
#[derive(Clone, Copy)]
pub(crate) enum Exact {
    Integer(i128),
    Float(f64, DType),
}

impl Exact {
    pub(crate) fn to_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Float(value, _) => value,
        }
    }

    /// The element as an id, if it is one.
    #[inline]
    pub(crate) fn as_id(self) -> Option<u64> {
        match self {
            Self::Integer(id) => u64::try_from(id).ok().filter(|&id| id <= MAX_ID),
            Self::Float(id, stored) => {
                let is_id = (0.0..first_inexact(stored)).contains(&id) && id as i64 as f64 == id;
                is_id.then_some(id as i64 as u64)
            }
        }
    }

    /// The same with the reason why it is none. `what` names it in that.
    #[inline]
    pub(crate) fn to_id(self, what: &str) -> Parsed<u64> {
        self.as_id().ok_or_else(|| self.why_no_id(what))
    }

    #[cold]
    fn why_no_id(self, what: &str) -> String {
        let fault = match self {
            Self::Integer(..0) | Self::Float(..0.0, _) => NEGATIVE,
            Self::Integer(_) => TOO_LARGE,
            Self::Float(id, _) if id.fract() != 0.0 => NOT_WHOLE,
            Self::Float(..) => "is so large that its float type may have rounded it: save ids as integers",
        };
        match self {
            Self::Integer(id) => format!("the {what} {id} {fault}"),
            Self::Float(id, _) => format!("the {what} {id:?} {fault}"),
        }
    }
}

/// The least value that another whole number is rounded to.
fn first_inexact(stored: DType) -> f64 {
    let digits = match stored {
        DType::F16 => 11,
        DType::F32 => f32::MANTISSA_DIGITS,
        _ => f64::MANTISSA_DIGITS,
    };
    (1u64 << digits) as f64
}
