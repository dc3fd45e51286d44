//! Functions whose result has a shape that depends on the data. They are evaluated at once.

use wakeline_core::{Result, ensure};

use super::{
    Side, any, cast, concatenate, diff, equal, isnan, less_equal, linspace, not_equal, ones, ravel,
    searchsorted, select, sort, zeros,
};
use crate::algorithms::positions_of;
use crate::array::Shown;
use crate::devices::{Arguments, Aspect};
use crate::dtype::Rules;
use crate::expr::{ExprStep, Scalar, no_devices};
use crate::index::IndexKind;
use crate::{Array, DType, Expr, Index, s};

/// For each axis, the coordinates of the elements that are not zero, in C order.
pub async fn nonzero(x: impl Into<Expr>) -> Result<Vec<Array>> {
    let x = x.into();
    x.check_call("nonzero", |_| {}).await?;
    let shape = x.shape()?;
    ensure!(!shape.is_empty(), "`nonzero` needs an array with at least one axis");
    let positions = positions_of(&cast(&x, DType::Bool).eval_agreed().await?).await?;
    if shape.len() == 1 {
        return Ok(vec![positions]);
    }
    let mut coordinates = Vec::new();
    for (axis, &len) in shape.iter().enumerate() {
        let stride: usize = shape[axis + 1..].iter().product();
        coordinates.push((super::floor_divide(&positions, stride as i64) % len as i64).eval_agreed().await?);
    }
    Ok(coordinates)
}

/// All elements in rising order, and the position at which each distinct one starts.
async fn runs_of(x: &Expr) -> Result<[Array; 2]> {
    let devices = x.check_call("unique", |_| {}).await?;
    let sorted = sort(ravel(x), 0).eval_agreed().await?;
    let [earlier, later] = [sorted.slice(s![..-1]), sorted.slice(s![1..])];
    let first = ones(devices, &[sorted.len().min(1)], DType::Bool);
    let starts = concatenate([first, not_equal(&earlier, later) & !isnan(&earlier)], 0);
    let starts = positions_of(&starts.eval_as(sorted.0.layout.clone()).await?).await?;
    Ok([sorted, starts])
}

async fn firsts(sorted: &Array, starts: &Array) -> Result<Array> {
    sorted.slice([Index(IndexKind::Found(starts.into(), sorted.0.shape.clone()))]).eval_agreed().await
}

/// The distinct elements in rising order. All NaNs count as one, which is last.
pub async fn unique(x: impl Into<Expr>) -> Result<Array> {
    let [sorted, starts] = runs_of(&x.into()).await?;
    firsts(&sorted, &starts).await
}

/// The result of [`unique`], and how often each of those occurs.
pub async fn unique_counts(x: impl Into<Expr>) -> Result<(Array, Array)> {
    let [sorted, starts] = runs_of(&x.into()).await?;
    let bounds =
        concatenate([Expr::from(&starts), Expr::full(sorted.devices(), &[1], sorted.len() as i64)], 0);
    Ok((firsts(&sorted, &starts).await?, diff(bounds, 1, 0).eval_agreed().await?))
}

/// The number of labels in each bin, or the sum of their weights. Labels are `int64`, and `bins` stands for none.
async fn tally(labels: Expr, weights: Option<Expr>, bins: usize) -> Result<Array> {
    let node = labels.0.clone()?;
    let devices = node.devices.as_ref().ok_or_else(no_devices)?;
    if weights.is_none() && (1..=devices.block_len()).contains(&bins) {
        return Expr::step(ExprStep::Count, &[&node], &[bins], DType::I64).eval_agreed().await;
    }
    let dtype = match &weights {
        Some(weights) => {
            let shape = weights.shape()?;
            ensure!(
                *shape == node.shape[..],
                "weights of shape {} do not match an array of shape {}",
                Shown(shape),
                Shown(&node.shape)
            );
            weights.dtype()?.promote(DType::F64)
        }
        None => DType::I64,
    };
    let mut totals = zeros(devices, &[bins.saturating_add(1)], dtype).eval_agreed().await?;
    let indices = vec![Index(IndexKind::Found(labels, totals.0.shape.clone()))];
    totals.add_at_agreed(indices, weights.unwrap_or(1.into())).await?;
    totals.slice(s![..-1]).eval_agreed().await
}

fn describe_optional(arguments: &mut Arguments, operand: Option<&Expr>) {
    arguments.add(Aspect::Options, operand.is_some());
    if let Some(operand) = operand {
        operand.describe(arguments);
    }
}

/// How often each integer from 0 to the greatest occurs in a vector, or the sum of its `weights` in `float64`. There are at least `min_len`.
pub async fn bincount(x: impl Into<Expr>, weights: Option<Expr>, min_len: usize) -> Result<Array> {
    let x = x.into();
    let describe = |arguments: &mut Arguments| {
        describe_optional(arguments, weights.as_ref());
        arguments.add(Aspect::Options, min_len);
    };
    x.check_call("bincount", describe).await?;
    ensure!(
        x.shape()?.len() == 1 && x.dtype()?.is_exact(),
        "`bincount` needs a vector of integers, and not an array of shape {} and type {}",
        Shown(x.shape()?),
        x.dtype()?
    );
    let labels = x.eval_agreed().await?;
    let mut bins = min_len;
    if labels.len() > 0
        && let [Scalar::Integer(least), Scalar::Integer(greatest)] = labels.extremes().await?
    {
        ensure!(least >= 0, "`bincount` cannot count the negative number {least}");
        bins = bins.max((greatest + 1).try_into().unwrap_or(usize::MAX));
    }
    crate::array::count_of(&[bins])?;
    tally(cast(labels, DType::I64), weights, bins).await
}

/// The bins of a [`histogram`]. Each has its lower edge, and the last has its upper one too.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Bins {
    /// This many of equal width, from the least element to the greatest.
    Count(usize),
    /// This many of equal width between two numbers.
    Between(usize, [f64; 2]),
    /// Those between the elements of a vector, which do not decrease.
    Edges(Expr),
}

/// The number of elements in each bin, or the sum of their `weights` in `float64`, and the edges of the bins.
pub async fn histogram(x: impl Into<Expr>, bins: Bins, weights: Option<Expr>) -> Result<(Array, Array)> {
    let x = x.into();
    let describe = |arguments: &mut Arguments| {
        describe_optional(arguments, weights.as_ref());
        match &bins {
            Bins::Edges(edges) => edges.describe(arguments),
            even => arguments.add(Aspect::Options, format!("{even:?}")),
        }
    };
    x.check_call("histogram", describe).await?;
    ensure!(!x.dtype()?.is_complex(), "{} has no order", x.dtype()?);
    let values = x.eval_agreed().await?;
    let edges = edges_for(&values, bins).await?.eval_agreed().await?;
    ensure!(
        edges.shape().len() == 1 && edges.len() > 1,
        "the edges must be a vector of at least two, and not an array of shape {}",
        Shown(edges.shape())
    );
    let is_unordered = any(!less_equal(edges.slice(s![..-1]), edges.slice(s![1..]))).eval_agreed().await?;
    ensure!(
        is_unordered.to_vec_agreed::<u8>().await? == [0],
        "the edges of the bins must not decrease or be NaN"
    );

    let count = edges.len() - 1;
    let above = searchsorted(&edges, &values, Side::Right) - 1 - equal(&values, edges.slice(s![-1]));
    let labels = select(less_equal(0, &above), &above, count as i64);
    Ok((tally(labels, weights, count).await?, edges.apart_from_recordings().await?))
}

async fn edges_for(values: &Array, bins: Bins) -> Result<Expr> {
    let (count, [mut low, mut high]) = match bins {
        Bins::Edges(edges) => return Ok(edges),
        Bins::Between(count, range) => (count, range),
        Bins::Count(count) if values.len() == 0 => (count, [0.0, 1.0]),
        Bins::Count(count) => (count, values.extremes().await?.map(|end| end.to_complex().re)),
    };
    ensure!(count > 0, "a histogram needs at least one bin");
    ensure!(
        low.is_finite() && high.is_finite() && low <= high,
        "a histogram cannot go from {low} to {high}: give it a finite range"
    );
    if low == high {
        [low, high] = [low - 0.5, high + 0.5];
    }
    let dtype = values.dtype().averaged();
    Ok(cast(linspace(values.devices(), low, high, count.saturating_add(1)), dtype))
}
