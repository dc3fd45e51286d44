//! Phases, shared memory and collectives.

use wakeline::lang::*;
use wakeline::{Device, Error, Result};
use wakeline_tests::{on_every_device, on_every_lowering};

use crate::{fetch, floats, numbers};

#[kernel]
fn reverse_tiles(group: Group<64>, x: &[u32], #[chunk(128)] y: &mut [u32]) {
    let mut tile = group.shared::<u32, 128>();
    group.each(|lane| {
        for row in 0..2 {
            if lane.nth(row).index() < y.len() {
                tile[lane.nth(row)] = x[group.index() * 128 + lane.nth(row).index()];
            }
        }
    });
    group.each(|lane| {
        for row in 0..2 {
            let own = lane.nth(row);
            if own.index() < y.len() {
                y[own] = tile[127 - own.index()];
            }
        }
    });
}

#[test]
fn a_phase_sees_what_the_last_one_wrote_and_shared_memory_starts_as_zeros() {
    on_every_lowering(async |device| {
        let (queue, x) = (device.queue()?, numbers(7, 356, 1000));
        let mut y = device.alloc(356)?;

        reverse_tiles::load(&device).await?.launch(&queue, &queue.upload_new(x.clone())?, &mut y)?;

        let expected: Vec<_> =
            (0..356).map(|at| x.get(at / 128 * 128 + 127 - at % 128).copied().unwrap_or(0)).collect();
        assert_eq!(fetch(&queue, &y).await?, expected);
        Ok(())
    });
}

/// Affine maps, which are associative but do not commute.
#[helper]
fn compose(first: (u32, u64), second: (u32, u64)) -> (u32, u64) {
    (first.0 * second.0, (first.1 * u64::from(second.0) + second.1) & 0xffff_ffff)
}

#[kernel]
fn collectives<const N: usize>(
    group: Group<N>,
    #[chunk(N)] x: &[u32],
    #[chunk(N)] own: &mut [[u64; 3]],
    #[each] all: &mut [u64; 7],
) {
    let values = group.each(|lane| x[lane]);
    let mut sums = group.each(|lane| values[lane]);
    let mut before = group.each(|lane| (values[lane] | 1, u64::from(values[lane])));
    let mut through = group.each(|lane| before[lane]);
    *all = [
        u64::from(group.min(&values)),
        u64::from(group.max(&values)),
        u64::from(group.sum(&values) + group.prefix_sum(&mut sums)),
        u64::from(group.broadcast(&values, (group.index() + N / 2) % N)),
        group.reduce(&before, |a, b| compose(a, b)).1,
        group.scan(&mut before, (1, 0), |a, b| compose(a, b)).1,
        group.inclusive_scan(&mut through, |a, b| compose(a, b)).1 + group.count() as u64,
    ];
    group.each(|lane| own[lane] = [u64::from(sums[lane]), before[lane].1, through[lane].1]);
}

async fn check_collectives<const N: usize>(device: &Device) -> Result<()> {
    let (queue, x) = (device.queue()?, numbers(N as u64, 2 * N, 100_000));
    let (mut own, mut all) = (device.alloc(2 * N)?, device.alloc(2)?);

    collectives::<N>::load(device).await?.launch(
        &queue,
        &queue.upload_new(x.clone())?,
        &mut own,
        &mut all,
    )?;

    let (own, all) = (fetch(&queue, &own).await?, fetch(&queue, &all).await?);
    for (group, values) in x.chunks(N).enumerate() {
        let (mut sum, mut mapped) = (0, 0u32);
        for (lane, &value) in values.iter().enumerate() {
            let next = mapped.wrapping_mul(value | 1).wrapping_add(value);
            assert_eq!(own[group * N + lane], [sum, mapped, next].map(u64::from), "in lane {lane} of {N}");
            (sum, mapped) = (sum + value, next);
        }
        let (least, greatest) = (*values.iter().min().unwrap(), *values.iter().max().unwrap());
        assert_eq!(
            all[group],
            [least, greatest, 2 * sum, values[(group + N / 2) % N], mapped, mapped, mapped + 2]
                .map(u64::from)
        );
    }
    Ok(())
}

#[test]
fn collectives_keep_the_order_of_lanes_in_groups_of_any_size() {
    on_every_lowering(async |device| {
        check_collectives::<1>(&device).await?;
        check_collectives::<21>(&device).await?;
        check_collectives::<32>(&device).await?;
        check_collectives::<160>(&device).await
    });
}

#[kernel]
fn float_sums(group: Group<224>, #[chunk(224)] x: &mut [f32], #[each] total: &mut f32) {
    let mut values = group.each(|lane| x[lane]);
    *total = group.sum(&values);
    group.prefix_sum(&mut values);
    group.each(|lane| x[lane] = values[lane]);
}

#[test]
fn sums_of_floats_have_the_same_bits_everywhere() {
    /// The sum of a power of two of values, plus that of the rest.
    fn pairwise(values: &[f32]) -> f32 {
        let [single] = values else {
            let (front, back) = values.split_at(values.len().next_power_of_two() / 2);
            return pairwise(front) + pairwise(back);
        };
        *single
    }

    on_every_lowering(async |device| {
        let (queue, values) = (device.queue()?, floats(8, 224));
        let (mut x, mut total) = (queue.upload_new(values.clone())?, device.alloc(1)?);

        float_sums::load(&device).await?.launch(&queue, &mut x, &mut total)?;

        assert_eq!(fetch(&queue, &total).await?, [pairwise(&values)]);
        assert_eq!(
            fetch(&queue, &x).await?[1..],
            (1..224).map(|len| pairwise(&values[..len])).collect::<Vec<_>>()
        );
        Ok(())
    });
}

#[helper]
fn rotate(group: Group<32>, values: &mut Lanes<u32, 32>, by: usize) {
    if by == 0 {
        return;
    }
    let mut ring = group.shared::<u32, 32>();
    group.each(|lane| ring[lane] = values[lane]);
    group.each(|lane| values[lane] = ring[(lane.index() + by) % 32]);
}

#[kernel]
fn wander(group: Group<32>, #[chunk(32)] x: &mut [u32]) {
    let mut values = group.each(|lane| x[lane]);
    let mut rounds = 0;
    while group.broadcast(&values, 0) % 5 != 0 {
        rounds += 1;
        if rounds > group.index() {
            break;
        } else if rounds % 3 == 0 {
            values = group.each(|lane| values[lane] + 1);
            continue;
        }
        let by = group.max(&values) as usize % 4;
        rotate(group, &mut values, by);
    }
    if group.index() % 2 == 1 {
        x[3] = x[4] + 1;
        return;
    }
    group.each(|lane| x[lane] = values[lane]);
    x[0] += x[31];
}

#[test]
fn phases_may_stand_in_the_group_s_branches_and_loops() {
    on_every_lowering(async |device| {
        let (queue, mut expected) = (device.queue()?, numbers(9, 12 * 32, 1000));
        let mut x = queue.upload_new(expected.clone())?;

        wander::load(&device).await?.launch(&queue, &mut x)?;

        for (index, tile) in expected.chunks_mut(32).enumerate() {
            if index % 2 == 1 {
                tile[3] = tile[4] + 1;
                continue;
            }
            for round in 1..=index {
                match (tile[0] % 5, round % 3) {
                    (0, _) => break,
                    (_, 0) => tile.iter_mut().for_each(|value| *value += 1),
                    _ => tile.rotate_left(*tile.iter().max().unwrap() as usize % 4),
                }
            }
            tile[0] += tile[31];
        }
        assert_eq!(fetch(&queue, &x).await?, expected);
        Ok(())
    });
}

/// # Safety
///
/// `x` has whole chunks.
#[kernel]
unsafe fn within_subgroups(group: Group<64>, #[chunk(64)] x: &mut [[u64; 3]]) {
    // SAFETY: all lanes take the same path, and the chunk has an element for each.
    group.each(|lane| unsafe {
        let own = x.get_unchecked_mut(lane);
        let (is_odd, neighbour) = lane.shuffle((own[0] % 2 == 1, own[0] as i16), lane.index() + 1);
        lane.sync_subgroup();
        *own = [neighbour as u64, lane.ballot(is_odd), lane.subgroup_size() as u64];
    });
}

#[test]
fn an_unsafe_kernel_can_exchange_values_within_a_subgroup() {
    on_every_lowering(async |device| {
        let (queue, values) = (device.queue()?, numbers(10, 64, 30_000));
        let mut x = queue.upload_new(values.iter().map(|&value| [value.into(), 0, 0]).collect::<Vec<_>>())?;

        // SAFETY: there is one whole chunk.
        unsafe { within_subgroups::load(&device).await?.launch(&queue, &mut x) }?;

        let size = device.info().capabilities.subgroup_size as usize;
        for (found, values) in fetch(&queue, &x).await?.chunks(size).zip(values.chunks(size)) {
            let next = |position: usize| u64::from(values[(position + 1) % size]);
            let votes = (0..size).map(|position| (next(position) % 2) << position).sum();
            assert_eq!(
                found,
                (0..size).map(|position| [next(position), votes, size as u64]).collect::<Vec<_>>()
            );
        }
        Ok(())
    });
}

#[derive(Clone, Copy, Value)]
struct Counter(u32);

#[helper]
impl Counter {
    fn advance(&mut self) {
        self.0 += 1;
    }
}

#[kernel]
fn hidden_race(group: Group<8>, #[each] out: &mut u32) {
    let mut counter = Counter(0);
    group.each(|_| counter.advance());
    *out = counter.0;
}

#[kernel]
fn greedy(group: Group<8>, #[each] out: &mut u64) {
    let large = group.shared::<u64, 7000>();
    *out = large[*out as usize];
}

#[test]
fn a_race_within_a_method_and_too_much_shared_memory_are_refused_at_load() {
    on_every_device(async |device| {
        let (racing, large) = (hidden_race::load(&device).await, greedy::load(&device).await);

        assert!(
            matches!(&racing, Err(Error::Compile { log, .. }) if log.contains("a phase writes `counter`")),
            "{racing:?}"
        );
        assert!(
            matches!(&large, Err(Error::Unsupported(text)) if text.contains("56000 bytes of shared memory")),
            "{large:?}"
        );
        Ok(())
    });
}

#[kernel]
fn join_digits<const RUN: usize>(group: Group<128>, #[chunk(128)] x: &mut [u32]) {
    // A number with its power of ten. Joining two is associative, and not commutative.
    let mut own = group.each(|lane| (x[lane], 10u64));
    group.scan_runs(&mut own, RUN, (0, 1), |left, right| {
        (left.0 * right.1 as u32 + right.0, left.1 * right.1)
    });
    group.each(|lane| x[lane] = own[lane].0);
}

#[test]
fn runs_of_lanes_are_scanned_apart_and_in_order() {
    async fn check<const RUN: usize>(device: &Device) -> Result<()> {
        let (queue, digits) = (device.queue()?, numbers(3, 256, 10));
        let mut x = queue.upload_new(digits.clone())?;

        join_digits::<RUN>::load(device).await?.launch(&queue, &mut x)?;

        let join = |number: u32, &digit: &u32| number.wrapping_mul(10).wrapping_add(digit);
        let expected: Vec<_> = (0..256).map(|at| digits[at - at % RUN..at].iter().fold(0, join)).collect();
        assert_eq!(fetch(&queue, &x).await?, expected);
        Ok(())
    }

    on_every_lowering(async |device| {
        check::<1>(&device).await?;
        check::<8>(&device).await?;
        check::<32>(&device).await?;
        check::<64>(&device).await?;
        assert!(
            matches!(check::<24>(&device).await, Err(Error::Compile { log, .. }) if log.contains("power of two"))
        );
        Ok(())
    });
}

#[helper]
fn add_at_own_offset(x: &mut [u32], lane: Lane) {
    let shifted = &mut x[3 - lane.index()..];
    shifted[lane] += 1;
}

#[kernel]
fn all_add_to_one_element(group: Group<4>, #[chunk(4)] x: &mut [u32]) {
    group.each(|lane| add_at_own_offset(x, lane));
}

#[test]
fn a_lane_owns_nothing_in_a_slice_that_starts_where_it_likes() {
    let refusal = all_add_to_one_element::definition().unwrap_err();

    assert!(refusal.to_string().contains("a phase writes `x`"), "{refusal}");
}

#[kernel]
fn sum_below_six<const LANES: usize>(group: Group<LANES>, x: &[i32], #[each] total: &mut i32) {
    *total = group.reduce(&group.each(|lane| x[lane]), |earlier, later| {
        assert!(earlier + later < 6);
        earlier + later
    });
}

#[test]
fn a_reduction_combines_only_the_operands_of_its_tree() {
    async fn check<const LANES: usize>(device: &wakeline::Device, start: usize) -> wakeline::Result<()> {
        let (queue, mut total) = (device.queue()?, device.alloc(1)?);
        let mut x = vec![0; LANES];
        // A prefix of these is 7, but no node of the tree is above 2.
        for (step, value) in [1, 1, 5, -5].into_iter().enumerate() {
            x[step * start] = value;
        }

        sum_below_six::<LANES>::load(device).await?.launch(&queue, &queue.upload_new(x)?, &mut total)?;

        assert_eq!(fetch(&queue, &total).await?, [2]);
        Ok(())
    }
    on_every_lowering(async |device| {
        check::<7>(&device, 1).await?;
        check::<160>(&device, 1).await?;
        check::<160>(&device, 32).await
    });
}
