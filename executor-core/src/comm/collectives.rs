//! Operations in which every rank takes part, built from direct messages.
//!
//! Each checks its arguments and allocates before it takes a tag, so a refused call leaves the ranks in step.

use std::any::type_name;
use std::sync::Arc;

use super::Communicator;
use super::channel::{Piece, consecutive};
use super::joint_recording::Pattern;
use super::post::{Direction, Post};
use crate::backend::Access;
use crate::error::ensure;
use crate::order::Span;
use crate::{Element, Request, Result, View, ViewMut};

impl Communicator {
    /// Resolves once every rank has submitted it. It does not wait for any other work.
    pub fn barrier(&self) -> Result<Request> {
        let pattern = || Pattern::messages(&self.channel, self.channel.collective_id("barrier"), None, None);
        self.step([], pattern, |comm, []| comm.barrier_for("barrier"))
    }

    pub(super) fn barrier_for(&self, name: &'static str) -> Result<Request> {
        let channel = &self.channel;
        let rank = self.rank();
        let size = self.size();
        channel.check(&[])?;
        let outgoing = channel.staging(0)?;
        let incoming = channel.staging(0)?;
        // Dissemination: in each round, tell a rank twice as far away all that has been heard so far.
        let mut posts = Vec::new();
        let mut heard = None;
        for distance in (0..usize::BITS).map(|round| 1 << round).take_while(|&distance| distance < size) {
            let tag = channel.collective_tag(name, format_args!(""));
            let post = |direction, memory, peer| {
                let pieces = [(peer % size, 0..0)];
                let mut post = Post::new(direction, memory, tag, &pieces);
                post.inputs = Option::as_slice(&heard);
                channel.post(post)
            };
            posts.push(post(Direction::Send, outgoing.span(), rank + distance)?);
            heard = Some(post(Direction::Receive, incoming.span(), rank + size - distance)?);
        }
        Ok(Request::of(heard.into_iter().chain(posts)))
    }

    /// Copies the root's `data` into every other rank's.
    pub fn broadcast<'a, T: Element>(&self, root: usize, data: impl Into<ViewMut<'a, T>>) -> Result<Request> {
        self.broadcast_step(root, data.into().0.span, type_name::<T>())
    }

    fn broadcast_step(&self, root: usize, data: Span<'_>, element: &'static str) -> Result<Request> {
        self.channel.check_peer(root)?;
        let access = if self.rank() == root { Access::Read } else { Access::Overwrite };
        let pattern = || {
            let pieces = self.broadcast_pieces(root, data);
            let side = Some((data, &pieces[..]));
            let (send, receive) = if self.rank() == root { (side, None) } else { (None, side) };
            Pattern::messages(&self.channel, self.channel.collective_id("broadcast"), send, receive)
        };
        self.step([(data, access)], pattern, move |comm, [data]| comm.broadcast_span(root, data, element))
    }

    /// What the root sends, or what another rank receives.
    fn broadcast_pieces(&self, root: usize, data: Span<'_>) -> Vec<Piece> {
        let peers = (0..self.size()).filter(|&peer| (peer == root) != (self.rank() == root));
        peers.map(|peer| (peer, 0..data.bytes)).collect()
    }

    fn broadcast_span(&self, root: usize, data: Span<'_>, element: &str) -> Result<Request> {
        let channel = &self.channel;
        channel.check(&[data])?;
        let direction = if self.rank() == root { Direction::Send } else { Direction::Receive };
        let pieces = self.broadcast_pieces(root, data);
        let staging = channel.staging_for(direction, data, &pieces)?;
        let tag = channel.collective_tag("broadcast", format_args!(" of {element} from rank {root}"));
        if self.rank() == root {
            channel.send(data, staging, tag, &pieces)
        } else {
            Ok(Request::of([channel.receive(data, staging, tag, &pieces)?]))
        }
    }

    /// Gives every rank each rank's `part`, in order of rank. The parts have one length.
    pub fn allgather<'a, T: Element>(
        &self,
        part: impl Into<View<'a, T>>,
        all: impl Into<ViewMut<'a, T>>,
    ) -> Result<Request> {
        let part = part.into();
        let all = all.into().0;
        let size = self.size();
        ensure!(
            part.len().checked_mul(size) == Some(all.len()),
            "{size} parts of {} elements do not fill a buffer of {}",
            part.len(),
            all.len()
        );
        let to: Vec<_> = (0..size).map(|peer| (peer, 0..part.span.bytes)).collect();
        self.swap(
            "allgather",
            type_name::<T>(),
            part.span,
            to,
            all.span,
            consecutive((0..size).map(|peer| (peer, part.span.bytes))),
        )
    }

    /// Sends the next `send_counts[r]` elements of `send` to each rank `r` in turn, and fills `receive` likewise.
    ///
    /// Every pair of ranks talks, even with a count of 0, so counts that disagree are always an error. For a
    /// sparse pattern that repeats, use an [`Exchange`](super::Exchange).
    pub fn all_to_all_v<'a, T: Element>(
        &self,
        send: impl Into<View<'a, T>>,
        send_counts: &[usize],
        receive: impl Into<ViewMut<'a, T>>,
        receive_counts: &[usize],
    ) -> Result<Request> {
        let send = send.into();
        let receive = receive.into().0;
        let to = self.pieces_of(send_counts, send.len(), size_of::<T>())?;
        let from = self.pieces_of(receive_counts, receive.len(), size_of::<T>())?;
        self.swap("all-to-all-v", type_name::<T>(), send.span, to, receive.span, from)
    }

    /// Divides a buffer of `len` elements of this size among the ranks.
    fn pieces_of(&self, counts: &[usize], len: usize, size: usize) -> Result<Vec<Piece>> {
        ensure!(counts.len() == self.size(), "{} counts were given for {} ranks", counts.len(), self.size());
        let total = counts.iter().try_fold(0usize, |total, &count| total.checked_add(count));
        ensure!(total == Some(len), "the counts {counts:?} do not add up to a buffer of {len} elements");
        Ok(consecutive(counts.iter().map(|count| count * size).enumerate()))
    }

    /// `element` is the name of the elements' type.
    fn swap(
        &self,
        name: &'static str,
        element: &'static str,
        send: Span<'_>,
        to: Vec<Piece>,
        receive: Span<'_>,
        from: Vec<Piece>,
    ) -> Result<Request> {
        let pieces = Arc::new([to, from]);
        let recorded = pieces.clone();
        let pattern = || {
            let [to, from] = &*recorded;
            Pattern::messages(
                &self.channel,
                self.channel.collective_id(name),
                Some((send, to)),
                Some((receive, from)),
            )
        };
        self.step(
            [(send, Access::Read), (receive, Access::Overwrite)],
            pattern,
            move |Self { channel }, [send, receive]| {
                let [to, from] = &*pieces;
                channel.check(&[send, receive])?;
                let outgoing = channel.staging_for(Direction::Send, send, to)?;
                let incoming = channel.staging_for(Direction::Receive, receive, from)?;
                let tag = channel.collective_tag(name, format_args!(" of {element}"));
                let sent = channel.send(send, outgoing, tag, to)?;
                Ok(Request::of([channel.receive(receive, incoming, tag, from)?]).and(sent))
            },
        )
    }
}
