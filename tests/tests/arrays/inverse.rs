//! LSQR, against the normal equations.

use wakeline::{Queue, Result, View, ViewMut};
use wakeline_arrays::math::cast;
use wakeline_arrays::{Array, DType, Devices, LinearMap, Lsqr};
use wakeline_spmv::{ComplexMatrix, DistributedMatrix, Operator, Partition};
use wakeline_tests::{Random, on_every_backend, on_ranks};

use crate::model::{Model, Z};
use crate::{ONE, UNEVEN, WITH_AN_EMPTY_RANK, everywhere, on_the_cpu, refusal};

/// By Gauss-Jordan elimination, which needs no pivoting on a positive definite matrix.
fn least_squares(a: &Model, b: &Model, damp: f64) -> Model {
    let (n, gram, right) = (a.shape[1], a.adjoint().times(a), a.adjoint().times(&b.shaped(&[a.shape[0], 1])));
    let mut rows: Vec<_> =
        (0..n).map(|row| [&gram.values[row * n..][..n], &[right.values[row]]].concat()).collect();
    (0..n).for_each(|row| rows[row][row] += damp * damp);
    for pivot in 0..n {
        let own: Vec<_> = rows[pivot].iter().map(|value| value / rows[pivot][pivot]).collect();
        rows.iter_mut().for_each(|row| {
            *row = row.iter().zip(&own).map(|(value, own)| value - row[pivot] * own).collect()
        });
        rows[pivot] = own;
    }
    Model::new(&[n], |index| rows[index[0]][n])
}

async fn check(devices: &Devices, mut map: LinearMap<'_>, a: &Model, dtype: DType, damp: f64) -> Result<()> {
    let b = Model::random(&a.shape[..1], dtype, &mut Random::new(9));
    let found = Lsqr::new().damp(damp).rtol(1e-11).solve(&mut map, &b.upload(devices, dtype).await?).await?;
    let x = least_squares(a, &b, damp);
    let residual: f64 = a
        .times(&x.shaped(&[a.shape[1], 1]))
        .values
        .iter()
        .zip(&b.values)
        .map(|(ax, b)| (ax - b).norm_sqr())
        .sum();
    assert!(
        found.converged && (found.residual_norm - residual.sqrt()).abs() < 1e-7,
        "{found:?}, and not {}",
        residual.sqrt()
    );
    x.check_to(&found.x, 1e-8).await
}

pub(crate) async fn dense(devices: &Devices, dtype: DType, shape: [usize; 2], damp: f64) -> Result<()> {
    let a = Model::random(&shape, dtype, &mut Random::new(8));
    check(devices, LinearMap::dense(&a.upload(devices, dtype).await?)?, &a, dtype, damp).await
}

#[test]
fn dense_problems_match_resident_and_in_a_tenth_of_their_size() {
    let tenth = 1600 * 12 * 8 / 10;
    everywhere(&[UNEVEN, WITH_AN_EMPTY_RANK.within(40 << 10)], async |devices| {
        dense(devices, DType::F64, [800, 8], 0.5).await
    });
    on_the_cpu(&[ONE, WITH_AN_EMPTY_RANK, ONE.within(tenth), UNEVEN.within(tenth)], async |devices| {
        dense(devices, DType::F64, [1600, 12], 0.0).await?;
        dense(devices, DType::C128, [500, 20], 2.0).await?;
        dense(devices, DType::F64, [9, 150], 0.3).await
    });
}

#[test]
fn a_problem_in_f32_matches_to_that_precision() {
    everywhere(&[ONE], async |devices| {
        let a = Model::random(&[300, 6], DType::F32, &mut Random::new(8));
        let b = Model::random(&[300], DType::F32, &mut Random::new(9));
        let matrix = a.upload(devices, DType::F32).await?;

        let found =
            Lsqr::new().solve(&mut LinearMap::dense(&matrix)?, &b.upload(devices, DType::F32).await?).await?;

        assert!(found.converged, "{found:?}");
        least_squares(&a, &b, 0.0).check_to(&found.x, 1e-4).await
    });
}

#[test]
fn a_matrix_that_streams_is_uploaded_once_in_an_iteration() {
    on_the_cpu(&[ONE.within(256 << 10)], async |devices| {
        let [a, b] =
            [&[2000, 100][..], &[2000]].map(|shape| Model::random(shape, DType::F64, &mut Random::new(1)));
        let (a, b) = (a.upload(devices, DType::F64).await?, b.upload(devices, DType::F64).await?);
        let before = devices.traffic().uploaded;
        let found = Lsqr::new().rtol(0.0).max_iter(10).solve(&mut LinearMap::dense(&a)?, &b).await?;
        // One more measures the columns, one starts, and one is for the residual.
        assert_eq!(
            (found.converged, found.iterations, (devices.traffic().uploaded - before) / 1_600_000),
            (false, 10, 13)
        );
        Ok(())
    });
}

#[test]
fn a_sparse_problem_matches_on_one_and_three_ranks() {
    let a = Model::new(&[40, 17], |i| {
        if (i[0] * 7 + i[1] * 3) % 5 == 0 || i[0] == i[1] { 1.0 + ((i[0] * i[1]) % 9) as f64 } else { 0.0 }
            .into()
    });
    on_every_backend(|backend| {
        [1, 3].into_iter().try_for_each(|ranks| {
            let on_rank = async |comm: wakeline::comm::Communicator| {
                let entries =
                    (comm.rank()..a.values.len()).step_by(ranks).filter(|&at| a.values[at] != Z::ZERO);
                let triplets = entries.map(|at| (at as u64 / 17, at as u64 % 17, a.values[at].re));
                let rows = Partition::from_bounds(if ranks == 1 { &[0, 40] } else { &[0, 0, 31, 40] })?;
                let matrix =
                    DistributedMatrix::from_triplets(&comm, rows, Partition::even(17, ranks)?, triplets)
                        .await?;
                check(&Devices::of_ranks(&comm).await?, LinearMap::sparse(matrix).await?, &a, DType::F64, 0.1)
                    .await
            };
            on_ranks(backend, ranks, on_rank).map(drop)
        })
    });
}

/// Solves for three columns of very different sizes and one of zeros.
async fn check_columns(
    devices: &Devices,
    mut map: LinearMap<'_>,
    a: &Model,
    dtype: DType,
    damp: f64,
) -> Result<()> {
    let sizes = [1.0, 1e-100, 0.0, 1e100];
    let columns = [1, 2, 3, 4].map(|seed| Model::random(&a.shape[..1], dtype, &mut Random::new(seed)));
    let b = Model::new(&[a.shape[0], 4], |at| sizes[at[1]] * columns[at[1]].values[at[0]]);

    let found = Lsqr::new().damp(damp).rtol(1e-11).solve(&mut map, &b.upload(devices, dtype).await?).await?;

    assert!(found.converged && found.x.shape() == [a.shape[1], 4], "{found:?}");
    let x = cast(&found.x, DType::C128).eval().await?.to_vec::<Z>().await?;
    for (index, (size, b)) in sizes.into_iter().zip(&columns).enumerate() {
        let wanted = least_squares(a, b, damp);
        let mut pairs = x[index..].iter().step_by(4).zip(&wanted.values);
        assert!(pairs.all(|(x, wanted)| (x - size * wanted).norm() <= 1e-8 * size), "column {index}");
        let product = a.times(&wanted.shaped(&[a.shape[1], 1]));
        let residual =
            product.values.iter().zip(&b.values).map(|(ax, b)| (ax - b).norm()).fold(0.0, f64::hypot);
        assert!((found.residual_norms[index] - size * residual).abs() <= 1e-7 * size, "column {index}");
    }
    Ok(())
}

#[test]
fn each_of_several_right_hand_sides_gets_its_own_solution() {
    on_the_cpu(&[ONE, WITH_AN_EMPTY_RANK, UNEVEN.within(40 << 10)], async |devices| {
        for (dtype, spread, damp) in
            [(DType::F64, 1.0f64, 0.0), (DType::C128, 1.0, 2.0), (DType::F64, 4.0, 0.1)]
        {
            let random = Model::random(&[500, 8], dtype, &mut Random::new(8));
            let a = Model::new(&[500, 8], |at| spread.powi(at[1] as i32) * random.values[8 * at[0] + at[1]]);
            check_columns(devices, LinearMap::dense(&a.upload(devices, dtype).await?)?, &a, dtype, damp)
                .await?;
        }
        Ok(())
    });
}

#[test]
fn a_complex_sparse_problem_matches_for_one_right_hand_side_and_for_several() {
    let random = Model::random(&[40, 17], DType::C128, &mut Random::new(3));
    let a = Model::new(&[40, 17], |at| {
        f64::from((at[0] * 7 + at[1] * 3) % 5 == 0 || at[0] == at[1]) * random.values[17 * at[0] + at[1]]
    });
    let on_rank = async |comm: wakeline::comm::Communicator| {
        let devices = Devices::of_ranks(&comm).await?;
        let map = async || {
            let entries = (comm.rank()..a.values.len()).step_by(2).filter(|&at| a.values[at] != Z::ZERO);
            let triplets = entries.map(|at| (at as u64 / 17, at as u64 % 17, a.values[at]));
            let [rows, columns] = [40, 17].map(|len| Partition::even(len, 2));
            LinearMap::complex_sparse(ComplexMatrix::from_triplets(&comm, rows?, columns?, triplets).await?)
                .await
        };
        check(&devices, map().await?, &a, DType::C128, 0.1).await?;
        check_columns(&devices, map().await?, &a, DType::C128, 0.1).await
    };
    on_every_backend(|backend| on_ranks(backend, 2, on_rank).map(drop));
}

/// Keeps the first elements of a vector, or pads it with zeros.
struct Resize([Partition; 2]);

impl Operator<f64> for Resize {
    fn row_partition(&self) -> &Partition {
        &self.0[0]
    }

    fn column_partition(&self) -> &Partition {
        &self.0[1]
    }

    fn apply(&mut self, queue: &Queue, x: View<'_, f64>, mut y: ViewMut<'_, f64>) -> Result<()> {
        let len = x.len().min(y.len());
        queue.copy(&queue.device().alloc(y.len())?, &mut y)?;
        queue.copy(x.slice(..len)?, y.slice(..len)?).map(drop)
    }
}

#[test]
fn an_operator_of_the_users_works_and_a_wrong_adjoint_is_refused() {
    let resize = |lens: [u64; 2]| Resize(lens.map(|len| Partition::even(len, 1).unwrap()));
    on_the_cpu(&[ONE, UNEVEN], async |devices| {
        let a = Model::new(&[9, 6], |index| f64::from(index[0] == index[1]).into());
        check(devices, LinearMap::operators(resize([9, 6]), resize([6, 9]))?, &a, DType::F64, 0.5).await
    });
    assert_eq!(
        refusal(LinearMap::operators(resize([9, 6]), resize([9, 6]))),
        "an operator of shape (9, 6) cannot have an adjoint of shape (9, 6)"
    );
}

#[test]
fn zeros_extreme_scales_and_bad_input_are_handled() {
    on_the_cpu(&[WITH_AN_EMPTY_RANK], async |devices| {
        let solve = async |a: [f64; 4], b: &[f64]| {
            let (a, b) = (
                Array::from_vec(devices, &[2, 2], a.into()).await?,
                Array::from_vec(devices, &[b.len()], b.into()).await?,
            );
            let found = Lsqr::new().solve(&mut LinearMap::dense(&a)?, &b).await?;
            assert!(found.converged);
            Ok((found.x.to_vec::<f64>().await?, found.iterations, found.residual_norm))
        };
        assert_eq!(solve([1.0, 2.0, 3.0, 4.0], &[0.0; 2]).await?, (vec![0.0; 2], 0, 0.0));
        assert_eq!(solve([0.0; 4], &[3.0, 4.0]).await?, (vec![0.0; 2], 0, 5.0));
        for scale in [1e-200, 1e200] {
            let (x, ..) = solve([2.0 * scale, scale, 0.0, scale], &[4.0 * scale, 2.0 * scale]).await?;
            assert!((x[0] - 1.0).abs() + (x[1] - 2.0).abs() < 1e-12, "{x:?}");
        }
        assert_eq!(
            refusal(solve([1.0; 4], &[1.0, f64::NAN]).await),
            "the right-hand side has a NaN or an infinity, or overflows"
        );
        assert_eq!(
            refusal(solve([1.0, f64::INFINITY, 1.0, 1.0], &[1.0; 2]).await),
            "the operator has a NaN or an infinity, or overflows"
        );
        let (a, b) = (
            Array::from_vec(devices, &[1, 1], vec![1.0]).await?,
            Array::from_vec(&Devices::new([wakeline::open("reference")?])?, &[1], vec![1.0]).await?,
        );
        assert!(
            refusal(Lsqr::new().solve(&mut LinearMap::dense(&a)?, &b).await)
                .ends_with("belong to different `Devices`")
        );
        assert_eq!(
            refusal(solve([1.0; 4], &[1.0; 3]).await),
            "an operator of shape (2, 2) needs a right-hand side with 2 rows, and not one of shape (3,)"
        );
        Ok(())
    });
}
