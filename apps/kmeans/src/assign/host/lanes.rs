//! The host's inner loop. A *panel* is some rows, transposed so that each has one lane of a few vectors. It goes through the
//! centroids six at a time, whose values are broadcast. So a row's best stays in its lane, and the centroids need no packing.

use wakeline_core::lang::Float;

/// With the four vectors of AVX-512, or the two of AVX2, this fills three quarters of the registers.
pub(super) const AT_ONCE: usize = 6;

/// Work on panels of `W` rows. `FMA` says whether the processor has that instruction.
pub(super) trait Job<R> {
    fn run<const W: usize, const FMA: bool>(self);
}

#[cfg(target_arch = "x86_64")]
pub(super) fn has_avx512() -> bool {
    is_x86_feature_detected!("avx512vl") && is_x86_feature_detected!("avx512dq")
}

#[cfg(target_arch = "x86_64")]
pub(super) fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

/// Runs `job` compiled for the widest vectors that this processor has. Its `run` must be inlined.
pub(super) fn vectorize<R: Float>(job: impl Job<R>) {
    let is_single = size_of::<R>() == 4;
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512vl,avx512dq,fma")]
        fn avx512<R>(job: impl Job<R>) {
            if size_of::<R>() == 4 { job.run::<64, true>() } else { job.run::<32, true>() }
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2<R>(job: impl Job<R>) {
            if size_of::<R>() == 4 { job.run::<16, true>() } else { job.run::<8, true>() }
        }
        if has_avx512() {
            // SAFETY: the processor has just said that it has these, and they imply the others.
            return unsafe { avx512(job) };
        } else if has_avx2() {
            // SAFETY: as above.
            return unsafe { avx2(job) };
        }
    }
    const FMA: bool = cfg!(target_arch = "aarch64");
    if is_single { job.run::<8, FMA>() } else { job.run::<4, FMA>() }
}

/// Calls `visit` with each centroid's number and its sums over the panel: of squared differences if `EXACT`, and else of products.
#[inline(always)]
pub(super) fn sweep<R: Float, const W: usize, const FMA: bool, const EXACT: bool>(
    panel: &[[R; W]],
    centroids: &[R],
    mut visit: impl FnMut(usize, &[R; W]),
) {
    let dims = panel.len();
    let k = centroids.len() / panel.len();
    for first in (0..k).step_by(AT_ONCE) {
        let some: [&[R]; AT_ONCE] =
            std::array::from_fn(|next| &centroids[(first + next).min(k - 1) * dims..][..dims]);
        let mut sums = [[R::ZERO; W]; AT_ONCE];
        for (column, values) in panel.iter().enumerate() {
            macro_rules! each {
                ($($next:literal)*) => {$(
                    let theirs = some[$next][column];
                    for (sum, &own) in sums[$next].iter_mut().zip(values) {
                        let (left, right) = if EXACT { (own - theirs, own - theirs) } else { (own, theirs) };
                        *sum = if FMA { left.mul_add(right, *sum) } else { left * right + *sum };
                    }
                )*};
            }
            each!(0 1 2 3 4 5);
        }
        // A copy, so that the sums above are never indexed by a variable and can stay in registers.
        let done = sums;
        for (next, sums) in done.iter().enumerate().take(k - first) {
            visit(first + next, sums);
        }
    }
}
