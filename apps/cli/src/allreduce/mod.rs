//! `wakeline allreduce`.

mod options;
mod pattern;
mod trial;

use std::ops::RangeInclusive;

pub(crate) use options::AllreduceOptions;
use options::{Dtype, name_of};
use pattern::Sample;
use serde_json::{Value, json};
pub(crate) use trial::{Case, Outcome, Trial};
use wakeline::comm::{Communicator, Topology};
use wakeline::{DeviceKind, Error, Result, ensure};
use wakeline_allreduce::{Algorithm, Collectives, Options, bf16, f16};

use crate::job::Job;
use crate::report::{Report, backend_line, progress};

/// One size.
struct Row {
    len: usize,
    bytes: usize,
    algorithm: Algorithm,
    /// Out of place, and in place.
    outcomes: [Outcome; 2],
}

pub(crate) fn run(job: &mut Job, options: &AllreduceOptions) -> Result<Report> {
    let sizes = options.sizes();
    job.run(async |comm| {
        let rows = match options.dtype {
            Dtype::F16 => measure::<f16>(&comm, options, &sizes).await,
            Dtype::Bf16 => measure::<bf16>(&comm, options, &sizes).await,
            Dtype::F32 => measure::<f32>(&comm, options, &sizes).await,
            Dtype::F64 => measure::<f64>(&comm, options, &sizes).await,
            Dtype::I8 => measure::<i8>(&comm, options, &sizes).await,
            Dtype::U8 => measure::<u8>(&comm, options, &sizes).await,
            Dtype::I32 => measure::<i32>(&comm, options, &sizes).await,
            Dtype::U32 => measure::<u32>(&comm, options, &sizes).await,
            Dtype::I64 => measure::<i64>(&comm, options, &sizes).await,
            Dtype::U64 => measure::<u64>(&comm, options, &sizes).await,
        };
        Ok(report(&comm, options, &rows?))
    })
}

async fn measure<T: Sample>(
    comm: &Communicator,
    options: &AllreduceOptions,
    sizes: &RangeInclusive<usize>,
) -> Result<Vec<Row>> {
    let doubled = |&len: &usize| Some((2 * len).max(1)).filter(|len| len * size_of::<T>() <= *sizes.end());
    let lengths: Vec<_> = std::iter::successors(Some(sizes.start() / size_of::<T>()), doubled).collect();
    let device = comm.device();
    let longest = lengths[lengths.len() - 1];
    check_room(comm, longest * size_of::<T>()).await?;
    let node = options.ranks_per_node.map_or(0, |ranks| comm.rank() as u64 / ranks);
    let mut collectives = Collectives::with_options(comm, Options::new().node(node)).await?;
    collectives.set_algorithm(options.algorithm)?;

    let mut alloc =
        async || if options.no_map { device.alloc::<T>(longest) } else { collectives.alloc(longest).await };
    let queue = device.queue()?;
    let input = alloc().await?;
    let output = alloc().await?;
    let AllreduceOptions { collective, op, seed, no_replay, .. } = *options;
    let case = Case { collective, op, seed, no_replay };
    let mut trial = Trial { comm, collectives: &collectives, case, queue, input, output };
    let bar = progress(comm.rank() == 0, lengths.len() as u64);
    let mut rows = Vec::new();
    for len in lengths {
        let bytes = len * size_of::<T>();
        bar.set_message(format!("{bytes} bytes"));
        let outcomes = [trial.run(len, false).await?, trial.run(len, true).await?];
        rows.push(Row { len, bytes, algorithm: collectives.algorithm_for(bytes), outcomes });
        bar.inc(1);
    }
    Ok(rows)
}

/// A host hands out memory that it does not have, and ends the process when that is used.
async fn check_room(comm: &Communicator, bytes: usize) -> Result<()> {
    let info = comm.device().info();
    let topology = Topology::discover(comm, 0).await?;
    let ranks = (0..comm.size()).filter(|&rank| topology.share_a_machine(rank, comm.rank())).count();
    let room = info.capabilities.memory_bytes;
    ensure!(
        info.kind != DeviceKind::Cpu || room == 0 || 3 * bytes as u128 * ranks as u128 <= room.into(),
        "{ranks} × 3 arrays of {bytes} bytes do not fit in {room} bytes of memory: lower --max-bytes"
    );
    Ok(())
}

fn report(comm: &Communicator, options: &AllreduceOptions, rows: &[Row]) -> Report {
    let collective = options.collective;
    let dtype = name_of(options.dtype);
    let traffic = options.collective.traffic(comm.size());
    let op = if collective.reduces() { name_of(options.op) } else { "none".into() };
    let figures = |row: &Row, outcome: &Outcome| {
        let rate = 1e-9 * row.bytes as f64 / outcome.seconds;
        (1e6 * outcome.seconds, rate, rate * traffic, outcome.wrong)
    };

    let result = |row: &Row| -> Value {
        let [(time, algbw, busbw, wrong), in_place] =
            row.outcomes.each_ref().map(|outcome| figures(row, outcome));
        json!({
            "bytes": row.bytes, "algorithm": row.algorithm.name(),
            "time_us": time, "algbw_gbs": algbw, "busbw_gbs": busbw, "wrong": wrong + in_place.3,
            "in_place": { "time_us": in_place.0, "algbw_gbs": in_place.1, "busbw_gbs": in_place.2, "wrong": in_place.3 },
        })
    };
    let info = comm.device().info();
    let json = json!({
        "backend": info.backend, "ranks": comm.size(), "device": info.name,
        "collective": name_of(collective), "dtype": dtype, "op": op, "replayed": !options.no_replay,
        "mapped": !options.no_map,
        "results": rows.iter().map(result).collect::<Vec<_>>(),
    });

    let line = |mark, [size, count, dtype, op, root]: [&str; 5], halves: [[&str; 4]; 2], algorithm: &str| {
        let halves = halves
            .map(|[time, algbw, busbw, wrong]| format!("{time:>10} {algbw:>7} {busbw:>7} {wrong:>6}"))
            .concat();
        format!("{mark}{size:>11} {count:>11} {dtype:>5} {op:>7} {root:>4}{halves}  {algorithm}")
            .trim_end()
            .to_owned()
    };
    let replayed = if options.no_replay { "not replayed" } else { "replayed" };
    let allocator = if options.no_map { "Device" } else { "Collectives" };
    let mut text = vec![
        format!("# {}", backend_line(comm)),
        format!("# {}, {replayed}, on buffers from {allocator}::alloc", name_of(collective)),
        format!("#{:42}{:^33}{:^33}", "", "out-of-place", "in-place").trim_end().to_owned(),
        line(
            "#",
            ["size", "count", "type", "redop", "root"],
            [["time", "algbw", "busbw", "#wrong"]; 2],
            "algorithm",
        ),
        line("#", ["(B)", "(elements)", "", "", ""], [["(us)", "(GB/s)", "(GB/s)", ""]; 2], ""),
    ];
    for row in rows {
        let halves = row.outcomes.each_ref().map(|outcome| figures(row, outcome));
        let halves = halves.map(|(time, algbw, busbw, wrong)| {
            [format!("{time:.2}"), format!("{algbw:.2}"), format!("{busbw:.2}"), wrong.to_string()]
        });
        let first: [&str; 5] = [
            &row.bytes.to_string(),
            &row.len.to_string(),
            &dtype,
            &op,
            if collective.has_root() { "0" } else { "-1" },
        ];
        text.push(line(
            " ",
            first,
            halves.each_ref().map(|half| half.each_ref().map(String::as_str)),
            row.algorithm.name(),
        ));
    }

    let wrong: usize = rows.iter().flat_map(|row| &row.outcomes).map(|outcome| outcome.wrong).sum();
    let failure = (wrong > 0).then(|| Error::Data(format!("{wrong} elements were wrong")));
    Report { json, text: text.join("\n"), failure }
}
