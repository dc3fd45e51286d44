//! Random expressions, and reductions.

use wakeline::Result;
use wakeline_arrays::math::*;
use wakeline_arrays::{Array, DType, Devices, Expr};
use wakeline_tests::{Random, on_every_backend, seeds};

use crate::model::{Model, Z};
use crate::{ONE, Setting, UNEVEN, WITH_AN_EMPTY_RANK, everywhere, on_the_cpu, refusal};

/// Only well-conditioned operations, so that rounding stays small.
fn grow(leaves: &[(Array, Model)], depth: usize, random: &mut Random) -> (Expr, Model) {
    if depth == 0 {
        let (array, model) = &leaves[random.below(leaves.len())];
        return (array.into(), model.clone());
    }
    let ((a, p), (b, q)) = (grow(leaves, depth - 1, random), grow(leaves, random.below(depth), random));
    let (number, choice) = (random.below(16) as f64 / 8.0 - 1.0, random.below(11));
    let both = |function: &dyn Fn(Z, Z) -> Z| Model::combine(&[&p, &q], |all| function(all[0], all[1]));
    match choice {
        0 => (a + b, both(&|a, b| a + b)),
        1 => (number * a - b, both(&|a, b| number * a - b)),
        2 => (a * conj(b), both(&|a, b| a * b.conj())),
        3 => (a / (abs(b) + 1), both(&|a, b| a / (b.norm() + 1.0))),
        4 => (sin(real(a)) * b, both(&|a, b| a.re.sin() * b)),
        5 => (exp(-abs(a)) + cos(real(b)), both(&|a, b| ((-a.norm()).exp() + b.re.cos()).into())),
        6 => (log(abs(a) + 2) * -b, both(&|a, b| (a.norm() + 2.0).ln() * -b)),
        7 => (maximum(real(a), real(b)), both(&|a, b| a.re.max(b.re).into())),
        8 => {
            let (leaf, model) = &leaves[random.below(leaves.len())];
            (
                select(less(real(leaf), number), a, b),
                Model::combine(&[model, &p, &q], |all| if all[0].re < number { all[1] } else { all[2] }),
            )
        }
        _ if p.shape.is_empty() => (a, p),
        _ => {
            let (axis, mut kept) = (random.below(p.shape.len()), p.shape.clone());
            let (folded, model) = match choice {
                9 => (
                    mean_along(a, &[axis as isize]),
                    p.fold(axis, |line| line.iter().sum::<Z>() / line.len() as f64),
                ),
                _ => (
                    min_along(real(a), &[axis as isize]),
                    p.fold(axis, |line| line.iter().fold(f64::MAX, |least, z| z.re.min(least)).into()),
                ),
            };
            kept[axis] = 1;
            (reshape(folded, &kept) + b, Model::combine(&[&model.shaped(&kept), &q], |all| all[0] + all[1]))
        }
    }
}

pub(crate) async fn random_expression(devices: &Devices, seed: u64) -> Result<()> {
    let (mut random, mut leaves) = (Random::new(seed), Vec::new());
    let dtypes = [[DType::F32; 2], [DType::F64; 2], [DType::F32, DType::C64], [DType::C128, DType::F64]]
        [seed as usize % 4];
    let shape: Vec<_> = (0..1 + random.below(3)).map(|_| [1, 2, 5, 8, 12, 17][random.below(6)]).collect();
    for at in 0..4 {
        let own: Vec<_> = shape[if at == 3 { random.below(shape.len() + 1) } else { 0 }..]
            .iter()
            .map(|&len| if at > 1 && random.below(3) == 0 { 1 } else { len })
            .collect();
        let model = Model::random(&own, dtypes[at % 2], &mut random);
        leaves.push((model.upload(devices, dtypes[at % 2]).await?, model));
    }
    let (expr, model) = grow(&leaves, 3, &mut random);
    println!("seed {seed}");
    model.check(expr).await
}

#[test]
fn random_expressions_match_the_model_on_one_two_and_three_shards() {
    on_every_backend(|backend| {
        // Each takes a compiler's time on the others.
        let count = match backend.backend() {
            "reference" => 120,
            "cuda" => 24,
            "sim" => 12,
            _ => 4,
        };
        let test = async |devices: &Devices| {
            for seed in seeds(count) {
                random_expression(devices, seed).await?;
            }
            Ok(())
        };
        [ONE, UNEVEN, WITH_AN_EMPTY_RANK].iter().try_for_each(|setting| setting.run(backend, &test))
    });
}

#[test]
fn random_expressions_match_the_model_under_small_budgets() {
    on_the_cpu(
        &[ONE.within(12 << 10), UNEVEN.within(24 << 10), WITH_AN_EMPTY_RANK.within(10 << 10)],
        async |devices| {
            for seed in seeds(60) {
                random_expression(devices, 1000 + seed).await?;
            }
            Ok(())
        },
    );
}

#[test]
fn sums_along_any_axes_match_the_model_whatever_the_lengths() {
    let settings = [ONE, Setting { weights: &[2, 1], ..WITH_AN_EMPTY_RANK }.within(48 << 10)];
    everywhere(&settings, async |devices| {
        for shape in [[1, 70_001, 1], [3, 5000, 4], [900, 3, 7], [2, 9, 1500]] {
            let model = Model::random(&shape, DType::F32, &mut Random::new(1));
            let (array, total) = (model.upload(devices, DType::F32).await?, |model: &Model, axis| {
                model.fold(axis, |line| line.iter().sum())
            });
            for axis in 0..3 {
                total(&model, axis).check(sum_along(&array, &[axis as isize])).await?;
            }
            total(&total(&model, 2), 0).check(sum_along(&array, &[-1, 0])).await?;
            total(&model.shaped(&[model.values.len()]), 0).check(sum(&array)).await?;
        }
        Ok(())
    });
}

#[test]
fn empty_arrays_are_ordinary_but_have_no_least() {
    on_the_cpu(&[ONE, WITH_AN_EMPTY_RANK], async |devices| {
        let (wide, tall) = (
            Array::from_vec::<f64>(devices, &[0, 3], vec![]).await?,
            Array::from_vec::<f64>(devices, &[3, 0], vec![]).await?,
        );
        let zeros = |shape: &[usize]| Model::new(shape, |_| Z::ZERO);
        zeros(&[0, 3]).check(fft(sin(&wide) + transpose(&tall))).await?;
        zeros(&[3]).check(sum_along(&wide, &[0])).await?;
        zeros(&[0]).check(max_along(&wide, &[1])).await?;
        zeros(&[3, 3]).check(matmul(&tall, &wide)).await?;
        assert!(mean(&tall).eval().await?.to_vec::<f64>().await?[0].is_nan());
        assert_eq!(
            refusal(min(&tall).eval().await),
            "there is no least or greatest of no elements, in an array of shape (3, 0)"
        );
        Ok(())
    });
}

#[test]
fn an_expression_too_large_for_one_kernel_is_split_and_one_too_deep_is_refused() {
    on_the_cpu(&[UNEVEN], async |devices| {
        let x = Array::from_fn(devices, &[5], |at| at as f64).await?;
        let chain = |count| (1..=count).fold(Expr::from(&x), |sum, term| sum + &x * term);
        Model::new(&[5], |index| ((1 + 999 * 500) as f64 * index[0] as f64).into()).check(chain(999)).await?;
        assert_eq!(
            refusal(chain(100_000).eval().await),
            "the expression is nested more than 1000 operations deep: evaluate a part of it first"
        );
        // As a tree it would have 2⁹⁰ leaves.
        Model::new(&[5], |index| (index[0] as f64).into())
            .check((0..90).fold(Expr::from(&x), |own, _| maximum(&own, &own)))
            .await
    });
}

#[test]
fn mistakes_are_reported_by_eval_with_their_cause() {
    on_the_cpu(&[ONE], async |devices| {
        let (a, b) = (
            Array::from_fn(devices, &[2, 3], |at| at as u8).await?,
            Array::from_fn(devices, &[4], |at| at as f32).await?,
        );
        let other = Devices::new([wakeline::open("reference")?])?;
        let cases = [
            (sin(&a + &b) * 2, "the shapes (2, 3) and (4,) cannot be broadcast together"),
            (matmul(&a, &b), "the shapes (2, 3) and (4,) do not match for a matrix product"),
            (reshape(&a, &[5]), "an array of shape (2, 3) cannot be reshaped to (5,)"),
            (sum_along(&a, &[-3]), "an array of shape (2, 3) has no axis -3"),
            (sum_along(&a, &[1, -1]), "axis -1 is given twice"),
            (&a + 300, "the number 300 does not fit uint8"),
            (&b & &b, "`&` does not take float32"),
            (less(fft(&b), 0), "`<` does not take complex64"),
            (power(cast(&a, DType::I8), -1), "integers cannot be raised to a negative power: use a float"),
            (&b + Expr::full(&other, &[4], 1), "the operands belong to different `Devices`"),
            (
                Expr::full(devices, &[1 << 30, 1 << 30], 0),
                "an array of shape (1073741824, 1073741824) has more than the limit of 2⁴⁸ elements",
            ),
            (sin(1), "an expression of numbers alone has no devices: use `Expr::full`"),
        ];
        for (expr, message) in cases {
            assert_eq!(refusal(expr.eval().await), message);
        }
        assert_eq!(
            refusal(b.to_vec::<f64>().await),
            "an array of float32 cannot be read as float64: cast it first"
        );
        assert_eq!(
            refusal(Array::from_vec(devices, &[2, 2], vec![1]).await),
            "1 values do not make an array of shape (2, 2)"
        );
        Ok(())
    });
}
