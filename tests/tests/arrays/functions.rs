//! Functions whose accuracy or distribution matters, and stacked products.

use wakeline::Result;
use wakeline_arrays::math::*;
use wakeline_arrays::{Array, DType, Devices, Expr, f16, s};
use wakeline_tests::Random;

use crate::model::Model;
use crate::{ONE, UNEVEN, WITH_AN_EMPTY_RANK, everywhere, on_the_cpu};

async fn reals(x: impl Into<Expr>) -> Result<Vec<f64>> {
    cast(x, DType::F64).eval().await?.to_vec().await
}

#[test]
fn erf_is_within_four_units_in_the_last_place_of_the_c_library() {
    everywhere(&[ONE], async |devices| {
        let tiny = (1..30).map(|power| 0.1f32.powi(power));
        let x: Vec<_> =
            (-3000..3000).map(|at| at as f32 / 431.0).chain(tiny).chain([f32::INFINITY, -f32::MAX]).collect();
        let array = Array::from_vec(devices, &[x.len()], x.clone()).await?;
        for (dtype, unit) in [(DType::F32, f64::from(f32::EPSILON)), (DType::F64, f64::EPSILON)] {
            for (&x, found) in x.iter().zip(reals(erf(cast(&array, dtype))).await?) {
                let expected = libm::erf(x.into());
                let last_place = unit * expected.abs().log2().floor().exp2();
                assert!(
                    (found - expected).abs() <= 4.0 * last_place,
                    "erf({x}) in {dtype} is {found}, and not {expected}"
                );
            }
        }
        assert!(reals(erf(&array * f64::NAN)).await?.iter().all(|value| value.is_nan()));
        Ok(())
    });
}

#[test]
fn float16_rounds_each_operation_and_sums_in_float32() {
    everywhere(&[UNEVEN], async |devices| {
        let values: Vec<_> = (0..0x7c00).step_by(7).map(f16::from_bits).collect();
        let x = Array::from_vec(devices, &[values.len()], values.clone()).await?;
        let expected: Vec<_> =
            values.iter().zip(values.iter().rev()).map(|(&a, &b)| a * b - a / f16::from_f32(3.0)).collect();
        assert_eq!((&x * flip(&x, &[0]) - &x / 3).eval().await?.to_vec::<f16>().await?, expected);
        assert_eq!(reals(sum(ones(devices, &[5000], DType::F16))).await?, [5000.0]);
        // Through `float32`, the first three would round to a tie.
        let near_ties = [
            (2049.0 + 1e-9, 2050.0),
            (-2051.0 + 1e-9, -2050.0),
            (65_520.0 - 1e-9, 65_504.0),
            (2049.0, 2048.0),
            (1e9, f64::INFINITY),
        ];
        for (value, nearest) in near_ties {
            assert_eq!(
                reals(cast(Array::from_vec(devices, &[1], vec![value]).await?, DType::F16)).await?,
                [nearest]
            );
            assert_eq!(reals(Expr::full(devices, &[1], cast(value, DType::F16))).await?, [nearest]);
        }
        Ok(())
    });
}

#[test]
fn float16_is_saved_as_it_is_and_loads_as_float32() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("half.npy");
    on_the_cpu(&[UNEVEN], async |devices| {
        cast(arange(devices, 0, 300, 1) / 4, DType::F16).eval().await?.save(&path).await?;
        assert_eq!(std::fs::metadata(&path).unwrap().len(), 128 + 2 * 300);
        assert!(
            Array::load(devices, &path)
                .await?
                .to_vec::<f32>()
                .await?
                .into_iter()
                .eq((0..300).map(|at| at as f32 / 4.0))
        );
        Ok(())
    });
}

#[test]
fn a_norm_neither_overflows_nor_underflows() {
    on_the_cpu(&[UNEVEN], async |devices| {
        let x = Array::from_vec(
            devices,
            &[4, 2],
            vec![3e30f32, 4e30, 3e-30, -4e-30, 0.0, 0.0, f32::INFINITY, 1.0],
        )
        .await?;
        let found = reals(norm_along(x, &[1])).await?;
        assert!((found[0] / 5e30 - 1.0).abs() < 1e-6 && (found[1] / 5e-30 - 1.0).abs() < 1e-6, "{found:?}");
        assert_eq!(found[2..], [0.0, f64::INFINITY]);
        Ok(())
    });
}

#[test]
fn a_running_sum_goes_on_where_its_terms_are_below_its_last_place() {
    on_the_cpu(&[ONE], async |devices| {
        let terms = concatenate(
            [Expr::full(devices, &[1], cast(1 << 25, DType::F32)), ones(devices, &[1 << 20], DType::F32)],
            0,
        );
        let last = reals(cumsum(terms, 0).slice(s![-1])).await?[0];
        assert!((last / f64::from((1 << 25) + (1 << 20)) - 1.0).abs() < 1e-3, "{last}");
        Ok(())
    });
}

#[test]
fn random_arrays_have_their_distribution_and_do_not_depend_on_the_shards() {
    const SHAPE: [usize; 2] = [200, 101];
    let draw = |devices: &Devices, seed| {
        [
            random_uniform(devices, &SHAPE, DType::F32, seed),
            cast(random_integers(devices, &SHAPE, -2..4, seed), DType::F64),
            random_normal(devices, &SHAPE, DType::F64, seed),
        ]
    };
    everywhere(&[WITH_AN_EMPTY_RANK, UNEVEN.within(96 << 10)], async |devices| {
        let alone = Devices::new([wakeline::open("reference")?])?;
        let moments: [[f64; 2]; 3] = [[0.5, 1.0 / 12.0], [0.5, 35.0 / 12.0], [0.0, 1.0]];
        for (((x, same), other), [mean, variance]) in
            draw(devices, 7).into_iter().zip(draw(&alone, 7)).zip(draw(&alone, 8)).zip(moments)
        {
            let [x, same, other] = [reals(x).await?, reals(same).await?, reals(other).await?];
            assert!(x.iter().zip(&same).all(|(own, theirs)| (own - theirs).abs() < 1e-12) && x != other);
            let moment =
                |power| x.iter().map(|value| (value - mean).powi(power)).sum::<f64>() / x.len() as f64;
            assert!(moment(1).abs() < 0.03 * variance.sqrt() && (moment(2) / variance - 1.0).abs() < 0.04);
        }
        Ok(())
    });
}

#[test]
fn a_slice_of_a_vast_range_takes_no_memory() {
    everywhere(&[UNEVEN], async |devices| {
        let picked = arange(devices, 5, 1i64 << 44, 1).slice(s![..;-(1 << 42)]).eval().await?;
        assert_eq!(picked.to_vec::<i64>().await?, [4, 3, 2, 1].map(|quarters: i64| (quarters << 42) - 1));
        Ok(())
    });
}

#[test]
fn many_updates_of_one_element_are_summed_as_a_tree() {
    everywhere(&[ONE, UNEVEN], async |devices| {
        let mut totals = zeros(devices, &[3], DType::F32).eval().await?;
        totals.add_at(s![minimum(arange(devices, 0, 70_002, 1), 2)], 0.1).await?;
        let found = reals(totals).await?;
        assert!(found[..2] == [f64::from(0.1f32); 2] && (found[2] / 7000.0 - 1.0).abs() < 2e-5, "{found:?}");
        Ok(())
    });
}

pub(crate) async fn stacked(
    devices: &Devices,
    dtype: DType,
    stacks: [&[usize]; 2],
    [m, k, n]: [usize; 3],
) -> Result<()> {
    let p = Model::random(&[stacks[0], &[m, k]].concat(), dtype, &mut Random::new(1));
    let q = Model::random(&[stacks[1], &[k, n]].concat(), dtype, &mut Random::new(2));
    let stack =
        Model::combine(&stacks.map(|stack| Model::new(stack, |_| 0.0.into())).each_ref(), |both| both[0])
            .shape;
    let expected = Model::new(&[&stack[..], &[m, n]].concat(), |index| {
        let (matrix, entry) = index.split_at(stack.len());
        (0..k)
            .map(|at| p.at(&[matrix, &[entry[0], at]].concat()) * q.at(&[matrix, &[at, entry[1]]].concat()))
            .sum()
    });
    expected.check(matmul(p.upload(devices, dtype).await?, q.upload(devices, dtype).await?)).await
}

#[test]
fn stacked_products_match_the_model() {
    everywhere(&[ONE, WITH_AN_EMPTY_RANK.within(96 << 10)], async |devices| {
        stacked(devices, DType::F32, [&[23], &[23]], [9, 17, 10]).await?;
        stacked(devices, DType::F32, [&[], &[5]], [70, 5, 66]).await?;
        stacked(devices, DType::F32, [&[2], &[2]], [8, 1100, 8]).await?;
        stacked(devices, DType::C128, [&[3, 1], &[2]], [8, 3, 9]).await
    });
}
