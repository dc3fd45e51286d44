//! An output file that appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{self, Path, PathBuf};
use std::process;
use std::sync::atomic::{AtomicU64, Ordering};

/// Output that replaces its target on [`commit`](Self::commit), and vanishes if dropped before.
///
/// Where the file system allows, it has no name until then, so it also vanishes if the process is killed. A device, a pipe or
/// an open descriptor such as `/dev/stdout` is written in place.
///
/// ```
/// use std::io::Write;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("report.txt");
/// let mut file = wakeline_formats::StagedFile::create(&path)?;
/// file.write_all(b"converged")?;
/// assert!(!path.exists());
///
/// file.commit()?;
/// assert_eq!(std::fs::read(&path)?, b"converged");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct StagedFile {
    file: BufWriter<File>,
    /// `None` for a device or pipe, which is written in place, and after the commit.
    pending: Option<Rename>,
}

#[derive(Debug)]
struct Rename {
    /// `None` while it has no name.
    temporary: Option<PathBuf>,
    target: PathBuf,
}

impl StagedFile {
    /// Starts the file. A path that cannot be written is refused now, before any work is done.
    pub fn create(path: &Path) -> io::Result<Self> {
        if let Some(file) = open_descriptor(path)? {
            return Ok(Self { file: BufWriter::new(file), pending: None });
        }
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
        let (file, temporary) = match nameless::create(&target) {
            Some(file) => (file, None),
            None => {
                name_beside(&target, |path| File::create_new(path)).map(|(file, path)| (file, Some(path)))?
            }
        };
        if let Some(permissions) = permissions {
            // Some file systems have no permissions to set, and the data matters more.
            let _ = file.set_permissions(permissions);
        }
        Ok(Self { file: BufWriter::new(file), pending: Some(Rename { temporary, target }) })
    }

    /// Whether `path` stands for a descriptor that this process has open, as `/dev/stdout` does.
    pub fn is_descriptor(path: &Path) -> bool {
        descriptor_of(path).is_some()
    }

    /// Puts it in place.
    pub fn commit(mut self) -> io::Result<()> {
        self.file.flush()?;
        if let Some(Rename { temporary, target }) = &mut self.pending {
            // A network file system may report a full disk no sooner than this.
            self.file.get_ref().sync_data()?;
            // A link cannot replace a file, so it takes a temporary name first.
            let name = match temporary {
                Some(name) => name,
                None => {
                    temporary.insert(name_beside(target, |path| nameless::link(self.file.get_ref(), path))?.1)
                }
            };
            fs::rename(name, target)?;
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
        if let Some(Rename { temporary: Some(temporary), .. }) = &self.pending {
            let _ = fs::remove_file(temporary);
        }
    }
}

const MAX_LINKS: usize = 40;

/// The absolute `path`, and then each that its symbolic links lead to.
fn links(path: &Path) -> io::Result<impl Iterator<Item = PathBuf>> {
    let follow = |path: &PathBuf| Some(path.parent()?.join(fs::read_link(path).ok()?));
    Ok(std::iter::successors(Some(path::absolute(path)?), follow).take(MAX_LINKS))
}

/// The absolute path of the file that `path` leads to, which need not exist.
pub(crate) fn follow_links(path: &Path) -> io::Result<PathBuf> {
    links(path)?
        .last()
        .filter(|last| !last.is_symlink())
        .ok_or_else(|| io::Error::other("too many levels of symbolic links"))
}

fn descriptor_of(path: &Path) -> Option<i32> {
    let descriptors = Path::new("/dev/fd").canonicalize().ok()?;
    let is_descriptor = |path: &PathBuf| {
        path.parent().and_then(|folder| folder.canonicalize().ok()).as_ref() == Some(&descriptors)
    };
    links(path).ok()?.find(is_descriptor).filter(|path| path.exists())?.file_name()?.to_str()?.parse().ok()
}

/// A duplicate of the descriptor that `path` stands for. It shares the place at which a shell's `>` or `>>` goes on writing.
#[cfg(unix)]
fn open_descriptor(path: &Path) -> io::Result<Option<File>> {
    // SAFETY: the descriptor is open, since it is listed, and it is borrowed only to be duplicated.
    let duplicate =
        |number| unsafe { std::os::fd::BorrowedFd::borrow_raw(number) }.try_clone_to_owned().map(File::from);
    descriptor_of(path).map(duplicate).transpose()
}

#[cfg(not(unix))]
fn open_descriptor(_: &Path) -> io::Result<Option<File>> {
    Ok(None)
}

/// Has `make` put something under a hidden name that is free.
fn name_beside<T>(target: &Path, make: impl Fn(&Path) -> io::Result<T>) -> io::Result<(T, PathBuf)> {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    loop {
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let temporary = target.with_file_name(format!(".wakeline-{}-{serial}.tmp", process::id()));
        match make(&temporary) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => return Ok((made?, temporary)),
        }
    }
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::ffi::CString;
    use std::os::fd::AsRawFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::OpenOptionsExt;

    use super::{File, Path, io};

    fn handle_of(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    /// On a failure, making a named file says why, or else does instead.
    pub(super) fn create(target: &Path) -> Option<File> {
        let file = File::options().write(true).custom_flags(libc::O_TMPFILE).open(target.parent()?).ok();
        file.filter(|file| Path::new(&handle_of(file)).exists())
    }

    pub(super) fn link(file: &File, path: &Path) -> io::Result<()> {
        let from = CString::new(handle_of(file))?;
        let to = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: both strings end with a zero, and outlive the call.
        let status = unsafe {
            libc::linkat(libc::AT_FDCWD, from.as_ptr(), libc::AT_FDCWD, to.as_ptr(), libc::AT_SYMLINK_FOLLOW)
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::{File, Path, io};

    pub(super) fn create(_target: &Path) -> Option<File> {
        None
    }

    pub(super) fn link(_file: &File, _path: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
