//! The steps of a transform along the middle axis of `[outer][len][inner]`.
//!
//! A table has the factors of the forward transform, and `sign` is −1 to conjugate them.

use wakeline_core::lang::*;

#[helper]
fn times<T: Float>(a: Complex<T>, factor: Complex<T>, sign: T) -> Complex<T> {
    let im = sign * factor.im;
    Complex::new(a.re.mul_add(factor.re, -(a.im * im)), a.im.mul_add(factor.re, a.re * im))
}

/// One pass of Stockham's algorithm, which joins `RADIX` transforms of length `done` and needs no reordering. `roots` has
/// exp(−2πi·j/len).
///
/// # Safety
///
/// Both arrays are the same whole blocks of `[len][inner]`, with an item for each `RADIX` elements. `RADIX * done` divides `len`.
#[kernel]
pub(super) unsafe fn join<T: Float, const RADIX: usize>(
    item: Item,
    from: &[Complex<T>],
    roots: &[Complex<T>],
    to: &[Relaxed<Complex<T>>],
    inner: usize,
    done: usize,
    sign: T,
) {
    // With divisors that cannot be zero, the kernel has no checks.
    let part = (roots.len() / RADIX).max(1);
    let inner = inner.max(1);
    let done = done.max(1);
    let line = item.index() / inner;
    let start = line / part * roots.len() * inner + item.index() % inner;
    let at = line % part;
    let within = at % done;
    let root_step = within * (part / done);
    let mut terms = [Complex::new(T::ZERO, T::ZERO); RADIX];
    // SAFETY: every position along the middle axis, and in `roots`, is below `len`.
    unsafe {
        for q in 0..RADIX {
            let term = *from.get_unchecked(start + (at + q * part) * inner);
            terms[q] = times(term, *roots.get_unchecked(q * root_step), sign);
        }
        for p in 0..RADIX {
            let mut sum = terms[0];
            for q in 1..RADIX {
                sum += times(terms[q], *roots.get_unchecked(p * q % RADIX * part), sign);
            }
            to.get_unchecked(start + ((at - within) * RADIX + within + p * done) * inner).store(sum);
        }
    }
}

/// Multiplies by `weights` along the middle axis, and cuts that to `new_len` or pads it with zeros.
#[kernel]
pub(super) fn weigh<T: Float>(
    item: Item,
    from: &[Complex<T>],
    weights: &[Complex<T>],
    #[each] to: &mut Complex<T>,
    inner: usize,
    len: usize,
    new_len: usize,
    sign: T,
) {
    let line = item.index() / inner;
    let at = line % new_len;
    *to = if at < len {
        times(from[(line / new_len * len + at) * inner + item.index() % inner], weights[at], sign)
    } else {
        Complex::new(T::ZERO, T::ZERO)
    };
}
