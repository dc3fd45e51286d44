//! A random sample of the rows of all ranks, which is the same however they are divided.
//!
//! It has one row from each of as many equal stretches, so it is in order, and takes no memory.

use std::ops::Range;

use wakeline_core::Result;
use wakeline_formats::ValueType;

use super::{Points, Source};
use crate::random::Stream;
use crate::ranks::Ranks;

struct Sample {
    points: Points,
    /// Of those points, among all the rows.
    first_row: u64,
    all_rows: u64,
    size: u64,
    /// The places in the whole sample whose rows are this rank's.
    own: Range<u64>,
    stream: Stream,
}

impl Sample {
    fn global_row(&self, place: u64) -> u64 {
        let start = |place| (u128::from(place) * u128::from(self.all_rows) / u128::from(self.size)) as u64;
        start(place) + self.stream.below(place, start(place + 1) - start(place))
    }

    /// The first place whose row is `row` or later.
    fn place_of(&self, row: u64) -> u64 {
        let near = (u128::from(row) * u128::from(self.size) / u128::from(self.all_rows)) as u64;
        (near.saturating_sub(1)..self.size).find(|&place| self.global_row(place) >= row).unwrap_or(self.size)
    }

    fn original(&self, row: u64) -> u64 {
        self.global_row(self.own.start + row) - self.first_row
    }
}

impl Points {
    /// This rank's part of a sample of `size` rows, or `None` if there are no more than that. It is a collective.
    pub(crate) async fn sample(&self, ranks: &Ranks, size: u64, stream: Stream) -> Result<Option<Self>> {
        let (first_row, all_rows) = ranks.place(self.rows()).await?;
        if size >= all_rows {
            return Ok(None);
        }
        let mut sample = Sample { points: self.clone(), first_row, all_rows, size, own: 0..0, stream };
        sample.own = sample.place_of(first_row)..sample.place_of(first_row + self.rows());
        let weights = self
            .is_weighted()
            .then(|| (0..sample.rows()).map(|row| self.weight(sample.original(row))).collect());
        let points = Self::new(sample)?;
        weights.into_iter().try_fold(points, Self::with_weights).map(Some)
    }
}

impl Source for Sample {
    fn rows(&self) -> u64 {
        self.own.end - self.own.start
    }

    fn dims(&self) -> usize {
        self.points.dims()
    }

    fn value_type(&self) -> ValueType {
        self.points.value_type()
    }

    fn read(&self, first_row: u64, bytes: &mut [u8]) -> Result<()> {
        let rows = (first_row..).zip(bytes.chunks_mut(self.points.row_bytes()));
        rows.into_iter().try_for_each(|(row, bytes)| self.points.read(self.original(row), bytes))
    }

    fn name_of(&self, row: u64) -> String {
        self.points.name_of(self.original(row))
    }
}
