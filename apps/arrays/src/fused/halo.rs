//! Brings each shard the elements that its pieces read of other shards' rows, and no others.

use std::ops::Range;

use wakeline_core::{Completion, Result};

use super::pass::Pass;
use super::piece::{Input, Piece, Source, runs_of};
use crate::array::Shape;
use crate::exchange::{Copies, Parcel};
use crate::storage::{Data, Tile, Writer};
use crate::walk::Walk;
use crate::{Array, Devices};

/// The widest load of a kernel, in bytes.
const ALIGNMENT: usize = 16;

/// A walk through another shard's part of an array.
pub(super) struct Need<'a> {
    pub(super) array: &'a Array,
    pub(super) giver: usize,
    pub(super) walk: Walk,
    pub(super) lens: Shape,
}

/// Some needs, each with its number among those of its shard.
type Numbered<'a> = Vec<(usize, &'a Need<'a>)>;

/// Elements that go from one shard to another together.
struct Shipment<'a> {
    taker: usize,
    /// Those that it meets, which have one array and one giver.
    needs: Numbered<'a>,
    /// A run of the giver's part, which is sent as it lies. Without one, the elements of the only need are packed first.
    span: Option<Range<usize>>,
}

impl Shipment<'_> {
    fn first(&self) -> &Need<'_> {
        self.needs[0].1
    }

    /// Its bytes in the data that the giver sends.
    fn source(&self) -> Tile {
        let Need { array, walk, lens, .. } = self.first();
        let elements = self.span.clone().unwrap_or(0..walk.count(lens));
        Tile::run(elements.start * array.dtype().size()..elements.end * array.dtype().size())
    }

    /// The data that it is sent from, if this process has the giver.
    async fn prepare(&self, devices: &Devices) -> Result<Option<Data>> {
        let Need { array, giver, walk, lens } = self.first();
        let Some(own) = devices.position(*giver) else { return Ok(None) };
        let part = &array.0.parts[own];
        if self.span.is_some() {
            return Ok(Some(part.clone()));
        }
        let shape = walk.distinct(lens);
        let pieces = [Piece::copying(part, array.dtype(), walk.clone(), runs_of(&shape))];
        Ok(Some(Pass::map(&pieces, &shape, array.dtype()).run(&devices.own()[own]).await?))
    }

    /// The way of a need through the data that has arrived.
    fn walk_of(&self, need: &Need<'_>) -> Walk {
        let Some(span) = &self.span else {
            let mut packed = Walk::packed(&need.walk.distinct(&need.lens));
            for (stride, _) in packed.strides.iter_mut().zip(&need.walk.strides).filter(|(_, own)| **own == 0)
            {
                *stride = 0;
            }
            return packed;
        };
        Walk { offset: need.walk.offset - span.start, strides: need.walk.strides.clone() }
    }
}

/// Needs whose spans touch go as one run, unless its gaps would add more than an eighth. The order is the same on all ranks.
fn shipments_to<'a>(taker: usize, needs: &'a [Need<'a>]) -> Vec<Shipment<'a>> {
    let mut arrays: Vec<&Array> = Vec::new();
    for need in needs {
        if !arrays.iter().any(|known| known.is(need.array)) {
            arrays.push(need.array);
        }
    }
    let origin = |need: &Need<'_>| (need.giver, arrays.iter().position(|known| known.is(need.array)));
    let mut sorted: Vec<_> = needs.iter().enumerate().collect();
    sorted.sort_by_cached_key(|(_, need)| (origin(need), need.walk.span(&need.lens).start));
    let mut runs: Vec<(Range<usize>, Numbered<'_>)> = Vec::new();
    for (number, need) in sorted {
        let own = need.walk.span(&need.lens);
        match runs.last_mut() {
            Some((span, members)) if origin(members[0].1) == origin(need) && own.start <= span.end => {
                span.end = span.end.max(own.end);
                members.push((number, need));
            }
            _ => runs.push((own, vec![(number, need)])),
        }
    }
    let mut shipments = Vec::new();
    for (span, needs) in runs {
        let count: usize = needs.iter().map(|(_, need)| need.walk.count(&need.lens)).sum();
        if span.len() <= count + count / 8 {
            shipments.push(Shipment { taker, needs, span: Some(span) });
        } else {
            shipments.extend(needs.into_iter().map(|need| Shipment { taker, needs: vec![need], span: None }));
        }
    }
    shipments
}

/// What has been sent for.
#[derive(Default)]
pub(super) struct Halos {
    /// For each of this process's shards, an input for each of its needs.
    pub(super) inputs: Vec<Vec<Input>>,
    pub(super) in_flight: InFlight,
}

/// Copies and messages that may not have ended, with memory that they use.
#[derive(Default)]
pub(super) struct InFlight {
    events: Vec<Completion>,
    _memory: Vec<Data>,
}

impl InFlight {
    /// Waits for them, once the kernels have been submitted, so a loop runs one step ahead of the device. What a step drops after
    /// this is used only by the shard's own queue, and the pool can hand it out again at once.
    pub(super) async fn pace(self, devices: &Devices) -> Result<()> {
        if !self.events.is_empty() && !devices.is_recording() {
            futures::future::try_join_all(self.events).await?;
        }
        Ok(())
    }
}

/// Starts to meet the `needs` of every shard, beside the shards' kernels.
pub(super) async fn fetch(devices: &Devices, needs: &[Vec<Need<'_>>]) -> Result<Halos> {
    let is_own = |shard| devices.position(shard).is_some();
    let all = needs.iter().enumerate().flat_map(|(taker, needs)| shipments_to(taker, needs));
    let mut shipments: Vec<_> = all.collect();
    shipments.retain(|shipment| is_own(shipment.taker) || is_own(shipment.first().giver));

    let mut sent = Vec::new();
    for shipment in &shipments {
        sent.push(shipment.prepare(devices).await?);
    }
    // A shard's shipments lie one after another in one inbox.
    let mut inbox_bytes = vec![0usize; devices.own().len()];
    let mut parcels = Vec::new();
    for (shipment, data) in shipments.iter().zip(&sent) {
        let source = shipment.source();
        let mut target = source.packed();
        if let Some(own) = devices.position(shipment.taker) {
            target.start = inbox_bytes[own].next_multiple_of(ALIGNMENT);
            inbox_bytes[own] = target.span().end;
        }
        parcels.push(Parcel {
            giver: shipment.first().giver,
            taker: shipment.taker,
            data: data.as_ref(),
            source,
            target,
        });
    }
    let writers = devices.on_each(|own| Writer::new(&devices.own()[own], inbox_bytes[own])).await?;
    let (inboxes, events) = devices.deliver(&parcels, writers, Copies::Beside).await?;

    let mut numbered: Vec<Vec<_>> = inboxes.iter().map(|_| Vec::new()).collect();
    for (shipment, parcel) in shipments.iter().zip(&parcels) {
        let Some(own) = devices.position(shipment.taker) else { continue };
        for &(number, need) in &shipment.needs {
            let source = Source::Data(inboxes[own].skip(parcel.target.start));
            numbered[own].push((number, Input { source, walk: shipment.walk_of(need) }));
        }
    }
    let in_order = |mut inputs: Vec<(usize, Input)>| {
        inputs.sort_by_key(|(number, _)| *number);
        inputs.into_iter().map(|(_, input)| input).collect()
    };
    // A hold on the array's own memory would keep it from being written in place.
    let packed = shipments.iter().zip(sent).filter(|(shipment, _)| shipment.span.is_none());
    let in_flight =
        InFlight { events, _memory: packed.filter_map(|(_, data)| data).chain(inboxes).collect() };
    Ok(Halos { inputs: numbered.into_iter().map(in_order).collect(), in_flight })
}
