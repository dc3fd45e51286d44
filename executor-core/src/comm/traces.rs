//! Brings the ranks' traces together.

use super::Communicator;
use crate::trace::json;
use crate::{Error, Result, Trace};

/// Traces travel in pieces of this many bytes, so that they fit in any budget that the work did.
const PIECE_BYTES: usize = 1 << 20;

impl Trace {
    /// Joins the traces of all ranks, and returns the whole on rank 0. It is a collective. Ranks on different machines
    /// line up only as well as their system clocks do.
    pub async fn gather(mut self, comm: &Communicator) -> Result<Option<Self>> {
        let comm = comm.duplicate().await?;
        let own = if comm.rank() == 0 { Vec::new() } else { json::pack(&self) };
        let lens = comm.allgather_value(own.len()).await?;
        let mut packed = vec![Vec::new(); comm.size()];
        // In each round, every rank sends its next share of one piece.
        let share = PIECE_BYTES.div_ceil(comm.size());
        for start in (0..lens.iter().copied().fold(0, usize::max)).step_by(share) {
            let piece = &own[start.min(own.len())..own.len().min(start + share)];
            let mut counts = vec![0; comm.size()];
            counts[0] = piece.len();
            let (arrived, counts) = comm.shuffle_values(piece, &counts).await?;
            let mut arrived = arrived.into_iter();
            for (bytes, count) in packed.iter_mut().zip(counts) {
                bytes.extend(arrived.by_ref().take(count));
            }
        }
        if comm.rank() > 0 {
            return Ok(None);
        }
        for (rank, bytes) in packed.iter().enumerate().skip(1) {
            let damaged = |error| Error::Data(format!("the trace of rank {rank} is damaged: {error}"));
            self.append(json::unpack(bytes).map_err(damaged)?);
        }
        Ok(Some(self))
    }
}
