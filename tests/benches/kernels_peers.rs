//! Safe kernels beside hand-written ones: CUDA C on a card, and rayon loops on the CPU. `docs/performance.md` has the results.
//!
//! `cargo bench --features cuda --bench kernels_peers -- cuda`, or `-- reference`

use std::time::Instant;

use rayon::prelude::*;
use wakeline::lang::*;
use wakeline::{Buffer, Completion, Device, Grid, HostArgs, Kernel, Queue, Result, args};
use wakeline_algorithms::Random;
use wakeline_tests::median;

const ROUNDS: usize = 15;

#[kernel]
fn axpy(item: Item, a: f32, x: &[f32], #[each] y: &mut f32) {
    *y += a * x[item.index()];
}

/// A launch settles `axpy`'s check from the lengths. This one's is left to the device.
#[kernel]
fn shifted_axpy(item: Item, a: f32, shift: usize, x: &[f32], #[each] y: &mut f32) {
    *y += a * x[item.index() + shift];
}

#[kernel]
fn stencil(item: Item<3>, u: &[f32], #[each] out: &mut f32) {
    let ([z, y, x], [nz, ny, nx], at) = (item.position(), item.shape(), item.index());
    if z > 0 && z + 1 < nz && y > 0 && y + 1 < ny && x > 0 && x + 1 < nx {
        *out =
            u[at - 1] + u[at + 1] + u[at - nx] + u[at + nx] + u[at - nx * ny] + u[at + nx * ny] - 6.0 * u[at];
    }
}

#[kernel]
fn csr(
    _: Item,
    offsets: &[u32],
    #[rows(offsets)] columns: &[u32],
    #[rows(offsets)] values: &[f32],
    x: &[f32],
    #[each] y: &mut f32,
) {
    let mut sum = 0.0;
    for (&column, &value) in columns.iter().zip(values) {
        sum += value * x[column as usize];
    }
    *y = sum;
}

/// As people write them: unchecked, with 32-bit indices, and with products that the compiler may fuse.
const SOURCE: &str = "
    KERNEL void axpy(f32 a, IN(f32, x), OUT(f32, y), u32 n) {
        BIND(x); BIND(y);
        const u32 i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] += a * x[i];
    }
    KERNEL void stencil(IN(f32, u), OUT(f32, out), i32 n) {
        BIND(u); BIND(out);
        const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, z = blockIdx.z;
        const int at = (z * n + y) * n + x;
        if (z > 0 && z + 1 < n && y > 0 && y + 1 < n && x > 0 && x + 1 < n)
            out[at] = u[at - 1] + u[at + 1] + u[at - n] + u[at + n] + u[at - n * n] + u[at + n * n] - 6.0f * u[at];
    }
    KERNEL void csr(IN(u32, offsets), IN(u32, columns), IN(f32, values), IN(f32, x), OUT(f32, y), u32 n) {
        BIND(offsets); BIND(columns); BIND(values); BIND(x); BIND(y);
        const u32 row = blockIdx.x * blockDim.x + threadIdx.x;
        if (row >= n) return;
        f32 sum = 0;
        for (u32 at = offsets[row], end = offsets[row + 1]; at < end; at++) sum += values[at] * x[columns[at]];
        y[row] = sum;
    }";

fn rayon_axpy(args: &mut HostArgs<'_>) {
    let (a, x, y) = (args.value::<f32>(), args.read::<f32>(), args.write::<f32>());
    y.par_chunks_mut(1 << 14).zip(x.par_chunks(1 << 14)).for_each(|(y, x)| {
        for (y, x) in y.iter_mut().zip(x) {
            *y += a * x;
        }
    });
}

fn rayon_stencil(args: &mut HostArgs<'_>) {
    let (u, out, n) = (args.read::<f32>(), args.write::<f32>(), args.value::<i32>() as usize);
    out.par_chunks_mut(n * n).enumerate().skip(1).take(n - 2).for_each(|(z, plane)| {
        for y in 1..n - 1 {
            let at = (z * n + y) * n + 1;
            let [centre, left, right, front, back, below, above] =
                [at, at - 1, at + 1, at - n, at + n, at - n * n, at + n * n]
                    .map(|start| &u[start..start + n - 2]);
            let out = &mut plane[y * n + 1..][..n - 2];
            for x in 0..n - 2 {
                out[x] = left[x] + right[x] + front[x] + back[x] + below[x] + above[x] - 6.0 * centre[x];
            }
        }
    });
}

fn rayon_csr(args: &mut HostArgs<'_>) {
    let (offsets, columns, values) = (args.read::<u32>(), args.read::<u32>(), args.read::<f32>());
    let (x, y) = (args.read::<f32>(), args.write::<f32>());
    y.par_iter_mut().zip(offsets.par_windows(2)).with_min_len(1 << 12).for_each(|(y, ends)| {
        let row = ends[0] as usize..ends[1] as usize;
        *y = columns[row.clone()]
            .iter()
            .zip(&values[row])
            .map(|(&column, value)| value * x[column as usize])
            .sum();
    });
}

/// Times `calls` launches of the safe kernel, which is contender 0, and of the other, each into its own output.
fn race(
    name: &str,
    queue: &Queue,
    len: usize,
    calls: usize,
    launch: impl Fn(usize, &mut Buffer<f32>) -> Result<Completion>,
) -> Result<()> {
    let (mut outputs, mut seconds) =
        ([queue.device().alloc(len)?, queue.device().alloc(len)?], [Vec::new(), Vec::new()]);
    for _ in 0..ROUNDS {
        for (contender, (output, seconds)) in outputs.iter_mut().zip(&mut seconds).enumerate() {
            launch(contender, output)?.wait()?;
            let start = Instant::now();
            for _ in 0..calls {
                launch(contender, output)?;
            }
            queue.event()?.wait()?;
            seconds.push(start.elapsed().as_secs_f64() / calls as f64);
        }
    }
    let (found, expected) = (queue.download(&outputs[0])?.wait()?, queue.download(&outputs[1])?.wait()?);
    assert!(
        found
            .iter()
            .zip(&*expected)
            .all(|(found, expected)| (found - expected).abs() <= 1e-3 * (1.0 + expected.abs())),
        "{name} differs"
    );
    let [safe, by_hand] = seconds.map(median);
    println!("| {name} | {:.2} | {:.2} | {:.2} |", 1e6 * safe, 1e6 * by_hand, by_hand / safe);
    Ok(())
}

fn floats(queue: &Queue, len: usize) -> Result<Buffer<f32>> {
    queue.upload_new(
        (0..len).into_par_iter().map(|at| Random::new(len as u64).uniform(at as u64)).collect::<Vec<f32>>(),
    )
}

async fn run(device: Device, is_card: bool) -> Result<()> {
    let (queue, n, calls) = (&device.queue()?, if is_card { 512 } else { 256 }, if is_card { 10 } else { 2 });
    let (len, u) = (n * n * n, floats(queue, n * n * n)?);

    let (safe, by_hand) =
        (axpy::load(&device).await?, device.load(&Kernel::new("axpy", SOURCE, rayon_axpy)).await?);
    let launch_by_hand = |x: &Buffer<f32>, y: &mut Buffer<f32>| {
        // SAFETY: the kernel stops at the end of `x`, which is as long as `y`.
        unsafe { queue.launch(&by_hand, Grid::covering(x.len(), 256), args![0.5f32, x, y, x.len() as u32]) }
    };
    race("axpy", queue, len, calls, |contender, y| {
        if contender == 0 { safe.launch(queue, 0.5, &u, y) } else { launch_by_hand(&u, y) }
    })?;

    let (small, shifted) = (floats(queue, 32)?, shifted_axpy::load(&device).await?);
    race("A launch", queue, 32, 512, |contender, y| {
        if contender == 0 { safe.launch(queue, 0.5, &small, y) } else { launch_by_hand(&small, y) }
    })?;
    race("A launch whose check may fail", queue, 32, 512, |contender, y| {
        if contender == 0 { shifted.launch(queue, 0.5, 0, &small, y) } else { launch_by_hand(&small, y) }
    })?;

    let (safe, by_hand) =
        (stencil::load(&device).await?, device.load(&Kernel::new("stencil", SOURCE, rayon_stencil)).await?);
    race("7-point stencil", queue, len, calls, |contender, out| match contender {
        0 => safe.launch(queue, [n; 3], &u, out),
        // SAFETY: the grid has an item for each element, and only inner ones read their neighbours.
        _ => unsafe {
            queue.launch(&by_hand, Grid::new([n / 128, n / 2, n], [128, 2, 1]), args![&u, out, n as i32])
        },
    })?;

    // Rows of 3 to 11 entries, within 500 of the diagonal.
    let (rows, stream) = (len / 8, Random::new(1));
    let mut offsets = vec![0];
    let mut columns = Vec::new();
    for row in 0..rows as u64 {
        let own = stream.child(row);
        columns.extend((0..3 + own.below(0, 9)).map(|entry| {
            ((row + own.below(1 + entry, 1000)).saturating_sub(500)).min(rows as u64 - 1) as u32
        }));
        offsets.push(columns.len() as u32);
    }
    let (values, x) = (floats(queue, columns.len())?, floats(queue, rows)?);
    let (offsets, columns) = (queue.upload_new(offsets)?, queue.upload_new(columns)?);
    let (safe, by_hand) =
        (csr::load(&device).await?, device.load(&Kernel::new("csr", SOURCE, rayon_csr)).await?);
    race("CSR product", queue, rows, calls, |contender, y| match contender {
        0 => safe.launch(queue, &offsets, &columns, &values, &x, y),
        // SAFETY: the offsets and the columns were made within bounds above.
        _ => unsafe {
            queue.launch(
                &by_hand,
                Grid::covering(rows, 256),
                args![&offsets, &columns, &values, &x, y, rows as u32],
            )
        },
    })
}

fn main() -> Result<()> {
    let is_card = std::env::args().any(|argument| argument == "cuda");
    println!("| Kernel | Safe Rust, µs | By hand, µs | Speed |\n|---|--:|--:|--:|");
    pollster::block_on(run(wakeline::open(if is_card { "cuda" } else { "reference" })?, is_card))
}
