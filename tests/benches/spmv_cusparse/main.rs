//! Our product beside cuSPARSE's, on one card, in f64 with random values. `docs/performance.md` has the results.
//!
//! `cargo bench --features cuda --bench spmv_cusparse [-- MATRIX...]`

mod peer;

use std::error::Error;
use std::time::Instant;

use peer::{Algorithm, Peer};
use wakeline::comm::{Communicator, InProcess};
use wakeline_spmv::{CsrRows, DistributedMatrix, Generator, MatrixSource, Partition};
use wakeline_tests::Random;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const MATRICES: [&str; 3] = ["stencil7:224", "stencil27:160", "powerlaw:4000000"];
/// Contenders take turns, so that a drift in the clocks meets them all.
const ROUNDS: usize = 9;
const PRODUCTS_A_ROUND: usize = 40;

fn main() -> Result<()> {
    let mut names: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    if names.is_empty() {
        names = MATRICES.map(String::from).to_vec();
    }
    let device = wakeline::open("cuda")?;
    println!("{}, median ms of {ROUNDS} rounds of {PRODUCTS_A_ROUND} products\n", device.info().name);
    println!("| Matrix | Entries | Format | Wakeline | cuSPARSE CSR | Speed-up | cuSPARSE SELL | Speed-up |");
    println!("|---|--:|---|--:|--:|--:|--:|--:|");
    for name in names {
        let MatrixSource::Generated(generator) = name.parse()? else {
            return Err(format!("`{name}` is not a generated matrix").into());
        };
        InProcess::new().run(vec![device.clone()], async |comm| compare(&comm, &name, generator).await)?;
    }
    Ok(())
}

async fn compare(comm: &Communicator, name: &str, generator: Generator) -> Result<()> {
    let all = Partition::even(generator.size()?, 1)?;
    let mut rows = generator.rows::<f64>(&all, 0)?;
    let mut random = Random::new(1);
    rows.values = random.values(rows.values.len());
    let x = random.values(all.local_len(0));
    let expected = product(&rows, &x);

    let peers = Peer::all(&rows, &x)?;
    let mut matrix = DistributedMatrix::from_rows(comm, all.clone(), all, rows).await?;
    let queue = comm.device().queue()?;
    let (x, mut y) = (queue.upload_new(x)?, queue.upload_new(vec![f64::NAN; expected.len()])?);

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

    let ours = median_ms(&mut ours);
    let theirs: Vec<_> =
        peers.iter().zip(&mut theirs).map(|(peer, times)| (peer.algorithm, median_ms(times))).collect();
    let best = |sliced: bool| {
        let of_kind =
            theirs.iter().filter(|(algorithm, _)| matches!(algorithm, Algorithm::Sell(_)) == sliced);
        let best = of_kind.min_by(|left, right| left.1.total_cmp(&right.1));
        best.map_or("too much padding | ".into(), |(algorithm, ms)| {
            format!("{ms:.3} ({algorithm}) | {:.2}×", ms / ours)
        })
    };
    let (entries, format) = (matrix.nnz() as f64 / 1e6, matrix.format());
    println!("| `{name}` | {entries:.0}M | {format:?} | {ours:.3} | {} | {} |", best(false), best(true));
    Ok(())
}

fn time(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}

/// The first round warms up, and is left out.
fn median_ms(rounds: &mut [f64]) -> f64 {
    rounds[1..].sort_by(f64::total_cmp);
    1e3 * rounds[1 + ROUNDS / 2] / PRODUCTS_A_ROUND as f64
}

/// Each row's product, and the sum of its terms' magnitudes.
fn product(rows: &CsrRows<f64>, x: &[f64]) -> Vec<(f64, f64)> {
    let terms =
        |row: &[usize]| (row[0]..row[1]).map(|entry| rows.values[entry] * x[rows.columns[entry] as usize]);
    rows.offsets
        .windows(2)
        .map(|row| terms(row).fold((0.0, 0.0), |(sum, scale), t| (sum + t, scale + t.abs())))
        .collect()
}

fn check(who: &str, y: &[f64], expected: &[(f64, f64)]) -> Result<()> {
    let is_right = |(found, (wanted, scale)): (&f64, &(f64, f64))| (found - wanted).abs() <= 1e-13 * scale;
    match y.iter().zip(expected).position(|row| !is_right(row)) {
        Some(row) => Err(format!("{who} gave {} in row {row}, not {}", y[row], expected[row].0).into()),
        None => Ok(()),
    }
}
