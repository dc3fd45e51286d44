//! Lloyd's algorithm as in a textbook, and data to run it on.

use wakeline_kmeans::{DType, Init, Metric, Model, Points, f16};
use wakeline_tests::Random;

/// Rows whose values their stored type holds exactly.
#[derive(Clone)]
pub(crate) struct Data {
    pub(crate) values: Vec<f64>,
    pub(crate) dims: usize,
    pub(crate) stored: DType,
    pub(crate) weights: Option<Vec<f64>>,
    pub(crate) metric: Metric,
}

impl Data {
    pub(crate) fn new(values: impl IntoIterator<Item = f64>, dims: usize, stored: DType) -> Self {
        let round = |value: f64| match stored {
            DType::F16 => f16::from_f64(value).to_f64(),
            DType::F32 => f64::from(value as f32),
            DType::U8 => (value + 128.0).round(),
            DType::I8 => value.round(),
            _ => value,
        };
        Self {
            values: values.into_iter().map(round).collect(),
            dims,
            stored,
            weights: None,
            metric: Metric::L2,
        }
    }

    /// Within ±120. The blobs overlap, so that it takes some iterations to tell them apart.
    pub(crate) fn blobs(seed: u64, rows: usize, dims: usize, blobs: usize, stored: DType) -> Self {
        let mut random = Random::new(seed);
        let (centres, noise) = (random.values(blobs * dims), random.values(rows * dims));
        let row = |noise: &[f64]| {
            let centre = &centres[random.below(blobs) * dims..];
            noise.iter().zip(centre).map(|(noise, centre)| 60.0 * centre + 60.0 * noise).collect::<Vec<_>>()
        };
        Self::new(noise.chunks(dims).flat_map(row), dims, stored)
    }

    /// Tight blobs that are far apart. Row `r` is in the blob `r % blobs`.
    pub(crate) fn separate_blobs(seed: u64, rows: usize, dims: usize, blobs: usize) -> Self {
        let mut random = Random::new(seed);
        let centres = random.values(blobs * dims);
        let noise = random.values(rows * dims);
        let values = noise.iter().zip(centres.iter().cycle()).map(|(noise, centre)| 10.0 * centre + noise);
        Self::new(values, dims, DType::F32)
    }

    /// Blobs of one size on a line, each `ratio` times as far out as the last. Row `r` is in the blob `r % blobs`.
    pub(crate) fn receding_blobs(seed: u64, rows: usize, blobs: usize, ratio: f64) -> Self {
        let centre =
            |at: usize| if at.is_multiple_of(2) { 20.0 * ratio.powi((at / 2 % blobs) as i32) } else { 0.0 };
        let noise = Random::new(seed).values(2 * rows).into_iter().enumerate();
        Self::new(noise.map(|(at, noise)| centre(at) + noise), 2, DType::F64)
    }

    /// Rows in random directions, whose lengths have a Pareto distribution with no variance.
    pub(crate) fn heavy_tailed(seed: u64, rows: usize, dims: usize) -> Self {
        let mut random = Random::new(seed);
        let lengths = random.values(rows);
        let values = random.values(rows * dims).into_iter().enumerate();
        Self::new(values.map(|(at, value)| value / lengths[at / dims].abs().powf(0.7)), dims, DType::F32)
    }

    pub(crate) fn points(&self) -> Points {
        let (values, dims) = (self.values.iter().copied(), self.dims);
        let points = match self.stored {
            DType::F16 => Points::from_vec(values.map(f16::from_f64).collect(), dims),
            DType::F32 => Points::from_vec(values.map(|value| value as f32).collect(), dims),
            DType::U8 => Points::from_vec(values.map(|value| value as u8).collect(), dims),
            DType::I8 => Points::from_vec(values.map(|value| value as i8).collect(), dims),
            _ => Points::from_vec(values.collect(), dims),
        };
        self.weights.clone().into_iter().try_fold(points.unwrap(), Points::with_weights).unwrap()
    }

    pub(crate) fn first_rows(&self, k: usize) -> Vec<f64> {
        self.values[..k * self.dims].to_vec()
    }

    pub(crate) fn init(&self, centroids: Vec<f64>) -> Init {
        Init::Given(Model::new(centroids, self.dims).unwrap())
    }

    fn scaled(&self, row: &[f64]) -> Vec<f64> {
        let length = if self.metric == Metric::Cosine {
            row.iter().map(|value| value * value).sum::<f64>().sqrt()
        } else {
            1.0
        };
        row.iter().map(|value| value / length).collect()
    }

    /// What each row costs at each centroid.
    pub(crate) fn costs(&self, centroids: &[f64]) -> Vec<Vec<f64>> {
        let centroids: Vec<_> = centroids.chunks(self.dims).map(|centroid| self.scaled(centroid)).collect();
        let cost = |row: &[f64], centroid: &[f64]| {
            let mut sum = 0.0;
            let mut column = 0;
            // A plain loop, since tests are not optimized.
            while column < row.len() {
                sum += (row[column] - centroid[column]) * (row[column] - centroid[column]);
                column += 1;
            }
            if self.metric == Metric::Cosine { sum / 2.0 } else { sum }
        };
        let of_row = |row: Vec<f64>| centroids.iter().map(|centroid| cost(&row, centroid)).collect();
        self.values.chunks(self.dims).map(|row| of_row(self.scaled(row))).collect()
    }

    fn weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[row])
    }

    /// The labels, with ties to the lowest index, and the inertia.
    pub(crate) fn assign(&self, centroids: &[f64]) -> (Vec<u32>, f64) {
        let best = |costs: Vec<f64>| {
            (0..).zip(costs).fold((0, f64::INFINITY), |best, next| if next.1 < best.1 { next } else { best })
        };
        let (labels, costs): (_, Vec<f64>) = self.costs(centroids).into_iter().map(best).unzip();
        (labels, costs.iter().enumerate().map(|(row, cost)| self.weight(row) * cost).sum())
    }

    /// The weighted means of these labels. An empty cluster keeps its centroid.
    pub(crate) fn means(&self, labels: &[u32], centroids: &[f64]) -> Vec<f64> {
        let mut sums = vec![(0.0, vec![0.0; self.dims]); centroids.len() / self.dims];
        for (row, (values, &label)) in self.values.chunks(self.dims).zip(labels).enumerate() {
            let (weight, sum) = &mut sums[label as usize];
            *weight += self.weight(row);
            sum.iter_mut().zip(self.scaled(values)).for_each(|(sum, value)| *sum += self.weight(row) * value);
        }
        let mean = |((weight, sum), old): ((f64, Vec<f64>), &[f64])| match weight > 0.0 {
            true => self.scaled(&sum.iter().map(|sum| sum / weight).collect::<Vec<_>>()),
            false => self.scaled(old),
        };
        sums.into_iter().zip(centroids.chunks(self.dims)).flat_map(mean).collect()
    }

    /// The mean squared weight of a cluster, over the squared mean.
    pub(crate) fn imbalance(&self, labels: &[u32], k: usize) -> f64 {
        let mut weights = vec![0.0; k];
        for (row, &label) in labels.iter().enumerate() {
            weights[label as usize] += self.weight(row);
        }
        let mean = weights.iter().sum::<f64>() / k as f64;
        weights.iter().map(|weight| weight * weight).sum::<f64>() / k as f64 / (mean * mean)
    }

    /// Greedy k-means++ for rows without weights: each centroid is the best of 2 + ln k rows, drawn by squared distance.
    pub(crate) fn greedy_start(&self, k: usize, seed: u64) -> Vec<f64> {
        let mut random = Random::new(seed);
        let row = |row: usize| &self.values[row * self.dims..][..self.dims];
        let mut centroids = row(random.below(self.values.len() / self.dims)).to_vec();
        let mut nearest = self.costs(&centroids).concat();
        for _ in 1..k {
            let total: f64 = nearest.iter().sum();
            let trials = random.values(2 + (k as f64).ln() as usize).into_iter().map(|share| {
                let mut left = share.abs() * total;
                let is_reached = |cost: &f64| {
                    left -= cost;
                    left < 0.0
                };
                let drawn = nearest.iter().position(is_reached).unwrap();
                let costs = self.costs(row(drawn)).into_iter().zip(&nearest);
                let after = Vec::from_iter(costs.map(|(own, nearest)| nearest.min(own[0])));
                (after.iter().sum::<f64>(), drawn, after)
            });
            let (_, best, after) = trials.min_by(|one, other| one.0.total_cmp(&other.0)).unwrap();
            centroids.extend(row(best));
            nearest = after;
        }
        centroids
    }

    /// The tolerance on one value computed from these.
    pub(crate) fn rounding(&self) -> f64 {
        if self.stored == DType::F64 { 1e-11 } else { 2e-6 }
    }

    /// Asserts that each label is the nearest centroid, or ties with it within rounding.
    #[track_caller]
    pub(crate) fn assert_nearest(&self, labels: &[u32], centroids: &[f64]) {
        assert_eq!(labels.len() * self.dims, self.values.len());
        for (row, (costs, &label)) in self.costs(centroids).into_iter().zip(labels).enumerate() {
            let (least, found) = (costs.iter().copied().fold(f64::INFINITY, f64::min), costs[label as usize]);
            assert!(
                found <= least * (1.0 + self.rounding()),
                "row {row} has label {label} at {found}, and could have {least}"
            );
        }
    }
}
