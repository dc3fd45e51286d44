//! A program as a kernel's source. It is put together from fixed text and counters alone.

use std::fmt::Write;

use wakeline_core::Kernel;

use super::launch::{Form, GROUP, Key};
use super::program::Instruction;
use super::{Op, host};
use crate::DType;
use crate::dtype::{Kind, Rules};

const POWER: &str = include_str!("kernels/power.cl");

pub(super) fn kernel(key: &Key) -> Kernel {
    let entry = match key.form {
        Form::Map => include_str!("kernels/map.cl"),
        Form::Rows(_) => include_str!("kernels/fold_rows.cl"),
        Form::Columns(_) => include_str!("kernels/fold_columns.cl"),
    };
    let mut source = String::from(include_str!("kernels/multiply.cl"));
    write_all(&mut source, key).expect("a string takes any text");
    Kernel::new(key.form.entry_point(), source + include_str!("kernels/sizes.cl") + entry, host::run)
        .define("GROUP", GROUP)
        .define("WIDTH", key.width)
}

/// Defines what `sizes.cl` describes.
fn write_all(out: &mut String, Key { program, masks, axes, width, form }: &Key) -> std::fmt::Result {
    let (value, inputs): (_, Vec<_>) = (program.dtype().in_c(), program.types_of(Op::Input).collect());
    for dtype in crate::dtype::all().filter(|&dtype| dtype != DType::Bool) {
        if program.0.iter().any(|instruction| instruction.dtype.in_c() == dtype.in_c()) {
            let (name, align) =
                (dtype.in_c(), (dtype.size() * width).min(if *width > 1 { 16 } else { dtype.real().size() }));
            if dtype.is_complex() {
                writeln!(out, "typedef struct {{ {} re, im; }} {name};", dtype.real().in_c())?;
                writeln!(
                    out,
                    "FUNCTION {name} make_{name}({0} re, {0} im) {{ const {name} z = {{re, im}}; return z; }}",
                    dtype.real().in_c()
                )?;
            }
            writeln!(
                out,
                "typedef struct __attribute__((aligned({align}))) {{ {name} lanes[WIDTH]; }} wide_{name};"
            )?;
        }
    }
    if program.0.iter().any(|instruction| instruction.op == Op::Pow && instruction.dtype.is_exact()) {
        out.push_str(POWER);
    }
    writeln!(out, "typedef {value} Value;\ntypedef wide_{value} Values;")?;

    // Each has its parameter, its field and its name.
    let buffers = inputs.iter().enumerate().map(|(at, dtype)| {
        (
            format!("IN({}, x{at})", dtype.in_c()),
            format!("GLOBAL const {}* x{at}", dtype.in_c()),
            format!("x{at}"),
        )
    });
    let scalars =
        program.types_of(Op::Scalar).enumerate().map(|(at, dtype)| (dtype.in_c(), format!("s{at}")));
    let numbers = scalars.chain((1..*axes).map(|axis| ("u32", format!("d{axis}"))));
    let all: Vec<_> = buffers
        .chain(numbers.map(|(kind, name)| (format!("{kind} {name}"), format!("{kind} {name}"), name)))
        .collect();
    let list = |item: &dyn Fn(&(String, String, String)) -> String| all.iter().map(item).collect::<String>();
    let each_input = |item: &dyn Fn(usize, &str) -> String| {
        inputs.iter().enumerate().map(|(at, dtype)| item(at, dtype.in_c())).collect::<String>()
    };
    writeln!(out, "typedef struct {{ {}}} Operands;", list(&|own| format!("{}; ", own.1)))?;
    writeln!(out, "#define PARAMETERS {}", list(&|own| format!(", {}", own.0)))?;
    writeln!(
        out,
        "#define OPEN(name) {}const Operands name = {{{}}}",
        each_input(&|at, _| format!("BIND(x{at}); ")),
        list(&|own| format!("{}, ", own.2))
    )?;

    writeln!(
        out,
        "FUNCTION Value formula(const Operands in{}) {{",
        each_input(&|at, name| format!(", {name} a{at}"))
    )?;
    for (at, instruction) in program.0.iter().enumerate() {
        writeln!(out, "    const {} v{at} = {};", instruction.dtype.in_c(), text_of(instruction))?;
    }
    writeln!(out, "    return v{};\n}}", program.0.len() - 1)?;

    let mut indices: String = (1..*axes)
        .rev()
        .map(|axis| format!("const u32 i{axis} = i0 % in.d{axis}; i0 /= in.d{axis}; "))
        .collect();
    indices.insert_str(0, "u32 i0 = at; ");
    let place = |input: usize| match masks[input] {
        mask if mask.count_ones() as usize == *axes => "at".into(),
        mask => (0..*axes)
            .filter(|axis| mask >> axis & 1 == 1)
            .map(|axis| (axis, format!("i{axis}")))
            .reduce(|(_, outer), (axis, index)| (axis, format!("({outer} * in.d{axis} + {index})")))
            .map_or("0".into(), |(_, text)| text),
    };
    writeln!(out, "FUNCTION Value one(const Operands in, u32 at) {{\n    {indices}")?;
    writeln!(
        out,
        "    return formula(in{});\n}}",
        each_input(&|at, _| format!(", in.x{at}[{}]", place(at)))
    )?;

    let is_wide = |input: usize| masks[input] >> (axes - 1) & 1 == 1;
    let load = |at, name: &str| match is_wide(at) {
        true => {
            format!("    const wide_{name} a{at} = *(GLOBAL const wide_{name}*)(in.x{at} + {});\n", place(at))
        }
        false => format!("    const {name} a{at} = in.x{at}[{}];\n", place(at)),
    };
    let lanes = each_input(&|at, _| format!(", a{at}{}", if is_wide(at) { ".lanes[lane]" } else { "" }));
    writeln!(
        out,
        "FUNCTION Values several(const Operands in, u32 at) {{\n    {indices}\n{}    Values all;",
        each_input(&load)
    )?;
    writeln!(
        out,
        "#pragma unroll\n    for (u32 lane = 0; lane < WIDTH; lane++) all.lanes[lane] = formula(in{lanes});\n    return all;\n}}"
    )?;

    let (Form::Rows(op) | Form::Columns(op)) = *form else { return Ok(()) };
    let dtype = program.dtype();
    let (neutral, combined) = match (op, dtype.kind()) {
        (_, Kind::Complex) => {
            (format!("make_{value}(0, 0)"), format!("make_{value}(v0.re + v1.re, v0.im + v1.im)"))
        }
        (_, kind) => {
            let neutral = match op {
                Op::Add => "0".into(),
                _ if kind == Kind::Float => if op == Op::Min { "INFINITY" } else { "-INFINITY" }.into(),
                _ => literal(dtype.limits()[usize::from(op == Op::Min)]),
            };
            (
                format!("(Value){neutral}"),
                text_of(&Instruction { op, dtype, within: dtype, count: 2, operands: [0, 1, 0] }),
            )
        }
    };
    writeln!(
        out,
        "#define NEUTRAL ({neutral})\nFUNCTION Value combine(Value v0, Value v1) {{ return {combined}; }}"
    )
}

/// One that a cast turns into this integer.
fn literal(value: i128) -> String {
    format!("{:#x}UL", value as u64)
}

fn text_of(&Instruction { op, dtype, within, operands, .. }: &Instruction) -> String {
    let ([a, b, c], name, number) =
        (operands.map(|operand| format!("v{operand}")), dtype.in_c(), operands[0]);
    // Signed overflow is undefined in C, and narrow types would be promoted to a signed one.
    let (is_exact, is_signed, bits) =
        (within.is_exact(), within.kind() == Kind::Signed, if within.size() == 8 { "u64" } else { "u32" });
    let negated = format!("({name})(0 - ({bits}){a})");
    match op {
        Op::Input => format!("a{number}"),
        Op::Scalar => format!("in.s{number}"),
        Op::Halves => format!("({name}){number} / 2"),
        Op::Cast if dtype.is_exact() && !is_exact => {
            let [least, most] = dtype.limits();
            let [low, high] = [least, most].map(literal);
            format!(
                "{a} != {a} ? 0 : {a} <= {least}.0f ? ({name}){low} : {a} >= {}.0f ? ({name}){high} : ({name}){a}",
                most + 1
            )
        }
        Op::Cast => format!("({name}){a}"),
        Op::Select => format!("{a} ? {b} : {c}"),
        Op::Real => format!("{a}.re"),
        Op::Imag => format!("{a}.im"),
        Op::Pack => format!("make_{name}({a}, {b})"),
        Op::Min => format!("{a} < {b} || {a} != {a} ? {a} : {b}"),
        Op::Max => format!("{a} > {b} || {a} != {a} ? {a} : {b}"),
        Op::Add | Op::Sub | Op::Mul if is_exact => format!("({name})(({bits}){a} {} ({bits}){b})", op.name()),
        Op::Mul => format!("MULTIPLY_{name}({a}, {b})"),
        Op::Neg if is_exact => negated,
        Op::Neg => format!("-{a}"),
        Op::Abs if is_signed => format!("{a} < 0 ? {negated} : {a}"),
        Op::Abs if is_exact => a,
        Op::Div if is_signed => format!("{b} == 0 ? 0 : {b} == -1 ? {negated} : {a} / {b}"),
        Op::Rem if is_signed => format!("{b} == 0 || {b} == -1 ? 0 : {a} % {b}"),
        Op::Div | Op::Rem if is_exact => format!("{b} == 0 ? 0 : {a} {} {b}", op.name()),
        Op::Pow if is_exact => format!("({name})power({a}, {b})"),
        Op::Add | Op::Sub | Op::Div | Op::And | Op::Or | Op::Xor | Op::Eq | Op::Ne | Op::Lt | Op::Le => {
            format!("{a} {} {b}", op.name())
        }
        Op::Abs => format!("fabs({a})"),
        Op::Rem => format!("fmod({a}, {b})"),
        // CUDA's may be a unit too large, which beside the largest number is infinite.
        Op::Hypot => format!(
            "fmin(fabs({a}), fabs({b})) < 1e-9f * fmax(fabs({a}), fabs({b})) ? fmax(fabs({a}), fabs({b})) : hypot({a}, {b})"
        ),
        // The others have C's names.
        Op::Pow | Op::Atan2 | Op::Copysign => {
            format!("{}({a}, {b})", format!("{op:?}").to_lowercase())
        }
        _ => format!("{}({a})", format!("{op:?}").to_lowercase()),
    }
}
