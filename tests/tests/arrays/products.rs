//! Matrix products and transposes.

use wakeline::Result;
use wakeline_arrays::math::{conj, matmul, transpose};
use wakeline_arrays::{DType, Devices};
use wakeline_tests::{Random, seeds};

use crate::model::{Model, Z};
use crate::{ONE, UNEVEN, WITH_AN_EMPTY_RANK, everywhere, on_the_cpu};

pub(crate) async fn check(devices: &Devices, dtype: DType, [m, k, n]: [usize; 3]) -> Result<()> {
    let [p, q] =
        [[m, k], [k, n]].map(|shape| Model::random(&shape, dtype, &mut Random::new(shape[0] as u64)));
    p.times(&q).check(matmul(p.upload(devices, dtype).await?, q.upload(devices, dtype).await?)).await
}

#[test]
fn products_match_the_model_resident_and_in_a_tenth_of_their_size() {
    for (dtype, [m, k, n]) in [(DType::F32, [131, 90, 77]), (DType::C128, [45, 67, 50])] {
        let tenth = (m * k + k * n + m * n) * dtype.size() / 10;
        let settings = [ONE, UNEVEN, WITH_AN_EMPTY_RANK, ONE.within(tenth), WITH_AN_EMPTY_RANK.within(tenth)];
        everywhere(&settings, async |devices| check(devices, dtype, [m, k, n]).await);
    }
}

#[test]
fn a_tall_product_and_each_other_type_match_the_model() {
    everywhere(&[ONE], async |devices| {
        check(devices, DType::F32, [1100, 37, 70]).await?;
        check(devices, DType::F64, [70, 270, 66]).await?;
        check(devices, DType::C64, [35, 19, 33]).await
    });
}

#[test]
fn a_product_of_tiny_numbers_is_exact() {
    everywhere(&[ONE], async |devices| {
        let whole = |shape: &[usize], seed| {
            let mut random = Random::new(seed);
            Model::new(shape, |_| (random.below(7) as f64 - 3.0).into())
        };
        let [p, q] = [whole(&[5, 1100], 1), whole(&[1100, 3], 2)];
        let scaled = |model: &Model, power| Model::combine(&[model], |all| all[0] * 2f64.powi(power));
        // Subnormal terms, subnormal factors, and neither.
        for [left, right] in [[-70, -75], [-140, 100], [-30, -40]] {
            let a = scaled(&p, left).upload(devices, DType::F32).await?;
            let b = scaled(&q, right).upload(devices, DType::F32).await?;
            scaled(&p.times(&q), left + right).check_to(&matmul(a, b).eval().await?, 0.0).await?;
        }
        Ok(())
    });
}

#[test]
fn products_and_transposes_of_random_shapes_match_the_model() {
    on_the_cpu(&[UNEVEN, UNEVEN.within(20 << 10), WITH_AN_EMPTY_RANK.within(9 << 10)], async |devices| {
        for seed in seeds(20) {
            let (mut random, dtype) = (
                Random::new(seed),
                [DType::F32, DType::F64, DType::C64, DType::C128, DType::I32][seed as usize % 5],
            );
            let lens = [(); 3].map(|()| [1, 2, 9, 33, 70][random.below(5)]);
            check(devices, dtype, lens).await?;
            let model = Model::random(&lens[..2], dtype, &mut random);
            model.adjoint().check(conj(transpose(model.upload(devices, dtype).await?))).await?;
        }
        Ok(())
    });
}

#[test]
fn transposes_match_the_model_on_every_backend() {
    everywhere(&[ONE, WITH_AN_EMPTY_RANK.within(12 << 10)], async |devices| {
        let model = Model::random(&[83, 141], DType::F64, &mut Random::new(3));
        model.adjoint().check(transpose(model.upload(devices, DType::F64).await?)).await
    });
}

#[test]
fn vectors_and_stacks_multiply_as_in_numpy() {
    on_the_cpu(&[ONE, WITH_AN_EMPTY_RANK], async |devices| {
        let [stack, other, matrix, vector] = [&[2, 3, 4][..], &[2, 4, 5], &[4, 5], &[4]]
            .map(|shape| Model::random(shape, DType::F64, &mut Random::new(shape.len() as u64)));
        let entry = |term: &dyn Fn(usize) -> Z| (0..4).map(term).sum::<Z>();
        let cases = [
            (
                &stack,
                &other,
                Model::new(&[2, 3, 5], |i| {
                    entry(&|k| stack.at(&[i[0], i[1], k]) * other.at(&[i[0], k, i[2]]))
                }),
            ),
            (
                &stack,
                &matrix,
                Model::new(&[2, 3, 5], |i| entry(&|k| stack.at(&[i[0], i[1], k]) * matrix.at(&[k, i[2]]))),
            ),
            (
                &stack,
                &vector,
                Model::new(&[2, 3], |i| entry(&|k| stack.at(&[i[0], i[1], k]) * vector.values[k])),
            ),
            (
                &vector,
                &other,
                Model::new(&[2, 5], |i| entry(&|k| vector.values[k] * other.at(&[i[0], k, i[1]]))),
            ),
            (&vector, &vector, Model::new(&[], |_| entry(&|k| vector.values[k].powi(2)))),
        ];
        for (a, b, expected) in cases {
            expected
                .check(matmul(a.upload(devices, DType::F64).await?, b.upload(devices, DType::F64).await?))
                .await?;
        }
        Ok(())
    });
}
