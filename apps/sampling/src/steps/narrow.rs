//! Checks the indices that a caller has on the device.

use futures::FutureExt;
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Output, Result, View};

use super::{Worker, check_len};

/// A bad index becomes `u32::MAX`, and `first_bad` gets the complement of its position.
#[kernel]
pub(crate) fn narrow(
    item: Item,
    limit: u64,
    #[each] wide: &u64,
    #[each] narrowed: &mut u32,
    first_bad: &Atomic<u32>,
) {
    *narrowed = if *wide < limit { *wide as u32 } else { u32::MAX };
    if *wide >= limit {
        first_bad.fetch_max(!(item.index() as u32));
    }
}

impl Worker {
    /// The indices in 32 bits, where one outside `0..limit` is `u32::MAX`, and a future of the first such one's position.
    pub(crate) async fn narrow(
        &self,
        wide: View<'_, i64>,
        limit: u32,
    ) -> Result<(Buffer<u32>, impl Future<Output = Result<Option<usize>>> + use<>)> {
        check_len(wide.len())?;
        // A negative index reads as one above any limit.
        let wide = wide.cast::<u64>()?;
        let mut first_bad = self.table([0])?;
        // SAFETY: the launch fills it.
        let mut narrowed = unsafe { self.output(wide.len()) }?;
        let kernel = self.cached(narrow::load(self.device())).await?;
        kernel.launch(self.queue(), limit.into(), wide, Output::overwrite(&mut narrowed), &mut first_bad)?;
        let first_bad = self.queue().download(&first_bad)?;
        Ok((
            narrowed,
            first_bad.map(|found| found.map(|found| (found[0] != 0).then_some(!found[0] as usize))),
        ))
    }
}
