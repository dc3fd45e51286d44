//! k-means on more rows than a device holds, on any backend and any number of ranks.
//!
//! ```
//! use wakeline_kmeans::{KMeans, Points};
//!
//! # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
//! let device = wakeline_reference::open()?;
//! let points = Points::from_vec(vec![0.0f32, 1.0, 10.0, 11.0], 1)?;
//! let fit = KMeans::new(2).fit(&device, &points).await?;
//! assert_eq!(fit.inertia, 1.0);
//!
//! let labels = fit.model.predict(&device, &points).await?;
//! assert!(labels[0] == labels[1] && labels[1] != labels[2]);
//! # Ok(()) }) }
//! ```
//!
//! # Design choices
//!
//! - **No row moves twice if it need not.** What fits the budget stays on the device. If that is too little, a 16-bit copy stays,
//!   and only rows whose label may have changed are fetched. The rest streams through a [`Prefetcher`].
//! - **Labels are exact.** Tensor cores, or on the host a matrix product, only rule centroids out, under a proven bound. Close
//!   calls are settled by sums of squared differences.
//! - **Runs repeat.** Sums are taken in `f64` and in a fixed order, and random choices follow from the seed and the row.

mod assign;
mod block;
mod copier;
mod dataset;
mod frame;
mod inspect;
mod kernel;
mod kmeans;
mod labels;
mod layout;
mod lloyd;
mod model;
mod outputs;
mod points;
mod prefetch;
mod ranks;
mod real;
mod resources;
mod search;
mod seeding;
mod squares;

pub use kmeans::{Empty, Fit, Init, Iteration, KMeans};
pub use model::{Metric, Model};
pub use points::{Number, Points, Source};
pub use prefetch::{Batch, Prefetch, Prefetcher};
pub use ranks::On;
pub use resources::{Assignment, Residency, Resources};
use wakeline_core::Kernel;
pub use wakeline_core::lang::f16;
pub use wakeline_formats::DType;

/// The kernels that this crate may launch on a GPU for such rows, so that a test can compile them for a card that is not there.
#[doc(hidden)]
pub fn kernels(dtype: DType, dims: usize, assignment: Assignment) -> Vec<Kernel> {
    let form = kernel::Form { dtype, dims, metric: Metric::L2, is_weighted: false };
    let portable = real::with_stored!(dtype, |T| {
        let rest = inspect::kernels::<T>().into_iter().chain(lloyd::kernels::<T>());
        let rest = rest.chain(seeding::kernels()).chain([copier::kernel::<T>(), model::kernel()]);
        Vec::from_iter(assign::kernels::<T>().into_iter().chain(rest))
    });
    let portable = portable.into_iter().map(|kernel| kernel.expect("our kernels are valid"));
    portable.chain(assign::tensor::kernels(&form, assignment)).chain(lloyd::screen::kernels(&form)).collect()
}
