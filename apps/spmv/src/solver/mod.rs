//! Krylov solvers whose scalars stay on the device.

mod basis;
mod best;
mod bicgstab;
mod cg;
mod engine;
mod gmres;
mod minres;
mod options;
mod pipelined_cg;
mod replays;
mod report;
mod restarts;
mod row_scales;
mod several;
mod stopping;
mod symmetry;
mod watch;
mod wide;

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use wakeline_core::comm::{Communicator, JointRecorder};
use wakeline_core::{Device, DeviceKind, Error, Kernel, Preload, Queue, Result, View, ViewMut};

use crate::columns::check_len;
use crate::fused::{SUMS, Sweeper};
use crate::operator::check_square;
use crate::preload::add_solver;
use crate::reducer::Reducer;
use crate::vector::space::Space;
use crate::{Operator, Preconditioner, Scalar, ensure};
use engine::{Engine, Iteration, Vectors};
pub use options::{Method, Options};
use replays::{Replayer, Replays};
pub use report::{Report, Stop};
pub(crate) use several::Columns;
use watch::{Callback, Watch};

/// Up to this many partial results of each sum, an allreduce of them all takes no longer than one of their totals.
const MAX_SHARED_PARTIALS: u64 = 128;

/// Solves Ax = b, any number of times.
///
/// An iteration is recorded once and replayed, and its scalars never leave the device. The host keeps a few iterations ahead, and
/// those past the one that converged change nothing. Dot products are summed in `f64` and in a fixed order, so a solve repeats exactly.
///
/// ```
/// use wakeline_spmv::{DistributedMatrix, Distribution, Method, Options, Solver};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let comm = wakeline_core::comm::Communicator::single(wakeline_reference::open()?)?;
/// # let queue = comm.device().queue()?;
/// let mut a = DistributedMatrix::<f64>::load(&comm, &"stencil7:4".parse()?, Distribution::Even).await?;
/// let b = queue.upload_new(vec![1.0; a.local_rows()])?;
/// let mut x = comm.device().alloc(a.local_columns())?; // the guess is zero
/// let mut solver = Solver::new(&comm, Options::new(Method::Cg).rtol(1e-10)).await?;
///
/// let report = solver.solve(&queue, &mut a, None, &b, &mut x).await?;
///
/// report.check()?;
/// assert!(report.relative_residual <= 1e-10);
/// # Ok(()) }) }
/// ```
pub struct Solver<T: Scalar> {
    pub(crate) options: Options,
    reducer: Arc<Reducer>,
    /// `None` if iterations are not to be replayed.
    replayer: Option<Replayer>,
    is_on_cpus: bool,
    /// A solve among several ranks has begun, and not ended alike on all.
    is_interrupted: bool,
    common: engine::Kernels<T>,
    row_scale_kernels: row_scales::LazyKernels<T>,
    kernels: Kernels<T>,
    /// It has no rows, and keeps its kernels loaded for each solve.
    space: Space<T>,
}

/// An operator and its preconditioner.
type System<'a, T> = (&'a mut dyn Operator<T>, Option<&'a mut dyn Preconditioner<T>>);

enum Kernels<T: Scalar> {
    Cg(cg::Kernels<T>),
    PipelinedCg(pipelined_cg::Kernels<T>),
    BiCgStab(bicgstab::Kernels<T>),
    Gmres(gmres::CycleKernels<T>),
    Minres(minres::Kernels<T>),
}

impl<T: Scalar> Solver<T> {
    /// Sets up the reductions and compiles the method. It is a collective.
    pub async fn new(comm: &Communicator, options: Options) -> Result<Self> {
        let device = comm.device();
        comm.check_same("options for the solver", options.words::<T>()).await?;
        options.check()?;
        add_solver::<T>(device.preload(), options.method).await;
        let mut reducer = Reducer::new(comm).await?;
        let own = [device.info().kind == DeviceKind::Cpu, device.info().capabilities.graphs, options.replays];
        let all = comm.allgather_value(own.map(u8::from)).await?;
        let [is_on_cpus, has_graphs, replays] =
            [0, 1, 2].map(|answer| all.iter().all(|theirs| theirs[answer] == 1));
        let kernels = match options.method {
            Method::Cg => Kernels::Cg(cg::Kernels::load(device).await?),
            Method::PipelinedCg => Kernels::PipelinedCg(pipelined_cg::Kernels::load(device).await?),
            Method::BiCgStab => Kernels::BiCgStab(bicgstab::Kernels::load(device).await?),
            Method::Gmres => Kernels::Gmres(gmres::CycleKernels::load(device, false).await?),
            Method::FlexibleGmres => Kernels::Gmres(gmres::CycleKernels::load(device, true).await?),
            Method::Minres => Kernels::Minres(minres::Kernels::load(device).await?),
        };
        let recorder = if replays { Some(JointRecorder::new(&reducer.comm).await?) } else { None };
        if recorder.as_ref().is_some_and(|recorder| recorder.check_planned().is_ok()) {
            reducer.keep_order_of_rank();
        }
        let reducer = Arc::new(reducer);
        let replayer = recorder.map(|recorder| Replayer::new(recorder, comm.size(), has_graphs));
        Ok(Self {
            options,
            replayer,
            space: Space::new(reducer.clone(), 0, 1).await?,
            reducer,
            is_on_cpus,
            is_interrupted: false,
            common: engine::Kernels::load(device).await?,
            row_scale_kernels: Default::default(),
            kernels,
        })
    }

    /// Improves `x`, which is the initial guess, until it solves Ax = b. Both are this rank's parts. It is a collective.
    ///
    /// A matrix that is not square, a wrong length or a NaN in the input is an error on all ranks, and leaves `x` as it was. Any
    /// other failure to converge is in the [`Report`], and leaves the best `x` that was measured, whose residual is no worse than
    /// the guess's. If `b` is zero, so is `x`.
    ///
    /// Among several ranks, dropping the future, or an error that is not about the input, leaves them out of step, and this solver then refuses to go on. For a deadline, use
    /// [`solve_with`](Self::solve_with). Pass an `Option` of a concrete preconditioner as `m.as_mut().map(|m| m as _)`.
    pub async fn solve<'a>(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        preconditioner: Option<&mut (dyn Preconditioner<T> + '_)>,
        b: impl Into<View<'a, T>>,
        x: impl Into<ViewMut<'a, T>>,
    ) -> Result<Report> {
        self.begin()?;
        let system: System<'_, T> = (a, preconditioner.map(|m| m as _));
        let outcome = self.iterate(queue, &self.options, system, (b.into(), x.into()), None).await;
        self.end(outcome)
    }

    /// The same, and gives `callback` each iteration's number, from 1, and its relative residual.
    ///
    /// It hears of them in bunches, when the host [looks](Options::check_every). If it breaks on any rank, all stop after the
    /// iterations that are under way. Some ranks may call [`solve`](Self::solve) instead.
    pub async fn solve_with<'a>(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        preconditioner: Option<&mut (dyn Preconditioner<T> + '_)>,
        b: impl Into<View<'a, T>>,
        x: impl Into<ViewMut<'a, T>>,
        mut callback: impl FnMut(u64, f64) -> ControlFlow<()> + Send,
    ) -> Result<Report> {
        self.begin()?;
        let system: System<'_, T> = (a, preconditioner.map(|m| m as _));
        let vectors = (b.into(), x.into());
        let outcome = self.iterate(queue, &self.options, system, vectors, Some(&mut callback)).await;
        self.end(outcome)
    }

    /// Fails, with the reason, if the ranks cannot [plan](JointRecorder) their iterations, so that the host takes part in each message.
    pub fn check_planned(&self) -> Result<()> {
        let switched_off = || Error::Unsupported("replays are switched off".into());
        self.replayer.as_ref().ok_or_else(switched_off)?.recorder.check_planned()
    }

    /// Until [`end`](Self::end), the ranks count as out of step.
    fn begin(&mut self) -> Result<()> {
        ensure!(
            !self.is_interrupted,
            "an earlier solve failed or was dropped unfinished, so the ranks are out of step"
        );
        self.is_interrupted = self.reducer.comm.size() > 1;
        Ok(())
    }

    fn end<R>(&mut self, outcome: Result<R>) -> Result<R> {
        // Bad input is refused on all ranks together. Any other error may be this rank's alone.
        self.is_interrupted &=
            !matches!(outcome, Ok(_) | Err(Error::InvalidArgument(_) | Error::Mismatch(_)));
        outcome
    }

    /// `options` differ from its own at most in when to stop.
    async fn iterate(
        &self,
        queue: &Queue,
        options: &Options,
        (a, m): System<'_, T>,
        (b, x): (View<'_, T>, ViewMut<'_, T>),
        callback: Option<&mut Callback<'_>>,
    ) -> Result<Report> {
        let comm = &self.reducer.comm;
        let device = queue.device();
        let rows = a.row_partition().clone();
        let diagonal = m.as_ref().and_then(|m| m.diagonal());
        let len = rows.local_len(comm.rank());
        let is_general = m.is_some() && diagonal.is_none();
        let own = self.check_system(a, m.as_deref(), [b.len(), x.len()], 1);
        let longest = (0..rows.ranks()).map(|rank| rows.local_len(rank)).max().unwrap_or(0).max(1);
        let call = Call {
            groups: Sweeper::<T>::groups_for(device, longest) as u64,
            partition: rows.fingerprint(),
            revision: a.revision(),
            is_general: is_general.into(),
            can_replay: m.as_ref().is_none_or(|m| m.can_be_replayed()).into(),
            has_callback: callback.is_some().into(),
            is_refused: own.is_err().into(),
            row_size_ratio: a.row_size_ratio().filter(|ratio| *ratio >= 1.0).unwrap_or(f64::INFINITY),
        };
        let call = agree(comm, own, call).await?;

        let shares_partials = comm.size() == 1 || call.groups <= MAX_SHARED_PARTIALS;
        let groups =
            if shares_partials { call.groups as usize } else { Sweeper::<T>::groups_for(device, len) };
        let mut d = device.alloc(diagonal.map_or(0, |d| d.len()))?;
        diagonal.map(|diagonal| queue.copy(diagonal, &mut d)).transpose()?;
        let mut vectors = Vectors { x, r: device.alloc(len)?, t: device.alloc(len)?, d };
        let mut engine = Engine {
            queue,
            reducer: &self.reducer,
            common: &self.common,
            row_scale_kernels: &self.row_scale_kernels,
            a,
            m: m.filter(|_| is_general).map(|m| m as _),
            b,
            sweeper: Sweeper::with_groups(device, len, groups)?,
            totals: (!shares_partials).then(|| device.alloc(SUMS)).transpose()?,
            ones: device.alloc(0)?,
            weights: None,
            unscaled: None,
        };
        let usual = if call.can_replay == 1 { self.usual_interval(longest, is_general) } else { 1 };
        let every = self.options.check_every.unwrap_or(usual) as u64;
        let watch = Watch {
            every,
            replays: Replays::new(self.replayer.as_ref().filter(|_| call.can_replay == 1)),
            callback: callback.map(|callback| callback as _),
            has_callbacks: call.has_callback == 1,
            patience: options.patience,
            needs_symmetry: options.method.needs_symmetry(),
            stop: None,
            norm_of_b: 0.0,
            history: Vec::new(),
        };
        let space = self.space.with_shape(len, 1)?;
        let mut method = self.method(device, len, options.max_terms())?;
        restarts::solve(options, &space, call.row_size_ratio, watch, &mut *method, &mut engine, &mut vectors)
            .await
    }

    /// Checks this rank's arguments. b and x have these `lens`, and should have `columns` elements for each row.
    fn check_system(
        &self,
        a: &dyn Operator<T>,
        m: Option<&dyn Preconditioner<T>>,
        lens: [usize; 2],
        columns: usize,
    ) -> Result<()> {
        check_square(a, "a solver")?;
        let comm = &self.reducer.comm;
        let rows = a.row_partition();
        ensure!(
            rows.ranks() == comm.size(),
            "an operator on {} ranks was given to a solver on {}",
            rows.ranks(),
            comm.size()
        );
        ensure!(
            m.and_then(|m| m.partition()).is_none_or(|own| own == rows),
            "the preconditioner is not divided like the operator's rows"
        );
        let owned = (rows.local_len(comm.rank()), "rows");
        check_len("b", lens[0], owned, columns)?;
        check_len("x", lens[1], owned, columns)?;
        m.and_then(|m| m.diagonal()).map_or(Ok(()), |d| check_len("the preconditioner", d.len(), owned, 1))
    }

    fn method(&self, device: &Device, len: usize, max_terms: usize) -> Result<Box<dyn Iteration<T> + '_>> {
        Ok(match &self.kernels {
            Kernels::Cg(k) => Box::new(cg::Cg::new(k, device, len)?),
            Kernels::PipelinedCg(k) => Box::new(pipelined_cg::PipelinedCg::new(k, device, len)?),
            Kernels::BiCgStab(k) => Box::new(bicgstab::BiCgStab::new(k, device, len)?),
            Kernels::Minres(k) => Box::new(minres::Minres::new(k, device, len)?),
            Kernels::Gmres(k) => Box::new(gmres::Gmres::new(k, device, len, max_terms)?),
        })
    }

    /// Enough iterations to hide a look behind. Up to twice as many products are wasted at the end.
    fn usual_interval(&self, longest: usize, is_general: bool) -> usize {
        let between_looks: usize = if self.is_on_cpus { 1 << 15 } else { 1 << 22 };
        if is_general {
            (between_looks / 16 / longest).clamp(1, 2)
        } else {
            (between_looks / longest).clamp(1, 16)
        }
    }
}

/// What ranks tell each other at the start of a solve.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Call {
    /// The groups of a sweep over the most rows that any rank has. The ranks agree on `u64::MAX` if their devices differ in that.
    groups: u64,
    partition: u64,
    revision: u64,
    /// Whether there is a preconditioner that is not a diagonal.
    is_general: u64,
    can_replay: u64,
    has_callback: u64,
    is_refused: u64,
    row_size_ratio: f64,
}

/// Fails on all ranks if any has bad arguments, or if their partitions, revisions or kinds of preconditioner differ. The result says whether
/// any rank has a callback, and has the largest ratio.
async fn agree(comm: &Communicator, own: Result<()>, mut call: Call) -> Result<Call> {
    if comm.size() == 1 {
        return own.map(|()| call);
    }
    let all = comm.allgather_value(call).await?;
    if all.iter().any(|theirs| theirs.is_refused == 1) {
        comm.agree_on_arguments(own).await?;
    }
    for (rank, theirs) in all.iter().enumerate() {
        if (theirs.partition, theirs.is_general) != (all[0].partition, all[0].is_general) {
            return Err(Error::Mismatch(format!(
                "ranks 0 and {rank} gave the solver different partitions, or different kinds of preconditioner"
            )));
        }
        if theirs.revision != all[0].revision {
            return Err(Error::Mismatch(format!(
                "rank 0 has replaced the matrix's values {} times, and rank {rank} {} times: every rank must apply each assembly",
                all[0].revision, theirs.revision
            )));
        }
        call.groups = if theirs.groups == call.groups { call.groups } else { u64::MAX };
        call.can_replay &= theirs.can_replay;
        call.has_callback |= theirs.has_callback;
        call.row_size_ratio = call.row_size_ratio.max(theirs.row_size_ratio);
    }
    Ok(call)
}

impl<T: Scalar> fmt::Debug for Solver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Solver").field(&self.options).finish()
    }
}

/// Adds the sweeps and steps of a method.
pub(crate) fn preload<T: Scalar>(preload: Preload, method: Method) -> Preload {
    let preload = preload.with_kernels(engine::Kernels::<T>::definitions);
    match method {
        Method::Cg => preload.with_kernels(cg::Kernels::<T>::definitions),
        Method::PipelinedCg => preload.with_kernels(pipelined_cg::Kernels::<T>::definitions),
        Method::BiCgStab => preload.with_kernels(bicgstab::Kernels::<T>::definitions),
        Method::Gmres | Method::FlexibleGmres => preload.with_kernels(gmres::CycleKernels::<T>::definitions),
        Method::Minres => preload.with_kernels(minres::Kernels::<T>::definitions),
    }
}

pub(crate) fn kernels<T: Scalar>() -> Result<Vec<Kernel>> {
    let lists = [
        engine::Kernels::<T>::definitions()?,
        cg::Kernels::<T>::definitions()?,
        pipelined_cg::Kernels::<T>::definitions()?,
        bicgstab::Kernels::<T>::definitions()?,
        minres::Kernels::<T>::definitions()?,
        row_scales::Kernels::<T>::definitions()?,
        gmres::CycleKernels::<T>::definitions()?,
        vec![row_scales::fill_probe::<T>::definition()?],
    ];
    Ok(lists.concat())
}
