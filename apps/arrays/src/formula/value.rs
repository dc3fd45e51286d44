//! What a part of a formula stands for, and the arguments of a call.

use futures::future::BoxFuture;
use wakeline_core::{Error, Result, ensure};

use crate::array::Shown;
use crate::expr::{Scalar, no_devices, with};
use crate::math::{all_axes, stack, zeros};
use crate::{Array, DType, Devices, Expr};

#[derive(Clone)]
pub(super) enum Value {
    Expr(Expr),
    Tuple(Vec<Value>),
    List(Vec<Value>),
    Type(DType),
    Text(String),
    None,
}

/// Work whose result has a shape that depends on the data.
pub(super) type Pending = BoxFuture<'static, Result<Value>>;

pub(super) enum Outcome {
    Ready(Value),
    Later(Pending),
}

pub(super) fn invalid(cause: impl Into<String>) -> Error {
    Error::InvalidArgument(cause.into())
}

impl From<Expr> for Value {
    fn from(expr: Expr) -> Self {
        Self::Expr(expr)
    }
}

impl From<Array> for Value {
    fn from(array: Array) -> Self {
        Self::Expr(array.into())
    }
}

impl Value {
    pub(super) fn failed(error: Error) -> Self {
        Self::Expr(Expr::of(Err(error)))
    }

    /// A list is an array, as in NumPy. Anything else but an expression is a mistake.
    pub(super) fn expr(&self, devices: Option<&Devices>) -> Expr {
        let element = |item: &Self| {
            with([item.expr(devices)], |[node]| match &node.devices {
                Some(_) => Ok(Expr::from(&node)),
                None => Ok(Expr::full(devices.ok_or_else(no_devices)?, &[], &node)),
            })
        };
        match self {
            Self::Expr(expr) => expr.clone(),
            Self::List(items) if items.is_empty() => {
                devices.map_or(Expr::of(Err(no_devices())), |devices| zeros(devices, &[0], DType::I64))
            }
            Self::List(items) => stack(items.iter().map(element), 0),
            Self::Tuple(_) => {
                Expr::of(Err(invalid("expected one array, but this is a tuple: pick one, as in `[0]`")))
            }
            _ => Expr::of(Err(invalid("expected an array or a number"))),
        }
    }

    pub(super) fn scalar(&self) -> Result<Scalar> {
        self.expr(None)
            .0?
            .scalar()
            .ok_or_else(|| invalid("expected a number, and not an array: `int(…)` or `float(…)` reads one"))
    }

    pub(super) fn whole(&self) -> Result<i128> {
        let found = match self {
            Self::Expr(_) => match self.scalar()? {
                Scalar::Integer(value) => return Ok(value),
                Scalar::Inexact(value) => format!("{:?}", value.re),
            },
            Self::Text(text) => format!("'{text:.40}'"),
            Self::None => "None".into(),
            _ => "a tuple or a list".into(),
        };
        Err(invalid(format!("an axis, a length or a bound must be a whole number, and not {found}")))
    }

    pub(super) fn integer(&self) -> Result<isize> {
        Ok(self.whole()?.clamp(isize::MIN as i128, isize::MAX as i128) as isize)
    }

    pub(super) fn count(&self) -> Result<usize> {
        let count = self.integer()?;
        count.try_into().map_err(|_| invalid(format!("{count} is not a length")))
    }

    pub(super) fn real(&self) -> Result<f64> {
        let value = self.scalar()?.to_complex();
        ensure!(value.im == 0.0, "expected a real number");
        Ok(value.re)
    }

    /// Those of a tuple or a list, or else itself alone.
    pub(super) fn items(&self) -> &[Self] {
        match self {
            Self::Tuple(items) | Self::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub(super) fn integers(&self) -> Result<Vec<isize>> {
        self.items().iter().map(Self::integer).collect()
    }

    pub(super) fn shape(&self) -> Result<Vec<usize>> {
        let lens = self.integers()?;
        let shape: Option<_> = lens.iter().map(|&len| len.try_into().ok()).collect();
        shape.ok_or_else(|| invalid(format!("{} is not a shape", Shown(&lens))))
    }

    pub(super) fn dtype(&self) -> Result<DType> {
        match self {
            Self::Type(dtype) => Ok(*dtype),
            _ => Err(invalid("expected a type, such as float32")),
        }
    }

    pub(super) fn text(&self) -> Result<&str> {
        match self {
            Self::Text(text) => Ok(text),
            _ => Err(invalid("expected a word in quotes")),
        }
    }
}

/// A value for each of a function's parameters, which is `None` if it is left out.
pub(super) struct Call<'a> {
    pub(super) values: Vec<Value>,
    pub(super) devices: Option<&'a Devices>,
}

impl Call<'_> {
    pub(super) fn expr(&self, at: usize) -> Expr {
        self.values[at].expr(self.devices)
    }

    pub(super) fn optional_expr(&self, at: usize) -> Option<Expr> {
        self.optional(at).map(|_| self.expr(at))
    }

    /// The arrays of a tuple or a list.
    pub(super) fn exprs(&self, at: usize) -> Result<Vec<Expr>> {
        ensure!(
            matches!(self.values[at], Value::Tuple(_) | Value::List(_)),
            "expected a list of arrays, such as [a, b]"
        );
        Ok(self.values[at].items().iter().map(|item| item.expr(self.devices)).collect())
    }

    pub(super) fn optional(&self, at: usize) -> Option<&Value> {
        Some(&self.values[at]).filter(|value| !matches!(value, Value::None))
    }

    /// What `read` makes of an argument, or `default` if it is left out.
    pub(super) fn or<'v, T>(
        &'v self,
        at: usize,
        read: impl FnOnce(&'v Value) -> Result<T>,
        default: T,
    ) -> Result<T> {
        self.optional(at).map_or(Ok(default), read)
    }

    /// The axes of the first argument that another names, or all.
    pub(super) fn axes(&self, at: usize) -> Result<Vec<isize>> {
        self.or(at, Value::integers, all_axes(self.expr(0).shape()?))
    }

    pub(super) fn devices(&self) -> Result<&Devices> {
        self.devices.ok_or_else(no_devices)
    }
}
