//! Prefix sums.

use wakeline_core::{Arg, Buffer, HostArgs, Result, args};

use super::{GROUP, Step, Worker};

/// The elements of one work-item.
pub(super) const STEPS: usize = 15;
const TILE: usize = GROUP * STEPS;

pub(super) const SUM: Step = Step("sum_tiles", include_str!("kernels/scan.cl"), sum_tiles);
pub(super) const SCAN: Step = Step("scan_tiles", include_str!("kernels/scan.cl"), scan_tiles);

impl Worker {
    /// Replaces each value by the sum of those before it, or by `u32::MAX` if that is less.
    pub(crate) async fn scan(&self, values: &mut Buffer<u32>) -> Result<()> {
        let (n, tiles) = (values.len(), values.len().div_ceil(TILE));
        // SAFETY: if there are several tiles, `sum_tiles` fills it. If not, it is not read.
        let mut starts = unsafe { self.output::<u32>(tiles) }?;
        if tiles > 1 {
            // SAFETY: the arguments match `scan.cl`, and there is a group and a total for each tile.
            unsafe { self.launch(&SUM, tiles * GROUP, n, args![&*values, Arg::overwrite(&mut starts)]) }
                .await?;
            Box::pin(self.scan(&mut starts)).await?;
        }
        // SAFETY: the same.
        unsafe { self.launch(&SCAN, tiles * GROUP, n, args![values, &starts]) }.await
    }
}

fn sum_tiles(args: &mut HostArgs<'_>) {
    for (tile, total) in args.read::<u32>().chunks(TILE).zip(args.write::<u32>()) {
        *total = tile.iter().map(|&value| u64::from(value)).sum::<u64>().min(u32::MAX.into()) as u32;
    }
}

fn scan_tiles(args: &mut HostArgs<'_>) {
    let (values, starts) = (args.write::<u32>(), args.read::<u32>());
    for (tile, &start) in values.chunks_mut(TILE).zip([0].iter().chain(&starts[1..])) {
        tile.iter_mut().fold(start, |sum, value| sum.saturating_add(std::mem::replace(value, sum)));
    }
}
