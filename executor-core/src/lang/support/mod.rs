//! What the code that the macros generate calls. Nothing else may use it, and it can change in any release.

#![allow(missing_docs, missing_debug_implementations)]

/// Defines functions whose bodies are single expressions.
macro_rules! functions {
    ($($name:ident<$($generic:ident: $bound:ident),*>($($parameter:ident: $ty:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        pub fn $name<$($generic: $bound),*>($($parameter: $ty),*) -> $result {
            $body
        }
    )*};
}

mod bytes;
mod host;
mod index;
mod launch;
mod methods;
mod operators;
mod probe;

pub use super::{Float, Integer, Number, Value};
pub use bytes::{Reader, Writer, bytes_of, greatest};
pub use host::{Arguments, Unit, chunks, each, rows};
pub use index::{at, owned, position, window};
pub use launch::{Declared, Given, Loaded, define, element_type, value_type};
pub use methods::*;
pub use operators::*;
pub use probe::*;
pub use wakeline_ir::rust::syntax::{Arm, Function, Limit, Node, Pattern};
pub use wakeline_ir::rust::{ChunkLen, Input, Role, Sharing};

pub use crate::backend::failed_check::{check, fail};
