//! Buffers that every rank of a node has mapped, so that a call on them needs no staging.
//!
//! One *region* is a buffer on each rank, made together. A rank's buffer keeps its mappings of all the others. So if all ranks
//! call with the same regions, each can reach every buffer of the call.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;
use smallvec::SmallVec;
use wakeline_core::comm::{Communicator, Topology, Window};
use wakeline_core::{Buffer, Element, RawBuffer, Result};

use crate::data::{Origins, origins};
use crate::plan::Plan;

/// What a rank tells the others of its buffers in a call.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Place {
    pub(crate) origins: Origins,
    /// The numbers of their regions, or 0.
    regions: [usize; 2],
}

impl Place {
    pub(crate) fn private(origins: Origins) -> Self {
        Self { origins, regions: [0; 2] }
    }

    pub(crate) fn is_mapped(&self) -> bool {
        !self.regions.contains(&0)
    }
}

struct Region {
    number: usize,
    window: Weak<Window>,
    own: Range<usize>,
    /// By position: what turns that rank's own address in its buffer into this rank's.
    shifts: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct Regions {
    /// The regions that may be alive, and how many there have been.
    all: Mutex<(Vec<Region>, usize)>,
    /// A count for the program. It orders nothing.
    pub(crate) staged: AtomicU64,
}

impl Regions {
    /// This rank's buffer in a new region. It is a collective over all nodes.
    pub(crate) async fn alloc<T: Element>(
        &self,
        comm: &Communicator,
        topology: &Topology,
        len: usize,
    ) -> Result<Buffer<T>> {
        let ranks = topology.ranks_on(topology.node_of(comm.rank()));
        let longest = comm.allgather_value(len).await?.into_iter().fold(0, usize::max);
        // One more, so that even an empty view at the end is within it.
        let bytes = longest.saturating_mul(size_of::<T>()).saturating_add(1);
        let window = Arc::new(Window::new(comm, topology, bytes).await?);
        let start = window.addresses()[ranks.partition_point(|&other| other < comm.rank())];
        let starts = comm.allgather_value(start).await?;
        let shifts = ranks
            .iter()
            .zip(window.addresses())
            .map(|(&rank, here)| here.wrapping_sub(starts[rank]))
            .collect();

        let (regions, made) = &mut *self.all.lock();
        *made += 1;
        regions.retain(|region| region.window.strong_count() > 0);
        regions.push(Region {
            number: *made,
            window: Arc::downgrade(&window),
            own: start..start + bytes,
            shifts,
        });
        // SAFETY: it is the window's only buffer, and other ranks use it only within a call on it.
        unsafe { window.buffer(&comm.device().queue()?, len) }
    }

    /// `buffers` are as for [`origins`].
    pub(crate) fn place(&self, plan: &Plan, rank: usize, buffers: &[RawBuffer]) -> Place {
        let regions = &self.all.lock().0;
        let number_of = |buffer: &RawBuffer| {
            let holds_it =
                |region: &&Region| region.own.contains(&buffer.address) && region.window.strong_count() > 0;
            regions.iter().find(holds_it).map_or(0, |region| region.number)
        };
        Place {
            origins: origins(plan, rank, buffers),
            regions: [&buffers[0], &buffers[buffers.len() - 1]].map(number_of),
        }
    }

    /// Where this rank finds the buffers of each of `places`, one for every rank of the node. Whether it can is the same on all.
    pub(crate) fn reach(
        &self,
        places: impl Iterator<Item = Place> + Clone,
    ) -> Option<SmallVec<[Origins; 16]>> {
        let numbers = places.clone().next().filter(Place::is_mapped)?.regions;
        places.clone().all(|place| place.regions == numbers).then(|| {
            let regions = &self.all.lock().0;
            let [input, output] = numbers.map(|number| {
                &regions.iter().find(|region| region.number == number).expect("the call keeps it").shifts
            });
            let shifted = |(position, Place { origins: [from, to], .. }): (usize, Place)| {
                [from.wrapping_add(input[position]), to.wrapping_add(output[position])]
            };
            places.enumerate().map(shifted).collect()
        })
    }
}
