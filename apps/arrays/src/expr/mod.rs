//! Lazy expressions.

mod evaluation;
mod fingerprint;
mod node;
mod operators;
mod scalar;
mod typing;
mod views;

use std::fmt;
use std::sync::Arc;

pub(crate) use evaluation::Done;
use futures::FutureExt;
use futures::future::BoxFuture;
pub(crate) use node::{ExprStep, Node, NodeKind};
use num_complex::Complex;
pub(crate) use scalar::{Bits, Scalar, for_real_type};
use smallvec::smallvec;
pub(crate) use typing::{apply, broadcast, cast, check_fits, common_type, with, with_all};
pub(crate) use views::{join, view, view_along};
use wakeline_core::{Error, Result, ensure};

use crate::array::{Layout, Shape, Shown};
use crate::devices::Arguments;
use crate::fused::Op;
use crate::{Array, DType, Devices};

/// A computation that has not been done yet. Operators on [`Array`]s and the functions of [`math`](crate::math) make one.
///
/// As in NumPy, `/` is true division, `%` has the sign of the divisor, `& | ^ ! << >>` are bitwise, and integers wrap around. A plain number
/// takes the type of the array that it meets, if that is of its kind. A mistake, such as shapes that do not match, makes an expression that
/// passes the error on, so that [`eval`](Self::eval) reports the first.
///
/// ```
/// use wakeline_arrays::math::sqrt;
/// use wakeline_arrays::{Array, DType};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let devices = wakeline_arrays::Devices::new([wakeline_reference::open()?])?;
/// let x = Array::from_vec(&devices, &[2], vec![3f32, 0.0]).await?;
///
/// let length = sqrt(&x * &x + 16.0); // nothing has run yet
/// assert_eq!(length.dtype()?, DType::F32);
///
/// assert_eq!(length.eval().await?.to_vec::<f32>().await?, [5.0, 4.0]);
/// # Ok(()) }) }
/// ```
#[derive(Clone)]
#[must_use = "an expression does nothing until it is evaluated"]
pub struct Expr(
    pub(crate) Result<Arc<Node>>,
    /// Where a mistake was made, so that evaluating it can tell the other ranks.
    Option<Devices>,
);

impl Expr {
    /// How deep operations can be nested. Conversions count, and some functions are several.
    pub const MAX_DEPTH: usize = 1000;

    /// Submits the work, and resolves to its result, which may not be complete yet.
    ///
    /// Elementwise operations, and a reduction of them, are one kernel on each shard. It is compiled when the expression first comes up
    /// with these types, whatever its numbers and sizes. Under a budget, this also waits for the work.
    ///
    /// Ranks whose expressions differ all get [`Error::Mismatch`]. It cannot be [recorded](wakeline_core::Device::record), but
    /// [`Array::assign`] can.
    pub fn eval(&self) -> impl Future<Output = Result<Array>> + Send + use<> {
        let expr = self.clone();
        async move {
            let Some(devices) = expr.devices() else { return expr.eval_agreed().await };
            devices.start_check("eval", |arguments| expr.describe(arguments)).await?;
            let result = expr.eval_agreed().await;
            devices.finish_check().await?;
            result?.apart_from_recordings().await
        }
        .boxed()
    }

    /// Has the ranks compare a call on it, and gives its devices. `describe` adds the other arguments.
    pub(crate) async fn check_call(
        &self,
        function: &'static str,
        describe: impl FnOnce(&mut Arguments),
    ) -> Result<&Devices> {
        let Some(devices) = self.devices() else {
            return Err(self.0.clone().err().unwrap_or_else(no_devices));
        };
        let describe = |arguments: &mut Arguments| {
            self.describe(arguments);
            describe(arguments);
        };
        devices.check_call(function, describe).await?;
        self.0.as_ref().map(|_| devices).map_err(Error::clone)
    }

    /// [`eval`](Self::eval) within a call that the ranks have compared already.
    pub(crate) async fn eval_agreed(&self) -> Result<Array> {
        evaluation::evaluate(self.0.as_ref().map_err(Error::clone)?).await
    }

    /// The same, with the rows divided in this way.
    pub(crate) fn eval_as(&self, layout: Layout) -> BoxFuture<'_, Result<Array>> {
        async move {
            let root = self.0.clone()?;
            crate::fused::map(&root, &Done::under(&root).await?, Some(layout)).await
        }
        .boxed()
    }

    pub(crate) fn of(root: Result<Arc<Node>>) -> Self {
        Self(root, None)
    }

    /// If it is a mistake, notes that it was made on these devices.
    pub(crate) fn made_on(self, devices: Option<&Devices>) -> Self {
        if self.0.is_ok() { self } else { Self(self.0, devices.cloned()) }
    }

    pub(crate) fn devices(&self) -> Option<&Devices> {
        self.0.as_ref().map_or(self.1.as_ref(), |root| root.devices.as_ref())
    }

    /// The shape of the result.
    pub fn shape(&self) -> Result<&[usize]> {
        self.0.as_ref().map(|node| &node.shape[..]).map_err(Error::clone)
    }

    /// The type of the result.
    pub fn dtype(&self) -> Result<DType> {
        self.0.as_ref().map(|node| node.dtype).map_err(Error::clone)
    }

    pub(crate) fn number(value: Scalar, dtype: DType, is_weak: bool) -> Self {
        Self::of(Ok(Node::leaf(NodeKind::Scalar { value, is_weak }, Shape::new(), dtype, None)))
    }

    /// A step on some operands.
    pub(crate) fn step(step: ExprStep, operands: &[&Arc<Node>], shape: &[usize], dtype: DType) -> Self {
        let operands = operands.iter().map(|&operand| operand.clone()).collect();
        Self::of(Node::new(NodeKind::Step(step), operands, Shape::from_slice(shape), dtype, None))
    }

    /// A number, or any expression, broadcast to a shape. Plain numbers become `int64`, `float64` or `complex128`, and an `f32` stays one.
    pub fn full(devices: &Devices, shape: &[usize], value: impl Into<Self>) -> Self {
        with([value.into()], |[value]| {
            let fits = broadcast(&value.shape, shape).is_ok_and(|both| both[..] == *shape);
            ensure!(fits, "the shape {} cannot be broadcast to {}", Shown(&value.shape), Shown(shape));
            let dtype = value.dtype;
            Ok(Expr::of(Node::new(
                NodeKind::Map(Op::Cast),
                smallvec![value],
                Shape::from_slice(shape),
                dtype,
                Some(devices),
            )))
        })
        .made_on(Some(devices))
    }
}

pub(crate) fn no_devices() -> Error {
    Error::InvalidArgument("an expression of numbers alone has no devices: use `Expr::full`".into())
}

impl From<Array> for Expr {
    fn from(array: Array) -> Self {
        let shape = array.0.shape.clone();
        let dtype = array.dtype();
        let devices = array.devices().clone();
        Self::of(Ok(Node::leaf(NodeKind::Array(array), shape, dtype, Some(devices))))
    }
}

impl From<&Array> for Expr {
    fn from(array: &Array) -> Self {
        array.clone().into()
    }
}

impl From<&Arc<Node>> for Expr {
    fn from(node: &Arc<Node>) -> Self {
        Self::of(Ok(node.clone()))
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Self {
        expr.clone()
    }
}

macro_rules! plain_numbers {
    ($($number:ty: $dtype:ident $scalar:expr,)*) => {$(
        impl From<$number> for Expr {
            fn from(value: $number) -> Self {
                Self::number($scalar(value.into()), DType::$dtype, true)
            }
        }
    )*};
}
plain_numbers! {
    bool: Bool Scalar::Integer,
    i32: I64 Scalar::Integer,
    i64: I64 Scalar::Integer,
    f32: F32 Scalar::real,
    f64: F64 Scalar::real,
    Complex<f64>: C128 Scalar::Inexact,
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Ok(node) => write!(f, "Expr({} of {})", Shown(&node.shape), node.dtype),
            Err(error) => write!(f, "Expr({error})"),
        }
    }
}
