//! What is fixed when collectives are set up.

use wakeline_core::{Result, ensure};

/// For [`Collectives::with_options`](crate::Collectives::with_options).
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) node: u64,
    pub(crate) chunk_bytes: Option<usize>,
    pub(crate) flag_bits: u32,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self { node: 0, chunk_bytes: None, flag_bits: 31 }
    }

    /// Declares this rank's node. Ranks that give different numbers count as being on different machines, and so do ranks
    /// that are.
    #[must_use]
    pub fn node(self, node: u64) -> Self {
        Self { node, ..self }
    }

    /// Sets the most that goes from one rank to another in one step: a multiple of 128 up to 1 GiB, and the same on all
    /// ranks. Scratch memory is a few times this for each rank. By default each algorithm takes what suits it.
    #[must_use]
    pub fn chunk_bytes(self, bytes: usize) -> Self {
        Self { chunk_bytes: Some(bytes), ..self }
    }

    /// Makes the flags of packets wrap around after 2^`bits` steps, so that a test can get there.
    #[doc(hidden)]
    #[must_use]
    pub fn flag_bits(self, bits: u32) -> Self {
        Self { flag_bits: bits.clamp(1, 31), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let bytes = self.chunk_bytes.unwrap_or(128);
        ensure!(
            (128..=1 << 30).contains(&bytes) && bytes.is_multiple_of(128),
            "a chunk of {bytes} bytes is not a multiple of 128 from 128 bytes to 1 GiB"
        );
        Ok(())
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}
