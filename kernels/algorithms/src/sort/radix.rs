//! Plans and submits the passes of a sort.

use futures::future::try_join;
use wakeline_core::lang::*;
use wakeline_core::{Completion, Device, Element, Error, Kernel, Queue, Result, View, ViewMut, ensure};

use super::buckets::{self, SampleSort};
use super::chunks::Chunks;
use super::digit::{DIGIT_BITS, DIGITS, Digit};
use super::one_sweep::{
    self, COUNTING_LANES, COUNTING_ROWS, LANES, MAX_ROWS, MAX_WORDS, count_all_digits, sweep,
};
use super::side::Side;
use crate::Counted;
use crate::scratch::{Nothing, Scratch, Target, can_look_back, is_cpu};

/// The groups for each multiprocessor that count the digits.
const COUNTING_GROUPS_PER_UNIT: usize = 8;

/// The direction of a sort. Either way, equal keys keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SortOrder {
    /// The least key first. The two zeros of a float are equal, and NaNs come last.
    Ascending,
    /// The greatest key first, after any NaNs.
    Descending,
}

enum Method<K: Number, V: Value + Element> {
    OneSweep(OneSweep<K, V>),
    /// With a sample sort for wide keys, on a CPU.
    Chunks(Box<Chunks<K, V>>, Option<Box<SampleSort<K, V>>>),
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

    /// Gives back its scratch memory once the runs so far have ended. The next run allocates anew.
    pub fn free_scratch(&mut self) {
        (self.keys, self.values) = Default::default();
        match &mut self.method {
            Method::OneSweep(sweep) => sweep.states = Scratch::default(),
            Method::Chunks(chunks, sample_sort) => {
                chunks.free_scratch();
                if let Some(sample_sort) = sample_sort {
                    sample_sort.free_scratch();
                }
            }
        }
    }

    async fn load_with(device: &Device, order: SortOrder, has_values: bool) -> Result<Self> {
        let is_descending = order == SortOrder::Descending;
        let words = size_of::<K>().max(size_of::<V>()).div_ceil(4);
        if words > MAX_WORDS {
            return Err(Error::Unsupported(
                "a sort takes values of at most 64 bytes: sort their indices, and gather them".into(),
            ));
        }
        let method = if can_look_back(device) {
            let rows = if has_values { (MAX_ROWS / words).min(16) } else { MAX_ROWS / words };
            let count = count_all_digits::load(device, is_descending);
            // Left to itself, the compiler gives floats and pairs so many registers that one group fits, at half the speed.
            let two_groups = |kernel: Kernel| kernel.resident_groups(2);
            // SAFETY: the tuning replaces no code.
            let sweep = unsafe { sweep::load_tuned(device, is_descending, has_values, rows, two_groups) };
            let (sweep, count) = try_join(sweep, count).await?;
            Method::OneSweep(OneSweep { count, sweep, tile_len: rows * LANES, states: Scratch::default() })
        } else {
            let mut sample_sort = None;
            if const { K::Bits::BITS >= buckets::MIN_KEY_BITS } && is_cpu(device) {
                sample_sort = Some(SampleSort::load(device, is_descending).await?.into());
            }
            Method::Chunks(Chunks::load(device, is_descending).await?.into(), sample_sort)
        };
        Ok(Self {
            method,
            has_values,
            key_bits: K::Bits::BITS,
            keys: Scratch::default(),
            values: Scratch::default(),
            no_input: Nothing::new(device)?,
            no_values: Nothing::new(device)?,
        })
    }

    fn run<'a>(
        &mut self,
        queue: &Queue,
        keys: Counted<'a, ViewMut<'a, K>>,
        values: Option<ViewMut<'a, V>>,
    ) -> Result<Completion> {
        let device = queue.device();
        let len = keys.view.len();
        let limit = keys.limit(&self.no_input)?;
        ensure!(len <= one_sweep::MAX_LEN, "a sort takes at most {} keys, not {len}", one_sweep::MAX_LEN);
        let given = values.as_ref().map_or(len, |values| values.len());
        ensure!(given == len, "{len} keys need as many values, not {given}");
        let values = values.map_or_else(|| self.no_values.output(), |values| Ok(Target::partly(values)))?;
        let spare_values = Target::wholly(self.values.sized(device, values.view.len())?);
        let mut from = Side { keys: Target::partly(keys.view), values };
        let mut to = Side { keys: Target::wholly(self.keys.sized(device, len)?), values: spare_values };
        if !self.has_values {
            // The stand-ins for values are read, so they must not keep the poison of a run that failed.
            queue.zero(&mut from.values.view)?;
        }

        let key_bits = self.key_bits;
        if let Method::Chunks(chunks, Some(sample_sort)) = &mut self.method
            && key_bits >= buckets::MIN_KEY_BITS
            && len > 0
        {
            return sample_sort.run(queue, chunks, key_bits, limit, &mut from, &mut to);
        }
        let passes = key_bits.div_ceil(DIGIT_BITS);
        if passes % 2 == 1 {
            // The last pass must end in the caller's buffers.
            queue.copy(&from.keys.view, &mut to.keys.view)?;
            queue.copy(&from.values.view, &mut to.values.view)?;
            (from, to) = (to, from);
        }
        let mut last = None;
        for pass in 0..passes {
            last = Some(match &mut self.method {
                Method::OneSweep(method) => method.pass(queue, pass, key_bits, limit, &from, &mut to)?,
                Method::Chunks(chunks, _) => {
                    chunks.pass(queue, Digit::for_pass(pass, key_bits), None, limit, &from, &mut to)?.0
                }
            });
            (from, to) = (to, from);
        }
        Ok(last.expect("a key has a bit"))
    }
}

struct OneSweep<K: Number, V: Value + Element> {
    count: count_all_digits<K>,
    sweep: sweep<K, V>,
    tile_len: usize,
    /// A row of totals for each pass, and then for each pass a row for each tile.
    states: Scratch<u32>,
}

impl<K: Number, V: Value + Element> OneSweep<K, V> {
    /// The passes come in order, and the first counts the digits for all.
    fn pass(
        &mut self,
        queue: &Queue,
        pass: u32,
        key_bits: u32,
        limit: View<'_, u32>,
        from: &Side<'_, K, V>,
        to: &mut Side<'_, K, V>,
    ) -> Result<Completion> {
        let device = queue.device();
        let keys = View::from(&from.keys.view);
        let tiles = keys.len().div_ceil(self.tile_len);
        let passes = key_bits.div_ceil(DIGIT_BITS) as usize;
        let states = self.states.sized(device, passes * (1 + tiles) * DIGITS)?;
        if pass == 0 {
            queue.zero(&mut *states)?;
            let max_groups = COUNTING_GROUPS_PER_UNIT * device.info().capabilities.compute_units as usize;
            let groups = keys.len().div_ceil(COUNTING_LANES * COUNTING_ROWS).min(max_groups.max(1));
            // SAFETY: the states start with a row for each pass.
            unsafe { self.count.launch(queue, groups, key_bits, limit, keys, &mut *states) }?;
        }
        let totals = pass as usize * DIGITS;
        let columns = (passes + pass as usize * tiles) * DIGITS;
        // SAFETY: `load_with` chose this method and its tiles for the device and the types, `run` has checked the lengths, and the
        // first pass has laid out and filled the states.
        unsafe {
            self.sweep.launch(
                queue,
                tiles,
                Digit::for_pass(pass, key_bits),
                totals,
                columns,
                limit,
                keys,
                &from.values.view,
                to.keys.lend(),
                to.values.lend(),
                states,
            )
        }
    }
}

crate::opaque_debug!(Sort[K: Number, V: Value + Element][K, V]);
