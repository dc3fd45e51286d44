//! How well each schedule hides an exchange of a set delay. `docs/performance.md` has the results.
//!
//! `cargo bench --features cuda --bench spmv_overlap [-- BACKEND [MATRIX [RANKS]]]`
//!
//! Ranks start each step together, and a step takes as long as its slowest rank.

use std::time::{Duration, Instant};

use wakeline::comm::{Communicator, InProcess, ReduceOp};
use wakeline::{DeviceKind, Error, Result, Selection};
use wakeline_spmv::{DistributedMatrix, Generator, MatrixSource, Partition, RowGatherer, Schedule};
use wakeline_tests::{Random, start_together};

/// As multiples of the local product.
const DELAYS: [f64; 5] = [0.25, 0.5, 1.0, 2.0, 4.0];

#[derive(Clone, Copy)]
enum Step {
    Local,
    Exchange,
    Product(Schedule),
}

/// They take turns, so that a drift in the clocks meets them all.
const STEPS: [Step; 5] = [
    Step::Local,
    Step::Exchange,
    Step::Product(Schedule::Blocking),
    Step::Product(Schedule::Event),
    Step::Product(Schedule::Async),
];

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    let argument = |index: usize, default| arguments.get(index).map_or(default, String::as_str);
    let selection = Selection::new(argument(0, "auto"))?;
    let device = &selection.devices()[0];
    let (name, rounds) =
        if device.kind == DeviceKind::Gpu { ("stencil27:160", 301) } else { ("stencil27:96", 41) };
    let (name, ranks) = (argument(1, name), argument(2, "2"));
    let (MatrixSource::Generated(generator), Ok(ranks)) = (name.parse()?, ranks.parse::<usize>()) else {
        return Err(Error::InvalidArgument(
            "expected a backend, a generated matrix and a number of ranks".into(),
        ));
    };
    let devices = (0..ranks).map(|rank| selection.open(rank)).collect::<Result<Vec<_>>>()?;
    let measure = |delay_ms: f64| {
        let job = InProcess::new().latency(Duration::from_secs_f64(delay_ms / 1e3));
        job.run(devices.clone(), async |comm| time_steps(&comm, generator, rounds).await).map(|all| all[0])
    };

    println!("{}, {}: `{name}` on {ranks} ranks, median ms of {rounds}\n", device.backend, device.name);
    println!(
        "| Delay | Local | Exchange | `blocking` | `event` | `async` | `async` ÷ max(local, exchange) |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    let mut unit = 0.0;
    for factor in [0.0].into_iter().chain(DELAYS) {
        let [local, exchange, blocking, event, ours] = measure(factor * unit)?;
        if factor == 0.0 {
            unit = local;
            continue;
        }
        let ratio = ours / local.max(exchange);
        println!(
            "| {factor}× | {local:.3} | {exchange:.3} | {blocking:.3} | {event:.3} | {ours:.3} | {ratio:.2} |"
        );
    }
    Ok(())
}

async fn time_steps(comm: &Communicator, generator: Generator, rounds: usize) -> Result<[f64; STEPS.len()]> {
    let (device, rank) = (comm.device(), comm.rank());
    let partition = Partition::even(generator.size()?, comm.size())?;
    let mut rows = generator.rows::<f64>(&partition, rank)?;
    rows.values = Random::new(1 + rank as u64).values(rows.values.len());
    let whole_x = Random::new(0).values(partition.len() as usize);
    let term = |entry: usize| rows.values[entry] * whole_x[rows.columns[entry] as usize];
    let expected: Vec<f64> = rows.offsets.windows(2).map(|row| (row[0]..row[1]).map(term).sum()).collect();

    let queue = device.queue()?;
    let x =
        queue.upload_new(partition.indices(rank).map(|index| whole_x[index as usize]).collect::<Vec<_>>())?;
    let mut matrix = DistributedMatrix::from_rows(comm, partition.clone(), partition, rows).await?;
    let mut gatherer = RowGatherer::new(comm, matrix.index_map(), 1, 2).await?;
    let (mut y, mut halo) =
        (device.alloc(matrix.local_rows())?, device.alloc(matrix.index_map().ghosts().len())?);

    let mut times = Vec::new();
    for round in 0..rounds {
        for step in STEPS {
            start_together(comm.size());
            let start = Instant::now();
            match step {
                Step::Local => matrix.apply_local(&queue, &x, &mut y)?.wait()?,
                Step::Exchange => gatherer.apply_async(&queue, &x, &mut halo)?.wait()?,
                Step::Product(schedule) => {
                    matrix.set_schedule(schedule);
                    matrix.apply(&queue, &x, &mut y)?.wait()?;
                }
            }
            times.push(1e3 * start.elapsed().as_secs_f64());
            if round == 0 && matches!(step, Step::Product(_)) {
                let found = queue.download(&y)?.await?;
                assert!(found.iter().zip(&expected).all(|(found, wanted)| (found - wanted).abs() < 1e-10));
            }
        }
    }
    let mut times = queue.upload_new(times)?;
    comm.allreduce(ReduceOp::Max, &mut times)?;
    let times = queue.download(&times)?.await?;
    Ok(std::array::from_fn(|step| {
        let mut own: Vec<_> = times.iter().copied().skip(step).step_by(STEPS.len()).collect();
        own.sort_by(f64::total_cmp);
        own[rounds / 2]
    }))
}
