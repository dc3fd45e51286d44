//! Traces a product under each schedule, and draws rank 0's timelines as the SVG in `docs/traces.md`.
//!
//! `cargo bench --features cuda --bench spmv_schedules [-- BACKEND [MATRIX [DELAY_MICROSECONDS]]] > docs/schedules.svg`

use std::fmt::Write;
use std::time::Duration;

use wakeline::comm::{Communicator, InProcess};
use wakeline::{Error, Result, Selection, TraceSpan};
use wakeline_spmv::{DistributedMatrix, Distribution, Schedule};
use wakeline_tests::{Random, start_together};

const SCHEDULES: [(Schedule, &str); 3] =
    [(Schedule::Blocking, "blocking"), (Schedule::Event, "event"), (Schedule::Async, "async")];
/// The picture shows the product of median length among this many.
const ROUNDS: usize = 51;
const ROWS: [&str; 3] = ["products", "packing, copies", "messages"];
/// The left edge and the width of the time axis, in pixels.
const AXIS: (f64, f64) = (190.0, 680.0);

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    let argument = |index: usize, default| arguments.get(index).map_or(default, String::as_str);
    let (selection, matrix) = (Selection::new(argument(0, "auto"))?, argument(1, "stencil27:100"));
    let delay: u64 =
        argument(2, "100").parse().map_err(|_| Error::InvalidArgument("the delay is not a number".into()))?;

    let job = InProcess::new().latency(Duration::from_micros(delay));
    let products =
        job.run(vec![selection.open(0)?, selection.open(1)?], async |comm| trace(&comm, matrix).await)?;

    let title =
        format!("{}: {matrix}, rank 0 of 2, messages delayed by {delay} µs", selection.devices()[0].name);
    print!("{}", draw(&title, &products[0]).expect("writing to a string cannot fail"));
    Ok(())
}

/// The spans of one product under each schedule.
async fn trace(comm: &Communicator, matrix: &str) -> Result<Vec<Vec<TraceSpan>>> {
    let (device, queue) = (comm.device(), comm.device().queue()?);
    let mut matrix = DistributedMatrix::<f64>::load(comm, &matrix.parse()?, Distribution::Even).await?;
    let (x, mut y) = (
        queue.upload_new(Random::new(1).values(matrix.local_columns()))?,
        device.alloc(matrix.local_rows())?,
    );
    let mut medians = Vec::new();
    for (schedule, _) in SCHEDULES {
        matrix.set_schedule(schedule);
        let mut products = Vec::new();
        for _ in 0..ROUNDS {
            let tracing = device.trace()?;
            start_together(comm.size());
            matrix.apply(&queue, &x, &mut y)?.wait()?;
            start_together(comm.size());
            products.push(tracing.finish().await?.spans().to_vec());
        }
        products.sort_by_key(|spans| length(spans));
        medians.push(products.swap_remove(ROUNDS / 2));
    }
    Ok(medians)
}

/// In nanoseconds.
fn length(spans: &[TraceSpan]) -> u64 {
    spans.iter().map(|span| span.end).max().unwrap_or(0) - spans[0].start
}

/// A span's row, its label and its colour. The product's kernels are told apart by which side of the receive they start on.
fn classify(span: &TraceSpan, ghosts_arrived: u64) -> Option<(usize, &'static str, &'static str)> {
    Some(match span.name.split(' ').next()? {
        "pack" => (1, "pack", "#e69f00"),
        "download" => (1, "out", "#999999"),
        "upload" => (1, "in", "#999999"),
        "send" => return None,
        "receive" => (2, "receive, from post to arrival", "#009e73"),
        _ if span.start >= ghosts_arrived => (0, "ghost", "#cc79a7"),
        _ => (0, "local product", "#56b4e9"),
    })
}

fn draw(title: &str, products: &[Vec<TraceSpan>]) -> std::result::Result<String, std::fmt::Error> {
    let longest = products.iter().map(|spans| length(spans)).max().unwrap_or(1);
    let x_of = |nanoseconds: u64| AXIS.0 + AXIS.1 * nanoseconds as f64 / longest as f64;
    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="900" height="345" font-family="sans-serif" font-size="12">"#
    )?;
    writeln!(svg, r#"<rect width="900" height="345" fill="white"/><text x="10" y="18">{title}</text>"#)?;
    let tick = [1, 2, 5]
        .map(|step| step * 10u64.pow((longest / 10).max(1).ilog10()))
        .into_iter()
        .rfind(|tick| longest / tick >= 4);
    for time in (0..=longest).step_by(tick.unwrap_or(longest) as usize) {
        let (x, label) = (x_of(time), time / 1000);
        writeln!(
            svg,
            r#"<path d="M{x:.1} 30V322" stroke="lightgrey"/><text x="{x:.1}" y="336" text-anchor="middle">{label} µs</text>"#
        )?;
    }
    for (panel, (spans, (_, name))) in products.iter().zip(SCHEDULES).enumerate() {
        let (top, microseconds) = (45 + 95 * panel, length(spans) / 1000);
        writeln!(
            svg,
            r#"<text x="10" y="{}" font-weight="bold">{name}</text><text x="10" y="{}">{microseconds} µs</text>"#,
            top + 14,
            top + 30
        )?;
        for (row, label) in ROWS.iter().enumerate() {
            writeln!(svg, r#"<text x="182" y="{}" text-anchor="end">{label}</text>"#, top + 24 * row + 14)?;
        }
        let ghosts_arrived =
            spans.iter().rfind(|span| span.name == "upload").map_or(u64::MAX, |span| span.start);
        for (span, (row, label, colour)) in
            spans.iter().filter_map(|span| Some((span, classify(span, ghosts_arrived)?)))
        {
            let (left, right, y) =
                (x_of(span.start - spans[0].start), x_of(span.end - spans[0].start), top + 24 * row);
            let width = (right - left).max(1.0);
            writeln!(
                svg,
                r#"<rect x="{left:.1}" y="{y}" width="{width:.1}" height="20" fill="{colour}" opacity="0.85"/>"#
            )?;
            if width > 6.5 * label.len() as f64 {
                writeln!(
                    svg,
                    r#"<text x="{:.1}" y="{}" text-anchor="middle">{label}</text>"#,
                    left.midpoint(right),
                    y + 14
                )?;
            }
        }
    }
    writeln!(svg, "</svg>").map(|()| svg)
}
