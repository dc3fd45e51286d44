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
