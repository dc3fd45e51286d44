//! The steps that are built on `wakeline-algorithms`, across shards and under a budget.
//!
//! Each runs on *blocks* that fit the device. What joins the blocks is written as expressions, which move the data that they need.

mod elementwise;
mod gather;
mod lines;
mod lookup;
mod mask;
mod merge;
mod scan;
mod scatter;
mod sort;
mod stream;

pub use elementwise::Function;
pub(crate) use elementwise::{Distribution, Elementwise};
pub(crate) use gather::{check_indices, gather};
pub use lookup::Side;
pub(crate) use lookup::search;
pub(crate) use mask::{count, positions_of};
pub(crate) use scan::scan;
pub(crate) use scatter::{Update, scatter};
pub(crate) use sort::sort;
use wakeline_core::{Kernel, Result};

use crate::Devices;
use crate::storage::{MAX_SLOT_BYTES, slot_bytes};

/// A sort of pairs needs the most memory: its inputs and outputs in flight, and its scratch.
const SLOTS: usize = 24;
/// The size of an index, by which blocks are measured.
const INDEX_BYTES: usize = size_of::<i64>();
/// A sort takes fewer than 2³⁰ keys.
const MAX_BLOCK_LEN: usize = 1 << 29;

/// Expands `$then!(Type)` for a type that keys are sorted and searched in.
macro_rules! for_key_type {
    ($dtype:expr, $then:ident) => {
        match $dtype {
            $crate::DType::I32 => $then!(i32),
            $crate::DType::I64 => $then!(i64),
            $crate::DType::F32 => $then!(f32),
            $crate::DType::F64 => $then!(f64),
            dtype => unreachable!("{dtype} is converted before it is a key"),
        }
    };
}
use for_key_type;

/// Expands `$then!(Type)` for the widest word that elements of this size are moved in.
macro_rules! for_word_type {
    ($size:expr, $then:ident) => {
        match $size {
            1 => $then!(u8),
            2 => $then!(u16),
            _ => $then!(u32),
        }
    };
}
use for_word_type;

impl Devices {
    /// The most elements of a block. It is the same on all ranks.
    pub(crate) fn block_len(&self) -> usize {
        self.working_bytes()
            .map_or(MAX_BLOCK_LEN, |bytes| slot_bytes(bytes, SLOTS).min(MAX_SLOT_BYTES) / INDEX_BYTES)
    }

    /// The most rows of this size in a block. It is 0 if not even one fits.
    pub(crate) fn block_rows(&self, row_bytes: usize) -> usize {
        (self.block_len() as u64 * INDEX_BYTES as u64 / row_bytes.max(INDEX_BYTES) as u64) as usize
    }
}

/// One of each of this module's own kernels.
pub(crate) fn kernels() -> Vec<Result<Kernel>> {
    vec![
        gather::gather_rows::<u8>::definition(),
        lookup::find_places::<f64>::definition(),
        scatter::find_rows::definition(),
        scatter::store_last::<u16>::definition(),
        scatter::add_runs::<f32>::definition(),
        elementwise::draw_integers::definition(),
    ]
}
