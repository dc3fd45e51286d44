//! Several right-hand sides in one solve.
//!
//! The columns are scaled to one tolerance, and the method iterates on them [as on one vector](super::wide). That is a *global* Krylov
//! method, and takes about the iterations of the hardest column. Each column then gets a solve of its own from where that has left it,
//! which as a rule only measures it. So a column's report means what that of a single solve does.

use std::ops::ControlFlow;

use wakeline_core::{Buffer, Error, Queue, Result, View, ViewMut};

use super::watch::Callback;
use super::wide::{WideOperator, WidePreconditioner};
use super::{Options, Report, Solver, Stop, System};
use crate::columns::{Band, Packer, check_columns};
use crate::vector::space::{Reduction, Space};
use crate::{Operator, Partition, Preconditioner, Scalar};

/// The most columns that iterate together. With more, the matrix is a small part of the bytes, and the method's vectors are large.
const MAX_TOGETHER: usize = 32;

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
    /// Up to 32 of them iterate together, so that a product reads the matrix once for all, and sends one message. Each is held to the
    /// tolerance by itself, and one that has no solution does not keep the others from theirs. The errors are those of
    /// [`solve`](Self::solve). Your own operator and preconditioner take part in that through [`Operator::prepare_several`].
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
        (a, m): System<'_, T>,
        vectors: &mut Columns<'_, T>,
        callback: Option<&mut Callback<'_>>,
    ) -> Result<Vec<Report>> {
        self.check_in_step()?;
        let comm = self.reducer.comm.clone();
        let count = vectors.count;
        comm.check_same("numbers of right-hand sides", count as u64).await?;
        check_columns(count)?;
        let options = self.options.clone();
        if count == 1 {
            return Ok(vec![
                self.run(queue, &options, (a, m), (vectors.b, (&mut vectors.x).into()), callback).await?,
            ]);
        }
        let lens = [vectors.b.len(), vectors.x.len()];
        comm.agree_on_arguments(self.check_system(a, m.as_deref(), lens, count)).await?;

        let partition = a.row_partition();
        let longest = (0..comm.size()).map(|rank| partition.local_len(rank)).fold(1, usize::max);
        let bands = count.div_ceil(MAX_TOGETHER.min(Partition::MAX_LOCAL / longest));
        let mut solve = Solve {
            rows: partition.local_len(comm.rank()),
            packer: Packer::load(comm.device()).await?,
            solver: self,
            queue,
            a,
            m: m.map(|m| m as _),
            options,
            callback: callback.map(|callback| callback as _),
            is_called_off: false,
        };
        solve.check_finite(vectors).await?;
        let mut reports = Vec::with_capacity(count);
        for index in 0..bands {
            let columns = index * count / bands..(index + 1) * count / bands;
            let together = solve.together(vectors, vectors.band(columns.start, columns.len())).await?;
            for column in columns {
                reports.push(solve.alone(vectors, column, together.as_ref()).await?);
            }
        }
        Ok(reports)
    }
}

impl<T: Scalar> Columns<'_, T> {
    fn band(&self, first: usize, count: usize) -> Band {
        Band { stride: self.count, first, count, parts: self.parts }
    }
}

struct Solve<'a, T: Scalar> {
    solver: &'a mut Solver<T>,
    queue: &'a Queue,
    a: &'a mut dyn Operator<T>,
    m: Option<&'a mut dyn Preconditioner<T>>,
    /// This rank's.
    rows: usize,
    packer: Packer<T>,
    options: Options,
    callback: Option<&'a mut Callback<'a>>,
    /// Whether a callback has stopped the solve.
    is_called_off: bool,
}

impl<T: Scalar> Solve<'_, T> {
    /// Fails before any column has changed, if a single solve would for one of them.
    async fn check_finite(&mut self, vectors: &Columns<'_, T>) -> Result<()> {
        let space = self.solver.space.with_shape(vectors.b.len(), 1)?;
        let norm_of_b = space.value(self.queue, Reduction::Two, vectors.b, None).await?;
        let norm_of_x = space.value(self.queue, Reduction::Two, (&vectors.x).into(), None).await?;
        if !(norm_of_b + norm_of_x).is_finite() {
            for column in 0..vectors.count {
                let _measured = self.run_column(vectors, column, 0, 0).await?;
            }
        }
        Ok(())
    }

    /// Iterates on a band. Gives `None`, and changes nothing, if its columns must be taken one after another.
    async fn together(&mut self, vectors: &mut Columns<'_, T>, band: Band) -> Result<Option<Report>> {
        if self.is_called_off || !self.prepare(band.count).await? {
            return Ok(None);
        }
        let space = self.solver.space.with_shape(self.rows, band.count)?;
        let mut b = self.packed(vectors.b, band, None)?;
        let norms = space.values(self.queue, Reduction::Two, (&b).into(), None).await?;
        let (mut factors, target) = equalize::<T>(&self.options, &norms);
        let on_device = self.queue.upload_new(factors.clone())?;
        self.packer.pack(self.queue, (vectors.b, band), Some(&on_device), &mut b)?;
        let mut x = self.packed((&vectors.x).into(), band, Some(&on_device))?;

        let options = self.options.clone().rtol(0.0).atol(target);
        let mut a = WideOperator::new(self.a, band.count)?;
        let m = self.m.as_deref_mut().map(|m| WidePreconditioner::new(self.queue, m, band.count));
        let mut m = m.transpose()?;
        let system: System<'_, T> = (&mut a, m.as_mut().map(|m| m as _));
        let callback = self.callback.as_deref_mut();
        let report = match self
            .solver
            .run(self.queue, &options, system, ((&b).into(), (&mut x).into()), callback)
            .await
        {
            // Either the scaling has overflowed, or the first column's own solve will find the same and name its row.
            Err(Error::InvalidArgument(_)) => return Ok(None),
            outcome => outcome?,
        };
        self.is_called_off = report.stop == Stop::Callback;

        if !report.converged {
            // All together are no worse than the guess, but one of them may be.
            let guess = self.packed((&vectors.x).into(), band, Some(&on_device))?;
            let before = self.residual_norms(&space, &b, &guess).await?;
            let after = self.residual_norms(&space, &b, &x).await?;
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
        let mut is_ready = columns > 1 && self.a.prepare_several(columns)?;
        if let Some(m) = self.m.as_deref_mut().filter(|m| is_ready && m.diagonal().is_none()) {
            is_ready = m.prepare_several(columns)?;
        }
        Ok(!self.solver.reducer.comm.allgather_value(u8::from(is_ready)).await?.contains(&0))
    }

    /// Finishes one column, which may have iterated `together` with others.
    async fn alone(
        &mut self,
        vectors: &mut Columns<'_, T>,
        column: usize,
        together: Option<&Report>,
    ) -> Result<Report> {
        let used = together.map_or(0, |report| report.iterations);
        let left = if self.is_called_off { 0 } else { self.options.max_iter - used };
        let (mut report, x) = self.run_column(vectors, column, used, left).await?;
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

    /// Solves for a copy of one column, which has had `used` iterations and may have `left` more.
    async fn run_column(
        &mut self,
        vectors: &Columns<'_, T>,
        column: usize,
        used: u64,
        left: u64,
    ) -> Result<(Report, Buffer<T>)> {
        let b = self.packed(vectors.b, vectors.band(column, 1), None)?;
        let mut x = self.packed((&vectors.x).into(), vectors.band(column, 1), None)?;
        let options = self.options.clone().max_iter(left);
        let mut counting_on = self.callback.as_deref_mut().map(|callback| {
            move |iteration, residual| -> ControlFlow<()> { callback(used + iteration, residual) }
        });
        let callback = counting_on.as_mut().map(|callback| callback as _);
        let system: System<'_, T> = (self.a, self.m.as_deref_mut().map(|m| m as _));
        match self.solver.run(self.queue, &options, system, ((&b).into(), (&mut x).into()), callback).await {
            Err(Error::InvalidArgument(cause)) if !cause.starts_with("the matrix") => {
                Err(Error::InvalidArgument(format!("in column {column}, {cause}")))
            }
            outcome => Ok((outcome?, x)),
        }
    }

    fn packed(&self, whole: View<'_, T>, band: Band, factors: Option<&Buffer<f64>>) -> Result<Buffer<T>> {
        let mut packed = self.queue.alloc(self.rows * band.count)?;
        self.packer.pack(self.queue, (whole, band), factors, &mut packed)?;
        Ok(packed)
    }

    async fn residual_norms(&mut self, space: &Space<T>, b: &Buffer<T>, x: &Buffer<T>) -> Result<Vec<f64>> {
        let mut r = self.queue.alloc(b.len())?;
        self.a.apply_several(self.queue, x.into(), (&mut r).into(), space.columns)?;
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
