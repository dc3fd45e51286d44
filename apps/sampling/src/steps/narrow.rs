//! Checks the indices that a caller has on the device.

use futures::FutureExt;
use wakeline_core::{Arg, Buffer, HostArgs, Result, View, args};

use super::{Step, Worker};

pub(super) const NARROW: Step = Step("narrow", include_str!("kernels/narrow.cl"), narrow);

impl Worker {
    /// The indices in 32 bits, where one outside `0..limit` is `u32::MAX`, and a future of the first such one's position.
    pub(crate) async fn narrow(
        &self,
        wide: View<'_, i64>,
        limit: u32,
    ) -> Result<(Buffer<u32>, impl Future<Output = Result<Option<usize>>> + use<>)> {
        // A negative index reads as one above any limit.
        let wide = wide.cast::<u64>()?;
        let mut first_bad = self.table([0])?;
        // SAFETY: the arguments match `narrow.cl`, which fills the output.
        let narrowed = unsafe {
            let mut narrowed = self.output(wide.len())?;
            self.each(
                &NARROW,
                wide.len(),
                args![wide, Arg::overwrite(&mut narrowed), &mut first_bad, u64::from(limit)],
            )
            .await?;
            narrowed
        };
        let first_bad = self.queue().download(&first_bad)?;
        Ok((
            narrowed,
            first_bad.map(|found| found.map(|found| (found[0] != 0).then_some(!found[0] as usize))),
        ))
    }
}

fn narrow(args: &mut HostArgs<'_>) {
    let (wide, narrowed, first_bad, limit) =
        (args.read::<u64>(), args.write::<u32>(), args.write::<u32>(), args.value::<u64>());
    narrowed
        .iter_mut()
        .zip(wide)
        .for_each(|(to, &index)| *to = if index < limit { index as u32 } else { u32::MAX });
    first_bad[0] = wide.iter().position(|&index| index >= limit).map_or(0, |position| !(position as u32));
}
