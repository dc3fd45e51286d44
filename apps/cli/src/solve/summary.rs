//! What `wakeline solve` prints.

use std::time::Duration;

use serde_json::{Value, json};
use wakeline::Error;
use wakeline::comm::Communicator;
use wakeline_spmv::{Attempt, Report as Outcome};

use crate::report::{Report, backend_line};

pub(super) struct Summary<'a> {
    pub(super) rows: u64,
    pub(super) nnz: u64,
    pub(super) dtype: &'a str,
    pub(super) findings: Option<String>,
    pub(super) attempts: &'a [Attempt],
    /// One for each right-hand side.
    pub(super) outcomes: &'a [Outcome],
    /// For all the set-ups and solves.
    pub(super) whole_time: Duration,
    pub(super) hint: Option<&'a str>,
    /// If there is a null space, the share of b that lay along it, and whether x has been projected.
    pub(super) projected: Option<(f64, bool)>,
}

/// The column with the largest residual, of those that have not converged if there are any.
fn worst(outcomes: &[Outcome]) -> usize {
    let order = |&left: &usize, &right: &usize| {
        let [left, right] = [&outcomes[left], &outcomes[right]];
        right.converged.cmp(&left.converged).then(left.relative_residual.total_cmp(&right.relative_residual))
    };
    (0..outcomes.len()).rev().max_by(order).expect("there is a right-hand side")
}

/// Why the worst right-hand side has stopped, unless all have converged.
pub(super) fn failure_of(outcomes: &[Outcome]) -> Option<Error> {
    let column = worst(outcomes);
    let error = outcomes[column].check().err()?;
    Some(if outcomes.len() == 1 { error } else { Error::Data(format!("for column {column}, {error}")) })
}

impl Summary<'_> {
    pub(super) fn report(&self, comm: &Communicator, shows_history: bool) -> Report {
        let Self { rows, nnz, dtype, ref findings, attempts, outcomes, .. } = *self;
        let info = comm.device().info();
        let outcome = &outcomes[worst(outcomes)];
        let last = attempts.iter().rfind(|attempt| attempt.solve_time.is_some()).unwrap_or(&attempts[0]);
        let solve_time: Duration = attempts.iter().filter_map(|attempt| attempt.solve_time).sum();
        let seconds = solve_time.as_secs_f64();
        let setup_seconds = (self.whole_time - solve_time).as_secs_f64();
        let iterations = outcomes.iter().map(|outcome| outcome.iterations).max().unwrap_or(0);
        let mut json = json!({
            "backend": info.backend, "ranks": comm.size(), "device": info.name, "dtype": dtype, "rows": rows, "nnz": nnz,
            "method": last.method.to_string(), "precond": last.preconditioner.to_string(),
            "converged": outcome.converged, "reason": outcome.stop.to_string(), "iterations": iterations,
            "relative_residual": outcome.relative_residual, "seconds": seconds, "setup_seconds": setup_seconds,
            "attempts": attempts.iter().map(attempt_as_json).collect::<Vec<_>>(),
        });
        let mut text = vec![backend_line(comm), format!("matrix   {rows} × {rows}, {nnz} entries, {dtype}")];
        if let Some((share, is_x_projected)) = self.projected {
            json["null_share"] = json!(share);
            text.push(format!("b        {share:.3e} of it lay along the null space, and is left out"));
            json["x_projected"] = json!(is_x_projected);
            if outcome.converged && !is_x_projected {
                text.push("x        keeps its part along the null space, since the residual would not pass without it".into());
            }
        }
        if let Some(findings) = findings {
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
        if outcomes.len() > 1 {
            json["columns"] = outcomes.iter().map(column_as_json).collect();
            let converged = outcomes.iter().filter(|outcome| outcome.converged).count();
            text.push(format!(
                "columns  {converged} of {} right-hand sides have converged, and the figures below are for the worst",
                outcomes.len()
            ));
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
        text.extend(self.hint.map(|hint| format!("hint     {hint}")));
        Report::new(json, text.join("\n"))
    }
}

fn attempt_as_json(attempt: &Attempt) -> Value {
    json!({
        "method": attempt.method.to_string(), "precond": attempt.preconditioner.to_string(), "why": attempt.reason,
        "failure": attempt.failure, "iterations": attempt.iterations,
        "setup_seconds": attempt.set_up_time.as_secs_f64(), "seconds": attempt.solve_time.unwrap_or_default().as_secs_f64(),
    })
}

fn column_as_json(outcome: &Outcome) -> Value {
    json!({
        "converged": outcome.converged, "reason": outcome.stop.to_string(), "iterations": outcome.iterations,
        "relative_residual": outcome.relative_residual,
    })
}
