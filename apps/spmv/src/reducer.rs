//! From each group's partial results to totals over all ranks, on the device and in `f64`.

use wakeline_allreduce::{Algorithm, Collectives};
use wakeline_core::backend::Dialect;
use wakeline_core::comm::{Communicator, ReduceOp};
use wakeline_core::lang::{Group, Lane, helper, kernel};
use wakeline_core::{Completion, Device, Error, HostArgs, Kernel, Output, Queue, Result, View, ViewMut};

use crate::host::input;

/// The lanes of a group in every kernel that reduces.
pub(crate) const GROUP: usize = 256;
/// The partial results of one sum that a lane has in flight.
const BATCH: usize = 8;

/// The groups that cover `len` elements with `tile` each. There is always one, and a hand-written host function counts as one.
pub(crate) fn groups(device: &Device, len: usize, tile: usize) -> usize {
    if device.info().capabilities.dialect == Dialect::Host { 1 } else { len.div_ceil(tile).max(1) }
}

pub(crate) fn check_fp64(device: &Device) -> Result<()> {
    if device.info().capabilities.has_f64() {
        Ok(())
    } else {
        Err(Error::Unsupported(format!(
            "vectors and solvers sum in f64, which {} cannot",
            device.info().name
        )))
    }
}

#[derive(Debug)]
pub(crate) struct Reducer {
    pub(crate) comm: Communicator,
    collectives: Option<Collectives>,
    total: total,
}

impl Reducer {
    /// A collective.
    pub(crate) async fn new(comm: &Communicator) -> Result<Self> {
        let plain = Self::for_set_up(&comm.duplicate().await?).await?;
        if comm.size() == 1 {
            return Ok(plain);
        }
        let collectives = Collectives::new(comm).await?;
        // The first call loads a kernel, for which no solve should wait.
        collectives.allreduce(ReduceOp::Sum, &mut comm.device().alloc::<f64>(1)?)?.await?;
        Ok(Self { collectives: Some(collectives), ..plain })
    }

    /// One that uses the communicator's own, slower allreduce, and so costs nothing to make.
    pub(crate) async fn for_set_up(comm: &Communicator) -> Result<Self> {
        check_fp64(comm.device())?;
        // SAFETY: the host function is safe Rust, and takes the kernel's parameters.
        let total = unsafe { total::load_tuned(comm.device(), |kernel| kernel.host(total_on_host)) }.await?;
        Ok(Self { comm: comm.clone(), collectives: None, total })
    }

    /// Submits the sums, or the maxima of values that are not negative, of as many equal runs of `partials` as there are `totals`.
    pub(crate) fn total(
        &self,
        queue: &Queue,
        op: ReduceOp,
        partials: View<'_, f64>,
        mut totals: ViewMut<'_, f64>,
    ) -> Result<Completion> {
        let len = partials.len() / totals.len();
        let own =
            self.total.launch(queue, op == ReduceOp::Max, len, partials, Output::overwrite(&mut totals))?;
        if self.comm.size() == 1 { Ok(own) } else { self.allreduce(op, totals) }
    }

    pub(crate) fn allreduce(&self, op: ReduceOp, values: ViewMut<'_, f64>) -> Result<Completion> {
        let request = match &self.collectives {
            Some(collectives) => collectives.allreduce(op, values),
            None => self.comm.allreduce(op, values),
        };
        Ok(request?.event())
    }

    /// Makes its sums ones that a joint recording can plan, which are those in order of rank.
    pub(crate) fn keep_order_of_rank(&mut self) {
        self.collectives.take_if(|collectives| {
            matches!(
                collectives.algorithm_for(size_of::<f64>()),
                Algorithm::RecursiveDoubling | Algorithm::Hierarchical
            )
        });
    }
}

/// A sum, or a maximum that keeps a NaN, of each of `S` results.
#[helper]
pub(crate) fn merge<const S: usize>(is_max: bool, mut totals: [f64; S], parts: [f64; S]) -> [f64; S] {
    for (total, part) in totals.iter_mut().zip(parts) {
        let greater = if part > *total || part.is_nan() { part } else { *total };
        *total = if is_max { greater } else { *total + part };
    }
    totals
}

/// Merges a lane's share of each of `S` equal runs of `partials`.
#[helper]
pub(crate) fn merge_share<const S: usize>(lane: Lane, is_max: bool, partials: &[f64]) -> [f64; S] {
    let len = (partials.len() / S) as u32;
    let mut totals = [0.0; S];
    let mut first = lane.index() as u32;
    while first < len {
        let mut batch = [[0.0; S]; BATCH];
        for k in 0..BATCH {
            let at = first + (k * GROUP) as u32;
            for sum in 0..S {
                if at < len {
                    // SAFETY: there are `S` runs of `len`.
                    batch[k][sum] = unsafe { *partials.get_unchecked(sum * len as usize + at as usize) };
                }
            }
        }
        for parts in batch {
            totals = merge(is_max, totals, parts);
        }
        first += (BATCH * GROUP) as u32;
    }
    totals
}

/// Each group merges one run of `len` partial results.
#[kernel(no_host)]
pub(crate) fn total(
    group: Group<GROUP>,
    is_max: bool,
    len: usize,
    #[chunk(len)] partials: &[f64],
    #[each] result: &mut f64,
) {
    let shares = group.each(|lane| merge_share::<1>(lane, is_max, partials));
    *result = group.reduce(&shares, |left, right| merge(is_max, left, right))[0];
}

/// The host's runs have one element, and need no lanes. A GMRES iteration on 1,000 rows took 25 µs, and 36 µs with
/// the generated function.
fn total_on_host(args: &mut HostArgs<'_>) {
    let is_max = args.value::<u8>() != 0;
    let len = args.value::<u64>() as usize;
    for (run, result) in input::<f64>(args).chunks(len).zip(args.write()) {
        [*result] = run.iter().fold([0.0], |total, &part| merge(is_max, total, [part]));
    }
}

pub(crate) fn kernels() -> Result<Vec<Kernel>> {
    Ok(vec![total::definition()?.host(total_on_host)])
}
