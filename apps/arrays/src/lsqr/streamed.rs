//! Both products of an iteration in one pass over a matrix that is on the host, which halves what crosses the link.

use std::sync::Arc;

use wakeline_core::Result;

use crate::array::Layout;
use crate::devices::Shard;
use crate::fused::LONGEST_CHAIN;
use crate::math::{cast, conj, matmul, sum_along};
use crate::storage::{Data, MAX_SLOT_BYTES, Reader, Tile, Writer, runs, slot_bytes};
use crate::{Array, Devices, Expr};

const DEPTH: usize = 3;

/// The blocks of rows take half of the working memory, with a share for their results, and the expressions on them the other half.
fn block_bytes(working_bytes: usize) -> usize {
    slot_bytes(working_bytes / 2, DEPTH + Writer::SLOTS).min(MAX_SLOT_BYTES)
}

/// Whether the matrix streams on some shard, in blocks of whole rows. All ranks agree.
pub(super) fn pays(matrix: &Array) -> bool {
    let devices = matrix.devices();
    let size = matrix.dtype().size();
    let is_divided = devices.shards() == 1 || matrix.0.layout != Layout::Copied;
    devices.working_bytes().is_some_and(|working| {
        let is_large = (0..devices.shards()).any(|shard| matrix.elements(shard).len() * size > working);
        is_divided && is_large && matrix.shape()[1] * size <= block_bytes(working)
    })
}

/// `u` is divided like the matrix, and has the type of the results.
pub(super) async fn there_and_back(
    matrix: &Array,
    v: &Array,
    u: &Array,
    factors: [f64; 2],
) -> Result<(Array, Expr)> {
    let devices = matrix.devices();
    let v = v.laid_out(v.shape(), Layout::Copied).await?;
    let u = u.laid_out(u.shape(), matrix.0.layout.clone()).await?;
    let each = devices.on_each(|own| on_shard(&devices.own()[own], own, [matrix, &v, &u], factors)).await?;
    let (y, partial) = each.into_iter().unzip();
    let partial = Array::new(
        devices,
        &[devices.shards(), v.len()],
        u.dtype(),
        Layout::of_rows(vec![1; devices.shards()]),
        partial,
    );
    Ok((Array::new(devices, u.shape(), u.dtype(), u.0.layout.clone(), y), conj(sum_along(partial, &[0]))))
}

async fn on_shard(
    shard: &Arc<Shard>,
    own: usize,
    [matrix, v, u]: [&Array; 3],
    factors: [f64; 2],
) -> Result<(Data, Data)> {
    let alone = Devices::alone(shard);
    let columns = v.len();
    let [matrix_size, size] = [matrix, u].map(|array| array.dtype().size());
    let local = |data, shape: &[usize], like: &Array| {
        Array::new(&alone, shape, like.dtype(), Layout::Copied, vec![data])
    };
    let rows = u.elements(u.devices().first() + own).len();
    let data = &matrix.0.parts[own];
    let working = shard.budget.working_bytes();
    let height = working.map_or(rows, |working| block_bytes(working) / (columns * matrix_size).max(size));
    let tiles: Vec<_> =
        runs(rows, height).map(|rows| (data, Tile::of(rows, 0..columns, columns, matrix_size))).collect();

    let _reservation = shard.budget.reserve(working.unwrap_or(0) / 2);
    let mut reader = Reader::new(shard, DEPTH, &tiles)?;
    let mut y = Writer::new(shard, rows * size).await?;
    let v = local(v.0.parts[own].clone(), &[columns], v);
    let mut back = TreeSum::default();
    for (rows, &(_, tile)) in runs(rows, height).zip(&tiles) {
        let chunk = reader.next(data, tile).await?;
        let block = local(chunk.data.skip(chunk.tile.start), &[rows.len(), columns], matrix);
        let before = u.0.parts[own].skip(rows.start * size);
        let part =
            (matmul(&block, &v) * factors[0] + local(before, &[rows.len()], u) * factors[1]).eval().await?;
        back.add(matmul(conj(&part), block)).await?;

        let target = Tile::run(rows.start * size..rows.end * size);
        let from = &part.0.parts[0];
        let all = target.packed();
        shard.queue.copy(from.view(all)?, y.target(target)?)?;
        y.commit(target)?;
    }
    let zero = Expr::full(&alone, &[columns], cast(0, u.dtype()));
    let back = back.0.iter().fold(zero, |total, (sum, _)| total + sum).eval().await?;
    Ok((y.finish().await?, back.0.parts[0].clone()))
}

/// Partial sums, each with its number of blocks, the largest first. No sum is a chain of more than [`LONGEST_CHAIN`] additions.
#[derive(Default)]
struct TreeSum(Vec<(Array, usize)>);

impl TreeSum {
    async fn add(&mut self, mut term: Expr) -> Result<()> {
        let mut blocks = 1;
        let mut full = LONGEST_CHAIN;
        while let Some((sum, count)) = self.0.pop_if(|(_, count)| *count < full) {
            term = term + sum;
            blocks += count;
            if blocks < full {
                break;
            }
            full *= LONGEST_CHAIN;
        }
        self.0.push((term.eval().await?, blocks));
        Ok(())
    }
}
