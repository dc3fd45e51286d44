//! How host kernels divide their work.

/// Runs both, at once if there are threads for that. Handing work to a pool of one would only cost two switches.
pub(crate) fn join<A: Send, B: Send>(
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    if rayon::current_num_threads() > 1 { rayon::join(first, second) } else { (first(), second()) }
}
