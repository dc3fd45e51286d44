//! Arrays beside PyTorch on a card, or beside NumPy on the CPU. `docs/performance.md` has the results.
//!
//! `cargo bench --features cuda --bench arrays_peers -- cuda [CASE...]`, or `reference`, with a `python3` that has the peer.
//!
//! The card's cases are `expressions`, `stencil`, `algorithms`, `dense` and `budget`.

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use wakeline::Space;
use wakeline_arrays::math::*;
use wakeline_arrays::{Array, DType, Devices, Expr, s};
use wakeline_tests::median;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The first warms up.
const ROUNDS: usize = 8;

struct Peer(Child);

impl Peer {
    fn seconds(&mut self, case: &str, size: usize, calls: u32) -> Result<f64> {
        writeln!(self.0.stdin.as_mut().ok_or("no pipe")?, "{case} {size} {calls}")?;
        let line = BufReader::new(self.0.stdout.as_mut().ok_or("no pipe")?).lines().next();
        Ok(line.ok_or("the peer failed")??.parse()?)
    }

    /// Takes turns, prints a row, and gives our seconds. Each call builds its expression anew.
    async fn race(
        &mut self,
        devices: &Devices,
        (case, size, calls): (&str, usize, u32),
        make: impl Fn() -> Expr,
    ) -> Result<f64> {
        self.race_with((case, size, calls), async || seconds(devices, calls, &make).await).await
    }

    /// The same, where `round` gives our seconds for one call.
    async fn race_with(
        &mut self,
        (case, size, calls): (&str, usize, u32),
        mut round: impl AsyncFnMut() -> Result<f64>,
    ) -> Result<f64> {
        let mut rounds = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            rounds[0].push(round().await?);
            rounds[1].push(self.seconds(case, size, calls)?);
        }
        let [ours, theirs] = rounds.map(|all| median(all[1..].to_vec()));
        println!("| {case} | {size} | {:.4} | {:.4} | {:.3}× |", 1e3 * ours, 1e3 * theirs, theirs / ours);
        Ok(ours)
    }
}

async fn seconds(devices: &Devices, calls: u32, make: impl Fn() -> Expr) -> Result<f64> {
    let start = Instant::now();
    for _ in 0..calls {
        make().eval().await?;
    }
    devices.finish().await?;
    Ok(start.elapsed().as_secs_f64() / f64::from(calls))
}

/// Uniform in [−1, 1).
fn value(stream: u64, at: usize) -> f32 {
    let word = (at as u64 + (stream << 40)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((word ^ word >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40) as f32 / (1 << 23) as f32 - 1.0
}

async fn random(devices: &Devices, stream: u64, shape: &[usize]) -> Result<Array> {
    Ok(Array::from_fn(devices, shape, |at| value(stream, at)).await?)
}

async fn largest(x: Expr) -> Result<f64> {
    Ok(cast(max(abs(x)), DType::F64).eval().await?.to_vec().await?[0])
}

async fn expression(peer: &mut Peer, devices: &Devices, size: usize, calls: u32) -> Result<()> {
    let (a, b, c) = (
        random(devices, 0, &[size]).await?,
        random(devices, 1, &[size]).await?,
        random(devices, 2, &[size]).await?,
    );
    let make = || &a * &b + sin(&c) * 2.0;
    peer.race(devices, ("expression", size, calls), make).await?;
    let exact = |at| f64::from(value(0, at)) * f64::from(value(1, at)) + f64::from(value(2, at)).sin() * 2.0;
    assert!(largest(make() - Array::from_fn(devices, &[size], exact).await?).await? < 1e-6);
    Ok(())
}

async fn total(peer: &mut Peer, devices: &Devices, size: usize) -> Result<()> {
    let a = random(devices, 0, &[size]).await?;
    let ours = peer.race(devices, ("sum", size, 500), || sum(&a)).await?;
    assert!(largest(sum(&a) - (0..size).map(|at| f64::from(value(0, at))).sum::<f64>()).await? < 0.05);
    let copy = median((0..ROUNDS).map(|_| peer.seconds("copy", size, 500)).collect::<Result<_>>()?);
    let [read, copied] = [4.0 / ours, 8.0 / copy].map(|rate| 1e-9 * rate * size as f64);
    println!("| sum and copy, in GB/s | {size} | {read:.0} | {copied:.0} | {:.3}× |", read / copied);
    Ok(())
}

/// A step of the heat equation, from the inside of `u` to that of `next`.
async fn heat_step(u: &Array, next: &mut Array) -> Result<()> {
    let inside = s![1..-1, 1..-1, 1..-1];
    let neighbours = u.slice(s![2.., 1..-1, 1..-1])
        + u.slice(s![..-2, 1..-1, 1..-1])
        + u.slice(s![1..-1, 2.., 1..-1])
        + u.slice(s![1..-1, ..-2, 1..-1])
        + u.slice(s![1..-1, 1..-1, 2..])
        + u.slice(s![1..-1, 1..-1, ..-2]);
    Ok(next.assign(&inside, 0.4 * u.slice(&inside) + 0.1 * neighbours).await?)
}

async fn stencil(peer: &mut Peer, devices: &Devices, side: usize, calls: u32) -> Result<f64> {
    let mut u = random(devices, 0, &[side; 3]).await?;
    let mut next = random(devices, 0, &[side; 3]).await?;
    heat_step(&u, &mut next).await?;
    let exact = |at: usize| {
        let strides = [1, side, side * side];
        if strides.iter().any(|stride| [0, side - 1].contains(&(at / stride % side))) {
            return value(0, at);
        }
        0.4 * value(0, at)
            + 0.1 * strides.iter().map(|stride| value(0, at - stride) + value(0, at + stride)).sum::<f32>()
    };
    assert!(largest(&next - Array::from_fn(devices, &[side; 3], exact).await?).await? < 1e-6);
    let round = async || {
        let start = Instant::now();
        for _ in 0..calls {
            heat_step(&u, &mut next).await?;
            ::std::mem::swap(&mut u, &mut next);
        }
        devices.finish().await?;
        Ok(start.elapsed().as_secs_f64() / f64::from(calls))
    };
    peer.race_with(("stencil", side, calls), round).await
}

async fn algorithms(peer: &mut Peer, devices: &Devices, size: usize, calls: u32) -> Result<()> {
    let a = random(devices, 0, &[size]).await?;
    peer.race(devices, ("cumsum", size, calls), || cumsum(&a, 0)).await?;
    peer.race(devices, ("sort", size, calls.div_ceil(10)), || sort(&a, 0)).await?;
    peer.race(devices, ("argsort", size, calls.div_ceil(10)), || argsort(&a, 0)).await?;
    peer.race(devices, ("argmax", size, calls), || argmax(&a)).await?;

    let mut values = a.to_vec::<f32>().await?;
    let mut total = 0.0;
    let totals = values.iter().map(|&value| (total += f64::from(value), total).1).collect();
    assert!(largest(cumsum(&a, 0) - Array::from_vec(devices, &[size], totals).await?).await? < 0.1);
    let place = (0..size).rev().max_by(|&left, &right| values[left].total_cmp(&values[right]));
    assert_eq!(place, Some(argmax(&a).eval().await?.to_vec::<i64>().await?[0] as usize));
    let order = argsort(&a, 0).eval().await?.to_vec::<i64>().await?;
    let picked: Vec<_> = order.iter().map(|&at| values[at as usize]).collect();
    values.sort_unstable_by(f32::total_cmp);
    assert!(picked == values);
    assert!(sort(&a, 0).eval().await?.to_vec::<f32>().await? == values);
    Ok(())
}

async fn stacked(peer: &mut Peer, devices: &Devices, count: usize, calls: u32) -> Result<()> {
    let a = random(devices, 0, &[count, 64, 64]).await?;
    let b = random(devices, 1, &[count, 64, 64]).await?;
    peer.race(devices, ("stack", count, calls), || matmul(&a, &b)).await?;
    assert!(
        largest(sum_along(matmul(&a, &b), &[2]) - sum_along(&a * expand_dims(sum_along(&b, &[2]), 1), &[2]))
            .await?
            < 1e-3
    );
    Ok(())
}

async fn on_the_cpu(peer: &mut Peer, devices: &Devices) -> Result<()> {
    expression(peer, devices, 10_000_000, 10).await?;
    stencil(peer, devices, 512, 2).await?;
    algorithms(peer, devices, 10_000_000, 10).await?;
    stacked(peer, devices, 1000, 10).await
}

/// Every entry of the product counts in its product with a vector, which is computed in `f64` without it too.
async fn check_product(a: &Array, b: &Array) -> Result<()> {
    let x = cast(random(a.devices(), 2, &b.shape()[1..]).await?, DType::F64);
    let expected = matmul(a, matmul(b, &x));
    assert!(largest(matmul(matmul(a, b), x) - &expected).await? < 1e-4 * largest(expected).await?);
    Ok(())
}

async fn on_the_card(peer: &mut Peer, devices: &Devices, cases: &[String]) -> Result<()> {
    let is_wanted = |name| cases.is_empty() || cases.iter().any(|case| case == name);
    if is_wanted("expressions") {
        expression(peer, devices, 100_000_000, 300).await?;
        expression(peer, devices, 1_000_000, 1000).await?;
        total(peer, devices, 100_000_000).await?;
    }
    if is_wanted("stencil") {
        sharded_stencil(peer, devices).await?;
    }
    if is_wanted("algorithms") {
        algorithms(peer, devices, 100_000_000, 100).await?;
    }
    if is_wanted("dense") {
        dense(peer, devices).await?;
    }
    if is_wanted("budget") {
        product_within_a_budget().await?;
    }
    Ok(())
}

async fn sharded_stencil(peer: &mut Peer, devices: &Devices) -> Result<()> {
    let one = stencil(peer, devices, 512, 200).await?;
    let copy = median((0..ROUNDS).map(|_| peer.seconds("copy", 1 << 27, 200)).collect::<Result<_>>()?);
    let four = stencil(peer, &Devices::new(vec![wakeline::open("cuda")?; 4])?, 512, 200).await?;
    println!(
        "| stencil, of a copy's speed and on 4 shards | 512 | {:.3}× | {:.3}× the time | |",
        copy / one,
        four / one
    );
    Ok(())
}

async fn dense(peer: &mut Peer, devices: &Devices) -> Result<()> {
    stacked(peer, devices, 10_000, 100).await?;
    let (a, b) = (random(devices, 0, &[8192; 2]).await?, random(devices, 1, &[8192; 2]).await?);
    peer.race(devices, ("product", 8192, 5), || matmul(&a, &b)).await?;
    check_product(&a, &b).await?;
    let z = complex(a, b).eval().await?;
    peer.race(devices, ("fft2", 8192, 20), || fft2(&z)).await?;
    assert!(largest(ifft2(fft2(&z)) - &z).await? < 1e-5);
    Ok(())
}

async fn product_within_a_budget() -> Result<()> {
    println!("\n| A product of 32768³ | Seconds | TFLOP/s | GiB uploaded |\n|---|--:|--:|--:|");
    for (name, budget) in [("resident", None), ("within 4 GiB", Some(4 << 30))] {
        let device = wakeline::open("cuda")?;
        device.set_budget(Space::Device, budget);
        let devices = Devices::new([device])?;
        let (a, b) = (random(&devices, 0, &[1 << 15; 2]).await?, random(&devices, 1, &[1 << 15; 2]).await?);
        check_product(&a, &b).await?;
        let (before, time) = (devices.traffic().uploaded, seconds(&devices, 2, || matmul(&a, &b)).await?);
        println!(
            "| {name} | {time:.3} | {:.1} | {} |",
            2e-12 * 32768f64.powi(3) / time,
            (devices.traffic().uploaded - before) >> 31
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1).filter(|name| name != "--bench");
    let device = wakeline::open(&arguments.next().unwrap_or("reference".into()))?;
    let cases: Vec<_> = arguments.collect();
    let (info, devices) = (device.info(), Devices::new([device.clone()])?);
    let mut python = Command::new("python3");
    let mut peer = Peer(
        python
            .args(["-c", include_str!("peer.py"), info.backend])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?,
    );
    println!("{}\n\n| Work | Size | Wakeline | Peer | Speed-up |\n|---|--:|--:|--:|--:|", info.name);
    let outcome = match info.backend {
        "cuda" => pollster::block_on(on_the_card(&mut peer, &devices, &cases)),
        _ => pollster::block_on(on_the_cpu(&mut peer, &devices)),
    };
    // This closes its input, which ends it.
    peer.0.wait()?;
    outcome
}
