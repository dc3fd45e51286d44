//! Shows how a file is read.
//!
//! ```text
//! inspect dense FILE              the shape and values of an array
//! inspect points FILE             the shape and type of a point set, and a hash of its values
//! inspect entries FILE            the entries of a real sparse matrix
//! inspect edges FILE [weights]    the id, source, target and perhaps weight of each edge
//! inspect ids FILE                a list of ids
//! inspect time FILE [PARTS]       how long one share of a real sparse matrix takes to read
//! inspect time-edges FILE PARTS   the same for an edge list
//! ```

use std::error::Error;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

use wakeline_formats::{Entry, RowFile, SparseFile, read_dense, read_edges, read_ids};

const USAGE: &str = "usage: inspect dense|points|entries|ids FILE | edges FILE [weights] \
    | time FILE [PARTS] | time-edges FILE PARTS";

fn run(arguments: &[&str]) -> Result<(), Box<dyn Error>> {
    let mut out = io::stdout().lock();
    match *arguments {
        ["dense", path] => {
            let array = read_dense(path)?;
            writeln!(out, "{:?}\n{:?}", array.shape(), array.values())?;
        }
        ["points", path] => {
            let file = RowFile::open(path)?;
            let row_bytes = file.dims() * file.dtype().size();
            let batch = (4usize << 20).div_ceil(row_bytes);
            let (mut bytes, mut hasher) = (Vec::new(), DefaultHasher::new());
            for first_row in (0..file.rows()).step_by(batch) {
                bytes.resize((file.rows() - first_row).min(batch as u64) as usize * row_bytes, 0);
                file.read(first_row, &mut bytes)?;
                hasher.write(&bytes);
            }
            writeln!(out, "{} x {} {:?} {:016x}", file.rows(), file.dims(), file.dtype(), hasher.finish())?;
        }
        ["entries", path] => {
            for Entry { row, column, value } in SparseFile::open(path)?.read_part(0, 1)? {
                writeln!(out, "{row} {column} {value:?}")?;
            }
        }
        ["edges", path] | ["edges", path, "weights"] => {
            let edges = read_edges(path, 0, 1, arguments.len() == 3)?;
            for (at, id) in edges.ids.iter().enumerate() {
                let weight = edges.weights.as_ref().map(|weights| format!(" {:?}", weights[at]));
                writeln!(
                    out,
                    "{id}: {} {}{}",
                    edges.sources[at],
                    edges.targets[at],
                    weight.unwrap_or_default()
                )?;
            }
        }
        ["ids", path] => writeln!(out, "{:?}", read_ids(path)?)?,
        ["time", path] => run(&["time", path, "1"])?,
        ["time", path, parts] => {
            let start = Instant::now();
            let entries = SparseFile::open(path)?.read_part(0, parts.parse()?)?;
            let seconds = start.elapsed().as_secs_f64();
            let sum: f64 =
                entries.iter().map(|entry| entry.value * entry.row as f64 * entry.column as f64).sum();
            writeln!(out, "{} entries in {seconds:.4} s, with the checksum {sum:e}", entries.len())?;
        }
        ["time-edges", path, parts] => {
            let start = Instant::now();
            let edges = read_edges(path, 0, parts.parse()?, false)?;
            writeln!(out, "{} edges in {:.3} s", edges.ids.len(), start.elapsed().as_secs_f64())?;
        }
        _ => return Err(USAGE.into()),
    }
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Err(error) = run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("{error}");
    ExitCode::FAILURE
}
