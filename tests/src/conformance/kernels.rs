//! Kernels that are written in C, and what a launch can ask for.

use wakeline::{Arg, Device, Dialect, Error, Grid, HostArgs, Kernel, Result, Variant, args};

use super::{Open, unless_unsupported};
use crate::{Step, pattern, read, refusal};

/// Reverses each group's elements through dynamic shared memory, and gathers their statistics by atomics.
fn reverse() -> Kernel {
    const SOURCE: &str = "
        FUNCTION u32 mirrored(u32 id) { return GROUP_SIZE - 1 - id; }
        KERNEL void reverse(OUT(u32, x), OUT(u32, stats), u32 stride DYNAMIC_SHARED) {
            BIND(x);
            BIND(stats);
            BIND_SHARED(u32, staged);
            const u32 own = LOAD_ONCE(x + GLOBAL_ID);
            staged[LOCAL_ID * stride] = own;
            BARRIER();
            x[GLOBAL_ID] = staged[mirrored(LOCAL_ID) * stride];
            ATOMIC_ADD(stats, POPCOUNT(own));
            ATOMIC_MIN(stats + 1, own);
            ATOMIC_MAX(stats + 2, own);
            ATOMIC_CAS(stats + 3, 0u, GROUP_COUNT);
        }";
    Kernel::new("reverse", SOURCE, |args| {
        let (x, stats) = (args.write::<u32>(), args.write::<u32>());
        x.chunks_mut(64).for_each(<[u32]>::reverse);
        let (least, most) = (*x.iter().min().unwrap(), *x.iter().max().unwrap());
        stats.copy_from_slice(&[x.iter().map(|x| x.count_ones()).sum(), least, most, x.len() as u32 / 64]);
    })
}

/// Writes each work-item's coordinates, and a value from a struct that needs more alignment than any number.
fn coordinates() -> Kernel {
    const SOURCE: &str = "
        typedef struct __attribute__((aligned(64))) { u32 words[16]; } Wide;
        KERNEL void coordinates(OUT(u32, out), u8 small, Wide wide) {
            BIND(out);
            const u32 y = GROUP_ID_ON(1) * GROUP_SIZE_ON(1) + LOCAL_ID_ON(1), z = GROUP_ID_ON(2);
            out[(z * GROUP_COUNT_ON(1) * GROUP_SIZE_ON(1) + y) * 2 + LOCAL_ID] = small + wide.words[y] * z + LOCAL_ID;
        }";
    Kernel::new("coordinates", SOURCE, |args| {
        let (out, small, wide) = (args.write::<u32>(), args.value::<u8>(), args.value::<[u32; 16]>());
        (0..)
            .zip(out)
            .for_each(|(at, out)| *out = u32::from(small) + wide[at as usize / 2 % 6] * (at / 12) + at % 2);
    })
}

/// Says which form of itself ran: 1 for the host or the portable source, 2 for CUDA, or 3 plus its place in a cluster.
fn tuned() -> Kernel {
    let source =
        |body| format!("KERNEL void tuned(OUT(u32, out)) {{ BIND(out); u32 v; {body}; out[GROUP_ID] = v; }}");
    let only_on_hopper = r#"asm volatile("wgmma.fence.sync.aligned;"); asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(v)); v += 3"#;
    Kernel::new("tuned", source("v = ONE"), |args: &mut HostArgs<'_>| args.write::<u32>().fill(1))
        .define("ONE", 1)
        .variant(Variant::cuda(source(only_on_hopper)).exactly(90))
        .variant(Variant::cuda(source("v = 2 * ONE")))
}

/// Adds `a` times `x` to `y`. Its parameters come through a macro and a typedef.
fn axpy() -> Kernel {
    const SOURCE: &str = "
        typedef REAL real;
        #define VECTORS(type) IN(type, x), OUT(type, y)
        KERNEL void axpy(VECTORS(real), /* the factor, */ real a, u32 n) {
            BIND(x);
            BIND(y);
            if (GLOBAL_ID < n) y[GLOBAL_ID] += a * x[GLOBAL_ID];
        }";
    let on_host = |args: &mut HostArgs<'_>| {
        let (x, y, a) = (args.read::<f32>(), args.write::<f32>(), args.value::<f32>());
        for (y, x) in y.iter_mut().zip(x) {
            *y += a * x;
        }
    };
    Kernel::new("axpy", SOURCE, on_host).define("REAL", "f32")
}

/// A kernel that does nothing, whose variants spell their parameters in plain C.
fn plain() -> Kernel {
    Kernel::new("plain", "KERNEL void plain(IN(f32, x), OUT(f32, y), i32 n) {}", |_| ())
        .variant(Variant::cuda("KERNEL void plain(const float* __restrict__ x, float* y, int n) {}"))
        .variant(Variant::opencl(
            "__kernel void plain(__global const float* x, ulong x_at, __global float* y, ulong y_at, int n) {}",
        ))
}

/// `None` for a backend that takes only the typed form.
fn open_for_c(open: Open<'_>) -> Result<Option<Device>> {
    let device = open()?;
    if device.info().capabilities.dialect == Dialect::Typed {
        return unless_unsupported(Err(Error::Unsupported("this backend runs no C".into()))).map(|()| None);
    }
    Ok(Some(device))
}

pub(super) async fn shared_memory_barriers_and_atomics_are_portable(open: Open<'_>) -> Result<()> {
    let Some(device) = open_for_c(open)? else { return Ok(()) };
    let (queue, kernel) = (device.queue()?, device.load(&reverse()).await?);
    let (mut x, mut stats) = (queue.upload_new(pattern(193, 1))?, queue.upload_new(vec![0, u32::MAX, 0, 0])?);
    // On CUDA, more than the 48 KiB that a kernel gets without asking.
    let stride: u32 = if device.info().capabilities.dialect == Dialect::Cuda { 250 } else { 1 };

    let grid = Grid::covering(192, 64).with_shared_bytes(64 * 4 * stride);
    // SAFETY: the arguments match, the view has one element for each work-item, and shared memory has `stride`.
    unsafe { queue.launch(&kernel, grid, args![x.slice_mut(1..)?, &mut stats, stride]) }?;

    let input = pattern(193, 1);
    let expected = (0..193).map(|at| if at == 0 { input[0] } else { input[1 + ((at - 1) ^ 63)] });
    assert_eq!(read(&queue, &x).await?, expected.collect::<Vec<_>>());
    let bits = input[1..].iter().map(|value| value.count_ones()).sum();
    assert_eq!(read(&queue, &stats).await?, [bits, input[1], input[192], 3]);
    Ok(())
}

pub(super) async fn grids_have_three_axes_and_values_keep_their_alignment(open: Open<'_>) -> Result<()> {
    let Some(device) = open_for_c(open)? else { return Ok(()) };
    let (queue, kernel, mut out) =
        (device.queue()?, device.load(&coordinates()).await?, device.alloc::<u32>(48)?);
    let wide: [u32; 16] = std::array::from_fn(|index| 100 + index as u32);

    // SAFETY: the arguments match, and the grid has one work-item for each element.
    unsafe {
        queue.launch(&kernel, Grid::new([1, 2, 4], [2, 3, 1]), args![&mut out, 7u8, Arg::value(wide)])
    }?;

    let expected = (0..4).flat_map(|z| (0..6).flat_map(move |y| [0, 1].map(|x| 7 + (100 + y) * z + x)));
    assert_eq!(read(&queue, &out).await?, expected.collect::<Vec<_>>());
    Ok(())
}

pub(super) async fn a_device_runs_its_own_variant_in_clusters_if_it_has_them(open: Open<'_>) -> Result<()> {
    let Some(device) = open_for_c(open)? else { return Ok(()) };
    let (queue, kernel, mut out) = (device.queue()?, device.load(&tuned()).await?, device.alloc::<u32>(4)?);
    let (capabilities, plain) = (&device.info().capabilities, Grid::new([4, 1, 1], [128, 1, 1]));
    // SAFETY: the argument matches, and has one element for each group, all of whose work-items write the same.
    let mut launch = |grid| unsafe { queue.launch(&kernel, grid, args![&mut out]) };

    if let Err(error) = launch(plain.with_cluster([2, 1, 1])) {
        assert!(!capabilities.clusters && matches!(error, Error::Unsupported(_)), "{error}");
        launch(plain)?;
    }

    let expected = match capabilities.compute_capability {
        0 => (None, vec![1; 4]),
        90 => (Some(0), vec![3, 4, 3, 4]),
        _ => (Some(1), vec![2; 4]),
    };
    assert_eq!((kernel.variant(), read(&queue, &out).await?), expected);
    assert!(
        refusal(launch_nothing(&queue, &kernel, Grid::covering(1, 0))).starts_with("a group of [0, 1, 1]")
    );
    assert!(
        refusal(launch_nothing(&queue, &kernel, Grid::covering(1 << 40, 1))).contains("exceeds the limit")
    );
    Ok(())
}

fn launch_nothing(
    queue: &wakeline::Queue,
    kernel: &wakeline::LoadedKernel,
    bad: Grid,
) -> Result<wakeline::Completion> {
    // SAFETY: the grid is one that is refused, so the kernel does not run.
    unsafe { queue.launch(kernel, bad, []) }
}

pub(super) async fn arguments_that_differ_from_the_parameters_are_refused_by_name(
    open: Open<'_>,
) -> Result<()> {
    let Some(device) = open_for_c(open)? else { return Ok(()) };
    let queue = device.queue()?;
    let kernel = device.load(&axpy()).await?;
    let mut x = queue.upload_new(vec![1.0f32; 4])?;
    let mut y = device.alloc::<f32>(4)?;
    let doubles = device.alloc::<f64>(4)?;
    let halves = device.alloc::<[u8; 2]>(8)?;
    let grid = Grid::covering(4, 4);
    // SAFETY: the arguments match, and both buffers have four elements.
    unsafe { queue.launch(&kernel, grid, args![&x, &mut y, 2.0f32, 4u32]) }?;
    let is_refused = |args: &[Arg<'_>], why: &str| {
        // SAFETY: each call has arguments that are refused, so the kernel does not run.
        let message = refusal(unsafe { queue.launch_slice(&kernel, grid, args) });
        assert!(message.starts_with("kernel `axpy`") && message.contains(why), "{message}");
    };

    is_refused(&args![&x, &mut y, 2.0f32], "takes 4 arguments (x, y, a, n), but got 3");
    is_refused(&args![&x, &mut y, 2.0f32, 4u32, 4u32], "but got 5");
    is_refused(&args![&doubles, &mut y, 2.0f32, 4u32], "1 (`x`) is a buffer of f32, but got a buffer of f64");
    is_refused(
        &args![&halves, &mut y, 2.0f32, 4u32],
        "(`x`) is a buffer of f32, but got elements whose size",
    );
    is_refused(&args![1.0f32, &mut y, 2.0f32, 4u32], "(`x`) is a buffer of f32, but got a value");
    is_refused(&args![Arg::overwrite(&mut x), &mut y, 2.0f32, 4u32], "(`x`) is only read");
    is_refused(&args![&x, &y, 2.0f32, 4u32], "(`y`) is written, but got a buffer to read");
    is_refused(&args![&x, &mut y, &x, 4u32], "(`a`) is a value of type f32, but got a buffer");
    is_refused(&args![&x, &mut y, 2.0f64, 4u32], "(`a`) is a value of type f32, but got a value of type f64");
    is_refused(&args![&x, &mut y, Arg::value([2.0f32; 2]), 4u32], "but got a value of 8 bytes");
    is_refused(&args![&x, &mut y, 2.0f32, 4i32], "(`n`) is a value of type u32, but got a value of type i32");

    assert_eq!(*queue.download(&y)?.await?, [2.0; 4]);
    queue.event()?.await
}

pub(super) async fn bytes_wrappers_and_writable_inputs_are_accepted(open: Open<'_>) -> Result<()> {
    let Some(device) = open_for_c(open)? else { return Ok(()) };
    let queue = device.queue()?;
    let kernel = device.load(&axpy()).await?;
    let mut x = queue.upload_new(vec![1.0f32; 4])?;
    let pairs = queue.upload_new(vec![[1.0f32; 2]; 2])?;
    let mut y = device.alloc::<f32>(4)?;
    let grid = Grid::covering(4, 4);

    // SAFETY: every buffer holds four aligned `f32`.
    unsafe {
        queue.launch(&kernel, grid, args![&mut x, &mut y, 1.0f32, 4u32])?;
        queue.launch(&kernel, grid, args![x.slice(..)?.into_bytes(), &mut y, 2.0f32, 4u32])?;
        queue.launch(&kernel, grid, args![&pairs, &mut y, Arg::value([4.0f32]), 4u32])?;
    }

    assert_eq!(*queue.download(&y)?.await?, [7.0; 4]);

    let untyped = device.load(&Kernel::new("untyped", "KERNEL void untyped(IN(u8, x)) {}", |_| ())).await?;
    // SAFETY: the kernel touches nothing.
    unsafe { queue.launch(&untyped, grid, args![&x]) }?.await
}

pub(super) async fn a_variants_plain_parameters_are_checked(open: Open<'_>) -> Result<()> {
    let Some(device) = open_for_c(open)? else { return Ok(()) };
    let queue = device.queue()?;
    let kernel = device.load(&plain()).await?;
    let x = device.alloc::<f32>(1)?;
    let mut y = device.alloc::<f32>(1)?;
    // SAFETY: the kernel touches nothing.
    let launch = |args: &[Arg<'_>]| unsafe { queue.launch_slice(&kernel, Grid::covering(1, 1), args) };

    assert!(refusal(launch(&args![&x, &mut y, 1u32])).contains("(`n`) is a value of type i32"));
    assert!(refusal(launch(&args![&x, &y, 1i32])).contains("(`y`) is written"));
    let accepted = launch(&args![&x, &mut y, 1i32])?;
    accepted.await
}

pub(super) async fn kernels_of_one_name_and_function_keep_their_own_parameters(open: Open<'_>) -> Result<()> {
    let Some(device) = open_for_c(open)? else { return Ok(()) };
    let queue = device.queue()?;
    let kernel = Kernel::new("either", "KERNEL void either(T value) {}", |_| ());
    let signed = device.load(&kernel.clone().define("T", "i32")).await?;
    let unsigned = device.load(&kernel.define("T", "u32")).await?;
    // SAFETY: the kernels touch nothing.
    let launch = |kernel| unsafe { queue.launch(kernel, Grid::covering(1, 1), args![1u32]) };

    assert!(refusal(launch(&signed)).contains("(`value`) is a value of type i32"));
    launch(&unsigned)?.await
}

pub(super) async fn a_kernel_with_no_source_runs_on_the_host(open: Open<'_>) -> Result<()> {
    let device = open()?;
    if device.info().capabilities.dialect != Dialect::Host {
        return unless_unsupported(Err(Error::Unsupported("this backend runs no host functions".into())));
    }
    let queue = device.queue()?;
    let kernel = device.load(&Kernel::new("sevens", "", |args| args.write::<u32>().fill(7))).await?;
    let mut x = device.alloc::<u32>(2)?;

    // SAFETY: the function stays within its slice.
    unsafe { queue.launch(&kernel, Grid::covering(1, 1), args![&mut x]) }?;

    assert_eq!(read(&queue, &x).await?, [7, 7]);
    Ok(())
}

pub(super) async fn a_source_that_does_not_compile_gives_the_compilers_message(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let loaded = device.load(&Kernel::new("typo", "KERNEL void typo() {\n  no_such_name;\n}", |_| ())).await;

    match (device.info().capabilities.dialect, loaded) {
        (Dialect::Host, loaded) => assert!(loaded.is_ok(), "the host has no use for the source"),
        (Dialect::Typed, loaded) => assert!(refusal(loaded).contains("`typo` is written in C")),
        (_, Err(Error::Compile { kernel, log })) => {
            assert!(kernel == "typo" && log.contains("no_such_name"), "{log}")
        }
        (_, other) => panic!("{other:?}"),
    }
    Ok(())
}

/// The kernels of the suite, for a check of their sources on a machine with no device.
pub fn kernels() -> Vec<Kernel> {
    vec![Step::kernel(), reverse(), coordinates(), tuned(), axpy(), plain()]
}
