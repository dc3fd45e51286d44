//! NVTX ranges around the calls that queue work, so that NVIDIA's profilers show it under our names.

use std::fmt::Display;
use std::sync::LazyLock;

/// Ends its range when dropped, on the thread that began it.
pub(crate) struct Range(());

/// A profiler puts itself into a process through this variable. Without one, a range costs one test.
pub(crate) fn range<N: Display>(name: impl FnOnce() -> N) -> Option<Range> {
    static IS_ATTACHED: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("NVTX_INJECTION64_PATH").is_some());
    IS_ATTACHED.then(|| {
        nvtx::range_push!("{}", name().to_string().replace('\0', " "));
        Range(())
    })
}

impl Drop for Range {
    fn drop(&mut self) {
        nvtx::range_pop!();
    }
}
