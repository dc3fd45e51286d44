//! The flags with which ranks in different contexts order their kernels.
//!
//! A rank's window starts with a [`Header`], which has a flag for each peer. A rank's *signals* in a replay are numbered from 1, and one raises a
//! flag to that number plus the replay's base. Every replay advances the base, so flags only rise, and are never cleared.

use std::mem::offset_of;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use crate::backend::Words;
use crate::comm::Window;
use crate::comm::joint_recording::kernels::{Kernels, MAX_RANKS, table_of};
use crate::order::Operation;
use crate::{Grid, HostArgs, Kernel, Result};

/// By how much a replay advances the base. It has fewer signals than that.
pub(super) const STRIDE: u64 = 1 << 24;

#[repr(C)]
pub(super) struct Header {
    base: u64,
    /// 0, or the word for the [alarm](Window::alarm) of a rank that has given up on a peer.
    failure: u64,
    flags: [u64; MAX_RANKS],
    /// The `failure` of each rank on another node, as of its last replay.
    reports: [u64; MAX_RANKS],
}

pub(super) const FAILURE: usize = offset_of!(Header, failure);

pub(super) fn report_of(rank: usize) -> usize {
    offset_of!(Header, reports) + rank * size_of::<u64>()
}

/// A signal that has groups on a fabric is two kernels, with the groups between them.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Whole,
    BeforeGroups,
    AfterGroups,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Signal {
    /// 0 for a rank on another node.
    headers: [u64; MAX_RANKS],
    /// For each peer, the number of its signal to wait for, or 0.
    awaited: [u32; MAX_RANKS],
    /// A bit for each peer whose flag is raised.
    raised: u64,
    alarm: u64,
    /// The [watchdog](super::watchdog)'s word.
    progress: u64,
    patience_ns: u64,
    number: u32,
    part: u16,
    rank: u8,
    ranks: u8,
}

pub(in crate::comm::joint_recording) fn flag_kernel() -> Kernel {
    Kernel::new("signal_and_wait", include_str!("flags.cu"), raise_on_host)
        .define("MAX_RANKS", MAX_RANKS)
        .define("STRIDE", STRIDE)
        .define("BEFORE_GROUPS", Part::BeforeGroups as u16)
        .define("AFTER_GROUPS", Part::AfterGroups as u16)
}

/// A host function cannot wait, so its queue does that.
fn raise_on_host(args: &mut HostArgs<'_>) {
    let Signal { headers, raised, number, part, rank, ranks, .. } = args.value();
    let word = |rank: usize, offset: usize| {
        // SAFETY: each window starts with a header, whose words are used only atomically, and it outlives the graph.
        unsafe { AtomicU64::from_ptr(ptr::with_exposed_provenance_mut(headers[rank] as usize + offset)) }
    };
    let base = word(rank.into(), offset_of!(Header, base));
    base.fetch_add(
        if number == 1 && part != Part::AfterGroups as u16 { STRIDE } else { 0 },
        Ordering::Relaxed,
    );
    for peer in (0..ranks.into()).filter(|peer| raised >> peer & 1 == 1) {
        // This `Release` pairs with the queue's wait, and publishes the copies before it.
        word(peer, flag_of(rank.into()))
            .store(base.load(Ordering::Relaxed) + u64::from(number), Ordering::Release);
    }
}

fn flag_of(rank: usize) -> usize {
    offset_of!(Header, flags) + rank * size_of::<u64>()
}

/// One rank's use of the flags in a window.
pub(super) struct Flags<'a> {
    pub(super) window: &'a Window,
    /// Where each rank's block of it is, or 0 if that rank is on another node.
    pub(super) headers: &'a [usize],
    /// The address of the watchdog's word, if there is one.
    pub(super) progress: usize,
    pub(super) rank: usize,
    pub(super) timeout: Duration,
    /// The queue waits, and not the kernel.
    pub(super) waits_on_queue: bool,
}

impl Flags<'_> {
    /// The operations of a part of signal `number`. It raises the flags of the peers in `raised`, and then waits for the `awaited` signal of each peer.
    pub(super) async fn signal(
        &self,
        kernels: &mut Kernels<'_>,
        (number, part): (u32, Part),
        raised: u64,
        awaited: [u32; MAX_RANKS],
    ) -> Result<Vec<Operation<'static>>> {
        let headers = self.headers;
        let signal = Signal {
            headers: table_of(headers),
            awaited,
            raised,
            alarm: self.window.alarm() as u64,
            patience_ns: self.timeout.as_nanos().try_into().unwrap_or(u64::MAX),
            number,
            part: part as u16,
            progress: self.progress as u64,
            rank: self.rank as u8,
            ranks: headers.len() as u8,
        };
        let grid = Grid::new([1; 3], [headers.len() as u32, 1, 1]);
        let mut operations = vec![kernels.launch("flags", flag_kernel, grid, signal).await?];
        if self.waits_on_queue {
            let own = headers[self.rank];
            let waits = awaited.iter().enumerate().filter(|(_, number)| **number > 0);
            let leads = waits.map(|(peer, &number)| (own + flag_of(peer), number.into())).collect();
            operations
                .push(Operation::WaitForWords(Words { base: own + offset_of!(Header, base), leads }.into()));
        }
        Ok(operations)
    }
}
