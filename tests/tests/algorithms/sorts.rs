//! Sorts and searches.

use std::cmp::Ordering;

use wakeline::lang::*;
use wakeline::{Device, Result};
use wakeline_algorithms::*;
use wakeline_tests::{Random, on_every_lowering};

use crate::{fetch, is_slow, lengths, long, numbers, offsets};

/// NaNs last.
fn compare<K: Number>(left: &K, right: &K) -> Ordering {
    let is_nan = |key: &K| key.partial_cmp(key).is_none();
    left.partial_cmp(right).unwrap_or_else(|| is_nan(left).cmp(&is_nan(right)))
}

/// Arbitrary bits, with many repeats and both zeros among them.
fn keys<K: Number>(len: usize) -> Vec<K> {
    let mut random = Random::new(len as u64);
    let common = [K::ZERO, K::ZERO.negated(), K::LEAST, K::GREATEST, K::ONE, K::ONE.negated()];
    (0..len)
        .map(|_| common.get(random.below(18)).copied().unwrap_or_else(|| K::from_bits(random.bits().cast())))
        .collect()
}

#[test]
fn keys_are_sorted_or_as_many_as_a_count_says() {
    on_every_lowering(async |device| {
        let (queue, mut sort) = (device.queue()?, Sort::load(&device, SortOrder::Ascending).await?);
        for (len, count) in lengths(&device).into_iter().zip([0, 9, 500, long(&device)]) {
            let mut expected = keys::<u32>(len);
            let mut x = queue.upload_new(expected.clone())?;

            sort.keys(&queue, Counted::new_mut(&mut x, &queue.upload_new(vec![count as u32])?))?;

            expected[..count.min(len)].sort_unstable();
            assert!(fetch(&queue, &x).await? == expected, "at {len}");
        }
        Ok(())
    });
}

async fn check_pairs<K: Number, const N: usize>(device: &Device, order: SortOrder, len: usize) -> Result<()> {
    let (queue, mut expected) = (device.queue()?, keys::<K>(len).into_iter().zip(0u32..).collect::<Vec<_>>());
    let value = |at: u32| std::array::from_fn::<u32, N, _>(|word| at + word as u32);
    let mut x = queue.upload_new(expected.iter().map(|pair| pair.0).collect::<Vec<_>>())?;
    let mut values = queue.upload_new((0..len as u32).map(value).collect::<Vec<_>>())?;

    Sort::load_pairs(device, order).await?.pairs(&queue, &mut x, &mut values)?;

    expected
        .sort_by(|(a, _), (b, _)| if order == SortOrder::Ascending { compare(a, b) } else { compare(b, a) });
    assert!(
        fetch(&queue, &values).await?.into_iter().eq(expected.iter().map(|pair| value(pair.1))),
        "{}",
        std::any::type_name::<K>()
    );
    assert!(
        fetch(&queue, &x).await?.into_iter().map(K::to_bits).eq(expected.iter().map(|pair| pair.0.to_bits()))
    );
    Ok(())
}

#[test]
fn pairs_are_sorted_stably_in_either_order_by_any_number() {
    on_every_lowering(async |device| {
        let len = if is_slow(&device) { 4000 } else { long(&device) };
        check_pairs::<i64, 2>(&device, SortOrder::Ascending, len).await?;
        check_pairs::<f32, 1>(&device, SortOrder::Descending, 1000).await?;
        check_pairs::<f16, 5>(&device, SortOrder::Ascending, 2000).await?;
        check_pairs::<i8, 16>(&device, SortOrder::Descending, 1000).await
    });
}

/// A CPU divides such keys into buckets by a sample, and sorts those by their leading digits.
#[test]
fn wide_keys_are_sorted_stably_however_they_are_spread() {
    let spreads: [fn(u64, u64) -> u64; 6] = [
        |_, bits| bits,
        |_, _| 7,
        |at, _| u64::MAX - at,
        |_, bits| bits >> (bits % 64),
        |_, bits| ((bits % 400) << 52) | ((bits >> 20) % 50),
        |at, bits| if at % 997 == 0 { bits } else { (bits % 3) << 40 | (bits >> 44) },
    ];
    on_every_lowering(async |device| {
        let queue = device.queue()?;
        let len = if is_slow(&device) { 700 } else { long(&device).min(300_000) };
        let mut sort = Sort::load_pairs(&device, SortOrder::Descending).await?;
        for (case, spread) in spreads.into_iter().enumerate() {
            let mut random = Random::new(case as u64);
            let keys: Vec<u64> = (0..len as u64).map(|at| spread(at, random.bits())).collect();
            let mut expected: Vec<u32> = (0..len as u32).collect();
            let mut x = queue.upload_new(keys.clone())?;
            let mut values = queue.upload_new(expected.clone())?;
            let count = [len, len - 9, len, len, len, 0][case];
            let bits = [64, 64, 64, 64, 57, 64][case];

            for count in [count, len] {
                sort.set_key_bits(bits)?;
                sort.pairs(
                    &queue,
                    Counted::new_mut(&mut x, &queue.upload_new(vec![count as u32])?),
                    &mut values,
                )?;

                expected[..count].sort_by_key(|&at| !keys[at as usize] << (64 - bits));
                assert!(fetch(&queue, &values).await? == expected, "case {case}");
                assert!(
                    fetch(&queue, &x).await?.into_iter().eq(expected.iter().map(|&at| keys[at as usize]))
                );
            }
        }
        Ok(())
    });
}

#[test]
fn a_sort_by_low_bits_ignores_the_others() {
    on_every_lowering(async |device| {
        let (queue, mut sort) = (device.queue()?, Sort::load(&device, SortOrder::Ascending).await?);
        for bits in [3, 19] {
            let mut expected = keys::<u32>(900);
            let mut x = queue.upload_new(expected.clone())?;

            sort.set_key_bits(bits)?;
            sort.keys(&queue, &mut x)?;

            expected.sort_by_key(|key| key % (1 << bits));
            assert_eq!(fetch(&queue, &x).await?, expected);
        }
        assert!(sort.set_key_bits(0).is_err() && sort.set_key_bits(33).is_err());
        Ok(())
    });
}

#[test]
fn a_segmented_sort_keeps_each_pair_in_its_segment() {
    on_every_lowering(async |device| {
        let (queue, mut sort) = (device.queue()?, SegmentedSort::load(&device, SortOrder::Descending).await?);
        for len in [0, if is_slow(&device) { 900 } else { long(&device) }] {
            let (cuts, keys) = (offsets(len), keys::<i16>(len));
            let mut expected: Vec<u64> = (0..len as u64).collect();
            let (mut x, mut values) = (queue.upload_new(keys.clone())?, queue.upload_new(expected.clone())?);

            sort.pairs(&queue, &mut x, &mut values, &queue.upload_new(cuts.clone())?)?;

            for ends in cuts.windows(2) {
                expected[ends[0] as usize..ends[1] as usize]
                    .sort_by_key(|&at| std::cmp::Reverse(keys[at as usize]));
            }
            assert!(fetch(&queue, &values).await? == expected);
            assert!(fetch(&queue, &x).await?.into_iter().eq(expected.iter().map(|&at| keys[at as usize])));
        }
        Ok(())
    });
}

#[test]
fn a_search_finds_both_ends_of_a_run_of_equals() {
    on_every_lowering(async |device| {
        let (queue, search) = (device.queue()?, Search::load(&device).await?);
        for len in [0, 1, 2, 777] {
            let mut sorted = keys::<f64>(len);
            sorted.extend(numbers(12, len / 100, 2).into_iter().map(|_| f64::NAN));
            sorted.sort_by(compare);
            let wanted =
                [keys::<f64>(40), sorted.iter().copied().step_by(9).collect(), vec![f64::NAN]].concat();
            let (x, on_device) = (queue.upload_new(sorted.clone())?, queue.upload_new(wanted.clone())?);
            let (mut lower, mut upper) = (device.alloc(wanted.len())?, device.alloc(wanted.len())?);

            search.lower_bounds(&queue, &x, &on_device, &mut lower)?;
            search.upper_bounds(&queue, &x, &on_device, &mut upper)?;

            let count = |test: fn(Ordering) -> bool| -> Vec<u32> {
                wanted
                    .iter()
                    .map(|key| sorted.iter().filter(|other| test(compare(*other, key))).count() as u32)
                    .collect()
            };
            assert_eq!(
                (fetch(&queue, &lower).await?, fetch(&queue, &upper).await?),
                (count(Ordering::is_lt), count(Ordering::is_le))
            );
        }
        Ok(())
    });
}
