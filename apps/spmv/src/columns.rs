//! Vectors with several columns, which are stored row by row.

use wakeline_core::{Buffer, Result};

use crate::{Scalar, ensure};

/// The most columns of a vector.
const MAX_COLUMNS: usize = 1 << 16;

pub(crate) fn check_columns(columns: usize) -> Result<()> {
    ensure!(
        (1..=MAX_COLUMNS).contains(&columns),
        "there must be from 1 to {MAX_COLUMNS} vectors, not {columns}"
    );
    Ok(())
}

/// Checks that the vector called `name` has `columns` elements for each of a matrix's `owned` rows or columns.
pub(crate) fn check_len(name: &str, len: usize, (owned, kind): (usize, &str), columns: usize) -> Result<()> {
    let each = || if columns == 1 { String::new() } else { format!(" for each of {columns} vectors") };
    ensure!(
        owned.checked_mul(columns) == Some(len),
        "{name} has {len} elements, but this rank owns {owned} {kind}{}",
        each()
    );
    Ok(())
}

/// Scratch for vectors with one column, and for the latest other number of them.
#[derive(Debug)]
pub(crate) struct Scratch<S> {
    pub(crate) one: S,
    several: Option<(usize, S)>,
}

impl<S> Scratch<S> {
    pub(crate) fn new(one: S) -> Self {
        Self { one, several: None }
    }

    /// Unless there is scratch for that many columns, `widen` makes it from that for one.
    pub(crate) fn prepare(&mut self, columns: usize, widen: impl FnOnce(&S) -> Result<S>) -> Result<()> {
        if self.get(columns).is_err() {
            check_columns(columns)?;
            self.several = None;
            self.several = Some((columns, widen(&self.one)?));
        }
        Ok(())
    }

    pub(crate) fn get(&mut self, columns: usize) -> Result<&mut S> {
        match &mut self.several {
            Some((prepared, several)) if *prepared == columns => Ok(several),
            _ => {
                ensure!(columns == 1, "it has not been prepared for {columns} columns");
                Ok(&mut self.one)
            }
        }
    }
}

impl<T: Scalar> Scratch<Buffer<T>> {
    /// For scratch that is one vector.
    pub(crate) fn prepare_vector(&mut self, columns: usize) -> Result<()> {
        self.prepare(columns, |one| one.device().alloc(one.len() * columns))
    }
}
