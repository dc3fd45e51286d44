//! Transposes: an all-to-all into slabs, and then a swap of axes on each shard.

use futures::FutureExt;
use futures::future::BoxFuture;
use wakeline_core::host::map_parallel;
use wakeline_core::lang::*;
use wakeline_core::{Element, HostArgs, Kernel, Output, Result, View, ViewMut};

use crate::Array;
use crate::array::Layout;
use crate::devices::Shard;
use crate::storage::{Data, MAX_SLOT_BYTES, Reader, Tile, Writer, runs, slot_bytes};

const SIDE: usize = 16;
const READ_SLOTS: usize = 2;
/// It keeps a launch's groups within any device's limit, however narrow the matrix.
const MAX_ELEMENTS: usize = 1 << 30;

/// Transposes each of a stack of matrices. A group takes a square through shared memory, so that both reads and writes are of
/// neighbours.
///
/// # Safety
///
/// Both buffers have the same whole matrices, and there is a group for each of their squares.
#[kernel(no_host)]
unsafe fn swap_axes<T: Value + Element>(
    group: Group<{ SIDE * SIDE }>,
    from: &[T],
    to: &[Relaxed<T>],
    rows: usize,
    columns: usize,
) {
    let across = columns.div_ceil(SIDE).max(1);
    let down = rows.div_ceil(SIDE).max(1);
    let left = group.index() % across * SIDE;
    let top = group.index() / across % down * SIDE;
    let start = group.index() / across / down * rows * columns;
    // SAFETY: the second phase loads the elements that the first has stored, and both stay within the group's matrix.
    unsafe {
        // The spare column puts the elements of a column in different banks.
        let square = group.shared_uninit::<Relaxed<T>, { SIDE * (SIDE + 1) }>();
        group.each(|lane| {
            let y = lane.index() / SIDE;
            let x = lane.index() % SIDE;
            if top + y < rows && left + x < columns {
                square[y * (SIDE + 1) + x].store(*from.get_unchecked(start + (top + y) * columns + left + x));
            }
        });
        group.each(|lane| {
            let y = lane.index() / SIDE;
            let x = lane.index() % SIDE;
            if left + y < columns && top + x < rows {
                to.get_unchecked(start + (left + y) * rows + top + x)
                    .store(square[x * (SIDE + 1) + y].load());
            }
        });
    }
}

/// The kernels for the narrowest and the widest elements.
pub(crate) fn kernels() -> [Result<Kernel>; 2] {
    [swap_axes::<u8>::definition(), swap_axes::<[u64; 2]>::definition()]
}

/// The host's [`swap_axes`]. The kernel's own body took 2 to 3 times as long for 2048² elements of 4 or 8 bytes.
fn on_host<T: Element>(args: &mut HostArgs<'_>) {
    let from = args.read::<T>();
    let _len = args.value::<u64>();
    let to = args.write::<T>();
    let _len = args.value::<u64>();
    let [rows, columns] = [(); 2].map(|()| args.value::<u64>() as usize);
    for (from, to) in from.chunks(rows * columns).zip(to.chunks_mut(rows * columns)) {
        turn(from, to, [rows, columns], &|_| ());
    }
}

async fn submit<T: Value + Element>(
    shard: &Shard,
    from: View<'_, u8>,
    to: ViewMut<'_, u8>,
    [count, rows, columns]: [usize; 3],
) -> Result<()> {
    // SAFETY: the host function takes the kernel's arguments, and is safe code.
    let load = unsafe { swap_axes::<T>::load_tuned(shard.device(), |kernel| kernel.host(on_host::<T>)) };
    let kernel = shard.kernel(load).await?;
    assert_eq!([from.len(), to.len()], [count * rows * columns * size_of::<T>(); 2]);
    let squares = count * rows.div_ceil(SIDE) * columns.div_ceil(SIDE);
    // SAFETY: the lengths were just checked, and there is a group for each square.
    unsafe {
        kernel.launch(&shard.queue, squares, from.cast()?, Output::overwrite(to.cast()?), rows, columns)
    }?;
    Ok(())
}

/// Transposes a matrix on the host, and hands each band of rows of the result to `then` while it is in the cache.
pub(crate) fn turn<T: Copy + Send + Sync>(
    from: &[T],
    to: &mut [T],
    [rows, columns]: [usize; 2],
    then: &(dyn Fn(&mut [T]) + Sync),
) {
    let bands_per_part = 1024 / rows + 1;
    map_parallel(to.chunks_mut(bands_per_part * SIDE * rows).enumerate(), |(part, bands)| {
        for (band, to) in (part * bands_per_part..).zip(bands.chunks_mut(SIDE * rows)) {
            for (row, from) in from.chunks(columns).enumerate() {
                to[row..]
                    .iter_mut()
                    .step_by(rows)
                    .zip(&from[band * SIDE..])
                    .for_each(|(to, from)| *to = *from);
            }
            then(to);
        }
    });
}

/// Swaps the last two axes of an array that is not empty.
pub(crate) async fn transpose(array: &Array) -> Result<Array> {
    let devices = array.devices();
    let size = array.dtype().size();
    if let [ref stack @ .., rows, columns] = *array.shape()
        && !stack.is_empty()
    {
        let parts = devices.on_each(|own| {
            let count = array.elements(devices.first() + own).len() / (rows * columns);
            swap(&devices.own()[own], &array.0.parts[own], [count, rows, columns], size)
        });
        let shape = [stack, &[columns, rows]].concat();
        return Ok(Array::new(devices, &shape, array.dtype(), array.0.layout.clone(), parts.await?));
    }
    let rows = array.shape()[0];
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
pub(crate) fn swap<'f>(
    shard: &'f Shard,
    data: &'f Data,
    [count, rows, columns]: [usize; 3],
    size: usize,
) -> BoxFuture<'f, Result<Data>> {
    async move {
        if count == 0 || rows <= 1 || columns <= 1 {
            return Ok(data.clone());
        }
        let slot = |working| slot_bytes(working, READ_SLOTS + Writer::SLOTS + 1).min(MAX_SLOT_BYTES) / size;
        let most = shard.budget.working_bytes().map_or(MAX_ELEMENTS, slot);
        let mut tiles = Vec::new();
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
                    let from = Tile::of(down.clone(), across.clone(), columns, size);
                    let to = Tile::of(across.clone(), down.clone(), rows, size);
                    (from.shifted(matrix), to.shifted(matrix), [1, down.len(), across.len()])
                }));
            }
        }

        let mut reader = Reader::new(
            shard,
            READ_SLOTS,
            &tiles.iter().map(|&(from, ..)| (data, from)).collect::<Vec<_>>(),
        )?;
        let mut writer = Writer::reusing(shard, count * rows * columns * size, tiles.len() == 1).await?;
        for (from, to, shape) in tiles {
            let chunk = reader.next(data, from).await?;
            let source = reader.pack(&chunk)?;
            let target = writer.target(to)?;
            // A complex number is aligned only as its parts are.
            match size {
                1 => submit::<u8>(shard, source, target, shape).await,
                2 => submit::<u16>(shard, source, target, shape).await,
                4 => submit::<u32>(shard, source, target, shape).await,
                8 => submit::<[u32; 2]>(shard, source, target, shape).await,
                _ => submit::<[u64; 2]>(shard, source, target, shape).await,
            }?;
            writer.commit(to)?;
        }
        writer.finish().await
    }
    .boxed()
}
