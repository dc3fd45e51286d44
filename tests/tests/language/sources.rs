//! Generated source, tuned variants, and typed forms that are built by hand.

use wakeline::ir::{Access, Builder, Expr, Loop, Op, Scalar, Statement, Unroll};
use wakeline::lang::*;
use wakeline::{Dialect, Error, Grid, Kernel, Variant, args};
use wakeline_tests::{on_every_device, on_every_lowering};

use crate::fetch;

#[kernel]
fn saxpy(_: Item, factor: f32, #[each] x: &f32, #[each] y: &mut f32) {
    let scaled = factor * *x;
    *y += scaled;
}

#[test]
fn the_generated_source_keeps_the_user_s_names() {
    let expected = "\
#pragma OPENCL FP_CONTRACT OFF
KERNEL void saxpy_kernel(f32 factor, IN(f32, x), OUT(f32, y), u64 count) {
    BIND(x);
    BIND(y);
    const u64 index = (u64)GROUP_ID * (u64)GROUP_SIZE + (u64)LOCAL_ID;
    if (index < count) {
        const f32 scaled = factor * x[index];
        y[index] = y[index] + scaled;
    }
}
";

    assert_eq!(saxpy::definition().unwrap().source(Dialect::OpenCl).unwrap(), expected);
}

#[derive(Clone, Copy, Value)]
#[allow(non_camel_case_types)]
struct half {
    int: u32,
    r#while: u32,
}

#[kernel]
#[allow(non_snake_case)]
fn select(_: Item, float4: half, x_base: u32, #[each] x: &mut u32, #[each] global: &u32) {
    let (NAN, u32, größe, __shared__, min_u32, threadIdx) = (*global, 2, 3 + *x, *x, x_base.min(*x), *x + 1);
    assert!(größe > 0, "ends in a trigraph ??/\n#error */ __VA_ARGS__ \\");
    let failed = *x * 2;
    let failed = failed + 1;
    *x = float4.int + float4.r#while + NAN + u32 + größe + __shared__ + min_u32 + threadIdx + failed;
}

#[test]
fn names_and_messages_mean_nothing_to_c() {
    on_every_lowering(async |device| {
        let queue = device.queue()?;
        let (mut x, global) = (queue.upload_new(vec![10])?, queue.upload_new(vec![100])?);

        select::load(&device).await?.launch(&queue, half { int: 1000, r#while: 2000 }, 4, &mut x, &global)?;

        assert_eq!(fetch(&queue, &x).await?, [3000 + 100 + 2 + 13 + 10 + 4 + 11 + 21]);
        Ok(())
    });
}

#[test]
fn a_variant_or_a_host_function_takes_the_place_of_the_body() {
    const SUBTRACT: &str = "
        KERNEL void saxpy_kernel(f32 factor, IN(f32, x), OUT(f32, y), u64 count) {
            BIND(x);
            BIND(y);
            if (GLOBAL_ID < count) y[GLOBAL_ID] -= factor * x[GLOBAL_ID];
        }";
    fn subtract(args: &mut wakeline::HostArgs<'_>) {
        let (factor, x, y) = (args.value::<f32>(), args.read::<f32>(), args.write::<f32>());
        y.iter_mut().zip(x).for_each(|(y, x)| *y -= factor * x);
    }

    on_every_device(async |device| {
        let sign = if device.info().capabilities.dialect == Dialect::Typed { 1.0 } else { -1.0 };
        let queue = device.queue()?;
        let (x, mut y) = (queue.upload_new(vec![1.0, 2.0])?, device.alloc(2)?);
        let tune = |kernel: Kernel| {
            kernel.variant(Variant::cuda(SUBTRACT)).variant(Variant::opencl(SUBTRACT)).host(subtract)
        };

        // SAFETY: each has the generated parameters, and stays within them.
        unsafe { saxpy::load_tuned(&device, tune) }.await?.launch(&queue, 3.0, &x, &mut y)?;

        assert_eq!(fetch(&queue, &y).await?, [3.0 * sign, 6.0 * sign]);
        Ok(())
    });
}

#[test]
fn only_the_backends_that_compile_c_take_a_kernel_that_has_nothing_else() {
    on_every_device(async |device| {
        let kernel = Kernel::without_host("idle", "KERNEL void idle(u32 unused) {}");

        let loaded = device.load(&kernel).await;

        if matches!(device.info().capabilities.dialect, Dialect::Host | Dialect::Typed) {
            assert!(
                matches!(&loaded, Err(Error::Unsupported(text)) if text.contains("`idle`")),
                "{loaded:?}"
            );
            return Ok(());
        }
        loaded.map(drop)
    });
}

#[test]
fn a_hand_built_program_is_checked_when_it_is_finished_and_when_it_is_launched() {
    let build = |value: Expr| {
        let mut builder = Builder::new("put");
        let out = builder.buffer("out", Scalar::F32, Access::Write);
        builder.store(builder.element(out, 0u32.into()), value);
        builder.finish()
    };
    assert_eq!(build(1u32.into()).unwrap_err().to_string(), "a value of type u32 stands where f32 is needed");
    assert_eq!(
        build(Expr::from(1f32) + 1f64.into()).unwrap_err().to_string(),
        "Add does not apply to (f32, f64)"
    );

    on_every_lowering(async |device| {
        let (queue, kernel) =
            (device.queue()?, device.load(&Kernel::from_program(build(2.5f32.into()).unwrap())).await?);
        let (mut right, mut wrong) = (device.alloc::<f32>(1)?, device.alloc::<f64>(1)?);

        // SAFETY: one item writes one element.
        let refused = unsafe {
            queue.launch(&kernel, Grid::covering(1, 1), args![&mut right])?;
            queue.launch(&kernel, Grid::covering(1, 1), args![&mut wrong])
        };

        assert_eq!(fetch(&queue, &right).await?, [2.5]);
        assert!(matches!(&refused, Err(Error::InvalidArgument(text)) if text.contains("out")), "{refused:?}");
        Ok(())
    });
}

#[test]
fn a_hand_built_loop_can_be_unrolled_in_part() {
    let mut builder = Builder::new("halve");
    let x = builder.buffer("x", Scalar::U32, Access::Write);
    let own = builder.element(x, 0u32.into());
    let body = builder.block(|builder| builder.store(own.clone(), own.load() / 2u32.into()));
    let mut repeated = Loop::new(Expr::from(9u32).less(own.load()), body);
    repeated.unroll = Unroll::By(4);
    builder.push(Statement::Loop(repeated));
    let kernel = Kernel::from_program(builder.finish().unwrap());

    for dialect in [Dialect::Cuda, Dialect::OpenCl] {
        assert!(kernel.source(dialect).unwrap().contains("#pragma unroll 4\n    while ("));
    }
    on_every_lowering(async |device| {
        let queue = device.queue()?;
        let mut x = queue.upload_new(vec![1000u32])?;

        // SAFETY: one item changes one element.
        unsafe { queue.launch(&device.load(&kernel).await?, Grid::covering(1, 1), args![&mut x]) }?;

        assert_eq!(fetch(&queue, &x).await?, [7]);
        Ok(())
    });
}

#[test]
fn inverse_hyperbolic_functions_keep_their_digits_at_the_ends_of_their_ranges() {
    let cases = [
        (Op::Asinh, 0.5),
        (Op::Asinh, -f32::MAX),
        (Op::Acosh, 1.000_001),
        (Op::Acosh, f32::MAX),
        (Op::Atanh, -0.999_999),
    ];
    let mut builder = Builder::new("invert");
    let x = builder.buffer("x", Scalar::F32, Access::Write);
    for (index, (op, _)) in cases.into_iter().enumerate() {
        let own = builder.element(x, index.into());
        builder.store(own.clone(), Expr::op(op, [own.load()]));
    }
    let kernel = Kernel::from_program(builder.finish().unwrap());

    on_every_lowering(async |device| {
        let queue = device.queue()?;
        let mut x = queue.upload_new(cases.map(|(_, operand)| operand).to_vec())?;

        // SAFETY: there is one item, and an element for each case.
        unsafe { queue.launch(&device.load(&kernel).await?, Grid::covering(1, 1), args![&mut x]) }?;

        for ((op, operand), found) in cases.into_iter().zip(fetch(&queue, &x).await?) {
            let expected = match op {
                Op::Asinh => f64::from(operand).asinh(),
                Op::Acosh => f64::from(operand).acosh(),
                _ => f64::from(operand).atanh(),
            };
            assert!((f64::from(found) / expected - 1.0).abs() < 1e-6, "{op:?} of {operand} is {found}");
        }
        Ok(())
    });
}

#[kernel]
fn share_out(_: Item, takers: usize, #[each] x: &mut usize) {
    *x /= takers.max(1);
}

#[test]
fn a_divisor_that_is_at_least_one_needs_no_check() {
    let program = share_out::definition().unwrap().program(1).unwrap().unwrap();

    assert!(program.checks.is_empty(), "{:?}", program.checks);
}

#[kernel]
fn weigh(
    item: Item,
    #[streamed]
    #[each]
    column: &u16,
    #[streamed] weights: &[f64],
    x: &[f64],
    #[each] y: &mut f64,
) {
    *y = weights[item.index()] * x[*column as usize];
}

#[test]
fn only_a_streamed_buffer_is_loaded_past_the_cache() {
    let source = weigh::definition().unwrap().source(Dialect::Cuda).unwrap();
    let is_streamed = |name| source.contains(&format!("LOAD_ONCE(&{name}["));
    assert_eq!(["column", "weights", "x"].map(is_streamed), [true, true, false], "{source}");

    on_every_lowering(async |device| {
        let (queue, mut y) = (device.queue()?, device.alloc(2)?);
        let (columns, weights) = (queue.upload_new(vec![1, 0])?, queue.upload_new(vec![2.0, 3.0])?);

        weigh::load(&device).await?.launch(&queue, &columns, &weights, &weights, &mut y)?;

        assert_eq!(fetch(&queue, &y).await?, [6.0, 6.0]);
        Ok(())
    });
}

#[test]
fn tuning_sets_the_name_and_the_groups_and_leaves_the_results() {
    let tune = |kernel: Kernel| kernel.named("doubled").items_per_group(100).resident_groups(4);
    let source = tune(saxpy::definition().unwrap()).source(Dialect::Cuda).unwrap();
    assert!(source.contains("__launch_bounds__(64, 4) doubled_kernel("), "{source}");

    on_every_lowering(async |device| {
        let queue = device.queue()?;
        let (x, mut y) = (queue.upload_new(vec![1.0; 300])?, device.alloc(300)?);

        // SAFETY: it adds no variant.
        unsafe { saxpy::load_tuned(&device, tune) }.await?.launch(&queue, 2.0, &x, &mut y)?;

        assert_eq!(fetch(&queue, &y).await?, [2.0; 300]);
        Ok(())
    });
}

#[kernel]
fn look_up(_: Item, table: [u32; 16], #[each] x: &mut u32) {
    let (row, column) = (*x as usize / 4 % 4, *x as usize % 4);
    *x = table[4 * row + column];
}

#[test]
fn the_members_of_a_tuple_keep_their_names_and_their_ranges() {
    let source = look_up::definition().unwrap().source(Dialect::Cuda).unwrap();

    assert!(source.contains("const u64 row = ") && !source.contains("Check"), "{source}");
}

#[kernel]
fn add_up(_: Item, #[each] terms: &[f32; 4], #[each] sum: &mut f32) {
    for &term in terms {
        *sum += term;
    }
}

#[test]
fn a_short_loop_is_unrolled_in_both_languages() {
    for dialect in [Dialect::Cuda, Dialect::OpenCl] {
        assert!(add_up::definition().unwrap().source(dialect).unwrap().contains("#pragma unroll\n"));
    }
}

#[kernel]
fn number_items(item: Item, #[each] number: &mut u32) {
    *number = item.index() as u32;
}

#[test]
fn an_index_that_is_cut_to_32_bits_is_computed_in_them() {
    let source = number_items::definition().unwrap().source(Dialect::Cuda).unwrap();
    assert!(source.contains("= GROUP_ID * GROUP_SIZE + LOCAL_ID;"), "{source}");

    on_every_lowering(async |device| {
        let (queue, mut numbers) = (device.queue()?, device.alloc(600)?);

        number_items::load(&device).await?.launch(&queue, &mut numbers)?;

        assert_eq!(fetch(&queue, &numbers).await?, Vec::from_iter(0..600));
        Ok(())
    });
}
