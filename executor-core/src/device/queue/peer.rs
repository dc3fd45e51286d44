//! Copies from one device to another.
//!
//! A buffer is tracked only by its own device. So that device *lends* it: a stand-in reader there follows its writer,
//! lets the copy here start, and ends when the copy has.

use std::sync::Arc;

use futures::channel::oneshot;

use super::Queue;
use super::copies::check_lengths;
use crate::backend::{Access, Space};
use crate::error::ensure;
use crate::host::Placement;
use crate::order::{Held, Lane, LaneRole, Mark, Node, Operation, Span, Stage, Storage, WorkKind};
use crate::{Completion, Element, Result, View, ViewMut};

impl Queue {
    /// Copies a buffer of any device, of any backend, into one of this queue's device.
    ///
    /// The copy is direct between CUDA devices, between devices of one OpenCL context, and between reference devices.
    /// Otherwise, or without [peer access](crate::Device::set_peer_access), it goes through pinned memory, and counts as a download there and an upload here.
    pub fn copy_peer<'a, T: Element>(
        &self,
        from: impl Into<View<'a, T>>,
        to: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        let from = from.into();
        let to = to.into();
        let own = self.runtime();
        let source = &from.span.allocation().runtime;
        if Arc::ptr_eq(own, source) {
            return self.copy(from, to);
        }
        check_lengths(from.len(), to.len())?;
        let from = from.span;
        let to = to.0.span;
        to.check_device(own)?;
        ensure!(!to.is_on_host(), "a copy from another device must end on this one, not in a host buffer");
        [own, source].iter().try_for_each(|runtime| {
            runtime.check().and_then(|()| runtime.check_unobserved("a copy between devices"))
        })?;
        let is_allowed = own.allows_peer_access() && source.allows_peer_access();
        if from.is_on_host() || is_allowed && own.executor.reaches(&*source.executor) {
            return self.copy_lent(from, to);
        }
        let staging = Storage::new(source, Space::Pinned, from.bytes)?;
        Lane::new(source, LaneRole::Serial, "peer copy")?.copy(from, staging.span())?;
        self.copy_lent(staging.span(), to)
    }

    fn copy_lent(&self, from: Span<'_>, to: Span<'_>) -> Result<Completion> {
        let source = &from.allocation().runtime;
        let Held { node: loan, after, .. } =
            source.submit_to_host(&[(from, Access::Read)], &[], &|| "a copy to another device".into())?;
        let written = Node::external(WorkKind::Other);
        source.describe(&written, &after, || "the source of a copy between devices".into());

        let (tell, told) = oneshot::channel::<Arc<Node>>();
        let inputs = [written.clone()];
        source.spawn(Placement::Inline, async move {
            written.finish_like(&after.done().await);
            if let Ok(copy) = told.await {
                copy.reached(Stage::Done).await;
            }
            loan.finish(Ok(()));
        });
        let copy = Operation::copy(from.place(), to.place(), to.bytes);
        let copy = self.lane.submit(&[(to, Access::Overwrite)], &inputs, Mark::AtOnce, &copy)?;
        self.runtime().counts.bytes_from_peers.add(to.bytes);
        // The task keeps the receiver until it has heard.
        let _ = tell.send(copy.clone());
        Ok(Completion::one(copy))
    }
}
