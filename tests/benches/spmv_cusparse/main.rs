//! Our product beside cuSPARSE's, on one card, in f64 and f32 with random values. `docs/performance.md` has the results.
//!
//! `cargo bench --features cuda --bench spmv_cusparse [-- MATRIX...]`

mod matrices;
mod peer;

use std::error::Error;
use std::time::Instant;

use matrices::Pattern;
use peer::{Peer, Real};
use rayon::prelude::*;
use wakeline::comm::{Communicator, InProcess};
use wakeline_spmv::{CsrRows, DistributedMatrix, Partition};
use wakeline_tests::Random;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Contenders take turns, so that a drift in the clocks meets them all.
const ROUNDS: usize = 7;
const PRODUCTS_A_ROUND: usize = 20;

fn main() -> Result<()> {
    let mut names: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    if names.is_empty() {
        names = matrices::KINDS.map(String::from).to_vec();
    }
    let (device, mut speed_ups) = (wakeline::open("cuda")?, Vec::new());
    println!("{}, median ms of {ROUNDS} rounds of {PRODUCTS_A_ROUND} products\n", device.info().name);
    println!("| Matrix | Entries | `f64` | cuSPARSE | Speed-up | `f32` | cuSPARSE | Speed-up | Set-up |");
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|");
    for name in names {
        let pattern = matrices::pattern(&name)?;
        let [double, single] = InProcess::new().run(vec![device.clone()], async |comm| {
            Result::Ok([
                compare::<f64>(&comm, &name, &pattern).await?,
                compare::<f32>(&comm, &name, &pattern).await?,
            ])
        })?[0];
        let cells = |Times { ours, best, .. }| format!("{ours:.3} | {best:.3} | {:.2}×", best / ours);
        let (entries, set_up) = (pattern.1.len() as f64 / 1e6, double.set_up / double.ours);
        println!("| `{name}` | {entries:.0}M | {} | {} | {set_up:.0} |", cells(double), cells(single));
        speed_ups.push([double, single].map(|times| times.best / times.ours));
    }
    let mean =
        |at: usize| (speed_ups.iter().map(|pair| pair[at].ln()).sum::<f64>() / speed_ups.len() as f64).exp();
    println!("| Geometric mean | | | | {:.2}× | | | {:.2}× | |", mean(0), mean(1));
    Ok(())
}

/// In milliseconds.
#[derive(Clone, Copy)]
struct Times {
    ours: f64,
    /// Of cuSPARSE's algorithms.
    best: f64,
    set_up: f64,
}

/// Says on standard error what each algorithm took.
async fn compare<T: Real>(comm: &Communicator, name: &str, (offsets, columns): &Pattern) -> Result<Times> {
    let (all, mut random) = (Partition::even(offsets.len() as u64 - 1, 1)?, Random::new(1));
    let values_of = |run| Random::new(run as u64 + 2).values(1 << 16).into_iter().map(T::from_f64);
    let mut values: Vec<_> =
        (0..columns.len().div_ceil(1 << 16)).into_par_iter().flat_map_iter(values_of).collect();
    values.truncate(columns.len());
    let x: Vec<_> = random.values(offsets.len() - 1).into_iter().map(T::from_f64).collect();
    let rows = CsrRows { offsets: offsets.clone(), columns: columns.par_iter().copied().collect(), values };
    let (expected, peers) = (product(&rows, &x), Peer::all(&rows, &x)?);

    let start = Instant::now();
    let mut matrix = DistributedMatrix::from_rows(comm, all.clone(), all, rows).await?;
    let set_up = 1e3 * start.elapsed().as_secs_f64();
    let queue = comm.device().queue()?;
    let (x, mut y) = (queue.upload_new(x)?, queue.upload_new(vec![T::from_f64(f64::NAN); expected.len()])?);

    let (mut ours, mut theirs) = (Vec::new(), vec![Vec::new(); peers.len()]);
    for _ in 0..=ROUNDS {
        ours.push(time(|| {
            (0..PRODUCTS_A_ROUND).try_for_each(|_| matrix.apply(&queue, &x, &mut y).map(drop))?;
            Ok(queue.event()?.wait()?)
        })?);
        for (peer, times) in peers.iter().zip(&mut theirs) {
            times.push(time(|| peer.multiply(PRODUCTS_A_ROUND))?);
        }
    }
    check("Wakeline", &queue.download(&y)?.await?, &expected)?;
    peers.iter().try_for_each(|peer| check("cuSPARSE", &peer.result()?, &expected))?;

    let ours = median_ms(&ours);
    let theirs: Vec<_> =
        peers.iter().zip(&theirs).map(|(peer, times)| (peer.algorithm, median_ms(times))).collect();
    eprintln!("{name} in {}: {:?} {ours:.3}, {theirs:.3?}", T::NAME, matrix.format());
    let best = theirs.iter().map(|own| own.1).reduce(f64::min).ok_or("cuSPARSE has no algorithm")?;
    Ok(Times { ours, best, set_up })
}

fn time(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}

/// The first round warms up, and is left out.
fn median_ms(rounds: &[f64]) -> f64 {
    1e3 * wakeline_tests::median(rounds[1..].to_vec()) / PRODUCTS_A_ROUND as f64
}

/// Each row's product in f64, and a bound on the rounding of a sum of its terms in `T`.
fn product<T: Real>(rows: &CsrRows<T>, x: &[T]) -> Vec<(f64, f64)> {
    let of_row = |row: &[usize]| {
        let terms =
            (row[0]..row[1]).map(|entry| rows.values[entry].into() * x[rows.columns[entry] as usize].into());
        let (sum, scale) = terms.fold((0.0, 0.0), |(sum, scale), term: f64| (sum + term, scale + term.abs()));
        (sum, 8.0 * T::EPSILON.into() * scale)
    };
    rows.offsets.par_windows(2).map(of_row).collect()
}

fn check<T: Real>(who: &str, y: &[T], expected: &[(f64, f64)]) -> Result<()> {
    let is_right = |(&found, &(wanted, bound)): (&T, &(f64, f64))| (found.into() - wanted).abs() <= bound;
    match y.iter().zip(expected).position(|row| !is_right(row)) {
        Some(row) => Err(format!("{who} gave {:?} in row {row}, not {}", y[row], expected[row].0).into()),
        None => Ok(()),
    }
}
