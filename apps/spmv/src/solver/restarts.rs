//! A whole solve. A method's own residual drifts from the true one, so only the true one decides, and the method starts afresh from
//! it for as long as that helps.

use bytemuck::Zeroable;
use wakeline_core::{Error, Result, View};
use wakeline_primitives::HostCollectives;

use super::engine::{Engine, Iteration, Vectors};
use super::watch::Watch;
use super::{Options, Report, Stop};
use crate::Scalar;
use crate::fused::{self, State};
use crate::vector::space::{Reduction, Space};

/// It gives up after this many starts in a row that have not brought the residual a tenth below its least.
const PATIENCE: u32 = 3;
const DIVERGENCE: f64 = 1e12;

pub(super) async fn solve<T: Scalar>(
    options: &Options,
    space: &Space<T>,
    mut watch: Watch<'_>,
    method: &mut dyn Iteration<T>,
    e: &mut Engine<'_, T>,
    v: &mut Vectors<'_, T>,
) -> Result<Report> {
    watch.norm_of_b = space.value(e.queue, Reduction::Two, e.b, None).await?;
    let mut norm = true_norm(space, e, v).await?;
    let norm_of_x = space.value(e.queue, Reduction::Two, (&v.x).into(), None).await?;
    if ![norm, norm_of_x, watch.norm_of_b].iter().all(|norm| norm.is_finite()) {
        return Err(blame(e, v).await?);
    }
    if watch.norm_of_b == 0.0 {
        e.queue.copy(e.b, &mut v.x)?.await?;
        return Ok(Report {
            converged: true,
            stop: Stop::Converged,
            iterations: 0,
            relative_residual: 0.0,
            history: vec![0.0],
        });
    }
    watch.history.push(norm / watch.norm_of_b);

    let (target, ceiling) = (options.atol.max(options.rtol * watch.norm_of_b), DIVERGENCE * norm);
    let (mut iterations, mut least, mut failures, mut stop) = (0, norm, 0, None);
    let stop = loop {
        match stop {
            _ if norm <= target => break confirm(space, e, v, target, watch.norm_of_b).await?,
            Some(stop) => break stop,
            None if !norm.is_finite() => break Stop::NotFinite,
            None if watch.is_stopped => break Stop::Callback,
            None if iterations == options.max_iter => break Stop::IterationLimit,
            None => {}
        }
        let first = State {
            iteration: iterations,
            limit: options.max_iter,
            most_terms: options.most_terms() as u64,
            ..scaled::<T>(norm, target, ceiling)
        };
        e.set_state(first)?;
        e.scale_residual(v)?;
        let end = watch.run(&first, method, e, v).await?;
        norm = true_norm(space, e, v).await?;

        (least, failures) = if norm < 0.9 * least { (norm, 0) } else { (least, failures + 1) };
        let is_hopeless = failures == PATIENCE || end.iteration == iterations;
        iterations = end.iteration;
        stop = match end.status {
            fused::RUNNING | fused::LIMIT => None,
            fused::DIVERGED => Some(Stop::Diverged),
            fused::NOT_FINITE => Some(Stop::NotFinite),
            fused::INDEFINITE_MATRIX => Some(Stop::IndefiniteMatrix),
            fused::INDEFINITE_PRECONDITIONER => Some(Stop::IndefinitePreconditioner),
            fused::BREAKDOWN => is_hopeless.then_some(Stop::Breakdown),
            _ => is_hopeless.then_some(Stop::Stagnated),
        };
    };
    let (converged, relative_residual) = (stop == Stop::Converged, norm / watch.norm_of_b);
    Ok(Report { converged, stop, iterations, relative_residual, history: watch.history })
}

/// Where the terms of Ax are far larger than b, rounding alone can make the residual pass. That seldom happens to a multiple of the
/// system too. It spoils `r` and `t`.
async fn confirm<T: Scalar>(
    space: &Space<T>,
    e: &mut Engine<'_, T>,
    v: &mut Vectors<'_, T>,
    target: f64,
    norm_of_b: f64,
) -> Result<Stop> {
    let factor = T::from_f64(std::f64::consts::FRAC_1_SQRT_2).into();
    space.submit(e.queue, (&v.x).into(), Some((factor.into(), 0.0.into(), (&mut v.r).into())), None, None)?;
    e.product(&v.r, &mut v.t)?;
    space.submit(e.queue, e.b, Some((factor.into(), (-1.0).into(), (&mut v.t).into())), None, None)?;
    let again = space.value(e.queue, Reduction::Two, (&v.t).into(), None).await? / factor;
    let epsilon = if size_of::<T>() == 4 { f32::EPSILON.into() } else { f64::EPSILON };
    Ok(if again <= 2.0 * target + 4.0 * epsilon * norm_of_b { Stop::Converged } else { Stop::Imprecise })
}

/// A state in which a residual of this norm has one near 1.
fn scaled<T: Scalar>(norm: f64, target: f64, ceiling: f64) -> State {
    // Below the floor, a method's own residual means nothing, and would go on to underflow.
    let (range, floor) = if size_of::<T>() == 4 { (100.0, 1e-10) } else { (1000.0, 1e-20) };
    let scale = norm.log2().round().clamp(-range, range).exp2();
    State {
        scale,
        inverse_scale: 1.0 / scale,
        target: target.max(floor * norm) / scale,
        ceiling: ceiling / scale,
        ..State::zeroed()
    }
}

/// ‖b − Ax‖. It leaves the product in `t`.
async fn true_norm<T: Scalar>(
    space: &Space<T>,
    e: &mut Engine<'_, T>,
    v: &mut Vectors<'_, T>,
) -> Result<f64> {
    e.set_state(State { inverse_scale: 1.0, ..State::zeroed() })?;
    e.residual(v)?;
    space.value(e.queue, Reduction::Two, (&v.r).into(), None).await
}

/// Finds which input makes the first residual other than finite.
async fn blame<T: Scalar>(e: &mut Engine<'_, T>, v: &mut Vectors<'_, T>) -> Result<Error> {
    let host = HostCollectives::new(&e.reducer.comm)?;
    for (name, vector) in
        [("initial guess", View::from(&v.x)), ("matrix", (&v.t).into()), ("right-hand side", e.b)]
    {
        let first = e.queue.download(vector)?.await?.iter().position(|&value| !value.into().is_finite());
        if let Some(row) = host
            .least(first.and_then(|local| e.a.row_partition().indices(host.comm.rank()).nth(local)))
            .await?
        {
            let or_else =
                if name == "matrix" { ", or its product with the guess overflows there" } else { "" };
            return Ok(Error::InvalidArgument(format!(
                "the {name} has a NaN or an infinity in row {row}{or_else}"
            )));
        }
    }
    Ok(Error::InvalidArgument(format!(
        "the right-hand side, the guess or the first residual is too large for {}",
        T::NAME
    )))
}
