//! Collectives that keep the ranks in step: all go on, or all fail with the same cause. Each is to be awaited before the next.

use std::fmt::Display;

use super::Communicator;
use crate::{Element, Error, Result};

impl Communicator {
    /// Fails on every rank with [`Error::Mismatch`] unless all have the same value. `what` is in the plural, as in "block sizes".
    pub async fn check_same<T: Element + PartialEq>(&self, what: &str, value: T) -> Result<()> {
        let all = self.allgather_value(value).await?;
        match all.iter().position(|theirs| *theirs != all[0]) {
            Some(other) => Err(Error::Mismatch(format!("ranks 0 and {other} were given different {what}"))),
            None => Ok(()),
        }
    }

    /// Passes `outcome` on if every rank's is good. If not, the lowest rank that failed keeps its error, and the others get its text
    /// as [`Error::Data`].
    pub async fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        let own = outcome.as_ref().err().map(|error| (0, error.to_string()));
        match self.first_failure(own.as_ref()).await? {
            Some(text) if own.is_none_or(|own| own.1 != text) => Err(Error::Data(text)),
            _ => outcome,
        }
    }

    /// The same for a check of each rank's own arguments. All get an [`Error::InvalidArgument`] that names the lowest rank that failed.
    pub async fn agree_on_arguments<T>(&self, outcome: Result<T>) -> Result<T> {
        let own = outcome.as_ref().err().map(|error| (0, format!("on rank {}, {error}", self.rank())));
        self.first_failure(own.as_ref()).await?.map_or(outcome, |text| Err(Error::InvalidArgument(text)))
    }

    /// The same for ranks that have each read a share of a file. All get the failure with the lowest `line` as [`Error::Data`], as if one
    /// rank had read it all. A failure with no line comes first.
    pub async fn agree_on_file<T, E: Display>(
        &self,
        outcome: Result<T, E>,
        line: impl FnOnce(&E) -> Option<u64>,
    ) -> Result<T> {
        let own = outcome.as_ref().err().map(|error| (line(error).unwrap_or(0), error.to_string()));
        match self.first_failure(own.as_ref()).await? {
            Some(text) => Err(Error::Data(text)),
            None => outcome.map_err(Error::data),
        }
    }

    /// Of the ranks' failures, each a number and a text, the text of the first with the lowest number.
    async fn first_failure(&self, own: Option<&(u64, String)>) -> Result<Option<String>> {
        let (number, text) = own.cloned().unwrap_or_default();
        let all = self.allgather_value([own.is_some().into(), number, text.len() as u64]).await?;
        let failed = all.into_iter().enumerate().filter(|(_, [has_failed, ..])| *has_failed == 1);
        let Some((first, [.., len])) = failed.min_by_key(|(_, [_, number, _])| *number) else {
            return Ok(None);
        };
        let mut bytes = text.into_bytes();
        bytes.resize(len as usize, 0);
        Ok(Some(String::from_utf8_lossy(&self.broadcast_values(first, &bytes).await?).into_owned()))
    }
}
