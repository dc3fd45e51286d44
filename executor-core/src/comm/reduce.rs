//! A plain allreduce: each rank reduces one shard on the host, in order of rank, and sends it to all.

use std::{ptr, slice};

use super::Communicator;
use super::channel::consecutive;
use super::post::{Direction, Start};
use crate::backend::{Access, Space};
use crate::runtime::{Entry, Kind, Node, Span, Storage};
use crate::{Element, Request, Result, ViewMut};

/// How [`Communicator::allreduce`] combines the ranks' values. Integers wrap, and a NaN is never lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReduceOp {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The least.
    Min,
    /// The greatest.
    Max,
}

/// A number that [`Communicator::allreduce`] can combine: a primitive integer or float of up to 64 bits.
pub trait Reducible: Element + sealed::Arithmetic {}

mod sealed {
    /// The arithmetic behind [`super::Reducible`].
    pub trait Arithmetic: PartialOrd {
        /// The sum.
        fn plus(self, other: Self) -> Self;
        /// The product.
        fn times(self, other: Self) -> Self;
    }
}

macro_rules! reducible {
    ($plus:path, $times:path: $($number:ty),*) => {$(
        impl Reducible for $number {}
        impl sealed::Arithmetic for $number {
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    )*};
}
reducible!(Self::wrapping_add, Self::wrapping_mul: u8, u16, u32, u64, i8, i16, i32, i64);
reducible!(std::ops::Add::add, std::ops::Mul::mul: f32, f64);

impl Communicator {
    /// Replaces each element of `data` by its combination over all ranks. Every rank gets the same bits, and so
    /// does every run with the same number of ranks.
    pub fn allreduce<'a, T: Reducible>(
        &self,
        op: ReduceOp,
        data: impl Into<ViewMut<'a, T>>,
    ) -> Result<Request> {
        self.step([(data.into().0.span, Access::Update)], move |comm, [data]| {
            comm.allreduce_span::<T>(op, data)
        })
    }

    fn allreduce_span<T: Reducible>(&self, op: ReduceOp, data: Span<'_>) -> Result<Request> {
        let (channel, len, size) = (&self.channel, data.bytes / size_of::<T>(), self.size());
        channel.check(&[data])?;
        let shard_bytes = |rank| (len / size + usize::from(rank < len % size)) * size_of::<T>();
        let own_bytes = shard_bytes(self.rank());
        let shards = consecutive((0..size).map(|peer| (peer, shard_bytes(peer))));
        let terms_from = consecutive((0..size).map(|peer| (peer, own_bytes)));
        let reduced_to: Vec<_> = (0..size).map(|peer| (peer, 0..own_bytes)).collect();

        let on_host = |bytes| Storage::new(self.device().runtime(), Space::Pinned, bytes);
        let (input, output) = (on_host(data.bytes)?, on_host(data.bytes)?);
        let (terms, reduced) = (on_host(own_bytes * size)?, on_host(own_bytes)?);
        let tag = |()| {
            channel.collective_tag("allreduce", format_args!(" ({op:?}) of {}", std::any::type_name::<T>()))
        };
        let [scatter, gather] = [(); 2].map(tag);

        let scattered = channel.send(data, &input, scatter, &shards)?;
        channel.post(Direction::Receive, terms.span(), scatter, &terms_from, Start::Now);
        reduce_on_host::<T>(op, terms.span(), reduced.span());
        let gathered = channel.post(Direction::Send, reduced.span(), gather, &reduced_to, Start::Now);
        Ok(Request::of([channel.receive(data, &output, gather, &shards)?, scattered, gathered]))
    }
}

/// Submits the reduction of `terms`, which is one array like `reduced` for each rank.
fn reduce_on_host<T: Reducible>(op: ReduceOp, terms: Span<'_>, reduced: Span<'_>) {
    let runtime = &terms.allocation().runtime;
    let node = Node::external(Kind::Other);
    let (uses, describe) =
        ([(terms, Access::Read), (reduced, Access::Overwrite)], || "a reduction".to_owned());
    let after = runtime.enter(Entry { node: &node, uses: &uses, inputs: &[], describe: &describe });
    let (from, to) = (terms.address(), reduced.address());
    let (count, len) = (terms.bytes / size_of::<T>(), reduced.bytes / size_of::<T>());

    runtime.issuer.run(false, async move {
        node.finish(after.done().await.map(|()| {
            let (from, to) = (ptr::with_exposed_provenance::<T>(from), ptr::with_exposed_provenance_mut(to));
            // SAFETY: both are aligned pinned memory, tracked for this node. The receive has filled the terms,
            // and the copy initializes the result before it is borrowed.
            let (terms, reduced) = unsafe {
                ptr::copy_nonoverlapping(from, to, len);
                (slice::from_raw_parts(from, count), slice::from_raw_parts_mut(to, len))
            };
            terms.chunks_exact(len.max(1)).skip(1).for_each(|term| combine(op, reduced, term));
        }));
    });
}

fn combine<T: Reducible>(op: ReduceOp, totals: &mut [T], terms: &[T]) {
    let pairs = totals.iter_mut().zip(terms.iter().copied());
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    match op {
        ReduceOp::Sum => pairs.for_each(|(total, term)| *total = total.plus(term)),
        ReduceOp::Product => pairs.for_each(|(total, term)| *total = total.times(term)),
        ReduceOp::Min => {
            pairs.filter(|(total, term)| term < total || is_nan(*term)).for_each(|(t, term)| *t = term)
        }
        ReduceOp::Max => {
            pairs.filter(|(total, term)| term > total || is_nan(*term)).for_each(|(t, term)| *t = term)
        }
    }
}
