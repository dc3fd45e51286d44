//! Ranks the centroids by the score |c|²/2 − x·c on centred values, which is half the work of squared differences.

use wakeline_core::lang::{Float, Number};

use super::lanes::sweep;
#[cfg(target_arch = "x86_64")]
use super::quantized::Quantized;
use super::{HostRows, pack};

/// The centroids, centred.
pub(super) struct Ranking<'a, R> {
    pub(super) centre: &'a [R],
    centred: Vec<R>,
    pub(super) halves: Vec<R>,
    shortest: f64,
    longest: f64,
    #[cfg(target_arch = "x86_64")]
    quantized: Option<Quantized<R>>,
}

#[inline(always)]
fn squared_length<R: Float>(values: impl Iterator<Item = R>) -> f64 {
    values.map(|value| value.cast::<f64>() * value.cast::<f64>()).sum()
}

impl<'a, R: Float> Ranking<'a, R> {
    pub(super) fn new(centroids: &[R], centre: &'a [R]) -> Self {
        let centred: Vec<_> = centroids
            .chunks(centre.len())
            .flat_map(|own| own.iter().zip(centre).map(|(&own, &middle)| own - middle))
            .collect();
        let squares: Vec<_> =
            centred.chunks(centre.len()).map(|own| squared_length(own.iter().copied())).collect();
        Self {
            #[cfg(target_arch = "x86_64")]
            quantized: Quantized::new(&centred, &squares),
            centre,
            centred,
            halves: squares.iter().map(|square| (square / 2.0).cast()).collect(),
            shortest: squares.iter().copied().fold(f64::INFINITY, f64::min).sqrt(),
            longest: squares.iter().copied().fold(0.0, f64::max).sqrt(),
        }
    }

    /// The longest centroid that matters to a row of this length. A longer one loses by far more than its own error.
    pub(super) fn reach(&self, length: f64) -> f64 {
        self.longest.min(3.0 * length + 2.0 * self.shortest)
    }

    /// The most that rounding, or underflow, changes a score by.
    pub(super) fn error(&self, length: f64) -> f64 {
        let reach = self.reach(length);
        let rounding = R::EPSILON.cast::<f64>() / 2.0;
        let least_normal = R::MIN_POSITIVE.cast::<f64>();
        1.01 * (self.centre.len() + 6) as f64 * rounding * (reach * (length + reach / 2.0) + least_normal)
    }

    /// Labels the listed rows from `first` on, and returns those whose label is in doubt.
    #[inline(always)]
    pub(super) fn label<const W: usize, const FMA: bool>(
        &self,
        rows: &HostRows<'_, R>,
        first: usize,
        listed: Vec<usize>,
        labels: &mut [u32],
    ) -> Vec<usize> {
        #[cfg(target_arch = "x86_64")]
        let listed = match &self.quantized {
            Some(quantized) => quantized.label(self, rows, first, &listed, labels),
            None => listed,
        };
        let mut row = rows.new_row();
        let mut panel = vec![[R::ZERO; W]; rows.dims];
        let mut doubtful = Vec::new();
        for (done, some) in (0..).step_by(W).zip(listed.chunks(W)) {
            // Where most rows must be done again, as within a tight cluster, ranking them first only adds to the work.
            if 3 * doubtful.len() > 2 * done {
                doubtful.extend(some);
                continue;
            }
            pack(rows, some.iter().map(|row| first + row), self.centre, &mut row, &mut panel);
            let mut leaders = Leaders::<R, W>::new();
            sweep::<R, W, FMA, false>(
                &panel,
                &self.centred,
                #[inline(always)]
                |centroid, products| {
                    let half = self.halves[centroid];
                    leaders.enter(centroid, |lane| half - products[lane]);
                },
            );
            let lengths = lengths_of(&panel);
            leaders.give(some, |lane| self.error(lengths[lane].cast()), labels, &mut doubtful);
        }
        doubtful
    }
}

/// Those of a panel's rows.
#[inline(always)]
pub(super) fn lengths_of<R: Float, const W: usize>(panel: &[[R; W]]) -> [R; W] {
    let mut squares = [R::ZERO; W];
    for lanes in panel {
        squares.iter_mut().zip(lanes).for_each(|(square, &value)| *square = *square + value * value);
    }
    squares.map(R::sqrt)
}

/// The two least scores of each row of a panel, and the centroid with the least.
pub(super) struct Leaders<R, const W: usize> {
    best: [R; W],
    second: [R; W],
    winners: [u32; W],
}

impl<R: Float, const W: usize> Leaders<R, W> {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { best: [R::GREATEST; W], second: [R::GREATEST; W], winners: [0; W] }
    }

    #[inline(always)]
    pub(super) fn enter(&mut self, centroid: usize, score_of: impl Fn(usize) -> R) {
        for lane in 0..W {
            let score = score_of(lane);
            let least = self.best[lane];
            let loser = if score < least { least } else { score };
            self.second[lane] = if loser < self.second[lane] { loser } else { self.second[lane] };
            self.winners[lane] = if score < least { centroid as u32 } else { self.winners[lane] };
            self.best[lane] = if score < least { score } else { least };
        }
    }

    /// Labels the panel's `rows`, and lists those whose two best could change places if each score is off by `error_of` its lane.
    #[inline(always)]
    pub(super) fn give(
        self,
        rows: &[usize],
        error_of: impl Fn(usize) -> f64,
        labels: &mut [u32],
        doubtful: &mut Vec<usize>,
    ) {
        for (lane, &row) in rows.iter().enumerate() {
            labels[row] = self.winners[lane];
            let is_sure =
                self.second[lane].cast::<f64>() - self.best[lane].cast::<f64>() > 2.0 * error_of(lane);
            if !is_sure {
                doubtful.push(row);
            }
        }
    }
}
