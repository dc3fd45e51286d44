//! Combines arrays element by element, on any backend.

mod host;

use std::collections::HashMap;

use bytemuck::{Pod, Zeroable};
pub(crate) use host::{copy_on_host, reduce_on_host, reduce_streaming, stream_on_host};
use wakeline_core::comm::ReduceOp;
use wakeline_core::{
    Arg, Completion, Device, Error, Grid, HostArgs, Kernel, LoadedKernel, Queue, Result, View, ViewMut, args,
};

use crate::number::Kind;

/// Each with its name. Its position is its code, in kernels and between ranks.
pub(crate) const OPERATIONS: &[(ReduceOp, &str)] = &[
    (ReduceOp::Sum, "sum"),
    (ReduceOp::Product, "product"),
    (ReduceOp::Min, "min"),
    (ReduceOp::Max, "max"),
    (ReduceOp::Average, "average"),
];

pub(crate) fn code_of(op: ReduceOp) -> Result<u32> {
    let code = OPERATIONS.iter().position(|&(known, _)| known == op);
    code.map(|code| code as u32)
        .ok_or_else(|| Error::Unsupported(format!("collectives cannot reduce by {op:?}")))
}

/// The arithmetic of one collective.
///
/// An algorithm that sees all of an element's terms at once does it in one [`whole`](Self::whole) pass. Others must not round
/// in between, so they [`widen`](Self::widen) the terms, combine them as a [`partial`](Self::partial) reduction, and
/// [`finish`](Self::finish).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reduction {
    pub(crate) kind: Kind,
    pub(crate) op: ReduceOp,
    /// What an average is divided by.
    pub(crate) ranks: usize,
}

/// What one launch does.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Pass {
    from: u32,
    to: u32,
    op: u32,
    divisor: u32,
}

impl Pass {
    fn kinds(self) -> [Kind; 2] {
        [self.from, self.to].map(|code| Kind::ALL[code as usize])
    }
}

impl Reduction {
    pub(crate) fn partial(self) -> Self {
        let is_average = self.op == ReduceOp::Average;
        Self {
            kind: if is_average || self.kind.is_float() { self.kind.widest() } else { self.kind },
            op: if is_average { ReduceOp::Sum } else { self.op },
            ranks: self.ranks,
        }
    }

    pub(crate) fn whole(self) -> Result<Pass> {
        let divisor = if self.op == ReduceOp::Average { self.ranks as u32 } else { 1 };
        Ok(Pass { from: self.kind as u32, to: self.kind as u32, op: code_of(self.op)?, divisor })
    }

    pub(crate) fn widen(self) -> Result<Pass> {
        Ok(Pass { from: self.kind as u32, ..self.partial().whole()? })
    }

    pub(crate) fn finish(self) -> Result<Pass> {
        Ok(Pass { from: self.partial().kind as u32, ..self.whole()? })
    }

    /// The size of what takes `bytes` before it is widened.
    pub(crate) fn widened(self, bytes: usize) -> usize {
        bytes / self.kind.size() * self.partial().kind.size()
    }
}

/// A kernel whose source follows `numbers.cl`, and accumulates in `total`.
pub(crate) fn with_numbers(name: &str, source: &str, host: wakeline_core::HostFn, total: Kind) -> Kernel {
    let source = [include_str!("../kernels/numbers.cl"), source].concat();
    let unsigned = format!("u{}", 8 * total.size());
    let kernel = Kernel::new(name, source, host)
        .define("total_t", total.name())
        .define("wrapping_t", if total.is_float() { total.name() } else { &unsigned })
        .define("TOTAL_KIND", total as u32);
    let kinds = Kind::ALL.iter().map(|&kind| (format!("KIND_{}", kind.name()), kind as usize));
    let operations = OPERATIONS.iter().enumerate().map(|(code, (_, name))| (format!("OP_{name}"), code));
    kinds.chain(operations).fold(kernel, |kernel, (name, code)| kernel.define(&name.to_uppercase(), code))
}

pub(crate) fn kernel(total: Kind) -> Kernel {
    with_numbers("combine_terms", include_str!("../kernels/combine.cl"), on_host, total)
}

fn on_host(args: &mut HostArgs<'_>) {
    let (result, terms, len, count) =
        (args.write::<u8>(), args.read::<u8>(), args.value::<u64>(), args.value::<u32>());
    let sources: Vec<_> =
        terms.chunks(terms.len() / count as usize).map(|term| term.as_ptr().expose_provenance()).collect();
    // SAFETY: `Combiner::run` has checked that each term, and the result, has `len` elements.
    unsafe {
        reduce_on_host(args.value(), &sources, &[result.as_mut_ptr().expose_provenance()], len as usize)
    };
}

/// A queue for the work of algorithms that go by messages, with their one kernel.
pub(crate) struct Combiner {
    pub(crate) queue: Queue,
    /// By the type that they accumulate in.
    kernels: HashMap<Kind, LoadedKernel>,
}

impl Combiner {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        Ok(Self { queue: device.queue()?.named("reductions"), kernels: HashMap::new() })
    }

    /// Makes [`run`](Self::run) ready for all passes of a reduction.
    pub(crate) async fn load(&mut self, reduction: Reduction) -> Result<()> {
        let total = reduction.kind.widest();
        if !self.kernels.contains_key(&total) {
            self.kernels.insert(total, self.queue.device().load(&kernel(total)).await?);
        }
        Ok(())
    }

    /// Combines the arrays that lie end to end in `terms`, in that order. The result is not empty.
    pub(crate) fn run(&self, pass: Pass, terms: View<'_, u8>, result: ViewMut<'_, u8>) -> Result<Completion> {
        let [from, to] = pass.kinds();
        let len = result.len() / to.size();
        let count = terms.len() / (len * from.size());
        assert!(count > 0 && [terms.len(), result.len()] == [count * len * from.size(), len * to.size()]);
        let grid = Grid::covering(len, self.queue.device().info().capabilities.max_group_size.min(256));
        let args = args![Arg::overwrite(result), terms, len as u64, count as u32, Arg::value(pass)];
        // SAFETY: the arguments match the source, and the lengths were just checked. Every range that an algorithm takes
        // starts at a whole element.
        unsafe { self.queue.launch(&self.kernels[&from.widest()], grid, args) }
    }
}
