//! Multigrid beyond Poisson's equation.

use wakeline::Result;
use wakeline::comm::Communicator;
use wakeline_spmv::{Assembly, Method, Multigrid, MultigridOptions, Options, Partition, rigid_body_modes};
use wakeline_tests::{Random, refusal};

use super::{System, With, everywhere, grid, on_the_cpu};
use crate::{Triplets, rows_of};

/// Bilinear elements for diffusion that is a thousand times weaker across the direction at this angle than along it.
fn anisotropic(side: usize, angle: f64) -> Triplets {
    let (sine, cosine) = angle.sin_cos();
    let xx = cosine * cosine + 1e-3 * sine * sine;
    let yy = sine * sine + 1e-3 * cosine * cosine;
    let xy = (1.0 - 1e-3) * sine * cosine;
    let stiffness = |step: isize| if step == 0 { 2.0 } else { -1.0 };
    let mass = |step: isize| if step == 0 { 4.0 / 6.0 } else { 1.0 / 6.0 };
    let mut entries = Vec::new();
    for row in 0..side * side {
        for (dx, dy) in (-1..=1).flat_map(|dx| (-1..=1).map(move |dy| (dx, dy))) {
            let within = |at: usize, step| at.checked_add_signed(step).filter(|&at| at < side);
            if let Some((x, y)) = within(row % side, dx).zip(within(row / side, dy)) {
                let value = xx * stiffness(dx) * mass(dy) + yy * mass(dx) * stiffness(dy)
                    - xy * (dx * dy) as f64 / 2.0;
                entries.push((row, y * side + x, value));
            }
        }
    }
    Triplets { shape: (side * side, side * side), entries }
}

/// A long block of nodes, each with a bar to all its neighbours, and held by springs at one end. It gives each row's coordinates too.
fn cantilever(sides: &[usize]) -> (Triplets, Vec<f64>) {
    let dimensions = sides.len();
    let nodes: usize = sides.iter().product();
    let point = |node: usize| -> Vec<f64> {
        (0..dimensions)
            .map(|axis| (node / sides[..axis].iter().product::<usize>() % sides[axis]) as f64)
            .collect()
    };
    let points: Vec<_> = (0..nodes).map(point).collect();
    let mut entries = Vec::new();
    for (node, from) in points.iter().enumerate() {
        let first = dimensions * node;
        entries.extend((first..first + dimensions).filter(|_| from[0] == 0.0).map(|row| (row, row, 1.0)));
        let is_near =
            |to: &[f64]| to != from && to.iter().zip(from).all(|(to, from)| (to - from).abs() <= 1.0);
        for (other, to) in points.iter().enumerate().filter(|(_, to)| is_near(to)) {
            for (i, j) in (0..dimensions).flat_map(|i| (0..dimensions).map(move |j| (i, j))) {
                let value = (to[i] - from[i]) * (to[j] - from[j]);
                entries.extend([(first + i, first + j, value), (first + i, dimensions * other + j, -value)]);
            }
        }
    }
    // Far from the origin, as in a survey's coordinates.
    let coordinates = points.iter().flat_map(|point| point.repeat(dimensions)).map(|at| at + 1e8).collect();
    (Triplets { shape: (dimensions * nodes, dimensions * nodes), entries }, coordinates)
}

fn scaled(a: &Triplets, of_row: impl Fn(usize) -> f64, of_column: impl Fn(usize) -> f64) -> Triplets {
    let entries =
        a.entries.iter().map(|&(row, column, value)| (row, column, of_row(row) * value * of_column(column)));
    Triplets { shape: a.shape, entries: entries.collect() }
}

async fn count(comm: &Communicator, a: &Triplets, method: Method) -> Result<u64> {
    let b: Vec<_> = a.times(&Random::new(1).values(a.shape.1)).iter().map(|b| b.0).collect();
    System::<f64>::new(comm, a, With::Multigrid).await?.count(method, &b).await
}

#[test]
fn anisotropy_at_any_angle_takes_few_iterations() {
    on_the_cpu(&[1, 3], async |comm| {
        for degrees in [0.0, 30.0, 90.0] {
            let found = count(comm, &anisotropic(64, f64::to_radians(degrees)), Method::Cg).await?;
            assert!(found <= 20, "{degrees}°: {found}");
        }
        Ok(())
    });
}

#[test]
fn the_units_of_the_unknowns_and_the_scales_and_signs_of_the_rows_do_not_matter() {
    let a = grid(60, 1.0, 0.0);
    let random = Random::new(2).values(3600);
    let size = |at: usize| 10f64.powf(random[at]);
    let sign = |at: usize| random[(at * 7) % 3600].signum();
    let cases = [
        (scaled(&a, size, size), Method::Cg),
        (scaled(&a, |_| -1e12, |_| 1.0), Method::Cg),
        (scaled(&a, sign, |_| 1.0), Method::BiCgStab),
        (scaled(&a, |at| sign(at) * size(at), |_| 1.0), Method::BiCgStab),
    ];
    on_the_cpu(&[1, 3], async |comm| {
        for (index, (changed, method)) in cases.iter().enumerate() {
            let plain = count(comm, &a, *method).await?;
            let found = count(comm, changed, *method).await?;
            assert!(found <= plain + 2, "case {index}: {found}, and {plain} as it was");
        }
        Ok(())
    });
}

#[test]
fn a_near_null_vector_with_signs_is_followed() {
    let signs: Vec<_> = Random::new(3).values(2500).iter().map(|value| value.signum()).collect();
    let a = scaled(&grid(50, 1.0, 0.0), |at| signs[at], |at| signs[at]);
    on_the_cpu(&[2], async |comm| {
        let mut system = System::<f64>::new(comm, &a, With::Nothing).await?;
        let own = rows_of::<f64>(&signs, 1, system.matrix.row_partition(), comm.rank());
        let vector = comm.device().queue()?.upload_new(own)?;
        let options = MultigridOptions::default().near_null_space(&vector, 1);
        system.m = Some(Box::new(Multigrid::with_options(&mut system.matrix, options).await?));

        let found = system.count(Method::Cg, &Random::new(4).values(2500)).await?;

        assert!(found <= 12, "{found}");
        Ok(())
    });
}

async fn check_elasticity(comm: &Communicator, sides: &[usize]) -> Result<()> {
    let dimensions = sides.len();
    let (a, coordinates) = cantilever(sides);
    let len = a.shape.0;
    // No bound is between two nodes.
    let bounds: Vec<_> =
        (0..comm.size()).map(|rank| (6 * (rank * len / 6 / comm.size()) + rank.min(1)) as u64).collect();
    let rows = Partition::from_bounds(&[bounds, vec![len as u64]].concat())?;
    let mut matrix = a.distribute::<f64>(comm, &rows, &rows).await?;
    let own = rows_of::<f64>(&coordinates, dimensions, &rows, comm.rank());
    let modes =
        comm.device().queue()?.upload_new(rigid_body_modes::<f64>(comm, &rows, &own, dimensions).await?)?;
    let blocks = MultigridOptions::default().block_size(dimensions);
    let with_modes =
        Multigrid::with_options(&mut matrix, blocks.near_null_space(&modes, 3 * dimensions - 3)).await?;
    let without = Multigrid::with_options(&mut matrix, blocks).await?;
    let b = Random::new(5).values(len);

    let mut system = System { comm, a: &a, matrix, m: Some(Box::new(with_modes)) };
    let few = system.count(Method::Cg, &b).await?;
    system.m = Some(Box::new(without));
    let more = system.count(Method::Cg, &b).await?;

    assert!(few <= 22 && few < more, "{sides:?}: {few} with the rotations, and {more} without");
    Ok(())
}

#[test]
fn elasticity_takes_few_iterations_with_its_rigid_body_modes_even_if_nodes_lie_across_ranks() {
    everywhere(&[2], async |comm| check_elasticity(comm, &[30, 5]).await);
    on_the_cpu(&[1, 3], async |comm| check_elasticity(comm, &[40, 5, 5]).await);
}

#[test]
fn an_update_follows_new_values_and_one_that_fails_changes_nothing() {
    let old = grid(40, 1.0, 0.0);
    let mut new = scaled(&old, |_| 50.0, |_| 1.0);
    new.entries.extend((0..1600).map(|row| (row, row, (row % 40) as f64 / 20.0)));
    let b = Random::new(6).values(1600);
    on_the_cpu(&[1, 3], async |comm| {
        let queue = comm.device().queue()?;
        let mut matrix = old.distribute_evenly(comm).await?;
        let mut multigrid = Multigrid::new(&mut matrix).await?;
        let own = if comm.rank() == 0 { &new.entries[..] } else { &[] };
        let positions: Vec<_> = own.iter().map(|entry| (entry.0 as u64, entry.1 as u64)).collect();
        let mut assembly = Assembly::new(&matrix, &positions).await?;
        let values = queue.upload_new(own.iter().map(|entry| entry.2).collect::<Vec<_>>())?;

        assembly.apply(&queue, &values, &mut matrix)?;
        multigrid.update(&mut matrix).await?;
        assembly.apply(&queue, &queue.alloc::<f64>(own.len())?, &mut matrix)?;
        assert!(
            refusal(multigrid.update(&mut matrix).await).starts_with("the matrix has a zero on the diagonal")
        );
        assembly.apply(&queue, &values, &mut matrix)?;

        let updated =
            System { comm, a: &new, matrix, m: Some(Box::new(multigrid)) }.count(Method::Cg, &b).await?;
        let fresh = System::<f64>::new(comm, &new, With::Multigrid).await?.count(Method::Cg, &b).await?;
        assert!(updated <= fresh + 1, "{updated}, and {fresh} with a new one");
        Ok(())
    });
}

#[test]
fn an_update_from_a_matrix_with_another_pattern_is_right_too() {
    let old = grid(40, 1.0, 0.0);
    let wider = anisotropic(40, 0.0);
    let new = Triplets { entries: [&old.entries[..], &wider.entries].concat(), ..wider };
    let b = Random::new(6).values(1600);
    on_the_cpu(&[1, 3], async |comm| {
        for (from, to) in [(&old, &new), (&new, &old)] {
            let mut multigrid = Multigrid::new(&mut from.distribute_evenly(comm).await?).await?;
            let mut matrix = to.distribute_evenly(comm).await?;

            multigrid.update(&mut matrix).await?;

            let count =
                System { comm, a: to, matrix, m: Some(Box::new(multigrid)) }.count(Method::Cg, &b).await?;
            assert!(count <= 16, "{count}");
        }
        Ok(())
    });
}

#[test]
fn a_coarse_level_that_cannot_shrink_is_factored() {
    // Each of 400 short chains becomes one unknown, and those are coupled only by entries that are not strong.
    let mut a = Triplets { shape: (1200, 1200), entries: Vec::new() };
    let mut couple = |row: usize, other: usize, value: f64| {
        let size = value.abs();
        a.entries.extend([(row, row, size), (other, other, size), (row, other, value), (other, row, value)]);
    };
    for first in (0..1200).step_by(3) {
        couple(first, first + 1, -1.0);
        couple(first + 1, first + 2, -1.0);
        couple(first + 1, (first + 4) % 1200, 1e-6);
    }
    a.entries.push((0, 0, 1e-6));
    on_the_cpu(&[1, 3], async |comm| {
        let mut matrix = a.distribute_evenly(comm).await?;
        let multigrid = Multigrid::new(&mut matrix).await?;
        let rows: Vec<_> = multigrid.levels().iter().map(|level| level.rows).collect();

        let mut system = System { comm, a: &a, matrix, m: Some(Box::new(multigrid)) };
        let (report, _) = system.solve(Options::default().rtol(1e-5), &Random::new(1).values(1200)).await?;

        assert_eq!(rows, [1200, 400]);
        assert!(report.converged && report.iterations <= 8, "{report:?}");
        Ok(())
    });
}

#[test]
fn options_that_do_not_fit_the_matrix_are_refused() {
    on_the_cpu(&[2], async |comm| {
        let queue = comm.device().queue()?;
        let mut a = grid(4, 1.0, 0.0).distribute_evenly(comm).await?;
        let zeros = queue.alloc::<f64>(8)?;
        let with_nan = queue.upload_new(vec![[1.0, f64::NAN][comm.rank()]; 8])?;
        let plain = MultigridOptions::default();
        let cases = [
            (plain.block_size(0), "a node must have from 1 to 16 rows, not 0"),
            (plain.block_size(3), "16 rows are not a whole number of nodes with 3 each"),
            (plain.near_null_space(&zeros, 0), "there must be from 1 to 16 near-null vectors, not 0"),
            (plain.near_null_space(&zeros, 2), "on rank 0, 8 values are not 2 near-null vectors on 8 rows"),
            (plain.near_null_space(&zeros, 1), "the near-null vectors are all zero"),
            (plain.near_null_space(&with_nan, 1), "on rank 1, a near-null vector has a NaN or an infinity"),
        ];
        for (options, cause) in cases {
            assert_eq!(refusal(Multigrid::with_options(&mut a, options).await), cause);
        }
        Ok(())
    });
}
