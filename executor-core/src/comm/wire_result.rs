//! An outcome as plain data, to tell ranks in other processes.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use crate::{Error, Result};

const GOOD: u32 = 0;
const TIMEOUT: u32 = 1;
const MISMATCH: u32 = 2;
const UNSUPPORTED: u32 = 3;
const FAILED: u32 = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct WireResult {
    kind: u32,
    rank: u32,
    peer: u32,
    nanoseconds: u32,
    seconds: u64,
    /// Cut short if need be, and padded with zeros.
    text: [u8; 488],
}

impl WireResult {
    /// What `rank` found. Others learn of an error that is only its own as [`Error::RankFailed`].
    pub(super) fn of(outcome: Result<(), &Error>, rank: usize) -> Self {
        let mut result = Self::zeroed();
        let (kind, rank, text) = match outcome {
            Ok(()) => return result,
            Err(&Error::Timeout { rank, peer, after, ref operation }) => {
                result.peer = peer as u32;
                result.seconds = after.as_secs();
                result.nanoseconds = after.subsec_nanos();
                (TIMEOUT, rank, operation.clone().unwrap_or_default())
            }
            Err(Error::Mismatch(text)) => (MISMATCH, rank, text.clone()),
            Err(Error::Unsupported(text)) => (UNSUPPORTED, rank, text.clone()),
            Err(Error::RankFailed { rank, reason }) => (FAILED, *rank, reason.clone()),
            Err(other) => (FAILED, rank, other.to_string()),
        };
        result.text.iter_mut().zip(text.bytes()).for_each(|(slot, byte)| *slot = byte);
        Self { kind, rank: rank as u32, ..result }
    }

    pub(super) fn outcome(&self) -> Result<()> {
        let rank = self.rank as usize;
        let text = || String::from_utf8_lossy(&self.text).trim_end_matches('\0').to_owned();
        Err(match self.kind {
            GOOD => return Ok(()),
            TIMEOUT => Error::Timeout {
                rank,
                peer: self.peer as usize,
                after: Duration::new(self.seconds, self.nanoseconds),
                operation: Some(text()).filter(|text| !text.is_empty()),
            },
            MISMATCH => Error::Mismatch(text()),
            UNSUPPORTED => Error::Unsupported(text()),
            _ => Error::RankFailed { rank, reason: text() },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_about_the_job_travel_whole_and_others_name_their_rank() {
        let passed_on = |error: &Error| WireResult::of(Err(error), 7).outcome().unwrap_err();
        for error in [
            Error::Timeout { rank: 1, peer: 2, after: Duration::MAX, operation: None },
            Error::Timeout { rank: 1, peer: 2, after: Duration::ZERO, operation: Some("send".into()) },
            Error::Mismatch("é".into()),
            Error::RankFailed { rank: 3, reason: "no disk".into() },
        ] {
            assert_eq!(passed_on(&error), error);
        }
        assert_eq!(
            passed_on(&Error::Data("x".repeat(999))),
            Error::RankFailed { rank: 7, reason: "x".repeat(488) }
        );
        assert_eq!(WireResult::of(Ok(()), 7).outcome(), Ok(()));
    }
}
