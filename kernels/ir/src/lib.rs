//! The typed form of a kernel: what `#[kernel]` makes of a Rust function, and what a backend lowers to its own language.
//!
//! A [`Program`] is the code of one work-item. It has structured control flow and indexed memory, and no pointers or
//! early returns, so a shading language can express it. Helpers are inlined, and bounds checks are ordinary statements by this point.
//!
//! ```
//! use wakeline_ir::{Access, Builder, Expr, Scalar, c};
//!
//! let mut builder = Builder::new("double");
//! let x = builder.buffer("x", Scalar::F32, Access::Write);
//! let len = builder.value("len", Scalar::U64);
//! let index = builder.bind("index", Expr::global_id(0));
//! builder.when(index.clone().less(len), |builder| {
//!     let element = builder.element(x, index);
//!     builder.store(element.clone(), element.load() * Expr::from(2.0f32));
//! });
//! let program = builder.finish()?;
//! assert!(c::emit(&program, c::Language::OpenCl).contains("x[index] = x[index] * 2.0f;"));
//! # Ok::<(), wakeline_ir::Error>(())
//! ```
//!
//! [`Program`] says how a launch runs, [`Statement`] and [`ExprKind`] what the code means, and [`Op`] defines the arithmetic. [`c`] emits
//! CUDA C++ and OpenCL C, and [`interpreter`] runs a program on the host.

mod builder;
pub mod c;
mod error;
mod evaluate;
mod expr;
pub mod interpreter;
mod op;
mod program;
mod rewrite;
#[doc(hidden)]
pub mod rust;
mod statement;
mod types;
mod validate;

pub use builder::Builder;
pub use error::Error;
pub use expr::{Builtin, Expr, ExprKind, Place, Root, Selector};
pub use op::Op;
pub use program::{Access, Memory, MemoryId, Parameter, Program, Routine, Space, Variable, VariableId};
pub use statement::{AtomicOp, Block, Loop, Statement, SubgroupOp, Unroll};
pub use types::{Scalar, Struct, Type};
