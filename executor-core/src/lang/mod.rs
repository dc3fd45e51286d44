//! The kernel language: a subset of Rust that runs on every backend. `docs/kernels.md` is its tutorial, and
//! `docs/kernel-language.md` its reference.
//!
//! ```
//! use wakeline_core::lang::*;
//!
//! #[kernel]
//! fn axpy<T: Float>(item: Item, a: T, x: &[T], #[each] y: &mut T) {
//!     *y += a * x[item.index()];
//! }
//!
//! # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
//! let device = wakeline_reference::open()?;
//! let queue = device.queue()?;
//! let x = queue.upload_new(vec![1.0f32, 2.0])?;
//! let mut y = queue.upload_new(vec![10.0, 20.0])?;
//!
//! axpy::load(&device).await?.launch(&queue, 3.0, &x, &mut y)?;
//!
//! assert_eq!(*queue.download(&y)?.await?, [13.0, 26.0]);
//! # Ok(()) }) }
//! ```
//!
//! [`macro@kernel`] gives the function a type of the same name, with `load`, `launch` and `definition`. The first parameter is an
//! [`Item`], or a [`Group`] of lanes that work together. The others say who may write what:
//!
//! | Parameter | The body gets |
//! |---|---|
//! | `a: T` | A [`Value`] from the launch |
//! | `#[constant] n: T` | A value from `load`, which the device's compiler sees |
//! | `x: &[T]`, `x: &T` | A whole buffer to read, or its only element |
//! | `#[each] y: &mut T` | The element at the item's or the group's index |
//! | `#[chunk(len)] y: &mut [T]` | The chunk at that index. `len` is a constant or a `usize` parameter. |
//! | `#[rows(offsets)] y: &mut [T]` | The range from `offsets[index]` to `offsets[index + 1]` |
//! | `z: &[Atomic<T>]`, `z: &[Relaxed<T>]` | A whole buffer that any item may write |
//!
//! `#[streamed]` may be added to any buffer that is only read. It says that each number in it is read about once, so a GPU keeps
//! its cache for other data.

mod atomic;
mod group;
mod item;
mod number;
#[doc(hidden)]
pub mod support;
mod value;

pub use atomic::{Atomic, AtomicNumber, Relaxed, SharedElement};
pub use group::{Group, Lane, LaneElement, Lanes, Shared};
pub use half::{bf16, f16};
pub use item::Item;
pub use num_complex::Complex;
pub use number::{Arithmetic, Float, Integer, Number};
pub use value::Value;
pub use wakeline_macros::{Value, helper, kernel};
