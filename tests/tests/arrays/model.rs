//! Arrays of complex `f64` on the host, by the definitions.

use wakeline::Result;
use wakeline_arrays::{Array, Complex, DType, Devices, Expr, math};
use wakeline_tests::Random;

pub(crate) type Z = Complex<f64>;

#[derive(Clone, Debug)]
pub(crate) struct Model {
    pub(crate) shape: Vec<usize>,
    pub(crate) values: Vec<Z>,
}

impl Model {
    pub(crate) fn new(shape: &[usize], mut value: impl FnMut(&[usize]) -> Z) -> Self {
        let index_of = |at: usize| -> Vec<_> {
            (0..shape.len())
                .map(|axis| at / shape[axis + 1..].iter().product::<usize>() % shape[axis])
                .collect()
        };
        Self {
            shape: shape.into(),
            values: (0..shape.iter().product()).map(|at| value(&index_of(at))).collect(),
        }
    }

    /// Values that `dtype` holds exactly.
    pub(crate) fn random(shape: &[usize], dtype: DType, random: &mut Random) -> Self {
        let mut part =
            || (random.below(2001) as f64 - 1000.0) / if dtype == DType::I32 { 1.0 } else { 1024.0 };
        Self::new(shape, |_| {
            Z::new(part(), if [DType::C64, DType::C128].contains(&dtype) { part() } else { 0.0 })
        })
    }

    /// The index may have more axes, and any position along one of length 1.
    pub(crate) fn at(&self, index: &[usize]) -> Z {
        self.values[self
            .shape
            .iter()
            .zip(&index[index.len() - self.shape.len()..])
            .fold(0, |flat, (len, at)| flat * len + at % len)]
    }

    pub(crate) fn combine(operands: &[&Self], function: impl Fn(&[Z]) -> Z) -> Self {
        let axes = operands.iter().map(|operand| operand.shape.len()).max().unwrap();
        let len = |back| {
            operands
                .iter()
                .filter_map(|operand| operand.shape.iter().nth_back(back).copied())
                .find(|&len| len != 1)
                .unwrap_or(1)
        };
        Self::new(&(0..axes).rev().map(len).collect::<Vec<_>>(), |index| {
            function(&operands.iter().map(|operand| operand.at(index)).collect::<Vec<_>>())
        })
    }

    /// For each position along the other axes, a function of the line along this one.
    pub(crate) fn fold(&self, axis: usize, function: impl Fn(Vec<Z>) -> Z) -> Self {
        let shape = [&self.shape[..axis], &self.shape[axis + 1..]].concat();
        Self::new(&shape, |index| {
            function(
                (0..self.shape[axis])
                    .map(|at| self.at(&[&index[..axis], &[at], &index[axis..]].concat()))
                    .collect(),
            )
        })
    }

    pub(crate) fn times(&self, other: &Self) -> Self {
        let (k, n) = (other.shape[0], other.shape[1]);
        Self::new(&[self.shape[0], n], |index| {
            (0..k).map(|at| self.values[index[0] * k + at] * other.values[at * n + index[1]]).sum()
        })
    }

    pub(crate) fn adjoint(&self) -> Self {
        Self::new(&[self.shape[1], self.shape[0]], |index| self.at(&[index[1], index[0]]).conj())
    }

    pub(crate) fn shaped(&self, shape: &[usize]) -> Self {
        Self { shape: shape.into(), values: self.values.clone() }
    }

    pub(crate) async fn upload(&self, devices: &Devices, dtype: DType) -> Result<Array> {
        let (shape, values) = (&self.shape, &self.values);
        match dtype {
            DType::I32 => Array::from_fn(devices, shape, |at| values[at].re as i32).await,
            DType::F32 => Array::from_fn(devices, shape, |at| values[at].re as f32).await,
            DType::F64 => Array::from_fn(devices, shape, |at| values[at].re).await,
            DType::C64 => {
                Array::from_fn(devices, shape, |at| Complex::new(values[at].re as f32, values[at].im as f32))
                    .await
            }
            _ => Array::from_vec(devices, shape, values.clone()).await,
        }
    }

    /// To a few hundred roundings of its largest value, in the precision of the result.
    pub(crate) async fn check(&self, expr: impl Into<Expr>) -> Result<()> {
        let array = expr.into().eval().await?;
        self.check_to(&array, if [DType::F32, DType::C64].contains(&array.dtype()) { 2e-5 } else { 1e-13 })
            .await
    }

    pub(crate) async fn check_to(&self, array: &Array, tolerance: f64) -> Result<()> {
        let found: Vec<Z> = match array.dtype() {
            DType::F32 => array.to_vec::<f32>().await?.into_iter().map(|x| f64::from(x).into()).collect(),
            DType::F64 => array.to_vec::<f64>().await?.into_iter().map(Z::from).collect(),
            DType::C64 => array
                .to_vec::<Complex<f32>>()
                .await?
                .iter()
                .map(|z| Z::new(z.re.into(), z.im.into()))
                .collect(),
            _ => math::cast(array, DType::C128).eval().await?.to_vec().await?,
        };
        assert_eq!((array.shape(), found.len()), (&self.shape[..], self.values.len()));
        let largest = self.values.iter().fold(1.0, |most, value| value.norm().max(most));
        for (at, (found, expected)) in found.iter().zip(&self.values).enumerate() {
            assert!(
                (found - expected).norm() <= tolerance * largest,
                "element {at} of {array:?} is {found}, and not {expected}"
            );
        }
        Ok(())
    }
}
