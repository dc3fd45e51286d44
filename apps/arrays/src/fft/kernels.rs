//! The steps of a transform along the middle axis of `[outer][len][inner]`.
//!
//! A table has the factors of the forward transform, and `sign` is −1 to conjugate them.

use wakeline_core::lang::*;

#[helper]
fn times<T: Float>(a: Complex<T>, factor: Complex<T>, sign: T) -> Complex<T> {
    let im = sign * factor.im;
    Complex::new(a.re.mul_add(factor.re, -(a.im * im)), a.im.mul_add(factor.re, a.re * im))
}

/// 2⁻⁶⁰. Beside a number of this size, a subnormal one is far below the rounding.
const TINY: u32 = (127 - 60) << 23;
const MAGNITUDE: u32 = u32::MAX >> 1;

#[helper]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((127 + exponent) as u32) << 23)
}

#[helper]
fn magnitude<T: Float>(x: T) -> u32 {
    x.cast::<f32>().to_bits() & MAGNITUDE
}

/// The number of this magnitude. The hardware's `copysign` may flush it too.
#[helper]
fn with_sign_of<T: Float>(x: T, magnitude: u32) -> T {
    f32::from_bits(x.cast::<f32>().to_bits() & !MAGNITUDE | magnitude).cast()
}

/// 2⁶⁴ times an `f32` below `TINY`, with no arithmetic on a subnormal number. Such a one counts units of 2⁻¹⁴⁹.
#[helper]
fn magnified<T: Float>(x: T) -> T {
    let size = magnitude(x);
    let large =
        if size < 1 << 23 { size as f32 * power_of_two(64 - 149) } else { f32::from_bits(size + (64 << 23)) };
    with_sign_of(x, large.to_bits())
}

/// The reverse, which rounds.
#[helper]
fn shrunk<T: Float>(x: T) -> T {
    let size = magnitude(x);
    let whole = power_of_two(23);
    let units = (f32::from_bits(size) * power_of_two(149 - 64) + whole).to_bits() - whole.to_bits();
    with_sign_of(x, if size < 65 << 23 { units } else { size - (64 << 23) })
}

/// One pass of Stockham's algorithm, which joins `radix` transforms of length `done` and needs no reordering. The radix is `FIRST * SECOND`, and an
/// item takes it in those two steps. `roots` has exp(−2πi·j/len).
///
/// With `flushes`, it is for `f32` on hardware that flushes subnormal numbers, and an item whose terms are all tiny scales them. A check
/// of each of its hundreds of operations would take a driver too long to compile.
///
/// # Safety
///
/// Both arrays are the same whole blocks of `[len][inner]`, with an item for each `radix` elements. `radix * done` divides `len`.
#[kernel]
pub(super) unsafe fn join<T: Float, const FIRST: usize, const SECOND: usize>(
    item: Item,
    #[constant] flushes: bool,
    from: &[Complex<T>],
    roots: &[Complex<T>],
    to: &[Relaxed<Complex<T>>],
    inner: usize,
    done: usize,
    sign: T,
) {
    let radix = FIRST * SECOND;
    // With divisors that cannot be zero, the kernel has no checks.
    let part = (roots.len() / radix).max(1);
    let inner = inner.max(1);
    let done = done.max(1);
    let line = item.index() / inner;
    let start = line / part * roots.len() * inner + item.index() % inner;
    let at = line % part;
    let within = at % done;
    let root_step = within * (part / done);
    let mut halves = [[Complex::new(T::ZERO, T::ZERO); SECOND]; FIRST];
    // SAFETY: every position along the middle axis, and in `roots`, is below `len`.
    unsafe {
        let mut largest = 0u32;
        if flushes {
            for q in 0..FIRST * SECOND {
                let term = *from.get_unchecked(start + (at + q * part) * inner);
                largest = largest.max(magnitude(term.re)).max(magnitude(term.im));
            }
        }
        let is_tiny = flushes && largest < TINY;
        for phase in 0..SECOND {
            let mut terms = [Complex::new(T::ZERO, T::ZERO); FIRST];
            for nth in 0..FIRST {
                let q = nth * SECOND + phase;
                let term = *from.get_unchecked(start + (at + q * part) * inner);
                let term = if is_tiny { Complex::new(magnified(term.re), magnified(term.im)) } else { term };
                terms[nth] = times(term, *roots.get_unchecked(q * root_step), sign);
            }
            for p in 0..FIRST {
                let sum = frequency(terms, p, roots, SECOND * part, sign);
                halves[p][phase] =
                    if phase == 0 { sum } else { times(sum, *roots.get_unchecked(p * phase * part), sign) };
            }
        }
        for high in 0..SECOND {
            for low in 0..FIRST {
                let sum = frequency(halves[low], high, roots, FIRST * part, sign);
                let sum = if is_tiny { Complex::new(shrunk(sum.re), shrunk(sum.im)) } else { sum };
                let p = high * FIRST + low;
                to.get_unchecked(start + ((at - within) * radix + within + p * done) * inner).store(sum);
            }
        }
    }
}

/// Element `p` of the transform of `terms`.
///
/// # Safety
///
/// `roots` has `LEN * step` elements.
#[helper]
unsafe fn frequency<T: Float, const LEN: usize>(
    terms: [Complex<T>; LEN],
    p: usize,
    roots: &[Complex<T>],
    step: usize,
    sign: T,
) -> Complex<T> {
    let mut sum = terms[0];
    for q in 1..LEN {
        // SAFETY: the factor is below `LEN`.
        sum += times(terms[q], unsafe { *roots.get_unchecked(p * q % LEN * step) }, sign);
    }
    sum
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
