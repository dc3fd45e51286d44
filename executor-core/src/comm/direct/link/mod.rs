//! Direct messages between the processes of a node.
//!
//! The receiver says where its buffer is, and the sender [writes](memory) there. So a sender needs nothing more from a peer that has answered, and
//! its buffer comes back as it does within a process. The job's own transport carries the [protocol]. On CUDA a sender maps the receiver's
//! allocation, and [keeps that mapping](mappings) for later messages.

mod mappings;
mod memory;
mod proof;
mod protocol;
mod tags;

use std::sync::Arc;

use super::EAGER_BYTES;
use crate::comm::Transport;
use crate::comm::channel::Piece;
use memory::NodeMemory;
use tags::Tags;

/// One rank's means to write into the buffers of its node's other processes. All ranks of a job have one, or none does.
pub(in crate::comm) struct Link {
    /// Carries all but the first step of a long message, for all of the job's communicators.
    side: Arc<dyn Transport>,
    tags: Tags,
    memory: NodeMemory,
    /// By rank: whether it and this rank have proved that they can write each other's memory.
    is_near: Vec<bool>,
}

impl Link {
    /// Whether one of the pieces would go straight into a buffer. A short one goes with its header, so that its send need not wait for a receive.
    pub(in crate::comm) fn carries_any(&self, pieces: &[Piece]) -> bool {
        let carries = |(peer, range): &Piece| self.is_near[*peer] && range.len() > EAGER_BYTES;
        pieces.iter().any(carries)
    }

    /// Closes this rank's mappings of its peers' memory, once it has ended.
    pub(in crate::comm) fn close(&self) {
        self.memory.close();
    }
}
