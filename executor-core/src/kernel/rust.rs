//! A kernel that is written in Rust.

use std::sync::Arc;

use wakeline_ir::rust::syntax::Function;
use wakeline_ir::rust::{Input, lower};
use wakeline_ir::{Builder, Program};

use crate::{Error, Result};

/// What `#[kernel]` knows of a function, for one choice of its generic parameters and constants.
#[derive(Clone, Debug)]
pub(crate) struct RustKernel {
    pub(crate) name: &'static str,
    pub(crate) describe: fn() -> Function,
    pub(crate) inputs: Vec<Input>,
    pub(crate) axes: usize,
    /// `None` if its items run independently.
    pub(crate) lanes: Option<u32>,
    pub(crate) max_group_size: u32,
    pub(crate) resident_groups: Option<u32>,
}

impl RustKernel {
    /// The size of subgroup that its lanes use on a device whose own have `device_size`.
    pub(super) fn subgroup_size(&self, device_size: u32) -> u32 {
        if self.lanes.is_some_and(|lanes| lanes.is_multiple_of(device_size)) { device_size } else { 1 }
    }

    pub(super) fn lower(&self, subgroup_size: u32) -> Result<Arc<Program>> {
        let builder = |_: &str| {
            let mut builder = Builder::new(self.name);
            builder.set_subgroup_size(subgroup_size);
            builder.set_max_group_size(self.max_group_size);
            if let Some(groups) = self.resident_groups {
                builder.set_resident_groups(groups);
            }
            builder
        };
        let program = lower(self.describe, &self.inputs, self.axes, self.lanes, builder);
        program
            .map(Arc::new)
            .map_err(|error| Error::Compile { kernel: self.name.into(), log: error.to_string() })
    }
}
