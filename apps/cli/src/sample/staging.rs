//! A folder of batches that appears whole or not at all.
//!
//! Batches are written to a hidden folder, which replaces the target at the end. If the target holds other files too, or cannot be
//! renamed, the batches are moved instead. The old batch 0 then goes first and the new one comes last, so that a folder with a batch 0 is
//! whole even after a kill.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use wakeline::comm::Communicator;
use wakeline::{Error, Result};

use crate::interrupt;

pub(super) fn name_of(number: u64) -> String {
    format!("batch-{number:06}.npz")
}

pub(super) struct Staging {
    /// As the user gave it, and with its links followed.
    given: PathBuf,
    target: PathBuf,
    hidden: PathBuf,
    /// This rank made the hidden folder, and so puts it in place. There is one such rank for each file system.
    is_owner: bool,
}

impl Staging {
    /// A collective.
    pub(super) async fn create(comm: &Communicator, path: &Path) -> Result<Self> {
        let token = comm.allgather_value(RandomState::new().hash_one(std::process::id())).await?[0];
        let name = format!(".wakeline-{token:016x}.tmp");
        let about =
            |error: io::Error| Error::Data(format!("{}: cannot write the folder: {error}", path.display()));
        let target = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(about)?;
        let places = [target.with_file_name(&name), target.join(&name)];
        let mut staging = None;
        // The lowest rank that cannot see a hidden folder makes one, until all can.
        let mut maker = Some(0);
        while let Some(rank) = maker {
            let made = (rank == comm.rank() as u64).then(|| make_hidden(&target, &places)).transpose();
            let own = made.map(|made| {
                made.map(|hidden| Self { given: path.into(), target: target.clone(), hidden, is_owner: true })
            });
            staging = staging.or(comm.agree(own.map_err(about)).await?);
            let seen = || places.iter().find(|place| place.is_dir()).cloned();
            staging = staging.or_else(|| {
                seen().map(|hidden| Self {
                    given: path.into(),
                    target: target.clone(),
                    hidden,
                    is_owner: false,
                })
            });
            maker = comm.least_value(staging.is_none().then_some(comm.rank() as u64)).await?;
        }
        Ok(staging.expect("no rank lacks one"))
    }

    pub(super) fn path_of(&self, batch: u64) -> PathBuf {
        self.hidden.join(name_of(batch))
    }

    /// For when all ranks have written their batches.
    pub(super) fn commit(self) -> Result<()> {
        if !self.is_owner {
            return Ok(());
        }
        let _deferred = interrupt::defer();
        self.put_in_place().map_err(|error| Error::Data(format!("{}: {error}", self.given.display())))
    }

    fn put_in_place(&self) -> io::Result<()> {
        let Self { target, hidden, .. } = self;
        if !target.exists() {
            return fs::rename(hidden, target);
        }
        let (old_batches, has_others) = list(target)?;
        let is_in_use = env::current_dir().is_ok_and(|current| current.starts_with(target));
        let old = hidden.with_extension("old");
        if !has_others && !is_in_use && fs::rename(target, &old).is_ok() {
            let permissions =
                old.metadata().and_then(|folder| fs::set_permissions(hidden, folder.permissions()));
            if let Err(error) = permissions.and_then(|()| fs::rename(hidden, target)) {
                return fs::rename(&old, target).and(Err(error));
            }
            return fs::remove_dir_all(old);
        }
        fs::create_dir(&old)?;
        let out =
            old_batches.into_iter().map(|batch| [target.join(name_of(batch)), old.join(name_of(batch))]);
        let new_batches = list(hidden)?.0.into_iter().rev();
        let moves = out.chain(new_batches.map(|batch| [self.path_of(batch), target.join(name_of(batch))]));
        if let Err(error) = rename_all_or_none(&moves.collect::<Vec<_>>()) {
            return fs::remove_dir(old).and(Err(error));
        }
        fs::remove_dir_all(old)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if self.is_owner {
            let _deferred = interrupt::defer();
            remove(&self.hidden);
        }
    }
}

/// Renames the first path of each pair to the second. If one fails, it undoes those before.
fn rename_all_or_none(moves: &[[PathBuf; 2]]) -> io::Result<()> {
    for (done, [from, to]) in moves.iter().enumerate() {
        if let Err(error) = fs::rename(from, to) {
            for [from, to] in moves[..done].iter().rev() {
                fs::rename(to, from)?;
            }
            return Err(error);
        }
    }
    Ok(())
}

/// Makes the hidden folder at the first of two `places`, beside the target, or else at the second, inside it.
fn make_hidden(target: &Path, [beside, inside]: &[PathBuf; 2]) -> io::Result<PathBuf> {
    let places = [beside.clone(), inside.clone()];
    interrupt::on_interrupt(move || places.iter().for_each(|place| remove(place)));
    if target.is_symlink() {
        return Err(io::Error::other("it is a link to nothing"));
    }
    if !target.exists() {
        return fs::create_dir_all(beside).map(|()| beside.clone());
    }
    // This proves that the target can be written, and the move that it is on the file system of its parent.
    fs::create_dir(inside)?;
    Ok(if fs::rename(inside, beside).is_ok() { beside } else { inside }.clone())
}

/// Ranks may still be adding files, so it takes the folder away from them first. What cannot be removed stays hidden.
fn remove(hidden: &Path) {
    let discarded = hidden.with_extension("discarded");
    if fs::rename(hidden, &discarded).is_ok() {
        let _ = fs::remove_dir_all(&discarded).or_else(|_| fs::remove_dir_all(&discarded));
    }
}

/// The numbers of the batches in a folder, in order, and whether it holds anything else.
fn list(folder: &Path) -> io::Result<(Vec<u64>, bool)> {
    let mut batches = Vec::new();
    let mut has_others = false;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let number = name.strip_prefix("batch-").and_then(|rest| rest.strip_suffix(".npz")?.parse().ok());
        match number.filter(|&number| name == name_of(number) && !entry.path().is_dir()) {
            Some(number) => batches.push(number),
            None => has_others = true,
        }
    }
    batches.sort_unstable();
    Ok((batches, has_others))
}
