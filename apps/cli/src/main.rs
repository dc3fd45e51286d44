//! The `wakeline` command. `docs/command.md` is its manual.

mod allreduce;
mod arguments;
mod devices;
mod doctor;
mod eval;
#[cfg(unix)]
mod exhaustion;
mod files;
mod interrupt;
mod job;
mod kmeans;
mod lstsq;
mod matrix;
mod report;
mod sample;
mod size;
mod solve;
mod spmv;
mod trace_file;

use std::process::ExitCode;

use arguments::{Arguments, Command};
use clap::{CommandFactory, Parser};
use job::Job;
use wakeline::Result;

fn main() -> ExitCode {
    #[cfg(unix)]
    interrupt::listen();
    #[cfg(unix)]
    exhaustion::watch();
    let arguments = Arguments::parse();
    let mut job = match Job::start(&arguments.ranks, arguments.timeout()) {
        Ok(job) => job,
        Err(error) => return report::failure(&error),
    };
    // The job ends after the report, so that no launcher kills the rank that is making it.
    let outcome = run(&arguments, &mut job);
    // A failure may come from the clean-up after a signal, which must be left to finish and to end the process.
    drop(interrupt::defer());
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if job.reports() => report::failure(&job.files.explain(error)),
        Err(_) => ExitCode::FAILURE,
    }
}

fn run(arguments: &Arguments, job: &mut Job) -> Result<()> {
    let mut report = match &arguments.command {
        Command::Devices => devices::run(job)?,
        Command::Doctor => doctor::run(job)?,
        Command::Spmv(options) => spmv::run(job, options)?,
        Command::Solve(options) => solve::run(job, options)?,
        Command::Kmeans(options) => kmeans::run(job, options)?,
        Command::Sample(options) => sample::run(job, options)?,
        Command::Eval(options) => eval::run(job, options)?,
        Command::Lstsq(options) => lstsq::run(job, options)?,
        Command::Completions { shell } => completions(*shell),
        Command::Allreduce(options) => allreduce::run(job, options)?,
    };
    if job.reports() {
        report.add_after_first_line(job.files.readings());
        report.print(arguments.json)?;
    }
    report.failure.map_or(Ok(()), Err)
}

fn completions(shell: clap_complete::Shell) -> report::Report {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "wakeline", &mut script);
    let script = String::from_utf8_lossy(&script).into_owned();
    report::Report::new(serde_json::json!({ "script": script }), script)
}
