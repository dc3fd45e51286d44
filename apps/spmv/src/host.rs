//! What the hand-written host functions share.

use wakeline_core::host::in_pool;
use wakeline_core::{Element, HostArgs};

/// Takes a kernel's slice, which a launch passes with its length.
pub(crate) fn input<'a, T: Element>(args: &mut HostArgs<'a>) -> &'a [T] {
    (args.read(), args.value::<u64>()).0
}

/// Takes a slice that the kernel writes.
pub(crate) fn output<'a, T: Element>(args: &mut HostArgs<'a>) -> &'a mut [T] {
    (args.write(), args.value::<u64>()).0
}

/// Runs both, at once if there are threads for that. Handing work to a pool of one would only cost two switches.
pub(crate) fn join<A: Send, B: Send>(
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    if rayon::current_num_threads() > 1 {
        in_pool(|| rayon::join(first, second))
    } else {
        (first(), second())
    }
}
