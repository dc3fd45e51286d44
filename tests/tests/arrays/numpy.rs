//! Where arrays must do as NumPy does: at infinities, overflow, signed zeros and branch cuts, and between integer types.

use std::path::Path;

use wakeline::Result;
use wakeline_arrays::DType::{self, *};
use wakeline_arrays::math::*;
use wakeline_arrays::{Array, Devices, Expr, Formula};

use crate::elements::table;
use crate::model::Z;
use crate::{ONE, WITH_AN_EMPTY_RANK, everywhere, on_the_cpu, refusal};

async fn values(x: impl Into<Expr>) -> Result<Vec<Z>> {
    cast(x, C128).eval().await?.to_vec().await
}

/// How far a result may be from NumPy's.
struct Tolerance {
    relative: f64,
    /// A few of the smallest subnormal numbers.
    absolute: f64,
    /// C leaves some signs open where an operand is infinite or NaN.
    checks_signs: bool,
    /// What the error of a part is measured against, if not the part itself.
    size: Option<f64>,
}

impl Tolerance {
    fn allows(&self, found: f64, expected: f64) -> bool {
        if found == expected {
            return !self.checks_signs || found.is_sign_negative() == expected.is_sign_negative();
        }
        if !expected.is_finite() {
            return found.is_nan() && expected.is_nan() || !self.checks_signs && found == -expected;
        }
        (found - expected).abs() <= self.relative * self.size.unwrap_or(expected.abs()) + self.absolute
    }
}

/// Checks a group of `data/numpy/make.py`, and returns a line for each result that neither of NumPy's answers allows.
async fn differences(devices: &Devices, group: &str, dtype: DType) -> Result<Vec<String>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("data/numpy");
    let formulas = std::fs::read_to_string(folder.join(format!("{group}.txt"))).unwrap();
    let formulas: Vec<_> = formulas.lines().collect();
    let saved = Array::load(devices, folder.join(format!("{group}-{dtype}.npy.gz"))).await?;
    let shape = &saved.shape()[2..];
    let all = values(&saved).await?;
    let tables: Vec<_> = all.chunks(shape.iter().product()).collect();
    let operand =
        async |table: &[Z]| cast(Array::from_vec(devices, shape, table.to_vec()).await?, dtype).eval().await;
    let x = operand(tables[0]).await?;
    let y = operand(tables[1]).await?;
    let bind = |text: &&str| Ok(Formula::parse(text, &["x", "y"])?.bind(&[("x", &x), ("y", &y)]));
    let found = values(table(devices, formulas.iter().map(bind).collect::<Result<_>>()?).await?).await?;

    let is_complex = [C64, C128].contains(&dtype);
    let (epsilon, least) =
        if [F32, C64].contains(&dtype) { (f32::EPSILON.into(), 1.5e-45) } else { (f64::EPSILON, 5e-324) };
    // The parts of a power are made of each other, and its angle is a multiple of a rounded one.
    let is_power = ["complex-powers", "complex-branches"].contains(&group);
    let mut lines = Vec::new();
    for (index, found) in found.into_iter().enumerate() {
        let (formula, at) = (index / tables[0].len(), index % tables[0].len());
        let (x, y) = (tables[0][at], tables[1][at]);
        let answers = [2, 3].map(|oracle| tables[2 * formula + oracle][at]);
        let is_allowed = answers.iter().any(|expected| {
            let tolerance = Tolerance {
                relative: epsilon * if is_power { 32.0 } else { 8.0 },
                absolute: 4.0 * least,
                checks_signs: !is_complex || x.is_finite() && y.is_finite(),
                size: Some(expected.norm()).filter(|size| is_power && size.is_finite()),
            };
            tolerance.allows(found.re, expected.re) && tolerance.allows(found.im, expected.im)
        });
        if !is_allowed {
            let show = |z: Z| format!("({:e}, {:e})", z.re, z.im);
            let [x, y, found, expected] = [x, y, found, answers[0]].map(show);
            lines.push(format!(
                "{} of {x} and {y} in {dtype} is {found}, and not {expected}",
                formulas[formula]
            ));
        }
    }
    Ok(lines)
}

fn sweep(groups: &[&str], dtypes: [DType; 2]) {
    everywhere(&[ONE], async |devices| {
        let mut lines = Vec::new();
        for group in groups {
            for dtype in dtypes {
                lines.extend(differences(devices, group, dtype).await?);
            }
        }
        assert!(lines.is_empty(), "{} differences:\n{}", lines.len(), lines.join("\n"));
        Ok(())
    });
}

#[test]
fn real_functions_and_operators_match_numpy_on_awkward_values() {
    sweep(&["real-functions", "real-operators"], [F32, F64]);
}

#[test]
fn complex_functions_match_numpy_on_awkward_values() {
    sweep(&["complex-functions"], [C64, C128]);
}

#[test]
fn complex_operators_match_numpy_on_awkward_values() {
    sweep(&["complex-operators", "complex-quotients", "complex-powers", "complex-branches"], [C64, C128]);
}

#[test]
fn a_whole_power_stays_on_its_side_of_a_branch_cut() {
    everywhere(&[ONE], async |devices| {
        let z = Array::from_vec(devices, &[1], vec![Z::new(-4.0, 0.0)]).await?;
        assert_eq!(values(sqrt(power(z, 3))).await?, [Z::new(0.0, 8.0)]);
        Ok(())
    });
}

#[test]
fn products_are_rounded_before_they_are_subtracted() {
    everywhere(&[ONE], async |devices| {
        let tenths: Vec<_> = (1..200).map(|step| 0.1 * f64::from(step)).collect();
        let a = Array::from_vec(devices, &[199], tenths.clone()).await?;
        let same = Array::from_vec(devices, &[199], tenths).await?;
        for dtype in [F32, F64] {
            let difference = cast(&a, dtype) * cast(&a, dtype) - cast(&same, dtype) * cast(&same, dtype);

            assert_eq!(cast(sqrt(difference), F64).eval().await?.to_vec::<f64>().await?, [0.0; 199]);
        }
        Ok(())
    });
}

#[test]
fn a_long_chain_of_complex_powers_is_cut_into_kernels() {
    on_the_cpu(&[ONE], async |devices| {
        let z = Array::from_vec(devices, &[1], vec![Z::new(2.0, -3.0)]).await?;
        let one = Array::from_vec(devices, &[1], vec![Z::ONE]).await?;
        let chain = (0..390).fold(Expr::from(z), |chain, _| power(chain, &one));
        assert_eq!(values(chain).await?, [Z::new(2.0, -3.0)]);
        Ok(())
    });
}

#[test]
fn integers_of_any_two_types_are_compared_exactly() {
    type Case = (fn(Expr, Expr) -> Expr, fn(&i128, &i128) -> bool);
    let cases: [Case; 6] = [
        (less, i128::lt),
        (less_equal, i128::le),
        (greater, i128::gt),
        (greater_equal, i128::ge),
        (equal, i128::eq),
        (not_equal, i128::ne),
    ];
    let signed = [i64::MIN, -1, 0, 1 << 53, (1 << 53) + 1, i64::MAX - 1, i64::MAX];
    let unsigned = [0, 1 << 53, (1 << 53) + 1, (1 << 63) - 1, 1 << 63, u64::MAX - 1, u64::MAX];
    everywhere(&[ONE], async |devices| {
        let x = Array::from_vec(devices, &[7, 1], signed.into()).await?;
        let y = Array::from_vec(devices, &[7], unsigned.into()).await?;
        let all = cases.iter().map(|case| case.0((&x).into(), (&y).into())).collect();
        for (at, found) in table(devices, all).await?.to_vec::<u8>().await?.into_iter().enumerate() {
            let (x, y) = (signed[at / 7 % 7], unsigned[at % 7]);
            assert_eq!(found == 1, cases[at / 49].1(&x.into(), &y.into()), "case {} of {x} and {y}", at / 49);
        }
        Ok(())
    });
    on_the_cpu(&[ONE], async |devices| {
        let x = Array::from_vec(devices, &[7], signed.into()).await?;
        let y = Array::from_vec(devices, &[7], unsigned.into()).await?;
        for (text, expected) in [
            ("x < 2**63", [1; 7]),
            ("-2**63 - 1 == x", [0; 7]),
            ("y == 2**64", [0; 7]),
            ("y > -1", [1; 7]),
            ("y == 2**64 - 1", [0, 0, 0, 0, 0, 0, 1]),
            ("(x != x) | (2**64 + 1 > 2**64)", [1; 7]),
        ] {
            let found = Formula::parse(text, &["x", "y"])?.bind(&[("x", &x), ("y", &y)]).eval().await?;
            assert_eq!(found.to_vec::<u8>().await?, expected, "{text}");
        }
        Ok(())
    });
}

#[test]
fn one_negative_exponent_among_integers_is_an_error_on_every_rank() {
    everywhere(&[ONE, WITH_AN_EMPTY_RANK], async |devices| {
        let x = Array::from_vec(devices, &[3], vec![2i64, 3, -2]).await?;
        let y = Array::from_vec(devices, &[3], vec![1i64, 2, -1]).await?;

        assert!(refusal(power(&x, &y).eval().await).contains("cannot be raised to a negative power"));
        assert_eq!(power(&x, &y + 2).eval().await?.to_vec::<i64>().await?, [8, 81, -2]);
        assert_eq!(power(cast(&x, F64), &y).eval().await?.to_vec::<f64>().await?[2], -0.5);
        Ok(())
    });
}

#[test]
fn a_plain_number_beyond_f32_keeps_its_value() {
    everywhere(&[ONE], async |devices| {
        let x = Array::from_vec(devices, &[3], vec![0f32, 1e-10, 1e20]).await?;

        assert_eq!((&x * 1e39).eval().await?.to_vec::<f32>().await?, [0.0, 1e29, f32::INFINITY]);
        assert_eq!((&x * 1e-50).eval().await?.to_vec::<f32>().await?, [0.0, 0.0, 1e-30]);
        assert_eq!(less(&x, 1e-50).eval().await?.to_vec::<u8>().await?, [1, 0, 0]);
        Ok(())
    });
}
