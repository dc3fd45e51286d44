//! The balanced product on the host: runs of tiles across threads.
//!
//! On one core, `powerlaw:200000` in `f64` took 14 ms, and 25 ms with the generated function.

use wakeline_core::HostArgs;

use super::balanced::{NO_COLUMN, ROW_END, TILE, interleaved};
use super::output::Output;
use crate::Scalar;
use crate::host::{input, output};

/// Enough tiles to outweigh handing them to another thread.
const GRAIN: usize = 128;

pub(super) fn multiply<T: Scalar>(args: &mut HostArgs<'_>) {
    let tiles = (input(args), input::<u32>(args).as_chunks().0, input::<T>(args).as_chunks().0);
    let x = input::<T>(args);
    let carries = output::<T>(args);
    let output = Output::take(args);
    match output.columns {
        1 => multiply_tiles::<T, false>(tiles, x, carries, output),
        _ => multiply_tiles::<T, true>(tiles, x, carries, output),
    }
}

fn multiply_tiles<T: Scalar, const HAS_COLUMNS: bool>(
    (first_rows, columns, values): (&[u32], &[[u32; TILE]], &[[T; TILE]]),
    x: &[T],
    carries: &mut [T],
    output: Output<'_, T>,
) {
    let first_row = |tile: usize| first_rows[tile] as usize;
    let stride = output.columns;
    output.in_parallel(0..first_rows.len(), GRAIN, carries, &first_row, &|tiles, carries, mut output| {
        let mut terms = [T::ZERO; TILE];
        let mut sums = [T::ZERO; TILE];
        for (tile, carries) in tiles.zip(carries.chunks_mut(stride)) {
            let columns = &columns[tile];
            let values = &values[tile];
            for (index, carry) in carries.iter_mut().enumerate() {
                // Two passes, neither with a branch that depends on the rows, so that many loads of x are in flight.
                for ((term, &column), &value) in terms.iter_mut().zip(columns).zip(values) {
                    let column = column & !ROW_END;
                    let at = if HAS_COLUMNS { column as usize * stride + index } else { column as usize };
                    *term = if column == NO_COLUMN { T::ZERO } else { value * x[at] };
                }
                let mut ended = 0;
                let mut sum = T::ZERO;
                for at in (0..TILE).map(interleaved) {
                    let ends = usize::from(columns[at] & ROW_END != 0);
                    sums[ended] = sum + terms[at];
                    sum = [sums[ended], T::ZERO][ends];
                    ended += ends;
                }
                *carry = sum;
                output.store(first_row(tile), index, &sums[..ended]);
            }
        }
    });
}
