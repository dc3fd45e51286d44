//! Symmetric files that list an entry in both triangles, as some writers do. Mirroring both would double it.

use std::collections::HashMap;
use std::path::Path;

use bytemuck::Zeroable;

use super::MatrixMarket;
use crate::entry::MatrixEntry;
use crate::error::{Error, Result};
use crate::input::Input;
use crate::scalar::Scalar;
use crate::share::Share;

/// The two triangles of an assembled matrix may differ by rounding.
const TOLERANCE: f64 = 1e-12;

/// A share of a symmetric coordinate file that has entries above the diagonal.
pub(crate) struct Triangles {
    pub(super) share: Share,
    pub(super) size_line: u64,
    /// Whether any of the share's entries lies below the diagonal.
    pub(super) has_lower: bool,
}

/// For one position below the diagonal: what is listed there and what is mirrored there, if anything is.
type Sums<V> = [Option<V>; 2];

impl Triangles {
    /// For each of the `len` entries that were read, whether to keep it, unless all are kept. Of a pair that the file lists twice, the
    /// entry below the diagonal stays, with its mirror image. Other ranks' shares are read again, if there are any.
    pub(crate) fn kept<E: MatrixEntry>(
        &self,
        path: &Path,
        len: usize,
        entry: impl Fn(usize) -> E,
        value_of: impl Fn(E) -> E::Value + Sync,
    ) -> Result<Option<Vec<bool>>> {
        if self.share.parts == 1 && !self.has_lower {
            return Ok(None);
        }
        // Each entry off the diagonal is followed by its mirror image.
        let mut images = Vec::new();
        let mut at = 0;
        while at < len {
            let [row, column] = entry(at).position();
            let is_diagonal = row == column;
            images.extend((!is_diagonal).then_some(at + 1));
            at += if is_diagonal { 1 } else { 2 };
        }
        let is_lower = |entry: E| entry.position()[0] > entry.position()[1];
        let lower_images = || images.iter().map(|&at| (at, entry(at))).filter(|&(_, image)| is_lower(image));
        let mut sums: HashMap<_, Sums<E::Value>> =
            lower_images().map(|(_, image)| (image.position(), [None; 2])).collect();
        let mut add = |lower: E, is_image: bool| {
            if let Some(sums) = sums.get_mut(&lower.position()) {
                let sum = sums[usize::from(is_image)].get_or_insert(Zeroable::zeroed());
                *sum = sum.plus(value_of(lower));
            }
        };
        if self.share.parts == 1 {
            for &at in &images {
                let is_image = is_lower(entry(at));
                add(entry(if is_image { at } else { at - 1 }), is_image);
            }
        } else {
            MatrixMarket::from_input(Input::open(path)?)?.read_as(
                Share::WHOLE,
                |entry, origin| Ok(is_lower(entry).then_some((entry, origin.is_image))),
                |task| {
                    task.iter().for_each(|&(lower, is_image)| add(lower, is_image));
                    Ok(())
                },
            )?;
        }

        let mut kept = vec![true; len];
        for (at, image) in lower_images() {
            let [row, column] = image.position();
            let [Some(listed), Some(mirrored)] = sums[&[row, column]] else { continue };
            if listed.minus(mirrored).modulus() > TOLERANCE * listed.modulus().min(f64::MAX) {
                let row = row + 1;
                let column = column + 1;
                let cause = format!(
                    "both triangles are listed, and do not mirror each other: declare the file `general`, or correct \
                     entries such as ({row}, {column}) and ({column}, {row})"
                );
                return Err(Error::at_line(path, self.size_line, cause));
            }
            kept[at - 1..=at].fill(false);
        }
        Ok(Some(kept))
    }
}

/// Removes the items that are not `kept`.
pub(crate) fn retain<T>(items: &mut Vec<T>, kept: &[bool]) {
    let mut kept = kept.iter();
    items.retain(|_| kept.next() == Some(&true));
}
