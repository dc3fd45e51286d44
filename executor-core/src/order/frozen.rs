//! Memory that no work may write, because other work relies on its contents.

use std::sync::Arc;

use super::{OwnedSpan, Runtime, Span, Use};
use crate::Result;
use crate::backend::Access;
use crate::error::ensure;

/// An allocation's address in the heap, and a range of its bytes.
type Extent = (usize, usize, usize);

fn extent(span: Span<'_>) -> Extent {
    (Arc::as_ptr(span.allocation()).addr(), span.offset, span.offset + span.bytes)
}

#[derive(Default)]
pub(super) struct FrozenRanges(Vec<Extent>);

impl FrozenRanges {
    /// Fails if one of `uses` writes frozen memory.
    #[inline]
    pub(super) fn check(&self, uses: &[Use<'_>]) -> Result<()> {
        for &(frozen, frozen_start, frozen_end) in &self.0 {
            for (span, _) in uses.iter().filter(|(_, access)| *access != Access::Read) {
                let (allocation, start, end) = extent(*span);
                ensure!(
                    allocation != frozen || end.min(frozen_end) <= start.max(frozen_start),
                    "this buffer is frozen, by a guard or a recording that relies on its contents, and cannot be written"
                );
            }
        }
        Ok(())
    }
}

impl Runtime {
    /// For a call that submits several pieces of work, and must be refused before the first.
    pub(crate) fn check_not_frozen(&self, uses: &[Use<'_>]) -> Result<()> {
        self.order.lock().frozen.check(uses)
    }
}

/// While it lives, work that would write its span is refused.
pub(crate) struct FrozenSpan(OwnedSpan);

impl FrozenSpan {
    pub(crate) fn new(span: Span<'_>) -> Self {
        span.allocation().runtime.order.lock().frozen.0.push(extent(span));
        Self(span.owned())
    }
}

impl Drop for FrozenSpan {
    fn drop(&mut self) {
        let span = self.0.span();
        let ranges = &mut span.allocation().runtime.order.lock().frozen.0;
        let position = ranges.iter().position(|range| *range == extent(span));
        ranges.swap_remove(position.expect("it was added when this was made"));
    }
}
