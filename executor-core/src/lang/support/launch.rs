//! Loads a `#[kernel]`, and checks and lays out its launches.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use futures::future::BoxFuture;
use smallvec::SmallVec;
use wakeline_ir::Type;
use wakeline_ir::rust::{Entry, MAX_USUAL_LEN};

use super::{ChunkLen, Function, Input, Role, Sharing, Unit, Writer};
use crate::backend::{Access, DeviceKind, Dialect, RawArg, ValueBytes};
use crate::error::ensure;
use crate::kernel::RustKernel;
use crate::lang::Value;
use crate::order::Span;
use crate::{
    Completion, Device, Element, Error, Grid, HostFn, Kernel, LoadedKernel, Output, Queue, Result, View,
};

/// The size of the groups in which single items run, unless the kernel is tuned.
const ITEMS_PER_GROUP: u32 = 256;
/// If the items' rows have more bytes than this on average, their groups have the second number of items. A multiprocessor holds at most
/// 32 groups, so then the lines that its items walk along stay in its cache. On an H200 that is up to five times as fast.
const LONG_ROW_BYTES: usize = 256;
const ITEMS_FOR_LONG_ROWS: u32 = 16;
/// The most groups along the second or the third axis of a grid.
const MAX_GROUPS_ACROSS: usize = 65_535;
/// A large launch over several axes gives each work-item up to this many items in a row. On an H100 that makes a stencil a sixth faster.
const MAX_ITEMS_IN_TURN: usize = 8;
/// It keeps this many groups for each multiprocessor, so that the last to end add little.
const MIN_GROUPS_PER_UNIT: usize = 128;

/// An [`Input`] whose type is yet to be worked out, so that a kernel's list of them takes no code to build.
pub struct Declared {
    pub name: &'static str,
    pub ty: fn() -> Result<Type>,
    pub role: Role,
    pub sharing: Sharing,
    pub is_mutable: bool,
    pub is_streamed: bool,
}

pub fn value_type<T: Value>() -> Result<Type> {
    Ok(T::ty())
}

pub fn element_type<T: Value + Element>() -> Result<Type> {
    let ty = T::ty();
    ensure!(
        size_of::<T>() == ty.size() && align_of::<T>() >= ty.align(),
        "`{}` is not laid out as C would, so kernels cannot have buffers of it",
        std::any::type_name::<T>()
    );
    Ok(ty)
}

#[inline(never)]
pub fn define<U: Unit>(
    name: &'static str,
    describe: fn() -> Function,
    declared: &[Declared],
    host: Option<HostFn>,
    is_cold: bool,
) -> Result<Kernel> {
    let mut inputs = Vec::new();
    for &Declared { name, ty, ref role, sharing, is_mutable, is_streamed } in declared {
        inputs.push(Input { name, ty: ty()?, role: role.clone(), sharing, is_mutable, is_streamed });
    }
    let lanes = U::LANES.map(|lanes| lanes as u32);
    Kernel::from_rust(
        RustKernel {
            name,
            entry: Entry { describe, inputs, axes: U::AXES, lanes },
            is_cold,
            is_usual: false,
            max_group_size: lanes.unwrap_or(ITEMS_PER_GROUP),
            resident_groups: None,
            may_flush_subnormals: false,
        },
        host,
    )
}

/// What a launch has for one parameter.
pub struct Given<'a>(Argument<'a>);

enum Argument<'a> {
    /// With its length in elements.
    Buffer(Span<'a>, Access, usize),
    Value(SmallVec<[u8; 16]>),
    Constant,
}

impl<'a> Given<'a> {
    pub const CONSTANT: Self = Self(Argument::Constant);

    #[inline]
    pub fn value<T: Value>(value: &T) -> Self {
        Self(Argument::Value(Writer::of(value).0))
    }

    #[inline]
    pub fn input<T: Element>(view: View<'a, T>) -> Self {
        Self(Argument::Buffer(view.span, Access::Read, view.len()))
    }

    #[inline]
    pub fn output<T: Element>(output: Output<'a, T>) -> Self {
        Self(Argument::Buffer(output.view.0.span, output.access, output.view.len()))
    }

    #[inline]
    fn len(&self) -> usize {
        if let Argument::Buffer(.., len) = self.0 { len } else { 0 }
    }

    #[inline]
    fn bytes<'b>(&'b self, input: &'b Input) -> &'b [u8] {
        match (&self.0, &input.role) {
            (Argument::Value(bytes), _) => bytes,
            (_, Role::Constant(bytes)) => bytes,
            _ => &[],
        }
    }
}

#[derive(Clone)]
pub struct Loaded(Arc<Launcher>);

struct Launcher {
    kernel: LoadedKernel,
    /// Its faster form for the usual launch, and the slices that must have an element for every item there.
    usual: Option<(LoadedKernel, Vec<usize>)>,
    rust: Arc<RustKernel>,
    /// The size of each parameter's type.
    sizes: Vec<usize>,
    items_per_group: u32,
    /// The parameters that are divided into rows, if long ones are to get small groups.
    rows: Vec<usize>,
    compute_units: usize,
    /// A CPU runs a group on one core, so a few items with much work each need groups of their own.
    spreads_few_items: bool,
}

#[inline]
fn word(value: usize) -> RawArg {
    RawArg::Value(ValueBytes(SmallVec::from_slice(&(value as u64).to_ne_bytes())))
}

impl Loaded {
    /// It is boxed so that it is compiled once, here, and not again for each kernel.
    pub fn new(device: &Device, definition: Result<Kernel>) -> BoxFuture<'_, Result<Self>> {
        Box::pin(async move { Self::load(device, &definition?).await })
    }

    async fn load(device: &Device, definition: &Kernel) -> Result<Self> {
        let Some(rust) = definition.rust().cloned() else {
            return Err(Error::InvalidArgument("`load_tuned` needs the definition that it passed".into()));
        };
        let info = device.info();
        let has_ranges =
            rust.entry.inputs.iter().any(|input| matches!(input.role, Role::Chunk(_) | Role::Rows(..)));
        let shrinks_groups =
            info.capabilities.dialect == Dialect::Cuda && rust.max_group_size == ITEMS_PER_GROUP;
        let (kernel, usual) = device.load_forms(definition).await?;
        Ok(Self(Arc::new(Launcher {
            kernel,
            usual,
            rows: (0..rust.entry.inputs.len())
                .filter(|&at| shrinks_groups && matches!(rust.entry.inputs[at].role, Role::Rows(..)))
                .collect(),
            sizes: rust.entry.inputs.iter().map(|input| input.ty.size()).collect(),
            items_per_group: 1 << rust.max_group_size.min(info.capabilities.max_group_size).max(1).ilog2(),
            compute_units: info.capabilities.compute_units.max(1) as usize,
            spreads_few_items: info.kind == DeviceKind::Cpu && has_ranges,
            rust,
        })))
    }

    pub fn kernel(&self) -> &LoadedKernel {
        &self.0.kernel
    }

    /// `shape` is empty if the number of items follows from the buffers.
    pub fn launch(&self, queue: &Queue, shape: &[usize], given: &[Given<'_>]) -> Result<Completion> {
        self.0.launch(queue, shape, given)
    }
}

impl Launcher {
    #[inline]
    fn launch(&self, queue: &Queue, shape: &[usize], given: &[Given<'_>]) -> Result<Completion> {
        let count = [self.count(shape, given)?];
        let shape = if shape.is_empty() { &count[..] } else { shape };
        ensure!(
            shape.len() == self.rust.entry.axes,
            "kernel `{}`: write its first parameter as `Item<{}>`, and not through an alias",
            self.rust.name,
            self.rust.entry.axes
        );
        let mut args = SmallVec::<[RawArg; 16]>::new();
        let mut uses = SmallVec::<[_; 16]>::new();
        for ((input, given), &size) in self.rust.entry.inputs.iter().zip(given).zip(&*self.sizes) {
            if let Argument::Buffer(span, access, len) = given.0 {
                uses.push((span, access));
                args.push(span.raw_arg(access));
                if !matches!(input.role, Role::Single | Role::Each) {
                    args.push(word(len));
                }
            } else if size > 0 {
                let bytes = given.bytes(input);
                ensure!(
                    bytes.len() == size,
                    "kernel `{}`: `{}` does not have the size of its type",
                    self.rust.name,
                    input.name
                );
                args.push(RawArg::Value(ValueBytes(SmallVec::from_slice(bytes))));
            }
        }
        for &along in shape {
            args.push(word(along));
        }
        let is_usual = |covering: &[usize]| {
            given.iter().map(Given::len).chain(count).all(|len| len <= MAX_USUAL_LEN)
                && covering.iter().all(|&position| given[position].len() >= count[0])
        };
        let usual = self.usual.as_ref().filter(|(_, covering)| is_usual(covering));
        queue.launch_checked(
            usual.map_or(&self.kernel, |(usual, _)| usual),
            self.grid(shape, count[0], given, usual.is_some())?,
            &uses,
            &mut args,
        )
    }

    /// The number of items or groups, on which the shape and all the divided buffers must agree.
    #[inline]
    fn count(&self, shape: &[usize], given: &[Given<'_>]) -> Result<usize> {
        let RustKernel { name: kernel, entry: Entry { inputs, .. }, .. } = &*self.rust;
        let product = shape.iter().try_fold(1usize, |product, &along| product.checked_mul(along));
        let Some(product) = product else { return Err(self.too_large(shape)) };
        let mut first = (!shape.is_empty()).then_some((product, None));
        for (input, own) in inputs.iter().zip(given) {
            let name = input.name;
            let len = own.len();
            let parts = match input.role {
                Role::Each => len,
                Role::Chunk(chunk_len) => {
                    let chunk_len = match chunk_len {
                        ChunkLen::Fixed(chunk_len) => chunk_len,
                        ChunkLen::Parameter(at) => super::Reader::new(given[at].bytes(&inputs[at])).take(),
                    };
                    ensure!(chunk_len > 0, "kernel `{kernel}`: the chunks of `{name}` have no length");
                    len.div_ceil(chunk_len)
                }
                Role::Rows(at, _) => {
                    ensure!(
                        given[at].len() > 0,
                        "kernel `{kernel}`: `{}` needs one more offset than there are rows",
                        inputs[at].name
                    );
                    given[at].len() - 1
                }
                Role::Single => {
                    ensure!(len == 1, "kernel `{kernel}`: `{name}` must have one element, not {len}");
                    continue;
                }
                Role::Value | Role::Constant(_) | Role::Slice => continue,
            };
            let (expected, source) = *first.get_or_insert((parts, Some(name)));
            if parts != expected {
                let units = if self.rust.entry.lanes.is_some() { "groups" } else { "items" };
                let source = source.map_or(Cow::Owned(format!("the shape {shape:?}")), |source| {
                    format!("`{source}`").into()
                });
                let message = format!(
                    "kernel `{kernel}`: `{name}` is for {parts} {units}, but {source} is for {expected}"
                );
                return Err(Error::InvalidArgument(message));
            }
        }
        Ok(first.map_or(0, |(count, _)| count))
    }

    #[inline]
    fn grid(&self, shape: &[usize], count: usize, given: &[Given<'_>], is_usual: bool) -> Result<Grid> {
        if let Some(lanes) = self.rust.entry.lanes {
            return Ok(Grid::new([count, 1, 1], [lanes, 1, 1]));
        }
        if count == 0 || shape.len() == 1 {
            let is_spread = self.spreads_few_items && count < 16 * self.items_per_group as usize;
            return Ok(Grid::covering(count, if is_spread { 1 } else { self.items_for_rows(count, given) }));
        }
        // A group covers a few rows, whose items can share what they read. CUDA allows 64 items along its third axis.
        let mut groups = [1; 3];
        let mut group_size = [1; 3];
        let mut room = self.items_per_group as usize;
        for (axis, &along) in shape.iter().rev().enumerate() {
            let most = if axis == 1 { room } else { room.min(64) };
            let most =
                if axis == 0 && shape.iter().rev().skip(1).all(|&along| along == 1) { room } else { most };
            let items = along.min(most).next_power_of_two();
            groups[axis] = along.div_ceil(items);
            group_size[axis] = items as u32;
            room /= items;
        }
        if is_usual {
            let spare = groups.iter().product::<usize>() / (MIN_GROUPS_PER_UNIT * self.compute_units);
            let outer = &mut groups[shape.len() - 1];
            *outer = outer.div_ceil(spare.clamp(1, MAX_ITEMS_IN_TURN)).min(MAX_GROUPS_ACROSS);
        } else if shape.len() == 2 {
            groups[2] = groups[1].div_ceil(MAX_GROUPS_ACROSS);
            groups[1] = groups[1].div_ceil(groups[2]);
        }
        if groups[1].max(groups[2]) > MAX_GROUPS_ACROSS {
            return Err(self.too_large(shape));
        }
        Ok(Grid::new(groups, group_size))
    }

    /// The items of a group, in a launch of `count` along one axis.
    #[inline]
    fn items_for_rows(&self, count: usize, given: &[Given<'_>]) -> u32 {
        let bytes: usize = self.rows.iter().map(|&at| given[at].len() * self.sizes[at]).sum();
        if bytes > LONG_ROW_BYTES.saturating_mul(count) { ITEMS_FOR_LONG_ROWS } else { self.items_per_group }
    }

    #[cold]
    fn too_large(&self, shape: &[usize]) -> Error {
        Error::InvalidArgument(format!(
            "kernel `{}`: the shape {shape:?} is too long for a grid: use fewer axes",
            self.rust.name
        ))
    }
}

impl fmt::Debug for Loaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kernel().fmt(f)
    }
}
