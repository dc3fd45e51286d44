//! A backend's lowering of the typed form gives what the interpreter gives.

use wakeline::ir::interpreter::{self, Argument};
use wakeline::ir::{Access, AtomicOp, Builder, Expr, Op, Scalar, Statement};
use wakeline::{Device, Grid, Kernel, Result, args};

use super::Open;

const INTEGERS: [Scalar; 8] =
    [Scalar::I8, Scalar::I16, Scalar::I32, Scalar::I64, Scalar::U8, Scalar::U16, Scalar::U32, Scalar::U64];

/// A value that a program computes, with its name for a failure.
type Named = (String, Expr);

fn to_bits(value: Expr) -> Expr {
    match value.ty().scalar().expect("it is a scalar") {
        Scalar::Bool => value.cast(Scalar::U64),
        scalar => value.bitcast(scalar.unsigned()).cast(Scalar::U64),
    }
}

fn to_f64(scalar: Scalar, bits: u64) -> f64 {
    f64::from_bits(Expr::from_bits(scalar, bits).cast(Scalar::F64).as_constant().expect("constants fold"))
}

/// The bits of each of `values` as a `scalar`.
fn operands<T: Copy + Into<Expr>>(scalar: Scalar, values: &[T]) -> Vec<u64> {
    values.iter().map(|&value| value.into().cast(scalar).as_constant().expect("constants fold")).collect()
}

fn edges(scalar: Scalar) -> Vec<u64> {
    if scalar.is_float() {
        return operands(scalar, &[0.0, 0.1, -0.1, 2.5, -3.5, 300.0, -1e30, f64::INFINITY, f64::NAN]);
    }
    let (least, greatest) = scalar.limits();
    operands(scalar, &[0, 1, -1, 7, -20, 67, least as i64, greatest as i64])
}

/// Runs `compute` on each pair of `values`, on the device and in the interpreter. Floats may differ by the relative `tolerance`.
async fn compare(
    device: &Device,
    scalar: Scalar,
    values: &[u64],
    tolerance: f64,
    compute: impl FnOnce(&mut Builder, Expr, Expr) -> Vec<Named>,
) -> Result<()> {
    let pairs: Vec<u64> = values.iter().flat_map(|&a| values.iter().flat_map(move |&b| [a, b])).collect();
    let items = pairs.len() / 2;
    let mut builder = Builder::new("compute");
    let input = builder.buffer("pairs", Scalar::U64, Access::Read);
    let output = builder.buffer("results", Scalar::U64, Access::Write);
    let item = builder.bind("item", Expr::global_id(0));
    let [a, b] = [0u64, 1].map(|side| {
        let bits = builder.element(input, item.clone() * 2u64.into() + side.into()).load();
        builder.bind("operand", bits.cast(scalar.unsigned()).bitcast(scalar))
    });
    let results = compute(&mut builder, a, b);
    for (row, (_, value)) in results.iter().enumerate() {
        let place = builder.element(output, item.clone() + (row * items).into());
        builder.store(place, to_bits(value.clone()));
    }
    let program = builder.finish().expect("it is well typed");

    let pair_bytes: Vec<u8> = pairs.iter().flat_map(|bits| bits.to_ne_bytes()).collect();
    let mut expected = vec![0; 8 * results.len() * items];
    let mut arguments = [Argument::Read(&pair_bytes), Argument::Write(&mut expected)];
    interpreter::run(&program, [items, 1, 1], [1; 3], &mut arguments).expect("it stays in bounds");

    let queue = device.queue()?;
    let kernel = device.load(&Kernel::from_program(program)).await?;
    let input = queue.upload_new(pairs.clone())?;
    let mut output = device.alloc::<u64>(results.len() * items)?;
    // SAFETY: each work-item has a pair, and an element in each row of results.
    unsafe { queue.launch(&kernel, Grid::covering(items, 1), args![&input, &mut output]) }?;

    for (index, (&found, bytes)) in queue.download(&output)?.await?.iter().zip(expected.chunks(8)).enumerate()
    {
        let expected = u64::from_ne_bytes(bytes.try_into().expect("a chunk has 8 bytes"));
        let (name, value) = &results[index / items];
        let result = value.ty().scalar().expect("it is a scalar");
        let is_close = result.is_float() && {
            let [found, expected] = [found, expected].map(|bits| to_f64(result, bits));
            found.is_nan() && expected.is_nan() || (found - expected).abs() < tolerance * expected.abs()
        };
        let pair = &pairs[index % items * 2..][..2];
        assert!(
            found == expected || is_close,
            "{name} of the {scalar} operands {pair:x?} gave the bits {found:x}, and should give {expected:x}"
        );
    }
    Ok(())
}

fn floats(device: &Device) -> Vec<Scalar> {
    let has_f64 = device.info().capabilities.has_f64();
    [Scalar::F32, Scalar::F64].into_iter().filter(|&scalar| scalar == Scalar::F32 || has_f64).collect()
}

/// Applies each operation on `a`'s type that is exact, or each that is not.
fn operations(is_exact: bool, a: &Expr, b: &Expr) -> Vec<Named> {
    let scalar = a.ty().scalar().expect("it is a scalar");
    let apply = |&op: &Op| {
        let second = if matches!(op, Op::Shl | Op::Shr) { b.clone().cast(Scalar::U32) } else { b.clone() };
        // With this addend, `MulAdd` gives the product's rounding error.
        let all = [a.clone(), second, -(a.clone() * b.clone())];
        (format!("{op:?}"), Expr::op(op, &all[..op.arity()]))
    };
    Op::ALL.iter().filter(|op| op.accepts(scalar) && op.is_exact() == is_exact).map(apply).collect()
}

pub(super) async fn exact_operations_and_casts_give_the_interpreters_bits(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let numbers = [&INTEGERS[..], &floats(&device), &[Scalar::F16, Scalar::Bf16]].concat();
    for &scalar in &numbers {
        compare(&device, scalar, &edges(scalar), 0.0, |_, a, b| {
            let casts = numbers.iter().map(|&to| (format!("a cast to {to}"), a.clone().cast(to)));
            casts.chain(operations(true, &a, &b)).collect()
        })
        .await?;
    }
    Ok(())
}

pub(super) async fn functions_are_close_to_the_interpreters(open: Open<'_>) -> Result<()> {
    let device = open()?;
    for scalar in floats(&device) {
        let tolerance = if scalar == Scalar::F32 { 1e-5 } else { 1e-13 };
        let values = operands(scalar, &[0.3, -0.7, 2.5]);
        compare(&device, scalar, &values, tolerance, |_, a, b| operations(false, &a, &b)).await?;
    }
    Ok(())
}

pub(super) async fn atomics_and_jumps_do_what_the_interpreter_does(open: Open<'_>) -> Result<()> {
    use AtomicOp::*;
    let device = open()?;
    for scalar in [Scalar::I32, Scalar::U32] {
        compare(&device, scalar, &edges(scalar), 0.0, |builder, a, b| {
            let mut results = Vec::new();
            let cell = builder.shared("cell", scalar, 1, Access::Atomic);
            for op in [Swap, CompareAndSwap, Add, Min, Max, And, Or, Xor] {
                builder.store(builder.element(cell, 0u32.into()), a.clone());
                builder.push(Statement::Barrier);
                let old =
                    builder.atomic(op, cell, 0u32.into(), [b.clone(), a.like(5)][..op.arity()].to_vec());
                let new = builder.atomic(Load, cell, 0u32.into(), Vec::new());
                builder.push(Statement::Barrier);
                results.push((format!("the old value of an atomic {op:?}"), old));
                results.push((format!("an atomic {op:?}"), new));
            }
            let sum = builder.variable("sum", a.like(0));
            let sum = builder.place(sum);
            builder.for_range("round", a.like(0), a.like(9), |builder, round| {
                builder.when(round.clone().equals(a.clone()), |builder| builder.push(Statement::Continue));
                builder.when(round.clone().equals(b), |builder| builder.push(Statement::Break));
                builder.store(sum.clone(), sum.load() + round);
            });
            results.push(("a loop with `Continue` and `Break`".into(), sum.load()));
            results
        })
        .await?;
    }
    Ok(())
}
