//! Several right-hand sides in one solve.
//!
//! The columns are scaled to one tolerance, and the method iterates on them [as on one vector](super::wide). That is a *global* Krylov
//! method, and takes about the iterations of the hardest column. Each column then gets a solve of its own from where that has left it,
//! which as a rule only measures it. So a column's report means what that of a single solve does.

use std::ops::ControlFlow;

use wakeline_core::backend::Space;
use wakeline_core::{Buffer, Error, Queue, Result, View, ViewMut};

use super::watch::Callback;
use super::wide::{WideOperator, WidePreconditioner};
use super::{Options, Report, Solver, Stop, System};
use crate::band::{Band, Packer};
use crate::columns::check_columns;
use crate::vector::space::Reduction;
use crate::{Operator, Partition, Preconditioner, Scalar};

/// The most columns that iterate together. With more, the matrix is a small part of the bytes, and the method's vectors are large.
const MAX_TOGETHER: usize = 32;
/// Nor so many that their vectors take more than one part in this many of a device's memory, or of its budget.
const MEMORY_SHARE: u64 = 2;
/// The vectors of a solve and of its preconditioner, besides a basis. This is ample for any method with multigrid.
const OTHER_VECTORS: usize = 16;
/// The columns part company if this many iterations do not gain a factor of ten, since one of them may have no solution.
const PATIENCE: u64 = 1000;

/// b and x, which have `count` values for each row, each of as many `parts` as in a [`Band`].
pub(crate) struct Columns<'a, T: Scalar> {
    pub(crate) b: View<'a, T>,
    pub(crate) x: ViewMut<'a, T>,
    pub(crate) count: usize,
    pub(crate) parts: usize,
}

impl<T: Scalar> Solver<T> {
    /// Solves for `columns` right-hand sides at once, and gives a report for each. `b` and `x` have that many values for each row.
    ///
    /// Up to 32 of them iterate together, so that a product reads the matrix once for all, and sends one message. Your own operator and
    /// preconditioner take part in that through [`Operator::prepare_several`]. A column that is then not within the tolerance goes on
    /// alone, with the whole [limit](Options::max_iter) on iterations, so one that has no solution does not keep the others from theirs.
    /// The errors are those of [`solve`](Self::solve).
    ///
    /// The values are real. For several complex right-hand sides, use an [`AutoSolver`](crate::AutoSolver).
    pub async fn solve_columns<'a>(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        preconditioner: Option<&mut (dyn Preconditioner<T> + '_)>,
        b: impl Into<View<'a, T>>,
        x: impl Into<ViewMut<'a, T>>,
        columns: usize,
    ) -> Result<Vec<Report>> {
        let mut vectors = Columns { b: b.into(), x: x.into(), count: columns, parts: 1 };
        self.run_columns(queue, (a, preconditioner.map(|m| m as _)), &mut vectors, None).await
    }

    pub(crate) async fn run_columns(
        &mut self,
        queue: &Queue,
        system: System<'_, T>,
        vectors: &mut Columns<'_, T>,
        callback: Option<&mut Callback<'_>>,
    ) -> Result<Vec<Report>> {
        self.begin()?;
        let outcome = self.iterate_columns(queue, system, vectors, callback).await;
        self.end(outcome)
    }

    async fn iterate_columns(
        &self,
        queue: &Queue,
        (a, m): System<'_, T>,
        vectors: &mut Columns<'_, T>,
        callback: Option<&mut Callback<'_>>,
    ) -> Result<Vec<Report>> {
        let comm = &self.reducer.comm;
        let count = vectors.count;
        comm.check_same("numbers of right-hand sides", count as u64).await?;
        check_columns(count)?;
        if count == 1 {
            let vectors = (vectors.b, (&mut vectors.x).into());
            return Ok(vec![self.iterate(queue, &self.options, (a, m), vectors, callback).await?]);
        }
        let lens = [vectors.b.len(), vectors.x.len()];
        comm.agree_on_arguments(self.check_system(a, m.as_deref(), lens, count)).await?;

        let rows = a.row_partition().local_len(comm.rank());
        let widest = comm.allgather_value(self.widest_band(rows) as u64).await?.into_iter().min();
        let bands = count.div_ceil(widest.unwrap_or(1) as usize);
        let mut solve = Solve {
            rows,
            packer: Packer::load(comm.device()).await?,
            solver: self,
            queue,
            a,
            m: m.map(|m| m as _),
            callback: callback.map(|callback| callback as _),
            is_called_off: false,
        };
        let has_guess = solve.check_finite(vectors).await?;
        let mut reports = Vec::with_capacity(count);
        for index in 0..bands {
            let columns = index * count / bands..(index + 1) * count / bands;
            let band = vectors.band(columns.start, columns.len());
            let together = solve.together(vectors, band, has_guess).await?;
            for column in columns {
                reports.push(solve.alone(vectors, column, together.as_ref()).await?);
            }
        }
        Ok(reports)
    }

    /// The most columns that can iterate together on a rank with this many rows. It is at least 1.
    fn widest_band(&self, rows: usize) -> usize {
        let device = self.reducer.comm.device();
        let memory = device.budget(Space::Device).unwrap_or(device.info().capabilities.memory_bytes);
        let column = (OTHER_VECTORS + self.options.basis_vectors()) * size_of::<T>() * rows.max(1);
        let fitting = usize::try_from(memory / MEMORY_SHARE / column as u64).unwrap_or(usize::MAX);
        fitting.min(Partition::MAX_LOCAL / rows.max(1)).clamp(1, MAX_TOGETHER)
    }
}

impl<T: Scalar> Columns<'_, T> {
    fn band(&self, first: usize, count: usize) -> Band {
        Band { stride: self.count, first, count, parts: self.parts }
    }
}

struct Solve<'a, T: Scalar> {
    solver: &'a Solver<T>,
    queue: &'a Queue,
    a: &'a mut dyn Operator<T>,
    m: Option<&'a mut dyn Preconditioner<T>>,
    /// This rank's.
    rows: usize,
    packer: Packer<T>,
    callback: Option<&'a mut Callback<'a>>,
    /// Whether a callback has stopped the solve.
    is_called_off: bool,
}

impl<T: Scalar> Solve<'_, T> {
    /// Fails before any column has changed, if a single solve would for one of them. Says whether x is other than zero.
    async fn check_finite(&mut self, vectors: &Columns<'_, T>) -> Result<bool> {
        let space = self.solver.space.with_shape(vectors.b.len(), 1)?;
        let norm_of_b = space.value(self.queue, Reduction::Two, vectors.b, None).await?;
        let norm_of_x = space.value(self.queue, Reduction::Two, (&vectors.x).into(), None).await?;
        let has_guess = norm_of_x != 0.0;
        let are_finite = (norm_of_b + norm_of_x).is_finite();
        // From zero, all columns meet a fault of the matrix alike.
        for column in 0..if has_guess || !are_finite { vectors.count } else { 1 } {
            let (b, x) = self.column(vectors, column)?;
            if are_finite && self.residual_norms(&b, &x, 1).await?[0].is_finite() {
                continue;
            }
            let _measured = self.run_column((b, x), 0, 0).await.map_err(|error| match error {
                Error::InvalidArgument(cause) => {
                    Error::InvalidArgument(format!("while solving for column {column}: {cause}"))
                }
                error => error,
            })?;
        }
        Ok(has_guess)
    }

    /// Iterates on a band. Gives `None`, and changes nothing, if its columns must be taken one after another.
    async fn together(
        &mut self,
        vectors: &mut Columns<'_, T>,
        band: Band,
        has_guess: bool,
    ) -> Result<Option<Report>> {
        if self.is_called_off || !self.prepare(band.count).await? {
            return Ok(None);
        }
        let space = self.solver.space.with_shape(self.rows, band.count)?;
        let mut b = self.packed(vectors.b, band, None)?;
        let norms = space.values(self.queue, Reduction::Two, (&b).into(), None).await?;
        let (mut factors, target) = equalize::<T>(&self.solver.options, &norms);
        let on_device = self.queue.upload_new(factors.clone())?;
        self.packer.pack(self.queue, (vectors.b, band), Some(&on_device), &mut b)?;
        let mut x = self.packed((&vectors.x).into(), band, Some(&on_device))?;
        let mut before: Vec<_> = norms.iter().zip(&factors).map(|(norm, factor)| norm * factor).collect();
        if has_guess {
            before = self.residual_norms(&b, &x, band.count).await?;
            let sizes = space.values(self.queue, Reduction::Two, (&x).into(), None).await?;
            // A guess that is huge beside its b overflows when both are scaled.
            if !T::from_f64(before.iter().chain(&sizes).sum()).into().is_finite() {
                return Ok(None);
            }
        }

        let mut options = self.solver.options.clone().rtol(0.0).atol(target);
        options.patience.get_or_insert(PATIENCE);
        let rows = self.a.row_partition().clone();
        let mut a = WideOperator::new(self.a, band.count)?;
        let m = self.m.as_deref_mut().map(|m| WidePreconditioner::new(self.queue, m, rows, band.count));
        let mut m = m.transpose()?;
        let system: System<'_, T> = (&mut a, m.as_mut().map(|m| m as _));
        let callback = self.callback.as_deref_mut().map(|callback| callback as _);
        let report = self
            .solver
            .iterate(self.queue, &options, system, ((&b).into(), (&mut x).into()), callback)
            .await?;
        self.is_called_off = report.stop == Stop::Callback;

        if !report.converged {
            // All together are no worse than the guess, but one of them may be.
            let after = self.residual_norms(&b, &x, band.count).await?;
            for (factor, (after, before)) in factors.iter_mut().zip(after.iter().zip(before)) {
                *factor = if *after <= before { *factor } else { 0.0 };
            }
        }
        if report.iterations > 0 {
            let factors = self.queue.upload_new(factors)?;
            self.packer.unpack(self.queue, &x, Some(&factors), ((&mut vectors.x).into(), band))?;
        }
        Ok(Some(report))
    }

    /// Whether every rank's operator and preconditioner take that many columns.
    async fn prepare(&mut self, columns: usize) -> Result<bool> {
        let mut own = if columns > 1 { self.a.prepare_several(columns) } else { Ok(false) };
        if let (Ok(true), Some(m)) = (&own, self.m.as_deref_mut().filter(|m| m.diagonal().is_none())) {
            own = m.prepare_several(columns);
        }
        let comm = &self.solver.reducer.comm;
        let is_ready = comm.agree(own).await?;
        Ok(!comm.allgather_value(u8::from(is_ready)).await?.contains(&0))
    }

    /// Finishes one column, which may have iterated `together` with others.
    async fn alone(
        &mut self,
        vectors: &mut Columns<'_, T>,
        column: usize,
        together: Option<&Report>,
    ) -> Result<Report> {
        let used = together.map_or(0, |report| report.iterations);
        let max_iter = if self.is_called_off { 0 } else { self.solver.options.max_iter };
        let (mut report, x) = self.run_column(self.column(vectors, column)?, used, max_iter).await?;
        if report.iterations > 0 || report.relative_residual == 0.0 {
            let band = vectors.band(column, 1);
            self.packer.unpack(self.queue, &x, None, ((&mut vectors.x).into(), band))?;
        }
        if self.is_called_off && !report.converged {
            report.stop = Stop::Callback;
        }
        self.is_called_off |= report.stop == Stop::Callback;
        Ok(report.after(together.cloned()))
    }

    /// Solves for one column, which has had `used` iterations and may have `max_iter` more.
    async fn run_column(
        &mut self,
        (b, mut x): (Buffer<T>, Buffer<T>),
        used: u64,
        max_iter: u64,
    ) -> Result<(Report, Buffer<T>)> {
        let options = self.solver.options.clone().max_iter(max_iter);
        let mut counting_on = self.callback.as_deref_mut().map(|callback| {
            move |iteration, residual| -> ControlFlow<()> { callback(used + iteration, residual) }
        });
        let callback = counting_on.as_mut().map(|callback| callback as _);
        let system: System<'_, T> = (self.a, self.m.as_deref_mut().map(|m| m as _));
        let report =
            self.solver.iterate(self.queue, &options, system, ((&b).into(), (&mut x).into()), callback);
        Ok((report.await?, x))
    }

    /// Copies of one column of b and of x.
    fn column(&self, vectors: &Columns<'_, T>, column: usize) -> Result<(Buffer<T>, Buffer<T>)> {
        let band = vectors.band(column, 1);
        Ok((self.packed(vectors.b, band, None)?, self.packed((&vectors.x).into(), band, None)?))
    }

    fn packed(&self, whole: View<'_, T>, band: Band, factors: Option<&Buffer<f64>>) -> Result<Buffer<T>> {
        let mut packed = self.queue.alloc(self.rows * band.count)?;
        self.packer.pack(self.queue, (whole, band), factors, &mut packed)?;
        Ok(packed)
    }

    async fn residual_norms(&mut self, b: &Buffer<T>, x: &Buffer<T>, columns: usize) -> Result<Vec<f64>> {
        let space = self.solver.space.with_shape(self.rows, columns)?;
        let mut r = self.queue.alloc(b.len())?;
        self.a.apply_several(self.queue, x.into(), (&mut r).into(), columns)?;
        space.submit(self.queue, b.into(), Some((1.0.into(), (-1.0).into(), (&mut r).into())), None, None)?;
        space.values(self.queue, Reduction::Two, (&r).into(), None).await
    }
}

/// A factor for each column, whose b has this norm, and the one norm of the residual that all scaled columns must then reach. A column
/// whose factor is 0 takes no part.
fn equalize<T: Scalar>(options: &Options, norms: &[f64]) -> (Vec<f64>, f64) {
    let tolerance_of = |norm: f64| options.targets::<T>(norm).0 / norm;
    let target = norms.iter().map(|&norm| tolerance_of(norm)).fold(1.0, f64::min);
    let factor_of = |&norm: &f64| {
        let factor = if target > 0.0 { target / tolerance_of(norm) } else { 1.0 } / norm;
        if factor.is_finite() { factor } else { 0.0 }
    };
    (norms.iter().map(factor_of).collect(), target)
}
