//! Fourier transforms, against the sum that defines them.

use std::f64::consts::TAU;

use wakeline::Result;
use wakeline_arrays::math::{cast, fftn, ifftn};
use wakeline_arrays::{DType, Devices};
use wakeline_tests::{Random, seeds};

use crate::model::{Model, Z};
use crate::{ONE, UNEVEN, WITH_AN_EMPTY_RANK, everywhere, on_the_cpu};

fn transformed(model: Model, axis: usize) -> Model {
    let (len, inner) = (model.shape[axis], model.shape[axis + 1..].iter().product::<usize>());
    let roots: Vec<_> = (0..len).map(|at| Z::cis(-TAU * at as f64 / len as f64)).collect();
    let value = |at: usize| {
        let k = at / inner % len;
        (0..len).map(|j| model.values[at - k * inner + j * inner] * roots[j * k % len]).sum()
    };
    Model { values: (0..model.values.len()).map(value).collect(), shape: model.shape.clone() }
}

/// There and back.
pub(crate) async fn check(devices: &Devices, dtype: DType, shape: &[usize], axes: &[isize]) -> Result<()> {
    println!("{shape:?} along {axes:?}");
    let model = Model::random(shape, dtype, &mut Random::new(shape[0] as u64));
    let spectrum = fftn(model.upload(devices, dtype).await?, axes).eval().await?;
    axes.iter()
        .fold(model.clone(), |model, &axis| transformed(model, axis as usize))
        .check(&spectrum)
        .await?;
    model.check(ifftn(spectrum, axes)).await
}

#[test]
fn batched_and_slab_transforms_match_resident_and_in_a_tenth_of_their_size() {
    let both = |bytes: usize| [ONE.within(bytes / 10), WITH_AN_EMPTY_RANK.within(bytes / 10)];
    everywhere(&[ONE, UNEVEN, WITH_AN_EMPTY_RANK], async |devices| {
        check(devices, DType::C128, &[60, 17], &[1]).await?;
        check(devices, DType::C128, &[3, 20, 17], &[1, 2]).await?;
        check(devices, DType::C128, &[14, 11, 8], &[0, 1, 2]).await
    });
    everywhere(&both(24 * 13 * 32 * 8), async |devices| {
        check(devices, DType::C64, &[24, 13, 32], &[0, 1, 2]).await
    });
    on_the_cpu(&both(60 * 97 * 16), async |devices| check(devices, DType::C128, &[60, 97], &[0, 1]).await);
}

#[test]
fn one_transform_ten_times_the_budget_is_right_even_if_its_length_is_prime() {
    everywhere(&[ONE.within(16 << 10)], async |devices| check(devices, DType::C128, &[2, 211], &[1]).await);
    on_the_cpu(&[WITH_AN_EMPTY_RANK.within(3001 * 16 / 10)], async |devices| {
        check(devices, DType::C128, &[3001], &[0]).await?;
        check(devices, DType::F32, &[2, 2 * 211, 3], &[1]).await
    });
}

#[test]
fn transforms_of_random_shapes_match() {
    on_the_cpu(&[UNEVEN, WITH_AN_EMPTY_RANK.within(16 << 10)], async |devices| {
        for seed in seeds(16) {
            let mut random = Random::new(seed);
            let shape: Vec<_> = (0..1 + random.below(3)).map(|_| 1 + random.below(24)).collect();
            let axes: Vec<_> = (0..shape.len() as isize).filter(|_| random.below(3) > 0).collect();
            check(
                devices,
                [DType::F32, DType::C64, DType::F64, DType::C128][seed as usize % 4],
                &shape,
                &axes,
            )
            .await?;
        }
        Ok(())
    });
}

#[test]
fn long_transforms_match_in_passes_of_16_and_8() {
    everywhere(&[ONE], async |devices| check(devices, DType::C64, &[2, 16 * 8 * 3, 3], &[1]).await);
}

#[test]
fn a_transform_of_tiny_numbers_is_as_good_as_their_digits() {
    everywhere(&[ONE], async |devices| {
        let mut random = Random::new(3);
        let whole =
            Model::new(&[3, 12], |_| Z::new(random.below(2001) as f64 - 1000.0, random.below(9) as f64));
        let expected = transformed(whole.clone(), 1);
        // Subnormal terms, some of each kind, and both sides of where the kernels scale.
        for (power, tolerance) in [(-147, 1e-3), (-134, 1e-6), (-70, 1e-6), (-65, 1e-6)] {
            let scale = 2f64.powi(power);
            let tiny = Model::combine(&[&whole], |all| all[0] * scale).upload(devices, DType::C64).await?;
            let spectrum = cast(fftn(tiny, &[1]), DType::C128) / scale;
            expected.check_to(&spectrum.eval().await?, tolerance).await?;
        }
        Ok(())
    });
}
