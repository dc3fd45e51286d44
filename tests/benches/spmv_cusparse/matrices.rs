//! Patterns of the kinds that solvers and graph codes meet. Each has 45 to 110 million entries, far more than a cache holds.

use rayon::prelude::*;
use wakeline_spmv::{CsrRows, Generator, MatrixSource, Partition};
use wakeline_tests::Random;

use crate::Result;

pub(crate) const KINDS: [&str; 9] = [
    "stencil7:224",
    "stencil27:160",
    "blocks",
    "mesh",
    "banded",
    "uniform",
    "powerlaw:4000000",
    "long-rows",
    "empty-rows",
];

/// Row offsets and sorted columns.
pub(crate) type Pattern = (Vec<usize>, Vec<u64>);

pub(crate) fn pattern(name: &str) -> Result<Pattern> {
    Ok(match name {
        "blocks" => blocks(generated(Generator::Stencil27(64))?),
        "mesh" => mesh(),
        // Half of the places within 40 of the diagonal.
        "banded" => by_row(2_000_000, |row, random, columns| {
            columns.extend((row.saturating_sub(40)..row + 41).filter(|_| random.below(2) == 0));
        }),
        "uniform" => by_row(4_000_000, |_, random, columns| {
            columns.extend((0..16).map(|_| random.below(4_000_000)));
        }),
        // Five diagonals, and 20 rows that each have a quarter of all columns.
        "long-rows" => by_row(6_000_000, |row, random, columns| match row % 300_000 {
            7 => columns.extend((0..1_500_000).map(|part| 4 * part + random.below(4))),
            _ => columns.extend([-2500, -1, 0, 1, 2500].iter().filter_map(|&by| row.checked_add_signed(by))),
        }),
        // One row in ten has from 1 to 60 entries, within 5,000 of the diagonal.
        "empty-rows" => by_row(16_000_000, |row, random, columns| {
            let len = if random.below(10) == 0 { 1 + random.below(60) } else { 0 };
            columns.extend((0..len).map(|_| row.saturating_sub(5000) + random.below(10_000)));
        }),
        _ => match name.parse()? {
            MatrixSource::Generated(generator) => generated(generator)?,
            _ => return Err(format!("`{name}` is none of {KINDS:?}, and no generated matrix").into()),
        },
    })
}

fn generated(generator: Generator) -> Result<Pattern> {
    let CsrRows { offsets, columns, .. } =
        generator.rows::<f32>(&Partition::even(generator.size()?, 1)?, 0)?;
    Ok((offsets, columns))
}

/// A square pattern. Columns that repeat or are out of range are dropped.
fn by_row(size: usize, fill: impl Fn(usize, &mut Random, &mut Vec<usize>) + Sync) -> Pattern {
    const RUN: usize = 4096;
    let run = |first: usize| {
        let (mut random, mut row, mut lens, mut columns) =
            (Random::new(first as u64), vec![], vec![], vec![]);
        for number in first..size.min(first + RUN) {
            fill(number, &mut random, &mut row);
            row.retain(|&column| column < size);
            row.sort_unstable();
            row.dedup();
            lens.push(row.len());
            columns.extend(row.drain(..).map(|column| column as u64));
        }
        (lens, columns)
    };
    let (lens, columns): (Vec<_>, Vec<_>) = (0..size).into_par_iter().step_by(RUN).map(run).unzip();
    let mut offsets = vec![0];
    lens.iter().flatten().for_each(|len| offsets.push(offsets[offsets.len() - 1] + len));
    (offsets, columns.concat())
}

/// Elasticity on hexahedra: a full 3 × 3 block for each entry.
fn blocks((offsets, nodes): Pattern) -> Pattern {
    by_row(3 * (offsets.len() - 1), |row, _, columns| {
        let nodes = &nodes[offsets[row / 3]..offsets[row / 3 + 1]];
        columns.extend(nodes.iter().flat_map(|&node| 3 * node as usize..3 * node as usize + 3));
    })
}

/// A point at random in each cell of a grid, joined to those nearby: from about 6 to 24, as among tetrahedra. Points are numbered
/// along a Z curve.
fn mesh() -> Pattern {
    const SIDE: usize = 160;
    let z_order = |cell: usize| {
        let at = [cell % SIDE, cell / SIDE % SIDE, cell / SIDE / SIDE];
        (0..24).map(|bit| (at[bit % 3] >> (bit / 3) & 1) << bit).sum::<usize>()
    };
    let mut cells: Vec<_> = (0..SIDE.pow(3)).collect();
    cells.par_sort_by_cached_key(|&cell| z_order(cell));
    let mut numbers = vec![0; cells.len()];
    cells.iter().enumerate().for_each(|(number, &cell)| numbers[cell] = number);
    let jitter = Random::new(2).values(3 * cells.len());
    by_row(cells.len(), |row, _, columns| {
        let (cell, strides) = (cells[row], [1, SIDE, SIDE * SIDE]);
        for steps in (0..27).map(|code| [code % 3 - 1, code / 3 % 3 - 1, code / 9 - 1]) {
            let along = |axis: usize| (cell / strides[axis] % SIDE).checked_add_signed(steps[axis]);
            let Some(other) = (0..3)
                .map(|axis| Some(along(axis).filter(|&at| at < SIDE)? * strides[axis]))
                .sum::<Option<usize>>()
            else {
                continue;
            };
            let gap =
                |axis: usize| steps[axis] as f64 + (jitter[3 * other + axis] - jitter[3 * cell + axis]) / 2.0;
            if (0..3).map(|axis| gap(axis).powi(2)).sum::<f64>() < 1.55 * 1.55 {
                columns.push(numbers[other]);
            }
        }
    })
}
