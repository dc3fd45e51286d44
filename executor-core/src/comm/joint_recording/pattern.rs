//! What a recorded call does, in a form from which a joint recording can plan it.

use std::sync::Arc;

use super::Allreduce;
use crate::comm::channel::{Channel, Piece};
use crate::order::{OwnedSpan, Span};

/// The communication of one call.
pub(in crate::comm) struct Pattern {
    pub(super) channel: Arc<Channel>,
    pub(super) id: CallId,
    pub(super) action: Action,
}

pub(super) enum Action {
    Messages { send: Option<Side>, receive: Option<Side>, gather: Option<Gather> },
    Allreduce { form: Allreduce, input: OwnedSpan, output: OwnedSpan },
}

/// A kind of call on one communicator, and how many had been made before the recording. Calls with the same id match in order, so a send is
/// never matched with a receive that would have got an earlier or a later message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::comm) enum CallId {
    /// It counts those with its peer, its tag and its direction.
    Message { tag: u32, number: u64 },
    /// It counts all collectives.
    Collective { name: &'static str, number: u64 },
}

/// A buffer, and the pieces of it that go to peers or come from them.
pub(super) type Side = (OwnedSpan, Vec<Piece>);

/// The rows that a send buffer has just been filled with.
#[derive(Clone)]
pub(in crate::comm) struct Gather {
    pub(in crate::comm) from: OwnedSpan,
    /// Their numbers, as `u32`.
    pub(in crate::comm) rows: OwnedSpan,
    pub(in crate::comm) row_bytes: usize,
}

impl Pattern {
    /// That of messages which send and receive these pieces.
    pub(in crate::comm) fn messages(
        channel: &Arc<Channel>,
        id: CallId,
        send: Option<(Span<'_>, &[Piece])>,
        receive: Option<(Span<'_>, &[Piece])>,
    ) -> Self {
        let owned = |(span, pieces): (Span<'_>, &[Piece])| (span.owned(), pieces.to_vec());
        let action = Action::Messages { send: send.map(owned), receive: receive.map(owned), gather: None };
        Self { channel: channel.clone(), id, action }
    }

    /// The same messages, whose send buffer holds `rows`.
    pub(in crate::comm) fn gathering(mut self, rows: Option<Gather>) -> Self {
        if let Action::Messages { gather, .. } = &mut self.action {
            *gather = rows;
        }
        self
    }

    pub(in crate::comm) fn allreduce(
        channel: &Arc<Channel>,
        id: CallId,
        form: Allreduce,
        input: Span<'_>,
        output: Span<'_>,
    ) -> Self {
        let action = Action::Allreduce { form, input: input.owned(), output: output.owned() };
        Self { channel: channel.clone(), id, action }
    }
}
