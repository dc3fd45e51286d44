//! Emits operations and casts on the bits of numbers.

use wakeline_core::ir::{Expr, Op, Scalar};

use super::{Emitter, literal, word_of};

fn sign_of(scalar: Scalar) -> String {
    literal(scalar, 1 << (scalar.bits() - 1))
}

/// Clears the bits of a result that its type lacks.
fn wrapped(text: String, scalar: Scalar) -> String {
    if scalar.size() >= 4 { text } else { format!("({text} & {}u)", (1u32 << scalar.bits()) - 1) }
}

fn scalar_of(expr: &Expr) -> Scalar {
    expr.ty().scalar().expect("the program was validated")
}

impl Emitter<'_> {
    pub(super) fn operation(&mut self, op: Op, operands: &[Expr]) -> String {
        let scalar = scalar_of(&operands[0]);
        if scalar.is_float() {
            return self.float_operation(op, scalar, operands);
        }
        let is_unsigned = !scalar.is_signed();
        let right = operands.get(1).and_then(Expr::as_constant);
        let is_plain_divisor = is_unsigned && right.is_some_and(|bits| bits > 0);
        let is_plain_distance = right.is_some_and(|bits| bits < scalar.bits().into());
        let symbol = match op {
            Op::Not if scalar == Scalar::Bool => return format!("(!{})", self.expr(&operands[0])),
            Op::Not => return wrapped(format!("(~{})", self.expr(&operands[0])), scalar),
            Op::Min if is_unsigned => return format!("min({})", self.list(operands)),
            Op::Max if is_unsigned => return format!("max({})", self.list(operands)),
            Op::Xor if scalar == Scalar::Bool => "!=",
            Op::Add => "+",
            Op::Sub => "-",
            Op::Mul => "*",
            Op::And => "&",
            Op::Or => "|",
            Op::Xor => "^",
            Op::Eq => "==",
            Op::Ne => "!=",
            Op::Lt if is_unsigned => "<",
            Op::Le if is_unsigned => "<=",
            Op::Div if is_plain_divisor => "/",
            Op::Rem if is_plain_divisor => "%",
            Op::Shl if is_plain_distance => "<<",
            Op::Shr if is_plain_distance && is_unsigned => ">>",
            _ => return format!("{}({})", self.integer_helper(op, scalar), self.list(operands)),
        };
        let text = format!("({} {symbol} {})", self.expr(&operands[0]), self.expr(&operands[1]));
        if matches!(op, Op::Add | Op::Sub | Op::Mul | Op::Shl) { wrapped(text, scalar) } else { text }
    }

    /// The name of a function of `a` and perhaps `b`.
    fn integer_helper(&mut self, op: Op, scalar: Scalar) -> String {
        let word = word_of(scalar);
        let zero = literal(scalar, 0);
        let one = literal(scalar, 1);
        let sign = sign_of(scalar);
        let distance = format!("(b & {}u)", scalar.bits() - 1);
        let negated_if = |value: &str, condition: &str| {
            format!("select({value}, {}, {condition})", wrapped(format!("({zero} - {value})"), scalar))
        };
        let size = |value: &str| {
            if scalar.is_signed() { negated_if(value, &format!("{value} >= {sign}")) } else { value.into() }
        };
        let is_below = format!("(a ^ {sign}) < (b ^ {sign})");
        let result = match op {
            Op::Neg => wrapped(format!("({zero} - a)"), scalar),
            Op::Abs => size("a"),
            Op::Lt => is_below,
            Op::Le => format!("(a ^ {sign}) <= (b ^ {sign})"),
            Op::Min => format!("select(b, a, ({is_below}))"),
            Op::Max => format!("select(a, b, ({is_below}))"),
            Op::Div | Op::Rem => {
                let (symbol, signs, by_zero) = if op == Op::Div { ("/", "(a ^ b)", &*zero) } else { ("%", "a", "a") };
                let operands = [size("a"), format!("max({}, {one})", size("b"))];
                let mut result = match word {
                    "u64" => format!("{}({})", self.wide_division(op, symbol), operands.join(", ")),
                    _ => format!("({})", operands.join(symbol)),
                };
                if scalar.is_signed() {
                    result = negated_if(&result, &format!("{signs} >= {sign}"));
                }
                format!("select({result}, {by_zero}, b == {zero})")
            }
            Op::Shl => wrapped(format!("(a << {distance})"), scalar),
            Op::Shr if scalar.is_signed() => wrapped(format!("(((a ^ {sign}) >> {distance}) - ({sign} >> {distance}))"), scalar),
            Op::Shr => format!("a >> {distance}"),
            // Vulkan counts bits only in words of 32.
            Op::CountOnes if word == "u64" => "countOneBits(u32(a)) + countOneBits(u32(a >> 32u))".into(),
            Op::CountOnes => "countOneBits(a)".into(),
            Op::LeadingZeros if word == "u64" => {
                "select(countLeadingZeros(u32(a >> 32u)), 32u + countLeadingZeros(u32(a)), u32(a >> 32u) == 0u)".into()
            }
            Op::LeadingZeros => format!("countLeadingZeros(a) - {}u", 32 - scalar.bits()),
            _ => unreachable!("{op:?} of {scalar} has been emulated"),
        };
        let second = match op {
            Op::Shl | Op::Shr => ", b: u32".into(),
            _ if op.arity() == 2 => format!(", b: {word}"),
            _ => String::new(),
        };
        let signature = format!("(a: {word}{second}) -> {}", word_of(op.result(scalar)));
        self.helper(format!("{op:?}_{scalar}").to_lowercase(), &signature, &format!("return {result};"))
    }

    /// The name of a function that divides in 32 bits where it can, which is several times faster.
    fn wide_division(&mut self, op: Op, symbol: &str) -> String {
        let body = format!(
            "if ((a | b) >> 32u) == 0lu {{ return u64(u32(a) {symbol} u32(b)); }} return a {symbol} b;"
        );
        self.helper(format!("wide_{op:?}").to_lowercase(), "(a: u64, b: u64) -> u64", &body)
    }

    /// A shader compiler may fuse or reorder the operations on floats, and may simplify `x - x` or `x * 0` as if there were no NaN. So
    /// each operand is combined with a zero that the compiler does not know, and the two operands with different ones.
    fn float_operation(&mut self, op: Op, scalar: Scalar, operands: &[Expr]) -> String {
        let word = word_of(scalar);
        self.module.has_f64 |= scalar == Scalar::F64;
        let mut values = Vec::new();
        for (position, operand) in operands.iter().enumerate() {
            let bits = self.expr(operand);
            let is_plain = match operand.clone().cast(Scalar::F64).as_constant().map(f64::from_bits) {
                Some(value) => value.is_normal() && value.abs() != 1.0,
                None => op == Op::MulAdd,
            };
            let zero = crate::interface::HIDDEN_ZEROS[position % 2];
            values.push(if is_plain {
                format!("bitcast<{scalar}>({bits})")
            } else {
                format!("bitcast<{scalar}>({bits} ^ {word}({zero}))")
            });
        }
        let result = match op {
            Op::Add => values.join(" + "),
            Op::Sub => values.join(" - "),
            Op::Mul => values.join(" * "),
            Op::MulAdd => format!("fma({})", values.join(", ")),
            _ => unreachable!("{op:?} of {scalar} has been emulated"),
        };
        format!("bitcast<{word}>({result})")
    }

    pub(super) fn cast(&mut self, value: &Expr, to: Scalar) -> String {
        let from = scalar_of(value);
        let word = word_of(to);
        if from.is_signed() && from.size() < 4 && to.is_float() {
            return self.expr(&value.clone().cast(Scalar::I32).cast(to));
        }
        let text = self.expr(value);
        if to.is_float() {
            self.module.has_f64 |= [from, to].contains(&Scalar::F64);
            let number = match from {
                Scalar::F32 | Scalar::F64 => format!(
                    "bitcast<{from}>({text} ^ {}({}))",
                    word_of(from),
                    crate::interface::HIDDEN_ZEROS[0]
                ),
                _ if from.is_signed() => format!("bitcast<{from}>({text})"),
                _ => text,
            };
            return format!("bitcast<{word}>({to}({number}))");
        }
        let converted = if word_of(from) == word { text } else { format!("{word}({text})") };
        if from.is_signed() && from.size() < to.size() {
            let sign = literal(to, 1 << (from.bits() - 1));
            wrapped(format!("(({converted} ^ {sign}) - {sign})"), to)
        } else if from.size() > to.size() {
            wrapped(converted, to)
        } else {
            converted
        }
    }
}
