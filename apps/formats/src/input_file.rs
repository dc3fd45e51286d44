//! A path, and how to read the file there.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Columns;
use crate::error::{Error, Result};

/// A file to read, with options that settle what its content leaves open. Readers take one in place of a path.
///
/// A refusal names an option by the command's flag for it, such as `--header`. An option that cannot apply to the
/// file's format is an error.
///
/// ```
/// use wakeline_formats::{InputFile, read_dense};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("sales.csv");
/// std::fs::write(&path, "shop,2023,2024\n17,5,6\n4,7,8\n")?;
///
/// let file = InputFile::new(&path).header(true).columns("2-3".parse()?);
///
/// assert_eq!(read_dense(&file)?.values(), [5.0, 6.0, 7.0, 8.0]);
/// assert!(file.reading().is_some_and(|sentence| sentence.contains("leaving out column 1 (`shop`)")));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct InputFile {
    path: PathBuf,
    pub(crate) header: Option<bool>,
    pub(crate) columns: Option<Columns>,
    pub(crate) undirected: Option<bool>,
    pub(crate) num_nodes: Option<u64>,
    pub(crate) has_vectors: bool,
    pub(crate) has_labels: bool,
    pub(crate) has_links: bool,
    /// Shared with all clones, so that a caller can ask after a reader has consumed one.
    findings: Arc<Mutex<Findings>>,
}

/// What a reader has learned of a file besides its values.
#[derive(Debug, Default)]
struct Findings {
    reading: Option<String>,
    id_range: Option<RangeInclusive<u64>>,
}

impl InputFile {
    /// The file at `path`, with no options: its content decides how it is read.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref().to_owned();
        Self {
            path,
            header: None,
            columns: None,
            undirected: None,
            num_nodes: None,
            has_vectors: false,
            has_labels: false,
            has_links: false,
            findings: Arc::default(),
        }
    }

    /// Says whether the first line of text, after comments and titles, is a header: `--header yes|no`.
    #[must_use]
    pub fn header(self, has_header: bool) -> Self {
        Self { header: Some(has_header), ..self }
    }

    /// Chooses the columns of a text table, or an edge list's source, target and perhaps weight: `--columns`.
    #[must_use]
    pub fn columns(self, columns: Columns) -> Self {
        Self { columns: Some(columns), ..self }
    }

    /// Says whether a graph's edges go both ways (`--undirected`), or only as they are listed (`--directed`).
    #[must_use]
    pub fn undirected(self, is_undirected: bool) -> Self {
        Self { undirected: Some(is_undirected), ..self }
    }

    /// Says that a graph's nodes are the ids below `count`, whether they have edges or not: `--num-nodes`.
    #[must_use]
    pub fn num_nodes(self, count: u64) -> Self {
        Self { num_nodes: Some(count), ..self }
    }

    /// Says that each column of a table is a vector, such as a right-hand side. Unless [columns](Self::columns) are chosen, text is then
    /// refused if its first column counts the rows, or if a column is named like an imaginary part.
    #[must_use]
    pub fn of_vectors(self) -> Self {
        Self { has_vectors: true, ..self }
    }

    /// Says that a table's values are labels, so a column that is named like `label` or `class` is read, and not refused.
    #[must_use]
    pub fn of_labels(self) -> Self {
        Self { has_labels: true, ..self }
    }

    /// Says that an edge list's pairs are all taken for true links. A line is then refused if a column that is named like `label`
    /// marks it as none, with a number that is not above 0 or a word such as `false`. That is left out if [columns](Self::columns) are chosen.
    #[must_use]
    pub fn of_links(self) -> Self {
        Self { has_links: true, ..self }
    }

    /// The file, as the caller named it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// One sentence that says how a text table or edge list was read, once a reader has read `self` or a clone.
    pub fn reading(&self) -> Option<String> {
        self.findings().reading.clone()
    }

    pub(crate) fn set_reading(&self, sentence: String) {
        self.findings().reading = Some(sentence);
    }

    pub(crate) fn id_range(&self) -> Option<RangeInclusive<u64>> {
        self.findings().id_range.clone()
    }

    pub(crate) fn set_id_range(&self, range: Option<RangeInclusive<u64>>) {
        self.findings().id_range = range;
    }

    fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Refuses any option whose flag is not among those `allowed` for `what` the file is.
    pub(crate) fn allow_only(&self, allowed: &[&str], what: &str) -> Result<()> {
        let options = [
            ("--header", self.header.is_some()),
            ("--columns", self.columns.is_some()),
            ("--undirected", self.undirected == Some(true)),
            ("--directed", self.undirected == Some(false)),
            ("--num-nodes", self.num_nodes.is_some()),
        ];
        match options.iter().find(|(flag, is_set)| *is_set && !allowed.contains(flag)) {
            Some((flag, _)) => Err(Error::new(&self.path, format_args!("{flag} does not apply to {what}"))),
            None => Ok(()),
        }
    }
}

/// What a reader takes: any path, or an [`InputFile`].
///
/// The conversion only borrows, so a temporary file that is passed by value is not deleted before it has been opened.
pub trait ToInputFile {
    /// The file with its options. A path has none.
    fn to_input_file(&self) -> InputFile;
}

impl<P: AsRef<Path>> ToInputFile for P {
    fn to_input_file(&self) -> InputFile {
        InputFile::new(self)
    }
}

impl ToInputFile for InputFile {
    fn to_input_file(&self) -> InputFile {
        self.clone()
    }
}

impl ToInputFile for &InputFile {
    fn to_input_file(&self) -> InputFile {
        (*self).clone()
    }
}

/// Compares the path and the options.
impl PartialEq for InputFile {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, self.header, &self.columns, self.undirected, self.num_nodes, self.has_vectors)
            == (
                &other.path,
                other.header,
                &other.columns,
                other.undirected,
                other.num_nodes,
                other.has_vectors,
            )
    }
}

impl Eq for InputFile {}

/// Refuses a pipe or a device that several `readers` would each take some of. Other faults are for the reader to report.
pub fn check_shareable(path: impl AsRef<Path>, readers: usize) -> crate::Result<()> {
    let path = path.as_ref();
    if readers > 1 && path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir()) {
        return Err(crate::Error::new(
            path,
            "every rank opens it, so it must be an ordinary file and not a pipe",
        ));
    }
    Ok(())
}
