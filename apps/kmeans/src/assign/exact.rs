//! Squared distances as sums of squared differences, which nothing can cancel.
//!
//! A group takes 64 rows through all the centroids, 16 × `span` at a time and 16 columns at a time. Its lanes form a square, in
//! which each has 4 rows and `span` centroids. Nothing in the loops is checked, since a check there would cost a vote of the group.

use bytemuck::{Pod, Zeroable};
use wakeline_core::lang::*;

use crate::kernel::{Shape, value_unchecked};
use crate::real::Stored;

const SIDE: u32 = 16;
const LANES: usize = (SIDE * SIDE) as usize;
/// The rows of a lane, and its most centroids.
pub(super) const OWN: usize = 4;
pub(super) const TILE_ROWS: usize = SIDE as usize * OWN;
/// A line of a tile in shared memory is one longer than its rows, so that a column lies in different banks.
const PITCH: u32 = TILE_ROWS as u32 + 1;
const TILE_LEN: usize = (SIDE * PITCH) as usize;

/// For few centroids, a tile is narrower.
pub(super) fn span_for(k: usize) -> usize {
    if k <= SIDE as usize { 1 } else { OWN }
}

/// A lane's place in the square: along the centroids, and along the rows.
#[helper]
fn place(lane: Lane) -> (u32, u32) {
    (lane.index() as u32 % SIDE, lane.index() as u32 / SIDE)
}

/// The element of a tile in shared memory for the `nth` row or centroid from `first`.
///
/// # Safety
///
/// `line` and `first` are below `SIDE`, and `nth` is below `OWN`.
#[helper]
unsafe fn cell<T: Number>(tile: &[Relaxed<T>], line: u32, first: u32, nth: usize) -> &Relaxed<T> {
    // SAFETY: the tile has `SIDE` lines of more than `SIDE * OWN`.
    unsafe { tile.get_unchecked((line * PITCH + first + SIDE * nth as u32) as usize) }
}

/// Each lane's squared distances from its rows to its centroids, in the tile that starts at the centroid `base`.
///
/// # Safety
///
/// The points and the centroids have this shape, the rows are among them, and `span` is at most `OWN`.
#[helper]
unsafe fn tile_sums<T: Stored>(
    group: Group<LANES>,
    span: usize,
    (shape, values, factors): (Shape, &[T], &[T::Real]),
    centroids: &[T::Real],
    rows: &Lanes<[u32; OWN], LANES>,
    base: u32,
) -> Lanes<[[T::Real; OWN]; OWN], LANES> {
    let mut sums = group.each(|_| [[T::Real::ZERO; OWN]; OWN]);
    // SAFETY: rows, columns and centroids are held to the shape. The second phase reads only what the first has written.
    unsafe {
        let of_rows = group.shared_uninit::<Relaxed<T::Real>, TILE_LEN>();
        let of_centroids = group.shared_uninit::<Relaxed<T::Real>, TILE_LEN>();
        let mut start = 0;
        while start < shape.dims {
            group.each(|lane| {
                let (across, down) = place(lane);
                let column = (start + across).min(shape.dims - 1);
                for i in 0..OWN {
                    let value = value_unchecked((shape, values, factors), rows[lane][i], column);
                    cell(&of_rows, across, down, i).store(value);
                }
                for j in 0..span.min(OWN) {
                    let centroid = (base + down + SIDE * j as u32).min(shape.k - 1) as usize;
                    let value = *centroids.get_unchecked(centroid * shape.dims as usize + column as usize);
                    cell(&of_centroids, across, down, j).store(value);
                }
            });
            group.each(|lane| {
                let (across, down) = place(lane);
                for step in 0..(shape.dims - start).min(SIDE) {
                    let mut theirs = [T::Real::ZERO; OWN];
                    for j in 0..span.min(OWN) {
                        theirs[j] = cell(&of_centroids, step, across, j).load();
                    }
                    for i in 0..OWN {
                        let own = cell(&of_rows, step, down, i).load();
                        for j in 0..span.min(OWN) {
                            let difference = own - theirs[j];
                            sums[lane][i][j] = difference.mul_add(difference, sums[lane][i][j]);
                        }
                    }
                }
            });
            start += SIDE;
        }
    }
    sums
}

/// A lane's positions in the tile that starts at `first`. Those beyond `count` repeat the last.
#[helper]
fn positions(lane: Lane, first: u32, count: u32) -> [u32; OWN] {
    let mut positions = [0; OWN];
    for i in 0..OWN {
        positions[i] = (first + place(lane).1 + SIDE * i as u32).min(count - 1);
    }
    positions
}

/// Writes each row's distance to every centroid.
///
/// # Safety
///
/// The points and the centroids have this shape, `results` has rows × k elements, and there is a group for each tile of rows.
#[kernel(no_host)]
pub(super) unsafe fn distances<T: Stored>(
    group: Group<LANES>,
    #[constant] span: usize,
    shape: Shape,
    values: &[T],
    factors: &[T::Real],
    centroids: &[T::Real],
    results: &[Relaxed<f64>],
) {
    let first = (group.index() * TILE_ROWS) as u32;
    let rows = group.each(|lane| positions(lane, first, shape.rows));
    let mut base = 0;
    while base < shape.k {
        // SAFETY: the rows are held to the shape.
        let sums = unsafe { tile_sums(group, span, (shape, values, factors), centroids, &rows, base) };
        group.each(|lane| {
            let (across, down) = place(lane);
            for i in 0..OWN {
                for j in 0..span.min(OWN) {
                    let row = first + down + SIDE * i as u32;
                    let centroid = base + across + SIDE * j as u32;
                    if row < shape.rows && centroid < shape.k {
                        // SAFETY: both were just checked.
                        unsafe { results.get_unchecked(row as usize * shape.k as usize + centroid as usize) }
                            .store(sums[lane][i][j].cast());
                    }
                }
            }
        });
        base += SIDE * span as u32;
    }
}

/// Whether a centroid is nearer than the best so far. Ties go to the lowest index.
#[helper]
fn beats<R: Float>(own: (R, u32), best: (R, u32)) -> bool {
    own.0 < best.0 || (own.0 == best.0 && own.1 < best.1)
}

/// Gives each of the first `TILE_ROWS` lanes the distance and the label of its row's nearest centroid, among every `slices`-th
/// tile of centroids from the tile `slice`. With `is_earlier_only`, a row takes only centroids whose number is below its own.
///
/// # Safety
///
/// As for `tile_sums`.
#[helper]
unsafe fn find_winners<T: Stored>(
    group: Group<LANES>,
    span: usize,
    (shape, values, factors): (Shape, &[T], &[T::Real]),
    centroids: &[T::Real],
    rows: &Lanes<[u32; OWN], LANES>,
    (slice, slices): (u32, u32),
    is_earlier_only: bool,
) -> Lanes<(T::Real, u32), LANES> {
    let mut best = group.each(|_| [(T::Real::GREATEST, 0u32); OWN]);
    let mut base = slice * SIDE * span as u32;
    while base < shape.k {
        // SAFETY: our caller makes the same promise.
        let sums = unsafe { tile_sums(group, span, (shape, values, factors), centroids, rows, base) };
        group.each(|lane| {
            for i in 0..OWN {
                for j in 0..span.min(OWN) {
                    let centroid = base + place(lane).0 + SIDE * j as u32;
                    let end = if is_earlier_only { rows[lane][i] } else { shape.k };
                    if centroid < end && sums[lane][i][j] < best[lane][i].0 {
                        best[lane][i] = (sums[lane][i][j], centroid);
                    }
                }
            }
        });
        base += slices * SIDE * span as u32;
    }

    // SAFETY: the first phase writes every row of every line, and the second reads only those.
    unsafe {
        let least = group.shared_uninit::<Relaxed<T::Real>, TILE_LEN>();
        let labels = group.shared_uninit::<Relaxed<u32>, TILE_LEN>();
        group.each(|lane| {
            let (across, down) = place(lane);
            for i in 0..OWN {
                cell(&least, across, down, i).store(best[lane][i].0);
                cell(&labels, across, down, i).store(best[lane][i].1);
            }
        });
        group.each(|lane| {
            let (first, nth) = place(lane);
            let mut winner = (T::Real::GREATEST, u32::MAX);
            if lane.index() < TILE_ROWS {
                for line in 0..SIDE {
                    let distance = cell(&least, line, first, nth as usize).load();
                    let next = (distance, cell(&labels, line, first, nth as usize).load());
                    if beats(next, winner) {
                        winner = next;
                    }
                }
            }
            winner
        })
    }
}

/// Labels each row with its nearest centroid. Only the host's own function uses the last two parameters.
///
/// # Safety
///
/// The points and the centroids have this shape, there is a label for each row, and `span` is at most `OWN`.
#[kernel(no_host)]
pub(super) unsafe fn nearest<T: Stored>(
    group: Group<LANES>,
    #[constant] span: usize,
    shape: Shape,
    values: &[T],
    factors: &[T::Real],
    centroids: &[T::Real],
    #[chunk(TILE_ROWS)] labels: &mut [u32],
    _centre: &[T::Real],
    _tally: &[Relaxed<f64>],
) {
    let rows = group.each(|lane| positions(lane, (group.index() * TILE_ROWS) as u32, shape.rows));
    let winners =
        // SAFETY: the rows are held to the shape.
        unsafe { find_winners(group, span, (shape, values, factors), centroids, &rows, (0, 1), false) };
    group.each(|lane| {
        if lane.index() < labels.len() {
            // SAFETY: the lane was just checked.
            unsafe { *labels.get_unchecked_mut(lane) = winners[lane].1 };
        }
    });
}

/// The best centroid that a search has found for a row.
#[derive(Clone, Copy, Value, Pod, Zeroable)]
#[repr(C, align(16))]
pub(crate) struct NearestCentroid {
    /// The squared distance.
    pub(crate) distance: f64,
    pub(crate) label: u32,
    pub(super) unused: u32,
}

/// Finds each centroid's nearest among those before it. The first has none, and its result means nothing.
///
/// # Safety
///
/// `centroids` are both the rows and the centroids of this shape, which is not for the cosine. There is a result for each.
#[kernel(no_host)]
pub(super) unsafe fn nearest_earlier<R: Stored<Real = R> + Float>(
    group: Group<LANES>,
    shape: Shape,
    centroids: &[R],
    #[chunk(TILE_ROWS)] results: &mut [NearestCentroid],
) {
    let first = (group.index() * TILE_ROWS) as u32;
    let rows = group.each(|lane| positions(lane, first, shape.rows));
    let mut earlier = shape;
    earlier.k = shape.k.min(first + TILE_ROWS as u32);
    // SAFETY: the rows are held to the shape, and no factor is read.
    let winners = unsafe {
        find_winners::<R>(group, OWN, (earlier, centroids, centroids), centroids, &rows, (0, 1), true)
    };
    group.each(|lane| {
        if lane.index() < results.len() {
            let nearest =
                NearestCentroid { distance: winners[lane].0.cast(), label: winners[lane].1, unused: 0 };
            // SAFETY: the lane was just checked.
            unsafe { *results.get_unchecked_mut(lane) = nearest };
        }
    });
}

/// A list of rows is usually short, so the centroids are cut into slices for the idle groups. A row of the batch has room for
/// eight winners.
#[helper]
fn slices_for(shape: Shape, count: u32, groups: u32) -> u32 {
    let idle = groups / (count / TILE_ROWS as u32 + 1).max(1);
    idle.min(8 * shape.rows / count.max(1)).min(shape.k / (SIDE * OWN as u32)).max(1)
}

/// Finds a winner in each slice for the first `count` rows of `list`.
///
/// # Safety
///
/// The points and the centroids have this shape. The listed rows are among them, none twice, and `winners` has eight for each row.
#[cfg_attr(not(test), kernel(no_host))]
#[cfg_attr(test, kernel)]
pub(super) unsafe fn nearest_listed<T: Stored>(
    group: Group<LANES>,
    shape: Shape,
    values: &[T],
    factors: &[T::Real],
    centroids: &[T::Real],
    list: &[u32],
    count: &u32,
    winners: &[Relaxed<NearestCentroid>],
) {
    let count = *count;
    let slices = slices_for(shape, count, group.count() as u32);
    let mut task = group.index() as u32;
    while task / slices.max(1) * (TILE_ROWS as u32) < count {
        let first = task / slices.max(1) * TILE_ROWS as u32;
        let slice = task % slices.max(1);
        // SAFETY: positions are below the count, and `slices_for` keeps the winners within their room.
        unsafe {
            let rows = group.each(|lane| {
                let mut rows = positions(lane, first, count);
                for i in 0..OWN {
                    rows[i] = *list.get_unchecked(rows[i] as usize);
                }
                rows
            });
            let found =
                find_winners(group, OWN, (shape, values, factors), centroids, &rows, (slice, slices), false);
            group.each(|lane| {
                let position = first + lane.index() as u32;
                if lane.index() < TILE_ROWS && position < count {
                    let winner =
                        NearestCentroid { distance: found[lane].0.cast(), label: found[lane].1, unused: 0 };
                    winners.get_unchecked((slice * count + position) as usize).store(winner);
                }
            });
        }
        task += group.count() as u32;
    }
}

/// Labels each listed row with the best of its slices. `nearest_listed` ran in this many `groups`.
#[cfg_attr(not(test), kernel(no_host))]
#[cfg_attr(test, kernel)]
pub(super) fn choose(
    item: Item,
    shape: Shape,
    groups: u32,
    list: &[u32],
    count: &u32,
    winners: &[NearestCentroid],
    labels: &[Relaxed<u32>],
) {
    let slices = slices_for(shape, *count, groups) as usize;
    let count = *count as usize;
    for position in (item.index()..count).step_by(item.count()) {
        let mut best = winners[position];
        for slice in 1..slices {
            let next = winners[slice * count + position];
            if beats((next.distance, next.label), (best.distance, best.label)) {
                best = next;
            }
        }
        labels[list[position] as usize].store(best.label);
    }
}

#[cfg(test)]
mod tests {
    use wakeline_algorithms::Random;
    use wakeline_core::Result;

    use super::*;
    use crate::kernel::Form;
    use crate::{DType, Metric};

    /// Only tensor cores lead here, so no test of a fit does without a card.
    #[test]
    fn listed_rows_get_the_first_of_their_nearest_centroids_in_any_number_of_slices() -> Result<()> {
        let rows = 200;
        let dims = 19;
        let k = 300;
        let shape = Form { dtype: DType::F32, dims, metric: Metric::L2, is_weighted: false }.shape(rows, k);
        // Small integers tie often, and their sums are exact.
        let draw =
            |seed, len| Vec::from_iter((0..len as u64).map(|at| Random::new(seed).below(at, 3) as f32));
        let values = draw(1, rows * dims);
        let centroids = draw(2, k * dims);
        let distance = |row: usize, centroid: usize| {
            let pairs = values[row * dims..][..dims].iter().zip(&centroids[centroid * dims..]);
            pairs.map(|(own, theirs)| (own - theirs).powi(2) as u32).sum::<u32>()
        };
        let device = wakeline_reference::open()?;
        let queue = device.queue()?;
        let search = pollster::block_on(nearest_listed::<f32>::load(&device))?;
        let choose = pollster::block_on(choose::load(&device))?;
        let points = queue.upload_new(values.clone())?;
        let all = queue.upload_new(centroids.clone())?;
        let list = queue.upload_new(Vec::from_iter((0..rows as u32).rev()))?;
        let no_factors = device.alloc(0)?;
        let mut winners = device.alloc(8 * rows)?;

        for (listed, groups) in [(0, 4), (5, 1), (70, 6), (130, 2), (200, 40)] {
            let count = queue.upload_new(vec![listed as u32])?;
            let mut labels = queue.upload_new(vec![u32::MAX; rows])?;

            // SAFETY: all have the shape, the list has each row once, and there are eight winners for each.
            unsafe {
                search.launch(&queue, groups, shape, &points, &no_factors, &all, &list, &count, &mut winners)
            }?;
            choose.launch(&queue, 64, shape, groups as u32, &list, &count, &winners, &mut labels)?;

            let expected = (0..rows).map(|row| {
                let nearest = (0..k).min_by_key(|&centroid| distance(row, centroid));
                nearest.filter(|_| row >= rows - listed).map_or(u32::MAX, |centroid| centroid as u32)
            });
            assert_eq!(*pollster::block_on(queue.download(&labels)?)?, Vec::from_iter(expected));
        }
        Ok(())
    }
}
