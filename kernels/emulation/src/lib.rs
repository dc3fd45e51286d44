//! Stands in for the arithmetic that a device lacks. It is for the authors of backends.
//!
//! [`emulate`] rewrites a kernel's typed form so that it uses only what the [`Hardware`] has. Each missing operation becomes a call of
//! a [`Routine`](wakeline_core::ir::Routine), which is written in the kernel language and is rewritten in its turn. So a device needs
//! only 32-bit integers. Exact operations give the same bits as on any other device, subnormal numbers included, and the mathematical
//! functions are within 4 units in the last place.
//!
//! ```
//! use wakeline_core::ir::Scalar;
//! use wakeline_core::lang::*;
//! use wakeline_emulation::{Hardware, emulate};
//!
//! #[kernel]
//! fn halve(_: Item, #[each] x: &mut f64) {
//!     *x /= 2.0;
//! }
//!
//! struct SinglePrecision;
//!
//! impl Hardware for SinglePrecision {
//!     fn has_f64(&self) -> bool {
//!         false
//!     }
//! }
//!
//! let program = halve::definition()?.program(1)?.expect("it is not in C");
//! assert!(!emulate(&program, &SinglePrecision)?.uses(Scalar::F64));
//! # Ok::<(), wakeline_core::Error>(())
//! ```

mod float;
mod functions;
mod hardware;
mod integer;
mod mask;
mod rewriter;
mod routines;
#[cfg(test)]
mod tests;

pub use hardware::{Hardware, Subnormals};
pub use mask::Mask;
use wakeline_core::Result;
use wakeline_core::ir::Program;

/// The same program, with only the types and operations that the hardware has. Its parameters keep their order and their bytes.
///
/// It fails if the program has an atomic operation on 64 bits and the hardware has none. Without 64-bit integers, the program's
/// subgroups must have one work-item.
pub fn emulate(program: &Program, hardware: &dyn Hardware) -> Result<Program> {
    rewriter::rewrite(program, hardware)
}
