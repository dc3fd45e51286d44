//! Checks, in a simulation, that all ranks call the same collectives in the same order.
//!
//! A transport sees only bytes, so two different collectives of one size can match, and give a wrong result in silence.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::{Error, Result};

/// A communicator, as the numbers of the duplications that led to it, and a collective's number on it.
type Place = (Vec<u32>, u32);

/// The collectives that some ranks have called, but not all yet.
pub(super) struct CallLog {
    ranks: usize,
    open: Mutex<BTreeMap<Place, Entry>>,
}

struct Entry {
    collective: String,
    callers: Vec<usize>,
}

impl CallLog {
    pub(super) fn new(ranks: usize) -> Self {
        Self { ranks, open: Mutex::default() }
    }

    pub(super) fn enter(&self, place: Place, rank: usize, collective: &str) -> Result<()> {
        let mut open = self.open.lock();
        let entry =
            open.entry(place.clone()).or_insert(Entry { collective: collective.into(), callers: Vec::new() });
        if entry.collective != collective {
            let other = entry.callers[0];
            let theirs = &entry.collective;
            return Err(Error::Mismatch(format!(
                "rank {rank} called {collective} where rank {other} called {theirs}"
            )));
        }
        entry.callers.push(rank);
        if entry.callers.len() == self.ranks {
            open.remove(&place);
        }
        Ok(())
    }

    /// For when all ranks have ended.
    pub(super) fn close(&self) -> Result<()> {
        let open = self.open.lock();
        let Some(Entry { collective, callers }) = open.values().next() else { return Ok(()) };
        let absent = (0..self.ranks).find(|rank| !callers.contains(rank)).unwrap_or_default();
        Err(Error::Mismatch(format!("rank {} called {collective}, and rank {absent} never did", callers[0])))
    }
}
