//! A disk cache for what slow compilers make.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use sha2::{Digest, Sha256};

use super::compile_slots::SLOTS;
use crate::{Error, Result};

/// Returns the binary stored under `key`, or else calls `compile` and stores its result. It blocks.
///
/// The key must hold all that the binary depends on: the source, the options, the target and the compiler's
/// version. The cache is the folder `$WAKELINE_CACHE_DIR`, by default `wakeline` in `$XDG_CACHE_HOME` or
/// `~/.cache`. Any number of processes can share it, and one of them compiles while the others wait. It is
/// disposable: an entry that is damaged or cannot be written costs a compilation and nothing else.
///
/// A process runs one `compile` for each of its cores at a time, so `compile` must not call this function itself.
pub fn compile_cached(key: &[&str], compile: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let compile = || {
        let slot = SLOTS.take(key.iter().map(|part| part.len()).sum());
        let _slot = slot.ok_or_else(|| Error::System("the process is exiting".into()))?;
        compile()
    };
    match folder() {
        Some(folder) => cached_in(&folder, key, compile),
        None => compile(),
    }
}

fn folder() -> Option<PathBuf> {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user = || set("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    set("WAKELINE_CACHE_DIR").or_else(|| Some(user()?.join("wakeline")))
}

fn cached_in(folder: &Path, key: &[&str], compile: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let mut hash = Sha256::new();
    for part in key {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    let path = folder.join(format!("{:x}.bin", hash.finalize()));

    if let Some(binary) = read(&path) {
        return Ok(binary);
    }
    // The binary is right whether or not the entry could be locked, or kept.
    let turn = turn_for(folder, &path);
    if let Some(binary) = read(&path) {
        return Ok(binary);
    }
    // If the last holder left nothing, this will most likely not either, and the others need not wait for that.
    let _turn = turn.ok().filter(|(_, has_waited)| !has_waited);
    let binary = compile().inspect_err(|_| _ = fs::remove_file(&path))?;
    let _ = write(folder, &path, &binary);
    Ok(binary)
}

/// Locks an entry, which is empty if it is new, and says whether it had to wait.
/// Ranks ask for the same kernel at once: one compiles and the others read.
fn turn_for(folder: &Path, path: &Path) -> io::Result<(File, bool)> {
    /// The holder may be a process that has been stopped.
    const PATIENCE: Duration = Duration::from_secs(60);

    fs::create_dir_all(folder)?;
    let entry = File::options().append(true).create(true).open(path)?;
    let start = Instant::now();
    let mut has_waited = false;
    loop {
        match entry.try_lock() {
            Ok(()) => return Ok((entry, has_waited)),
            Err(TryLockError::WouldBlock) if start.elapsed() < PATIENCE => {
                thread::sleep(Duration::from_millis(2))
            }
            Err(error) => return Err(error.into()),
        }
        has_waited = true;
    }
}

/// An entry is the SHA-256 of the binary, then the binary.
fn read(path: &Path) -> Option<Vec<u8>> {
    let entry = fs::read(path).ok()?;
    let (checksum, binary) = entry.split_at_checked(Sha256::output_size())?;
    (Sha256::digest(binary)[..] == *checksum).then(|| binary.to_vec())
}

/// The rename makes an entry appear whole, however many processes write it.
fn write(folder: &Path, path: &Path, binary: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&Sha256::digest(binary))?;
    file.write_all(binary)?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn many_writers_compile_once() {
        let folder = tempfile::tempdir().unwrap();
        let compiled = AtomicUsize::new(0);
        let compile = || Ok(vec![7, compiled.fetch_add(1, Ordering::SeqCst) as u8]);

        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert_eq!(cached_in(folder.path(), &["a", "b"], compile), Ok(vec![7, 0])));
            }
        });

        assert_eq!(cached_in(folder.path(), &["ab", ""], compile), Ok(vec![7, 1]));
    }

    #[test]
    fn a_damaged_entry_is_compiled_again_and_replaced() {
        let folder = tempfile::tempdir().unwrap();
        cached_in(folder.path(), &["k"], || Ok(vec![0; 100])).unwrap();
        let entry = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();

        for length in [0, 5, 32, 80] {
            fs::write(&entry, &fs::read(&entry).unwrap()[..length]).unwrap();
            let fresh = vec![length as u8; 100];
            assert_eq!(cached_in(folder.path(), &["k"], || Ok(fresh.clone())), Ok(fresh.clone()));
            assert_eq!(cached_in(folder.path(), &["k"], || Ok(vec![])), Ok(fresh));
        }
    }

    #[test]
    fn a_failed_compilation_leaves_no_entry() {
        let folder = tempfile::tempdir().unwrap();
        let failure = Error::Compile { kernel: "k".into(), log: "wrong".into() };
        assert_eq!(cached_in(folder.path(), &["k"], || Err(failure.clone())), Err(failure));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_folder_that_cannot_be_made_costs_only_a_compilation() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(cached_in(&file.path().join("cache"), &["k"], || Ok(vec![1])), Ok(vec![1]));
    }
}
