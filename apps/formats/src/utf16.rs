//! UTF-16 text, as PowerShell and spreadsheets save it.

use std::io::{self, Cursor, Read};

/// Makes a code unit of two bytes, in the file's byte order.
type Unit = fn([u8; 2]) -> u16;

/// Yields UTF-16 text as UTF-8. Characters of two units, which no number has, become U+FFFD.
pub(crate) struct Utf16Reader {
    source: Box<dyn Read + Send + Sync>,
    unit: Unit,
    decoded: Cursor<String>,
}

impl Utf16Reader {
    /// The byte order, if `head` starts with a UTF-16 byte order mark.
    pub(crate) fn detect(head: &[u8]) -> Option<Unit> {
        match head {
            [0xff, 0xfe, ..] => Some(u16::from_le_bytes),
            [0xfe, 0xff, ..] => Some(u16::from_be_bytes),
            _ => None,
        }
    }

    pub(crate) fn new(source: Box<dyn Read + Send + Sync>, unit: Unit) -> Self {
        Self { source, unit, decoded: Cursor::default() }
    }
}

impl Read for Utf16Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.decoded.position() == self.decoded.get_ref().len() as u64 {
            let mut bytes = Vec::new();
            self.source.by_ref().take(8192).read_to_end(&mut bytes)?;
            let (pairs, []) = bytes.as_chunks() else {
                return Err(io::Error::other("the UTF-16 text ends inside a character"));
            };
            let decode = |&pair| char::from_u32((self.unit)(pair).into());
            let text = pairs.iter().map(|pair| decode(pair).unwrap_or(char::REPLACEMENT_CHARACTER));
            self.decoded = Cursor::new(text.collect());
        }
        self.decoded.read(buffer)
    }
}
