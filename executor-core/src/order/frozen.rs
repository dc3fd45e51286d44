//! Memory that no work may write, because work that can be repeated relies on its contents.

use std::sync::Arc;

use super::{OwnedSpan, Span, Use};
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
                    "a recording relies on the contents of this buffer, so it cannot be written until that is dropped"
                );
            }
        }
        Ok(())
    }
}

/// While it lives, work that would write its span is refused.
pub(crate) struct Frozen(OwnedSpan);

impl Frozen {
    pub(crate) fn new(span: Span<'_>) -> Self {
        span.allocation().runtime.order.lock().frozen.0.push(extent(span));
        Self(span.owned())
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let span = self.0.span();
        let ranges = &mut span.allocation().runtime.order.lock().frozen.0;
        let position = ranges.iter().position(|range| *range == extent(span));
        ranges.swap_remove(position.expect("it was added when this was made"));
    }
}
