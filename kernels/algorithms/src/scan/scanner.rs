//! Runs a job in the way that suits a device.

use wakeline_core::lang::Value;
use wakeline_core::{Completion, Device, Error, Output, Queue, Result, View, ViewMut};

use super::chunks::{CHUNK, scan_chunks};
use super::job::{Job, MAX_WORDS, Words};
use super::tiles::{LANES, LOOKS_BACK, READS_PREFIX, WRITES_TOTAL, run_len, scan_tiles, scan_totals};
use crate::counted::{check_count, limit};
use crate::scratch::{Nothing, Scratch, Target, can_look_back, is_cpu};

/// The tiles of one-word elements that should fit on a multiprocessor together.
const RESIDENT_GROUPS: u32 = 6;

/// The buffers of one run. Those that the job does not use are `None`.
pub(super) struct Buffers<'a, J: Job> {
    /// The number of elements, unless `limit` is lower.
    pub(super) room: usize,
    pub(super) limit: Option<View<'a, u32>>,
    pub(super) first: Option<View<'a, J::First>>,
    pub(super) second: Option<View<'a, J::Second>>,
    pub(super) first_out: Target<'a, J::FirstOut>,
    pub(super) second_out: Option<Target<'a, J::SecondOut>>,
    pub(super) count: Option<ViewMut<'a, u32>>,
}

impl<'a, J: Job> Buffers<'a, J> {
    pub(super) fn new(room: usize, limit: Option<View<'a, u32>>, first_out: Target<'a, J::FirstOut>) -> Self {
        Self { room, limit, first: None, second: None, first_out, second_out: None, count: None }
    }
}

/// One pass over the data.
enum Pass<J: Job> {
    Tiles(scan_tiles<J>),
    Chunks(scan_chunks<J>),
}

pub(super) struct Scanner<J: Job> {
    /// The steps that find the prefixes beforehand, unless the tiles look back.
    first_steps: Option<(Pass<J>, scan_totals<J>)>,
    last_pass: Pass<J>,
    words: usize,
    /// The elements of a tile or a chunk.
    part_len: usize,
    states: Scratch<u64>,
    prefixes: Scratch<Words>,
    no_input: Nothing,
    no_outputs: [Nothing; 2],
}

impl<J: Job> Scanner<J> {
    pub(super) async fn load(device: &Device) -> Result<Self> {
        let words = J::Partial::ty().size().div_ceil(4).max(1);
        if words > MAX_WORDS {
            return Err(Error::Unsupported("a scan takes values of at most 64 bytes".into()));
        }
        let load_pass = async |pass| {
            if is_cpu(device) {
                scan_chunks::load(device, pass).await.map(Pass::Chunks)
            } else {
                let resident = if words == 1 && size_of::<J::Element>() <= 8 { RESIDENT_GROUPS } else { 2 };
                // SAFETY: the tuning adds no code.
                unsafe {
                    scan_tiles::load_tuned(device, pass, words, |kernel| kernel.resident_groups(resident))
                }
                .await
                .map(Pass::Tiles)
            }
        };
        let (first_steps, last_pass) = if can_look_back(device) && !is_cpu(device) {
            (None, load_pass(LOOKS_BACK).await?)
        } else {
            (
                Some((load_pass(WRITES_TOTAL).await?, scan_totals::load(device).await?)),
                load_pass(READS_PREFIX).await?,
            )
        };
        Ok(Self {
            first_steps,
            last_pass,
            words,
            part_len: if is_cpu(device) { CHUNK } else { run_len(words) * LANES },
            states: Scratch::default(),
            prefixes: Scratch::default(),
            no_input: Nothing::new(device)?,
            no_outputs: [Nothing::new(device)?, Nothing::new(device)?],
        })
    }

    pub(super) fn free_scratch(&mut self) {
        (self.states, self.prefixes) = Default::default();
    }

    /// # Safety
    ///
    /// The buffers are long enough for what the job does with `room` elements.
    pub(super) unsafe fn run(
        &mut self,
        queue: &Queue,
        job: J,
        buffers: Buffers<'_, J>,
    ) -> Result<Completion> {
        let Buffers { room, mut first_out, .. } = buffers;
        let limit = limit(buffers.limit, &self.no_input)?;
        let [no_second_out, no_count] = &mut self.no_outputs;
        let first = buffers.first.map_or_else(|| self.no_input.input(), Ok)?;
        let second = buffers.second.map_or_else(|| self.no_input.input(), Ok)?;
        let mut second_out = buffers.second_out.map_or_else(|| no_second_out.output(), Ok)?;
        let mut count = match buffers.count {
            Some(count) => check_count(count.len()).map(|()| Target::wholly(count))?,
            None => no_count.output()?,
        };

        let device = queue.device();
        let parts = room.div_ceil(self.part_len).max(1);
        let first_steps = self.first_steps.as_ref().filter(|_| parts > 1);
        let states =
            self.states.sized(device, if self.first_steps.is_none() { parts * self.words } else { 0 })?;
        let prefixes = self.prefixes.sized(device, if first_steps.is_some() { parts } else { 0 })?;
        let mut states = if states.is_empty() {
            Target::wholly(states)
        } else {
            queue.zero(&mut *states).map(|_| Target::partly(states))?
        };
        let mut launch = |pass: &Pass<J>, prefixes: Output<'_, Words>| {
            let first_out = first_out.lend();
            let second_out = second_out.lend();
            let count = count.lend();
            // SAFETY: our caller vouches for the job's buffers, and the rest were sized above.
            unsafe {
                match pass {
                    Pass::Tiles(kernel) => kernel.launch(
                        queue,
                        parts,
                        job,
                        room,
                        limit,
                        first,
                        second,
                        first_out,
                        second_out,
                        count,
                        states.lend(),
                        prefixes,
                    ),
                    Pass::Chunks(kernel) => kernel.launch(
                        queue, parts, job, room, limit, first, second, first_out, second_out, count, prefixes,
                    ),
                }
            }
        };
        let Some((first_pass, scan_totals)) = first_steps else {
            return launch(&self.last_pass, Output::overwrite(prefixes));
        };
        launch(first_pass, Output::overwrite(&mut *prefixes))?;
        scan_totals.launch(queue, 1, job, &mut *prefixes)?;
        launch(&self.last_pass, prefixes.into())
    }
}
