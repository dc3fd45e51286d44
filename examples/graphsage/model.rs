//! Two layers of GraphSAGE with mean aggregation, and their gradient, on the host.

use wakeline_tests::Random;

const HIDDEN: usize = 16;

/// A batch of two hops.
pub(crate) struct Subgraph<'a> {
    pub(crate) x: &'a [f32],
    /// Sources, and then targets.
    pub(crate) edge_index: &'a [i64],
    /// Of the seeds, which come first.
    pub(crate) labels: &'a [f32],
}

/// A layer's weights have a row for each input. The first half of a row is for the node itself, and the second for its neighbours.
pub(crate) struct Model {
    widths: [usize; 3],
    pub(crate) weights: Vec<f32>,
}

impl Model {
    pub(crate) fn new(features: usize, classes: usize) -> Self {
        let weights = Random::new(0)
            .values(2 * HIDDEN * (features + classes))
            .iter()
            .map(|value| 0.1 * *value as f32)
            .collect();
        Self { widths: [features, HIDDEN, classes], weights }
    }

    /// How many seeds it gets right, and the gradient of the sum of their cross-entropies.
    pub(crate) fn evaluate(&self, batch: &Subgraph<'_>) -> (usize, Vec<f32>) {
        let [features, hidden, classes] = self.widths;
        let (sources, targets) = batch.edge_index.split_at(batch.edge_index.len() / 2);
        let mut degrees = vec![0.0; batch.x.len() / features];
        targets.iter().for_each(|&target| degrees[target as usize] += 1.0);
        // Each term of a layer's output: which half of which node's product goes to which node, and with what factor.
        let own = (0..degrees.len()).map(|node| (2 * node, node, 1.0));
        let edges = sources
            .iter()
            .zip(targets)
            .map(|(&from, &to)| (2 * from as usize + 1, to as usize, 1.0 / degrees[to as usize]));
        let terms: Vec<_> = own.chain(edges).collect();

        let (first, second) = self.weights.split_at(2 * features * hidden);
        let inputs = nonzeros(batch.x, features);
        let middle = nonzeros(
            &forward(&inputs, first, hidden, &terms, degrees.len())
                .iter()
                .map(|value| value.max(0.0))
                .collect::<Vec<_>>(),
            hidden,
        );
        let mut scores = forward(&middle, second, classes, &terms, degrees.len());
        let mut right = 0;
        scores[batch.labels.len() * classes..].fill(0.0);
        for (scores, &label) in scores.chunks_mut(classes).zip(batch.labels) {
            let best = scores.iter().copied().fold(f32::MIN, f32::max);
            right += usize::from(scores.iter().position(|&score| score == best) == Some(label as usize));
            let total: f32 = scores.iter().map(|score| (score - best).exp()).sum();
            scores.iter_mut().for_each(|score| *score = (*score - best).exp() / total);
            scores[label as usize] -= 1.0;
        }

        let mut gradient = vec![0.0; self.weights.len()];
        let mut of_middle = vec![0.0; degrees.len() * hidden];
        let (of_first, of_second) = gradient.split_at_mut(first.len());
        let of_products = backward(&middle, of_second, classes, &terms, &scores);
        for &(node, input, _) in &middle {
            let row = &second[2 * classes * input..][..2 * classes];
            let of_product = &of_products[2 * classes * node..];
            of_middle[node * hidden + input] =
                row.iter().zip(of_product).map(|(weight, slope)| weight * slope).sum();
        }
        backward(&inputs, of_first, hidden, &terms, &of_middle);
        (right, gradient)
    }
}

/// (from, to, factor), or (node, input, value).
type Terms = [(usize, usize, f32)];

fn nonzeros(values: &[f32], width: usize) -> Vec<(usize, usize, f32)> {
    let mut found = Vec::new();
    for (at, &value) in values.iter().enumerate() {
        if value != 0.0 {
            found.push((at / width, at % width, value));
        }
    }
    found
}

/// Adds a multiple of one row to a row of another array.
fn add(to: &mut [f32], to_row: usize, factor: f32, from: &[f32], from_row: usize, width: usize) {
    for at in 0..width {
        to[to_row * width + at] += factor * from[from_row * width + at];
    }
}

fn forward(inputs: &Terms, weights: &[f32], width: usize, terms: &Terms, nodes: usize) -> Vec<f32> {
    let mut products = vec![0.0; 2 * nodes * width];
    let mut outputs = vec![0.0; nodes * width];
    inputs
        .iter()
        .for_each(|&(node, input, value)| add(&mut products, node, value, weights, input, 2 * width));
    terms.iter().for_each(|&(from, to, factor)| add(&mut outputs, to, factor, &products, from, width));
    outputs
}

/// Adds to the gradient of the weights, and returns that of the products.
fn backward(
    inputs: &Terms,
    of_weights: &mut [f32],
    width: usize,
    terms: &Terms,
    of_outputs: &[f32],
) -> Vec<f32> {
    let mut of_products = vec![0.0; 2 * of_outputs.len()];
    terms.iter().for_each(|&(from, to, factor)| add(&mut of_products, from, factor, of_outputs, to, width));
    inputs
        .iter()
        .for_each(|&(node, input, value)| add(of_weights, input, value, &of_products, node, 2 * width));
    of_products
}
