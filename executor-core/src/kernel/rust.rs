//! A kernel that is written in Rust.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use wakeline_ir::rust::{Entry, lower};
use wakeline_ir::{Builder, Program};

use crate::{Error, Result};

/// A program, and the positions of the slices that must have an element for every item.
type Lowered = (Arc<Program>, Vec<usize>);

/// Every rank and every device loads the same kernels, so the process lowers each once for a size of subgroup.
static LOWERED: LazyLock<Mutex<HashMap<(RustKernel, u32), Lowered>>> = LazyLock::new(Mutex::default);
/// A program that loads ever new constants must not fill the memory.
const MAX_LOWERED: usize = 1024;

/// What `#[kernel]` knows of a function, for one choice of its generic parameters and constants.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RustKernel {
    pub(crate) name: &'static str,
    pub(crate) entry: Entry,
    pub(crate) max_group_size: u32,
    pub(crate) resident_groups: Option<u32>,
    pub(crate) may_flush_subnormals: bool,
    /// It has the option `cold`, and so gets no second form for the usual launch.
    pub(crate) is_cold: bool,
    /// It is lowered for the usual launch alone, as [`lower`] describes.
    pub(crate) is_usual: bool,
}

impl RustKernel {
    /// The size of subgroup that its lanes use on a device whose own have `device_size`.
    pub(super) fn subgroup_size(&self, device_size: u32) -> u32 {
        if self.entry.lanes.is_some_and(|lanes| lanes.is_multiple_of(device_size)) { device_size } else { 1 }
    }

    pub(super) fn lower(&self, subgroup_size: u32) -> Result<Arc<Program>> {
        self.lower_with_slices(subgroup_size).map(|(program, _)| program)
    }

    pub(super) fn lower_with_slices(&self, subgroup_size: u32) -> Result<Lowered> {
        let key = (self.clone(), subgroup_size);
        if let Some(known) = LOWERED.lock().get(&key) {
            return Ok(known.clone());
        }
        let lowered = self.lower_anew(subgroup_size)?;
        let mut all = LOWERED.lock();
        if all.len() == MAX_LOWERED {
            all.clear();
        }
        Ok(all.entry(key).or_insert(lowered).clone())
    }

    fn lower_anew(&self, subgroup_size: u32) -> Result<Lowered> {
        let builder = || {
            let mut builder = Builder::new(self.name);
            builder.set_subgroup_size(subgroup_size);
            builder.set_max_group_size(self.max_group_size);
            if let Some(groups) = self.resident_groups {
                builder.set_resident_groups(groups);
            }
            if self.may_flush_subnormals {
                builder.allow_flushing();
            }
            builder
        };
        lower(&self.entry, self.is_usual, builder)
            .map(|(program, covering)| (program.into(), covering))
            .map_err(|error| Error::Compile { kernel: self.name.into(), log: error.to_string() })
    }
}
