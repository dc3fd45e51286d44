//! A random sample of the rows of all ranks, which is the same however they are divided.
//!
//! The rows are laid end to end, each as long as its weight, and one is drawn from each of as many equal stretches. So the sample is
//! in order, and needs no weights of its own. A row that reaches into several stretches may be drawn from more than one.

use std::ops::Range;
use std::sync::Arc;

use wakeline_algorithms::Random;
use wakeline_core::Result;
use wakeline_formats::DType;

use super::{Points, Source};
use crate::ranks::Ranks;

#[derive(Clone)]
pub(crate) struct Sample {
    points: Points,
    draws: Draws,
    /// Where this rank's rows start.
    start: f64,
    /// The stretches whose draws fall on this rank.
    own: Range<u64>,
    /// With weights, the row of each of those. Without, it follows from the draw.
    rows: Option<Arc<[u64]>>,
}

#[derive(Clone, Copy)]
struct Draws {
    count: u64,
    length: f64,
    stream: Random,
}

impl Draws {
    /// Where the draw from a stretch falls. It never decreases, and is short of the end.
    fn at(&self, stretch: u64) -> f64 {
        ((stretch as f64 + self.stream.uniform::<f64>(stretch)) * (self.length / self.count as f64))
            .min(self.length.next_down())
    }

    /// The first stretch whose draw is at `position` or later.
    fn first_from(&self, position: f64) -> u64 {
        let near = (position / self.length * self.count as f64) as u64;
        (near.saturating_sub(2)..self.count)
            .find(|&stretch| self.at(stretch) >= position)
            .unwrap_or(self.count)
    }
}

impl Points {
    /// This rank's part of a sample of `size` rows. Some row must have weight. It is a collective.
    pub(crate) async fn sample(&self, ranks: &Ranks, size: u64, stream: Random) -> Result<Self> {
        self.draw(ranks, size, stream).await?.points()
    }

    /// These of its rows, without their weights.
    pub(crate) fn subset(&self, rows: Vec<u64>) -> Result<Self> {
        let draws = Draws { count: 0, length: 0.0, stream: Random::new(0) };
        Sample { points: self.clone(), draws, start: 0.0, own: 0..rows.len() as u64, rows: Some(rows.into()) }
            .points()
    }

    /// The same sample, which still knows where its rows come from.
    pub(crate) async fn draw(&self, ranks: &Ranks, size: u64, stream: Random) -> Result<Sample> {
        let lengths =
            ranks.gather(self.weights().map_or(self.rows() as f64, |weights| weights.iter().sum())).await?;
        let [start, end, length] =
            [ranks.rank, ranks.rank + 1, ranks.count].map(|rank| lengths[..rank].iter().sum());
        let draws = Draws { count: size, length, stream };
        let own = draws.first_from(start)..draws.first_from(end);
        let rows = self.weights().map(|weights| {
            let mut row = 0;
            let mut passed = start;
            let last = weights.iter().rposition(|&weight| weight > 0.0).unwrap_or(0);
            let row_of = |stretch| {
                while row < last && passed + weights[row] <= draws.at(stretch) {
                    passed += weights[row];
                    row += 1;
                }
                row as u64
            };
            own.clone().map(row_of).collect()
        });
        Ok(Sample { points: self.clone(), draws, start, own, rows })
    }
}

impl Sample {
    pub(crate) fn points(&self) -> Result<Points> {
        let sample = self.clone();
        let original = move |row| sample.points.range.start + sample.original(row);
        let on_device = self.points.on_device.as_ref().map(|all| all.sample(original));
        Ok(Points { on_device, is_shard: self.points.is_shard, ..Points::new(self.clone())? })
    }

    /// The rows that were drawn, in order.
    pub(crate) fn originals(&self) -> impl Iterator<Item = u64> {
        (0..self.rows()).map(|row| self.original(row))
    }

    fn original(&self, row: u64) -> u64 {
        let unweighted = || self.draws.at(self.own.start + row) as u64 - self.start as u64;
        self.rows.as_ref().map_or_else(unweighted, |rows| rows[row as usize])
    }
}

impl Source for Sample {
    fn rows(&self) -> u64 {
        self.own.end - self.own.start
    }

    fn dims(&self) -> usize {
        self.points.dims()
    }

    fn dtype(&self) -> DType {
        self.points.dtype()
    }

    fn read(&self, first_row: u64, bytes: &mut [u8]) -> Result<()> {
        const ROWS: usize = 1024;
        let row_bytes = self.points.row_bytes();
        (first_row..).step_by(ROWS).zip(bytes.chunks_mut(ROWS * row_bytes)).try_for_each(|(first, bytes)| {
            let rows: Vec<_> =
                (first..).take(bytes.len() / row_bytes).map(|row| self.original(row)).collect();
            self.points.gather(&rows, bytes)
        })
    }

    fn name_of(&self, row: u64) -> String {
        self.points.name_of(self.original(row))
    }
}
