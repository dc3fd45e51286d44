//! The shape of a launch.

use crate::backend::Capabilities;
use crate::error::ensure;
use crate::{Error, Result};

/// CUDA's limits on the groups along each axis. They hold on every backend, so that code stays portable.
const MAX_GROUPS: [usize; 3] = [i32::MAX as usize, 65_535, 65_535];

/// How many groups of how many work-items a launch has. A host function runs once, whatever the shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grid {
    /// The groups along each axis.
    pub groups: [usize; 3],
    /// The work-items of a group along each axis.
    pub group_size: [u32; 3],
    /// The bytes of dynamic shared memory that each group gets. A typed form's [own arrays](crate::ir::Program::shared_bytes) are not counted here.
    pub shared_bytes: u32,
    /// The groups of a cluster along each axis.
    pub cluster: Option<[u32; 3]>,
}

impl Grid {
    /// A grid of up to three dimensions.
    pub fn new(groups: [usize; 3], group_size: [u32; 3]) -> Self {
        Self { groups, group_size, shared_bytes: 0, cluster: None }
    }

    /// The fewest groups of `group_size` that have `items` work-items. The last may have some to spare.
    #[inline]
    pub fn covering(items: usize, group_size: u32) -> Self {
        Self::new([items.div_ceil(group_size.max(1) as usize), 1, 1], [group_size, 1, 1])
    }

    /// Gives each group dynamic shared memory.
    #[must_use]
    pub fn with_shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    /// Arranges the groups in clusters, on a device that has them.
    #[must_use]
    pub fn with_cluster(self, groups: [u32; 3]) -> Self {
        Self { cluster: Some(groups), ..self }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.groups.contains(&0)
    }

    #[inline]
    pub(crate) fn check(&self, device: &Capabilities) -> Result<()> {
        let Self { groups, group_size, shared_bytes, cluster } = *self;
        let max_items = device.max_group_size;
        let max_bytes = device.max_shared_bytes;
        let items = group_size.iter().fold(1u32, |items, &along| items.saturating_mul(along));
        ensure!(
            (1..=max_items).contains(&items),
            "a group of {group_size:?} work-items is outside this device's range of 1 to {max_items}"
        );
        ensure!(
            (0..3).all(|axis| groups[axis] <= MAX_GROUPS[axis]),
            "a grid of {groups:?} groups exceeds the limit of {MAX_GROUPS:?}"
        );
        ensure!(
            shared_bytes <= max_bytes,
            "{shared_bytes} bytes of shared memory exceed this device's {max_bytes}"
        );
        if let Some(cluster) = cluster {
            if !device.clusters {
                return Err(Error::Unsupported("this device cannot launch clusters".into()));
            }
            ensure!(
                (0..3).all(|axis| cluster[axis] > 0 && groups[axis].is_multiple_of(cluster[axis] as usize)),
                "clusters of {cluster:?} do not divide a grid of {groups:?} groups"
            );
        }
        Ok(())
    }
}
