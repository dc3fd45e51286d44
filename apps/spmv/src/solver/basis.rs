//! The orthogonal vectors of a GMRES cycle. The state's `terms` is the number of the newest.

use rayon::prelude::*;
use wakeline_core::{Buffer, Device, HostArgs, Kernel, LoadedKernel, Queue, Result, View, args};

use crate::Scalar;
use crate::fused::words::term;
use crate::fused::{self, RUNNING, State};
use crate::reducer::{GROUP, grid, groups};
use crate::scalar::Precision;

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

pub(super) struct Basis<T: Scalar> {
    vectors: Buffer<T>,
    partials: Buffer<f64>,
    len: usize,
    most_terms: usize,
    tiles: usize,
    project: LoadedKernel,
    expand: LoadedKernel,
}

impl<T: Scalar> Basis<T> {
    pub(super) async fn new(device: &Device, len: usize, most_terms: usize) -> Result<Self> {
        let ([project, expand], tiles) = (kernels(Precision::of::<T>()), groups(device, len, GROUP * STEPS));
        let (vectors, partials) =
            (device.alloc((most_terms + 1) * len)?, device.alloc((most_terms + 1) * tiles)?);
        let (project, expand) = (device.load(&project).await?, device.load(&expand).await?);
        Ok(Self { vectors, partials, len, most_terms, tiles, project, expand })
    }

    /// Submits the projections of `w`, and returns their partial results after those of the last squared norm.
    pub(super) fn project(
        &mut self,
        queue: &Queue,
        state: &Buffer<State>,
        w: &Buffer<T>,
    ) -> Result<View<'_, f64>> {
        assert_eq!(w.len(), self.len);
        let args = args![state, &self.vectors, w, &mut self.partials, self.len as u64, self.tiles as u32];
        // SAFETY: the arguments match `basis.cl`. While a cycle runs, its terms are fewer than the most.
        unsafe { queue.launch(&self.project, grid(self.tiles * self.most_terms.div_ceil(AT_ONCE)), args) }?;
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
        assert_eq!((w.len(), factors.len()), (self.len, self.most_terms));
        let args = args![
            state,
            factors,
            &mut self.vectors,
            w,
            &mut self.partials,
            self.len as u64,
            expansion as u32
        ];
        // SAFETY: the arguments match `basis.cl`. The terms are at most the most, and fewer when it subtracts.
        unsafe { queue.launch(&self.expand, grid(self.tiles), args) }.map(drop)
    }
}

pub(super) fn kernels(precision: Precision) -> [Kernel; 2] {
    let source = fused::source(include_str!("kernels/basis.cl"));
    let kernels = [
        precision.kernel("project", source.clone(), [project::<f32>, project::<f64>]),
        precision.kernel("expand", source, [expand::<f32>, expand::<f64>]),
    ];
    kernels.map(|kernel| {
        let kernel =
            kernel.define("SUBTRACT", Expansion::Subtract as u32).define("APPEND", Expansion::Append as u32);
        kernel.define("COMBINE", Expansion::Combine as u32).define("STEPS", STEPS).define("AT_ONCE", AT_ONCE)
    })
}

fn dot<T: Scalar>(left: &[T], right: &[T]) -> f64 {
    let (mut sums, (lefts, left_rest), (rights, right_rest)) =
        ([0.0; 8], left.as_chunks::<8>(), right.as_chunks::<8>());
    for (left, right) in lefts.iter().zip(rights) {
        (0..8).for_each(|lane| sums[lane] += term(left[lane], right[lane]));
    }
    left_rest.iter().zip(right_rest).map(|(&left, &right)| term(left, right)).chain(sums).sum()
}

fn project<T: Scalar>(args: &mut HostArgs<'_>) {
    let (state, basis, w, partials) =
        (&args.read::<State>()[0], args.read::<T>(), args.read::<T>(), args.write::<f64>());
    let count = if state.status == RUNNING { state.terms as usize + 1 } else { return };
    let of_run = |(index, run): (usize, &[T])| {
        (0..count).map(|j| dot(&basis[j * w.len() + index * RUN..][..run.len()], run)).collect()
    };
    let runs: Vec<Vec<f64>> = w.par_chunks(RUN).enumerate().map(of_run).collect();
    (0..count).for_each(|j| partials[1 + j] = runs.iter().map(|sums| sums[j]).sum());
}

fn expand<T: Scalar>(args: &mut HostArgs<'_>) {
    let (state, factors, basis, w) =
        (&args.read::<State>()[0], args.read::<f64>(), args.write::<T>(), args.write::<T>());
    let (partials, len, expansion) = (args.write::<f64>(), args.value::<u64>() as usize, args.value::<u32>());
    let [subtracts, appends, combines] =
        [Expansion::Subtract, Expansion::Append, Expansion::Combine].map(|one| one as u32 == expansion);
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
    partials[0] = w.par_chunks_mut(RUN).enumerate().map(of_run).collect::<Vec<_>>().iter().sum();
    if appends {
        basis[count * len..][..len].copy_from_slice(w);
    }
}
