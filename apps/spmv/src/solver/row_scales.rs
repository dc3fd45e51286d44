//! The sizes of an operator's rows, estimated from its products with random vectors.
//!
//! A row with huge entries, such as one that imposes a boundary value by a penalty, makes ‖b‖ so large that all the other rows pass
//! the plain test unsolved. With each row divided by its size, all count alike.

use std::sync::{Arc, OnceLock};

use wakeline_algorithms::Random;
use wakeline_core::lang::{Item, helper, kernel};
use wakeline_core::{Buffer, Output, Result};

use super::engine::{Engine, Weights, pass};
use crate::Scalar;
use crate::fused::{Factors, kernels};
use crate::scalar::{Precision, term};

/// A row's size is its largest product with this many random vectors. Terms can cancel in a product, but all four are below a
/// hundredth of the row's Euclidean norm less than once in a million rows.
const PROBES: u64 = 4;

/// Fills a vector with random numbers of either sign and of sizes from 1/2 to 1.
#[kernel]
pub(super) fn fill_probe<T: Scalar>(item: Item, random: Random, first_row: u64, #[each] value: &mut T) {
    let bits = random.bits(first_row + item.index() as u64);
    let size = (1024 + (bits >> 54)).cast::<T>() / 2048u32.cast::<T>();
    *value = if bits & 1 == 1 { -size } else { size };
}

#[helper]
fn keep_largest<T: Scalar>(_: Factors<T>, [product]: [T; 1], [size]: [T; 1]) -> ([T; 1], [f64; 0]) {
    ([size.max(product.abs())], [])
}

/// An empty row gets 0, since no x changes its residual.
#[helper]
fn invert_sizes<T: Scalar>(s: Factors<T>, []: [T; 0], [size]: [T; 1]) -> ([T; 1], [f64; 0]) {
    let most = s.given[0];
    let inverse = if term(size, most) > 1.0 { T::ONE / size } else { most };
    ([if size > T::ZERO { inverse } else { size }], [])
}

/// Gives a weight and its inverse.
#[helper]
fn find_weights<T: Scalar>(s: Factors<T>, [inverse_size]: [T; 1], _: [T; 2]) -> ([T; 2], [f64; 0]) {
    let [ratio, most] = s.given;
    let wanted = ratio * inverse_size;
    let weight = if wanted.is_finite() { wanted.clamp(T::ONE, most) } else { most };
    ([weight, T::ONE / weight], [])
}

kernels! { sweeps: keep_largest<1, 1, 0>, invert_sizes<0, 1, 0>, find_weights<1, 2, 0>; }

/// Most solves never need these kernels, so they are loaded on first use.
pub(super) type LazyKernels<T> = OnceLock<(Arc<Kernels<T>>, fill_probe<T>)>;

/// One over the size of each of this rank's rows.
pub(super) struct RowScales<T: Scalar> {
    pub(super) inverse_sizes: Buffer<T>,
    sweeps: Arc<Kernels<T>>,
}

impl<T: Scalar> RowScales<T> {
    /// Submits the estimate. It is a collective, and the state must be running.
    pub(super) async fn estimate(e: &mut Engine<'_, T>) -> Result<Self> {
        let device = e.queue.device();
        let (sweeps, fill) = match e.row_scale_kernels.get() {
            Some(loaded) => loaded,
            None => {
                let loaded = (Arc::new(Kernels::load(device).await?), fill_probe::load(device).await?);
                e.row_scale_kernels.get_or_init(|| loaded)
            }
        };
        let len = e.b.len();
        let first_row = e.a.row_partition().indices(e.reducer.comm.rank()).next().unwrap_or(0);
        let mut probe = device.alloc::<T>(len)?;
        let mut product = device.alloc::<T>(len)?;
        let mut sizes = device.alloc::<T>(len)?;
        for round in 0..PROBES {
            fill.launch(e.queue, Random::new(round), first_row, Output::overwrite(&mut probe))?;
            e.product(&probe, &mut product)?;
            pass!(e, sweeps.keep_largest; &product => &mut sizes);
        }
        e.sweeper.run(
            e.queue,
            &sweeps.invert_sizes,
            [],
            [(&mut sizes).into()],
            [largest_factor::<T>(), 0.0],
            false,
        )?;
        Ok(Self { inverse_sizes: sizes, sweeps: sweeps.clone() })
    }

    /// Submits the weights max(1, `ratio` / size), under which a residual's norm bounds both its plain norm and `ratio` times its
    /// norm with each row scaled.
    pub(super) fn weights(&self, e: &mut Engine<'_, T>, ratio: f64) -> Result<Weights<T>> {
        let device = e.queue.device();
        let len = self.inverse_sizes.len();
        let mut weights = Weights { values: device.alloc(len)?, inverses: device.alloc(len)? };
        e.sweeper.run(
            e.queue,
            &self.sweeps.find_weights,
            [(&self.inverse_sizes).into()],
            [(&mut weights.values).into(), (&mut weights.inverses).into()],
            [ratio, largest_factor::<T>()],
            false,
        )?;
        Ok(weights)
    }
}

/// The most that a row is multiplied by. Its inverse is a normal number too.
fn largest_factor<T: Scalar>() -> f64 {
    match Precision::of::<T>() {
        Precision::Single => 1e37,
        Precision::Double => 1e307,
    }
}
