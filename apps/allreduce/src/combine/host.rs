//! Reductions on the host's processor, over raw addresses since a result may replace one of its terms.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64;
use std::ptr;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use smallvec::SmallVec;
use wakeline_core::comm::ReduceOp;
use wakeline_core::lang::Number as _;

use super::{MAX, MIN, OPERATIONS, PRODUCT, Pass, SUM};
use crate::number::{Number, NumberType};

/// The elements that are taken through all terms together. As `f32` they fill half of AVX2's registers.
const BLOCK: usize = 64;
/// Results of this size leave the cache anyway, and going past it saves reading what they replace.
const STREAMED_BYTES: usize = 8 << 20;

/// Copies `bytes`, unless they are in their place already.
///
/// # Safety
///
/// As for [`reduce_on_host`].
pub(crate) unsafe fn copy_on_host(source: usize, target: usize, bytes: usize) {
    if source != target && bytes > 0 {
        let source = ptr::with_exposed_provenance::<u8>(source);
        let target = ptr::with_exposed_provenance_mut(target);
        // SAFETY: our caller vouches for both.
        unsafe { ptr::copy_nonoverlapping(source, target, bytes) };
    }
}

/// The same past the cache, for a part of a result that would not stay there.
///
/// # Safety
///
/// As for [`reduce_on_host`].
pub(crate) unsafe fn stream_on_host(source: usize, target: usize, bytes: usize) {
    let head = (target.wrapping_neg() % BLOCK).min(bytes);
    let tail = head + (bytes - head) / BLOCK * BLOCK;
    // SAFETY: our caller vouches for both. The blocks start on lines of the target, and the fence follows them.
    unsafe {
        copy_on_host(source, target, head);
        for at in (head..tail).step_by(BLOCK) {
            let block = ptr::with_exposed_provenance::<[u8; BLOCK]>(source + at).read();
            stream(ptr::with_exposed_provenance_mut(target + at), &block);
        }
        copy_on_host(source.wrapping_add(tail), target.wrapping_add(tail), bytes - tail);
    }
    end_streaming();
}

/// Orders what this thread has [streamed](stream) before its later stores.
#[inline(always)]
fn end_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has it.
    unsafe {
        x86_64::_mm_sfence()
    };
}

/// Combines `len` elements at each of `sources`, in that order, and writes the result at each of `targets`.
///
/// # Safety
///
/// There is a source. All are valid for that many elements, and nothing else writes them or reads a target. Any two are either
/// the same or apart.
pub(crate) unsafe fn reduce_on_host(pass: Pass, sources: &[usize], targets: &[usize], len: usize) {
    let is_large = len * pass.kinds()[1].size() * targets.len() >= STREAMED_BYTES;
    // SAFETY: our caller makes the same promise.
    unsafe { reduce_streaming(pass, sources, targets, if is_large { targets.len() } else { 0 }, len) }
}

/// The same, going past the cache for the last `streamed` targets, where their alignment allows.
///
/// # Safety
///
/// As for [`reduce_on_host`].
pub(crate) unsafe fn reduce_streaming(
    pass: Pass,
    sources: &[usize],
    targets: &[usize],
    streamed: usize,
    len: usize,
) {
    let fold = fold_for(pass);
    let [from, to] = pass.kinds().map(NumberType::size);
    let whole = len / BLOCK * BLOCK;
    let rest = len % BLOCK;
    let can_stream = |target: &usize| target.is_multiple_of(64) && !sources.contains(target);
    let (cached, streamed) = Some(targets.split_at(targets.len() - streamed))
        .filter(|(_, last)| last.iter().all(can_stream))
        .unwrap_or((targets, &[]));
    let job = Job { sources, targets: cached, blocks: len / BLOCK, divisor: pass.divisor, streamed };
    // SAFETY: our caller vouches for the blocks.
    unsafe { fold(job) };
    if rest > 0 {
        let mut padded = SmallVec::<[_; 9]>::from_elem([0u64; BLOCK], sources.len() + 1);
        let blocks: SmallVec<[_; 9]> =
            padded.iter_mut().map(|block| block.as_mut_ptr().expose_provenance()).collect();
        let (result, terms) = blocks.split_at(1);
        // SAFETY: our caller vouches for the rest too, and each padded block holds one of any type.
        unsafe {
            sources
                .iter()
                .zip(terms)
                .for_each(|(&source, &term)| copy_on_host(source + whole * from, term, rest * from));
            fold(Job { sources: terms, targets: result, blocks: 1, streamed: &[], ..job });
            targets.iter().for_each(|&target| copy_on_host(result[0], target + whole * to, rest * to));
        }
    }
}

#[derive(Clone, Copy)]
struct Job<'a> {
    sources: &'a [usize],
    targets: &'a [usize],
    blocks: usize,
    divisor: u32,
    /// More targets, whose stores go past the cache. They start on lines of it.
    streamed: &'a [usize],
}

type Fold = unsafe fn(Job<'_>);

fn fold_for(pass: Pass) -> Fold {
    match pass.narrowest() {
        NumberType::F16 => fold_of::<f16, f32, f32>(pass),
        NumberType::Bf16 => fold_of::<bf16, f32, f32>(pass),
        NumberType::F32 => fold_of::<f32, f32, f32>(pass),
        NumberType::F64 => fold_of::<f64, f64, f64>(pass),
        NumberType::I8 => fold_of::<i8, i8, i64>(pass),
        NumberType::U8 => fold_of::<u8, u8, u64>(pass),
        NumberType::I32 => fold_of::<i32, i32, i64>(pass),
        NumberType::U32 => fold_of::<u32, u32, u64>(pass),
        NumberType::I64 => fold_of::<i64, i64, i64>(pass),
        NumberType::U64 => fold_of::<u64, u64, u64>(pass),
    }
}

/// `T` is accumulated in `A`, or for an average in `W`. A pass that changes the type has one term.
fn fold_of<T: Number, A: Number, W: Number>(pass: Pass) -> Fold {
    let [from, to] = pass.kinds().map(NumberType::size);
    match OPERATIONS[pass.op as usize].0 {
        _ if from < to => fold::<T, W, W, SUM>,
        _ if from > to => fold::<W, W, T, SUM>,
        ReduceOp::Sum => fold::<T, A, T, SUM>,
        ReduceOp::Product => fold::<T, A, T, PRODUCT>,
        ReduceOp::Min => fold::<T, A, T, MIN>,
        ReduceOp::Max => fold::<T, A, T, MAX>,
        _ => fold::<T, W, T, SUM>,
    }
}

/// # Safety
///
/// As for [`reduce_on_host`], with the job's blocks.
unsafe fn fold<F: Number, A: Number, T: Number, const OP: u32>(job: Job<'_>) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(work: impl FnOnce()) {
            work();
        }
        // SAFETY: the processor has AVX2, and our caller makes the other promises.
        return unsafe {
            with_avx2(
                #[inline(always)]
                || fold_blocks::<F, A, T, OP>(job),
            )
        };
    }
    // SAFETY: our caller makes the same promise.
    unsafe { fold_blocks::<F, A, T, OP>(job) }
}

/// # Safety
///
/// As for [`fold`].
#[inline(always)]
unsafe fn fold_blocks<F: Number, A: Number, T: Number, const OP: u32>(
    Job { sources, targets, blocks, divisor, streamed }: Job<'_>,
) {
    for block in 0..blocks {
        // SAFETY: the block is within the source.
        let term = |source| unsafe {
            ptr::with_exposed_provenance::<[F; BLOCK]>(source).add(block).read_unaligned()
        };
        let mut totals = convert::<F, A>(term(sources[0]));
        for &source in &sources[1..] {
            let terms = convert::<F, A>(term(source));
            for (total, &term) in totals.iter_mut().zip(&terms) {
                let is_nan = term.partial_cmp(&term).is_none();
                *total = match OP {
                    SUM => total.plus(term),
                    PRODUCT => total.times(term),
                    _ if is_nan | (if OP == MIN { term < *total } else { term > *total }) => term,
                    _ => *total,
                };
            }
        }
        if divisor > 1 {
            // Only an average has a divisor, and its widest type holds any.
            totals.iter_mut().for_each(|total| *total = *total / divisor.cast());
        }
        let result = convert::<A, T>(totals);
        let to = |target| ptr::with_exposed_provenance_mut::<[T; BLOCK]>(target).wrapping_add(block);
        // SAFETY: the block is within each target, and has been read from every source. The fence comes below.
        unsafe {
            for &target in targets {
                to(target).write_unaligned(result);
            }
            for &target in streamed {
                stream(to(target), &result);
            }
        }
    }
    if !streamed.is_empty() {
        end_streaming();
    }
}

/// Stores a block past the cache, where the processor can.
///
/// # Safety
///
/// `to` is valid and aligned to 16 bytes, and nothing uses it before this thread's next store fence.
#[inline(always)]
unsafe fn stream<T: Pod>(to: *mut [T; BLOCK], block: &[T; BLOCK]) {
    #[cfg(target_arch = "x86_64")]
    for index in 0..size_of_val(block) / 16 {
        let from = block.as_ptr().cast::<x86_64::__m128i>();
        let to = to.cast::<x86_64::__m128i>();
        // SAFETY: our caller vouches for the target, and a block is a whole number of these.
        unsafe { x86_64::_mm_stream_si128(to.add(index), from.add(index).read_unaligned()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: our caller vouches for the target.
    unsafe {
        to.write(*block)
    };
}

/// A block as another type. The choice among the arms is made when it is compiled.
#[inline(always)]
fn convert<F: Number, T: Number>(block: [F; BLOCK]) -> [T; BLOCK] {
    let mut converted = [T::ZERO; BLOCK];
    match (F::KIND, T::KIND) {
        (from, to) if from == to => return bytemuck::cast(block),
        // One at a time, these would not be vectorized.
        (NumberType::F16, _) => {
            cast_slice::<F, f16>(&block).convert_to_f32_slice(cast_slice_mut(&mut converted))
        }
        (_, NumberType::F16) => {
            cast_slice_mut::<T, f16>(&mut converted).convert_from_f32_slice(cast_slice(&block))
        }
        (from, _) => {
            for (to, &term) in converted.iter_mut().zip(&block) {
                *to = if from == NumberType::Bf16 {
                    f32::from_bits(term.to_bits().cast::<u32>() << 16).cast()
                } else {
                    term.cast()
                };
            }
        }
    }
    converted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::combine::Reduction;

    #[test]
    fn a_result_that_goes_past_the_cache_reaches_every_target() {
        let len = STREAMED_BYTES / 8 + 77;
        let mut memory: Vec<u32> = (0..5 * len as u32).collect();
        let first = memory.as_ptr().align_offset(64);
        let stride = len.next_multiple_of(16);
        let at = [0, 1, 2, 3].map(|array| first + array * stride);
        let start = memory.as_mut_ptr().expose_provenance();
        let addresses = at.map(|at| start + 4 * at);
        let sum = Reduction { kind: NumberType::U32, op: ReduceOp::Sum, ranks: 2 };

        // SAFETY: the four arrays are apart, and within the memory.
        unsafe { reduce_on_host(sum.whole().unwrap(), &addresses[..2], &addresses[2..], len) };

        let sums = (0..len).map(|index| (at[0] + at[1] + 2 * index) as u32);
        assert!(at[2..].iter().all(|&at| memory[at..][..len].iter().copied().eq(sums.clone())));
    }
}
