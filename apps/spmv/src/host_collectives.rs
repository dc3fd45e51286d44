//! Collectives on host data, for setting up. They go through the device, as all messages do.

use std::fmt::Display;
use std::path::Path;

use wakeline_core::comm::{Communicator, ReduceOp, Reducible};
use wakeline_core::{Element, Error, Pinned, Queue, Result};

use crate::{IndexMap, Partition, ensure};

/// What one rank found wrong with a file.
pub(crate) struct FileFailure {
    /// 0 if it is about the whole file.
    line: u64,
    text: String,
}

impl FileFailure {
    pub(crate) fn about(path: &Path, cause: impl Display) -> Self {
        Self { line: 0, text: format!("{}: {cause}", path.display()) }
    }

    /// Refuses a pipe or a device that several ranks would each take some of. Other faults are the reader's to report.
    pub(crate) fn check_shareable(path: &Path, ranks: usize) -> Result<(), Self> {
        if ranks > 1 && path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir()) {
            return Err(Self::about(
                path,
                "every rank opens it, so it must be an ordinary file and not a pipe",
            ));
        }
        Ok(())
    }
}

impl From<wakeline_formats::Error> for FileFailure {
    fn from(error: wakeline_formats::Error) -> Self {
        Self { line: error.line().unwrap_or(0), text: error.to_string() }
    }
}

pub(crate) struct HostCollectives<'a> {
    pub(crate) comm: &'a Communicator,
    pub(crate) queue: Queue,
}

impl<'a> HostCollectives<'a> {
    pub(crate) fn new(comm: &'a Communicator) -> Result<Self> {
        Ok(Self { comm, queue: comm.device().queue()? })
    }

    pub(crate) async fn allreduce<T: Reducible>(&self, op: ReduceOp, values: Vec<T>) -> Result<Pinned<T>> {
        let mut values = self.queue.upload_new(values)?;
        self.comm.allreduce(op, &mut values)?.await?;
        self.queue.download(&values)?.await
    }

    /// Sends `counts[r]` values to each rank `r` in turn. Returns what arrives, and how much from each rank.
    pub(crate) async fn shuffle<T: Element>(
        &self,
        values: Vec<T>,
        counts: &[usize],
    ) -> Result<(Pinned<T>, Vec<usize>)> {
        let ones = vec![1; self.comm.size()];
        let counts_out = counts.iter().map(|&count| count as u64).collect();
        let counts_in = self.all_to_all_v::<u64>(counts_out, &ones, &ones).await?;
        let counts_in: Vec<_> = counts_in.iter().map(|&count| count as usize).collect();
        Ok((self.all_to_all_v(values, counts, &counts_in).await?, counts_in))
    }

    /// The local indices that other ranks have as ghosts, grouped by those ranks, and how many each has.
    pub(crate) async fn wanted_by_others(&self, map: &IndexMap) -> Result<(Pinned<u32>, Vec<usize>)> {
        let at_owner =
            |&ghost: &u64| map.partition().locate(ghost).expect("a map's ghosts are in range").1 as u32;
        let needs: Vec<_> = (0..self.comm.size()).map(|owner| map.ghosts_of(owner).len()).collect();
        let (wanted, counts) = self.shuffle(map.ghosts().iter().map(at_owner).collect(), &needs).await?;
        let (rank, owned) = (self.comm.rank(), map.owned());
        ensure!(
            wanted.iter().all(|&row| (row as usize) < owned),
            "another rank asked rank {rank} for a row beyond its {owned}"
        );
        Ok((wanted, counts))
    }

    /// Gives each rank as many consecutive indices as it asks for.
    pub(crate) async fn partition(&self, own: usize) -> Result<Partition> {
        let mut bounds = vec![0];
        for len in self.comm.allgather_value(own as u64).await? {
            bounds.push(bounds[bounds.len() - 1] + len);
        }
        Partition::from_bounds(&bounds)
    }

    /// Fails on every rank unless all have the same value. `what` is in the plural.
    pub(crate) async fn check_same(&self, what: &str, value: u64) -> Result<()> {
        let all = self.comm.allgather_value(value).await?;
        let other = all.iter().position(|&theirs| theirs != all[0]).unwrap_or(0);
        ensure!(other == 0, "ranks 0 and {other} were given different {what}");
        Ok(())
    }

    /// The least of the numbers that any ranks have.
    pub(crate) async fn least(&self, own: Option<u64>) -> Result<Option<u64>> {
        Ok(self
            .comm
            .allgather_value(own.unwrap_or(u64::MAX))
            .await?
            .into_iter()
            .filter(|&one| one != u64::MAX)
            .min())
    }

    async fn all_to_all_v<T: Element>(
        &self,
        values: Vec<T>,
        out: &[usize],
        back: &[usize],
    ) -> Result<Pinned<T>> {
        let mut received = self.comm.device().alloc(back.iter().sum())?;
        self.comm.all_to_all_v(&self.queue.upload_new(values)?, out, &mut received, back)?.await?;
        self.queue.download(&received)?.await
    }

    /// Passes `outcome` on if every rank's is good. If not, all get the failure with the lowest line.
    pub(crate) async fn agree<T>(&self, outcome: Result<T, FileFailure>) -> Result<T> {
        let own = outcome.as_ref().err().map(|failure| (failure.line, failure.text.as_str()));
        match self.first_failure(own).await? {
            Some(text) => Err(Error::Data(text)),
            None => outcome.map_err(|failure| Error::Data(failure.text)),
        }
    }

    /// Passes `outcome` on if every rank's is good. If not, all get the lowest rank's failure.
    pub(crate) async fn agree_on_arguments<T>(&self, outcome: Result<T>) -> Result<T> {
        let own = outcome.as_ref().err().map(|error| format!("on rank {}, {error}", self.comm.rank()));
        let first = self.first_failure(own.as_deref().map(|text| (0, text))).await?;
        first.map_or(outcome, |text| Err(Error::InvalidArgument(text)))
    }

    /// Of the ranks' failures, each a number and a text, the text of the first with the lowest number.
    async fn first_failure(&self, own: Option<(u64, &str)>) -> Result<Option<String>> {
        let (number, text) = own.unwrap_or((u64::MAX, ""));
        let all = self.comm.allgather_value([number, text.len() as u64]).await?;
        let failed = (0..all.len()).filter(|&rank| all[rank][0] != u64::MAX);
        let Some(first) = failed.min_by_key(|&rank| all[rank][0]) else { return Ok(None) };
        let mut bytes = text.as_bytes().to_vec();
        bytes.resize(all[first][1] as usize, 0);
        let mut bytes = self.queue.upload_new(bytes)?;
        self.comm.broadcast(first, &mut bytes)?.await?;
        Ok(Some(String::from_utf8_lossy(&self.queue.download(&bytes)?.await?).into_owned()))
    }

    /// Fails on every rank unless all have the same partition, of these very ranks.
    pub(crate) async fn check_partition(&self, partition: &Partition) -> Result<()> {
        self.check_same("partitions", partition.fingerprint()).await?;
        let (ranks, size) = (partition.ranks(), self.comm.size());
        ensure!(ranks == size, "a partition among {ranks} ranks was given to a job of {size}");
        Ok(())
    }
}
