//! The orthogonal vectors of a GMRES cycle. The state's `terms` is the number of the newest.

use wakeline_core::host::map_parallel;
use wakeline_core::lang::{Group, Item, Relaxed, kernel};
use wakeline_core::{Buffer, Device, HostArgs, Kernel, Queue, Result, View};

use crate::Scalar;
use crate::fused::{RUNNING, State};
use crate::guarded::{load_if, read_or, store_if};
use crate::host::{input, output};
use crate::reducer::{GROUP, groups, merge};
use crate::scalar::term;

/// A group takes a tile of `STEPS` × `GROUP` elements of each vector.
const STEPS: usize = 4;
const AT_ONCE: usize = 4;
/// The elements that a host thread takes through all the vectors, which stay in its cache.
const RUN: usize = 4096;

/// What to do with a combination of the vectors.
#[derive(Clone, Copy)]
pub(super) enum Expansion {
    /// Takes it from `w`, and sums the squares of what is left.
    Subtract,
    /// Leaves the newest vector out, takes it from `w`, multiplies that by the state's β, and stores it as the newest.
    Append,
    /// Leaves the newest vector out, and makes it `w`.
    Combine,
}

const SUBTRACT: u32 = Expansion::Subtract as u32;
const APPEND: u32 = Expansion::Append as u32;
const COMBINE: u32 = Expansion::Combine as u32;

#[derive(Clone)]
pub(super) struct BasisKernels<T: Scalar> {
    project: project<T>,
    expand: expand<T>,
}

impl<T: Scalar> BasisKernels<T> {
    /// On one core, a GMRES iteration on `stencil7:100` in `f64` took 50 ms with these host functions, and 72 ms with the
    /// generated ones.
    pub(super) async fn load(device: &Device) -> Result<Self> {
        // SAFETY: the host functions are safe Rust, and take the kernels' parameters.
        unsafe {
            let project = project::load_tuned(device, |kernel| kernel.host(project_on_host::<T>)).await?;
            let expand = expand::load_tuned(device, |kernel| kernel.host(expand_on_host::<T>)).await?;
            Ok(Self { project, expand })
        }
    }

    pub(super) fn definitions() -> Result<Vec<Kernel>> {
        let project = project::<T>::definition()?.host(project_on_host::<T>);
        Ok(vec![project, expand::<T>::definition()?.host(expand_on_host::<T>)])
    }
}

pub(super) struct Basis<T: Scalar> {
    pub(super) vectors: Buffer<T>,
    /// A run for a squared norm, and one for each projection.
    partials: Buffer<f64>,
    max_terms: usize,
    tiles: usize,
    kernels: BasisKernels<T>,
}

impl<T: Scalar> Basis<T> {
    pub(super) fn new(
        kernels: BasisKernels<T>,
        device: &Device,
        len: usize,
        max_terms: usize,
    ) -> Result<Self> {
        let tiles = groups(device, len, GROUP * STEPS);
        let vectors = device.alloc((max_terms + 1) * len)?;
        Ok(Self { vectors, partials: device.alloc((max_terms + 1) * tiles)?, max_terms, tiles, kernels })
    }

    /// Submits the projections of `w`, and returns their partial results after those of the last squared norm.
    pub(super) fn project(
        &mut self,
        queue: &Queue,
        state: &Buffer<State>,
        w: &Buffer<T>,
    ) -> Result<View<'_, f64>> {
        assert_eq!(w.len() * (self.max_terms + 1), self.vectors.len());
        let bunches = self.max_terms.div_ceil(AT_ONCE);
        let Self { kernels: BasisKernels { project, .. }, vectors, partials, tiles, .. } = self;
        // SAFETY: the length has been checked, and a cycle has at most the most terms.
        unsafe { project.launch(queue, *tiles * bunches, state, &*vectors, w, partials, bunches as u32) }?;
        Ok((&self.partials).into())
    }

    pub(super) fn expand(
        &mut self,
        queue: &Queue,
        state: &Buffer<State>,
        expansion: Expansion,
        factors: View<'_, f64>,
        w: &mut Buffer<T>,
    ) -> Result<()> {
        let Self { kernels: BasisKernels { expand, .. }, vectors, partials, tiles, .. } = self;
        expand.launch(queue, *tiles, state, factors, vectors, w, partials, expansion as u32).map(drop)
    }
}

/// The dot products of `w` with the vectors so far. Each group has one bunch of `AT_ONCE` of them. The groups that share a tile of
/// `w` are neighbours, so that it comes from the cache.
///
/// # Safety
///
/// While the state is running, `basis` has more than its `terms` vectors of the length of `w`.
#[kernel(no_host)]
unsafe fn project<T: Scalar>(
    group: Group<GROUP>,
    state: &State,
    #[streamed] basis: &[T],
    w: &[T],
    partials: &[Relaxed<f64>],
    bunches: u32,
) {
    let tiles = (group.count() as u32 / bunches.max(1)) as usize;
    let tile = (group.index() as u32 / bunches.max(1)) as usize;
    let first = (group.index() as u32 % bunches.max(1)) as usize * AT_ONCE;
    let count = if state.status == RUNNING { state.terms as usize + 1 } else { 0 };
    if first < count {
        let shares = group.each(|lane| {
            let mut sums = [0.0; AT_ONCE];
            for step in 0..STEPS {
                let at = (tile * STEPS + step) * GROUP + lane.index();
                let mut own = [T::ZERO; AT_ONCE];
                for k in 0..AT_ONCE {
                    let place = (first + k) * w.len() + at;
                    let is_read = at < w.len() && first + k < count;
                    // SAFETY: the basis has room for the vectors so far.
                    own[k] = if is_read { unsafe { *basis.get_unchecked(place) } } else { T::ZERO };
                }
                let other = read_or(w, at, T::ZERO);
                for k in 0..AT_ONCE {
                    sums[k] += term(own[k], other);
                }
            }
            sums
        });
        let sums = group.reduce(&shares, |left, right| merge(false, left, right));
        group.each(|lane| {
            for k in 0..AT_ONCE {
                let is_stored = lane.index() == 0 && first + k < count;
                store_if(is_stored, partials, (1 + first + k) * tiles + tile, sums[k]);
            }
        });
    }
}

/// One [`Expansion`].
#[kernel(no_host)]
fn expand<T: Scalar>(
    group: Group<GROUP>,
    state: &State,
    factors: &[f64],
    basis: &[Relaxed<T>],
    w: &[Relaxed<T>],
    partials: &[Relaxed<f64>],
    expansion: u32,
) {
    let end = if state.status == RUNNING { w.len() } else { 0 };
    let count = if end == 0 { 0 } else { state.terms as usize + usize::from(expansion == SUBTRACT) };
    let scale = match expansion {
        APPEND => state.beta.cast(),
        COMBINE => -T::ONE,
        _ => T::ONE,
    };
    let squares = group.each(|lane| {
        let first = group.index() * STEPS * GROUP + lane.index();
        let mut own = [T::ZERO; STEPS];
        for step in 0..STEPS {
            own[step] = load_if(end > 0 && expansion != COMBINE, w, first + step * GROUP);
        }
        for j in 0..count {
            let factor = read_or(factors, j, 0.0).cast::<T>();
            for step in 0..STEPS {
                let at = first + step * GROUP;
                own[step] -= factor * load_if(at < end, basis, j * end + at);
            }
        }
        let mut sum = 0.0;
        for step in 0..STEPS {
            let at = first + step * GROUP;
            store_if(at < end, w, at, scale * own[step]);
            store_if(at < end && expansion == APPEND, basis, count * end + at, scale * own[step]);
            sum += term(own[step], own[step]);
        }
        sum
    });
    store_if(true, partials, group.index(), group.sum(&squares));
}

/// Stores a vector as the newest, as it is.
#[kernel]
pub(super) fn keep_newest<T: Scalar>(item: Item, state: &State, #[each] value: &T, basis: &[Relaxed<T>]) {
    store_if(state.status == RUNNING, basis, state.terms as usize * item.count() + item.index(), *value);
}

fn dot<T: Scalar>(left: &[T], right: &[T]) -> f64 {
    let mut sums = [0.0; 8];
    let (lefts, left_rest) = left.as_chunks::<8>();
    let (rights, right_rest) = right.as_chunks::<8>();
    for (left, right) in lefts.iter().zip(rights) {
        (0..8).for_each(|lane| sums[lane] += term(left[lane], right[lane]));
    }
    left_rest.iter().zip(right_rest).map(|(&left, &right)| term(left, right)).chain(sums).sum()
}

fn project_on_host<T: Scalar>(args: &mut HostArgs<'_>) {
    let state = &args.read::<State>()[0];
    let basis = input::<T>(args);
    let w = input::<T>(args);
    let partials = output::<f64>(args);
    let count = if state.status == RUNNING { state.terms as usize + 1 } else { return };
    let of_run = |(index, run): (usize, &[T])| {
        (0..count).map(|j| dot(&basis[j * w.len() + index * RUN..][..run.len()], run)).collect()
    };
    let runs: Vec<Vec<f64>> = map_parallel(w.chunks(RUN).enumerate(), of_run);
    (0..count).for_each(|j| partials[1 + j] = runs.iter().map(|sums| sums[j]).sum());
}

fn expand_on_host<T: Scalar>(args: &mut HostArgs<'_>) {
    let state = &args.read::<State>()[0];
    let factors = input::<f64>(args);
    let basis = output::<T>(args);
    let w = output::<T>(args);
    let partials = output::<f64>(args);
    let len = w.len();
    let expansion = args.value::<u32>();
    let [subtracts, appends, combines] = [SUBTRACT, APPEND, COMBINE].map(|one| one == expansion);
    let count = if state.status == RUNNING { state.terms as usize + usize::from(subtracts) } else { return };
    let scale = T::from_f64(if appends { state.beta } else { [1.0, -1.0][usize::from(combines)] });
    let of_run = |(index, run): (usize, &mut [T])| {
        if combines {
            run.fill(T::ZERO);
        }
        for (j, &factor) in factors[..count].iter().enumerate() {
            run.iter_mut()
                .zip(&basis[j * len + index * RUN..])
                .for_each(|(w, &v)| *w -= T::from_f64(factor) * v);
        }
        run.iter_mut().for_each(|w| *w = scale * *w);
        dot(run, run)
    };
    partials[0] = map_parallel(w.chunks_mut(RUN).enumerate(), of_run).iter().sum();
    if appends {
        basis[count * len..][..len].copy_from_slice(w);
    }
}
