//! Random numbers that follow from their position alone, so that they do not depend on who draws them.

use bytemuck::{Pod, Zeroable};
use wakeline_core::lang::*;
use wakeline_core::{Completion, Device, Output, Queue, Result, ViewMut};

/// A stream of random numbers, for kernels and for the host. It is not for cryptography.
///
/// ```
/// let stream = wakeline_algorithms::Random::new(7);
/// assert!(stream.child(1).below(5, 100) < 100);
/// assert_ne!(stream.bits(0), stream.bits(1));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Value, Pod, Zeroable)]
#[repr(transparent)]
pub struct Random(u64);

#[helper]
fn fold(left: u64, right: u64) -> u64 {
    (left * right) ^ left.mul_high(right)
}

#[helper]
impl Random {
    /// The stream of a seed.
    pub fn new(seed: u64) -> Self {
        Self(0).child(seed)
    }

    /// Another stream that is unrelated to this one.
    #[must_use]
    pub fn child(self, number: u64) -> Self {
        Self(self.bits(number))
    }

    /// The word at a position.
    pub fn bits(self, position: u64) -> u64 {
        let state = ((position + 1) * 0x9e37_79b9_7f4a_7c15) ^ self.0;
        fold(fold(state, 0xd6e8_feb8_6659_fd93), 0xca5a_8263_9512_1157)
    }

    /// An integer in `0..bound`.
    pub fn below(self, position: u64, bound: u64) -> u64 {
        self.bits(position).mul_high(bound)
    }

    /// A number in [0, 1), which is a multiple of half the type's epsilon.
    pub fn uniform<T: Float>(self, position: u64) -> T {
        let steps = (2.0 / T::EPSILON.cast::<f32>()) as u64;
        self.below(position, steps).cast::<T>() / steps.cast()
    }

    /// A normal number of mean 0 and variance 1, by Box and Muller's method. Its last bits depend on the device.
    pub fn normal<T: Float>(self, position: u64) -> T {
        let own = self.child(position);
        if size_of::<T>() == 8 {
            ((-2.0 * (1.0 - own.uniform::<f64>(0)).ln()).sqrt()
                * (std::f64::consts::TAU * own.uniform::<f64>(1)).cos())
            .cast()
        } else {
            ((-2.0 * (1.0 - own.uniform::<f32>(0)).ln()).sqrt()
                * (std::f32::consts::TAU * own.uniform::<f32>(1)).cos())
            .cast()
        }
    }
}

/// A bijection that spreads every bit over the word: the finalizer of SplitMix64.
#[helper]
pub fn mix(word: u64) -> u64 {
    let word = word + 0x9e37_79b9_7f4a_7c15;
    let word = (word ^ (word >> 30)) * 0xbf58_476d_1ce4_e5b9;
    let word = (word ^ (word >> 27)) * 0x94d0_49bb_1331_11eb;
    word ^ (word >> 31)
}

#[kernel]
fn draw<T: Float>(item: Item, is_normal: bool, stream: Random, first: u64, #[each] out: &mut T) {
    let position = first + item.index() as u64;
    *out = if is_normal { stream.normal(position) } else { stream.uniform(position) };
}

/// Fills a buffer from a [`Random`] stream. Element `i` gets the number at position `first + i`, so ranks can fill their parts of
/// one sequence.
///
/// ```
/// use wakeline_algorithms::{Random, RandomFill};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let stream = Random::new(7);
/// let mut x = device.alloc::<f32>(4)?;
///
/// let fill = RandomFill::load(&device).await?;
/// fill.uniform(&queue, stream, 100, &mut x)?;
///
/// assert_eq!(queue.download(&x)?.await?[3], stream.uniform::<f32>(103));
/// # Ok(()) }) }
/// ```
#[derive(Clone, Debug)]
pub struct RandomFill<T: Float>(draw<T>);

impl<T: Float> RandomFill<T> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        draw::load(device).await.map(Self)
    }

    /// Fills `out` with [`Random::uniform`] numbers.
    pub fn uniform<'a>(
        &self,
        queue: &Queue,
        stream: Random,
        first: u64,
        out: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        self.0.launch(queue, false, stream, first, Output::overwrite(out))
    }

    /// Fills `out` with [`Random::normal`] numbers.
    pub fn normal<'a>(
        &self,
        queue: &Queue,
        stream: Random,
        first: u64,
        out: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        self.0.launch(queue, true, stream, first, Output::overwrite(out))
    }
}
