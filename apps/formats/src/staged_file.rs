//! An output file that appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{self, Path, PathBuf};
use std::process;
use std::sync::atomic::{AtomicU64, Ordering};

/// Output that replaces its target on [`commit`](Self::commit), and vanishes if dropped before.
#[derive(Debug)]
pub struct StagedFile {
    file: BufWriter<File>,
    /// `None` for a device or pipe, which is written in place, and after the commit.
    pending: Option<Rename>,
}

#[derive(Debug)]
struct Rename {
    temporary: PathBuf,
    target: PathBuf,
}

impl StagedFile {
    /// Starts the file. A path that cannot be written is refused now, before any work is done.
    pub fn create(path: &Path) -> io::Result<Self> {
        // This changes nothing, and refuses a directory or a write-protected file.
        let permissions = match File::options().write(true).open(path) {
            Ok(file) => match file.metadata()? {
                metadata if metadata.is_file() => Some(metadata.permissions()),
                _ => return Ok(Self { file: BufWriter::new(file), pending: None }),
            },
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let target = follow_links(path)?;
        if target.to_string_lossy().ends_with(path::is_separator) {
            return Err(ErrorKind::IsADirectory.into());
        }
        let (file, temporary) = create_beside(&target)?;
        if let Some(permissions) = permissions {
            // Some file systems have no permissions to set, and the data matters more.
            let _ = file.set_permissions(permissions);
        }
        Ok(Self { file: BufWriter::new(file), pending: Some(Rename { temporary, target }) })
    }

    /// Puts it in place.
    pub fn commit(mut self) -> io::Result<()> {
        self.file.flush()?;
        if let Some(Rename { temporary, target }) = &self.pending {
            // A network file system may report a full disk no sooner than this.
            self.file.get_ref().sync_data()?;
            fs::rename(temporary, target)?;
            self.pending = None;
        }
        Ok(())
    }
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        if let Some(Rename { temporary, .. }) = &self.pending {
            let _ = fs::remove_file(temporary);
        }
    }
}

/// The absolute path of the file that `path` leads to, which need not exist.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    const MAX_LINKS: usize = 40;
    let mut path = path::absolute(path)?;
    for _ in 0..=MAX_LINKS {
        let Ok(link) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(link);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

fn create_beside(target: &Path) -> io::Result<(File, PathBuf)> {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    loop {
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let temporary = target.with_file_name(format!(".wakeline-{}-{serial}.tmp", process::id()));
        match File::create_new(&temporary) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            file => return Ok((file?, temporary)),
        }
    }
}
