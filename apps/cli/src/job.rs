//! Runs a command's ranks, as threads or as MPI processes.

use std::env;

#[cfg(feature = "mpi")]
use wakeline::comm::Mpi;
use wakeline::comm::{Communicator, InProcess};
use wakeline::{Error, Result, Selection};

use crate::arguments::RankOptions;
use crate::report;

/// What launchers tell their processes about the number of them.
const LAUNCHER_SIZES: [&str; 4] =
    ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];

pub(crate) struct Job {
    options: RankOptions,
    #[cfg(feature = "mpi")]
    mpi: Option<Mpi>,
}

impl Job {
    pub(crate) fn start(options: &RankOptions) -> Result<Self> {
        if options.mpi && options.ranks.is_some() {
            report::wrong_usage("--mpi cannot be used with --ranks");
        }
        if options.mpi && !cfg!(feature = "mpi") {
            return Err(Error::NotCompiledIn("mpi"));
        }
        if !options.mpi && LAUNCHER_SIZES.iter().any(|name| env::var_os(name).is_some()) {
            report::warning(
                "started by an MPI launcher without --mpi, so each process does the whole job alone",
            );
        }
        Ok(Self {
            options: options.clone(),
            #[cfg(feature = "mpi")]
            mpi: options.mpi.then(Mpi::init).transpose()?.map(|mpi| mpi.timeout(options.timeout)),
        })
    }

    /// This process's first rank, and the number of ranks in all processes.
    fn place(&self) -> (usize, usize) {
        #[cfg(feature = "mpi")]
        if let Some(mpi) = &self.mpi {
            return (mpi.rank(), mpi.size());
        }
        (0, self.options.ranks.unwrap_or(1))
    }

    pub(crate) fn ranks(&self) -> usize {
        self.place().1
    }

    /// Whether this process speaks for the job.
    pub(crate) fn reports(&self) -> bool {
        self.place().0 == 0
    }

    pub(crate) fn selection(&self) -> Result<Selection> {
        Selection::new(&self.options.backend)
    }

    /// Runs `body` on every rank, and returns the value of this process's first.
    pub(crate) fn run<T: Send>(&mut self, body: impl AsyncFn(Communicator) -> Result<T> + Sync) -> Result<T> {
        let selection = self.selection();
        #[cfg(feature = "mpi")]
        if let Some(mpi) = &mut self.mpi {
            return mpi.run(|local_rank| selection?.open(local_rank), body);
        }
        let selection = selection?;
        let devices = (0..self.ranks()).map(|rank| selection.open(rank)).collect::<Result<_>>()?;
        Ok(InProcess::new().timeout(self.options.timeout).run(devices, body)?.swap_remove(0))
    }
}
