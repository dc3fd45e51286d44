//! Lowers operators, and the methods of numbers.

use super::lowering::{Flow, Lowering};
use super::syntax::Site;
use crate::{Expr, Op, Scalar};

/// The quotient of integers, rounded up.
pub(super) fn div_ceil(dividend: Expr, divisor: Expr) -> Expr {
    let scalar = dividend.ty().scalar().unwrap_or(Scalar::U64);
    let remainder = dividend.clone() % divisor.clone();
    let mut rounds_up = remainder.clone().differs(dividend.like(0));
    if scalar.is_signed() {
        rounds_up = rounds_up & dividend.like(0).at_most(remainder ^ divisor.clone());
    }
    dividend / divisor + rounds_up.cast(scalar)
}

fn abs(value: Expr) -> Expr {
    Expr::op(Op::Abs, [value])
}

impl Lowering {
    pub(super) fn unary(&mut self, operator: &str, operand: Expr) -> Expr {
        match (operator, operand.ty().scalar()) {
            ("!", _) => !operand,
            (_, Some(_)) => -operand,
            (_, None) => Expr::compose(operand.ty().clone(), self.parts(operand).map(|part| -part).into()),
        }
    }

    pub(super) fn binary(&mut self, operator: &str, left: Expr, mut right: Expr, site: Site) -> Expr {
        let Some(scalar) = left.ty().scalar() else { return self.complex(operator, left, right) };
        if scalar.is_integer() && matches!(operator, "/" | "%") {
            right = self.divisor(right, site);
        }
        let op = match operator {
            ">" => return right.less(left),
            ">=" => return right.at_most(left),
            "+" => Op::Add,
            "-" => Op::Sub,
            "*" => Op::Mul,
            "/" => Op::Div,
            "%" => Op::Rem,
            "&" => Op::And,
            "|" => Op::Or,
            "^" => Op::Xor,
            "<<" => Op::Shl,
            ">>" => Op::Shr,
            "==" => Op::Eq,
            "!=" => Op::Ne,
            "<" => Op::Lt,
            _ => Op::Le,
        };
        Expr::op(op, [left, right])
    }

    fn divisor(&mut self, divisor: Expr, site: Site) -> Expr {
        let divisor = self.bind("divisor", divisor);
        self.check(divisor.clone().differs(divisor.like(0)), site);
        divisor
    }

    /// The real and the imaginary part. Complex numbers are the only structs that have operators.
    fn parts(&mut self, number: Expr) -> [Expr; 2] {
        let number = self.bind("number", number);
        [number.member(0), number.member(1)]
    }

    fn complex(&mut self, operator: &str, left: Expr, right: Expr) -> Expr {
        let ty = left.ty().clone();
        let [a, b] = self.parts(left);
        let [c, d] = self.parts(right);
        let parts = match operator {
            "==" => return a.equals(c) & b.equals(d),
            "!=" => return a.differs(c) | b.differs(d),
            "+" => [a + c, b + d],
            "-" => [a - c, b - d],
            "*" => [a.clone() * c.clone() - b.clone() * d.clone(), a * d + b * c],
            _ => {
                // Smith's method, which squares nothing and so overflows only near the ends of the range.
                let is_flat = self.bind("is_flat", abs(d.clone()).at_most(abs(c.clone())));
                let mut pick = |name, yes: &Expr, no: &Expr| {
                    self.bind(name, is_flat.clone().select(yes.clone(), no.clone()))
                };
                let large = pick("large", &c, &d);
                let small = pick("small", &d, &c);
                let first = pick("first", &a, &b);
                let second = pick("second", &b, &a);
                let ratio = self.bind("ratio", small.clone() / large.clone());
                let scale = self.bind("scale", large + small * ratio.clone());
                let imaginary =
                    self.bind("imaginary", (second.clone() - first.clone() * ratio.clone()) / scale.clone());
                [(first + second * ratio) / scale, is_flat.select(imaginary.clone(), -imaginary)]
            }
        };
        Expr::compose(ty, parts.into())
    }

    pub(super) fn number_method(&mut self, name: &str, operands: Vec<Expr>, site: Site) -> Flow<Expr> {
        let Some(scalar) = operands[0].ty().scalar() else {
            let ty = operands[0].ty().clone();
            return match (name, self.parts(operands[0].clone())) {
                ("conj", [re, im]) if ty.to_string() == "Complex" => Ok(Expr::compose(ty, vec![re, -im])),
                ("norm_sqr", [re, im]) if ty.to_string() == "Complex" => {
                    Ok(re.clone() * re + im.clone() * im)
                }
                _ => self.refuse(format!("`{name}` of {ty} is not a helper")),
            };
        };
        let plain_name = name.trim_start_matches("wrapping_").replace('_', "");
        if let Some(&op) = Op::ALL
            .iter()
            .find(|op| format!("{op:?}").eq_ignore_ascii_case(&plain_name) && op.accepts(scalar))
        {
            return Ok(Expr::op(op, operands));
        }

        let operands: Vec<_> = operands.into_iter().map(|operand| self.bind("value", operand)).collect();
        let a = operands[0].clone();
        let b = operands[operands.len().min(2) - 1].clone();
        let limit = |limit: i128| Expr::from_bits(scalar, limit as u64);
        let infinity = || Expr::from(f32::INFINITY).cast(scalar);
        Ok(match name {
            "clamp" => {
                let high = operands[2].clone();
                let raised = self.bind("raised", a.clone().less(b.clone()).select(b, a));
                high.clone().less(raised.clone()).select(high, raised)
            }
            "div_ceil" => div_ceil(a, self.divisor(b, site)),
            "mul_high" if scalar.size() < 8 => {
                let wide = if scalar.is_signed() { Scalar::I64 } else { Scalar::U64 };
                ((a.cast(wide) * b.cast(wide)) >> scalar.bits().into()).cast(scalar)
            }
            "mul_high" => {
                // A negative factor counts 2⁶⁴ too high as an unsigned one.
                let excess = |factor: &Expr, other: &Expr| factor.clone() >> 63u32.into() & other.clone();
                let unsigned =
                    Expr::op(Op::MulHigh, [a.clone().cast(Scalar::U64), b.clone().cast(Scalar::U64)]);
                unsigned.cast(scalar) - excess(&a, &b) - excess(&b, &a)
            }
            "rem_euclid" => {
                let divisor = if scalar.is_float() { b } else { self.divisor(b, site) };
                let remainder = self.bind("remainder", a % divisor.clone());
                remainder.clone().less(remainder.like(0)).select(remainder.clone() + abs(divisor), remainder)
            }
            "abs_diff" => {
                a.clone().less(b.clone()).select(b.clone() - a.clone(), a - b).cast(scalar.unsigned())
            }
            "saturating_add" | "saturating_sub" => {
                let adds = name == "saturating_add";
                let wrapped =
                    self.bind("wrapped", if adds { a.clone() + b.clone() } else { a.clone() - b.clone() });
                let rises = if adds { b.like(0).less(b) } else { b.clone().less(b.like(0)) };
                let (least, greatest) = scalar.limits();
                let upward = wrapped.clone().less(a.clone()).select(limit(greatest), wrapped.clone());
                rises.select(upward, a.less(wrapped.clone()).select(limit(least), wrapped))
            }
            "rotate_left" | "rotate_right" => {
                let bits = a.cast(scalar.unsigned());
                let distance = if name == "rotate_left" { b } else { -b };
                (bits.clone() << distance.clone() | bits >> -distance).cast(scalar)
            }
            "trailing_zeros" => Expr::op(Op::CountOnes, [!a.clone() & (a.clone() - a.like(1))]),
            "recip" => a.like(1) / a,
            "fract" => a.clone() - Expr::op(Op::Trunc, [a]),
            "is_nan" => a.clone().differs(a),
            "is_finite" => abs(a).less(infinity()),
            "is_infinite" => abs(a).equals(infinity()),
            "is_sign_negative" => {
                let bits = a.bitcast(scalar.unsigned());
                (bits.clone() >> (scalar.bits() - 1).into()).differs(bits.like(0))
            }
            _ => return self.refuse(format!("`{name}` of {scalar} is not a helper")),
        })
    }
}
