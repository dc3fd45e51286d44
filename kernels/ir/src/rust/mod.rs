//! Lowers the Rust of a `#[kernel]` to a [`Program`](crate::Program). Only the core and its macros use this.
//!
//! The macro leaves a function's [`syntax`], in which every literal, constant, named type and called helper is a numbered slot. It
//! also leaves code that fills those slots when the kernel is loaded, with what rustc has resolved and inferred. All other types
//! follow from those of their operands.
//!
//! Helpers are inlined, and references, slices and iterators exist only while lowering. A failed check does not leave the kernel:
//! it is noted in a variable, its load gives zero, its store is skipped, and loops that might not end stop.

mod bounds;
mod checks;
mod collectives;
mod control;
mod expressions;
mod iterators;
mod lowering;
mod memory;
mod methods;
mod numbers;
mod parameters;
mod phases;
pub mod syntax;
mod usual;

pub use parameters::{ChunkLen, Entry, Input, Role, Sharing, lower};
pub use usual::MAX_USUAL_LEN;
