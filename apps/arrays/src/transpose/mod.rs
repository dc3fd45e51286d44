//! Transposes: an all-to-all into slabs, and then a swap of axes on each shard.

use rayon::prelude::*;
use wakeline_core::{Arg, Grid, HostArgs, Kernel, Result, args};

use crate::Array;
use crate::array::Layout;
use crate::devices::Shard;
use crate::storage::{Data, MOST_SLOT_BYTES, Reader, Tile, Writer, runs, slot_bytes};

const SIDE: usize = 16;
const READ_SLOTS: usize = 2;
/// It keeps a launch's groups within any device's limit, however narrow the matrix.
const MOST_ELEMENTS: usize = 1 << 30;

pub(crate) fn kernel(size: usize) -> Kernel {
    let hosts = [on_host::<1>, on_host::<2>, on_host::<4>, on_host::<8>, on_host::<16>];
    // A complex number is aligned only as its parts are.
    let word = if size >= 8 { size / 2 } else { size };
    Kernel::new("swap_axes", include_str!("kernels/swap.cl"), hosts[size.ilog2() as usize])
        .define("SIDE", SIDE)
        .define("WORD", format!("u{}", 8 * word))
        .define("PARTS", size / word)
}

fn on_host<const SIZE: usize>(args: &mut HostArgs<'_>) {
    let (from, to) = (args.read::<[u8; SIZE]>(), args.write::<[u8; SIZE]>());
    let [rows, columns] = [(); 2].map(|()| args.value::<u64>() as usize);
    for (from, to) in from.chunks(rows * columns).zip(to.chunks_mut(rows * columns)) {
        turn(from, to, [rows, columns], &|_| ());
    }
}

/// Transposes a matrix on the host, and hands each band of rows of the result to `then` while it is in the cache.
pub(crate) fn turn<T: Copy + Send + Sync>(
    from: &[T],
    to: &mut [T],
    [rows, columns]: [usize; 2],
    then: &(dyn Fn(&mut [T]) + Sync),
) {
    to.par_chunks_mut(SIDE * rows).enumerate().with_min_len(1024 / rows + 1).for_each(|(band, to)| {
        for (row, from) in from.chunks(columns).enumerate() {
            to[row..].iter_mut().step_by(rows).zip(&from[band * SIDE..]).for_each(|(to, from)| *to = *from);
        }
        then(to);
    });
}

pub(crate) async fn transpose(array: &Array) -> Result<Array> {
    let (devices, size, rows) = (array.devices(), array.dtype().size(), array.shape()[0]);
    let shape = [array.shape()[1], rows];
    let (layout, slabs) = match &array.0.layout {
        Layout::Copied => (Layout::Copied, array.0.parts.clone()),
        Layout::Rows(_) => {
            let layout = devices.layout(&shape);
            let slabs = array.slabs(&|shard| layout.rows(shard, shape[0])).await?;
            (layout, slabs)
        }
    };
    let parts = devices.on_each(|own| {
        swap(
            &devices.own()[own],
            &slabs[own],
            [1, rows, layout.rows(devices.first() + own, shape[0]).len()],
            size,
        )
    });
    let parts = parts.await?;
    Ok(Array::new(devices, &shape, array.dtype(), layout, parts))
}

/// Transposes each of a stack of matrices of elements of `size` bytes.
pub(crate) async fn swap(
    shard: &Shard,
    data: &Data,
    [count, rows, columns]: [usize; 3],
    size: usize,
) -> Result<Data> {
    if rows <= 1 || columns <= 1 {
        return Ok(data.clone());
    }
    let slot = |working| slot_bytes(working, READ_SLOTS + Writer::SLOTS + 1).min(MOST_SLOT_BYTES) / size;
    let (most, mut tiles) = (shard.stock.working_bytes().map_or(MOST_ELEMENTS, slot), Vec::new());
    if rows * columns <= most {
        let matrices = |run| Tile::of(run, 0..rows * columns, rows * columns, size);
        tiles.extend(
            runs(count, most / (rows * columns))
                .map(|run| (matrices(run.clone()), matrices(run.clone()), [run.len(), rows, columns])),
        );
    } else {
        let height = rows.min(most.isqrt().max(most / columns));
        for (matrix, down) in (0..count)
            .flat_map(|matrix| runs(rows, height).map(move |down| (matrix * rows * columns * size, down)))
        {
            tiles.extend(runs(columns, most / height).map(|across| {
                let (from, to) = (
                    Tile::of(down.clone(), across.clone(), columns, size),
                    Tile::of(across.clone(), down.clone(), rows, size),
                );
                (from.shifted(matrix), to.shifted(matrix), [1, down.len(), across.len()])
            }));
        }
    }

    let kernel = shard.kernel("swap_axes", size, || kernel(size)).await?;
    let mut reader =
        Reader::new(shard, READ_SLOTS, &tiles.iter().map(|&(from, ..)| (data, from)).collect::<Vec<_>>())?;
    let mut writer = Writer::reusing(shard, count * rows * columns * size, tiles.len() == 1).await?;
    for (from, to, [count, rows, columns]) in tiles {
        let chunk = reader.next(data, from).await?;
        let grid = Grid::new(
            [count * rows.div_ceil(SIDE) * columns.div_ceil(SIDE), 1, 1],
            [(SIDE * SIDE) as u32, 1, 1],
        );
        // SAFETY: the arguments match `swap.cl`, both have these matrices, and there is a group for each square of them.
        unsafe {
            shard.queue.launch(
                &kernel,
                grid,
                args![reader.pack(&chunk)?, Arg::overwrite(writer.target(to)?), rows as u64, columns as u64],
            )
        }?;
        writer.commit(to)?;
    }
    writer.finish().await
}
