//! Features to leave unused, so that one device can stand in for a lesser one in tests.

use wakeline_core::{Error, Result};

use crate::Subnormals;

const VARIABLE: &str = "WAKELINE_WITHOUT";

/// What a backend should act as if its devices lacked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mask {
    /// Double precision.
    pub f64: bool,
    /// Integers of 64 bits.
    pub int64: bool,
    /// Atomic operations on 64 bits.
    pub atomic64: bool,
    /// Arithmetic on subnormal `f32`.
    subnormals: bool,
}

impl Mask {
    /// Those of `f64`, `int64`, `atomic64` and `subnormals` that `WAKELINE_WITHOUT` lists, with commas between them.
    pub fn from_environment() -> Result<Self> {
        Self::parse(&std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy())
    }

    /// What to say of a device that `keeps` subnormal numbers, or does not.
    pub fn subnormals(self, keeps: bool) -> Subnormals {
        match (keeps, self.subnormals) {
            (false, _) => Subnormals::Flushed,
            (true, true) => Subnormals::Masked,
            (true, false) => Subnormals::Kept,
        }
    }

    fn parse(list: &str) -> Result<Self> {
        let mut mask = Self::default();
        for name in list.split(',').map(str::trim) {
            match name {
                "" => {}
                "f64" => mask.f64 = true,
                "int64" => mask.int64 = true,
                "atomic64" => mask.atomic64 = true,
                "subnormals" => mask.subnormals = true,
                _ => {
                    return Err(Error::InvalidArgument(format!(
                        "{VARIABLE} lists `{name}`, which is not f64, int64, atomic64 or subnormals"
                    )));
                }
            }
        }
        Ok(mask)
    }
}

#[test]
fn a_list_is_read_and_an_unknown_name_is_refused() {
    assert_eq!(Mask::parse(""), Ok(Mask::default()));
    assert_eq!(Mask::parse("atomic64, f64"), Ok(Mask { f64: true, atomic64: true, ..Mask::default() }));
    assert!(Mask::parse("f64,double").unwrap_err().to_string().contains("`double`"));
}
