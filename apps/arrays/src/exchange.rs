//! The one way in which data goes from shard to shard.
//!
//! In round `r`, shard `s` gives to shard `s + r`, piece by piece. Every rank submits in that order, and sends a piece before it
//! receives one, so whatever waits, waits for something earlier.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use futures::FutureExt;
use futures::future::BoxFuture;
use wakeline_core::{Completion, Result, View};

use crate::Devices;
use crate::storage::{Data, MAX_SLOT_BYTES, Reader, Tile, Writer, slot_bytes};

const READ_SLOTS: usize = 2;
/// Each message has pinned staging, so no more than this is left unfinished.
const MAX_BYTES_IN_FLIGHT: usize = 4 * MAX_SLOT_BYTES;

/// For a giver and a taker: the tile of the one's data, and that of the other's, of the same shape. All ranks agree on it.
pub(crate) type Route<'a> = &'a (dyn Fn(usize, usize) -> Option<[Tile; 2]> + Sync);

/// A tile of one shard on its way to a tile of the same shape on another. This process has at least one of the two.
#[derive(Clone, Copy)]
pub(crate) struct Parcel<'a> {
    pub(crate) giver: usize,
    pub(crate) taker: usize,
    /// What `source` is a tile of, if this process has the giver.
    pub(crate) data: Option<&'a Data>,
    pub(crate) source: Tile,
    pub(crate) target: Tile,
}

/// The taker's queue that copies within a process run on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Copies {
    /// That of its kernels.
    InLine,
    /// Another, so that kernels which do not read them overlap them.
    Beside,
}

impl Devices {
    /// The most that goes in one piece.
    pub(crate) fn piece_bytes(&self) -> usize {
        // One more slot packs, and as many again allow for those that are outgrown.
        self.working_bytes()
            .map_or(usize::MAX, |bytes| slot_bytes(bytes, 2 * (READ_SLOTS + Writer::SLOTS + 1)))
            .min(MAX_SLOT_BYTES)
    }

    /// New data of `bytes(shard)` bytes, which the routes to each shard fill.
    pub(crate) async fn exchange(
        &self,
        from: &[Data],
        bytes: impl Fn(usize) -> usize,
        route: Route<'_>,
    ) -> Result<Vec<Data>> {
        let writers = self.on_each(|own| Writer::new(&self.own()[own], bytes(self.first() + own))).await?;
        self.exchange_into(from, writers, route).await
    }

    /// Fills `to` along the routes from this process's shards of `from`.
    pub(crate) fn exchange_into<'f>(
        &'f self,
        from: &'f [Data],
        to: Vec<Writer<'f>>,
        route: Route<'f>,
    ) -> BoxFuture<'f, Result<Vec<Data>>> {
        async move {
            let own = self.first()..self.first() + self.own().len();
            let mut parcels = Vec::new();
            for giver in 0..self.shards() {
                let data = self.position(giver).map(|own| &from[own]);
                for taker in if data.is_some() { 0..self.shards() } else { own.clone() } {
                    parcels.extend(route(giver, taker).map(|[source, target]| Parcel {
                        giver,
                        taker,
                        data,
                        source,
                        target,
                    }));
                }
            }
            Ok(self.deliver(&parcels, to, Copies::InLine).await?.0)
        }
        .boxed()
    }

    /// Fills `to`, which has a writer for each of this process's shards, with the parcels. The ranks agree on the order of those between any two shards. For copies that run
    /// [beside](Copies::Beside), it also gives events for when they no longer use their tiles.
    pub(crate) async fn deliver(
        &self,
        parcels: &[Parcel<'_>],
        mut to: Vec<Writer<'_>>,
        copies: Copies,
    ) -> Result<(Vec<Data>, Vec<Completion>)> {
        self.finish_check().await?;
        let pieces = self.plan(parcels);
        let mut readers = self.readers(&pieces)?;
        let mut messages = VecDeque::new();
        let mut bytes_in_flight = 0;
        let mut events = Vec::new();
        for parcel in pieces {
            let Parcel { giver, taker, source, target, .. } = parcel;
            let message = match self.position(giver).zip(parcel.data) {
                Some((own, data)) => {
                    let chunk = readers[own].next(data, source).await?;
                    let piece = readers[own].pack(&chunk)?;
                    if let Some(writer) = self.position(taker) {
                        let copy = self.copy_piece(parcel, piece, &mut to[writer], copies)?;
                        events.extend((copies == Copies::Beside).then(|| copy.and(piece.idle())));
                        continue;
                    }
                    self.comm().expect("another rank has the taker").send(taker, 0, piece)?
                }
                None => {
                    self.own()[0].received.add(target.bytes());
                    let comm = self.comm().expect("another rank has the giver");
                    let message = comm.receive(giver, 0, to[0].target(target)?)?;
                    to[0].commit(target)?;
                    message
                }
            };
            messages.push_back((message, target.bytes()));
            bytes_in_flight += target.bytes();
            while bytes_in_flight > MAX_BYTES_IN_FLIGHT.min(8 * self.piece_bytes()) {
                let (oldest, bytes) = messages.pop_front().expect("they add up to it");
                oldest.await?;
                bytes_in_flight -= bytes;
            }
        }
        // So that `finish` covers the messages.
        for (message, _) in messages {
            self.own()[0].outbound.follow(&message.event())?;
            events.extend((copies == Copies::Beside).then(|| message.event()));
        }
        let parts = futures::future::try_join_all(to.into_iter().map(Writer::finish)).await?;
        Ok((parts, events))
    }

    /// Cuts the parcels into pieces, in the order of submission. Within a round, the givers take turns, a piece each.
    fn plan<'a>(&self, parcels: &[Parcel<'a>]) -> Vec<Parcel<'a>> {
        let max_bytes = self.piece_bytes();
        let mut turns = HashMap::new();
        let mut pieces = Vec::new();
        for &parcel in parcels {
            let round = (parcel.taker + self.shards() - parcel.giver) % self.shards();
            let turn = turns.entry((parcel.giver, parcel.taker)).or_insert(0usize);
            for (source, target) in parcel.source.pieces(max_bytes).zip(parcel.target.pieces(max_bytes)) {
                pieces.push(((round, *turn, parcel.data.is_none()), Parcel { source, target, ..parcel }));
                *turn += 1;
            }
        }
        pieces.sort_by_key(|(order, _)| *order);
        pieces.into_iter().map(|(_, piece)| piece).collect()
    }

    /// For each shard of this process, a reader of the tiles that it gives.
    fn readers(&self, pieces: &[Parcel<'_>]) -> Result<Vec<Reader<'_>>> {
        let mut readers = Vec::new();
        for (giver, shard) in (self.first()..).zip(self.own()) {
            let given = pieces.iter().filter(|piece| piece.giver == giver);
            let tiles: Vec<_> = given.filter_map(|piece| Some((piece.data?, piece.source))).collect();
            readers.push(Reader::new(shard, READ_SLOTS, &tiles)?);
        }
        Ok(readers)
    }

    /// Copies a piece between two shards of this process.
    fn copy_piece(
        &self,
        parcel: Parcel<'_>,
        piece: View<'_, u8>,
        writer: &mut Writer<'_>,
        copies: Copies,
    ) -> Result<Completion> {
        let [giving, taking] = [parcel.giver, parcel.taker].map(|shard| &self.own()[shard - self.first()]);
        let queue = if copies == Copies::Beside { &taking.halos } else { &*taking.queue };
        let copy = queue.copy_peer(piece, writer.target(parcel.target)?)?;
        if parcel.giver != parcel.taker {
            taking.received.add(piece.len());
            // The giver's pool cannot wait for another device, so its step must.
            if giving.budget.working_bytes().is_some() {
                giving.outbound.follow(&piece.idle())?;
            }
        }
        writer.commit(parcel.target)?;
        Ok(copy)
    }
}

/// The route between shards that have, and that want, ranges of the same elements of `size` bytes.
pub(crate) fn overlap(has: Range<usize>, wants: Range<usize>, size: usize) -> Option<[Tile; 2]> {
    let both = has.start.max(wants.start)..has.end.min(wants.end);
    (!both.is_empty()).then(|| {
        [has.start, wants.start]
            .map(|start| Tile::run((both.start - start) * size..(both.end - start) * size))
    })
}
