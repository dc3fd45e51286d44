//! Files of `scipy.sparse.save_npz`: a zip archive of the arrays `format`, `shape`, `data` and the format's indices.
//!
//! A reader streams one array at a time, from end to end, so that its checksum is verified. It starts with `data`,
//! which makes the share's entries, and fills in their rows and columns from the other arrays. So memory grows
//! only with values that are there.

mod archive;
mod compressed;
mod coordinates;
mod diagonals;
mod member;

use crate::DType;
use crate::encoding::Encoding;
use crate::entry::MatrixEntry;
use crate::error::{Error, Parsed, Result, quote};
use crate::input::Input;
use crate::scalar::{REAL_NEEDED, Scalar};
use crate::share::Share;
use archive::Archive;

/// The names of a matrix's axes, for messages.
const AXES: [&str; 2] = ["row", "column"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Csr,
    Csc,
    Bsr,
    Coo,
    Dia,
}

/// An archive whose format, shape and type of values are known.
pub(crate) struct SparseNpz {
    input: Input,
    archive: Archive,
    format: Format,
    pub(crate) shape: [u64; 2],
    pub(crate) is_complex: bool,
}

impl SparseNpz {
    pub(crate) fn open(mut input: Input) -> Result<Self> {
        let archive = Archive::open(&mut input)?;
        let fail = |cause| Error::new(input.path(), cause);
        let format = read_format(&archive).map_err(fail)?;
        let shape = read_shape(&archive).map_err(fail)?;
        let is_complex = has_complex_data(&archive).map_err(fail)?;
        Ok(Self { input, archive, format, shape, is_complex })
    }

    pub(crate) fn read_entries<E: MatrixEntry>(self, part: usize, parts: usize) -> Result<Vec<E>> {
        let fail = |cause| Error::new(self.input.path(), cause);
        if self.is_complex && !E::Value::IS_COMPLEX {
            return Err(fail(REAL_NEEDED.to_owned()));
        }
        let share = Share::new(&self.input, part, parts)?;
        let entries = match self.format {
            Format::Csr | Format::Csc | Format::Bsr => {
                compressed::read(&self.archive, self.format, self.shape, share)
            }
            Format::Coo => coordinates::read(&self.archive, self.shape, share),
            Format::Dia => diagonals::read(&self.archive, self.shape, share),
        };
        let mut entries = entries.map_err(fail)?;
        entries.shrink_to_fit();
        Ok(entries)
    }
}

/// Whether a zip archive names one of SciPy's sparse formats.
pub(crate) fn declares_sparse(input: &mut Input) -> bool {
    Archive::open(input).is_ok_and(|archive| read_format(&archive).is_ok())
}

/// Whether a zip archive names one of SciPy's sparse formats, and has complex values.
pub(crate) fn declares_complex(input: &mut Input) -> bool {
    Archive::open(input)
        .is_ok_and(|archive| read_format(&archive).is_ok() && has_complex_data(&archive) == Ok(true))
}

fn has_complex_data(archive: &Archive) -> Parsed<bool> {
    Ok(archive.array("data")?.header.encoding.is_complex())
}

fn read_format(archive: &Archive) -> Parsed<Format> {
    if !archive.contains("format") {
        let cause =
            "the zip archive is not a sparse matrix from `scipy.sparse.save_npz`: it has no array `format`";
        return Err(cause.to_owned());
    }
    let array = archive.array_with("format", parse_format_type)?;
    let [] = array.shape()?;
    let mut name = Vec::new();
    array.read_bytes(std::iter::once(0..1), |_, bytes| {
        // Without its zero bytes, ASCII text is the same in UTF-32 of either byte order.
        name.extend(bytes.iter().filter(|&&byte| byte != 0));
        Ok(())
    })?;
    match &name[..] {
        b"csr" => Ok(Format::Csr),
        b"csc" => Ok(Format::Csc),
        b"bsr" => Ok(Format::Bsr),
        b"coo" => Ok(Format::Coo),
        b"dia" => Ok(Format::Dia),
        _ => Err(format!("the sparse format {} is not `csr`, `csc`, `coo`, `bsr` or `dia`", quote(&name))),
    }
}

/// Accepts a string of three letters. SciPy writes bytes, and before version 1.0 also wrote Unicode.
fn parse_format_type(descr: &[u8]) -> Parsed<Encoding> {
    let mut encoding = Encoding::native(DType::U8);
    encoding.size = match descr {
        b"|S3" => 3,
        b"<U3" | b">U3" => 12,
        _ => return Err(format!("the type {} is not that of a sparse format's name", quote(descr))),
    };
    Ok(encoding)
}

fn read_shape(archive: &Archive) -> Parsed<[u64; 2]> {
    let array = archive.array("shape")?;
    let [axes] = array.shape()?;
    if axes != 2 {
        return Err(format!("the sparse array is {axes}-D, but a matrix must be 2-D"));
    }
    let mut shape = [0; 2];
    array.read_integers(std::iter::once(0..2), |axis, length| {
        let axis = axis as usize;
        shape[axis] =
            u64::try_from(length).map_err(|_| format!("the {} count {length} is negative", AXES[axis]))?;
        Ok(())
    })?;
    Ok(shape)
}

/// Refuses an index along `axis` that is negative or not below `bound`.
fn check_index(index: i128, axis: usize, bound: u64) -> Parsed<u64> {
    let valid = u64::try_from(index).ok().filter(|&index| index < bound);
    valid.ok_or_else(|| format!("the {} index {index} is out of range for a size of {bound}", AXES[axis]))
}
