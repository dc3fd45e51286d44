//! Sums of squares along rows, in `f64`. A team of neighbouring lanes takes each row.

use wakeline_core::Device;
use wakeline_core::lang::*;

use crate::kernel::{Shape, is_host};
use crate::real::Stored;

const LANES: usize = 256;

/// The lanes of a team. The host reads a row fastest from end to end.
pub(crate) fn team_for(device: &Device) -> usize {
    if is_host(device) { 1 } else { 16 }
}

pub(crate) fn groups_for(rows: usize, team: usize) -> usize {
    rows.div_ceil(LANES / team)
}

/// A lane's row, and its place in its team.
#[helper]
fn place(group_index: usize, lane: Lane, team: usize) -> (usize, usize) {
    ((group_index * LANES + lane.index()) / team, lane.index() % team)
}

/// Gives the last lane of each team the sum over that team.
#[helper]
fn sum_in_teams(group: Group<LANES>, team: usize, sums: &mut Lanes<f64, LANES>) {
    let mut before = group.each(|lane| sums[lane]);
    group.scan_runs(&mut before, team, 0.0, |earlier, later| earlier + later);
    group.each(|lane| sums[lane] += before[lane]);
}

/// Each row's squared distance to the centroid of its label.
#[kernel]
pub(crate) fn measure<T: Stored>(
    group: Group<LANES>,
    #[constant] team: usize,
    shape: Shape,
    values: &[T],
    factors: &[T::Real],
    centroids: &[T::Real],
    labels: &[u32],
    distances: &[Relaxed<f64>],
) {
    let dims = shape.dims as usize;
    let mut sums = group.each(|lane| {
        let (row, member) = place(group.index(), lane, team);
        let mut sum = 0.0;
        if row < distances.len() && member < dims {
            let own = row * dims;
            let theirs = labels[row] as usize * dims;
            let factor = if shape.is_cosine != 0 { factors[row] } else { T::Real::ONE };
            let own = &values[own..own + dims];
            let theirs = &centroids[theirs..theirs + dims];
            for (&value, &target) in own[member..].iter().zip(&theirs[member..]).step_by(team) {
                let difference = (value.cast::<T::Real>() * factor).cast::<f64>() - target.cast::<f64>();
                sum += difference * difference;
            }
        }
        sum
    });
    sum_in_teams(group, team, &mut sums);
    group.each(|lane| {
        let (row, member) = place(group.index(), lane, team);
        if row < distances.len() && member == team - 1 {
            distances[row].store(sums[lane]);
        }
    });
}

/// One over each row's length. A row that has no such number gets a NaN, for the inspection to find.
#[kernel]
pub(crate) fn find_factors<T: Stored>(
    group: Group<LANES>,
    #[constant] team: usize,
    dims: usize,
    values: &[T],
    factors: &[Relaxed<T::Real>],
) {
    let mut sums = group.each(|lane| {
        let (row, member) = place(group.index(), lane, team);
        let mut sum = 0.0;
        if row < factors.len() && member < dims {
            for &value in values[row * dims + member..(row + 1) * dims].iter().step_by(team) {
                sum += value.cast::<f64>() * value.cast::<f64>();
            }
        }
        sum
    });
    sum_in_teams(group, team, &mut sums);
    group.each(|lane| {
        let (row, member) = place(group.index(), lane, team);
        if row < factors.len() && member == team - 1 {
            let factor: T::Real = sums[lane].sqrt().recip().cast();
            factors[row].store(if factor > T::Real::ZERO && factor.is_finite() {
                factor
            } else {
                T::Real::NAN
            });
        }
    });
}
