//! Lanes that work together. On the host, a phase is a loop over them.

use std::ops::{Deref, DerefMut};

use super::{Arithmetic, Number, SharedElement, Value};

/// The first parameter of a kernel that runs as groups of `LANES` lanes, which share memory.
///
/// The body is the group's code, and has one value for each variable. Lanes do their own work in *phases*, which
/// [`each`](Self::each) starts. All lanes finish a phase before any starts the next, so there are no barriers to place.
///
/// The collectives combine lanes in a fixed tree, so a sum has the same bits on every backend.
///
/// ```
/// use wakeline_core::lang::*;
///
/// /// Scales each chunk of `x` so that it sums to 1.
/// #[kernel]
/// fn normalize(group: Group<128>, #[chunk(128)] x: &mut [f32]) {
///     let own = group.each(|lane| if lane.index() < x.len() { x[lane] } else { 0.0 });
///     let total = group.sum(&own);
///     group.each(|lane| {
///         if lane.index() < x.len() {
///             x[lane] = own[lane] / total;
///         }
///     });
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Group<const LANES: usize> {
    pub(super) index: usize,
    pub(super) count: usize,
}

/// One lane within a phase. As an index, it stands for the element that the lane owns, which is the one at its own index.
#[derive(Clone, Copy, Debug)]
pub struct Lane {
    index: usize,
    lanes: usize,
}

/// An index that one lane owns, from [`Lane::nth`].
#[derive(Clone, Copy, Debug)]
pub struct LaneElement(usize);

/// A value for each lane, which lasts from one phase to the next. Within a phase, `values[lane]` is the lane's own.
#[derive(Debug)]
pub struct Lanes<T, const LANES: usize>(pub(super) [T; LANES]);

/// An array in a group's shared memory, which acts as a slice.
///
/// A phase either only reads it, or touches only the lane's own elements. Elements that are [`Atomic`](super::Atomic) or
/// [`Relaxed`](super::Relaxed) are free of that rule.
#[derive(Debug)]
pub struct Shared<T, const LEN: usize>([T; LEN]);

#[allow(clippy::len_without_is_empty)]
impl<const LANES: usize> Group<LANES> {
    /// Its place among all groups.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.index
    }

    /// The number of groups.
    #[inline(always)]
    pub fn count(self) -> usize {
        self.count
    }

    /// Runs a phase: every lane calls `phase`, in no particular order. Returns what each call gave.
    #[inline(always)]
    pub fn each<T: Value>(self, mut phase: impl FnMut(Lane) -> T) -> Lanes<T, LANES> {
        Lanes(std::array::from_fn(|index| phase(Lane { index, lanes: LANES })))
    }

    /// A zeroed array in shared memory. A kernel can have 48 KiB in all, and arrays whose blocks have ended are used again.
    #[inline(always)]
    pub fn shared<T: SharedElement, const LEN: usize>(self) -> Shared<T, LEN> {
        Shared(std::array::from_fn(|_| T::zeroed_element()))
    }

    /// The same without the zeroing.
    ///
    /// # Safety
    ///
    /// No element is read before it has been written.
    #[inline(always)]
    pub unsafe fn shared_uninit<T: SharedElement, const LEN: usize>(self) -> Shared<T, LEN> {
        self.shared()
    }

    /// The value of the lane at `index`.
    #[inline]
    pub fn broadcast<T: Value>(self, values: &Lanes<T, LANES>, index: usize) -> T {
        values.0[index]
    }

    /// The sum of the lanes' values.
    #[inline]
    pub fn sum<T: Arithmetic>(self, values: &Lanes<T, LANES>) -> T {
        self.reduce(values, T::plus)
    }

    /// The least of the lanes' values. A NaN loses to a number.
    #[inline]
    pub fn min<T: Number>(self, values: &Lanes<T, LANES>) -> T {
        self.reduce(values, T::lesser)
    }

    /// The greatest of the lanes' values. A NaN loses to a number.
    #[inline]
    pub fn max<T: Number>(self, values: &Lanes<T, LANES>) -> T {
        self.reduce(values, T::greater)
    }

    /// Combines the lanes' values, in order, with an associative operator.
    #[inline]
    pub fn reduce<T: Value>(self, values: &Lanes<T, LANES>, combine: impl Fn(T, T) -> T) -> T {
        let mut partials = values.0;
        let mut len = LANES;
        while len > 1 {
            for pair in 0..len / 2 {
                partials[pair] = combine(partials[2 * pair], partials[2 * pair + 1]);
            }
            if len % 2 == 1 {
                partials[len / 2] = partials[len - 1];
            }
            len = len.div_ceil(2);
        }
        partials[0]
    }

    /// Replaces each lane's value with the sum of those before it, and returns the sum of all.
    #[inline]
    pub fn prefix_sum<T: Arithmetic>(self, values: &mut Lanes<T, LANES>) -> T {
        self.scan(values, T::ZERO, T::plus)
    }

    /// Replaces each lane's value with the combination of those before it, and returns that of all. Lane 0 gets `identity`.
    #[inline]
    pub fn scan<T: Value>(self, values: &mut Lanes<T, LANES>, identity: T, combine: impl Fn(T, T) -> T) -> T {
        let total = self.inclusive_scan(values, combine);
        values.0.copy_within(..LANES - 1, 1);
        values.0[0] = identity;
        total
    }

    /// A [`scan`](Self::scan) of each run of `len` consecutive lanes by itself. `len` is a constant power of two that divides
    /// `LANES`. Runs that fit in a subgroup need neither shared memory nor a barrier.
    #[inline]
    pub fn scan_runs<T: Value>(
        self,
        values: &mut Lanes<T, LANES>,
        len: usize,
        identity: T,
        combine: impl Fn(T, T) -> T,
    ) {
        for run in values.0.chunks_mut(len.max(1)) {
            scan_inclusively(run, &combine);
            run.copy_within(..run.len() - 1, 1);
            run[0] = identity;
        }
    }

    /// Replaces each lane's value with the combination of those up to its own, and returns that of all.
    #[inline]
    pub fn inclusive_scan<T: Value>(self, values: &mut Lanes<T, LANES>, combine: impl Fn(T, T) -> T) -> T {
        scan_inclusively(&mut values.0, combine);
        values.0[LANES - 1]
    }
}

/// Sklansky's tree, which devices follow too.
#[inline(always)]
fn scan_inclusively<T: Copy>(values: &mut [T], combine: impl Fn(T, T) -> T) {
    let mut distance = 1;
    while distance < values.len() {
        for block in values.chunks_mut(2 * distance).filter(|block| block.len() > distance) {
            let earlier = block[distance - 1];
            for value in &mut block[distance..] {
                *value = combine(earlier, *value);
            }
        }
        distance *= 2;
    }
}

impl Lane {
    /// Its place in its group.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.index
    }

    /// One of the elements that it owns: the one at `row * LANES + index`. Neighbouring lanes own neighbouring elements, which
    /// is the order in which a GPU reads memory fastest.
    #[inline(always)]
    pub fn nth(self, row: usize) -> LaneElement {
        LaneElement(if row < usize::MAX / self.lanes { row * self.lanes + self.index } else { usize::MAX })
    }

    /// Hints that the lane is waiting for another group, and that others may run for this many nanoseconds, which is a constant.
    #[inline(always)]
    pub fn pause(self, _nanoseconds: u32) {}

    /// The number of consecutive lanes that run in lockstep: 32 on CUDA, and 1 on a device without subgroups, as the host is.
    #[inline(always)]
    pub fn subgroup_size(self) -> usize {
        1
    }

    /// `value` as the lane at position `source` of this subgroup has it. The position counts modulo the subgroup's size.
    ///
    /// # Safety
    ///
    /// All lanes of the subgroup make this call together.
    #[inline(always)]
    pub unsafe fn shuffle<T: Value>(self, value: T, _source: usize) -> T {
        value
    }

    /// A bit for each lane of this subgroup in which `condition` holds, by its position there.
    ///
    /// # Safety
    ///
    /// As for [`shuffle`](Self::shuffle).
    #[inline(always)]
    pub unsafe fn ballot(self, condition: bool) -> u64 {
        condition.into()
    }

    /// Makes what the lanes of this subgroup have written so far visible to each other.
    ///
    /// # Safety
    ///
    /// As for [`shuffle`](Self::shuffle).
    #[inline(always)]
    pub unsafe fn sync_subgroup(self) {}
}

impl LaneElement {
    /// The index as a number.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0
    }
}

impl<T, const LEN: usize> Deref for Shared<T, LEN> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T, const LEN: usize> DerefMut for Shared<T, LEN> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}
