//! An event that the host completes.

use std::fmt;
use std::sync::Arc;

use crate::order::{Node, Stage, WorkKind};
use crate::{Completion, Error};

/// An event that completes when you say so. A queue that [follows](crate::Queue::follow) it is held until then,
/// on any backend, which lets a test fix an order without a clock.
///
/// Dropping it unopened fails the event with [`Error::GateDropped`], and releases what it held.
///
/// ```
/// # fn main() -> wakeline_core::Result<()> {
/// let device = wakeline_reference::open()?;
/// let (queue, gate) = (device.queue()?, wakeline_core::Gate::new());
/// queue.follow(&gate.event())?;
/// let zeros = queue.download(&device.alloc::<u8>(2)?)?;
/// assert!(zeros.status().is_pending());
/// gate.open();
/// assert_eq!(*zeros.wait()?, [0, 0]);
/// # Ok(()) }
/// ```
pub struct Gate(Arc<Node>);

impl Gate {
    /// A closed gate.
    pub fn new() -> Self {
        Self(Node::external(WorkKind::Gate))
    }

    /// The event that resolves when the gate opens.
    pub fn event(&self) -> Completion {
        Completion::one(self.0.clone())
    }

    /// Opens the gate.
    pub fn open(self) {
        self.0.finish(Ok(()));
    }
}

impl Default for Gate {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        if !self.0.has_reached(Stage::Done) {
            self.0.finish(Err(Error::GateDropped));
        }
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Gate")
    }
}
