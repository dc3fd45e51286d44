//! Atomic and relaxed elements, in buffers and in shared memory.

use wakeline::lang::*;
use wakeline::{Device, Result};
use wakeline_tests::on_every_lowering;

use crate::{fetch, numbers};

#[kernel]
fn combine<T: AtomicNumber>(
    group: Group<64>,
    #[chunk(64)] x: &[T],
    results: &[Atomic<T>],
    #[chunk(64)] swapped: &mut [T],
) {
    let local = group.shared::<Atomic<T>, 2>();
    group.each(|lane| {
        local[lane.index() % 2].fetch_add(x[lane]);
        results[1].fetch_sub(x[lane]);
        results[2].fetch_min(x[lane]);
        results[3].fetch_max(x[lane]);
        swapped[lane] = results[4].swap(x[lane]);
        if results[5].compare_and_swap(T::ZERO, T::ONE) == T::ZERO {
            results[6].fetch_add(T::ONE);
        }
    });
    results[0].fetch_add(local[0].load() + local[1].load());
    results[7].store(T::ONE + T::ONE);
}

async fn check_combining<T: AtomicNumber>(device: &Device) -> Result<()> {
    // Small integers, so that floats add exactly. Unsigned types wrap them to large numbers.
    let integers: Vec<i64> = numbers(11, 192, 2000).into_iter().map(|value| i64::from(value) - 900).collect();
    let (queue, x) = (device.queue()?, integers.iter().map(|&value| value.cast()).collect::<Vec<T>>());
    let (mut results, mut swapped) = (device.alloc::<T>(8)?, device.alloc(192)?);

    combine::load(device).await?.launch(&queue, &queue.upload_new(x.clone())?, &mut results, &mut swapped)?;

    let (results, sum) = (fetch(&queue, &results).await?, integers.iter().sum::<i64>());
    let sorted = |mut values: Vec<T>| {
        values.sort_by(|left, right| left.partial_cmp(right).unwrap());
        values
    };
    let all = sorted([&x[..], &[T::ZERO]].concat());
    assert_eq!(results[..4], [sum.cast(), (-sum).cast(), all[0], all[192]]);
    assert_eq!(sorted([&fetch(&queue, &swapped).await?[..], &results[4..5]].concat()), all);
    assert_eq!(results[5..], [T::ONE, T::ONE, 2u8.cast()]);
    Ok(())
}

#[kernel]
fn deposit(item: Item, #[each] term: &f32, totals: &[Atomic<f32>]) {
    totals[item.index() % 2].fetch_add(*term);
}

#[test]
fn tiny_numbers_are_added_atomically() {
    on_every_lowering(async |device| {
        let queue = device.queue()?;
        let terms = queue.upload_new((0..100).map(f32::from_bits).collect::<Vec<_>>())?;
        let mut totals = device.alloc(2)?;

        deposit::load(&device).await?.launch(&queue, &terms, &mut totals)?;

        assert_eq!(fetch(&queue, &totals).await?, [2450, 2500].map(f32::from_bits));
        Ok(())
    });
}

#[test]
fn every_atomic_number_has_every_arithmetic_operation() {
    on_every_lowering(async |device| {
        check_combining::<u32>(&device).await?;
        check_combining::<i32>(&device).await?;
        check_combining::<f32>(&device).await?;
        check_combining::<u64>(&device).await?;
        check_combining::<i64>(&device).await?;
        check_combining::<f64>(&device).await
    });
}

#[kernel]
fn mask<T: AtomicNumber + Integer>(item: Item, masks: &[Atomic<T>]) {
    let bit = T::ONE << (3 * item.index() % 29 + T::BITS as usize - 29);
    masks[0].fetch_and(!bit);
    masks[1].fetch_or(bit);
    masks[2].fetch_xor(bit);
}

#[test]
fn atomic_integers_have_bitwise_operations() {
    on_every_lowering(async |device| {
        let queue = device.queue()?;
        let (mut narrow, mut wide) =
            (queue.upload_new(vec![u32::MAX, 1, 0])?, queue.upload_new(vec![-1i64, 1, 0])?);

        mask::load(&device).await?.launch(&queue, 59, &mut narrow)?;
        mask::load(&device).await?.launch(&queue, 59, &mut wide)?;

        assert_eq!(fetch(&queue, &narrow).await?, [7, !6, 8]);
        assert_eq!(fetch(&queue, &wide).await?, [(1 << 35) - 1, -1 << 35 | 1, 1 << 35]);
        Ok(())
    });
}

#[kernel]
fn append_sorted(group: Group<32>, #[chunk(32)] x: &[u32], next: &Atomic<u32>, out: &[Relaxed<[u16; 3]>]) {
    let tile = group.shared::<Relaxed<u32>, 32>();
    group.each(|lane| {
        let mut rank = 0;
        for (position, &other) in x.iter().enumerate() {
            rank += usize::from(other < x[lane] || (other == x[lane] && position < lane.index()));
        }
        tile[rank].store(x[lane]);
    });
    let start = next.fetch_add(32) as usize;
    group.each(|lane| {
        out[start + lane.index()].store([group.index() as u16, lane.index() as u16, tile[lane].load() as u16])
    });
}

#[test]
fn a_group_s_atomic_happens_once_and_relaxed_elements_take_a_scatter() {
    on_every_lowering(async |device| {
        let (queue, mut x) = (device.queue()?, numbers(12, 160, 50));
        let (mut next, mut out) = (device.alloc(1)?, device.alloc(160)?);

        append_sorted::load(&device).await?.launch(
            &queue,
            &queue.upload_new(x.clone())?,
            &mut next,
            &mut out,
        )?;

        x.chunks_mut(32).for_each(<[u32]>::sort_unstable);
        let mut out = fetch(&queue, &out).await?;
        out.sort_unstable();
        assert_eq!(out, (0..160).map(|at| [at / 32, at % 32, x[usize::from(at)] as u16]).collect::<Vec<_>>());
        assert_eq!(fetch(&queue, &next).await?, [160]);
        Ok(())
    });
}
