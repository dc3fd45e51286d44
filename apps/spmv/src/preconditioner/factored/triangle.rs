//! Substitution with a sparse triangular matrix, in place and on the device.
//!
//! A row's *level* is one more than the highest among the rows that it reads, so the rows of a level can be solved at once. A wide
//! level gets a launch of its own, and one group walks each run of narrow ones. A CPU takes the rows one after another instead.

use std::ops::Range;

use wakeline_core::lang::{Group, Item, Relaxed, kernel};
use wakeline_core::{Buffer, Dialect, Kernel, Queue, Result};
use wakeline_formats::host_memory::with_room;

use super::host_matrix::HostMatrix;
use crate::Scalar;
use crate::device_csr::SetUp;

const GROUP: usize = 256;
/// The lanes that share a row.
const TEAM: usize = 8;
const ROWS_A_GROUP: usize = GROUP / TEAM;
/// A group takes about as long over this many rows as a launch costs.
const MAX_NARROW_ROWS: usize = 2 * ROWS_A_GROUP;

/// The rows are stored in the order in which they are solved.
#[derive(Debug)]
pub(super) struct Triangle<T: Scalar> {
    /// Each one's element of the vector.
    rows: Buffer<u32>,
    inverse_pivots: Buffer<T>,
    offsets: Buffer<u32>,
    columns: Buffer<u32>,
    values: Buffer<T>,
    schedule: Schedule<T>,
}

#[derive(Debug)]
enum Schedule<T: Scalar> {
    Serial(substitute_serially<T>),
    /// Each launch has some levels, and a number of groups.
    Levels {
        kernel: substitute_levels<T>,
        starts: Buffer<u32>,
        launches: Vec<(Range<usize>, usize)>,
    },
}

impl<T: Scalar> Triangle<T> {
    /// `matrix` is without its diagonal, the `pivots`. In `order`, each row reads only earlier ones.
    pub(super) async fn new(
        set_up: &SetUp,
        matrix: &HostMatrix,
        pivots: &[f64],
        mut order: Vec<usize>,
    ) -> Result<Self> {
        let queue = &set_up.queue;
        let device = set_up.device();
        let schedule = if device.info().capabilities.dialect == Dialect::Host {
            Schedule::Serial(substitute_serially::load(device).await?)
        } else {
            let starts = sort_by_level(matrix, &mut order);
            let launches = plan_launches(&starts);
            Schedule::Levels {
                kernel: substitute_levels::load(device).await?,
                starts: queue.upload_new(starts)?,
                launches,
            }
        };
        let mut offsets = vec![0];
        let mut columns = with_room(matrix.columns.len())?;
        let mut values = with_room(matrix.columns.len())?;
        for &row in &order {
            columns.extend(matrix.row(row).map(|(column, _)| column as u32));
            values.extend(matrix.row(row).map(|(_, value)| T::from_f64(value)));
            offsets.push(columns.len() as u32);
        }
        Ok(Self {
            rows: queue.upload_new(order.iter().map(|&row| row as u32).collect::<Vec<_>>())?,
            inverse_pivots: queue
                .upload_new(order.iter().map(|&row| T::from_f64(pivots[row].recip())).collect::<Vec<_>>())?,
            offsets: queue.upload_new(offsets)?,
            columns: queue.upload_new(columns)?,
            values: queue.upload_new(values)?,
            schedule,
        })
    }

    /// Submits the replacement of `x` by the solution for that right-hand side, which has `stride` columns.
    pub(super) fn solve(&self, queue: &Queue, x: &mut Buffer<T>, stride: usize) -> Result<()> {
        let Self { rows, inverse_pivots, offsets, columns, values, schedule } = self;
        match schedule {
            Schedule::Serial(kernel) => {
                kernel.launch(
                    queue,
                    x.len().max(1),
                    stride,
                    rows,
                    inverse_pivots,
                    offsets,
                    columns,
                    values,
                    x,
                )?;
            }
            Schedule::Levels { kernel, starts, launches } => {
                for (levels, groups) in launches {
                    let starts = starts.slice(levels.start..=levels.end)?;
                    kernel.launch(
                        queue,
                        *groups * stride,
                        stride,
                        starts,
                        rows,
                        inverse_pivots,
                        offsets,
                        columns,
                        values,
                        &mut *x,
                    )?;
                }
            }
        }
        Ok(())
    }
}

/// Returns where each level starts, and then the number of rows.
fn sort_by_level(matrix: &HostMatrix, order: &mut [usize]) -> Vec<u32> {
    let mut levels = vec![0u32; order.len()];
    for &row in &*order {
        levels[row] = matrix.row(row).map(|(column, _)| levels[column] + 1).max().unwrap_or(0);
    }
    order.sort_by_key(|&row| levels[row]);
    let mut starts = vec![0];
    for level in order.chunk_by(|&left, &right| levels[left] == levels[right]) {
        starts.push(starts[starts.len() - 1] + level.len() as u32);
    }
    starts
}

fn plan_launches(starts: &[u32]) -> Vec<(Range<usize>, usize)> {
    let mut launches = Vec::<(Range<usize>, usize)>::new();
    for (level, ends) in starts.windows(2).enumerate() {
        let rows = (ends[1] - ends[0]) as usize;
        match launches.last_mut() {
            _ if rows > MAX_NARROW_ROWS => launches.push((level..level + 1, rows.div_ceil(ROWS_A_GROUP))),
            Some((levels, 1)) => levels.end += 1,
            _ => launches.push((level..level + 1, 1)),
        }
    }
    launches
}

/// One item has all of `x`.
#[kernel]
fn substitute_serially<T: Scalar>(
    _: Item,
    len: usize,
    stride: usize,
    rows: &[u32],
    inverse_pivots: &[T],
    offsets: &[u32],
    columns: &[u32],
    values: &[T],
    #[chunk(len)] x: &mut [T],
) {
    for at in 0..rows.len() {
        let start = offsets[at] as usize;
        let end = offsets[at + 1] as usize;
        for index in 0..stride {
            let own = rows[at] as usize * stride + index;
            let mut rest = x[own];
            for (&column, &value) in columns[start..end].iter().zip(&values[start..end]) {
                rest -= value * x[column as usize * stride + index];
            }
            x[own] = rest * inverse_pivots[at];
        }
    }
}

/// Solves the levels that have these `starts`. There is one level, or one group for each of the vector's `stride` columns.
#[kernel]
fn substitute_levels<T: Scalar>(
    group: Group<GROUP>,
    stride: usize,
    starts: &[u32],
    rows: &[u32],
    inverse_pivots: &[T],
    offsets: &[u32],
    columns: &[u32],
    values: &[T],
    x: &[Relaxed<T>],
) {
    let index = group.index() % stride;
    for level in 0..starts.len() - 1 {
        let end = starts[level + 1] as usize;
        let mut first = starts[level] as usize + group.index() / stride * ROWS_A_GROUP;
        while first < end {
            let shares = group.each(|lane| {
                let at = first + lane.index() / TEAM;
                let mut sum = T::ZERO;
                if at < end {
                    for entry in
                        (offsets[at] as usize + lane.index() % TEAM..offsets[at + 1] as usize).step_by(TEAM)
                    {
                        sum += values[entry] * x[columns[entry] as usize * stride + index].load();
                    }
                }
                sum
            });
            let mut before = group.each(|lane| shares[lane]);
            group.scan_runs(&mut before, TEAM, T::ZERO, |early, late| early + late);
            group.each(|lane| {
                let at = first + lane.index() / TEAM;
                if at < end && lane.index() % TEAM == TEAM - 1 {
                    let own = rows[at] as usize * stride + index;
                    x[own].store((x[own].load() - (before[lane] + shares[lane])) * inverse_pivots[at]);
                }
            });
            first += group.count() / stride * ROWS_A_GROUP;
        }
    }
}

pub(crate) fn kernels<T: Scalar>() -> Result<Vec<Kernel>> {
    Ok(vec![substitute_serially::<T>::definition()?, substitute_levels::<T>::definition()?])
}
