//! Keeps the rows with the lowest keys, over all ranks.

use std::collections::BinaryHeap;

use wakeline_algorithms::Random;
use wakeline_core::Result;

use crate::ranks::Ranks;

pub(crate) struct Reservoir {
    places: usize,
    /// A key's bits, which order as it does, then the row and what goes with it. The worst is on top.
    lowest: BinaryHeap<(u64, u64, u32)>,
}

impl Reservoir {
    pub(crate) fn new(places: usize) -> Self {
        Self { places, lowest: BinaryHeap::new() }
    }

    #[inline]
    fn could_place(&self, key: f64) -> bool {
        self.lowest.len() < self.places
            || self.lowest.peek().is_some_and(|worst| key < f64::from_bits(worst.0))
    }

    /// `key` is not negative. Of equal keys, the one that is entered first wins.
    #[inline]
    pub(crate) fn enter(&mut self, key: f64, row: u64, label: u32) {
        if self.could_place(key) {
            self.lowest.push((key.to_bits(), row, label));
            if self.lowest.len() > self.places {
                self.lowest.pop();
            }
        }
    }

    /// Gives a row an exponential time with the rate `mass`. The winners are then a sample by mass, without replacement.
    #[inline]
    pub(crate) fn draw(&mut self, stream: Random, row: u64, mass: f64) {
        let unit = stream.uniform::<f64>(row);
        // The time is no less than this, which spares most rows the logarithm.
        if mass > 0.0 && self.could_place(unit / mass) {
            self.enter((-unit).ln_1p().abs() / mass, row, 0);
        }
    }

    /// The winners' rows and labels, the best first. It is a collective.
    pub(crate) async fn finish(self, ranks: &Ranks) -> Result<Vec<(u64, u32)>> {
        Ok(self.winners(ranks).await?.into_iter().map(|(_, row, label)| (row, label)).collect())
    }

    /// The rows that [`draw`](Self::draw) has sampled with this `stream`, each with the chance that it had. The last place only sets
    /// the time to beat, as in priority sampling. It is a collective.
    pub(crate) async fn chances(self, ranks: &Ranks, stream: Random) -> Result<Vec<(u64, f64)>> {
        let places = self.places;
        let mut winners = self.winners(ranks).await?;
        let cut_off = if winners.len() == places { winners.pop() } else { None };
        let chance = |key: u64, row| {
            let Some((last, ..)) = cut_off.filter(|_| key > 0) else { return 1.0 };
            let mass = -(-stream.uniform::<f64>(row)).ln_1p() / f64::from_bits(key);
            -(-mass * f64::from_bits(last)).exp_m1()
        };
        Ok(winners.into_iter().map(|(key, row, _)| (row, chance(key, row))).collect())
    }

    async fn winners(self, ranks: &Ranks) -> Result<Vec<(u64, u64, u32)>> {
        let own =
            self.lowest.iter().flat_map(|&(key, row, label)| [f64::from_bits(key), row as f64, label.into()]);
        let all = ranks.concatenate(&own.collect::<Vec<_>>()).await?;
        let mut all: Vec<_> = all
            .as_chunks()
            .0
            .iter()
            .map(|&[key, row, label]| (key.to_bits(), row as u64, label as u32))
            .collect();
        all.sort_unstable();
        all.truncate(self.places);
        Ok(all)
    }
}
