//! Shows how a file is read.
//!
//! ```text
//! inspect dense FILE              the shape and values of an array
//! inspect entries FILE            the entries of a Matrix Market file
//! inspect time FILE [PARTS]       how long one share of a Matrix Market file takes to read
//! ```

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

use wakeline_formats::{Entry, MatrixMarket, read_dense};

fn run(arguments: &[&str]) -> Result<(), Box<dyn Error>> {
    let mut out = io::stdout().lock();
    match *arguments {
        ["dense", path] => {
            let array = read_dense(path)?;
            writeln!(out, "{:?}\n{:?}", array.shape(), array.values())?;
        }
        ["entries", path] => {
            for Entry { row, col, value } in MatrixMarket::open(path)?.read()? {
                writeln!(out, "{row} {col} {value:?}")?;
            }
        }
        ["time", path] => run(&["time", path, "1"])?,
        ["time", path, parts] => {
            let start = Instant::now();
            let entries = MatrixMarket::open(path)?.read_part(0, parts.parse()?)?;
            writeln!(out, "{} entries in {:.3} s", entries.len(), start.elapsed().as_secs_f64())?;
        }
        _ => return Err("usage: inspect dense FILE | entries FILE | time FILE [PARTS]".into()),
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
