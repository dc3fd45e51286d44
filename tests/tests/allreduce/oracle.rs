//! What a collective should give, worked out in `i128` and `f64` with none of the library's arithmetic.

use wakeline_allreduce::ReduceOp;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Type {
    /// With its number of fraction bits.
    Float(usize, u32),
    Signed(usize),
    Unsigned(usize),
}

/// Each with its size in bytes.
pub(crate) const F16: Type = Type::Float(2, 10);
pub(crate) const BF16: Type = Type::Float(2, 7);
pub(crate) const F32: Type = Type::Float(4, 23);
pub(crate) const F64: Type = Type::Float(8, 52);
pub(crate) const I8: Type = Type::Signed(1);
pub(crate) const U8: Type = Type::Unsigned(1);
pub(crate) const I32: Type = Type::Signed(4);
pub(crate) const U32: Type = Type::Unsigned(4);
pub(crate) const I64: Type = Type::Signed(8);
pub(crate) const U64: Type = Type::Unsigned(8);
pub(crate) const TYPES: [Type; 10] = [F16, BF16, F32, F64, I8, U8, I32, U32, I64, U64];
pub(crate) const OPS: [ReduceOp; 5] =
    [ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max, ReduceOp::Average];

pub(crate) fn hash(seed: u64) -> u64 {
    let mixed = (seed ^ seed >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(32)
}

/// Values are given by their bits.
impl Type {
    pub(crate) fn size(self) -> usize {
        let (Self::Float(size, _) | Self::Signed(size) | Self::Unsigned(size)) = self;
        size
    }

    fn bits(self) -> u32 {
        8 * self.size() as u32
    }

    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// The number of fraction bits, and the bias of the exponent.
    fn format(self) -> (u32, i32) {
        let Self::Float(_, fraction) = self else { unreachable!() };
        (fraction, (1 << (self.bits() - fraction - 2)) - 1)
    }

    /// Any integer. A float has every bit of its fraction in use and a magnitude from 1/4 to 4, so sums of small floats are
    /// exact in `f32` and not in their own type. Now and then it is a NaN, an infinity or a zero.
    pub(crate) fn sample(self, random: u64) -> u64 {
        let Self::Float(..) = self else { return random & self.mask() };
        let ((fraction, bias), choice) = (self.format(), random >> 53);
        let (exponent, digits) = match choice % 509 {
            0 => (2 * bias + 1, 1 << (fraction - 1)),
            1 => (2 * bias + 1, 0),
            2 | 3 => (0, 0),
            _ => (bias - 2 + (choice % 4) as i32, random & ((1 << fraction) - 1)),
        };
        (random >> 52 & 1) << (self.bits() - 1) | (exponent as u64) << fraction | digits
    }

    fn float(self, bits: u64) -> f64 {
        if self == F64 {
            return f64::from_bits(bits);
        }
        let (fraction, bias) = self.format();
        let (exponent, digits) = ((bits >> fraction) as i32 & (2 * bias + 1), bits & ((1 << fraction) - 1));
        let magnitude = match exponent {
            0 => digits as f64 * power_of_two(1 - bias - fraction as i32),
            _ if exponent <= 2 * bias => {
                (digits | 1 << fraction) as f64 * power_of_two(exponent - bias - fraction as i32)
            }
            _ if digits == 0 => f64::INFINITY,
            _ => f64::NAN,
        };
        if bits >> (self.bits() - 1) == 1 { -magnitude } else { magnitude }
    }

    pub(crate) fn is_nan(self, bits: u64) -> bool {
        matches!(self, Self::Float(..)) && self.float(bits).is_nan()
    }

    /// The nearest value of this type, with ties to even.
    fn round(self, value: f64) -> f64 {
        if self == F64 || !value.is_normal() {
            return value;
        }
        let (fraction, bias) = self.format();
        let exponent = (value.to_bits() >> 52 & 0x7ff) as i32 - 1023;
        let step = power_of_two(exponent.max(1 - bias) - fraction as i32);
        let rounded = (value / step).round_ties_even() * step;
        if rounded.abs() < power_of_two(bias + 1) { rounded } else { f64::INFINITY.copysign(value) }
    }

    fn integer(self, bits: u64) -> i128 {
        let is_negative = matches!(self, Self::Signed(_)) && bits >> (self.bits() - 1) == 1;
        i128::from(bits) - (i128::from(is_negative) << self.bits())
    }

    /// Whether `got` is the reduction of `terms`. Unless they are combined in order of rank, rounding may differ.
    pub(crate) fn accepts(self, got: u64, op: ReduceOp, terms: &[u64], is_in_order: bool) -> bool {
        let Self::Float(..) = self else { return got == self.reduce_integers(op, terms) };
        let total = if self == F64 { F64 } else { F32 };
        let (mut expected, mut magnitudes) = (self.float(terms[0]), self.float(terms[0]).abs());
        for &term in &terms[1..] {
            let term = self.float(term);
            magnitudes += term.abs();
            expected = match op {
                _ if term.is_nan() || expected.is_nan() => f64::NAN,
                ReduceOp::Min if term < expected => term,
                ReduceOp::Max if term > expected => term,
                ReduceOp::Min | ReduceOp::Max => expected,
                ReduceOp::Product => total.round(expected * term),
                _ => total.round(expected + term),
            };
        }
        if op == ReduceOp::Average {
            expected = total.round(expected / terms.len() as f64);
        }
        let error = terms.len() as f64 * power_of_two(-(total.format().0 as i32));
        let slack = match op {
            _ if is_in_order || !expected.is_finite() => 0.0,
            ReduceOp::Product => error * expected.abs(),
            ReduceOp::Sum | ReduceOp::Average if self == total => error * magnitudes,
            _ => 0.0,
        };
        match self.float(got) {
            got if expected.is_nan() => got.is_nan(),
            got if is_in_order => got.to_bits() == self.round(expected).to_bits(),
            got => self.round(expected - slack) <= got && got <= self.round(expected + slack),
        }
    }

    fn reduce_integers(self, op: ReduceOp, terms: &[u64]) -> u64 {
        let values = terms.iter().map(|&bits| self.integer(bits));
        let result = match op {
            ReduceOp::Sum => values.sum(),
            ReduceOp::Product => values.fold(1, i128::wrapping_mul),
            ReduceOp::Min => values.min().unwrap(),
            ReduceOp::Max => values.max().unwrap(),
            _ => {
                let sum = if matches!(self, Self::Signed(_)) { I64 } else { U64 };
                sum.integer(values.sum::<i128>() as u64) / terms.len() as i128
            }
        };
        result as u64 & self.mask()
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[test]
fn the_oracle_gives_what_can_be_checked_by_eye() {
    // In f16, 2048 + 1 + 1 stays 2048 if each sum is rounded.
    let accepts = |got| F16.accepts(got, ReduceOp::Sum, &[0x6800, 0x3c00, 0x3c00], false);
    assert_eq!([0x6800, 0x6801, 0x6802].map(accepts), [false, true, false]);
    assert_eq!(
        [BF16.float(0xc040), F32.round(0.1), F16.round(65520.0)],
        [-3.0, 0.1f32.into(), f64::INFINITY]
    );
    // −100 − 101 is −201, and half of that is −100.
    assert_eq!(OPS.map(|op| I8.reduce_integers(op, &[156, 155])), [55, 116, 155, 156, 156]);
}
