//! A kernel in all its forms, and the choice among them.

use std::borrow::Cow;
use std::fmt::{Display, Write};

use super::HostFn;
use crate::backend::{Capabilities, Dialect, KernelSource};

/// One computation for every backend: a Rust function for the host, one source in the C subset that CUDA and
/// OpenCL share, and any number of tuned [`Variant`]s.
///
/// The macros of the portable source are listed in `docs/kernels.md`.
///
/// ```
/// use wakeline_core::{Grid, HostArgs, Kernel, args};
///
/// const SOURCE: &str = "
///     KERNEL void scale(OUT(f32, x), f32 factor, u64 n) {
///         BIND(x);
///         if (GLOBAL_ID < n) x[GLOBAL_ID] *= factor;
///     }";
///
/// fn scale(args: &mut HostArgs<'_>) {
///     let (x, factor) = (args.write::<f32>(), args.value::<f32>());
///     x.iter_mut().for_each(|x| *x *= factor);
/// }
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// let device = wakeline_reference::open()?;
/// let (queue, kernel) = (device.queue()?, device.load(&Kernel::new("scale", SOURCE, scale)).await?);
/// let mut x = queue.upload_new(vec![1.0f32, 2.0])?;
/// // SAFETY: the kernel stops at the length that it is given, which is that of `x`.
/// unsafe { queue.launch(&kernel, Grid::covering(2, 128), args![&mut x, 3.0f32, 2u64]) }?;
/// assert_eq!(*queue.download(&x)?.await?, [3.0, 6.0]);
/// # Ok(()) }) }
/// ```
#[derive(Clone, Debug)]
pub struct Kernel {
    name: String,
    source: Cow<'static, str>,
    host: HostFn,
    definitions: String,
    variants: Vec<Variant>,
}

impl Kernel {
    /// A kernel whose entry point, in every source, is `name`.
    ///
    /// Every [launch](crate::Queue::launch) is checked against that entry point's parameters, on the host too. A kernel
    /// for the host alone can have an empty source, and its function then checks the arguments as it takes them.
    pub fn new(name: impl Into<String>, source: impl Into<Cow<'static, str>>, host: HostFn) -> Self {
        Self {
            name: name.into(),
            source: source.into(),
            host,
            definitions: String::new(),
            variants: Vec::new(),
        }
    }

    /// Defines a preprocessor macro in every source.
    #[must_use]
    pub fn define(mut self, name: &str, value: impl Display) -> Self {
        writeln!(self.definitions, "#define {name} {value}").expect("writing to a string cannot fail");
        self
    }

    /// Adds a variant. A device gets the first that suits it, or else the portable source.
    #[must_use]
    pub fn variant(mut self, variant: Variant) -> Self {
        self.variants.push(variant);
        self
    }

    /// The form that a device with these capabilities gets, and the position of its variant if it is one.
    pub fn source_for(&self, device: &Capabilities) -> (KernelSource, Option<usize>) {
        let chosen = self.variants.iter().position(|variant| variant.suits(device));
        let variant = chosen.map(|index| &self.variants[index]);
        let text = match device.dialect {
            Dialect::Host => String::new(),
            _ => self.with_definitions(variant.map_or(&self.source, |variant| &variant.source)),
        };
        let exact_architecture = variant.is_some_and(|variant| variant.exact);
        (KernelSource { name: self.name.clone(), text, exact_architecture, host: self.host }, chosen)
    }

    /// The portable source after the definitions, whichever form a device gets.
    pub(super) fn portable_text(&self) -> String {
        self.with_definitions(&self.source)
    }

    fn with_definitions(&self, source: &str) -> String {
        format!("{}#line 1\n{source}", self.definitions)
    }
}

/// A source tuned for one dialect, and perhaps for some devices only. It takes the same arguments as the portable
/// source, and has the same macros.
#[derive(Clone, Debug)]
pub struct Variant {
    dialect: Dialect,
    source: Cow<'static, str>,
    compute_capability: u32,
    exact: bool,
}

impl Variant {
    /// A variant in CUDA C++.
    pub fn cuda(source: impl Into<Cow<'static, str>>) -> Self {
        Self { dialect: Dialect::Cuda, source: source.into(), compute_capability: 0, exact: false }
    }

    /// A variant in OpenCL C.
    pub fn opencl(source: impl Into<Cow<'static, str>>) -> Self {
        Self { dialect: Dialect::OpenCl, ..Self::cuda(source) }
    }

    /// Keeps it for a compute capability (10 × major + minor) and later ones.
    #[must_use]
    pub fn at_least(self, compute_capability: u32) -> Self {
        Self { compute_capability, exact: false, ..self }
    }

    /// Keeps it for one compute capability, and allows the instructions that only it has: 90 compiles for `sm_90a`.
    #[must_use]
    pub fn exactly(self, compute_capability: u32) -> Self {
        Self { compute_capability, exact: true, ..self }
    }

    fn suits(&self, device: &Capabilities) -> bool {
        if self.dialect != device.dialect {
            return false;
        }
        if self.exact {
            // PTX with one architecture's own instructions runs on no other.
            return device.ptx_capability.is_none() && device.compute_capability == self.compute_capability;
        }
        device.ptx_capability.unwrap_or(device.compute_capability) >= self.compute_capability
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_gets_the_first_variant_that_suits_it() {
        let kernel = Kernel::new("k", "portable", |_| ())
            .define("N", 4)
            .variant(Variant::cuda("hopper").exactly(90))
            .variant(Variant::cuda("ampere").at_least(80));
        let chosen = |dialect, compute_capability| {
            let (source, index) =
                kernel.source_for(&Capabilities { compute_capability, ..Capabilities::new(dialect) });
            (
                source.text.strip_prefix("#define N 4\n#line 1\n").unwrap().to_owned(),
                source.exact_architecture,
                index,
            )
        };

        assert_eq!(chosen(Dialect::Cuda, 90), ("hopper".into(), true, Some(0)));
        assert_eq!(chosen(Dialect::Cuda, 100), ("ampere".into(), false, Some(1)));
        assert_eq!(chosen(Dialect::Cuda, 75), ("portable".into(), false, None));
        assert_eq!(chosen(Dialect::OpenCl, 0), ("portable".into(), false, None));
    }
}
