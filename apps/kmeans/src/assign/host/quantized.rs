//! Ranks the centroids by products of 16-bit integers, of which AVX2 makes twice as many as of `f32`.
//!
//! Each centred row and centroid is rounded to multiples of a *step* of its own, which is its length over 32,000. So no sum of products
//! passes 2³¹, and the sums are exact. Rounding moves a vector by at most half a step in each column, which is its *loss*, and
//! |x·c − x̃·c̃| ≤ loss(x) (|c| + loss(c)) + |x| loss(c).

use std::arch::x86_64::{
    __m256i, _mm256_add_epi32, _mm256_madd_epi16, _mm256_set1_epi32, _mm256_setzero_si256,
};

use bytemuck::cast;
use wakeline_core::lang::{Float, Number};

use super::lanes::{AT_ONCE, has_avx2, has_avx512};
use super::ranking::{Leaders, Ranking, lengths_of};
use super::{HostRows, pack};

/// The rows of a panel, which fill two vectors.
const LANES: usize = 16;
/// The steps in a vector's length. It is short of 2¹⁵ by more than any loss.
const STEPS: f64 = 32_000.0;
/// With fewer centroids, rounding the rows costs more than it saves.
const MIN_CENTROIDS: usize = 96;

/// Two neighbouring columns.
type Pair = [i16; 2];

/// The centroids, centred and rounded. There is one only if the processor has AVX2.
pub(super) struct Quantized<R> {
    pairs: Vec<Pair>,
    steps: Vec<R>,
}

/// The least step covers values whose squares have underflowed, and keeps the product of two steps from doing so.
#[inline(always)]
fn step_for<R: Float>(length: R) -> R {
    let step = length / STEPS.cast();
    let least = R::MIN_POSITIVE.sqrt();
    if step < least { least } else { step }
}

#[inline(always)]
fn round<R: Float>(value: R, step: R) -> i16 {
    (value / step).round_ties_even().cast()
}

impl<R: Float> Quantized<R> {
    /// From the centred centroids and their squared lengths, if it is faster here than floats. It is not with AVX-512.
    pub(super) fn new(centred: &[R], squares: &[f64]) -> Option<Self> {
        if squares.len() < MIN_CENTROIDS || !has_avx2() || has_avx512() {
            return None;
        }
        let steps: Vec<R> = squares.iter().map(|square| step_for(square.sqrt().cast())).collect();
        let mut pairs = Vec::with_capacity(centred.len());
        for (centroid, &step) in centred.chunks(centred.len() / steps.len()).zip(&steps) {
            let pair = |two: &[R]| [round(two[0], step), two.get(1).map_or(0, |&second| round(second, step))];
            pairs.extend(centroid.chunks(2).map(pair));
        }
        Some(Self { pairs, steps })
    }

    /// As [`Ranking::label`].
    pub(super) fn label(
        &self,
        ranking: &Ranking<'_, R>,
        rows: &HostRows<'_, R>,
        first: usize,
        listed: &[usize],
        labels: &mut [u32],
    ) -> Vec<usize> {
        // SAFETY: `new` has found that the processor has these instructions.
        unsafe { self.label_by_avx2(ranking, rows, first, listed, labels) }
    }

    #[target_feature(enable = "avx2,fma")]
    fn label_by_avx2(
        &self,
        ranking: &Ranking<'_, R>,
        rows: &HostRows<'_, R>,
        first: usize,
        listed: &[usize],
        labels: &mut [u32],
    ) -> Vec<usize> {
        let mut row = rows.new_row();
        // A last odd column is paired with zeros.
        let mut panel = vec![[R::ZERO; LANES]; rows.dims.next_multiple_of(2)];
        let mut rounded = vec![[_mm256_setzero_si256(); 2]; panel.len() / 2];
        // The hundredth covers the rounding of the quotient, and of the lengths.
        let loss =
            |length: f64| 0.51 * (rows.dims as f64).sqrt() * step_for::<R>(length.cast()).cast::<f64>();
        let mut doubtful = Vec::new();
        for (done, some) in (0..).step_by(LANES).zip(listed.chunks(LANES)) {
            // A row in doubt costs twice as much again in floats, so this pays only while those are few.
            if done >= 4 * LANES && 5 * doubtful.len() > 2 * done {
                doubtful.extend(some);
                continue;
            }
            pack(rows, some.iter().map(|row| first + row), ranking.centre, &mut row, &mut panel);
            let lengths = lengths_of(&panel);
            let steps = lengths.map(step_for);
            for (vectors, [even, odd]) in rounded.iter_mut().zip(panel.as_chunks().0) {
                let mut pairs: [Pair; LANES] = [[0; 2]; LANES];
                for lane in 0..LANES {
                    pairs[lane] = [round(even[lane], steps[lane]), round(odd[lane], steps[lane])];
                }
                *vectors = cast(pairs);
            }

            let error = |lane: usize| {
                let length = lengths[lane].cast::<f64>();
                let reach = ranking.reach(length);
                ranking.error(length) + loss(length) * (reach + loss(reach)) + length * loss(reach)
            };
            self.sweep(&rounded, &steps, &ranking.halves).give(some, error, labels, &mut doubtful);
        }
        doubtful
    }

    /// Takes a rounded panel, whose rows have these steps, through all the centroids.
    #[target_feature(enable = "avx2,fma")]
    fn sweep(&self, panel: &[[__m256i; 2]], steps: &[R; LANES], halves: &[R]) -> Leaders<R, LANES> {
        let width = panel.len();
        let k = self.steps.len();
        let mut leaders = Leaders::new();
        for first in (0..k).step_by(AT_ONCE) {
            // A closure here has this function's features, so `from_fn` and `map`, which lack them, could not inline it.
            let mut some = [&self.pairs[..width]; AT_ONCE];
            for (next, centroid) in some.iter_mut().enumerate() {
                *centroid = &self.pairs[(first + next).min(k - 1) * width..][..width];
            }
            let mut sums = [[_mm256_setzero_si256(); 2]; AT_ONCE];
            for (column, own) in panel.iter().enumerate() {
                for next in 0..AT_ONCE {
                    let theirs = _mm256_set1_epi32(cast(some[next][column]));
                    sums[next][0] = _mm256_add_epi32(sums[next][0], _mm256_madd_epi16(own[0], theirs));
                    sums[next][1] = _mm256_add_epi32(sums[next][1], _mm256_madd_epi16(own[1], theirs));
                }
            }
            // A copy, so that the sums above can stay in registers.
            let done = sums;
            for (centroid, &sums) in (first..k).zip(&done) {
                let products: [i32; LANES] = cast(sums);
                let half = halves[centroid];
                let step = -self.steps[centroid];
                leaders.enter(centroid, |lane| products[lane].cast::<R>().mul_add(step * steps[lane], half));
            }
        }
        leaders
    }
}
