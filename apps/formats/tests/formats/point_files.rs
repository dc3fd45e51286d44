//! Point files built byte by byte, with the rows that must be read from them.

use std::ops::Range;

use tempfile::NamedTempFile;
use wakeline_formats::DType::{self, F16, F32, F64, I8, U8};
use wakeline_formats::{Result, RowFile};

use crate::npy_reader::npy;
use crate::{gzip, named};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Format {
    Npy { code: &'static str, big_endian: bool, fortran: bool },
    Bin(&'static str),
    Vecs(&'static str),
    Csv,
    MatrixMarket,
}

impl Format {
    pub(crate) const FORTRAN: Self = Self::Npy { code: "i4", big_endian: true, fortran: true };

    pub(crate) fn all() -> Vec<Self> {
        let mut all = vec![Self::Csv, Self::MatrixMarket];
        all.extend(["f4", "u1", "i1"].map(Self::Bin));
        all.extend(["f4", "u1"].map(Self::Vecs));
        for code in ["b1", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"] {
            for (big_endian, fortran) in [(false, false), (false, true), (true, false), (true, true)] {
                all.push(Self::Npy { code, big_endian, fortran });
            }
        }
        all
    }

    fn code(self) -> &'static str {
        match self {
            Self::Npy { code, .. } | Self::Bin(code) | Self::Vecs(code) => code,
            Self::Csv | Self::MatrixMarket => "f8",
        }
    }

    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Bin("f4") => ".fbin",
            Self::Bin("u1") => ".u8bin",
            Self::Bin(_) => ".i8bin",
            Self::Vecs("f4") => ".fvecs",
            Self::Vecs(_) => ".bvecs",
            _ => ".data",
        }
    }

    pub(crate) fn dtype(self) -> DType {
        match self.code() {
            "b1" | "u1" => U8,
            "i1" => I8,
            "f2" => F16,
            "u2" | "i2" | "f4" => F32,
            _ => F64,
        }
    }

    pub(crate) fn content(self, rows: usize, dims: usize) -> Vec<u8> {
        let count = |count: usize| (count as u32).to_le_bytes();
        let by_row = 0..rows * dims;
        let by_column = by_row.clone().map(|at| at % rows * dims + at / rows);
        let mut bytes = match self {
            Self::Npy { code, big_endian, fortran } => {
                let descr = format!("'{}{code}'", if big_endian { '>' } else { '<' });
                npy(&descr, if fortran { "True" } else { "False" }, &format!("({rows}, {dims})"), &[])
            }
            Self::Bin(_) => [count(rows), count(dims)].concat(),
            Self::Vecs(_) => Vec::new(),
            Self::Csv => format!("{}\n", vec!["name"; dims].join(",")).into(),
            Self::MatrixMarket => format!("%%MatrixMarket matrix array real general\n{rows} {dims}\n").into(),
        };
        let indices: Vec<_> = match self {
            Self::Npy { fortran: true, .. } | Self::MatrixMarket => by_column.collect(),
            _ => by_row.collect(),
        };
        let size: usize = self.code()[1..].parse().unwrap();
        for index in indices {
            let stored = stored(self.code(), index);
            if matches!(self, Self::Vecs(_)) && index % dims == 0 {
                bytes.extend(count(dims));
            }
            match self {
                Self::Csv if (index + 1) % dims != 0 => bytes.extend(format!("{},", real(index)).bytes()),
                Self::Csv | Self::MatrixMarket => bytes.extend(format!("{}\n", real(index)).bytes()),
                Self::Npy { big_endian: true, .. } => bytes.extend(&stored.to_be_bytes()[8 - size..]),
                _ => bytes.extend(&stored.to_le_bytes()[..size]),
            }
        }
        bytes
    }

    pub(crate) fn file(self, rows: usize, dims: usize, gzipped: bool) -> NamedTempFile {
        match gzipped {
            true => named(&format!("{}.gz", self.extension()), gzip(self.content(rows, dims))),
            false => named(self.extension(), self.content(rows, dims)),
        }
    }

    /// What reading `rows` must give.
    pub(crate) fn expected(self, rows: Range<usize>, dims: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        for index in rows.start * dims..rows.end * dims {
            let stored = stored(self.code(), index);
            match self.code() {
                "b1" => bytes.push(u8::from(stored != 0)),
                "u1" | "i1" => bytes.push(stored as u8),
                "f2" => bytes.extend((stored as u16).to_ne_bytes()),
                "u2" => bytes.extend(f32::from(stored as u16).to_ne_bytes()),
                "i2" => bytes.extend(f32::from(stored as i16).to_ne_bytes()),
                "u4" => bytes.extend(f64::from(stored as u32).to_ne_bytes()),
                "i4" => bytes.extend(f64::from(stored as i32).to_ne_bytes()),
                "u8" => bytes.extend((stored as f64).to_ne_bytes()),
                "i8" => bytes.extend((stored as i64 as f64).to_ne_bytes()),
                "f4" => bytes.extend((real(index) as f32).to_ne_bytes()),
                _ => bytes.extend(real(index).to_ne_bytes()),
            }
        }
        bytes
    }
}

/// The float at a position in C order.
pub(crate) fn real(index: usize) -> f64 {
    index as f64 * 0.25 - 7.125
}

/// The bits at a position in C order, of which a type takes the lowest.
fn stored(code: &str, index: usize) -> u64 {
    let scrambled = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    match code {
        "b1" => scrambled % 3,
        "f4" => (real(index) as f32).to_bits().into(),
        "f8" => real(index).to_bits(),
        _ => scrambled,
    }
}

/// Reads into a buffer that is neither aligned nor zeroed.
pub(crate) fn read_rows(file: &RowFile, rows: Range<usize>) -> Result<Vec<u8>> {
    let mut bytes = vec![0xa5; 1 + rows.len() * file.dims() * file.dtype().size()];
    file.read(rows.start as u64, &mut bytes[1..])?;
    Ok(bytes.split_off(1))
}
