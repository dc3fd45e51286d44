//! Arrays across devices: the same code for one GPU, for many, for the ranks of a job, and for data larger than all of them.
//!
//! An [`Array`] is divided by rows among some [`Devices`]. Operators and the functions of [`math`] make an [`Expr`], and evaluating
//! that runs one fused kernel on each shard.
//!
//! ```
//! use wakeline_arrays::{Array, Devices, Expr};
//! use wakeline_arrays::math::{matmul, sin, sum};
//!
//! # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
//! let devices = Devices::new([wakeline_reference::open()?, wakeline_reference::open()?])?;
//! let a = Array::from_vec(&devices, &[2, 2], vec![1f32, 2.0, 3.0, 4.0]).await?;
//! let c = Expr::full(&devices, &[2, 2], 0f32).eval().await?;
//!
//! let r = (&a * &a + sin(&c) * 2.0).eval().await?;
//! assert_eq!(devices.traffic().between_shards, 0);
//! assert_eq!(r.to_vec::<f32>().await?, [1.0, 4.0, 9.0, 16.0]);
//! assert_eq!(sum(matmul(&r, &a)).eval().await?.to_vec::<f32>().await?, [170.0]);
//! # Ok(()) }) }
//! ```
//!
//! # Design
//!
//! - Shapes, broadcasting, promotion and [slices](s!) are NumPy's. An array is a value: [assigning](Array::assign) to it changes no other.
//! - Data stays where it is. A slice moves only its halo, and whatever moves is [counted](Devices::traffic).
//! - On a device with a [budget](wakeline_core::Device::set_budget), what does not fit stays on the host, and streams through.
//! - Over ranks, every `async` function is a collective, except those that only reach this process's shards. Call them one at a time, in the same order on all, and drop none half-way.
//!   Ranks whose calls differ all get [`Error::Mismatch`](wakeline_core::Error::Mismatch).

mod algorithms;
mod array;
mod bridge;
#[cfg(feature = "cuda")]
mod cuda;
mod devices;
mod dtype;
mod exchange;
mod expr;
mod fft;
mod formula;
mod fused;
mod index;
mod lsqr;
pub mod math;
mod product;
mod storage;
mod transpose;
mod walk;

pub use algorithms::Function;
pub use array::Array;
pub use devices::{Devices, Traffic};
pub use dtype::Number;
pub use expr::Expr;
pub use formula::Formula;
pub use index::{Ellipsis, Index, NewAxis};
pub use lsqr::{LinearMap, Lsqr, Solution};
pub use num_complex::Complex;
pub use wakeline_core::lang::f16;
pub use wakeline_formats::DType;

/// The kernels that `samples` would launch, and all that are not generated, so that a test can compile them for a card that is not there.
#[doc(hidden)]
pub fn kernels(samples: &[Expr]) -> Vec<wakeline_core::Kernel> {
    let generated = samples.iter().flat_map(fused::kernels);
    generated
        .chain(transpose::kernels())
        .chain(product::kernels())
        .chain(fft::kernels())
        .chain(algorithms::kernels())
        .map(|kernel| kernel.expect("our kernels are valid"))
        .collect()
}
