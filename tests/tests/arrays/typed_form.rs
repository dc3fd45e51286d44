//! The arrays' kernels on a backend that takes the typed form. It interprets them, and refuses any access out of bounds.

use wakeline_arrays::math::{sum, transpose};
use wakeline_arrays::{DType, Devices};
use wakeline_tests::{Random, interpreted, seeds, within_deadline};

use crate::model::{Model, Z};
use crate::{expressions, functions, halos, products, rearrangements, transforms};

fn on_the_interpreter(test: impl AsyncFn(&Devices) -> wakeline::Result<()>) {
    within_deadline(|| pollster::block_on(test(&Devices::new([interpreted(1)?])?))).unwrap();
}

#[test]
fn random_expressions_match_the_model() {
    on_the_interpreter(async |devices| {
        for seed in seeds(8) {
            expressions::random_expression(devices, seed).await?;
        }
        Ok(())
    });
}

#[test]
fn a_length_that_is_no_whole_number_of_packs_is_not_overrun() {
    on_the_interpreter(async |devices| {
        let model = Model::random(&[1027], DType::F32, &mut Random::new(1));
        let array = model.upload(devices, DType::F32).await?;

        Model::combine(&[&model], |all| all[0] * 2.0).check(&array * 2).await?;
        model.fold(0, |line| line.iter().sum::<Z>()).check(sum(&array)).await
    });
}

#[test]
fn products_transforms_and_transposes_stay_within_their_buffers() {
    on_the_interpreter(async |devices| {
        products::check(devices, DType::F32, [65, 17, 3]).await?;
        products::check(devices, DType::C128, [3, 17, 33]).await?;
        transforms::check(devices, DType::C64, &[11, 210], &[0, 1]).await?;
        let model = Model::random(&[17, 33], DType::F64, &mut Random::new(2));
        model.adjoint().check(transpose(&model.upload(devices, DType::F64).await?)).await
    });
}

#[test]
fn views_assignments_and_stacks_stay_within_their_buffers() {
    on_the_interpreter(async |devices| {
        halos::check_stencil(devices, [4, 3, 37]).await?;
        functions::stacked(devices, DType::F32, [&[2], &[2]], [9, 3, 8]).await?;
        for seed in seeds(4) {
            rearrangements::random_chain(devices, 60, seed).await?;
            rearrangements::random_assignments(devices, 60, seed).await?;
        }
        Ok(())
    });
}
