//! An open file, decompressed if its first bytes require it.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::error::{Error, Parsed, Result};
use crate::share::reserve;

pub(crate) const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

pub(crate) const ZIP_MAGIC: &[u8] = b"PK\x03\x04";

/// The most that deflate can expand: 258 bytes from two bits.
const MAX_EXPANSION: u64 = 1032;

/// Content that may be longer than this is not searched for the place where it falls short of its header.
const SEARCHED_BYTES: u64 = 4 << 20;

/// Containers that are recognised only to refuse them by name.
const UNSUPPORTED: [(&[u8], &str); 5] = [
    (ZIP_MAGIC, "a gzipped zip archive (such as .npz or .xlsx)"),
    (b"BZh9", "compressed with bzip2"),
    (b"\xfd7zXZ\0", "compressed with xz"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (GZIP_MAGIC, "compressed twice"),
];

/// Formats that are recognised only to refuse them by name.
const FOREIGN: [(&[u8], &str); 2] = [
    (b"\x89HDF", "HDF5"),
    // The start of the first page tells it from a column named `PAR1`.
    (b"PAR1\x15", "Parquet"),
];

/// A stream of a file's content. It need not seek, so a pipe serves as well as a file.
pub(crate) struct Input {
    path: PathBuf,
    reader: Box<dyn Read + Send + Sync>,
    head: Vec<u8>,
    /// The most bytes that the content can have, if it is in a regular file.
    capacity: Option<u64>,
    length: Option<u64>,
    file: Arc<File>,
}

impl Input {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let input = Self::open_allowing_zip(path)?;
        if input.has_magic(ZIP_MAGIC) {
            let cause = "the file is a zip archive (such as .npz or .xlsx): unpack it first";
            return Err(Error::at_line(path, 1, cause));
        }
        Ok(input)
    }

    /// As [`Self::open`], but the content may be a zip archive, unless that is gzipped.
    pub(crate) fn open_allowing_zip(path: &Path) -> Result<Self> {
        let (file, length) = open_file(path)?;
        Self::decode(path, file, length)
    }

    /// Opens a file that may start with any bytes, so that they decide nothing unless `may_be_gzip`.
    pub(crate) fn open_raw(path: &Path, may_be_gzip: bool) -> Result<Self> {
        let (file, mut length) = open_file(path)?;
        let mut capacity = length;
        let peek = |reader| peek(reader).map_err(|error| Error::new(path, describe(&error)));
        let (mut head, mut reader) = peek(Box::new(file.clone()))?;
        if may_be_gzip && head.starts_with(GZIP_MAGIC) {
            (head, reader) = peek(Box::new(MultiGzDecoder::new(reader)))?;
            capacity = length.take().map(|length| length.saturating_mul(MAX_EXPANSION));
        }
        Ok(Self { path: path.to_owned(), reader, head, capacity, length, file })
    }

    /// `length` is that of a regular file.
    fn decode(path: &Path, file: Arc<File>, mut length: Option<u64>) -> Result<Self> {
        let mut capacity = length;
        let peek = |reader| peek(reader).map_err(|error| Error::at_line(path, 1, describe(&error)));
        let (mut head, mut reader) = peek(Box::new(file.clone()))?;
        if head.starts_with(ZIP_MAGIC) {
            return Ok(Self { path: path.to_owned(), reader, head, capacity, length, file });
        }
        if head.starts_with(GZIP_MAGIC) {
            (head, reader) = peek(Box::new(MultiGzDecoder::new(reader)))?;
            capacity = length.take().map(|length| length.saturating_mul(MAX_EXPANSION));
        }
        if let Some((_, what)) = UNSUPPORTED.iter().find(|(magic, _)| head.starts_with(magic)) {
            return Err(Error::at_line(path, 1, format_args!("the file is {what}: unpack it first")));
        }
        if let Some((_, name)) = FOREIGN.iter().find(|(magic, _)| head.starts_with(magic)) {
            return Err(unsupported(path, name));
        }
        Ok(Self { path: path.to_owned(), reader, head, capacity, length, file })
    }

    /// The content as text. UTF-16 with a byte order mark becomes UTF-8.
    pub(crate) fn into_text(self) -> Self {
        let reader = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(self.reader);
        Self { reader: Box::new(reader), length: None, ..self }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The first eight bytes of the content, or all of it if it is shorter.
    pub(crate) fn head(&self) -> &[u8] {
        &self.head
    }

    pub(crate) fn has_magic(&self, magic: &[u8]) -> bool {
        self.head.starts_with(magic)
    }

    /// Whether everyone who opens the path sees the same bytes, which is not so for a pipe.
    pub(crate) fn is_regular(&self) -> bool {
        self.capacity.is_some()
    }

    /// Refuses a header that declares `count` of `what`, of at least `size` bytes each, if they cannot fit.
    ///
    /// This spares reading a large file to its end. A small one passes, so that its error has the exact place.
    pub(crate) fn require_room(&self, count: u64, size: u64, what: &str) -> Parsed<()> {
        match self.capacity {
            Some(bytes) if bytes > SEARCHED_BYTES && count > bytes / size => Err(format!(
                "the header declares {count} {what}, but the file is cut off: it has room for at most {}",
                bytes / size
            )),
            _ => Ok(()),
        }
    }

    /// The length of the content, where it is known without reading it.
    pub(crate) fn length(&self) -> Option<u64> {
        self.length
    }

    /// The file and its length, if the content lies in it as it is and can be read by position.
    pub(crate) fn plain_file(&self) -> Option<(Arc<File>, u64)> {
        self.length.map(|length| (self.file.clone(), length))
    }

    /// Passes over `count` bytes unread, if that is possible. The [head](Self::head) must have been read.
    pub(crate) fn try_skip(&mut self, count: u64) -> bool {
        let plain = self.plain_file().zip(i64::try_from(count).ok());
        plain.is_some_and(|((mut file, _), count)| file.seek_relative(count).is_ok())
    }

    /// Appends `count` bytes, or fewer at the end of the content, and returns how many.
    ///
    /// On an error, `buffer` keeps what came before it.
    pub(crate) fn append(&mut self, buffer: &mut Vec<u8>, count: usize) -> Parsed<usize> {
        reserve(buffer, count)?;
        self.reader.by_ref().take(count as u64).read_to_end(buffer).map_err(|error| describe(&error))
    }
}

/// The refusal of a format that is known by `name`, but not read.
pub(crate) fn unsupported(path: &Path, name: &str) -> Error {
    Error::new(path, format_args!("the {name} format is unsupported: save the array as .npy"))
}

/// The file, and its length if it is a regular one.
fn open_file(path: &Path) -> Result<(Arc<File>, Option<u64>)> {
    let fail = |error| Error::new(path, format_args!("cannot open the file: {error}"));
    let file = File::open(path).map_err(fail)?;
    let metadata = file.metadata().map_err(fail)?;
    if metadata.is_dir() {
        return Err(Error::new(path, "this is a directory, not a file"));
    }
    Ok((Arc::new(file), metadata.is_file().then_some(metadata.len())))
}

/// The first bytes of `reader`, and a reader that still yields them.
fn peek(mut reader: Box<dyn Read + Send + Sync>) -> io::Result<(Vec<u8>, Box<dyn Read + Send + Sync>)> {
    let mut head = Vec::new();
    reader.by_ref().take(8).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(reader))))
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "the gzip data is cut off".to_owned(),
        io::ErrorKind::InvalidInput => format!("the gzip data is damaged: {error}"),
        _ => format!("cannot read the file: {error}"),
    }
}
