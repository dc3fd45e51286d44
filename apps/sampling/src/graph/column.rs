//! One number for each of a rank's edges, wherever the caller has them.

use std::ops::Range;
use std::sync::Arc;

use wakeline_core::{Buffer, Device, Result, View};
use wakeline_formats::{EdgeArray, Error as FileError};

/// What a column says of each edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Field {
    Sources,
    Targets,
    Ids,
    Weights,
    Times,
}

impl Field {
    pub(super) const ALL: [Self; 5] = [Self::Sources, Self::Targets, Self::Ids, Self::Weights, Self::Times];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Sources => "sources",
            Self::Targets => "targets",
            Self::Ids => "ids",
            Self::Weights => "weights",
            Self::Times => "times",
        }
    }
}

/// Ids, weights and times are all taken as their 64 bits.
#[derive(Clone, Debug)]
pub(super) enum Column {
    Host(HostColumn),
    Device(DeviceColumn),
}

/// A column that the host reads.
#[derive(Clone, Debug)]
pub(super) enum HostColumn {
    List(Arc<Vec<u64>>),
    /// A range of a file's edges.
    File(Arc<EdgeArray>, Range<u64>),
}

#[derive(Clone, Debug)]
pub(super) enum DeviceColumn {
    Integers(Arc<Buffer<i64>>),
    Floats(Arc<Buffer<f64>>),
}

impl Column {
    pub(super) fn list(words: Vec<u64>) -> Self {
        Self::Host(HostColumn::List(words.into()))
    }

    pub(super) fn integers(buffer: impl Into<Arc<Buffer<i64>>>) -> Self {
        Self::Device(DeviceColumn::Integers(buffer.into()))
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Host(HostColumn::List(words)) => words.len(),
            Self::Host(HostColumn::File(_, edges)) => (edges.end - edges.start) as usize,
            Self::Device(DeviceColumn::Integers(buffer)) => buffer.len(),
            Self::Device(DeviceColumn::Floats(buffer)) => buffer.len(),
        }
    }

    /// The device that it lies on, if any.
    pub(super) fn device(&self) -> Option<&Device> {
        match self {
            Self::Host(_) => None,
            Self::Device(DeviceColumn::Integers(buffer)) => Some(buffer.device()),
            Self::Device(DeviceColumn::Floats(buffer)) => Some(buffer.device()),
        }
    }

    /// One of its ids, as the caller wrote it.
    pub(super) fn id(&self, word: u64) -> i128 {
        match self {
            Self::Host(_) => word.into(),
            Self::Device(_) => (word as i64).into(),
        }
    }
}

impl HostColumn {
    /// Fills `out` from this rank's edge `first` on.
    pub(super) fn read(&self, field: Field, first: usize, out: &mut [u64]) -> Result<(), FileError> {
        let (file, first) = match self {
            Self::List(words) => {
                out.copy_from_slice(&words[first..][..out.len()]);
                return Ok(());
            }
            Self::File(file, edges) => (file, edges.start + first as u64),
        };
        match field {
            Field::Sources => file.read_sources(first, out),
            Field::Targets => file.read_targets(first, out),
            Field::Weights => file.read_weights(first, bytemuck::cast_slice_mut(out)),
            Field::Ids | Field::Times => unreachable!("an array of edges has neither ids nor times"),
        }
    }
}

impl DeviceColumn {
    pub(super) fn words(&self) -> Result<View<'_, u64>> {
        match self {
            Self::Integers(buffer) => View::from(&**buffer).cast(),
            Self::Floats(buffer) => View::from(&**buffer).cast(),
        }
    }
}
