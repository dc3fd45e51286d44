//! Updates and reductions by column, of vectors that are stored row by row.

use wakeline_core::host::map_parallel;
use wakeline_core::lang::{Group, Item, Relaxed, helper, kernel};
use wakeline_core::{HostArgs, Kernel};

use crate::Scalar;
use crate::guarded::{load_if, read_or, store_if};
use crate::host::{input, output};
use crate::reducer::{GROUP, merge};

/// The elements that a lane has in flight.
pub(super) const STEPS: usize = 8;
pub(super) const SUMS: usize = 3;
const LEVELS: u32 = GROUP.ilog2();
/// 2⁴⁰⁰ and 2⁶⁰⁰: where a Euclidean norm begins to scale its terms, and by how much.
const LARGE: f64 = f64::from_bits((1023 + 400) << 52);
const SHIFT: f64 = f64::from_bits((1023 + 600) << 52);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reduction {
    None,
    Dot,
    One,
    Two,
    Max,
}
const NONE: u32 = Reduction::None as u32;
const DOT: u32 = Reduction::Dot as u32;
const ONE: u32 = Reduction::One as u32;
const TWO: u32 = Reduction::Two as u32;
const MAX: u32 = Reduction::Max as u32;

/// For a Euclidean norm, very large and very small terms are scaled and summed apart, so that no square leaves the range.
#[helper]
#[inline(always)]
fn include(sums: &mut [f64; SUMS], reduction: u32, x: f64, z: f64) {
    let size = x.abs();
    match reduction {
        DOT => sums[0] += x * z,
        ONE => sums[0] += size,
        MAX => sums[0] = merge(true, [sums[0]], [size])[0],
        TWO if size > LARGE => sums[1] += (size * (1.0 / SHIFT)) * (size * (1.0 / SHIFT)),
        TWO if size < 1.0 / LARGE => sums[2] += (size * SHIFT) * (size * SHIFT),
        TWO => sums[0] += size * size,
        _ => {}
    }
}

#[helper]
fn factor<T: Scalar>(value: f64, above: &[f64], below: &[f64], column: usize) -> T {
    (value * read_or(above, column, 1.0) / read_or(below, column, 1.0)).cast()
}

/// With `y`, y = ax + by, and the reduction is of the new `y`. If that is empty, it is of `x`. A dot product is with `z`, or with
/// itself if that is empty.
///
/// A group takes `STEPS` strides, each a whole number of rows, so a lane stays in one column and the loads coalesce. Each column
/// gets `SUMS` partial results from each group.
#[kernel(no_host)]
pub(crate) fn by_column<T: Scalar>(
    group: Group<GROUP>,
    columns: u32,
    reduction: u32,
    values: [f64; 2],
    a_above: &[f64],
    a_below: &[f64],
    b_above: &[f64],
    b_below: &[f64],
    x: &[T],
    z: &[T],
    y: &[Relaxed<T>],
    partials: &[Relaxed<f64>],
) {
    let stride = (GROUP as u32 / columns.max(1) * columns) as usize;
    // SAFETY: the first phase writes every element.
    let shared = unsafe { group.shared_uninit::<Relaxed<f64>, { SUMS * GROUP }>() };
    group.each(|lane| {
        let column = (lane.index() as u32 % columns.max(1)) as usize;
        let a: T = factor(values[0], a_above, a_below, column);
        let b: T = factor(values[1], b_above, b_below, column);
        // Lanes beyond the stride start beyond the end.
        let first =
            if lane.index() < stride { group.index() * STEPS * stride + lane.index() } else { x.len() };
        let mut loaded = [[T::ZERO; 3]; STEPS];
        for step in 0..STEPS {
            let at = first + step * stride;
            loaded[step] = [read_or(x, at, T::ZERO), read_or(z, at, T::ZERO), load_if(b != T::ZERO, y, at)];
        }
        let mut sums = [0.0; SUMS];
        for step in 0..STEPS {
            let at = first + step * stride;
            let [mut own, other, old] = loaded[step];
            if at < y.len() {
                own = a * own + b * old;
                y[at].store(own);
            }
            include(&mut sums, reduction, own.cast(), if z.is_empty() { own } else { other }.cast());
        }
        for k in 0..SUMS {
            shared[k * GROUP + lane.index()].store(sums[k]);
        }
    });
    // The lanes of one column are `columns` apart, and the group's collectives combine only neighbours.
    let used = if reduction == TWO { SUMS } else { usize::from(reduction != NONE) };
    for level in 0..LEVELS {
        let reach = (GROUP >> (level + 1)) * columns as usize;
        group.each(|lane| {
            for k in 0..SUMS {
                let at = k * GROUP + lane.index();
                if k < used && lane.index() < reach && lane.index() + reach < GROUP {
                    let [total] =
                        merge(reduction == MAX, [shared[at].load()], [load_if(true, &shared, at + reach)]);
                    shared[at].store(total);
                }
            }
        });
    }
    group.each(|lane| {
        for k in 0..SUMS {
            let at = (k * columns as usize + lane.index()) * group.count() + group.index();
            store_if(lane.index() < columns as usize, partials, at, shared[k * GROUP + lane.index()].load());
        }
    });
}

/// The Euclidean norms, from their three sums.
#[kernel]
pub(crate) fn take_roots(item: Item, sums: &[f64], #[each] norm: &mut f64) {
    let usual = read_or(sums, item.index(), 0.0).sqrt();
    let large = read_or(sums, item.count() + item.index(), 0.0).sqrt();
    let small = read_or(sums, 2 * item.count() + item.index(), 0.0).sqrt();
    *norm = (large * SHIFT).hypot(usual).hypot(small / SHIFT);
}

pub(crate) fn tune<T: Scalar>(kernel: Kernel) -> Kernel {
    kernel.host(on_host::<T>)
}

/// On one core and a million `f64`, an update took 1.5 ms and a norm 4.1 ms, where the generated function took 5.3 and 7.7 ms.
fn on_host<T: Scalar>(args: &mut HostArgs<'_>) {
    let columns = args.value::<u32>() as usize;
    let reduction = args.value::<u32>();
    let [a, b] = args.value::<[f64; 2]>();
    let [a_above, a_below, b_above, b_below] = [(); 4].map(|()| input::<f64>(args));
    let [x, z] = [(); 2].map(|()| input::<T>(args));
    let y = output::<T>(args);
    let partials = output::<f64>(args);
    let factors: Vec<(T, T)> =
        (0..columns).map(|at| (factor(a, a_above, a_below, at), factor(b, b_above, b_below, at))).collect();
    let run = (1 << 14) / columns * columns;

    let of_run = |(index, y): (usize, &mut [T])| {
        let range = index * run..x.len().min((index + 1) * run);
        for ((y, &x), &(a, b)) in y.iter_mut().zip(&x[range.clone()]).zip(factors.iter().cycle()) {
            *y = if b == T::ZERO { a * x } else { a * x + b * *y };
        }
        let own = if y.is_empty() { &x[range.clone()] } else { y };
        let of_column = |column| {
            let mut sums = [0.0; SUMS];
            for (&x, &z) in
                own[column..].iter().zip(&z.get(range.clone()).unwrap_or(own)[column..]).step_by(columns)
            {
                include(&mut sums, reduction, x.into(), z.into());
            }
            sums
        };
        if reduction == NONE { vec![[0.0; SUMS]; columns] } else { (0..columns).map(of_column).collect() }
    };
    let mut runs: Vec<_> = y.chunks_mut(run).collect();
    runs.resize_with(x.len().div_ceil(run), Default::default);
    partials.fill(0.0);
    for sums in map_parallel(runs.into_iter().enumerate(), of_run) {
        for (index, total) in partials.iter_mut().enumerate() {
            [*total] = merge(reduction == MAX, [*total], [sums[index % columns][index / columns]]);
        }
    }
}
