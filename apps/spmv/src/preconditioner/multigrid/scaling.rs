//! A level's matrix with the diagonal scalings that make the set-up indifferent to the sizes and signs of its rows.
//!
//! A *weight* w for each row makes WA symmetric with a positive diagonal, as far as that can be done. The restriction is then PᵀW.
//! A *scale* s = |w·d|^-½ for each row gives the *coupling* −wᵢ aᵢⱼ sᵢ sⱼ, which is the same in any units.

use bytemuck::{Pod, Zeroable};
use wakeline_algorithms::{Operator, Reduce, lower_bound};
use wakeline_core::lang::{Item, Value, helper, kernel};
use wakeline_core::{Buffer, Kernel, Preload, Result};

use crate::device_csr::{Csr, Halo, SetUp};

/// The rows of each rank, and the entries of each of those, that decide the [`Weighting`].
const SAMPLED_ROWS: usize = 1 << 14;
const SAMPLED_ENTRIES: usize = 64;

/// Which weights the rows get.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Weighting {
    /// The sign of the diagonal, for a matrix that is symmetric but for the signs of its rows.
    Signs,
    /// The inverse of the diagonal, for a matrix whose rows have been scaled apart from its columns.
    InverseDiagonal,
}

impl Weighting {
    /// The inverse diagonal if that leaves the matrix far more symmetric. It is a collective.
    pub(super) async fn choose(set_up: &SetUp, a: &Csr<f64>) -> Result<Self> {
        let rows = a.view().len();
        let step = rows.div_ceil(SAMPLED_ROWS).max(1) | 1;
        let mut tallies = set_up.queue.alloc(rows.div_ceil(step))?;
        let kernel = compare_weightings::load(set_up.device()).await?;
        kernel.launch(&set_up.queue, step, &a.offsets, &a.columns, &a.values, &mut tallies)?;
        let [with_signs, with_inverses, _] = Tally::total(set_up, &tallies).await?.sums;
        Ok(if with_inverses < 0.5 * with_signs { Self::InverseDiagonal } else { Self::Signs })
    }
}

pub(super) struct ScaledMatrix {
    pub(super) a: Csr<f64>,
    pub(super) halo: Halo,
    pub(super) weights: Buffer<f64>,
    /// Extended by the ghosts. Where the level has one near-null vector, a scale has the sign of that.
    pub(super) scales: Buffer<f64>,
}

/// What one pass over a level's entries finds.
pub(super) struct Examination {
    /// No eigenvalue of D⁻¹A is above this, by Gershgorin's theorem.
    pub(super) spectral_bound: f64,
    /// Whether the scales are nearer to the null space than a constant is, as when the unknowns have mixed units.
    pub(super) are_scales_smoother: bool,
    /// The mean over the rows of the sum of the sizes of their negative couplings, apart from the diagonal's.
    pub(super) wrong_sign: f64,
}

impl ScaledMatrix {
    /// `a` has no zero on its diagonal. It is a collective.
    pub(super) async fn new(
        set_up: &SetUp,
        a: Csr<f64>,
        weighting: Weighting,
        vector: Option<&Buffer<f64>>,
    ) -> Result<Self> {
        let queue = &set_up.queue;
        let halo = Halo::new(set_up, &a.map).await?;
        let mut weights = a.view().diagonal(set_up).await?;
        let mut scales = halo.alloc(set_up)?;
        let own_scales = scales.slice_mut(..weights.len())?;
        let no_vector = queue.alloc(0)?;
        let inverts = weighting == Weighting::InverseDiagonal;
        let kernel = weigh_rows::load(set_up.device()).await?;
        kernel.launch(queue, inverts, vector.unwrap_or(&no_vector), &mut weights, own_scales)?;
        halo.refresh(set_up, &mut scales).await?;
        Ok(Self { a, halo, weights, scales })
    }

    pub(super) fn len(&self) -> usize {
        self.weights.len()
    }

    /// A collective.
    pub(super) async fn examine(&self, set_up: &SetUp) -> Result<Examination> {
        let Self { a, weights, scales, .. } = self;
        let mut tallies = set_up.queue.alloc(self.len())?;
        let kernel = examine_rows::load(set_up.device()).await?;
        kernel.launch(&set_up.queue, &a.offsets, &a.columns, &a.values, weights, scales, &mut tallies)?;
        let Tally { maxima, sums: [of_constant, of_scales, negative] } =
            Tally::total(set_up, &tallies).await?;
        Ok(Examination {
            spectral_bound: maxima[0].min(maxima[1]).max(1.0),
            are_scales_smoother: of_scales < 0.9 * of_constant,
            wrong_sign: negative / a.rows.len() as f64 - 1.0,
        })
    }
}

/// Figures of some rows, none of which is negative.
#[derive(Clone, Copy, Pod, Zeroable, Value)]
#[repr(C)]
struct Tally {
    maxima: [f64; 2],
    sums: [f64; 3],
}

#[derive(Clone, Copy, Value)]
struct Merge;

#[helper]
impl Operator<Tally> for Merge {
    const IS_COMMUTATIVE: bool = true;

    fn identity(self) -> Tally {
        Tally { maxima: [0.0; 2], sums: [0.0; 3] }
    }

    fn combine(self, left: Tally, right: Tally) -> Tally {
        Tally {
            maxima: [left.maxima[0].max(right.maxima[0]), left.maxima[1].max(right.maxima[1])],
            sums: [left.sums[0] + right.sums[0], left.sums[1] + right.sums[1], left.sums[2] + right.sums[2]],
        }
    }
}

impl Tally {
    /// Over all ranks.
    async fn total(set_up: &SetUp, tallies: &Buffer<Self>) -> Result<Self> {
        let mut own = set_up.queue.alloc(1)?;
        Reduce::load(set_up.device()).await?.run(&set_up.queue, Merge, tallies, &mut own)?;
        let all = set_up.comm.allgather_value(set_up.read(&own, 0).await?).await?;
        Ok(all.into_iter().fold(Merge.identity(), |total, theirs| Merge.combine(total, theirs)))
    }
}

/// An entry of a matrix, or zero if there is none.
#[helper]
fn entry_at(offsets: &[u32], columns: &[u32], values: &[f64], row: usize, column: usize) -> f64 {
    let start = offsets[row] as usize;
    let end = offsets[row + 1] as usize;
    let at = start + lower_bound(&columns[start..end], column as u32);
    if at < end && columns[at] as usize == column { values[at] } else { 0.0 }
}

#[helper]
fn relative_difference(left: f64, right: f64) -> f64 {
    (left - right).abs() / (left.abs() + right.abs())
}

/// Sums how far the pairs of mirrored entries in every `step`th row differ, under each weighting.
#[kernel(cold)]
fn compare_weightings(
    item: Item,
    step: usize,
    offsets: &[u32],
    columns: &[u32],
    values: &[f64],
    #[each] tally: &mut Tally,
) {
    let row = item.index() * step;
    let diagonal = entry_at(offsets, columns, values, row, row);
    let start = offsets[row] as usize;
    let mut sums = [0.0; 3];
    for entry in start..(offsets[row + 1] as usize).min(start + SAMPLED_ENTRIES) {
        let column = columns[entry] as usize;
        let value = values[entry];
        let mirrored =
            if column + 1 < offsets.len() { entry_at(offsets, columns, values, column, row) } else { 0.0 };
        if value != 0.0 && mirrored != 0.0 {
            let other = entry_at(offsets, columns, values, column, column);
            sums[0] += relative_difference(value * diagonal.signum(), mirrored * other.signum());
            sums[1] += relative_difference(value / diagonal, mirrored / other);
        }
    }
    *tally = Tally { maxima: [0.0; 2], sums };
}

/// Replaces a row's diagonal entry by its weight. `vector` may be empty.
#[kernel]
fn weigh_rows(item: Item, inverts: bool, vector: &[f64], #[each] weight: &mut f64, #[each] scale: &mut f64) {
    let diagonal = *weight;
    *weight = if inverts { 1.0 / diagonal } else { diagonal.signum() };
    *scale = if inverts { 1.0 } else { 1.0 / diagonal.abs().sqrt() };
    if item.index() < vector.len() && vector[item.index()] < 0.0 {
        *scale = -*scale;
    }
}

/// The maxima are the radii of Gershgorin's discs, without the scales and with them. The sums are what D⁻¹A leaves of a constant
/// and of the scales, relative to those, and the sizes of the negative couplings.
#[kernel(cold)]
fn examine_rows(
    item: Item,
    offsets: &[u32],
    #[rows(offsets)] columns: &[u32],
    #[rows(offsets)] values: &[f64],
    #[each] weight: &f64,
    scales: &[f64],
    #[each] tally: &mut Tally,
) {
    let mut sizes = [0.0f64; 2];
    let mut sums = [0.0f64; 2];
    let mut negative = 0.0f64;
    let signed_scale = scales[item.index()];
    for at in 0..columns.len() {
        let scaled = values[at] * scales[columns[at] as usize];
        sizes = [sizes[0] + values[at].abs(), sizes[1] + scaled.abs()];
        sums = [sums[0] + values[at], sums[1] + scaled];
        negative += (*weight * signed_scale * scaled).max(0.0);
    }
    let scale = signed_scale.abs();
    let factors = [weight.abs() * scale * scale, weight.abs() * scale];
    *tally = Tally {
        maxima: [sizes[0] * factors[0], sizes[1] * factors[1]],
        sums: [(sums[0].abs() * factors[0]).min(1.0), (sums[1].abs() * factors[1]).min(1.0), negative],
    };
}

pub(super) fn preload(preload: Preload) -> Preload {
    preload.with(Reduce::<Tally, Merge>::load).with_kernels(kernels)
}

pub(super) fn kernels() -> Result<Vec<Kernel>> {
    Ok(vec![compare_weightings::definition()?, weigh_rows::definition()?, examine_rows::definition()?])
}
