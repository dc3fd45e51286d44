//! A kernel's parameters, read from its source when it is loaded, and the check of each launch against them.
//!
//! The text is split into [`tokens`], goes through a [`preprocessor`], and is searched for the [`entry_point`]. This is
//! not a compiler, and it must never refuse a launch that is right. So a type that it does not know matches any other,
//! and a parameter list that it cannot be sure of gives no signature at all.

mod cache;
mod condition;
mod declaration;
mod entry_point;
mod macros;
mod parameter;
mod preprocessor;
#[cfg(test)]
mod tests;
mod tokens;

pub(crate) use cache::Signatures;
use parameter::{Parameter, Role};

use super::Arg;
use crate::backend::{Capabilities, Dialect};
use crate::{Error, Result};

/// The parameters of an entry point, one for each argument of a launch.
#[derive(Debug)]
pub(crate) struct Signature {
    parameters: Vec<Parameter>,
}

impl Signature {
    /// Reads the entry point `name` as `device` would compile `text`. The result is `None` if the text has no such entry
    /// point, or if its parameters are uncertain.
    fn read(name: &str, text: &str, device: &Capabilities) -> Option<Self> {
        let read_as = |dialect| Self::read_as(name, text, dialect, device.fp64);
        if matches!(device.dialect, Dialect::Cuda | Dialect::OpenCl) {
            return read_as(device.dialect);
        }
        // Other devices compile no C, and the source may be meant for only one of the dialects.
        match (read_as(Dialect::Cuda), read_as(Dialect::OpenCl)) {
            (Some(cuda), Some(opencl)) => cuda.agrees_with(&opencl).then_some(cuda),
            (cuda, opencl) => cuda.or(opencl),
        }
    }

    fn read_as(name: &str, text: &str, dialect: Dialect, has_fp64: bool) -> Option<Self> {
        let fp64 = if dialect == Dialect::OpenCl && has_fp64 { "#define" } else { "#undef" };
        // `IN` and `OUT` say more than their expansions do, so they are kept as they are written.
        let text =
            format!("{fp64} cl_khr_fp64 1\n{}\n#define IN IN\n#define OUT OUT\n{text}", dialect.prelude());
        let text = tokens::join_continued_lines(&text);
        entry_point::find(name, &preprocessor::run(&text)?, dialect)
    }

    fn agrees_with(&self, other: &Self) -> bool {
        let theirs = other.parameters.iter().map(|parameter| (parameter.role, parameter.primitive));
        self.parameters.iter().map(|parameter| (parameter.role, parameter.primitive)).eq(theirs)
    }

    /// Fills in what a variant's plain pointers leave unsaid, from the portable source that takes the same arguments.
    fn with_roles_of(mut self, portable: &Self) -> Self {
        if self.parameters.len() == portable.parameters.len() {
            for (own, portable) in self.parameters.iter_mut().zip(&portable.parameters) {
                if own.role == Role::Pointer && portable.role == Role::Output {
                    own.role = portable.role;
                }
            }
        }
        self
    }

    /// Refuses arguments that do not match. It allocates only for the error.
    #[inline]
    pub(super) fn check(&self, kernel: &str, args: &[Arg<'_>]) -> Result<()> {
        if args.len() != self.parameters.len() {
            return Err(self.wrong_count(kernel, args.len()));
        }
        for (index, (parameter, arg)) in self.parameters.iter().zip(args).enumerate() {
            if !parameter.accepts(arg) {
                return Err(parameter.refusal(kernel, index, arg));
            }
        }
        Ok(())
    }

    #[cold]
    fn wrong_count(&self, kernel: &str, given: usize) -> Error {
        let names: Vec<_> = self.parameters.iter().map(|parameter| parameter.name.as_str()).collect();
        let plural = if names.len() == 1 { "" } else { "s" };
        Error::InvalidArgument(format!(
            "kernel `{kernel}` takes {} argument{plural} ({}), but got {given}",
            names.len(),
            names.join(", ")
        ))
    }
}
