//! Collectives on the host's own values, for setting up. They do not touch the device.
//!
//! All but [`allgather_value`](Communicator::allgather_value) are to be awaited before the next collective.

use std::any::type_name;
use std::{ptr, slice};

use bytemuck::{bytes_of, cast_slice_mut};
use futures::TryFutureExt;
use futures::future::BoxFuture;

use super::channel::consecutive;
use super::post::{Direction, Post};
use super::{Communicator, ReduceOp, Reducible};
use crate::error::ensure;
use crate::{Buffer, Element, Pinned, Request, Result};

impl Communicator {
    /// Every rank's `value`, in order of rank. It takes its place among collectives when it is called.
    pub fn allgather_value<T: Element>(
        &self,
        value: T,
    ) -> impl Future<Output = Result<Vec<T>>> + Send + use<T> {
        let size = self.size();
        self.allgather_bytes(type_name::<T>(), bytes_of(&value)).map_ok(move |bytes| {
            let mut all = vec![T::zeroed(); size];
            // A value may have no bytes, and then there are none to count the ranks by.
            if !bytes.is_empty() {
                cast_slice_mut(&mut all).copy_from_slice(&bytes);
            }
            all
        })
    }

    /// The same for the bytes of a value. It is boxed and not generic, so that it is compiled once.
    pub(super) fn allgather_bytes(&self, type_name: &str, own: &[u8]) -> BoxFuture<'static, Result<Vec<u8>>> {
        let started = self.start_allgather_bytes(type_name, own);
        Box::pin(async move {
            let (request, all) = started?;
            contents(request, all).await
        })
    }

    fn start_allgather_bytes(&self, type_name: &str, own: &[u8]) -> Result<(Request, Buffer<u8>)> {
        let len = own.len();
        let own = self.host_buffer(own)?;
        let all = Buffer::from(Pinned::<u8>::uninitialized(self.device(), len * self.size())?);
        self.channel.check(&[])?;
        let tag = self.channel.collective_tag("allgather", format_args!(" of a {type_name}"));
        let to: Vec<_> = (0..self.size()).map(|peer| (peer, 0..len)).collect();
        let from = consecutive((0..self.size()).map(|peer| (peer, len)));
        let received = self.channel.post(Post::new(Direction::Receive, all.storage.span(), tag, &from))?;
        let sent = self.channel.post(Post::new(Direction::Send, own.storage.span(), tag, &to))?;
        Ok((Request::of([received, sent]), all))
    }

    /// The ranks' `values`, combined element by element as by [`allreduce`](Self::allreduce).
    pub async fn allreduce_values<T: Reducible>(&self, op: ReduceOp, values: &[T]) -> Result<Vec<T>> {
        self.check_same("numbers of values", values.len()).await?;
        let mut values = self.host_buffer(values)?;
        contents(self.allreduce(op, &mut values)?, values).await
    }

    /// The `values` of `root`. Every rank passes as many.
    pub async fn broadcast_values<T: Element>(&self, root: usize, values: &[T]) -> Result<Vec<T>> {
        self.check_same("numbers of values", values.len()).await?;
        let mut values = self.host_buffer(values)?;
        contents(self.broadcast(root, &mut values)?, values).await
    }

    /// Sends the next `send_counts[r]` of `values` to each rank `r` in turn, and returns the `receive_counts[r]` from each likewise.
    pub async fn all_to_all_values<T: Element>(
        &self,
        values: &[T],
        send_counts: &[usize],
        receive_counts: &[usize],
    ) -> Result<Vec<T>> {
        let values = self.host_buffer(values)?;
        let len = receive_counts.iter().fold(0usize, |len, &count| len.saturating_add(count));
        let mut received = Buffer::from(Pinned::uninitialized(self.device(), len)?);
        contents(self.all_to_all_v(&values, send_counts, &mut received, receive_counts)?, received).await
    }

    /// Tells each rank `r` of `counts[r]`, and returns what each has told this one.
    pub async fn all_to_all_counts(&self, counts: &[usize]) -> Result<Vec<usize>> {
        ensure!(counts.len() == self.size(), "{} counts were given for {} ranks", counts.len(), self.size());
        let ones = vec![1; self.size()];
        self.all_to_all_values(counts, &ones, &ones).await
    }

    /// [`all_to_all_values`](Self::all_to_all_values) for receivers that do not know their counts. It returns those too.
    pub async fn shuffle_values<T: Element>(
        &self,
        values: &[T],
        send_counts: &[usize],
    ) -> Result<(Vec<T>, Vec<usize>)> {
        let receive_counts = self.all_to_all_counts(send_counts).await?;
        Ok((self.all_to_all_values(values, send_counts, &receive_counts).await?, receive_counts))
    }

    /// Sends each item to the rank that `owner` names, a bounded number at a time, and returns this rank's in no particular order.
    /// The only rank of a job keeps them all.
    pub async fn send_to_owners<T: Element>(
        &self,
        mut items: Vec<T>,
        owner: impl Fn(&T) -> usize,
    ) -> Result<Vec<T>> {
        const ITEMS_PER_ROUND: usize = 1 << 18;
        if self.size() == 1 {
            return Ok(items);
        }
        let leaving: Vec<_> = items.extract_if(.., |item| owner(item) != self.rank()).collect();
        let last_owner = leaving.iter().map(&owner).max().unwrap_or(0);
        self.agree_on_arguments(self.channel.check_peer(last_owner)).await?;
        let mut batches = leaving.chunks(ITEMS_PER_ROUND);
        let rounds = self.allgather_value(batches.len()).await?.into_iter().fold(0, usize::max);
        for _ in 0..rounds {
            let mut by_owner = vec![Vec::new(); self.size()];
            for item in batches.next().unwrap_or_default() {
                by_owner[owner(item)].push(*item);
            }
            let counts: Vec<_> = by_owner.iter().map(Vec::len).collect();
            items.extend(self.shuffle_values(&by_owner.concat(), &counts).await?.0);
        }
        Ok(items)
    }

    /// Where each rank's `len` things would start if all were laid end to end, and then their number.
    pub async fn offsets(&self, len: usize) -> Result<Vec<u64>> {
        let mut offsets = vec![0u64];
        for len in self.allgather_value(len as u64).await? {
            offsets.push(offsets[offsets.len() - 1].saturating_add(len));
        }
        Ok(offsets)
    }

    /// The least of the numbers that any ranks have.
    pub async fn least_value(&self, own: Option<u64>) -> Result<Option<u64>> {
        let all = self.allgather_value([own.is_some().into(), own.unwrap_or(0)]).await?;
        Ok(all.into_iter().filter_map(|[is_some, value]| (is_some == 1).then_some(value)).min())
    }

    fn host_buffer<T: Element>(&self, values: &[T]) -> Result<Buffer<T>> {
        self.device().runtime().check_unobserved("a collective on host values")?;
        Pinned::copy_of(self.device(), values).map(Buffer::from)
    }
}

/// The contents of a host buffer, once `request` has written all of it. No other work writes it.
async fn contents<T: Element>(request: Request, buffer: Buffer<T>) -> Result<Vec<T>> {
    request.await?;
    let start = ptr::with_exposed_provenance(buffer.storage.span().address());
    wakeline_host_memory::check(buffer.len() * size_of::<T>())?;
    // SAFETY: it is aligned host memory of this length, whose only writer has filled it and ended.
    Ok(unsafe { slice::from_raw_parts(start, buffer.len()) }.to_vec())
}
