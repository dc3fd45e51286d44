//! Incomplete and complete factors.

use wakeline_spmv::{Ilu, IluOptions, Lu, Method, Partition};
use wakeline_tests::{Random, refusal};

use super::null_spaces::neumann;
use super::{System, With, dense, dot, everywhere, grid, on_the_cpu};
use crate::Triplets;

/// A matrix with a dominant entry in each row and column, none of which is on the diagonal, and rows of many scales.
pub(super) fn scrambled(len: usize, seed: u64) -> Triplets {
    let mut random = Random::new(seed);
    let mut entries = Vec::new();
    for row in 0..len {
        let scale = 10f64.powi(random.below(3) as i32);
        entries.push((row, (row + 1 + len / 3) % len, 4.0 * scale));
        entries.extend((0..3).map(|_| (row, random.below(len), scale * random.values(1)[0])));
    }
    entries.retain(|entry| entry.0 != entry.1);
    Triplets { shape: (len, len), entries }
}

fn is_solved(a: &Triplets, x: &[f64], b: &[f64]) -> bool {
    a.times(x).iter().zip(b).all(|(found, b)| (found.0 - b).abs() <= 1e-9 * (1.0 + found.1))
}

#[test]
fn factors_that_drop_nothing_invert_the_matrix() {
    let definite = grid(24, 1.0, 0.0);
    let negative =
        Triplets { entries: definite.entries.iter().map(|e| (e.0, e.1, -e.2)).collect(), ..definite };
    let r = Random::new(1).values(576);
    everywhere(&[1], async |comm| {
        let complete = IluOptions::default().drop_tolerance(0.0);
        for (a, is_symmetric) in
            [(&scrambled(576, 1), false), (&grid(24, 1.0, 0.7), false), (&negative, true)]
        {
            let mut system = System::<f64>::new(comm, a, With::Nothing).await?;
            let matrix = &system.matrix;
            let m = if is_symmetric {
                Ilu::cholesky(matrix, complete).await
            } else {
                Ilu::new(matrix, complete).await
            };
            system.m = Some(Box::new(m?));
            assert!(is_solved(a, &system.precondition(&r).await?, &r));
        }
        Ok(())
    });
}

#[test]
fn a_direct_solve_inverts_definite_indefinite_and_scrambled_matrices_on_any_ranks() {
    let definite = grid(12, 1.0, 0.0);
    let mut indefinite = definite.clone();
    indefinite.entries.extend((0..144).map(|row| (row, row, -1.3)));
    let r = Random::new(2).values(144);
    everywhere(&[1, 3], async |comm| {
        for a in [&definite, &indefinite, &scrambled(144, 2)] {
            let mut system = System::<f64>::new(comm, a, With::Lu).await?;
            assert!(is_solved(a, &system.precondition(&r).await?, &r));
            assert_eq!(system.count(Method::Gmres, &r).await?, 1);
        }
        Ok(())
    });
}

#[test]
fn overlap_makes_up_for_the_ranks_and_incomplete_cholesky_stays_symmetric() {
    let windy = grid(40, 1.0, 0.9);
    let still = grid(40, 1.0, 0.0);
    let [u, v] = [3, 4].map(|seed| Random::new(seed).values(1600));
    on_the_cpu(&[3], async |comm| {
        let mut system = System::<f64>::new(comm, &windy, With::Nothing).await?;
        let mut counts = Vec::new();
        for overlap in [0, 3] {
            system.m =
                Some(Box::new(Ilu::new(&system.matrix, IluOptions::default().overlap(overlap)).await?));
            counts.push(system.count(Method::Gmres, &u).await?);
        }
        assert!(counts[1] < counts[0] && counts[1] <= 8, "{counts:?}");

        let mut system = System::<f64>::new(comm, &still, With::Nothing).await?;
        system.m = Some(Box::new(Ilu::cholesky(&system.matrix, IluOptions::default()).await?));
        let of_u = system.precondition(&u).await?;
        let of_v = system.precondition(&v).await?;
        assert!((dot(&of_u, &v) - dot(&u, &of_v)).abs() < 1e-12 * dot(&of_u, &u));
        assert!(system.count(Method::Cg, &u).await? <= 25);
        Ok(())
    });
}

#[test]
fn a_matrix_that_cannot_be_factored_is_refused_on_all_ranks_with_the_cause() {
    let singular = "the matrix is singular to working precision";
    on_the_cpu(&[1, 3], async |comm| {
        let build = async |rows: &[&[f64]]| dense(rows).distribute_evenly(comm).await;
        assert_eq!(refusal(Lu::new(&build(&[&[1.0, 2.0], &[2.0, 4.0]]).await?).await), singular);
        let empty_row = Triplets { shape: (2, 2), entries: vec![(0, 0, 1.0), (0, 1, 1.0)] };
        assert_eq!(refusal(Lu::new(&empty_row.distribute_evenly(comm).await?).await), singular);

        for factor in [0.1, 0.3, 7.0] {
            let mut floating = neumann(20);
            floating.entries.iter_mut().for_each(|entry| entry.2 *= factor);
            assert_eq!(
                refusal(Lu::new(&System::<f64>::new(comm, &floating, With::Nothing).await?.matrix).await),
                singular
            );
        }

        let with_nan = build(&[&[1.0, 0.0], &[f64::NAN, 1.0]]).await?;
        assert_eq!(refusal(Lu::new(&with_nan).await), "the matrix has a NaN or an infinity in row 1");
        let options = IluOptions::default();
        assert_eq!(
            refusal(Ilu::new(&with_nan, options).await),
            "the matrix has a NaN or an infinity in row 1"
        );
        assert!(refusal(Ilu::new(&with_nan, options.drop_tolerance(1.0)).await).ends_with("below 1, not 1"));
        let two_signs = Triplets { shape: (2, 2), entries: vec![(0, 0, 1.0), (1, 1, -1.0)] }
            .distribute_evenly(comm)
            .await?;
        assert!(refusal(Ilu::cholesky(&two_signs, options).await).ends_with("changes its sign in row 1"));
        let indefinite = build(&[&[1.0, 5.0], &[5.0, 1.0]]).await?;
        assert!(refusal(Ilu::cholesky(&indefinite, options).await).ends_with("so it is probably indefinite"));
        Ok(())
    });
}

#[test]
fn a_matrix_whose_factors_would_be_too_large_is_refused_with_their_size() {
    // A random graph has no small separators, so a large part of its factor is dense.
    let a = scrambled(40_000, 3);
    on_the_cpu(&[1], async |comm| {
        let rows = Partition::even(40_000, 1)?;
        let found = refusal(Lu::new(&a.distribute::<f64>(comm, &rows, &rows).await?).await);
        assert!(
            found.starts_with("the matrix is too large for a direct solve: its factors would take about ")
        );
        assert!(found.ends_with(" GiB, and the limit is 4 GiB"), "{found}");
        Ok(())
    });
}
