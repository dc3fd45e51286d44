//! The formats of nearest-neighbour benchmarks, which have no signature and do not state their type.

use crate::DType::{self, F32, I8, U8};
use crate::input::GZIP_MAGIC;
use crate::npy;

/// Bytes in a count of rows or of values, which is little-endian.
pub(crate) const COUNT_BYTES: usize = 4;

const FORMATS: [RawFormat; 5] = [
    RawFormat { extension: ".fbin", family: Family::Bin, dtype: F32 },
    RawFormat { extension: ".u8bin", family: Family::Bin, dtype: U8 },
    RawFormat { extension: ".i8bin", family: Family::Bin, dtype: I8 },
    RawFormat { extension: ".fvecs", family: Family::Vecs, dtype: F32 },
    RawFormat { extension: ".bvecs", family: Family::Vecs, dtype: U8 },
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    /// The counts of rows and of values in a row, then the rows.
    Bin,
    /// Rows that each start with their count of values.
    Vecs,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct RawFormat {
    extension: &'static str,
    pub(crate) family: Family,
    pub(crate) dtype: DType,
}

impl RawFormat {
    /// The format that a file's name, in lower case, ends in.
    pub(crate) fn of_name(name: &str) -> Option<Self> {
        FORMATS.into_iter().find(|format| name.ends_with(format.extension))
    }

    /// All extensions, for a message.
    pub(crate) fn extensions() -> String {
        FORMATS.map(|format| format.extension).join(", ")
    }

    /// What else a file that is invalid in this format may be, from its first bytes and its `length`.
    pub(crate) fn suggest(self, head: &[u8], length: Option<u64>) -> Option<String> {
        if head.starts_with(npy::MAGIC) {
            return Some("it starts like a .npy file, so rename it".into());
        }
        if head.starts_with(GZIP_MAGIC) {
            return Some("it starts like a gzip file, so add .gz to its name".into());
        }
        if head.len() > COUNT_BYTES
            && head.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
        {
            return Some("it starts like a text file, so rename it".into());
        }
        let length = length?;
        let fitting = |family: Family, sizes: &[usize]| {
            let size = *sizes.iter().find(|&&size| family.fits(size, head, length))?;
            let is_alike = |format: &&Self| format.family == family && format.dtype.size() == size;
            let names: Vec<_> = FORMATS.iter().filter(is_alike).map(|format| format.extension).collect();
            let advice = match names[..] {
                [] => "which can be read from .npy".to_owned(),
                _ if names.contains(&self.extension) => return None,
                _ => format!("as in {}", names.join(" or ")),
            };
            Some(format!("its length would fit {size}-byte values, {advice}"))
        };
        // The second family asks only for whole rows, which chance often gives, so fewer sizes are tried.
        fitting(Family::Bin, &[1, 2, 4, 8]).or_else(|| fitting(Family::Vecs, &[1, 4]))
    }
}

impl Family {
    /// The bytes before the first row.
    pub(crate) fn header_bytes(self) -> usize {
        match self {
            Self::Bin => 2 * COUNT_BYTES,
            Self::Vecs => 0,
        }
    }

    /// The rows, if the family states them, and the values in a row. `None` if `head` is too short.
    pub(crate) fn shape(self, head: &[u8]) -> Option<(Option<u64>, i64)> {
        match (self, head.as_chunks().0) {
            (Self::Bin, &[rows, dims, ..]) => {
                Some((Some(u32::from_le_bytes(rows).into()), u32::from_le_bytes(dims).into()))
            }
            (Self::Vecs, &[dims, ..]) => Some((None, i32::from_le_bytes(dims).into())),
            _ => None,
        }
    }

    /// Whether a file that starts with `head` could have `length` bytes if a value had `size`.
    fn fits(self, size: usize, head: &[u8], length: u64) -> bool {
        let Some((rows, dims @ 1..)) = self.shape(head) else { return false };
        let row_bytes = dims as u64 * size as u64;
        match rows {
            Some(rows) => {
                rows > 0 && rows.checked_mul(row_bytes) == length.checked_sub(self.header_bytes() as u64)
            }
            None => length.is_multiple_of(COUNT_BYTES as u64 + row_bytes),
        }
    }
}
