//! All that the command prints.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::CommandFactory;
use clap::error::ErrorKind;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;
use wakeline::comm::Communicator;
use wakeline::{Error, Result};

use crate::arguments::Arguments;

/// A command's result, in both of its forms.
pub(crate) struct Report {
    pub(crate) json: Value,
    pub(crate) text: String,
    /// Why the command fails, once it has reported.
    pub(crate) failure: Option<Error>,
}

impl Report {
    pub(crate) fn new(json: Value, text: String) -> Self {
        Self { json, text, failure: None }
    }

    pub(crate) fn add_after_first_line(&mut self, lines: impl Iterator<Item = String>) {
        let end = self.text.find('\n').unwrap_or(self.text.len());
        self.text.insert_str(end, &lines.map(|line| format!("\n{line}")).collect::<String>());
    }

    pub(crate) fn print(&self, as_json: bool) -> Result<()> {
        let text = if as_json { &self.json.to_string() } else { self.text.trim_end() };
        writeln!(io::stdout(), "{text}").map_err(|error| Error::Data(format!("standard output: {error}")))
    }
}

/// The line of a report that says where the job ran.
pub(crate) fn backend_line(comm: &Communicator) -> String {
    let info = comm.device().info();
    let ranks = comm.size();
    format!("backend  {} ({}), {ranks} rank{}", info.backend, info.name, if ranks == 1 { "" } else { "s" })
}

/// In one write, so that a launcher does not mix lines. If it fails, there is nobody to tell.
fn to_stderr(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

pub(crate) fn failure(error: &Error) -> ExitCode {
    to_stderr(&format!("error: {error}"));
    ExitCode::FAILURE
}

pub(crate) fn warning(message: &str) {
    to_stderr(&format!("warning: {message}"));
}

/// Exits with status 2, for what the parser cannot see: flags that clash from either side of the command's name.
pub(crate) fn wrong_usage(message: &str) -> ! {
    Arguments::command().error(ErrorKind::ArgumentConflict, message).exit()
}

/// A bar of `steps` on standard error, drawn only if `shown` and on a terminal. It vanishes when dropped.
pub(crate) fn progress(shown: bool, steps: u64) -> ProgressBar {
    let bar = if shown { ProgressBar::new(steps) } else { ProgressBar::hidden() };
    let style =
        ProgressStyle::with_template("{spinner} {msg} {wide_bar} {elapsed}").expect("the template is valid");
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
