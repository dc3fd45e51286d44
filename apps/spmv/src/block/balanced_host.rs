//! The balanced product on the host: runs of tiles across threads.

use wakeline_core::HostArgs;

use super::balanced::{Crossing, NO_COLUMN, ROW_END, TILE, interleaved};
use super::output::Output;
use crate::Scalar;

/// Enough tiles to outweigh handing them to another thread.
const GRAIN: usize = 128;

pub(super) fn multiply<T: Scalar>(args: &mut HostArgs<'_>) {
    let (first_rows, columns, values) =
        (args.read::<u32>(), args.read::<[u32; TILE]>(), args.read::<[T; TILE]>());
    let (x, carries) = (args.read::<T>(), args.write::<T>());
    let first_row = |tile: usize| first_rows[tile] as usize;
    Output::take(args).in_parallel(
        0..first_rows.len(),
        GRAIN,
        carries,
        &first_row,
        &|tiles, carries, mut output| {
            let (mut terms, mut sums) = ([T::ZERO; TILE], [T::ZERO; TILE]);
            for (tile, carry) in tiles.zip(carries) {
                let (columns, values) = (&columns[tile], &values[tile]);
                // Two passes, neither with a branch that depends on the rows, so that many loads of x are in flight.
                for ((term, &column), &value) in terms.iter_mut().zip(columns).zip(values) {
                    let column = column & !ROW_END;
                    *term = if column == NO_COLUMN { T::ZERO } else { value * x[column as usize] };
                }
                let (mut ended, mut sum) = (0, T::ZERO);
                for at in (0..TILE).map(interleaved) {
                    let ends = usize::from(columns[at] & ROW_END != 0);
                    sums[ended] = sum + terms[at];
                    sum = [sums[ended], T::ZERO][ends];
                    ended += ends;
                }
                *carry = sum;
                output.store(first_row(tile), &sums[..ended]);
            }
        },
    );
}

pub(super) fn add_carries<T: Scalar>(args: &mut HostArgs<'_>) {
    let (crossings, carries, y) = (args.read::<Crossing>(), args.read::<T>(), args.write::<T>());
    let alpha = args.value::<T>();
    for crossing in crossings {
        let carries = &carries[crossing.first_tile as usize..][..crossing.tiles as usize];
        y[crossing.target as usize] += alpha * carries.iter().fold(T::ZERO, |sum, &carry| sum + carry);
    }
}
