//! Transforms on a device that has no library for them: Stockham's passes, and Bluestein's convolution for a length with a prime factor above 7.

use std::sync::Arc;

use num_complex::Complex;
use wakeline_core::lang::Float;
use wakeline_core::{Buffer, Kernel, Output, Result, View, ViewMut};
use wakeline_formats::host_memory::collected;

use super::kernels::{join, weigh};
use super::{Transform, chirp, root, wrapped_chirp};
use crate::DType;
use crate::devices::Shard;

/// The larger a radix, the fewer the passes over memory.
const RADICES: [usize; 7] = [16, 8, 4, 2, 3, 5, 7];
/// A shorter transform uses no radix above 7, and so fewer kernels.
const LONG: usize = 256;

/// The factors of one length.
pub(super) struct Tables {
    /// The factors of the length itself, or of the convolution's.
    radices: Vec<usize>,
    roots: Buffer<u8>,
    /// The chirp, and the scaled spectrum of what it is convolved with.
    chirps: Option<[Buffer<u8>; 2]>,
}

fn radices_of(mut len: usize) -> Option<Vec<usize>> {
    let mut radices = Vec::new();
    let largest = if len < LONG { 7 } else { 16 };
    while len > 1 {
        radices.push(RADICES.into_iter().find(|&radix| radix <= largest && len.is_multiple_of(radix))?);
        len /= radices[radices.len() - 1];
    }
    Some(radices)
}

/// The least length from `least` up that needs no convolution.
pub(super) fn smooth_len(least: usize) -> usize {
    // Those of one form are dense enough: at most a quarter apart.
    [1, 3, 5, 7]
        .into_iter()
        .map(|odd| odd * least.div_ceil(odd).next_power_of_two())
        .min()
        .expect("there are some")
}

impl Tables {
    pub(super) fn new(shard: &Shard, dtype: DType, len: usize) -> Result<Arc<Self>> {
        use rayon::prelude::*;
        let table = |len, value: &(dyn Fn(usize) -> Complex<f64> + Sync)| {
            collected((0..len).into_par_iter().map(value))
        };
        let upload = |values: Vec<Complex<f64>>| match dtype {
            DType::C64 => shard
                .queue
                .upload_new(values.iter().map(|z| [z.re as f32, z.im as f32]).collect::<Vec<_>>())
                .map(Buffer::into_bytes),
            _ => shard.queue.upload_new(values).map(Buffer::into_bytes),
        };
        let padded = if radices_of(len).is_some() { len } else { smooth_len(2 * len - 1) };
        let chirps = if padded == len {
            None
        } else {
            let mut spectrum = table(padded, &|at| wrapped_chirp(at, len, padded))?;
            rustfft::FftPlanner::new().plan_fft_forward(padded).process(&mut spectrum);
            Some([upload(table(len, &|at| chirp(at, len))?)?, upload(spectrum)?])
        };
        Ok(Arc::new(Self {
            radices: radices_of(padded).expect("it is smooth"),
            roots: upload(table(padded, &|at| root(at, padded))?)?,
            chirps,
        }))
    }

    /// The length is above 1, and both views have all the elements. Their parts are of type `T`.
    pub(super) async fn run<T: Float>(
        &self,
        shard: &Shard,
        transform: Transform,
        from: View<'_, u8>,
        to: ViewMut<'_, u8>,
    ) -> Result<()> {
        let Transform { dtype, outer, len, inner, is_inverse } = transform;
        let padded = self.roots.len() / dtype.size();
        // Each step is a radix or else a weighing, with its table, the length that it makes, and whether it conjugates.
        let passes = |is_inverse| {
            self.radices.iter().map(move |&radix| (Some(radix), &self.roots, padded, is_inverse))
        };
        let steps: Vec<_> = match &self.chirps {
            None => passes(is_inverse).collect(),
            Some([chirp, spectrum]) => {
                let weighing = |table, len| std::iter::once((None, table, len, is_inverse));
                weighing(chirp, padded)
                    .chain(passes(false))
                    .chain(weighing(spectrum, padded))
                    .chain(passes(true))
                    .chain(weighing(chirp, len))
                    .collect()
            }
        };
        // SAFETY: every step overwrites all of one, before the next reads it.
        let spare = || unsafe { shard.scratch(outer * padded * inner * dtype.size()) };
        let mut spares = [spare()?, spare()?];
        let mut to = to;
        let mut len = len;
        let mut done = 1;
        let flushes = dtype == DType::C64 && shard.device().info().capabilities.flushes_subnormals;
        for (turn, &(radix, table, new_len, conjugates)) in steps.iter().enumerate() {
            let [last, next] = &mut spares;
            let from = if turn == 0 { from } else { (&last.buffer).into() };
            let to = if turn + 1 == steps.len() { (&mut to).into() } else { ViewMut::from(&mut next.buffer) };
            assert_eq!([from.len(), to.len()], [len, new_len].map(|len| outer * len * inner * dtype.size()));
            let [from, table] = [from.cast()?, View::from(table).cast()?];
            let to = Output::overwrite(to.cast()?);
            let sign = if conjugates { -T::ONE } else { T::ONE };
            macro_rules! join_by {
                ($first:literal, $second:literal) => {{
                    // SAFETY: the tuning replaces no code.
                    let load = unsafe { join::<T, $first, $second>::load_tuned(shard.device(), flushes, Kernel::may_flush_subnormals) };
                    let kernel = shard.kernel(load).await?;
                    // SAFETY: the arrays have been checked, and the radices multiply to the length of the roots.
                    unsafe { kernel.launch(&shard.queue, from.len() / ($first * $second), from, table, to, inner, done, sign) }
                }};
            }
            let step = match radix {
                Some(2) => join_by!(2, 1),
                Some(3) => join_by!(3, 1),
                Some(4) => join_by!(4, 1),
                Some(5) => join_by!(5, 1),
                Some(8) => join_by!(4, 2),
                Some(16) => join_by!(4, 4),
                Some(_) => join_by!(7, 1),
                None => {
                    let kernel = shard.kernel(weigh::<T>::load(shard.device())).await?;
                    kernel.launch(&shard.queue, from, table, to, inner, len, new_len, sign)
                }
            };
            step?.check()?;
            len = new_len;
            done = radix.map_or(1, |radix| done * radix);
            spares.reverse();
        }
        Ok(())
    }
}
