//! The kernels that do the communication of a joint recording. They take tables of addresses, which a Rust kernel cannot, and so are in C.

use std::any::type_name;
use std::collections::HashMap;
use std::{fmt, ptr};

use bytemuck::{Pod, Zeroable};

use super::apart::flag_kernel;
use crate::backend::KernelHandle;
use crate::comm::reduce::combine;
use crate::comm::{ReduceOp, Reducible};
use crate::order::{Operation, Span};
use crate::{Arg, Device, Element, Grid, HostArgs, Kernel, Result};

const SOURCE: &str = include_str!("kernels.cu");

/// The most ranks that can plan a recording, and the most copies in one launch. A kernel's parameters take at most 4 KiB.
pub(super) const MAX_RANKS: usize = 64;
pub(super) const COPIES: usize = 32;
const GROUP: usize = 256;
/// A launch has at most this many groups for each compute unit, and they loop.
const GROUPS_PER_UNIT: usize = 8;

const OPERATIONS: [(ReduceOp, &str); 5] = [
    (ReduceOp::Sum, "OP_SUM"),
    (ReduceOp::Product, "OP_PRODUCT"),
    (ReduceOp::Min, "OP_MIN"),
    (ReduceOp::Max, "OP_MAX"),
    (ReduceOp::Average, "OP_AVERAGE"),
];

/// An allreduce that combines the ranks' values in order of rank, as [`Communicator::allreduce`](crate::comm::Communicator::allreduce) does. A
/// [`Joint`](crate::comm::Joint) names one to say that a [joint recording](super::JointRecorder) may do its call.
#[derive(Clone, Copy)]
pub struct Allreduce {
    op: ReduceOp,
    type_name: &'static str,
    element_bytes: usize,
    kernel: fn() -> Kernel,
}

impl Allreduce {
    /// One of elements of `T`.
    pub fn of<T: Reducible>(op: ReduceOp) -> Self {
        Self { op, type_name: type_name::<T>(), element_bytes: size_of::<T>(), kernel: allreduce_kernel::<T> }
    }

    /// Whether `span` is a whole number of aligned elements.
    pub(in crate::comm) fn suits(&self, span: Span<'_>) -> bool {
        (span.offset | span.bytes).is_multiple_of(self.element_bytes)
    }
}

/// Makes the launches of a graph on one device, and loads each kernel when it is first needed.
pub(super) struct Kernels<'a> {
    device: &'a Device,
    /// By the name of the kernel, or of the type that it reduces.
    loaded: HashMap<&'static str, KernelHandle>,
}

impl<'a> Kernels<'a> {
    pub(super) fn new(device: &'a Device) -> Self {
        Self { device, loaded: HashMap::new() }
    }

    /// The launch of a kernel whose one argument is `table`.
    pub(super) async fn launch(
        &mut self,
        name: &'static str,
        kernel: fn() -> Kernel,
        grid: Grid,
        table: impl Element,
    ) -> Result<Operation<'static>> {
        if !self.loaded.contains_key(name) {
            self.loaded.insert(name, self.device.load(&kernel()).await?.handle_on(self.device.runtime())?);
        }
        Ok(Operation::Launch(self.loaded[name], grid, vec![Arg::value(table).to_raw()].into(), None))
    }

    /// A grid with `rows` of groups, each of which loops over `items`.
    fn grid(&self, items: usize, rows: usize) -> Grid {
        let max_groups =
            (GROUPS_PER_UNIT * self.device.info().capabilities.compute_units as usize).div_ceil(rows);
        Grid::new([items.div_ceil(GROUP).clamp(1, max_groups.max(1)), rows, 1], [GROUP as u32, 1, 1])
    }

    /// Combines the arrays of `bytes` at the `inputs` into each of the `outputs`, which may be among them.
    pub(super) async fn allreduce(
        &mut self,
        form: Allreduce,
        inputs: &[usize],
        outputs: &[usize],
        bytes: usize,
    ) -> Result<Operation<'static>> {
        let len = bytes / form.element_bytes;
        let operands = Operands {
            inputs: table_of(inputs),
            outputs: table_of(outputs),
            len: len as u64,
            input_count: inputs.len() as u16,
            output_count: outputs.len() as u16,
            op: OPERATIONS.iter().position(|(op, _)| *op == form.op).expect("all are listed") as u32,
        };
        self.launch(form.type_name, form.kernel, self.grid(len, 1), operands).await
    }

    /// Makes from 1 to [`COPIES`] copies.
    pub(super) async fn copies(&mut self, copies: &[MessageCopy]) -> Result<Operation<'static>> {
        let mut table = [MessageCopy::zeroed(); COPIES];
        table[..copies.len()].copy_from_slice(copies);
        let words = copies.iter().map(|copy| copy.bytes / u64::from(copy.word_bytes)).fold(0, u64::max);
        self.launch("copies", copy_kernel, self.grid(words as usize, copies.len()), table).await
    }
}

/// Loads the kernels that a solver's recording needs, so that its first iteration does not wait for them.
pub(super) async fn preload(device: &Device, needs_flags: bool) -> Result<()> {
    for kernel in [copy_kernel(), allreduce_kernel::<f64>()].into_iter().chain(needs_flags.then(flag_kernel))
    {
        device.load(&kernel).await?;
    }
    Ok(())
}

/// An address for each rank, and then zeros.
pub(super) fn table_of(addresses: &[usize]) -> [u64; MAX_RANKS] {
    std::array::from_fn(|rank| addresses.get(rank).map_or(0, |&address| address as u64))
}

impl PartialEq for Allreduce {
    fn eq(&self, other: &Self) -> bool {
        (self.op, self.type_name) == (other.op, other.type_name)
    }
}

impl fmt::Debug for Allreduce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "allreduce ({:?} of {})", self.op, self.type_name)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Operands {
    inputs: [u64; MAX_RANKS],
    outputs: [u64; MAX_RANKS],
    len: u64,
    input_count: u16,
    output_count: u16,
    op: u32,
}

fn allreduce_kernel<T: Reducible>() -> Kernel {
    let wide = type_name::<T::Wide>();
    let kernel = Kernel::new("allreduce_ranks", SOURCE, allreduce_on_host::<T>)
        .define("number_t", type_name::<T>())
        .define("wide_t", wide)
        .define("wrapping_t", wide.replace('i', "u"))
        .define("MAX_RANKS", MAX_RANKS);
    OPERATIONS.iter().enumerate().fold(kernel, |kernel, (code, (_, name))| kernel.define(name, code))
}

fn allreduce_on_host<T: Reducible>(args: &mut HostArgs<'_>) {
    let Operands { inputs, outputs, len, input_count, output_count, op } = args.value();
    let len = len as usize;
    let mut terms = Vec::<T>::new();
    for &input in &inputs[..input_count as usize] {
        // SAFETY: the plan gives the addresses of buffers of this length, which are this launch's while it runs.
        terms.extend_from_slice(unsafe {
            std::slice::from_raw_parts(ptr::with_exposed_provenance(input as usize), len)
        });
    }
    let (totals, others) = terms.split_at_mut(len);
    combine(OPERATIONS[op as usize].0, totals, others);
    for &output in &outputs[..output_count as usize] {
        // SAFETY: as above.
        unsafe {
            ptr::copy_nonoverlapping(totals.as_ptr(), ptr::with_exposed_provenance_mut(output as usize), len)
        };
    }
}

/// One message, from one rank's buffer to another's.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct MessageCopy {
    from: u64,
    to: u64,
    rows: u64,
    bytes: u64,
    row_bytes: u32,
    word_bytes: u32,
}

impl MessageCopy {
    /// With `rows`, which is the address of some `u32` and a length in bytes, it gathers those rows of `from`.
    pub(super) fn new(from: usize, to: usize, bytes: usize, rows: Option<(usize, u32)>) -> Self {
        let (rows, row_bytes) = rows.unwrap_or_default();
        let word_bytes = match (from | to | bytes | row_bytes as usize).trailing_zeros() {
            0 | 1 => 1,
            power => 1 << power.min(4),
        };
        Self {
            from: from as u64,
            to: to as u64,
            rows: rows as u64,
            bytes: bytes as u64,
            row_bytes,
            word_bytes,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes as usize
    }
}

fn copy_kernel() -> Kernel {
    Kernel::new("copy_messages", SOURCE, copy_on_host).define("COPIES", COPIES)
}

fn copy_on_host(args: &mut HostArgs<'_>) {
    for MessageCopy { from, to, rows, bytes, row_bytes, .. } in args.value::<[MessageCopy; COPIES]>() {
        let from = ptr::with_exposed_provenance::<u8>(from as usize);
        let to = ptr::with_exposed_provenance_mut::<u8>(to as usize);
        let rows = ptr::with_exposed_provenance::<u32>(rows as usize);
        let row_bytes = if rows.is_null() { bytes as usize } else { row_bytes as usize };
        for row in 0..(bytes as usize).checked_div(row_bytes).unwrap_or(0) {
            // SAFETY: the plan gives the addresses of ranges that are this launch's while it runs, and of rows that lie in `from`.
            unsafe {
                let source = if rows.is_null() { 0 } else { rows.add(row).read() as usize };
                ptr::copy_nonoverlapping(from.add(source * row_bytes), to.add(row * row_bytes), row_bytes);
            }
        }
    }
}

/// The kernels that a joint recording may launch for messages and for an allreduce of `T`, so that a test can compile them with no card.
#[doc(hidden)]
pub fn joint_kernels<T: Reducible>() -> [Kernel; 3] {
    [copy_kernel(), flag_kernel(), allreduce_kernel::<T>()]
}
