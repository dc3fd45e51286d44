//! Functions of each element that are kernels of their own: the program's helpers, and random numbers.

use std::any::type_name;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use wakeline_algorithms::{Random, RandomFill};
use wakeline_core::lang::*;
use wakeline_core::{Output, Result};

use super::stream::{Stream, Submit};
use crate::array::Layout;
use crate::devices::Shard;
use crate::expr::Node;
use crate::storage::runs;
use crate::{Array, DType};

/// The most arguments of a [`Function`].
const MAX_ARGUMENTS: usize = 4;
/// The words of a function's fields that the ranks compare.
const COMPARED_WORDS: usize = 64;

/// A function of 1 to 4 elements in the kernel language, for [`apply`](crate::math::apply). Put `#[helper]` on the `impl`.
#[helper]
pub trait Function<T: Value, const N: usize>: Value {
    /// Its value for one element of each argument.
    fn call(self, arguments: [T; N]) -> T;
}

/// Arguments beyond the function's repeat the last, and a compiler drops their loads.
#[kernel]
fn call_function<T: Arithmetic, F: Function<T, N>, const N: usize>(
    _: Item,
    function: F,
    #[each] a: &T,
    #[each] b: &T,
    #[each] c: &T,
    #[each] d: &T,
    #[each] out: &mut T,
) {
    let all = [*a, *b, *c, *d];
    let mut arguments = [T::ZERO; N];
    for at in 0..N {
        arguments[at] = all[at];
    }
    *out = function.call(arguments);
}

#[kernel]
pub(super) fn draw_integers(
    item: Item,
    stream: Random,
    first: u64,
    low: i64,
    count: u64,
    #[each] out: &mut i64,
) {
    *out = low + stream.below(first + item.index() as u64, count) as i64;
}

/// What random numbers are drawn from.
#[derive(Clone, Copy, Hash, PartialEq)]
pub(crate) enum Distribution {
    Uniform,
    Normal,
    Integers { low: i64, count: u64 },
}

/// Gives the launches for a shard whose first element has this position.
type Load = dyn for<'s> Fn(&'s Shard, usize) -> BoxFuture<'s, Result<Submit<'s>>> + Send + Sync;

pub(crate) struct Elementwise {
    load: Arc<Load>,
    /// What the ranks compare.
    fingerprint: u64,
}

impl Hash for Elementwise {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint.hash(state);
    }
}

impl Elementwise {
    fn new(
        description: impl Hash,
        load: impl for<'s> Fn(&'s Shard, usize) -> BoxFuture<'s, Result<Submit<'s>>> + Send + Sync + 'static,
    ) -> Self {
        let mut hasher = std::hash::DefaultHasher::new();
        description.hash(&mut hasher);
        Self { load: Arc::new(load), fingerprint: hasher.finish() }
    }

    pub(crate) fn function<T: Arithmetic, F: Function<T, N>, const N: usize>(function: F) -> Self {
        const { assert!(N >= 1 && N <= MAX_ARGUMENTS, "a function takes 1 to 4 arguments") };
        Self::new((type_name::<F>(), function.to_words::<COMPARED_WORDS>()), move |shard, _| {
            load_function::<T, F, N>(shard, function).boxed()
        })
    }

    /// Floats are `float32` or `float64`.
    pub(crate) fn random(distribution: Distribution, dtype: DType, seed: u64) -> Self {
        let stream = Random::new(seed);
        let is_normal = distribution == Distribution::Normal;
        Self::new((distribution, seed), move |shard, first| match distribution {
            Distribution::Integers { low, count } => load_integers(shard, stream, first, low, count).boxed(),
            _ if dtype == DType::F32 => load_floats::<f32>(shard, stream, first, is_normal).boxed(),
            _ => load_floats::<f64>(shard, stream, first, is_normal).boxed(),
        })
    }

    /// The result is divided like the first operand that is divided.
    pub(crate) async fn run(&self, node: &Node, mut operands: Vec<Array>) -> Result<Array> {
        let devices = node.devices.as_ref().expect("a step has some");
        let size = node.dtype.size();
        let layout =
            match operands.iter().find(|operand| operand.0.layout != Layout::Copied).or(operands.first()) {
                Some(operand) => operand.0.layout.clone(),
                None => devices.layout(&node.shape),
            };
        for operand in &mut operands {
            *operand = operand.laid_out(&node.shape, layout.clone()).await?;
        }
        let parts = devices.on_each(async |own| {
            let shard = &devices.own()[own];
            let elements = layout.elements(devices.first() + own, &node.shape);
            shard.check_computes(node.dtype)?;
            let submit = (self.load)(shard, elements.start).await?;
            let chunks: Vec<_> = runs(elements.len(), devices.block_len()).collect();
            let inputs: Vec<_> = operands.iter().map(|operand| (&operand.0.parts[own], size)).collect();
            let stream = Stream { inputs: &inputs, outputs: &[size], chunks: &chunks, results: &chunks };
            Ok(stream.run(shard, submit).await?.remove(0))
        });
        let parts = parts.await?;
        Ok(Array::new(devices, &node.shape, node.dtype, layout, parts))
    }
}

async fn load_function<T: Arithmetic, F: Function<T, N>, const N: usize>(
    shard: &Shard,
    function: F,
) -> Result<Submit<'_>> {
    let kernel = shard.kernel(call_function::<T, F, N>::load(shard.device())).await?;
    Ok(Box::new(move |_, inputs, mut outputs| {
        let [a, b, c, d] = std::array::from_fn::<_, MAX_ARGUMENTS, _>(|at| inputs[at.min(N - 1)].cast::<T>());
        kernel
            .launch(
                &shard.queue,
                function,
                a?,
                b?,
                c?,
                d?,
                Output::overwrite(outputs.remove(0).cast::<T>()?),
            )?
            .check()
    }))
}

async fn load_floats<T: Float>(
    shard: &Shard,
    stream: Random,
    first: usize,
    is_normal: bool,
) -> Result<Submit<'_>> {
    let fill = shard.kernel(RandomFill::<T>::load(shard.device())).await?;
    Ok(Box::new(move |chunk, _, mut outputs| {
        let first = (first + chunk.start) as u64;
        let out = outputs.remove(0).cast::<T>()?;
        if is_normal {
            fill.normal(&shard.queue, stream, first, out)
        } else {
            fill.uniform(&shard.queue, stream, first, out)
        }?
        .check()
    }))
}

async fn load_integers(
    shard: &Shard,
    stream: Random,
    first: usize,
    low: i64,
    count: u64,
) -> Result<Submit<'_>> {
    let kernel = shard.kernel(draw_integers::load(shard.device())).await?;
    Ok(Box::new(move |chunk, _, mut outputs| {
        let out = Output::overwrite(outputs.remove(0).cast::<i64>()?);
        kernel.launch(&shard.queue, stream, (first + chunk.start) as u64, low, count, out)?.check()
    }))
}
