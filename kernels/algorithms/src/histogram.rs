//! Counts the elements in each bin.

use wakeline_core::lang::*;
use wakeline_core::{Completion, Device, Element, Output, Queue, Result, View, ViewMut, ensure};

use crate::Counted;
use crate::counted::{check_countable, counted_len};
use crate::scratch::{Nothing, Scratch, is_cpu};

const LANES: usize = 512;
/// The loads that a lane has in flight.
const ROWS: usize = 8;
const TILE: usize = LANES * ROWS;
/// The most bins that a group counts in shared memory.
const SHARED_BINS: usize = 8192;
const GROUPS_PER_UNIT: usize = 4;
/// The chunks for each core of a CPU, and the fewest elements in one.
const CHUNKS_PER_CORE: usize = 4;
const MIN_CHUNK: usize = 1 << 14;

/// Which bin a value falls in. Put `#[helper]` on the `impl`.
#[helper]
pub trait Binning<T: Value>: Value {
    /// The most bins that it can tell apart. A larger histogram is refused.
    const MAX_BINS: usize = u32::MAX as usize;

    /// The bin of `value`. If the histogram has no such bin, the value is not counted.
    fn bin(self, value: T) -> u32;
}

/// Each integer is its own bin.
#[derive(Clone, Copy, Debug, Default, Value)]
pub struct Labels;

#[helper]
impl<T: Integer> Binning<T> for Labels {
    fn bin(self, value: T) -> u32 {
        value.cast::<u64>().min(u64::from(u32::MAX)) as u32
    }
}

/// Bins of equal width, each with its lower edge and without its upper one. A NaN is in none. For `f32`, there can be 2²⁰.
#[derive(Clone, Copy, Debug, Value)]
pub struct EvenBins<T> {
    low: T,
    width: T,
    /// A little more than the inverse of the width, in both precisions. A product is far cheaper than a quotient on a GPU.
    scale: f32,
    scale_bits: u64,
}

impl<T: Number> EvenBins<T> {
    /// The first bin starts at `low`. A value is in bin `i` if `i * width <= value - low < (i + 1) * width`.
    pub fn new(low: T, width: T) -> Result<Self> {
        let is_finite = |number: T| number.cast::<f64>().is_finite();
        let scale = (1.0 + 4.0 * f32::EPSILON) / width.cast::<f32>();
        let wide_scale = (1.0 + 4.0 * f64::EPSILON) / width.cast::<f64>();
        let has_scale =
            !T::IS_FLOAT || if size_of::<T>() == 8 { wide_scale.is_normal() } else { scale.is_normal() };
        ensure!(
            width > T::ZERO && has_scale && is_finite(low),
            "bins cannot have a width of {width} from {low}"
        );
        Ok(Self { low, width, scale, scale_bits: wide_scale.to_bits() })
    }
}

/// The bin of a value that lies `distance` above the first edge. The first guess errs upwards, and by less than a bin.
#[helper]
fn float_bin<T: Float>(distance: T, width: T, scale: T) -> u32 {
    let bin: u32 = (distance * scale).cast();
    bin - u32::from(distance < bin.cast::<T>() * width)
}

#[helper]
impl<T: Number> Binning<T> for EvenBins<T> {
    const MAX_BINS: usize = if T::IS_FLOAT && size_of::<T>() < 8 { 1 << 20 } else { u32::MAX as usize };

    fn bin(self, value: T) -> u32 {
        let bin = if !T::IS_FLOAT {
            Labels.bin((value - self.low).to_bits() / self.width.to_bits().max(T::Bits::ONE))
        } else if size_of::<T>() == 8 {
            float_bin::<f64>(
                value.cast::<f64>() - self.low.cast(),
                self.width.cast(),
                f64::from_bits(self.scale_bits),
            )
        } else {
            float_bin::<f32>(value.cast::<f32>() - self.low.cast(), self.width.cast(), self.scale)
        };
        if value >= self.low { bin } else { u32::MAX }
    }
}

/// Adds a lane's elements of the tile at the start of `x` to `counts`. A tile that `is_full` needs no tests.
///
/// # Safety
///
/// `bins` is at most the length of `counts`, and `x` has a whole tile if it `is_full`.
#[helper]
unsafe fn count_tile<T: Value, B: Binning<T>>(
    lane: Lane,
    binning: B,
    x: &[T],
    is_full: bool,
    bins: u32,
    counts: &[Atomic<u32>],
) {
    let mut own = [T::from_words([]); ROWS];
    for row in 0..ROWS {
        if is_full || lane.nth(row).index() < x.len() {
            // SAFETY: the position is within `x`.
            own[row] = unsafe { *x.get_unchecked(lane.nth(row)) };
        }
    }
    for row in 0..ROWS {
        if is_full || lane.nth(row).index() < x.len() {
            let bin = binning.bin(own[row]);
            if bin < bins {
                // SAFETY: our caller vouches for the bins.
                unsafe { counts.get_unchecked(bin as usize) }.fetch_add(1);
            }
        }
    }
}

/// Adds to `counts` the elements of every so-many-th tile.
#[helper]
fn count_tiles<T: Value, B: Binning<T>>(
    lane: Lane,
    (first, groups): (usize, usize),
    binning: B,
    x: &[T],
    bins: u32,
    counts: &[Atomic<u32>],
) {
    let bins = (bins as usize).min(counts.len()) as u32;
    let mut start = first * TILE;
    while start < x.len() {
        let rest = &x[start.min(x.len())..];
        // SAFETY: the bins and the tile were tested here.
        unsafe {
            if rest.len() >= TILE {
                count_tile(lane, binning, rest, true, bins, counts);
            } else {
                count_tile(lane, binning, rest, false, bins, counts);
            }
        }
        start += groups * TILE;
    }
}

#[kernel(no_host)]
fn histogram_tiles<T: Value + Element, B: Binning<T>>(
    group: Group<LANES>,
    binning: B,
    x: &[T],
    limit: &[u32],
    counts: &[Atomic<u32>],
) {
    let x = &x[..counted_len(x.len(), limit).min(x.len())];
    let share = (group.index(), group.count());
    let bins = counts.len();
    if bins > SHARED_BINS {
        group.each(|lane| count_tiles(lane, share, binning, x, bins as u32, counts));
        return;
    }
    // SAFETY: the bins that are used are cleared first.
    let own = unsafe { group.shared_uninit::<Atomic<u32>, SHARED_BINS>() };
    group.each(|lane| {
        for bin in (lane.index()..bins.min(SHARED_BINS)).step_by(LANES) {
            own[bin % SHARED_BINS].store(0);
        }
    });
    group.each(|lane| count_tiles(lane, share, binning, x, bins as u32, &own));
    group.each(|lane| {
        for bin in (lane.index()..bins).step_by(LANES) {
            let count = own[bin % SHARED_BINS].load();
            if count > 0 && bin < counts.len() {
                counts[bin].fetch_add(count);
            }
        }
    });
}

/// Each item counts a chunk into a histogram of its own.
#[kernel]
fn histogram_chunks<T: Value + Element, B: Binning<T>>(
    item: Item,
    binning: B,
    bins: usize,
    x: &[T],
    limit: &[u32],
    #[chunk(bins)] counts: &mut [u32],
) {
    let len = counted_len(x.len(), limit);
    let chunk_len = len.div_ceil(item.count());
    let start = (item.index() * chunk_len).min(len);
    for count in counts.iter_mut() {
        *count = 0;
    }
    for &value in &x[start..len.min(start + chunk_len)] {
        let bin = binning.bin(value) as usize;
        if bin < counts.len() {
            counts[bin] += 1;
        }
    }
}

#[kernel]
fn add_histograms(item: Item, parts: &[u32], #[each] total: &mut u32) {
    *total = 0;
    for &count in parts[item.index()..].iter().step_by(item.count()) {
        *total += count;
    }
}

enum Method<T: Value + Element, B: Binning<T>> {
    Tiles(histogram_tiles<T, B>),
    Chunks(histogram_chunks<T, B>, add_histograms, Scratch<u32>),
}

/// Counts the elements in each bin.
///
/// ```
/// use wakeline_algorithms::{EvenBins, Histogram};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let ages = queue.upload_new(vec![3u32, 25, 29, 10])?;
/// let mut decades = device.alloc(3)?;
///
/// let mut histogram = Histogram::load(&device).await?;
/// histogram.run(&queue, EvenBins::new(0, 10)?, &ages, &mut decades)?;
///
/// assert_eq!(*queue.download(&decades)?.await?, [1, 1, 2]);
/// # Ok(()) }) }
/// ```
pub struct Histogram<T: Value + Element, B: Binning<T>> {
    method: Method<T, B>,
    nothing: Nothing,
}

impl<T: Value + Element, B: Binning<T>> Histogram<T, B> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        let method = if is_cpu(device) {
            Method::Chunks(
                histogram_chunks::load(device).await?,
                add_histograms::load(device).await?,
                Scratch::default(),
            )
        } else {
            // SAFETY: the tuning adds no code.
            let kernel = unsafe {
                histogram_tiles::load_tuned(device, |kernel| kernel.resident_groups(GROUPS_PER_UNIT as u32))
            };
            Method::Tiles(kernel.await?)
        };
        Ok(Self { method, nothing: Nothing::new(device)? })
    }

    /// Gives back its scratch memory once the runs so far have ended. The next run allocates anew.
    pub fn free_scratch(&mut self) {
        if let Method::Chunks(.., parts) = &mut self.method {
            *parts = Scratch::default();
        }
    }

    /// Sets `counts[i]` to the number of elements of `x` in bin `i`. An element whose bin is beyond `counts` is not counted.
    pub fn run<'a>(
        &mut self,
        queue: &Queue,
        binning: B,
        x: impl Into<Counted<'a, View<'a, T>>>,
        counts: impl Into<ViewMut<'a, u32>>,
    ) -> Result<Completion> {
        let x = x.into();
        let mut counts = counts.into();
        let len = x.view.len();
        let bins = counts.len();
        let limit = x.limit(&self.nothing)?;
        check_countable("a histogram", len)?;
        ensure!(
            (1..=B::MAX_BINS).contains(&bins),
            "this histogram can have 1 to {} bins, not {bins}",
            B::MAX_BINS
        );
        let units = queue.device().info().capabilities.compute_units.max(1) as usize;
        match &mut self.method {
            Method::Tiles(kernel) => {
                queue.zero(&mut counts)?;
                kernel.launch(
                    queue,
                    len.div_ceil(TILE).min(GROUPS_PER_UNIT * units),
                    binning,
                    x.view,
                    limit,
                    counts,
                )
            }
            Method::Chunks(count, add, parts) => {
                let chunks = (len / bins.max(MIN_CHUNK)).clamp(1, CHUNKS_PER_CORE * units);
                let parts = parts.sized(queue.device(), chunks * bins)?;
                count.launch(queue, binning, bins, x.view, limit, Output::overwrite(&mut *parts))?;
                add.launch(queue, &*parts, Output::overwrite(counts))
            }
        }
    }
}

crate::opaque_debug!(Histogram[T: Value + Element, B: Binning<T>][T, B]);
