//! Collectives that keep the ranks in step: all go on, or all fail with the same cause. Each is to be awaited before the next.

use std::any::type_name;
use std::fmt::Display;

use bytemuck::bytes_of;
use futures::future::BoxFuture;

use super::Communicator;
use crate::{Element, Error, Result};

impl Communicator {
    /// Fails on every rank with [`Error::Mismatch`] unless all have the same bytes. `what` is in the plural, as in "block sizes".
    pub async fn check_same<T: Element>(&self, what: &str, value: T) -> Result<()> {
        self.check_same_bytes(what, type_name::<T>(), bytes_of(&value)).await
    }

    // This and `first_failure` are boxed and not generic, so that they are compiled once, and not for each type and each crate.
    fn check_same_bytes<'a>(
        &'a self,
        what: &'a str,
        type_name: &str,
        own: &'a [u8],
    ) -> BoxFuture<'a, Result<()>> {
        let all = self.allgather_bytes(type_name, own);
        Box::pin(async move {
            let all = all.await?;
            let of_rank = |rank: usize| &all[rank * own.len()..][..own.len()];
            let Some(other) = (0..self.size()).find(|&rank| of_rank(rank) != of_rank(0)) else {
                return Ok(());
            };
            let error = Error::Mismatch(format!("ranks 0 and {other} were given different {what}"));
            Err(self.fail_together(error).await)
        })
    }

    /// Passes `outcome` on if every rank's is good. If not, all get the error of the lowest rank that failed. It keeps its kind if that is
    /// only a text, and otherwise the other ranks get its text as [`Error::Data`].
    pub async fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        self.first_failure(outcome.as_ref().err().map(|error| (0, error.clone()))).await?;
        outcome
    }

    /// The same for a check of each rank's own arguments. The error is an [`Error::InvalidArgument`] that names the rank.
    pub async fn agree_on_arguments<T>(&self, outcome: Result<T>) -> Result<T> {
        self.agree(
            outcome.map_err(|error| Error::InvalidArgument(format!("on rank {}, {error}", self.rank()))),
        )
        .await
    }

    /// The same for ranks that have each read a share of a file. All get the failure with the lowest `line` as [`Error::Data`], as if one
    /// rank had read it all. A failure with no line comes first.
    pub async fn agree_on_file<T, E: Display>(
        &self,
        outcome: Result<T, E>,
        line: impl FnOnce(&E) -> Option<u64>,
    ) -> Result<T> {
        let outcome = outcome.map_err(|error| (line(&error).unwrap_or(0), Error::data(error)));
        self.first_failure(outcome.as_ref().err().cloned()).await?;
        outcome.map_err(|(_, error)| error)
    }

    /// Each failure has a number. All ranks get that of the first rank with the lowest.
    fn first_failure(&self, own: Option<(u64, Error)>) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.find_first_failure(own))
    }

    async fn find_first_failure(&self, own: Option<(u64, Error)>) -> Result<()> {
        let text = own.as_ref().map_or(String::new(), |(_, error)| error.to_string());
        let summary = own.as_ref().map_or([0; 4], |(number, error)| {
            let kind = TEXT_KINDS.iter().position(|make| make(text.clone()) == *error).unwrap_or(0);
            [1, *number, kind as u64, text.len() as u64]
        });
        let all = self.allgather_value(summary).await?.into_iter().enumerate();
        let failed = all.filter(|(_, [has_failed, ..])| *has_failed == 1);
        let Some((first, [_, _, kind, len])) = failed.min_by_key(|(_, [_, number, ..])| *number) else {
            return Ok(());
        };

        let mut bytes = text.into_bytes();
        bytes.resize(len as usize, 0);
        let text = String::from_utf8_lossy(&self.broadcast_values(first, &bytes).await?).into_owned();
        let error = match own {
            Some((_, error)) if error.to_string() == text => error,
            _ => TEXT_KINDS[kind as usize % TEXT_KINDS.len()](text),
        };
        Err(self.fail_together(error).await)
    }

    /// Returns `error` once all ranks have theirs. A rank that ends with it fails the messages of any that are still waiting.
    pub(super) async fn fail_together(&self, error: Error) -> Error {
        if let Ok(barrier) = self.barrier() {
            // It fails if another rank has passed it and ended.
            let _ = barrier.await;
        }
        error
    }
}

/// The kinds of error that are only a text.
const TEXT_KINDS: [fn(String) -> Error; 4] =
    [Error::Data, Error::InvalidArgument, Error::Unsupported, Error::System];
