//! Works on runs of equal keys.

use wakeline_core::lang::*;
use wakeline_core::{Completion, Device, Element, Queue, Result, View, ViewMut, ensure};

use super::job::{Job, combine_within_segments};
use super::scanner::{Buffers, Scanner};
use crate::counted::check_countable;
use crate::scratch::Target;
use crate::{Counted, Operator, Sum};

/// Where there is no buffer of values, each is `fallback`.
#[derive(Clone, Copy, Value)]
struct Runs<K, V, O> {
    operator: O,
    fallback: V,
    key: [K; 0],
}

#[derive(Clone, Copy, Value)]
struct Entry<K, V> {
    key: K,
    value: V,
    is_first: bool,
    is_last: bool,
}

#[helper]
impl<K: Arithmetic, V: Value + Element, O: Operator<V>> Job for Runs<K, V, O> {
    type First = K;
    type Second = V;
    type FirstOut = K;
    type SecondOut = V;
    type Element = Entry<K, V>;
    /// The number of runs that have begun, and the combination of the last one's values.
    type Partial = (u32, V);

    const IS_EXACT: bool = O::IS_EXACT;

    fn identity(self) -> (u32, V) {
        (0, self.operator.identity())
    }

    fn combine(self, earlier: (u32, V), later: (u32, V)) -> (u32, V) {
        (earlier.0 + later.0, combine_within_segments(self.operator, earlier.1, later))
    }

    fn partial(self, entry: Entry<K, V>) -> (u32, V) {
        (u32::from(entry.is_first), entry.value)
    }

    fn settle(self, before: (u32, V), _through: (u32, V)) -> (u32, V) {
        before
    }

    unsafe fn fetch(
        self,
        at: usize,
        len: usize,
        (keys, values): (&[K], &[V]),
        _out: &[Relaxed<K>],
    ) -> Entry<K, V> {
        // SAFETY: there are `len` keys, and as many values or none.
        unsafe {
            let key = *keys.get_unchecked(at);
            Entry {
                key,
                value: if values.is_empty() { self.fallback } else { *values.get_unchecked(at) },
                is_first: at == 0 || *keys.get_unchecked(at - 1) != key,
                is_last: at + 1 == len || *keys.get_unchecked(at + 1) != key,
            }
        }
    }

    unsafe fn emit(
        self,
        _at: usize,
        entry: Entry<K, V>,
        _own: (u32, V),
        before: (u32, V),
        (keys, values): (&[Relaxed<K>], &[Relaxed<V>]),
    ) {
        let (runs, value) = self.combine(before, self.partial(entry));
        // A failed check in the operator can leave the count of runs arbitrary.
        let run = (runs - 1) as usize;
        if entry.is_first && run < keys.len() {
            keys[run].store(entry.key);
        }
        if entry.is_last && run < values.len() {
            values[run].store(value);
        }
    }

    fn finish(self, _len: usize, total: (u32, V), _out: &[Relaxed<K>]) -> u32 {
        total.0
    }
}

fn combine_runs<'a, K: Arithmetic, V: Value + Element, O: Operator<V>>(
    scanner: &mut Scanner<Runs<K, V, O>>,
    queue: &Queue,
    job: Runs<K, V, O>,
    (keys, values): (Counted<'a, View<'a, K>>, Option<View<'a, V>>),
    (run_keys, run_values): (ViewMut<'a, K>, Option<ViewMut<'a, V>>),
    count: ViewMut<'a, u32>,
) -> Result<Completion> {
    let len = keys.view.len();
    check_countable("a search for runs", len)?;
    let given = values.map_or(len, |values| values.len());
    ensure!(given == len, "{len} keys need as many values, not {given}");
    for room in run_values.iter().map(ViewMut::len).chain([run_keys.len()]) {
        ensure!(room >= len, "{len} keys may be as many runs, and an output has room for {room}");
    }
    let first = Some(keys.view);
    let second_out = run_values.map(Target::partly);
    let count = Some(count);
    let buffers = Buffers {
        first,
        second: values,
        second_out,
        count,
        ..Buffers::new(len, keys.count(), Target::partly(run_keys))
    };
    // SAFETY: the lengths were checked above.
    unsafe { scanner.run(queue, job, buffers) }
}

/// Combines the values of each run of equal keys. Sort first to get one result for each distinct key. A NaN equals no key.
///
/// ```
/// use wakeline_algorithms::{ReduceByKey, Sum};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let keys = queue.upload_new(vec![5u32, 5, 9])?;
/// let values = queue.upload_new(vec![1u32, 2, 4])?;
/// let mut run_keys = device.alloc(3)?;
/// let mut sums = device.alloc(3)?;
/// let mut count = device.alloc(1)?;
///
/// let mut reduce = ReduceByKey::load(&device).await?;
/// reduce.run(&queue, Sum, (&keys, &values), (&mut run_keys, &mut sums), &mut count)?;
///
/// assert_eq!(*queue.download(&count)?.await?, [2]);
/// assert_eq!(*queue.download(run_keys.slice(..2)?)?.await?, [5, 9]);
/// assert_eq!(*queue.download(sums.slice(..2)?)?.await?, [3, 4]);
/// # Ok(()) }) }
/// ```
pub struct ReduceByKey<K: Arithmetic, V: Value + Element, O: Operator<V>>(Scanner<Runs<K, V, O>>);

impl<K: Arithmetic, V: Value + Element, O: Operator<V>> ReduceByKey<K, V, O> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        Scanner::load(device).await.map(Self)
    }

    /// Writes each run's key and combined value to the start of the outputs, which have room for a run for each element, and the
    /// number of runs to `count`.
    pub fn run<'a>(
        &mut self,
        queue: &Queue,
        operator: O,
        (keys, values): (impl Into<Counted<'a, View<'a, K>>>, impl Into<View<'a, V>>),
        (run_keys, run_values): (impl Into<ViewMut<'a, K>>, impl Into<ViewMut<'a, V>>),
        count: impl Into<ViewMut<'a, u32>>,
    ) -> Result<Completion> {
        let job = Runs { operator, fallback: V::zeroed(), key: [] };
        combine_runs(
            &mut self.0,
            queue,
            job,
            (keys.into(), Some(values.into())),
            (run_keys.into(), Some(run_values.into())),
            count.into(),
        )
    }
}

/// Finds the runs of equal keys, and their lengths. Sort first to get each distinct key once. A NaN equals no key.
///
/// ```
/// use wakeline_algorithms::RunLengths;
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let keys = queue.upload_new(vec![5u32, 5, 9])?;
/// let mut run_keys = device.alloc(3)?;
/// let mut lengths = device.alloc(3)?;
/// let mut count = device.alloc(1)?;
///
/// let mut runs = RunLengths::load(&device).await?;
/// runs.run(&queue, &keys, &mut run_keys, &mut lengths, &mut count)?;
///
/// assert_eq!(*queue.download(&count)?.await?, [2]);
/// assert_eq!(*queue.download(lengths.slice(..2)?)?.await?, [2, 1]);
/// # Ok(()) }) }
/// ```
pub struct RunLengths<K: Arithmetic>(Scanner<Runs<K, u32, Sum>>);

impl<K: Arithmetic> RunLengths<K> {
    const JOB: Runs<K, u32, Sum> = Runs { operator: Sum, fallback: 1, key: [] };

    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        Scanner::load(device).await.map(Self)
    }

    /// Writes each run's key and length to the start of the outputs, which have room for a run for each element, and the number of
    /// runs to `count`.
    pub fn run<'a>(
        &mut self,
        queue: &Queue,
        keys: impl Into<Counted<'a, View<'a, K>>>,
        run_keys: impl Into<ViewMut<'a, K>>,
        run_lengths: impl Into<ViewMut<'a, u32>>,
        count: impl Into<ViewMut<'a, u32>>,
    ) -> Result<Completion> {
        combine_runs(
            &mut self.0,
            queue,
            Self::JOB,
            (keys.into(), None),
            (run_keys.into(), Some(run_lengths.into())),
            count.into(),
        )
    }

    /// The same without the lengths.
    pub fn unique<'a>(
        &mut self,
        queue: &Queue,
        keys: impl Into<Counted<'a, View<'a, K>>>,
        run_keys: impl Into<ViewMut<'a, K>>,
        count: impl Into<ViewMut<'a, u32>>,
    ) -> Result<Completion> {
        combine_runs(
            &mut self.0,
            queue,
            Self::JOB,
            (keys.into(), None),
            (run_keys.into(), None),
            count.into(),
        )
    }
}

crate::opaque_debug!(ReduceByKey[K: Arithmetic, V: Value + Element, O: Operator<V>][K, V, O]);
crate::opaque_debug!(RunLengths[K: Arithmetic][K]);
