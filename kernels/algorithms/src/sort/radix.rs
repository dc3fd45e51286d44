//! Plans and submits the passes of a sort.

use wakeline_core::lang::*;
use wakeline_core::{
    Buffer, Completion, Device, Element, Error, Output, Queue, Result, View, ViewMut, ensure,
};

use super::chunks::{count_digits, move_chunks};
use super::digit::{DIGIT_BITS, DIGITS, Digit};
use super::one_sweep::{
    self, COUNTING_LANES, COUNTING_ROWS, LANES, MAX_ROWS, MAX_WORDS, count_all_digits, sweep,
};
use crate::scratch::{Nothing, Scratch, Target, can_look_back, is_cpu};
use crate::{Counted, Scan, Sum};

/// The chunks for each core of a CPU, and the fewest keys in one.
const CHUNKS_PER_CORE: usize = 4;
const MIN_CPU_CHUNK: usize = 1 << 14;
/// The keys in a chunk on a GPU that cannot look back. It has `DIGITS` counts to write.
const GPU_CHUNK: usize = 512;
/// The groups for each multiprocessor that count the digits.
const COUNTING_GROUPS_PER_UNIT: usize = 8;

/// The direction of a sort. Either way, equal keys keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SortOrder {
    /// The least key first. The two zeros of a float are equal, and NaNs come last.
    Ascending,
    /// The greatest key first, after any NaNs.
    Descending,
}

enum Method<K: Number, V: Value + Element> {
    OneSweep { count: count_all_digits<K>, sweep: sweep<K, V>, tile_len: usize },
    Chunks { count: count_digits<K>, scan: Box<Scan<u32, Sum>>, scatter: move_chunks<K, V> },
}

/// The keys and the values on one side of a pass.
struct Side<'a, K, V> {
    keys: Target<'a, K>,
    values: Target<'a, V>,
}

/// A stable radix sort, in place, of keys or of keys with values. It keeps scratch memory as large as they are.
///
/// ```
/// use wakeline_algorithms::{Sort, SortOrder};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let (mut keys, mut values) = (queue.upload_new(vec![2.5f32, -1.0, 2.5])?, queue.upload_new(vec![0u32, 1, 2])?);
///
/// Sort::load_pairs(&device, SortOrder::Descending).await?.pairs(&queue, &mut keys, &mut values)?;
///
/// assert_eq!(*queue.download(&values)?.await?, [0, 2, 1]);
/// # Ok(()) }) }
/// ```
pub struct Sort<K: Number, V: Value + Element = u8> {
    method: Method<K, V>,
    has_values: bool,
    key_bits: u32,
    keys: Scratch<K>,
    values: Scratch<V>,
    counts: Scratch<u32>,
    no_input: Nothing,
    no_values: Nothing,
}

impl<K: Number> Sort<K> {
    /// Compiles a sort of keys for `device`.
    pub async fn load(device: &Device, order: SortOrder) -> Result<Self> {
        Self::load_with(device, order, false).await
    }

    /// Sorts `keys`, of which there are fewer than 2³⁰.
    pub fn keys<'a>(
        &mut self,
        queue: &Queue,
        keys: impl Into<Counted<'a, ViewMut<'a, K>>>,
    ) -> Result<Completion> {
        ensure!(!self.has_values, "this sort was loaded for pairs");
        self.run(queue, keys.into(), None)
    }
}

impl<K: Number, V: Value + Element> Sort<K, V> {
    /// Compiles a sort of pairs for `device`. A value has at most 64 bytes.
    pub async fn load_pairs(device: &Device, order: SortOrder) -> Result<Self> {
        Self::load_with(device, order, true).await
    }

    /// Sorts `keys`, of which there are fewer than 2³⁰, and moves each of `values` with its key.
    pub fn pairs<'a>(
        &mut self,
        queue: &Queue,
        keys: impl Into<Counted<'a, ViewMut<'a, K>>>,
        values: impl Into<ViewMut<'a, V>>,
    ) -> Result<Completion> {
        ensure!(self.has_values, "this sort was loaded for keys alone");
        self.run(queue, keys.into(), Some(values.into()))
    }

    /// Makes later runs compare only the lowest `bits` bits of each key, which saves a pass for every 8 that are left out.
    /// The keys must be unsigned integers.
    pub fn set_key_bits(&mut self, bits: u32) -> Result<()> {
        ensure!(!K::IS_SIGNED, "only unsigned keys can be sorted by their lowest bits");
        ensure!(
            (1..=K::Bits::BITS).contains(&bits),
            "keys of {} bits cannot be sorted by {bits}",
            K::Bits::BITS
        );
        self.key_bits = bits;
        Ok(())
    }

    async fn load_with(device: &Device, order: SortOrder, has_values: bool) -> Result<Self> {
        let (is_descending, words) =
            (order == SortOrder::Descending, size_of::<K>().max(size_of::<V>()).div_ceil(4));
        if words > MAX_WORDS {
            return Err(Error::Unsupported(
                "a sort takes values of at most 64 bytes: sort their indices, and gather them".into(),
            ));
        }
        let method = if can_look_back(device) {
            let rows = if has_values { (MAX_ROWS / words).min(16) } else { MAX_ROWS / words };
            let count = count_all_digits::load(device, is_descending).await?;
            Method::OneSweep {
                count,
                sweep: sweep::load(device, is_descending, has_values, rows).await?,
                tile_len: rows * LANES,
            }
        } else {
            let (count, scan) =
                (count_digits::load(device, is_descending).await?, Scan::load(device).await?.into());
            Method::Chunks { count, scan, scatter: move_chunks::load(device, is_descending).await? }
        };
        let (keys, values, counts) = Default::default();
        let (no_input, no_values) = (Nothing::new(device)?, Nothing::new(device)?);
        Ok(Self { method, has_values, key_bits: K::Bits::BITS, keys, values, counts, no_input, no_values })
    }

    fn run<'a>(
        &mut self,
        queue: &Queue,
        keys: Counted<'a, ViewMut<'a, K>>,
        values: Option<ViewMut<'a, V>>,
    ) -> Result<Completion> {
        let (device, len, limit) = (queue.device(), keys.view.len(), keys.limit(&self.no_input)?);
        ensure!(len <= one_sweep::MAX_LEN, "a sort takes at most {} keys, not {len}", one_sweep::MAX_LEN);
        ensure!(values.as_ref().is_none_or(|values| values.len() == len), "{len} keys need as many values");
        let values = values.map_or_else(|| self.no_values.output(), |values| Ok(Target::partly(values)))?;
        let spare_values = Target::wholly(self.values.sized(device, values.view.len())?);
        let mut from = Side { keys: Target::partly(keys.view), values };
        let mut to = Side { keys: Target::wholly(self.keys.sized(device, len)?), values: spare_values };
        if !self.has_values {
            // The stand-ins for values are read, so they must not keep the poison of a run that failed.
            queue.zero(&mut from.values.view)?;
        }

        let passes = self.key_bits.div_ceil(DIGIT_BITS);
        if passes % 2 == 1 {
            // The last pass must end in the caller's buffers.
            queue.copy(&from.keys.view, &mut to.keys.view)?;
            queue.copy(&from.values.view, &mut to.values.view)?;
            (from, to) = (to, from);
        }
        let counts =
            self.method.prepare(queue, &mut self.counts, self.key_bits, limit, (&from.keys.view).into())?;
        let mut last = None;
        for pass in 0..passes {
            last = Some(self.method.pass(queue, (pass, self.key_bits), limit, counts, &from, &mut to)?);
            (from, to) = (to, from);
        }
        Ok(last.expect("a key has a bit"))
    }
}

fn chunk_len(device: &Device, len: usize) -> usize {
    let cores = device.info().capabilities.compute_units.max(1) as usize;
    if is_cpu(device) { len.div_ceil(CHUNKS_PER_CORE * cores).max(MIN_CPU_CHUNK) } else { GPU_CHUNK }
}

impl<K: Number, V: Value + Element> Method<K, V> {
    /// Readies the counts for all passes.
    fn prepare<'a>(
        &self,
        queue: &Queue,
        counts: &'a mut Scratch<u32>,
        key_bits: u32,
        limit: View<'_, u32>,
        keys: View<'_, K>,
    ) -> Result<&'a mut Buffer<u32>> {
        let (device, len) = (queue.device(), keys.len());
        let Self::OneSweep { count, tile_len, .. } = self else {
            return counts.sized(device, len.div_ceil(chunk_len(device, len)) * DIGITS);
        };
        // A row of totals for each pass, and then for each pass a row for each tile.
        let states = counts
            .sized(device, key_bits.div_ceil(DIGIT_BITS) as usize * (1 + len.div_ceil(*tile_len)) * DIGITS)?;
        queue.zero(&mut *states)?;
        let max_groups = COUNTING_GROUPS_PER_UNIT * device.info().capabilities.compute_units as usize;
        let groups = len.div_ceil(COUNTING_LANES * COUNTING_ROWS).min(max_groups.max(1));
        // SAFETY: the states start with a row for each pass.
        unsafe { count.launch(queue, groups, key_bits, limit, keys, &mut *states) }?;
        Ok(states)
    }

    fn pass(
        &mut self,
        queue: &Queue,
        (pass, key_bits): (u32, u32),
        limit: View<'_, u32>,
        counts: &mut Buffer<u32>,
        from: &Side<'_, K, V>,
        to: &mut Side<'_, K, V>,
    ) -> Result<Completion> {
        let (digit, keys, values) =
            (Digit::for_pass(pass, key_bits), View::from(&from.keys.view), View::from(&from.values.view));
        match self {
            Self::OneSweep { sweep, tile_len, .. } => {
                let (tiles, passes, pass) =
                    (keys.len().div_ceil(*tile_len), key_bits.div_ceil(DIGIT_BITS) as usize, pass as usize);
                let (totals, columns) = (pass * DIGITS, (passes + pass * tiles) * DIGITS);
                // SAFETY: `load_with` chose this method and its tiles for the device and the types, `run` has checked the lengths,
                // and `prepare` has laid out and filled the states.
                unsafe {
                    sweep.launch(
                        queue,
                        tiles,
                        digit,
                        totals,
                        columns,
                        limit,
                        keys,
                        values,
                        to.keys.lend(),
                        to.values.lend(),
                        counts,
                    )
                }
            }
            Self::Chunks { count, scan, scatter } => {
                let chunk_len = chunk_len(queue.device(), keys.len());
                count.launch(queue, digit, chunk_len, limit, keys, Output::overwrite(&mut *counts))?;
                scan.exclusive_in_place(queue, Sum, &mut *counts)?;
                scatter.launch(
                    queue,
                    digit,
                    chunk_len,
                    limit,
                    &*counts,
                    keys,
                    values,
                    to.keys.lend(),
                    to.values.lend(),
                )
            }
        }
    }
}

crate::opaque_debug!(Sort[K: Number, V: Value + Element][K, V]);
