//! The kernel of the algorithms that go by messages, and their queue for it.

use std::collections::HashMap;

use wakeline_core::lang::*;
use wakeline_core::{Completion, Device, HostArgs, Kernel, Output, Queue, Result, View, ViewMut};

use super::{MAX, MIN, PRODUCT, Pass, Reduction, reduce_on_host};
use crate::number::NumberType;

/// Combines `count` arrays, which lie end to end in `terms`, in the type `Total`. Its callers wait for messages and not for it,
/// so the operation is an argument.
///
/// # Safety
///
/// `count` is not zero, and `terms` is that many times as long as `result`.
#[kernel(no_host)]
unsafe fn combine_terms<Term: Number, Total: Number, Out: Number>(
    item: Item,
    #[each] result: &mut Out,
    terms: &[Term],
    count: u32,
    pass: Pass,
) {
    // SAFETY: there is a first array.
    let mut total: Total = unsafe { *terms.get_unchecked(item.index()) }.cast();
    for array in 1..count {
        let at = array as usize * item.count() + item.index();
        // SAFETY: each of the arrays has an element for every item.
        let term: Total = unsafe { *terms.get_unchecked(at) }.cast();
        // Of equal values the earlier stays, and a NaN always does.
        let is_nan = term != term;
        total = match pass.op {
            MIN => {
                if term < total || is_nan {
                    term
                } else {
                    total
                }
            }
            MAX => {
                if term > total || is_nan {
                    term
                } else {
                    total
                }
            }
            PRODUCT => total * term,
            _ => total + term,
        };
    }
    let divisor: Total = pass.divisor.cast();
    // The second test spares the kernel a check of its own.
    if divisor != Total::ONE && divisor != Total::ZERO {
        total /= divisor;
    }
    *result = total.cast();
}

/// The host's [`combine_terms`]. With the kernel's own body, a chunked sum of 16 MiB of `f32` on 2 ranks took over 10 times as long.
fn on_host(args: &mut HostArgs<'_>) {
    let result = args.write::<u8>();
    let terms = args.read::<u8>();
    let _len = args.value::<u64>();
    let count = args.value::<u32>();
    let pass = args.value();
    let len = args.value::<u64>();
    let sources: Vec<_> =
        terms.chunks(terms.len() / count as usize).map(|term| term.as_ptr().expose_provenance()).collect();
    // SAFETY: each term, and the result, has `len` elements of the pass's types.
    unsafe { reduce_on_host(pass, &sources, &[result.as_mut_ptr().expose_provenance()], len as usize) };
}

/// The form that takes all terms of type `T` at once.
pub(crate) fn kernel<T: crate::Number>() -> Kernel {
    combine_terms::<T, T::Widest, T>::definition().expect("our kernels are valid")
}

/// Launches one form of the kernel on bytes.
type Launcher = Box<dyn Fn(&Queue, Pass, View<'_, u8>, ViewMut<'_, u8>) -> Result<Completion> + Send + Sync>;

async fn load_form<Term: Number, Total: Number, Out: Number>(device: &Device) -> Result<Launcher> {
    // SAFETY: the host function takes the kernel's arguments, and `Combiner::run` chooses the form by the types of the pass.
    let kernel =
        unsafe { combine_terms::<Term, Total, Out>::load_tuned(device, |kernel| kernel.host(on_host)) }
            .await?;
    Ok(Box::new(move |queue, pass, terms, result| {
        let terms = terms.cast::<Term>()?;
        let result = result.cast::<Out>()?;
        let count = terms.len() / result.len();
        assert!(count > 0 && terms.len() == count * result.len());
        // SAFETY: the lengths were just checked.
        unsafe { kernel.launch(queue, Output::overwrite(result), terms, count as u32, pass) }
    }))
}

/// The form for a pass that keeps the type `T`, widens it, or narrows to it.
async fn load_pass<T: crate::Number>(device: &Device, [from, to]: [NumberType; 2]) -> Result<Launcher> {
    if from == to {
        load_form::<T, T::Widest, T>(device).await
    } else if from == T::KIND {
        load_form::<T, T::Widest, T::Widest>(device).await
    } else {
        load_form::<T::Widest, T::Widest, T>(device).await
    }
}

/// A queue, with the forms of the kernel that have been loaded for it.
pub(crate) struct Combiner {
    pub(crate) queue: Queue,
    /// By the types of their terms and of their result.
    launchers: HashMap<[NumberType; 2], Launcher>,
}

impl Combiner {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        Ok(Self { queue: device.queue()?.named("reductions"), launchers: HashMap::new() })
    }

    /// Makes [`run`](Self::run) ready for all passes of a reduction.
    pub(crate) async fn load(&mut self, reduction: Reduction) -> Result<()> {
        let device = self.queue.device();
        for pass in
            [reduction.whole()?, reduction.widen()?, reduction.partial().whole()?, reduction.finish()?]
        {
            let kinds = pass.kinds();
            if self.launchers.contains_key(&kinds) {
                continue;
            }
            let launcher = match pass.narrowest() {
                NumberType::F16 => load_pass::<f16>(device, kinds).await,
                NumberType::Bf16 => load_pass::<bf16>(device, kinds).await,
                NumberType::F32 => load_pass::<f32>(device, kinds).await,
                NumberType::F64 => load_pass::<f64>(device, kinds).await,
                NumberType::I8 => load_pass::<i8>(device, kinds).await,
                NumberType::U8 => load_pass::<u8>(device, kinds).await,
                NumberType::I32 => load_pass::<i32>(device, kinds).await,
                NumberType::U32 => load_pass::<u32>(device, kinds).await,
                NumberType::I64 => load_pass::<i64>(device, kinds).await,
                NumberType::U64 => load_pass::<u64>(device, kinds).await,
            };
            self.launchers.insert(kinds, launcher?);
        }
        Ok(())
    }

    /// Combines the arrays that lie end to end in `terms`, in that order. The result is not empty.
    pub(crate) fn run(&self, pass: Pass, terms: View<'_, u8>, result: ViewMut<'_, u8>) -> Result<Completion> {
        self.launchers[&pass.kinds()](&self.queue, pass, terms, result)
    }
}
