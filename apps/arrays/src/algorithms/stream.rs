//! Runs an algorithm on one shard's data, one chunk after another.

use std::ops::Range;

use wakeline_core::{Result, View, ViewMut};

use crate::devices::Shard;
use crate::storage::{Data, Reader, Tile, Writer};

/// Submits the work on a chunk of elements, which overwrites its outputs.
pub(super) type Submit<'a> =
    Box<dyn for<'v> FnMut(Range<usize>, &[View<'v, u8>], Vec<ViewMut<'v, u8>>) -> Result<()> + Send + 'a>;

pub(super) struct Stream<'a> {
    /// Each with the size of its elements.
    pub(super) inputs: &'a [(&'a Data, usize)],
    /// The size of each output's elements.
    pub(super) outputs: &'a [usize],
    /// The elements that each chunk reads, which are not empty.
    pub(super) chunks: &'a [Range<usize>],
    /// The elements that each chunk writes. They follow each other from 0.
    pub(super) results: &'a [Range<usize>],
}

pub(super) fn tile(elements: &Range<usize>, size: usize) -> Tile {
    Tile::run(elements.start * size..elements.end * size)
}

impl Stream<'_> {
    pub(super) async fn run(self, shard: &Shard, mut submit: Submit<'_>) -> Result<Vec<Data>> {
        let tiles_of = |chunk| self.inputs.iter().map(move |&(data, size)| (data, tile(chunk, size)));
        let wanted: Vec<_> = self.chunks.iter().flat_map(tiles_of).collect();
        let mut reader = Reader::new(shard, 2 * self.inputs.len(), &wanted)?;
        let len = self.results.last().map_or(0, |last| last.end);
        let mut writers = Vec::new();
        for size in self.outputs {
            writers.push(Writer::reusing(shard, len * size, self.chunks.len() == 1).await?);
        }
        for (number, (chunk, result)) in self.chunks.iter().zip(self.results).enumerate() {
            let mut loaded = Vec::new();
            for &(data, tile) in &wanted[number * self.inputs.len()..][..self.inputs.len()] {
                loaded.push(reader.next(data, tile).await?);
            }
            let views = loaded.iter().map(|chunk| chunk.view()).collect::<Result<Vec<_>>>()?;
            let targets =
                writers.iter_mut().zip(self.outputs).map(|(writer, &size)| writer.target(tile(result, size)));
            submit(chunk.clone(), &views, targets.collect::<Result<_>>()?)?;
            for (writer, &size) in writers.iter_mut().zip(self.outputs) {
                writer.commit(tile(result, size))?;
            }
            shard.free_scratch().await?;
        }
        futures::future::try_join_all(writers.into_iter().map(Writer::finish)).await
    }
}
