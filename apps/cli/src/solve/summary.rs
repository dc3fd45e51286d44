//! What `wakeline solve` prints.

use std::time::Duration;

use serde_json::{Value, json};
use wakeline::comm::Communicator;
use wakeline_spmv::{Attempt, AutoSolver, DistributedMatrix, Scalar};

use crate::report::{Report, backend_line};

pub(super) struct Summary<'a, T: Scalar> {
    pub(super) a: &'a DistributedMatrix<T>,
    pub(super) solver: &'a AutoSolver<'a, T>,
    pub(super) outcome: &'a wakeline_spmv::Report,
    /// For all the set-ups and solves.
    pub(super) whole_time: Duration,
    /// The share of b that lay along the null space, if there is one.
    pub(super) null_share: Option<f64>,
    pub(super) is_x_projected: bool,
}

impl<T: Scalar> Summary<'_, T> {
    pub(super) fn report(&self, comm: &Communicator, shows_history: bool) -> Report {
        let Self { a, solver, outcome, .. } = self;
        let info = comm.device().info();
        let rows = a.row_partition().len();
        let nnz = a.nnz();
        let dtype = T::NAME;
        let attempts = solver.attempts();
        let has_run = |attempt: &&Attempt| !attempt.solve_time.is_zero();
        let last = attempts.iter().rfind(has_run).unwrap_or(&attempts[0]);
        let solve_time: Duration = attempts.iter().map(|attempt| attempt.solve_time).sum();
        let seconds = solve_time.as_secs_f64();
        let setup_seconds = (self.whole_time - solve_time).as_secs_f64();
        let iterations = outcome.iterations;
        let mut json = json!({
            "backend": info.backend, "ranks": comm.size(), "device": info.name, "dtype": dtype, "rows": rows, "nnz": nnz,
            "method": last.method.to_string(), "precond": last.preconditioner.to_string(),
            "converged": outcome.converged, "reason": outcome.stop.to_string(), "iterations": iterations,
            "relative_residual": outcome.relative_residual, "seconds": seconds, "setup_seconds": setup_seconds,
            "attempts": attempts.iter().map(attempt_as_json).collect::<Vec<_>>(),
        });
        let mut text = vec![backend_line(comm), format!("matrix   {rows} × {rows}, {nnz} entries, {dtype}")];
        if let Some(share) = self.null_share {
            json["null_share"] = json!(share);
            text.push(format!("b        {share:.3e} of it lay along the null space, and is left out"));
            json["x_projected"] = json!(self.is_x_projected);
            if outcome.converged && !self.is_x_projected {
                text.push("x        keeps its part along the null space, since the residual would not pass without it".into());
            }
        }
        let findings = solver.findings();
        if let Some(findings) = &findings {
            json["findings"] = json!(findings);
            text.push(format!("found    {findings}"));
        }
        for Attempt { method, preconditioner, reason, failure, iterations, .. } in attempts {
            let why = if findings.is_some() { format!(": {reason}") } else { String::new() };
            text.push(format!("solver   {method}, preconditioner {preconditioner}{why}"));
            if let Some(failure) = failure.as_ref().filter(|_| attempts.len() > 1) {
                text.push(format!("         given up after {iterations} iterations: {failure}"));
            }
        }

        if !last.levels.is_empty() {
            json["levels"] =
                last.levels.iter().map(|level| json!({ "rows": level.rows, "nnz": level.nnz })).collect();
            let sizes: Vec<_> = last.levels.iter().map(|level| level.rows.to_string()).collect();
            text.push(format!("levels   {} rows", sizes.join(", ")));
        }
        if shows_history {
            json["history"] = json!(outcome.history);
            for (iteration, residual) in outcome.history.iter().enumerate() {
                text.push(format!("{iteration:<8} {residual:.6e}"));
            }
        }
        let ending = if outcome.converged { "converged" } else { "not converged" };
        let residual = outcome.relative_residual;
        text.push(format!(
            "result   {ending} after {iterations} iterations, relative residual {residual:.3e}"
        ));
        if let Some(residual) = outcome.row_scaled_residual {
            json["row_scaled_residual"] = json!(residual);
            text.push(format!("         {residual:.3e} with each row scaled"));
        }
        text.push(format!("time     {seconds:.4} s, after {setup_seconds:.3} s to set up"));
        Report::new(json, text.join("\n"))
    }
}

fn attempt_as_json(attempt: &Attempt) -> Value {
    json!({
        "method": attempt.method.to_string(), "precond": attempt.preconditioner.to_string(), "why": attempt.reason,
        "failure": attempt.failure, "iterations": attempt.iterations,
        "setup_seconds": attempt.set_up_time.as_secs_f64(), "seconds": attempt.solve_time.as_secs_f64(),
    })
}
