//! A kernel in all its forms, and the choice among them.

use std::borrow::Cow;
use std::fmt::{Display, Write};
use std::sync::Arc;

use wakeline_ir::Program;
use wakeline_ir::c::{self, Language};

use super::RustKernel;
use crate::backend::{Capabilities, Dialect, HostFn, KernelSource};
use crate::{Error, Result};

/// One computation for every backend, with any number of tuned [`Variant`]s.
///
/// Most come from [`#[kernel]`](crate::lang). [`Kernel::new`] makes one of a source in the C subset that CUDA and OpenCL share
/// and a Rust function for the host, and [`Kernel::from_program`] of a typed form that was built by hand.
///
/// The macros of the portable source are listed in `docs/c-kernels.md`.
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
    form: Form,
    host: Option<HostFn>,
    definitions: String,
    variants: Vec<Variant>,
}

#[derive(Clone, Debug)]
enum Form {
    C(Cow<'static, str>),
    /// With its program for a device without subgroups.
    Rust(Arc<RustKernel>, Arc<Program>),
    Program(Arc<Program>),
}

impl Kernel {
    /// A kernel whose entry point, in every source, is `name`.
    pub fn new(name: impl Into<String>, source: impl Into<Cow<'static, str>>, host: HostFn) -> Self {
        Self::of(name.into(), Form::C(source.into()), Some(host))
    }

    /// The same with no function for the host, which then refuses to load it. It suits a step that only some devices take.
    pub fn without_host(name: impl Into<String>, source: impl Into<Cow<'static, str>>) -> Self {
        Self::of(name.into(), Form::C(source.into()), None)
    }

    /// A kernel whose typed form was [built by hand](crate::ir::Builder). The host interprets it, which is slow, unless it gets a
    /// [host function](Self::host) too.
    pub fn from_program(program: Program) -> Self {
        Self::of(c::entry_point(&program), Form::Program(program.into()), None)
    }

    pub(crate) fn from_rust(rust: RustKernel, host: Option<HostFn>) -> Result<Self> {
        let program = rust.lower(1)?;
        Ok(Self::of(c::entry_point(&program), Form::Rust(rust.into(), program), host))
    }

    fn of(name: String, form: Form, host: Option<HostFn>) -> Self {
        Self { name, form, host, definitions: String::new(), variants: Vec::new() }
    }

    pub(crate) fn rust(&self) -> Option<&Arc<RustKernel>> {
        if let Form::Rust(rust, _) = &self.form { Some(rust) } else { None }
    }

    /// The address of its host function, or 0 for none, if that and its [`rust`](Self::rust) form are all that it has.
    pub(crate) fn plain_host_address(&self) -> Option<usize> {
        let is_plain = self.definitions.is_empty() && self.variants.is_empty();
        is_plain.then(|| self.host.map_or(0, |host| host as usize))
    }

    /// A second form for the usual launch, with the positions of the slices that must then have an element for every item. `None`
    /// unless it is worth compiling: it has several axes or many checks to do in 32 bits, or it does away with all checks.
    pub(crate) fn usual_form(&self, device: &Capabilities) -> Result<Option<(Self, Vec<usize>)>> {
        const MANY_CHECKS: usize = 4;
        let Form::Rust(rust, general) = &self.form else { return Ok(None) };
        let has_variant = self.variants.iter().any(|variant| variant.suits(device));
        let is_simple = rust.entry.axes == 1 && general.checks.is_empty();
        if has_variant || rust.is_cold || rust.entry.lanes.is_some() || is_simple {
            return Ok(None);
        }
        let rust = RustKernel { is_usual: true, ..(**rust).clone() };
        let (program, covering) = rust.lower_with_slices(1)?;
        let is_worth_it = rust.entry.axes > 1 || !(1..MANY_CHECKS).contains(&program.checks.len());
        Ok(is_worth_it.then(|| (Self { form: Form::Rust(rust.into(), program), ..self.clone() }, covering)))
    }

    /// Replaces what the host runs with a function that takes the arguments of the source.
    #[must_use]
    pub fn host(self, host: HostFn) -> Self {
        Self { host: Some(host), ..self }
    }

    /// Gives a [`#[kernel]`](crate::lang) another name in sources, traces and errors, which tells the instances of a generic one
    /// apart. Other kernels stay as they are.
    #[must_use]
    pub fn named(self, name: &'static str) -> Self {
        self.with_rust(|rust| rust.name = name)
    }

    /// Runs the items of a [`#[kernel]`](crate::lang) in groups of this size, and not of 256. It is rounded down to a power of two
    /// that the device allows. Other kernels, and those that take a `Group`, stay as they are.
    ///
    /// While the size is 256, CUDA uses groups of 16 for a launch whose `#[rows]` have over 256 bytes on average, which keeps them in its cache.
    #[must_use]
    pub fn items_per_group(self, items: u32) -> Self {
        self.with_rust(|rust| {
            rust.max_group_size = rust.entry.lanes.unwrap_or(1 << items.clamp(1, 1024).ilog2())
        })
    }

    /// Asks that this many groups of a [`#[kernel]`](crate::lang) fit on a multiprocessor together, so that CUDA's compiler limits
    /// their registers. Other kernels stay as they are.
    #[must_use]
    pub fn resident_groups(self, groups: u32) -> Self {
        self.with_rust(|rust| rust.resident_groups = Some(groups.max(1)))
    }

    /// Lets a [`#[kernel]`](crate::lang) take a subnormal `f32` for zero, and give zero for one, on a device whose
    /// [hardware does](crate::Capabilities::flushes_subnormals). That saves a check of each result there. Other kernels stay as they are.
    #[must_use]
    pub fn may_flush_subnormals(self) -> Self {
        self.with_rust(|rust| rust.may_flush_subnormals = true)
    }

    /// Changes those of a Rust kernel's settings that leave its code as it is.
    fn with_rust(mut self, change: impl FnOnce(&mut RustKernel)) -> Self {
        if let Form::Rust(rust, program) = &mut self.form {
            let rust = Arc::make_mut(rust);
            change(rust);
            let program = Arc::make_mut(program);
            program.name = rust.name.into();
            program.max_group_size = Some(rust.max_group_size);
            program.resident_groups = rust.resident_groups;
            program.may_flush_subnormals = rust.may_flush_subnormals;
            self.name = c::entry_point(program);
        }
        self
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

    /// Its typed form for a device whose subgroups have this size, unless it is written in C.
    pub fn program(&self, subgroup_size: u32) -> Result<Option<Arc<Program>>> {
        match &self.form {
            Form::C(_) => Ok(None),
            Form::Rust(rust, _) if rust.subgroup_size(subgroup_size) > 1 => {
                rust.lower(subgroup_size).map(Some)
            }
            Form::Program(program) if ![1, subgroup_size].contains(&program.subgroup_size) => {
                Err(Error::Unsupported(format!(
                    "kernel `{}` needs subgroups of {}, and the device's have {subgroup_size}",
                    program.name, program.subgroup_size
                )))
            }
            Form::Rust(_, program) | Form::Program(program) => Ok(Some(program.clone())),
        }
    }

    /// Its source in CUDA C++ or OpenCL C, apart from the [prelude](Dialect::prelude) and any variants.
    pub fn source(&self, dialect: Dialect) -> Result<String> {
        let (language, subgroup_size) = match dialect {
            Dialect::Cuda => (Language::Cuda, 32),
            Dialect::OpenCl => (Language::OpenCl, 1),
            _ => return Err(Error::InvalidArgument(format!("the dialect {dialect:?} has no source"))),
        };
        Ok(self.text(self.program(subgroup_size)?.as_deref(), language))
    }

    fn text(&self, program: Option<&Program>, language: Language) -> String {
        match (&self.form, program) {
            (Form::C(source), _) => source.to_string(),
            (_, program) => program.map_or(String::new(), |program| c::emit(program, language)),
        }
    }

    /// The form that a device with these capabilities gets, and the position of its variant if it is one. If there is none for
    /// the device, the text is an `#error` that says why.
    pub fn source_for(&self, device: &Capabilities) -> (KernelSource, Option<usize>) {
        self.try_source_for(device).unwrap_or_else(|error| {
            let name = self.name.clone();
            let text = format!("#error {:?}\n", error.to_string());
            (KernelSource { name, text, exact_architecture: false, program: None, host: None }, None)
        })
    }

    pub(super) fn try_source_for(&self, device: &Capabilities) -> Result<(KernelSource, Option<usize>)> {
        let chosen = self.variants.iter().position(|variant| variant.suits(device));
        let variant = chosen.map(|index| &self.variants[index]);
        let program = match (&self.form, variant) {
            (_, Some(_)) => None,
            // The interpreter has subgroups of every size.
            (Form::Program(program), _) if device.dialect == Dialect::Host => Some(program.clone()),
            _ => self.program(device.subgroup_size)?,
        };
        let text = match (device.dialect, variant) {
            (_, Some(variant)) => self.with_definitions(&variant.source),
            (Dialect::Cuda, _) => self.with_definitions(&self.text(program.as_deref(), Language::Cuda)),
            (Dialect::OpenCl, _) => self.with_definitions(&self.text(program.as_deref(), Language::OpenCl)),
            (Dialect::Typed, _) if program.is_none() => {
                return Err(Error::Unsupported(format!(
                    "kernel `{}` is written in C, which this backend cannot run",
                    self.name
                )));
            }
            (Dialect::Host, _) if !matches!(self.form, Form::Program(_)) && self.host.is_none() => {
                return Err(Error::Unsupported(format!(
                    "kernel `{}` has no function for the host",
                    self.name
                )));
            }
            _ => String::new(),
        };
        let exact_architecture = variant.is_some_and(|variant| variant.exact);
        Ok((
            KernelSource { name: self.name.clone(), text, exact_architecture, program, host: self.host },
            chosen,
        ))
    }

    /// The source whose parameters a launch is checked against.
    pub(super) fn portable_text(&self) -> String {
        let program = if let Form::Program(program) = &self.form { Some(&**program) } else { None };
        self.with_definitions(&self.text(program, Language::Cuda))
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
