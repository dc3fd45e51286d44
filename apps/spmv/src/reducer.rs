//! From each group's partial results to totals over all ranks, on the device and in `f64`.

use wakeline_allreduce::Collectives;
use wakeline_core::backend::Dialect;
use wakeline_core::comm::{Communicator, ReduceOp};
use wakeline_core::{
    Arg, Completion, Device, Error, Grid, HostArgs, Kernel, LoadedKernel, Queue, Result, View, ViewMut, args,
};

/// The work-items of a group in every kernel that reduces.
pub(crate) const GROUP: usize = 256;

/// What such a kernel's source begins with.
pub(crate) fn with_group_functions(source: &str) -> String {
    format!("#define GROUP {GROUP}\n{}{source}", include_str!("kernels/group.cl"))
}

/// The groups that cover `len` elements with `tile` each. There is always one, and a host function counts as one.
pub(crate) fn groups(device: &Device, len: usize, tile: usize) -> usize {
    if device.info().capabilities.dialect == Dialect::Host { 1 } else { len.div_ceil(tile).max(1) }
}

pub(crate) fn grid(groups: usize) -> Grid {
    Grid::covering(groups * GROUP, GROUP as u32)
}

pub(crate) fn check_fp64(device: &Device) -> Result<()> {
    match device.info().capabilities.fp64 {
        true => Ok(()),
        false => Err(Error::Unsupported(format!(
            "vectors and solvers sum in f64, which {} cannot",
            device.info().name
        ))),
    }
}

#[derive(Debug)]
pub(crate) struct Reducer {
    pub(crate) comm: Communicator,
    collectives: Option<Collectives>,
    total: LoadedKernel,
}

impl Reducer {
    /// A collective.
    pub(crate) async fn new(comm: &Communicator) -> Result<Self> {
        let plain = Self::for_set_up(&comm.duplicate().await?).await?;
        Ok(Self {
            collectives: if comm.size() > 1 { Some(Collectives::new(comm).await?) } else { None },
            ..plain
        })
    }

    /// One that uses the communicator's own, slower allreduce, and so costs nothing to make.
    pub(crate) async fn for_set_up(comm: &Communicator) -> Result<Self> {
        check_fp64(comm.device())?;
        Ok(Self { comm: comm.clone(), collectives: None, total: comm.device().load(&kernel()).await? })
    }

    /// Submits the sums, or the maxima of values that are not negative, of as many equal runs of `partials` as there are `totals`.
    pub(crate) fn total(
        &self,
        queue: &Queue,
        op: ReduceOp,
        partials: View<'_, f64>,
        mut totals: ViewMut<'_, f64>,
    ) -> Result<Completion> {
        let (count, is_max) = (totals.len(), u32::from(op == ReduceOp::Max));
        let args = args![partials, Arg::overwrite(&mut totals), (partials.len() / count) as u32, is_max];
        // SAFETY: the arguments match `total.cl`, and each group has one total and one run.
        let own = unsafe { queue.launch(&self.total, grid(count), args) }?;
        Ok(match &self.collectives {
            Some(collectives) => collectives.allreduce(op, totals)?.event(),
            None if self.comm.size() > 1 => self.comm.allreduce(op, totals)?.event(),
            None => own,
        })
    }
}

/// As in `group.cl`.
pub(crate) fn merge(is_max: bool, total: f64, part: f64) -> f64 {
    match is_max {
        false => total + part,
        true if part > total || part.is_nan() => part,
        true => total,
    }
}

pub(crate) fn kernel() -> Kernel {
    fn on_host(args: &mut HostArgs<'_>) {
        let (partials, totals) = (args.read::<f64>(), args.write::<f64>());
        let (len, is_max) = (args.value::<u32>() as usize, args.value::<u32>() != 0);
        for (total, run) in totals.iter_mut().zip(partials.chunks(len)) {
            *total = run.iter().fold(0.0, |total, &part| merge(is_max, total, part));
        }
    }
    Kernel::new("total", with_group_functions(include_str!("kernels/total.cl")), on_host)
}
