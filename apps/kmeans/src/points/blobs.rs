//! Generated rows around random centres.

use wakeline_algorithms::Random;
use wakeline_core::Result;
use wakeline_formats::DType;

use super::Source;

pub(super) struct Blobs {
    rows: u64,
    dims: usize,
    blobs: u64,
    /// For a row's blob, a blob's centre and a row's noise.
    streams: [Random; 3],
}

impl Blobs {
    pub(super) fn new(rows: u64, dims: usize, blobs: usize, seed: u64) -> Self {
        let streams = [0, 1, 2].map(|number| Random::new(seed).child(u64::MAX - number));
        Self { rows, dims, blobs: blobs as u64, streams }
    }
}

impl Source for Blobs {
    fn rows(&self) -> u64 {
        self.rows
    }

    fn dims(&self) -> usize {
        self.dims
    }

    fn dtype(&self) -> DType {
        DType::F32
    }

    fn read(&self, first_row: u64, bytes: &mut [u8]) -> Result<()> {
        let [choices, centres, noises] = self.streams;
        for (row, bytes) in (first_row..).zip(bytes.chunks_mut(4 * self.dims)) {
            let centre = centres.child(choices.below(row, self.blobs));
            let noise = noises.child(row);
            for (column, value) in (0..).zip(bytes.as_chunks_mut().0) {
                // The sum of four uniform numbers has a variance of a third.
                let sum: u32 =
                    bytemuck::cast::<u64, [u16; 4]>(noise.bits(column)).map(u32::from).iter().sum();
                let offset = (sum as f32 / 65535.0 - 2.0) * 3f32.sqrt();
                *value = (20.0 * centre.uniform::<f64>(column) as f32 - 10.0 + offset).to_ne_bytes();
            }
        }
        Ok(())
    }
}
