//! Finding the arrays of a `.npz` file by name.

use std::collections::HashMap;
use std::io::{self, Read};

use flate2::read::DeflateDecoder;
use rawzip::{
    CompressionMethod, RECOMMENDED_BUFFER_SIZE, ReaderAt, ZipArchive, ZipArchiveEntryWayfinder, ZipLocator,
};

use super::member::Member;
use crate::encoding::{Encoding, ParseEncoding};
use crate::error::{Error, Parsed, Result};
use crate::input::Input;
use crate::spool::Spool;
use crate::store::Store;

/// Bytes of a pipe that are copied at a time.
const BATCH_BYTES: usize = 256 << 10;

/// A zip archive whose directory has been read.
pub(super) struct Archive {
    zip: ZipArchive<Content>,
    /// The `.npy` files, by their names without the extension.
    arrays: HashMap<Vec<u8>, (ZipArchiveEntryWayfinder, CompressionMethod)>,
}

impl Archive {
    pub(super) fn open(input: &mut Input) -> Result<Self> {
        let content = Content::of(input)?;
        Self::read_directory(content).map_err(|error| {
            Error::new(input.path(), format_args!("the zip archive is cut off or damaged: {error}"))
        })
    }

    fn read_directory(content: Content) -> std::result::Result<Self, rawzip::Error> {
        let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
        let length = content.length;
        let zip =
            ZipLocator::new().locate_in_reader(content, &mut buffer, length).map_err(|(_, error)| error)?;
        let mut arrays = HashMap::new();
        let mut records = zip.entries(&mut buffer);
        while let Some(record) = records.next_entry()? {
            if let Some(name) = record.file_path().as_ref().strip_suffix(b".npy") {
                arrays.insert(name.to_vec(), (record.wayfinder(), record.compression_method()));
            }
        }
        Ok(Self { zip, arrays })
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.arrays.contains_key(name.as_bytes())
    }

    /// Opens an array of numbers, and reads its header.
    pub(super) fn array(&self, name: &'static str) -> Parsed<Member<'_>> {
        self.array_with(name, Encoding::parse_exact)
    }

    /// As [`Self::array`], for the types that `parse_encoding` accepts.
    pub(super) fn array_with(&self, name: &'static str, parse_encoding: ParseEncoding) -> Parsed<Member<'_>> {
        let Some(&(wayfinder, method)) = self.arrays.get(name.as_bytes()) else {
            return Err(format!("the sparse matrix lacks its array `{name}`"));
        };
        let entry = self.zip.get_entry(wayfinder);
        let entry = entry.map_err(|error| format!("`{name}`: the zip archive is damaged: {error}"))?;
        let reader: Box<dyn Read> = match method {
            CompressionMethod::STORE => Box::new(entry.verifying_reader(entry.reader())),
            CompressionMethod::DEFLATE => {
                Box::new(entry.verifying_reader(DeflateDecoder::new(entry.reader())))
            }
            _ => return Err(format!("`{name}`: the compression method {method} is unsupported")),
        };
        Member::open(name, reader, wayfinder.uncompressed_size_hint(), parse_encoding)
    }
}

/// The bytes of an archive. They are read by position, since its directory lies at its end.
struct Content {
    store: Store,
    length: u64,
}

impl Content {
    /// A regular file serves as it is, and a pipe is copied.
    fn of(input: &mut Input) -> Result<Self> {
        if let Some((file, length)) = input.plain_file() {
            return Ok(Self { store: Store::File { file, start: 0 }, length });
        }
        let path = &input.path().to_owned();
        let mut spool = Spool::new(path);
        let mut bytes = Vec::new();
        while input.append(&mut bytes, BATCH_BYTES).map_err(|cause| Error::new(path, cause))? > 0 {
            spool.write(&bytes)?;
            bytes.clear();
        }
        Ok(Self { length: spool.length(), store: spool.finish()? })
    }
}

impl ReaderAt for Content {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let offset = offset.min(self.length);
        let count = (self.length - offset).min(buffer.len() as u64) as usize;
        self.store.read(offset, &mut buffer[..count]).map_err(|fault| io::Error::other(fault.cause))?;
        Ok(count)
    }
}
