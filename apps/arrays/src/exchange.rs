//! The one way in which data goes from shard to shard.
//!
//! In round `r`, shard `s` gives to shard `s + r`, piece by piece. Every rank submits in that order, and sends a piece before it
//! receives one, so whatever waits, waits for something earlier.

use std::collections::VecDeque;
use std::ops::Range;

use wakeline_core::{Result, View};

use crate::Devices;
use crate::storage::{Data, MAX_SLOT_BYTES, Reader, Tile, Writer, slot_bytes};

const READ_SLOTS: usize = 2;
/// Each message has pinned staging, so no more than this is left unfinished.
const MAX_BYTES_IN_FLIGHT: usize = 4 * MAX_SLOT_BYTES;

/// For a giver and a taker: the tile of the one's data, and that of the other's, of the same shape. All ranks agree on it.
pub(crate) type Route<'a> = &'a (dyn Fn(usize, usize) -> Option<[Tile; 2]> + Sync);

/// One piece on its way from a tile of one shard to a tile of another, of which this process has at least one.
struct Transfer {
    giver: usize,
    taker: usize,
    source: Tile,
    target: Tile,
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
    pub(crate) async fn exchange_into(
        &self,
        from: &[Data],
        mut to: Vec<Writer<'_>>,
        route: Route<'_>,
    ) -> Result<Vec<Data>> {
        self.finish_check().await?;
        let transfers = self.plan(route);
        let mut readers = self.readers(from, &transfers)?;
        let mut messages = VecDeque::new();
        let mut bytes_in_flight = 0;
        for Transfer { giver, taker, source, target } in transfers {
            let message = match self.position(giver) {
                Some(own) => {
                    let chunk = readers[own].next(&from[own], source).await?;
                    let piece = readers[own].pack(&chunk)?;
                    if let Some(taker) = self.position(taker) {
                        self.copy_piece(own, piece, taker, &mut to[taker], target)?;
                        continue;
                    }
                    self.comm().expect("another rank has the taker").send(taker, 0, piece)?
                }
                None => {
                    self.own()[0].received.add(target.bytes());
                    let message = self.comm().expect("another rank has the giver").receive(
                        giver,
                        0,
                        to[0].target(target)?,
                    )?;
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
        }
        futures::future::try_join_all(to.into_iter().map(Writer::finish)).await
    }

    /// The transfers that this process takes part in, in the order of submission.
    fn plan(&self, route: Route<'_>) -> Vec<Transfer> {
        let shards = self.shards();
        let max_bytes = self.piece_bytes();
        let mut transfers = Vec::new();
        for round in 0..shards {
            let incoming = (self.first() + shards - round) % shards;
            let own = self.first()..self.first() + self.own().len();
            let givers = own.chain(self.position(incoming).is_none().then_some(incoming));
            let mut pieces = Vec::new();
            for giver in givers {
                let taker = (giver + round) % shards;
                let Some([source, target]) = route(giver, taker) else { continue };
                let tiles = source.pieces(max_bytes).zip(target.pieces(max_bytes));
                pieces.extend(
                    tiles.map(|(source, target)| Transfer { giver, taker, source, target }).enumerate(),
                );
            }
            // The givers take turns, a piece each.
            pieces.sort_by_key(|(turn, _)| *turn);
            transfers.extend(pieces.into_iter().map(|(_, transfer)| transfer));
        }
        transfers
    }

    /// A shard's position among those of this process, if it is one of them.
    fn position(&self, shard: usize) -> Option<usize> {
        shard.checked_sub(self.first()).filter(|&position| position < self.own().len())
    }

    /// For each shard of this process, a reader of the tiles that it gives.
    fn readers(&self, from: &[Data], transfers: &[Transfer]) -> Result<Vec<Reader<'_>>> {
        let mut readers = Vec::new();
        for (giver, (shard, data)) in (self.first()..).zip(self.own().iter().zip(from)) {
            let given = transfers.iter().filter(|transfer| transfer.giver == giver);
            let tiles: Vec<_> = given.map(|transfer| (data, transfer.source)).collect();
            readers.push(Reader::new(shard, READ_SLOTS, &tiles)?);
        }
        Ok(readers)
    }

    /// Copies a piece between two shards of this process, which are given by their positions.
    fn copy_piece(
        &self,
        giver: usize,
        piece: View<'_, u8>,
        taker: usize,
        writer: &mut Writer<'_>,
        target: Tile,
    ) -> Result<()> {
        let [giving, taking] = [giver, taker].map(|position| &self.own()[position]);
        taking.queue.copy_peer(piece, writer.target(target)?)?;
        if giver != taker {
            taking.received.add(piece.len());
            // The giver's pool cannot wait for another device, so its step must.
            if giving.budget.working_bytes().is_some() {
                giving.outbound.follow(&piece.idle())?;
            }
        }
        writer.commit(target)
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
