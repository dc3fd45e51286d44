//! A plain allreduce: each rank reduces one shard on the host, in order of rank, and sends it to all.

use std::{ptr, slice};

use super::channel::consecutive;
use super::joint_recording::Pattern;
use super::post::{Direction, Post};
use super::{Allreduce, Communicator};
use crate::backend::{Access, Space};
use crate::host::Placement;
use crate::lang::{Arithmetic, Number};
use crate::order::{Span, Storage};
use crate::{Error, Request, Result, ViewMut};

/// How a reduction combines the ranks' values. Integers wrap, and a NaN is never lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    /// Their sum over their number. For integers that is rounded towards zero, and the sum wraps only at 64 bits.
    Average,
}

/// A number that [`Communicator::allreduce`] can combine: a primitive integer or float of up to 64 bits.
pub trait Reducible: Number {
    /// The type in which an average is summed.
    type Wide: Number;
}

macro_rules! reducible {
    ($($number:ty as $wide:ty),*) => {$(
        impl Reducible for $number {
            type Wide = $wide;
        }
    )*};
}
reducible!(u8 as u64, u16 as u64, u32 as u64, u64 as u64, i8 as i64, i16 as i64, i32 as i64, i64 as i64);
reducible!(f32 as f32, f64 as f64);

impl Communicator {
    /// Replaces each element of `data` by its combination over all ranks. Every rank gets the same bits, and so
    /// does every run with the same number of ranks. Ranks whose operations or types differ get [`Error::Mismatch`].
    pub fn allreduce<'a, T: Reducible>(
        &self,
        op: ReduceOp,
        data: impl Into<ViewMut<'a, T>>,
    ) -> Result<Request> {
        let data = data.into().0.span;
        let pattern = || {
            Pattern::allreduce(
                &self.channel,
                self.channel.collective_id("allreduce"),
                Allreduce::of::<T>(op),
                data,
                data,
            )
        };
        self.step([(data, Access::Update)], pattern, move |comm, [data]| comm.allreduce_span::<T>(op, data))
    }

    fn allreduce_span<T: Reducible>(&self, op: ReduceOp, data: Span<'_>) -> Result<Request> {
        let channel = &self.channel;
        let len = data.bytes / size_of::<T>();
        let size = self.size();
        channel.check(&[data])?;
        let shard_bytes = |rank| (len / size + usize::from(rank < len % size)) * size_of::<T>();
        let own_bytes = shard_bytes(self.rank());
        let shards = consecutive((0..size).map(|peer| (peer, shard_bytes(peer))));
        let terms_from = consecutive((0..size).map(|peer| (peer, own_bytes)));
        let reduced_to: Vec<_> = (0..size).map(|peer| (peer, 0..own_bytes)).collect();

        let on_host = |bytes| Storage::new(self.device().runtime(), Space::Pinned, bytes);
        let staging = || (!data.is_on_host()).then(|| on_host(data.bytes)).transpose();
        let input = staging()?;
        let output = staging()?;
        let terms = on_host(own_bytes * size)?;
        let reduced = on_host(own_bytes)?;
        let tag = |()| {
            channel.collective_tag("allreduce", format_args!(" ({op:?}) of {}", std::any::type_name::<T>()))
        };
        let calls = on_host(size * size_of::<CallText>())?;
        let own_call = on_host(size_of::<CallText>())?;
        // SAFETY: the memory is the host's, of this size, and ours alone.
        unsafe {
            ptr::with_exposed_provenance_mut::<CallText>(own_call.span().address()).write(call_text::<T>(op))
        };
        let [compare, scatter, gather] = [(); 3].map(tag);

        let calls_from = consecutive((0..size).map(|peer| (peer, size_of::<CallText>())));
        let call_to: Vec<_> = (0..size).map(|peer| (peer, 0..size_of::<CallText>())).collect();
        channel.post(Post::new(Direction::Receive, calls.span(), compare, &calls_from))?;
        let compared = channel.post(Post::new(Direction::Send, own_call.span(), compare, &call_to))?;
        let scattered = channel.send(data, input, scatter, &shards)?;
        channel.post(Post::new(Direction::Receive, terms.span(), scatter, &terms_from))?;
        reduce_on_host::<T>(op, calls.span(), terms.span(), reduced.span())?;
        let gathered = channel.post(Post::new(Direction::Send, reduced.span(), gather, &reduced_to))?;
        Ok(Request::of([channel.receive(data, output, gather, &shards)?, compared, gathered]).and(scattered))
    }
}

/// The operation and the type of a rank's call, padded with spaces.
type CallText = [u8; 16];

fn call_text<T>(op: ReduceOp) -> CallText {
    let mut text = [b' '; 16];
    for (slot, byte) in text.iter_mut().zip(format!("{op:?} of {}", std::any::type_name::<T>()).bytes()) {
        *slot = byte;
    }
    text
}

fn compare(calls: &[CallText]) -> Result<()> {
    let Some(rank) = calls.iter().position(|call| *call != calls[0]) else { return Ok(()) };
    let [theirs, first] = [rank, 0].map(|rank| String::from_utf8_lossy(calls[rank].trim_ascii_end()));
    Err(Error::Mismatch(format!(
        "rank {rank} called allreduce ({theirs}) where rank 0 called allreduce ({first})"
    )))
}

/// Submits the reduction of `terms`, which is one array like `reduced` for each rank. It fails if the ranks' `calls` differ.
fn reduce_on_host<T: Reducible>(
    op: ReduceOp,
    calls: Span<'_>,
    terms: Span<'_>,
    reduced: Span<'_>,
) -> Result<()> {
    let runtime = &terms.allocation().runtime;
    let uses = [(calls, Access::Read), (terms, Access::Read), (reduced, Access::Overwrite)];
    let held = runtime.submit_to_host(&uses, &[], &|| "a reduction".into())?;
    let from = terms.address();
    let to = reduced.address();
    let count = terms.bytes / size_of::<T>();
    let len = reduced.bytes / size_of::<T>();
    let ranks = calls.bytes / size_of::<CallText>();
    let calls = calls.address();

    held.run(runtime, Placement::Inline, move |inputs| async move {
        inputs?;
        // SAFETY: it is pinned memory that is tracked for this node, and the receive has filled it.
        compare(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(calls), ranks) })?;
        let from = ptr::with_exposed_provenance::<T>(from);
        let to = ptr::with_exposed_provenance_mut(to);
        // SAFETY: both are aligned pinned memory, tracked for this node. The receive has filled the terms,
        // and the copy initializes the result before it is borrowed.
        let (terms, reduced) = unsafe {
            ptr::copy_nonoverlapping(from, to, len);
            (slice::from_raw_parts(from, count), slice::from_raw_parts_mut(to, len))
        };
        combine(op, reduced, &terms[len..]);
        Ok(())
    });
    Ok(())
}

/// `terms` is any number of arrays like `totals`.
pub(super) fn combine<T: Reducible>(op: ReduceOp, totals: &mut [T], terms: &[T]) {
    let len = totals.len();
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    for (index, total) in totals.iter_mut().enumerate() {
        let others = terms.iter().copied().skip(index).step_by(len);
        *total = match op {
            ReduceOp::Sum => others.fold(*total, T::plus),
            ReduceOp::Product => others.fold(*total, T::times),
            ReduceOp::Min => {
                others.fold(*total, |least, term| if term < least || is_nan(term) { term } else { least })
            }
            ReduceOp::Max => {
                others.fold(*total, |most, term| if term > most || is_nan(term) { term } else { most })
            }
            ReduceOp::Average => {
                let sum = others.fold(total.cast::<T::Wide>(), |sum, term| sum.plus(term.cast()));
                (sum / (1 + terms.len() / len).cast()).cast()
            }
        };
    }
}
