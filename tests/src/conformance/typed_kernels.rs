//! Kernels that are written in Rust, which a backend gets as source, as a host function or in their typed form.

use wakeline::lang::*;
use wakeline::{Error, Output, Result};

use super::{Open, assert_same};
use crate::{pattern, read};

const LANES: usize = 64;

/// Turns each chunk into its prefix sums, backwards, and adds its total to `total`.
#[kernel]
fn reversed_prefixes(group: Group<LANES>, #[chunk(LANES)] x: &mut [u32], total: &[Atomic<u32>]) {
    let mut own = group.each(|lane| x[lane]);
    let sum = group.prefix_sum(&mut own);
    let mut tile = group.shared::<u32, LANES>();
    group.each(|lane| tile[lane] = own[lane]);
    group.each(|lane| {
        x[lane] = tile[LANES - 1 - lane.index()];
        if lane.index() == 0 {
            total[0].fetch_add(sum);
        }
    });
}

#[derive(Clone, Copy, Value)]
struct Weights {
    is_negated: bool,
    by_axis: [i32; 3],
}

#[kernel]
fn weigh_positions(item: Item<3>, weights: Weights, #[each] out: &mut i32) {
    for (axis, &weight) in weights.by_axis.iter().enumerate() {
        *out += weight * item.position()[axis] as i32;
    }
    if weights.is_negated {
        *out = -*out;
    }
}

#[kernel]
fn look_up(_: Item, table: &[u32], index: usize, #[each] out: &mut u32) {
    *out = table[index];
}

pub(super) async fn a_group_has_phases_collectives_and_atomics(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let queue = device.queue()?;
    let input: Vec<u32> = pattern(3 * LANES, 1).into_iter().map(|value| value % 1000).collect();
    let mut x = queue.upload_new(input.clone())?;
    let mut total = device.alloc(1)?;

    reversed_prefixes::load(&device).await?.launch(&queue, &mut x, &mut total)?;

    let sums = input.chunks(LANES).flat_map(|chunk| (0..LANES).rev().map(|end| chunk[..end].iter().sum()));
    assert_same(
        "prefix sums through shared memory and barriers",
        &read(&queue, &x).await?,
        &sums.collect::<Vec<u32>>(),
    );
    assert_eq!(read(&queue, &total).await?, [input.iter().sum::<u32>()], "the groups' atomic sum is wrong");
    Ok(())
}

pub(super) async fn items_have_three_axes_and_take_a_struct(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let queue = device.queue()?;
    let mut out = device.alloc(3 * 5 * 70)?;
    let weights = Weights { is_negated: true, by_axis: [10_000, 100, 1] };

    weigh_positions::load(&device).await?.launch(&queue, [3, 5, 70], weights, &mut out)?;

    let expected =
        (0..3).flat_map(|z| (0..5).flat_map(move |y| (0..70).map(move |x| -10_000 * z - 100 * y - x)));
    assert_same(
        "the positions of 3 × 5 × 70 items",
        &queue.download(&out)?.await?,
        &expected.collect::<Vec<_>>(),
    );
    Ok(())
}

pub(super) async fn an_index_out_of_bounds_names_the_kernel_and_the_device_works_on(
    open: Open<'_>,
) -> Result<()> {
    let device = open()?;
    let queue = device.queue()?;
    let kernel = look_up::load(&device).await?;
    let table = queue.upload_new(vec![5, 6])?;
    let mut out = device.alloc(3)?;

    let failed = kernel.launch(&queue, &table, 2, &mut out)?.await;
    let poisoned = read(&queue, &out).await;
    kernel.launch(&queue, &table, 1, Output::overwrite(&mut out))?.await?;

    assert!(
        matches!(&failed, Err(Error::Kernel { kernel, .. }) if kernel == "look_up"),
        "the failed check should have reached the status word, the last argument, but the launch gave {failed:?}"
    );
    assert_eq!(poisoned.err(), failed.err(), "reading the output should fail as the launch did");
    assert_eq!(read(&queue, &out).await?, [6; 3]);
    Ok(())
}
