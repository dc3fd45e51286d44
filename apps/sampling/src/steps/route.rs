//! Groups items by the range that their index is in, such as by the rank that owns it.

use wakeline_core::{Arg, Buffer, Element, HostArgs, Result, View, args};

use super::{Step, Worker, bounds_of};
use crate::questions::run_of;

pub(super) const FILL: Step = Step("fill_bins", include_str!("kernels/route.cl"), fill_bins);
pub(super) const JOIN: Step = Step("join_bins", include_str!("kernels/route.cl"), join_bins);

/// A permutation that puts the items in order of bin. Within a bin the order may differ from run to run.
pub(crate) struct Route {
    /// The items in each bin.
    pub(crate) counts: Vec<usize>,
    /// Where each item goes.
    pub(crate) places: Buffer<u32>,
    /// For each place: its item, and that one's index from the start of its range.
    pub(crate) order: Buffer<u32>,
    pub(crate) locals: Buffer<u32>,
}

impl Worker {
    /// An item's index is its first word. `bounds` rise from 0, and the last bin also takes what is beyond them.
    pub(crate) async fn route<T: Element>(&self, items: View<'_, T>, bounds: &[usize]) -> Result<Route> {
        const { assert!(size_of::<T>().is_multiple_of(4) && align_of::<T>() >= 4) };
        let (n, stride, bins) = (items.len(), size_of::<T>() as u32 / 4, bounds.len() - 1);
        let (bounds, mut counts) = (self.table(bounds.iter().copied())?, self.table(vec![0; bins])?);
        // SAFETY: the arguments match `route.cl`. `fill_bins` gives each item a place of its own in its bin, so with the bins' starts
        // the places are a permutation, and `join_bins` fills the other two.
        unsafe {
            let (mut places, mut order, mut locals) = (self.output(n)?, self.output(n)?, self.output(n)?);
            self.each(
                &FILL,
                n,
                args![items, &bounds, &mut counts, Arg::overwrite(&mut places), stride, bins as u32],
            )
            .await?;
            let counts: Vec<_> =
                self.queue().download(&counts)?.await?.iter().map(|&count| count as usize).collect();
            let starts = self.table(bounds_of(counts.clone()))?;
            let args = args![
                items,
                &bounds,
                &starts,
                &mut places,
                Arg::overwrite(&mut order),
                Arg::overwrite(&mut locals),
                stride,
                bins as u32
            ];
            self.each(&JOIN, n, args).await?;
            Ok(Route { counts, places, order, locals })
        }
    }
}

fn fill_bins(args: &mut HostArgs<'_>) {
    let (keys, bounds, counts, places) =
        (args.read::<u32>(), args.read(), args.write::<u32>(), args.write::<u32>());
    for (place, &key) in places.iter_mut().zip(keys.iter().step_by(args.value::<u32>() as usize)) {
        let bin = run_of(&bounds[..counts.len()], key);
        (*place, counts[bin]) = (counts[bin], counts[bin] + 1);
    }
}

fn join_bins(args: &mut HostArgs<'_>) {
    let (keys, bounds, starts) = (args.read::<u32>(), args.read(), args.read::<u32>());
    let (places, order, locals) = (args.write::<u32>(), args.write(), args.write());
    for ((item, place), &key) in (0u32..).zip(places).zip(keys.iter().step_by(args.value::<u32>() as usize)) {
        let bin = run_of(&bounds[..bounds.len() - 1], key);
        *place += starts[bin];
        (order[*place as usize], locals[*place as usize]) = (item, key - bounds[bin]);
    }
}
