//! A trace as JSON: Chrome's format for viewers, and a plain one between ranks.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Trace, TraceSpan};

pub(super) fn write(trace: &Trace, mut to: impl Write) -> io::Result<()> {
    write!(
        to,
        r#"{{"displayTimeUnit":"ns","otherData":{{"omitted_spans":{}}},"traceEvents":["#,
        trace.omitted
    )?;
    let mut separator = "";
    let mut emit = |event: Value| write!(to, "{}\n{event}", std::mem::replace(&mut separator, ","));
    let label = |kind: &str, pid, tid, name: &str| json!({ "ph": "M", "name": kind, "pid": pid, "tid": tid, "args": { "name": name } });
    for (rank, device) in trace.devices.iter().enumerate() {
        emit(label("process_name", rank, 0, &format!("rank {rank} ({device})")))?;
    }

    // Spans on one thread must not overlap, so a lane gets as many as it needs. Each has its id and its last end.
    let mut threads = BTreeMap::<(usize, &str), Vec<(usize, u64)>>::new();
    let origin = trace.spans.iter().map(|span| span.start).min().unwrap_or(0);
    let mut thread_count = 0;
    for span in &trace.spans {
        let lane = threads.entry((span.rank, &span.lane)).or_default();
        let row = lane.iter().position(|&(_, end)| end <= span.start).unwrap_or(lane.len());
        if row == lane.len() {
            thread_count += 1;
            // Perfetto takes a thread whose id is some process's for that process's main thread.
            let id = trace.devices.len() + thread_count;
            // Viewers order threads by id, so a lane's further rows come after the first rows of all lanes.
            lane.push((if row == 0 { id } else { id + trace.spans.len() }, 0));
            let name = if row == 0 { span.lane.clone() } else { format!("{} ({})", span.lane, row + 1) };
            emit(label("thread_name", span.rank, lane[row].0, &name))?;
        }
        lane[row].1 = span.end;
        let [ts, dur] =
            [span.start - origin, span.end.saturating_sub(span.start)].map(|time| time as f64 / 1e3);
        let args = span.bytes.map_or(json!({}), |bytes| json!({ "bytes": bytes }));
        emit(
            json!({ "ph": "X", "name": span.name, "pid": span.rank, "tid": lane[row].0, "ts": ts, "dur": dur, "args": args }),
        )?;
    }
    writeln!(to, "\n]}}")?;
    to.flush()
}

type Row = (usize, String, String, u64, u64, Option<u64>);

pub(crate) fn pack(trace: &Trace) -> Vec<u8> {
    let rows =
        trace.spans.iter().map(|span| (span.rank, &span.lane, &span.name, span.start, span.end, span.bytes));
    serde_json::to_vec(&(&trace.devices, trace.omitted, rows.collect::<Vec<_>>()))
        .expect("strings and integers are JSON")
}

pub(crate) fn unpack(bytes: &[u8]) -> serde_json::Result<Trace> {
    let (devices, omitted, rows): (_, _, Vec<Row>) = serde_json::from_slice(bytes)?;
    let span = |(rank, lane, name, start, end, bytes)| TraceSpan { rank, lane, name, start, end, bytes };
    Ok(Trace { devices, omitted, spans: rows.into_iter().map(span).collect() })
}
