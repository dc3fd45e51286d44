//! From one level to the next: the restriction R = PᵀW, and the Galerkin product RAP.

use wakeline_algorithms::lower_bound;
use wakeline_core::lang::{Item, kernel};
use wakeline_core::{Buffer, Kernel, Result};

use super::scaling::ScaledMatrix;
use crate::Scalar;
use crate::device_csr::{Csr, Halo, Hints, SetUp};
use crate::scalar::Precision;

/// The transpose of a matrix whose rows have been multiplied by these weights. It is a collective.
pub(super) async fn weighted_transpose(
    set_up: &SetUp,
    p: &Csr<f64>,
    weights: &Buffer<f64>,
) -> Result<Csr<f64>> {
    let mut weighted = set_up.queue.alloc(p.values.len())?;
    let weigh = weigh_prolongation::load(set_up.device()).await?;
    weigh.launch(&set_up.queue, weights, &p.offsets, &p.values, &mut weighted)?;
    p.with_values((&weighted).into()).transposed(set_up).await
}

/// What one level's Galerkin product leaves for the next with the same patterns.
#[derive(Debug)]
pub(super) struct Patterns {
    /// The near-null vectors, of which P has a column for each in each aggregate.
    pub(super) count: usize,
    /// The offsets of AP and of RAP, if they are known.
    pub(super) offsets: Option<[Buffer<u32>; 2]>,
}

impl ScaledMatrix {
    /// The next level's matrix and its [mass](super::coarsest), which is to be solved in `T`. `mass` is this level's, and empty on the
    /// finest. It is a collective.
    pub(super) async fn galerkin_product<T: Scalar>(
        self,
        set_up: &SetUp,
        (r, p): (Csr<f64>, Csr<f64>),
        mass: Buffer<f64>,
        patterns: &mut Patterns,
    ) -> Result<(Csr<f64>, Buffer<f64>)> {
        let queue = &set_up.queue;
        let Self { a, halo, weights, scales } = self;
        let known = patterns.offsets.take();
        let hints = |index: usize, halo| Hints {
            halo: Some(halo),
            run: patterns.count,
            offsets: known.as_ref().map(|offsets| &offsets[index]),
            sorts: index == 1,
        };
        let right = a.view().times_with(set_up, p.view(), hints(0, &halo)).await?;
        drop((a, p));
        let halo = Halo::new(set_up, &r.map).await?;
        let mut coarse = r.view().times_with(set_up, right.view(), hints(1, &halo)).await?;
        let right_offsets = right.offsets;
        drop((right.columns, right.values));
        patterns.offsets = Some([right_offsets, set_up.copy_of(&coarse.offsets)?]);
        coarse.drop_unused_ghosts(set_up).await?;

        let mut sizes = halo.alloc(set_up)?;
        let rows = weights.len();
        let list = list_sizes::load(set_up.device()).await?;
        list.launch(queue, &weights, scales.slice(..rows)?, &mass, sizes.slice_mut(..rows)?)?;
        halo.refresh(set_up, &mut sizes).await?;
        let negligible = if Precision::of::<T>() == Precision::Single { 1e-5 } else { 1e-10 };
        let mut coarse_mass = queue.alloc(coarse.view().len())?;
        restrict_sizes::load(set_up.device()).await?.launch(
            queue,
            negligible,
            &r.offsets,
            &r.columns,
            &r.values,
            &sizes,
            &coarse.offsets,
            &coarse.columns,
            &mut coarse.values,
            &mut coarse_mass,
        )?;
        Ok((coarse, coarse_mass))
    }
}

#[kernel]
fn weigh_prolongation(
    _: Item,
    #[each] weight: &f64,
    offsets: &[u32],
    #[rows(offsets)] values: &[f64],
    #[rows(offsets)] weighted: &mut [f64],
) {
    for at in 0..values.len() {
        weighted[at] = *weight * values[at];
    }
}

/// Gives a row's weighted diagonal and its mass, both over the square of its weight, which the restriction's squares bring back.
#[kernel]
fn list_sizes(
    item: Item,
    #[each] weight: &f64,
    #[each] scale: &f64,
    mass: &[f64],
    #[each] sizes: &mut [f64; 2],
) {
    let diagonal = 1.0 / (*scale * *scale);
    let own_mass = if item.index() < mass.len() { mass[item.index()] } else { diagonal };
    *sizes = [diagonal / *weight / *weight, own_mass / *weight / *weight];
}

/// Sums a coarse row's mass, and repairs its diagonal.
///
/// An aggregate that is all of a part with no boundary has a diagonal of zero, but for rounding. It gets one of the size of its
/// terms. A column of P that is all zero gets 1.
#[kernel(cold)]
fn restrict_sizes(
    item: Item,
    negligible: f64,
    offsets: &[u32],
    #[rows(offsets)] fine_rows: &[u32],
    #[rows(offsets)] factors: &[f64],
    sizes: &[[f64; 2]],
    coarse_offsets: &[u32],
    #[rows(coarse_offsets)] columns: &[u32],
    #[rows(coarse_offsets)] values: &mut [f64],
    #[each] mass: &mut f64,
) {
    let mut size = 0.0f64;
    let mut own_mass = 0.0f64;
    for at in 0..fine_rows.len() {
        let fine = sizes[fine_rows[at] as usize];
        size += factors[at] * fine[0] * factors[at];
        own_mass += factors[at] * fine[1] * factors[at];
    }
    *mass = own_mass;
    let diagonal = lower_bound(columns, item.index() as u32);
    if values[diagonal].abs() <= negligible * size {
        values[diagonal] = if size > 0.0 { size } else { 1.0 };
    }
}

pub(super) fn kernels() -> Result<Vec<Kernel>> {
    Ok(vec![weigh_prolongation::definition()?, list_sizes::definition()?, restrict_sizes::definition()?])
}
