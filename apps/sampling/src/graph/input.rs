//! What a rank puts into a graph.

use std::sync::Arc;

use wakeline_core::{Buffer, Device, Result, ensure};

use super::column::{Column, DeviceColumn, Field};

/// The nodes of one type. Ids are below 2⁶³.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Nodes {
    /// The ids from 0 up to this, which all ranks give alike.
    Count(u64),
    /// The ids that any rank lists, and those that any edge names. They may repeat, and have gaps.
    Listed(Vec<u64>),
}

/// One rank's edges of one type. Any rank may have any edge, and repeated edges stay. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Edges {
    /// The node types of the sources and of the targets.
    pub(super) types: [usize; 2],
    /// By [`Field`]. There are always sources and targets.
    columns: [Option<Column>; 5],
    pub(super) device_bytes: Option<u64>,
}

impl Edges {
    /// The edges `sources[i]` → `targets[i]`, among the nodes of type 0. Sampling goes from a target to its sources.
    pub fn new(sources: Vec<u64>, targets: Vec<u64>) -> Self {
        Self::of(Column::list(sources), Column::list(targets))
    }

    /// The same from buffers on the rank's device, such as the two halves that [`Buffer::split`] makes of an `edge_index`. They are only read, so you can keep
    /// them in an [`Arc`].
    pub fn from_buffers(sources: impl Into<Arc<Buffer<i64>>>, targets: impl Into<Arc<Buffer<i64>>>) -> Self {
        Self::of(Column::integers(sources), Column::integers(targets))
    }

    pub(super) fn of(sources: Column, targets: Column) -> Self {
        Self { types: [0, 0], columns: [Some(sources), Some(targets), None, None, None], device_bytes: None }
    }

    /// Sets the node types of the two ends.
    #[must_use]
    pub fn between(self, source_type: usize, target_type: usize) -> Self {
        Self { types: [source_type, target_type], ..self }
    }

    /// Gives each edge the id, below 2⁶³, that batches report. By default they count from 0 through the ranks in order.
    #[must_use]
    pub fn ids(self, ids: Vec<u64>) -> Self {
        self.with(Field::Ids, Column::list(ids))
    }

    /// The same from a buffer on the rank's device.
    #[must_use]
    pub fn id_buffer(self, ids: impl Into<Arc<Buffer<i64>>>) -> Self {
        self.with(Field::Ids, Column::integers(ids))
    }

    /// Gives each edge a weight from 0 up, for [weighted](crate::Options::weighted) draws.
    #[must_use]
    pub fn weights(self, weights: Vec<f64>) -> Self {
        self.with(Field::Weights, Column::list(weights.into_iter().map(f64::to_bits).collect()))
    }

    /// The same from a buffer on the rank's device.
    #[must_use]
    pub fn weight_buffer(self, weights: impl Into<Arc<Buffer<f64>>>) -> Self {
        self.with(Field::Weights, Column::Device(DeviceColumn::Floats(weights.into())))
    }

    /// Gives each edge a time, for [temporal](crate::Options::temporal) sampling. If the nodes have the times, give the source's.
    #[must_use]
    pub fn times(self, times: Vec<i64>) -> Self {
        self.with(Field::Times, Column::list(times.into_iter().map(i64::cast_unsigned).collect()))
    }

    /// The same from a buffer on the rank's device.
    #[must_use]
    pub fn time_buffer(self, times: impl Into<Arc<Buffer<i64>>>) -> Self {
        self.with(Field::Times, Column::integers(times))
    }

    /// Sets the most device memory that the graph keeps for this rank's edges of this type. The first targets whose edges fit go to the
    /// device. The others stay in pinned memory, where the host draws from them. It changes no batch, and ranks may differ.
    ///
    /// An edge takes 16 bytes, 16 more with a weight and 8 more with a time, and a target 4.
    #[must_use]
    pub fn device_bytes(self, bytes: u64) -> Self {
        Self { device_bytes: Some(bytes), ..self }
    }

    pub(super) fn with(mut self, field: Field, column: Column) -> Self {
        self.columns[field as usize] = Some(column);
        self
    }

    pub(super) fn column(&self, field: Field) -> Option<&Column> {
        self.columns[field as usize].as_ref()
    }

    pub(super) fn has(&self, field: Field) -> bool {
        self.column(field).is_some()
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = (Field, &Column)> {
        Field::ALL.into_iter().filter_map(|field| Some((field, self.column(field)?)))
    }

    pub(super) fn len(&self) -> usize {
        self.column(Field::Sources).map_or(0, Column::len)
    }

    /// What all ranks must have alike.
    pub(super) fn shape(&self) -> [u64; 5] {
        let [ids, weights, times] =
            [Field::Ids, Field::Weights, Field::Times].map(|field| self.has(field).into());
        [self.types[0] as u64, self.types[1] as u64, ids, weights, times]
    }

    /// Checks all but the values.
    pub(super) fn check(&self, edge_type: usize, node_types: usize, device: &Device) -> Result<()> {
        let len = self.len();
        for (field, column) in self.columns() {
            let name = field.name();
            let found = column.len();
            ensure!(found == len, "edge type {edge_type} has {len} sources, but {found} {name}");
            ensure!(
                column.device().is_none_or(|own| own == device),
                "the {name} of edge type {edge_type} are on another device than the rank's"
            );
        }
        for node_type in self.types {
            ensure!(
                node_type < node_types,
                "edge type {edge_type} joins node type {node_type}, but the node types are 0..{node_types}"
            );
        }
        Ok(())
    }
}
