//! What the code that the macros generate calls. Nothing else may use it, and it can change in any release.

#![allow(missing_docs, missing_debug_implementations)]

mod bytes;
mod failure;
mod host;
mod index;
mod launch;
mod operators;
mod probe;
mod threads;

pub use bytes::{Reader, Writer, bytes_of, greatest};
pub(crate) use failure::FailedCheck;
pub use failure::{check, fail};
pub use host::{Arguments, Unit, chunks, each, rows};
pub use index::{at, owned, position, window};
pub use launch::{Given, Loaded, define, element_type, value_type};
pub use operators::*;
pub use probe::*;
pub use wakeline_ir::rust::syntax::{Arm, Function, Limit, Node, Pattern};
pub use wakeline_ir::rust::{ChunkLen, Input, Role, Sharing};
