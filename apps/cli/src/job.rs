//! Runs a command's ranks, as threads or as MPI processes.

use std::env;
use std::time::Duration;

#[cfg(feature = "mpi")]
use wakeline::comm::Mpi;
use wakeline::comm::{Communicator, InProcess};
use wakeline::{DeviceKind, Error, Result, Selection, Trace};

use crate::arguments::RankOptions;
use crate::files::Files;
use crate::report;
use crate::trace_file::TraceFile;

/// What launchers tell their processes about the number of them.
const LAUNCHER_SIZES: [&str; 4] =
    ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];

pub(crate) struct Job {
    options: RankOptions,
    timeout: Duration,
    /// A command declares them before it runs.
    pub(crate) files: Files,
    #[cfg(feature = "mpi")]
    mpi: Option<Mpi>,
}

impl Job {
    pub(crate) fn start(options: &RankOptions, timeout: Duration) -> Result<Self> {
        if options.mpi && options.ranks.is_some() {
            report::wrong_usage("--mpi cannot be used with --ranks");
        }
        if options.cuda_aware_mpi && !options.mpi {
            report::wrong_usage("--cuda-aware-mpi needs --mpi");
        }
        if options.mpi && !cfg!(feature = "mpi") {
            return Err(Error::NotCompiledIn("mpi"));
        }
        if !options.mpi && LAUNCHER_SIZES.iter().any(|name| env::var_os(name).is_some()) {
            report::warning(
                "started by an MPI launcher without --mpi, so each process does the whole job alone",
            );
        }
        let mut files = Files::default();
        files.other_output("--trace", options.trace.as_ref(), Some("json"));
        Ok(Self {
            options: options.clone(),
            timeout,
            files,
            #[cfg(feature = "mpi")]
            mpi: options.mpi.then(|| join_mpi(options, timeout)).transpose()?,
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

    /// Whether other processes take part.
    pub(crate) fn has_other_processes(&self) -> bool {
        self.options.mpi && self.ranks() > 1
    }

    /// Whether this process speaks for the job.
    pub(crate) fn reports(&self) -> bool {
        self.place().0 == 0
    }

    pub(crate) fn selection(&self) -> Result<Selection> {
        let selection = Selection::new(&self.options.backend)?;
        // In-process ranks block on nothing but Wakeline, so however long one computes, the seed decides the order.
        selection
            .simulation()
            .filter(|_| !self.options.mpi)
            .inspect(|simulation| simulation.set_patience(self.timeout));
        Ok(selection)
    }

    /// In the process that writes them, checks all outputs, and starts the file for `--trace`.
    pub(crate) fn prepare_outputs(&self) -> Result<Option<TraceFile>> {
        if !self.reports() {
            return Ok(None);
        }
        self.files.check_outputs()?;
        self.options.trace.as_deref().map(TraceFile::create).transpose()
    }

    pub(crate) fn options(&self) -> &RankOptions {
        &self.options
    }

    /// Runs `body` on every rank, and returns the value of this process's first.
    pub(crate) fn run<T: Send>(&mut self, body: impl AsyncFn(Communicator) -> Result<T> + Sync) -> Result<T> {
        self.files.check_usage();
        let file = self.prepare_outputs();
        let is_traced = self.options.trace.is_some();
        let has_other_processes = self.has_other_processes();
        let is_auto = self.options.backend == "auto";
        let selection = file.as_ref().map_err(Error::clone).and_then(|_| self.selection());
        let (value, trace) = self.run_ranks(selection, async |comm| {
            // A launcher may give each process its own flags.
            if has_other_processes && !comm.allgather_value(u8::from(is_auto)).await?.contains(&0) {
                check_alike(&comm).await?;
            }
            let tracing = is_traced.then(|| comm.device().trace()).transpose()?;
            let value = body(comm.clone()).await?;
            match tracing {
                Some(tracing) => Ok((value, tracing.finish().await?.gather(&comm).await?)),
                None => Ok((value, None::<Trace>)),
            }
        })?;
        file?.zip(trace).map_or(Ok(()), |(file, trace)| file.write(&trace))?;
        Ok(value)
    }

    /// Under MPI, an error in `selection` ends the other ranks too.
    fn run_ranks<T: Send>(
        &mut self,
        selection: Result<Selection>,
        body: impl AsyncFn(Communicator) -> Result<T> + Sync,
    ) -> Result<T> {
        let allows_peer_access = !self.options.no_peer_access;
        let open = |selection: &Selection, rank| {
            selection.open(rank).inspect(|device| device.set_peer_access(allows_peer_access))
        };
        #[cfg(feature = "mpi")]
        if let Some(mpi) = &mut self.mpi {
            return mpi.run(|local_rank| open(&selection?, local_rank), body);
        }
        let selection = selection?;
        let devices = (0..self.ranks()).map(|rank| open(&selection, rank)).collect::<Result<_>>()?;
        let job = InProcess::new().timeout(self.timeout).shared_memory(!self.options.no_shared_memory);
        Ok(job.run(devices, body)?.swap_remove(0))
    }
}

/// Under MPI each process resolves `auto` alone, so a node whose card is unusable would run on its CPU and hold up the rest.
async fn check_alike(comm: &Communicator) -> Result<()> {
    let info = comm.device().info();
    let model = if info.kind == DeviceKind::Gpu { &info.name } else { "the CPU" };
    refuse_unlike(&allgather_text(comm, &format!("{} ({model})", info.backend)).await?)
}

/// Each rank's `text`, up to its first 512 bytes.
pub(crate) async fn allgather_text(comm: &Communicator, text: &str) -> Result<Vec<String>> {
    let mut own = [0u8; 512];
    own.iter_mut().zip(text.bytes()).for_each(|(slot, byte)| *slot = byte);
    let all = comm.allgather_value(own).await?;
    Ok(all.iter().map(|bytes| String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()).collect())
}

/// Takes each rank's description of its device.
fn refuse_unlike(devices: &[String]) -> Result<()> {
    let Some(rank) = devices.iter().position(|device| *device != devices[0]) else { return Ok(()) };
    Err(Error::Mismatch(format!(
        "`auto` found {} for rank 0, but {} for rank {rank}: run `wakeline devices` there to see why, or name a --backend",
        devices[0], devices[rank]
    )))
}

#[cfg(feature = "mpi")]
fn join_mpi(options: &RankOptions, timeout: Duration) -> Result<Mpi> {
    let mpi = Mpi::init()?.timeout(timeout).shared_memory(!options.no_shared_memory);
    // SAFETY: with this flag, the user vouches for the library.
    if options.cuda_aware_mpi { unsafe { mpi.cuda_aware() } } else { Ok(mpi) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_on_unlike_devices_are_named() {
        let devices = ["cuda (H100)", "cuda (H100)", "reference (the CPU)"].map(String::from);

        let refusal = refuse_unlike(&devices).unwrap_err().to_string();

        assert!(refusal.contains("cuda (H100) for rank 0, but reference (the CPU) for rank 2"), "{refusal}");
        assert_eq!(refuse_unlike(&devices[..2]), Ok(()));
    }
}
