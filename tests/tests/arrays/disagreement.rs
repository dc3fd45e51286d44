//! Calls that ranks make differently.

use wakeline::comm::Communicator;
use wakeline::{Error, Result};
use wakeline_arrays::math::*;
use wakeline_arrays::{Array, DType, Devices, Expr, Formula, LinearMap, Lsqr, s};
use wakeline_tests::{on_every_backend, on_ranks};

#[track_caller]
fn assert_mismatch<T: std::fmt::Debug>(outcome: Result<T>, cause: &str) {
    assert!(
        matches!(&outcome, Err(Error::Mismatch(text)) if text.ends_with(cause)),
        "{outcome:?}, and not {cause}"
    );
}

/// Runs `test` on three ranks, of which the second is odd, and then checks that they are in step again.
fn with_an_odd_rank(test: impl AsyncFn(&Devices, bool) -> Result<()> + Sync) {
    let on_rank = async |comm: Communicator| {
        let devices = Devices::of_ranks(&comm).await?;
        test(&devices, comm.rank() == 1).await?;
        let x = Array::from_fn(&devices, &[10], |at| at as f32).await?;
        assert_eq!(sum(&x).eval().await?.to_vec::<f32>().await?, [45.0]);
        Ok(())
    };
    on_every_backend(|backend| on_ranks(backend, 3, on_rank).map(drop));
}

#[test]
fn ranks_that_evaluate_different_expressions_all_get_a_mismatch() {
    with_an_odd_rank(async |devices, is_odd| {
        let u = Array::from_fn(devices, &[6, 6], |at| at as f32).await?;
        let v = Array::from_fn(devices, &[6, 6], |at| -(at as f32)).await?;
        let formula = |text| Formula::parse(text, &["u"]).unwrap().bind(&[("u", &u)]);
        let cases = [
            (sum(&u), max(&u), "operations or axes"),
            (sum(&u), &u + 1, "operations or axes"),
            (sum_along(&u, &[0]), sum_along(&u, &[1]), "operations or axes"),
            (transpose(&u), Expr::from(&u), "operations or axes"),
            (&u + 1, &u + 2, "numbers"),
            (&u + 0.0, &u + -0.0, "numbers"),
            (sum(&u), sum(&v), "arrays"),
            (&u - &v, &v - &u, "arrays"),
            (reshape(&u, &[4, 9]), reshape(&u, &[9, 4]), "shapes"),
            (cast(&u, DType::I32), cast(&u, DType::F64), "types"),
            (
                Expr::full(devices, &[9], 1),
                Expr::full(&devices.with_weights(&[1, 2, 3])?, &[9], 1),
                "weights",
            ),
            (sum(&u), sum_along(&u, &[2]) + 1, "not all of them valid"),
            (formula("sum(u)"), formula("sum(u, axis=2)"), "not all of them valid"),
        ];
        for (usual, odd, cause) in cases {
            assert_mismatch(if is_odd { odd } else { usual }.eval().await, cause);
        }
        assert!(matches!(sum_along(&u, &[2]).eval().await, Err(Error::InvalidArgument(_))));
        Ok(())
    });
}

#[test]
fn ranks_that_make_move_or_read_arrays_differently_all_get_a_mismatch() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str, is_odd: bool| folder.path().join(format!("{name}-{is_odd}.npy"));
    for is_odd in [false, true] {
        wakeline_formats::write_npy(path("in", is_odd), &[3], &[f64::from(is_odd); 3]).unwrap();
    }
    with_an_odd_rank(async |devices, is_odd| {
        let odd = usize::from(is_odd);
        assert_mismatch(Array::from_fn(devices, &[6 + odd], |_| 0).await, "shapes");
        assert_mismatch(Array::from_fn(devices, &[], |_| odd as u8).await, "numbers");
        assert_mismatch(Array::from_vec(devices, &[3], vec![1, 2, odd as u8]).await, "numbers");
        assert_mismatch(Array::from_vec(devices, &[3], vec![0; 3 + odd]).await, "numbers");
        assert_mismatch(Array::from_buffers::<u8>(devices, &[2 + odd], Vec::new()).await, "shapes");
        assert_mismatch(Array::load(devices, path("in", is_odd)).await, "files");

        let both =
            [Array::from_fn(devices, &[6], |_| 1.0).await?, Array::from_fn(devices, &[6], |_| 2.0).await?];
        let u = &both[0];
        assert_mismatch(u.redistribute(&[1, 1, odd as u64]).await, "weights");
        assert_mismatch(both[odd].replicate().await, "arrays");
        assert_mismatch(both[odd].to_vec::<f64>().await, "arrays");
        assert_mismatch(both[odd].save(path("out", false)).await, "arrays");
        assert!(!path("out", is_odd).exists());
        if is_odd {
            assert_mismatch(Array::from_fn(devices, &[6], |_| 0f32).await, "types");
            assert_mismatch(u.to_vec::<f64>().await, "rank 0 called `eval`, and rank 1 `to_vec`");
        } else {
            assert_mismatch(Array::from_fn(devices, &[6], |_| 0f64).await, "types");
            assert_mismatch(sum(u).eval().await, "rank 0 called `eval`, and rank 1 `to_vec`");
        }
        Ok(())
    });
}

#[test]
fn ranks_that_solve_different_problems_all_get_a_mismatch() {
    with_an_odd_rank(async |devices, is_odd| {
        let a = Array::from_fn(devices, &[6, 2], |at| (at * at) as f64).await?;
        let other_a = Array::from_fn(devices, &[6, 2], |at| at as f64).await?;
        let b = Array::from_fn(devices, &[6], |at| at as f64).await?;
        let other_b = Array::from_fn(devices, &[6], |_| 1.0).await?;
        let cases = [
            (Lsqr::new().damp(1.0), &a, &b, "options"),
            (Lsqr::new().rtol(1e-3), &a, &b, "options"),
            (Lsqr::new().rtol(-1.0), &a, &b, "options"),
            (Lsqr::new().max_iter(1), &a, &b, "options"),
            (Lsqr::new(), &other_a, &b, "arrays"),
            (Lsqr::new(), &a, &other_b, "arrays"),
        ];
        for (odd_method, odd_a, odd_b, cause) in cases {
            let (method, a, b) = if is_odd { (odd_method, odd_a, odd_b) } else { (Lsqr::new(), &a, &b) };
            assert_mismatch(method.solve(&mut LinearMap::dense(a)?, b).await, cause);
        }
        let factor = if is_odd { 3.0 } else { 2.0 };
        let mut map = LinearMap::expressions(|x| x * factor, |y| y * factor);
        assert_mismatch(Lsqr::new().solve(&mut map, &b).await, "numbers");
        Ok(())
    });
}

#[test]
fn ranks_that_slice_or_assign_differently_all_get_a_mismatch_and_keep_their_array() {
    with_an_odd_rank(async |devices, is_odd| {
        let mut u = Array::from_fn(devices, &[6], |at| at as f32).await?;
        let own = usize::from(is_odd);
        assert_mismatch(u.slice(s![own..own + 3]).eval().await, "operations or axes");
        assert_mismatch(u.assign(s![own], 9).await, "operations or axes");
        assert_mismatch(u.assign(s![], own as i64).await, "numbers");
        assert_mismatch(u.assign(s![100 * own], 9).await, "operations or axes");
        assert_mismatch(u.index(s![greater(&u, own as i64)]).await, "numbers");
        assert_mismatch(bincount(cast(&u, DType::I32), None, own).await, "options");
        assert_mismatch(
            random_uniform(devices, &[6], DType::F32, own as u64).eval().await,
            "operations or axes",
        );
        assert_eq!(u.to_vec::<f32>().await?, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
        Ok(())
    });
}
