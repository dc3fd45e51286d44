//! Emits expressions. Where C leaves a result undefined, a small function defines it as [`Op`] does.

use super::{Emitter, names};
use crate::{Builtin, Expr, ExprKind, Op, Place, Root, Scalar, Selector, Type, evaluate};

/// How tightly a piece of C binds. Operators whose order people misremember are all `Loose`, and so get parentheses.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binding {
    Loose,
    Comparison,
    Sum,
    Product,
    Prefix,
    Primary,
}

struct Code(String, Binding);

impl Code {
    fn at_least(self, binding: Binding) -> String {
        if self.1 >= binding { self.0 } else { format!("({})", self.0) }
    }
}

/// The position in a table's pair for 32 and 64 bits.
fn width(scalar: Scalar) -> usize {
    usize::from(scalar.size() == 8)
}

impl Emitter<'_> {
    /// An expression with exactly its own type.
    pub(super) fn expr(&mut self, expr: &Expr) -> String {
        self.code(expr).0
    }

    /// An expression that its context converts, so that a small integer needs no suffix.
    pub(super) fn value(&mut self, expr: &Expr) -> String {
        self.converted(expr).0
    }

    fn converted(&mut self, expr: &Expr) -> Code {
        match (expr.ty().scalar(), expr.as_constant()) {
            (Some(scalar), Some(bits @ 0..0x10000))
                if scalar.is_integer() && evaluate::integer(scalar, bits) >= 0 =>
            {
                Code(bits.to_string(), Binding::Primary)
            }
            _ => self.code(expr),
        }
    }

    pub(super) fn place(&mut self, place: &Place) -> String {
        let (mut text, mut ty) = match &place.root {
            Root::Variable(id) => (self.variables[id.0].clone(), &self.program.variables[id.0].ty),
            Root::Element(id, index) => {
                let index = self.value(index);
                (format!("{}[{index}]", self.memories[id.0]), &self.program.memories[id.0].element)
            }
        };
        for selector in &place.path {
            let (suffix, position) = match selector {
                Selector::Member(position) => (member(ty, *position), *position),
                Selector::Index(index) => (format!(".at[{}]", self.value(index)), 0),
            };
            text += &suffix;
            ty = ty.member(position).unwrap_or(ty);
        }
        text
    }

    fn code(&mut self, expr: &Expr) -> Code {
        let ty = expr.ty();
        let scalar = ty.scalar().unwrap_or(Scalar::Bool);
        let primary = match expr.kind() {
            ExprKind::Constant(bits) => return self.constant(scalar, *bits),
            ExprKind::Op(op, operands) => return self.operation(*op, operands),
            ExprKind::Cast(value) => return self.cast(value, scalar),
            ExprKind::Bitcast(value) => {
                let from = value.ty().scalar().unwrap_or(scalar);
                let value = self.code(value).at_least(Binding::Prefix);
                return Code(self.bitcast(&value, from, scalar), Binding::Prefix);
            }
            ExprKind::Select(condition, yes, no) => {
                let [test, first, second] =
                    [condition, yes, no].map(|part| self.code(part).at_least(Binding::Comparison));
                let text = match (scalar, yes.as_constant(), no.as_constant()) {
                    (Scalar::Bool, _, Some(0)) => format!("{test} && {first}"),
                    (Scalar::Bool, Some(1), _) => format!("{test} || {second}"),
                    _ => format!("{test} ? {first} : {second}"),
                };
                return Code(text, Binding::Loose);
            }
            ExprKind::Zero => {
                self.table.compound.replace('$', &self.stored_type(ty)) + self.table.zero_members
            }
            ExprKind::Builtin(builtin, axis) => {
                let name = match builtin {
                    Builtin::LocalId => "LOCAL_ID",
                    Builtin::GroupId => "GROUP_ID",
                    Builtin::GroupSize => "GROUP_SIZE",
                    Builtin::GroupCount => "GROUP_COUNT",
                };
                if *axis == 0 { name.into() } else { format!("{name}_ON({axis})") }
            }
            ExprKind::Load(place @ Place { root: Root::Element(id, _), .. })
                if self.program.memories[id.0].is_streamed && ty.scalar().is_some() =>
            {
                format!("LOAD_ONCE(&{})", self.place(place))
            }
            ExprKind::Load(place) => self.place(place),
            ExprKind::Call(routine, arguments) => {
                let name = self.routine(routine);
                return self.call(&name, arguments);
            }
            ExprKind::Compose(members) => self.compose(ty, members),
            ExprKind::Member(whole, position) => {
                self.code(whole).at_least(Binding::Primary) + &member(whole.ty(), *position)
            }
        };
        Code(primary, Binding::Primary)
    }

    fn compose(&mut self, ty: &Type, members: &[Expr]) -> String {
        let mut parts = Vec::new();
        for member in members.iter().filter(|member| member.ty().size() > 0) {
            // C computes with small types as `int`, which C++ does not narrow within braces.
            parts.push(if member.ty().scalar().is_some() && member.ty().size() < 4 {
                format!(
                    "({}){}",
                    self.stored_type(member.ty()),
                    self.converted(member).at_least(Binding::Prefix)
                )
            } else {
                self.expr(member)
            });
        }
        let list =
            if let Type::Array(..) = ty { format!("{{{}}}", parts.join(", ")) } else { parts.join(", ") };
        format!("{}{{{list}}}", self.table.compound.replace('$', &self.stored_type(ty)))
    }

    fn constant(&mut self, scalar: Scalar, bits: u64) -> Code {
        let long = self.table.long;
        let value = evaluate::integer(scalar, bits);
        let text = match scalar {
            Scalar::Bool => (bits != 0).to_string(),
            Scalar::F32 | Scalar::F64 if !evaluate::float(scalar, bits).is_finite() => {
                let suffix = if scalar == Scalar::F64 { long } else { "" };
                self.bitcast(&format!("{bits:#x}u{suffix}"), scalar.unsigned(), scalar)
            }
            Scalar::F32 => format!("{:?}f", f32::from_bits(bits as u32)),
            Scalar::F64 => format!("{:?}", f64::from_bits(bits)),
            Scalar::F16 | Scalar::Bf16 => format!("(u16){bits:#x}"),
            Scalar::U32 if bits > 0xffff => format!("{bits:#x}u"),
            Scalar::U32 => format!("{bits}u"),
            Scalar::U64 if bits > 0xffff => format!("{bits:#x}u{long}"),
            Scalar::U64 => format!("{bits}u{long}"),
            // The least value has no literal, since its magnitude does not fit.
            Scalar::I32 | Scalar::I64 if value == scalar.limits().0 => format!("({scalar}){bits:#x}u{long}"),
            Scalar::I32 => value.to_string(),
            Scalar::I64 => format!("{value}{long}"),
            _ => format!("({scalar}){value}"),
        };
        let binding = if text.starts_with(['(', '-']) { Binding::Prefix } else { Binding::Primary };
        Code(text, binding)
    }

    /// `value` binds at least as tightly as a cast, and so does the result.
    pub(super) fn bitcast(&mut self, value: &str, from: Scalar, to: Scalar) -> String {
        let is_float = |scalar| matches!(scalar, Scalar::F32 | Scalar::F64);
        let bits = if is_float(from) {
            self.table.float_to_bits[width(from)].replace('$', value)
        } else {
            value.into()
        };
        if is_float(to) {
            self.table.bits_to_float[width(to)].replace('$', &bits)
        } else if to == from.unsigned() && is_float(from) {
            bits
        } else {
            format!("({}){bits}", self.stored_type(&to.into()))
        }
    }

    fn cast(&mut self, value: &Expr, to: Scalar) -> Code {
        let from = value.ty().scalar().unwrap_or(to);
        if let (Scalar::F32, Scalar::U32 | Scalar::I32, Some(functions)) =
            (from, to, self.table.saturating_casts)
        {
            return self.call(functions[usize::from(to.is_signed())], std::slice::from_ref(value));
        }
        let body = match (from, to) {
            (Scalar::F16, _) => format!("u16 bits = a; f32 value; {} return value;", self.table.widen_f16),
            (_, Scalar::F16) => format!("f32 value = a; u16 bits; {} return bits;", self.table.narrow_f16),
            (Scalar::Bf16, _) => format!("return {};", self.bitcast("(u32)a << 16", Scalar::U32, to)),
            (_, Scalar::Bf16) => format!(
                "u32 bits = {}; return a != a ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;",
                self.bitcast("a", from, Scalar::U32)
            ),
            _ if from.is_float() && to.is_integer() => {
                let (least, greatest) = to.limits();
                let [low, high] =
                    [least, greatest + 1].map(|limit| self.expr(&Expr::from(limit as f64).cast(from)));
                let [least, greatest] =
                    [least, greatest].map(|limit| self.expr(&Expr::from_bits(to, limit as u64)));
                format!("return a != a ? 0 : a <= {low} ? {least} : a >= {high} ? {greatest} : ({to})a;")
            }
            _ => {
                return Code(
                    format!("({to}){}", self.code(value).at_least(Binding::Prefix)),
                    Binding::Prefix,
                );
            }
        };
        self.function(&format!("{from}_to_{to}"), to, std::slice::from_ref(value), &body)
    }

    /// Defines a function of `a` and `b`, and calls it.
    fn function(&mut self, name: &str, result: Scalar, operands: &[Expr], body: &str) -> Code {
        let typed = operands.iter().zip(["a", "b"]);
        let parameters: Vec<_> =
            typed.map(|(operand, name)| format!("{} {name}", self.stored_type(operand.ty()))).collect();
        let result = self.stored_type(&result.into());
        self.define(format!("FUNCTION {result} {name}({}) {{ {body} }}", parameters.join(", ")));
        self.call(name, operands)
    }

    fn call(&mut self, function: &str, operands: &[Expr]) -> Code {
        let operands: Vec<_> = operands.iter().map(|operand| self.expr(operand)).collect();
        Code(format!("{function}({})", operands.join(", ")), Binding::Primary)
    }

    fn infix(&mut self, symbol: &str, binding: Binding, operands: &[Expr]) -> Code {
        let (left_needs, right_needs) = match binding {
            Binding::Sum => (Binding::Sum, Binding::Product),
            Binding::Product => (Binding::Product, Binding::Prefix),
            Binding::Comparison => (Binding::Sum, Binding::Sum),
            _ if matches!(symbol, "&&" | "||") => (Binding::Comparison, Binding::Comparison),
            _ => (Binding::Prefix, Binding::Prefix),
        };
        let left = self.code(&operands[0]).at_least(left_needs);
        Code(format!("{left} {symbol} {}", self.converted(&operands[1]).at_least(right_needs)), binding)
    }

    fn prefix(&mut self, symbol: &str, operand: &Expr) -> Code {
        Code(format!("{symbol}{}", self.code(operand).at_least(Binding::Primary)), Binding::Prefix)
    }

    fn operation(&mut self, op: Op, operands: &[Expr]) -> Code {
        let scalar = operands[0].ty().scalar().unwrap_or(Scalar::Bool);
        match op {
            Op::Eq => self.infix("==", Binding::Comparison, operands),
            Op::Ne => self.infix("!=", Binding::Comparison, operands),
            Op::Lt => self.infix("<", Binding::Comparison, operands),
            Op::Le => self.infix("<=", Binding::Comparison, operands),
            Op::And if scalar == Scalar::Bool => self.infix("&&", Binding::Loose, operands),
            Op::Or if scalar == Scalar::Bool => self.infix("||", Binding::Loose, operands),
            Op::Xor if scalar == Scalar::Bool => self.infix("!=", Binding::Comparison, operands),
            Op::Not if scalar == Scalar::Bool => self.prefix("!", &operands[0]),
            _ if scalar.is_float() => self.float_operation(op, scalar, operands),
            _ => self.integer_operation(op, scalar, operands),
        }
    }

    fn float_operation(&mut self, op: Op, scalar: Scalar, operands: &[Expr]) -> Code {
        let function = match (op, self.table.rounded_product) {
            (Op::Add, _) => return self.infix("+", Binding::Sum, operands),
            (Op::Sub, _) => return self.infix("-", Binding::Sum, operands),
            (Op::Div, _) => return self.infix("/", Binding::Product, operands),
            (Op::Neg, _) => return self.prefix("-", &operands[0]),
            (Op::Mul, None) => return self.infix("*", Binding::Product, operands),
            (Op::Mul, Some(functions)) => functions[width(scalar)],
            (Op::Rem, _) => "fmod",
            (Op::Abs, _) => "fabs",
            (Op::Min, _) => "fmin",
            (Op::Max, _) => "fmax",
            (Op::MulAdd, _) => "fma",
            (Op::RoundTiesEven, _) => "rint",
            (Op::Ln, _) => "log",
            (Op::Ln1p, _) => "log1p",
            (Op::Powf, _) => "pow",
            _ => &format!("{op:?}").to_lowercase(),
        };
        self.call(function, operands)
    }

    fn integer_operation(&mut self, op: Op, scalar: Scalar, operands: &[Expr]) -> Code {
        // C wraps only unsigned types that are at least as wide as `int`.
        let word = if scalar.size() == 8 { Scalar::U64 } else { Scalar::U32 };
        let wraps = scalar == word;
        let is_wide = scalar.size() >= 4;
        let right = operands.get(1).and_then(Expr::as_constant);
        let is_plain_divisor = is_wide && right.is_some_and(|bits| evaluate::integer(scalar, bits) > 0);
        let is_plain_distance = right.is_some_and(|bits| bits < scalar.bits().into());
        let mask = scalar.bits() - 1;
        let unsigned = scalar.unsigned();
        let result = match op {
            Op::Add if wraps => return self.infix("+", Binding::Sum, operands),
            Op::Sub if wraps => return self.infix("-", Binding::Sum, operands),
            Op::Mul if wraps => return self.infix("*", Binding::Product, operands),
            Op::Div if is_plain_divisor => return self.infix("/", Binding::Product, operands),
            Op::Rem if is_plain_divisor => return self.infix("%", Binding::Product, operands),
            Op::Shl if wraps && is_plain_distance => return self.infix("<<", Binding::Loose, operands),
            Op::Shr if is_wide && is_plain_distance => return self.infix(">>", Binding::Loose, operands),
            Op::And if is_wide => return self.infix("&", Binding::Loose, operands),
            Op::Or if is_wide => return self.infix("|", Binding::Loose, operands),
            Op::Xor if is_wide => return self.infix("^", Binding::Loose, operands),
            Op::Not if is_wide => return self.prefix("~", &operands[0]),
            Op::MulHigh => return self.call(self.table.mul_high[width(scalar)], operands),
            Op::Add => format!("({word})a + ({word})b"),
            Op::Sub => format!("({word})a - ({word})b"),
            Op::Mul => format!("({word})a * ({word})b"),
            Op::Neg => format!("0 - ({word})a"),
            Op::Abs => format!("a < 0 ? 0 - ({word})a : ({word})a"),
            Op::Div if scalar.is_signed() => {
                format!("b == 0 ? 0 : b == -1 ? ({scalar})(0 - ({word})a) : a / b")
            }
            Op::Rem if scalar.is_signed() => "b == 0 ? a : b == -1 ? 0 : a % b".into(),
            Op::Div => "b == 0 ? 0 : a / b".into(),
            Op::Rem => "b == 0 ? a : a % b".into(),
            Op::Min => "a < b ? a : b".into(),
            Op::Max => "a < b ? b : a".into(),
            Op::And => "a & b".into(),
            Op::Or => "a | b".into(),
            Op::Xor => "a ^ b".into(),
            Op::Not => "~a".into(),
            Op::Shl => format!("({word})a << (b & {mask})"),
            Op::Shr => format!("a >> (b & {mask})"),
            Op::CountOnes => format!("{}(({word})({unsigned})a)", self.table.count_ones[width(scalar)]),
            _ => {
                let spare = word.bits() - scalar.bits();
                format!("{}(({word})({unsigned})a) - {spare}", self.table.leading_zeros[width(scalar)])
            }
        };
        let name = format!("{op:?}_{scalar}").to_lowercase();
        self.function(&name, op.result(scalar), operands, &format!("return {result};"))
    }
}

fn member(ty: &Type, position: usize) -> String {
    match ty {
        Type::Struct(structure) => format!(".{}", names::fields(structure)[position]),
        _ => format!(".at[{position}]"),
    }
}
