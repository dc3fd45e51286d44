//! Formulas with slices, indices, assignments and the everyday functions, against NumPy's own answers.

use std::collections::HashMap;

use serde_json::Value;
use wakeline::Result;
use wakeline_arrays::math::cast;
use wakeline_arrays::{Array, DType, Devices, Formula};
use wakeline_tests::{on_every_backend, seeds};

use crate::model::Z;
use crate::{ONE, Setting, UNEVEN, WITH_AN_EMPTY_RANK, on_the_cpu};

/// A line of `data/numpy/programs.py`.
struct Saved(Value);

impl Saved {
    fn text(&self, key: &str) -> Option<&str> {
        self.0[key].as_str()
    }

    fn shape(&self) -> Vec<usize> {
        serde_json::from_value(self.0["shape"].clone()).unwrap()
    }

    fn dtype(&self) -> DType {
        use DType::*;
        let all = [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, F32, F64, C64, C128];
        all.into_iter().find(|dtype| Some(dtype.name()) == self.text("dtype")).unwrap()
    }

    fn values(&self) -> Vec<Z> {
        let parts: Vec<f64> =
            self.text("values").unwrap().split_whitespace().map(|part| part.parse().unwrap()).collect();
        if matches!(self.dtype(), DType::C64 | DType::C128) {
            return parts.chunks(2).map(|pair| Z::new(pair[0], pair[1])).collect();
        }
        parts.into_iter().map(Z::from).collect()
    }

    async fn upload(&self, devices: &Devices) -> Result<Array> {
        cast(Array::from_vec(devices, &self.shape(), self.values()).await?, self.dtype()).eval().await
    }

    /// How `found` differs from it, if it does by more than rounding.
    async fn difference(&self, found: &Array) -> Result<Option<String>> {
        let tolerance = match self.dtype() {
            DType::F16 => 1e-3,
            DType::F32 | DType::C64 => 1e-6,
            DType::F64 | DType::C128 => 1e-14,
            _ => 0.0,
        };
        let expected = self.values();
        let largest =
            expected.iter().map(|value| value.norm()).filter(|size| size.is_finite()).fold(0.0, f64::max);
        let values: Vec<Z> = cast(found, DType::C128).eval().await?.to_vec().await?;
        let is_near = |(found, expected): (&Z, &Z)| {
            found == expected
                || found.is_nan() && expected.is_nan()
                || (found - expected).norm() <= tolerance * largest
        };
        let is_alike = (found.shape(), found.dtype()) == (&self.shape()[..], self.dtype())
            && values.iter().zip(&expected).all(is_near);
        Ok((!is_alike).then(|| format!("{found:?} is {values:?}, and not {}", self.0)))
    }
}

/// Checks every `step`-th formula.
pub(crate) async fn check(devices: &Devices, step: usize) -> Result<()> {
    let lines = include_str!("../../data/numpy/programs.jsonl")
        .lines()
        .map(|line| Saved(serde_json::from_str(line).unwrap()));
    let (inputs, programs): (Vec<_>, Vec<_>) = lines.partition(|saved| saved.text("name").is_some());
    let names: Vec<_> = inputs.iter().filter_map(|input| input.text("name")).collect();
    assert_eq!(programs.len(), include_str!("../../data/numpy/programs.txt").lines().count());
    let mut differences = Vec::new();
    for expected in programs.iter().step_by(step) {
        let text = expected.text("text").unwrap();
        let formula = Formula::parse(text, &names)?;
        let mut arrays = HashMap::new();
        for (&name, input) in names.iter().zip(&inputs).filter(|(name, _)| formula.uses(name)) {
            arrays.insert(name.into(), input.upload(devices).await?);
        }
        differences.extend(match formula.run(devices, &mut arrays).await {
            Ok(found) => expected.difference(&found).await?,
            Err(error) => Some(format!("{text}: {error}")),
        });
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    Ok(())
}

#[test]
fn they_match_numpy_on_one_two_and_three_shards() {
    on_the_cpu(&[ONE, UNEVEN, WITH_AN_EMPTY_RANK, Setting { weights: &[1, 1, 1], ..ONE }], async |devices| {
        check(devices, 1).await
    });
}

#[test]
fn they_match_numpy_on_the_other_backends() {
    on_every_backend(|backend| {
        // Each takes a compiler's time on the CPU devices of OpenCL and wgpu.
        let step = match backend.backend() {
            "reference" => return Ok(()),
            "cuda" | "sim" => 1,
            _ => 7,
        };
        let step = step / seeds(1).end as usize;
        UNEVEN.run(backend, &async |devices| check(devices, step.max(1)).await)
    });
}
