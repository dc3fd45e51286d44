//! Checks that keep an output from destroying another file.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::staged_file::{StagedFile, follow_links};

/// Extensions that promise one format.
const FORMATS: [&str; 22] = [
    "npy", "npz", "json", "csv", "tsv", "txt", "mtx", "gz", "zip", "fbin", "u8bin", "i8bin", "fvecs",
    "bvecs", "xls", "xlsx", "parquet", "h5", "hdf5", "mat", "pt", "pkl",
];

/// Whether writing to one path would change what the other reads or writes. Links count, and the files need not exist.
/// Devices and pipes never clash.
pub fn is_same_file(path: impl AsRef<Path>, other: impl AsRef<Path>) -> bool {
    let paths = [path.as_ref(), other.as_ref()];
    let location = |path: &Path| {
        let target = follow_links(path).ok()?;
        Some(target.parent()?.canonicalize().ok()?.join(target.file_name()?))
    };
    match paths.map(fs::metadata) {
        [Ok(first), Ok(second)] => {
            [first, second].iter().all(|file| file.is_file() || file.is_dir())
                && same_file::is_same_file(paths[0], paths[1]).unwrap_or(false)
        }
        _ => location(paths[0]).is_some_and(|first| Some(first) == location(paths[1])),
    }
}

/// Refuses a name whose extension promises another format than `extension`, such as `npy`.
pub(crate) fn check_extension(path: &Path, extension: &str) -> Result<()> {
    let given = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    // JSON is text.
    if FORMATS.contains(&&given[..]) && given != extension && (&given[..], extension) != ("txt", "json") {
        let cause = format!("the output is in the .{extension} format, so its name must not end in .{given}");
        return Err(Error::new(path, cause));
    }
    Ok(())
}

/// Fails now if a file in the format of `extension`, such as `npy`, could not be written to `path` later. It leaves nothing behind.
///
/// # Errors
/// If the path cannot be written, or if its own extension promises another format.
pub fn check_output(path: impl AsRef<Path>, extension: &str) -> Result<()> {
    let path = path.as_ref();
    check_extension(path, extension)?;
    // To open a pipe and close it again would end its reader.
    if is_stream(path) {
        return Ok(());
    }
    StagedFile::create(path)
        .map(drop)
        .map_err(|cause| Error::new(path, format_args!("cannot write the file: {cause}")))
}

fn is_stream(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())
}

/// Where a result that is not final goes, so that it replaces no file but the one that the run was `resumed_from`.
///
/// That is `path` itself if no other file is there. Otherwise `x.npy` becomes `x.partial.npy`, or if that is taken too,
/// `x.partial.2.npy` and so on.
///
/// ```
/// use wakeline_formats::unfinished_path;
///
/// # let folder = tempfile::tempdir()?;
/// let path = folder.path().join("x.npy");
/// assert_eq!(unfinished_path(&path, None), path);
///
/// wakeline_formats::write_npy(&path, &[1], &[1.0f32])?;
/// assert_eq!(unfinished_path(&path, None), folder.path().join("x.partial.npy"));
/// assert_eq!(unfinished_path(&path, Some(&path)), path);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn unfinished_path(path: impl AsRef<Path>, resumed_from: Option<&Path>) -> PathBuf {
    let path = path.as_ref();
    let is_free = |path: &Path| !path.exists() || resumed_from.is_some_and(|start| is_same_file(path, start));
    if is_free(path) || is_stream(path) || StagedFile::is_descriptor(path) {
        return path.to_owned();
    }
    let has_extension = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
    let stem = if has_extension { path.with_extension("") } else { path.to_owned() };
    let numbered = |number| {
        let mut name = stem.clone().into_os_string();
        name.push(if number == 1 { ".partial.npy".into() } else { format!(".partial.{number}.npy") });
        PathBuf::from(name)
    };
    (1u64..).map(numbered).find(|path| is_free(path)).expect("a folder has finitely many files")
}
