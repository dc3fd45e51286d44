//! Runs a test under many seeds.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use wakeline_core::Result;

use super::Simulation;

/// The first seed under which [`explore`] saw a test fail. It prints as a sentence, also when unwrapped.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The seed.
    pub seed: u64,
    /// The message of the error or the panic.
    pub message: String,
    /// Whether [the seed alone](Simulation::is_replayable) decided that run.
    pub is_replayable: bool,
}

/// [Runs](Simulation::run) `test` in a new simulation for each seed, until it returns an error or panics. Then it prints
/// that seed to standard error and returns it. To see the failure again, pass that seed alone. With no seeds it fails, since it would test nothing.
///
/// ```
/// wakeline_reference::sim::explore(0..10, async |sim| {
///     let device = sim.device()?;
///     let x = device.queue()?.upload_new(vec![1u32, 2])?;
///     assert_eq!(*device.queue()?.download(&x)?.await?, [1, 2]);
///     Ok(())
/// })
/// .unwrap();
/// ```
pub fn explore<T>(
    seeds: impl IntoIterator<Item = u64>,
    test: impl AsyncFn(&Simulation) -> Result<T>,
) -> Result<(), Failure> {
    let mut seeds = seeds.into_iter().peekable();
    if seeds.peek().is_none() {
        return Err(Failure { seed: 0, message: "`explore` was given no seeds".into(), is_replayable: true });
    }
    for seed in seeds {
        let simulation = Simulation::new(seed);
        let message = match catch_unwind(AssertUnwindSafe(|| simulation.run(test(&simulation)))) {
            Ok(Ok(_)) => continue,
            Ok(Err(error)) => error.to_string(),
            Err(panic) => {
                let text = panic
                    .downcast_ref::<String>()
                    .map(String::as_str)
                    .or(panic.downcast_ref::<&str>().copied());
                format!("panicked: {}", text.unwrap_or("no message"))
            }
        };
        let failure = Failure { seed, message, is_replayable: simulation.is_replayable() };
        eprintln!("{failure}");
        return Err(failure);
    }
    Ok(())
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let caveat = if self.is_replayable {
            ""
        } else {
            ", which may not replay since it waited for something outside the simulation"
        };
        write!(f, "failed under seed {}{caveat}: {}", self.seed, self.message)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
