//! Cuts small and medium blocks out of large chunks of memory.
//!
//! A CUDA allocation takes 20 to 130 µs of a lock that all ranks of a process share, a pinned one takes longer, and a free waits for the whole device. A program that
//! makes many buffers of sizes that it has not had before would spend most of its time there.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::backend::Space;

struct Sizes {
    /// The largest block that is cut from a chunk.
    max_block: usize,
    /// Each chunk is as large as all before it together, within these bounds.
    min_chunk: usize,
    max_chunk: usize,
}

fn sizes_of(space: Space) -> Sizes {
    match space {
        Space::Device => Sizes { max_block: 64 << 20, min_chunk: 2 << 20, max_chunk: 256 << 20 },
        // Pinning takes time in proportion to the size, so only small blocks gain.
        Space::Pinned => Sizes { max_block: 32 << 10, min_chunk: 256 << 10, max_chunk: 1 << 20 },
    }
}

/// It deals in addresses, and touches no memory.
#[derive(Default)]
pub(super) struct Arena {
    /// Lengths, by address.
    chunks: BTreeMap<usize, usize>,
    /// The same for the ranges that are not in use. Two touch only where one chunk ends and the next starts.
    gaps: BTreeMap<usize, usize>,
    /// The end of the newest chunk, which has never been in use.
    untouched: Range<usize>,
}

impl Arena {
    /// The address and the length of the smallest gap that has room.
    fn best_gap(&self, space: Space, bytes: usize) -> Option<(usize, usize)> {
        let gaps = self.gaps.iter().map(|(&address, &len)| (address, len));
        gaps.filter(|&(_, len)| len >= bytes && bytes <= sizes_of(space).max_block)
            .min_by_key(|&(_, len)| len)
    }

    /// The address of `bytes` that were free.
    pub(super) fn take(&mut self, space: Space, bytes: usize) -> Option<usize> {
        let (address, len) = self.best_gap(space, bytes)?;
        self.gaps.remove(&address);
        self.gaps.extend((len > bytes).then_some((address + bytes, len - bytes)));
        if self.untouched.contains(&(address + bytes - 1)) {
            self.untouched.start = address + bytes;
        }
        Some(address)
    }

    /// Whether [`take`](Self::take) would give memory that has all been in use before.
    pub(super) fn can_reuse(&self, space: Space, bytes: usize) -> bool {
        self.best_gap(space, bytes)
            .is_some_and(|(address, _)| !self.untouched.contains(&(address + bytes - 1)))
    }

    /// The size of a chunk to add for a block of `bytes`. `None` if the block is large, or if all chunks together would exceed `limit`.
    pub(super) fn next_chunk(&self, space: Space, bytes: usize, limit: usize) -> Option<usize> {
        let Sizes { max_block, min_chunk, max_chunk } = sizes_of(space);
        let total: usize = self.chunks.values().sum();
        let chunk = total.clamp(min_chunk, max_chunk).max(bytes.checked_next_multiple_of(min_chunk)?);
        (bytes <= max_block && total + chunk <= limit).then_some(chunk)
    }

    /// Adds a chunk, whose first `taken` bytes are in use.
    pub(super) fn add_chunk(&mut self, address: usize, len: usize, taken: usize) {
        self.chunks.insert(address, len);
        self.untouched = address + taken..address + len;
        self.gaps.extend((len > taken).then_some((address + taken, len - taken)));
    }

    /// The address of the chunk that a block was cut from.
    pub(super) fn chunk_of(&self, address: usize) -> Option<usize> {
        self.chunks.range(..=address).next_back().map(|(&start, _)| start)
    }

    pub(super) fn give_back(&mut self, mut address: usize, mut bytes: usize) {
        let end = address + bytes;
        if !self.chunks.contains_key(&end) {
            bytes += self.gaps.remove(&end).unwrap_or(0);
        }
        if let Some((&before, &len)) = self.gaps.range(..address).next_back()
            && before + len == address
            && !self.chunks.contains_key(&address)
        {
            address = before;
            bytes += len;
        }
        self.gaps.insert(address, bytes);
    }

    /// Removes the chunks of which nothing is in use, and returns their addresses and lengths.
    pub(super) fn take_empty_chunks(&mut self) -> Vec<(usize, usize)> {
        let empty: Vec<_> = self
            .chunks
            .iter()
            .filter(|&(address, len)| self.gaps.get(address) == Some(len))
            .map(|(&address, &len)| (address, len))
            .collect();
        for (address, _) in &empty {
            self.chunks.remove(address);
            self.gaps.remove(address);
        }
        empty
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The chunks touch, as a driver's may.
    #[test]
    fn blocks_never_overlap_or_cross_a_chunk_and_all_chunks_come_back() {
        const LIMIT: usize = 1 << 30;
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut arena = Arena::default();
            let mut chunks = Vec::new();
            let mut blocks = Vec::<(usize, usize)>::new();
            let mut end = 0;
            for _ in 0..500 {
                if !blocks.is_empty() && random.u8(..5) < 2 {
                    let (address, bytes) = blocks.swap_remove(random.usize(..blocks.len()));
                    arena.give_back(address, bytes);
                    continue;
                }
                let scale = random.u32(..19);
                let bytes = 256 * random.usize(1..=1 << scale);
                let address = arena.take(Space::Device, bytes).or_else(|| {
                    let len = arena.next_chunk(Space::Device, bytes, LIMIT)?;
                    arena.add_chunk(end, len, bytes);
                    chunks.push((end, len));
                    end += len;
                    Some(end - len)
                });
                let Some(address) = address else { continue };
                assert!(
                    blocks.iter().all(|&(other, len)| other + len <= address || address + bytes <= other)
                );
                assert!(
                    chunks.iter().any(|&(start, len)| start <= address && address + bytes <= start + len)
                );
                blocks.push((address, bytes));
            }

            assert!(end <= LIMIT && chunks.len() < 20, "{} chunks", chunks.len());
            let (address, bytes) = blocks.pop().unwrap();
            blocks.into_iter().for_each(|(address, bytes)| arena.give_back(address, bytes));
            assert_eq!(arena.take_empty_chunks().len(), chunks.len() - 1);
            arena.give_back(address, bytes);
            assert_eq!(arena.take_empty_chunks().len(), 1);
            assert_eq!(arena.take(Space::Device, 256), None);
        }
    }
}
