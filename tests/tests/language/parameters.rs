//! What an item gets for each kind of parameter, and what a launch checks.

use wakeline::lang::*;
use wakeline::{Error, Output};
use wakeline_tests::{on_every_device, on_every_lowering};

use crate::{fetch, floats, numbers};

#[kernel]
fn axpy<T: Float>(item: Item, a: T, x: &[T], #[each] y: &mut T) {
    *y += a * x[item.index()];
}

#[test]
fn each_item_owns_one_element() {
    on_every_lowering(async |device| {
        let (queue, kernel) = (device.queue()?, axpy::load(&device).await?);
        for len in [0, 1, 255, 257, 3000] {
            let (x, y) = (floats(1, len), floats(2, len));
            let mut sums = queue.upload_new(y.clone())?;

            kernel.launch(&queue, 0.3, &queue.upload_new(x.clone())?, &mut sums)?;

            let expected: Vec<_> = x.iter().zip(y).map(|(x, y)| y + 0.3 * x).collect();
            assert_eq!(fetch(&queue, &sums).await?, expected);
        }
        Ok(())
    });
}

#[test]
fn a_large_launch_reaches_every_item_once() {
    on_every_device(async |device| {
        let (queue, len) = (device.queue()?, 700_001);
        let x = floats(3, len);
        let mut y = device.alloc(len + 2)?;

        axpy::load(&device).await?.launch(
            &queue,
            1.0,
            &queue.upload_new(x.clone())?,
            y.slice_mut(1..=len)?,
        )?;

        assert_eq!(fetch(&queue, &y).await?, [&[0.0], &x[..], &[0.0]].concat());
        Ok(())
    });
}

#[kernel]
fn coordinates<const AXES: usize>(item: Item<AXES>, #[each] out: &mut [u64; 5]) {
    for axis in 0..AXES {
        out[axis] = (item.shape()[axis] * 1_000_000 + item.position()[axis]) as u64;
    }
    (out[3], out[4]) = (item.index() as u64, item.count() as u64);
}

async fn check_coordinates<const AXES: usize>(
    device: &wakeline::Device,
    shape: [usize; AXES],
) -> wakeline::Result<()> {
    let (queue, count) = (device.queue()?, shape.iter().product());
    let mut out = device.alloc(count)?;

    coordinates::load(device).await?.launch(&queue, shape, &mut out)?;

    for (index, found) in fetch(&queue, &out).await?.into_iter().enumerate() {
        let mut expected = [0, 0, 0, index as u64, count as u64];
        for axis in 0..AXES {
            let stride: usize = shape[axis + 1..].iter().product();
            expected[axis] = (shape[axis] * 1_000_000 + index / stride % shape[axis]) as u64;
        }
        assert_eq!(found, expected, "in {shape:?}");
    }
    Ok(())
}

#[test]
fn items_are_numbered_in_row_major_order() {
    on_every_lowering(async |device| {
        check_coordinates(&device, [300]).await?;
        for shape in [[3, 300], [70, 5], [0, 4], [4, 0], [1, 1]] {
            check_coordinates(&device, shape).await?;
        }
        for shape in [[3, 5, 70], [130, 1, 2], [2, 0, 2]] {
            check_coordinates(&device, shape).await?;
        }
        // In a launch of this size, a GPU gives each work-item several items.
        let outer = 391 * device.info().capabilities.compute_units.max(1) as usize;
        if device.info().kind == wakeline::DeviceKind::Gpu {
            check_coordinates(&device, [4 * outer - 1, 33]).await?;
            check_coordinates(&device, [outer, 3, 33]).await?;
        }
        Ok(())
    });
}

#[kernel]
fn count_rows(item: Item<2>, total: &Atomic<u64>) {
    let [row, column] = item.position();
    if column == 128 {
        total.fetch_add(row as u64);
    }
}

#[test]
fn a_shape_may_have_more_rows_than_an_axis_of_a_grid() {
    on_every_device(async |device| {
        let (queue, rows) = (device.queue()?, 70_001);
        let mut total = device.alloc(1)?;

        count_rows::load(&device).await?.launch(&queue, [rows, 129], &mut total)?;

        assert_eq!(fetch(&queue, &total).await?, [(0..rows as u64).sum::<u64>()]);
        Ok(())
    });
}

#[kernel]
fn running_sums(
    _: Item,
    width: usize,
    #[chunk(width)] x: &[u32],
    #[chunk(width)] sums: &mut [u32],
    #[each] len: &mut u8,
) {
    let mut sum = 0;
    for (out, &value) in sums.iter_mut().zip(x) {
        sum += value;
        *out = sum;
    }
    *len = x.len() as u8;
}

#[test]
fn the_last_chunk_may_be_short() {
    on_every_lowering(async |device| {
        let (queue, x) = (device.queue()?, numbers(4, 47, 100));
        let (mut sums, mut lens) = (device.alloc(47)?, device.alloc(5)?);

        running_sums::load(&device).await?.launch(
            &queue,
            10,
            &queue.upload_new(x.clone())?,
            Output::overwrite(&mut sums),
            &mut lens,
        )?;

        let expected: Vec<u32> = (0..47).map(|at| x[at / 10 * 10..=at].iter().sum()).collect();
        assert_eq!(fetch(&queue, &sums).await?, expected);
        assert_eq!(fetch(&queue, &lens).await?, [10, 10, 10, 10, 7]);
        Ok(())
    });
}

#[kernel]
pub(crate) fn label_rows(item: Item, offsets: &[i32], #[rows(offsets)] labels: &mut [u32]) {
    for (position, label) in labels.iter_mut().enumerate() {
        *label = (100 * item.index() + position) as u32;
    }
}

#[test]
fn an_item_owns_the_row_between_its_offsets() {
    on_every_lowering(async |device| {
        let queue = device.queue()?;
        let mut labels = queue.upload_new(vec![7; 8])?;

        label_rows::load(&device).await?.launch(
            &queue,
            &queue.upload_new(vec![1, 3, 3, 6, 7])?,
            &mut labels,
        )?;

        assert_eq!(fetch(&queue, &labels).await?, [7, 0, 1, 200, 201, 202, 300, 7]);
        Ok(())
    });
}

#[derive(Clone, Copy, Value)]
struct Nothing;

/// It has padding, and fields that C has no name for.
#[derive(Clone, Copy, Value)]
struct Settings {
    is_on: bool,
    scale: f64,
    nothing: Nothing,
    pair: (u8, usize),
    weights: [i16; 3],
}

#[kernel]
fn unpack(
    _: Item,
    _empty: Nothing,
    settings: Settings,
    flag: bool,
    #[constant] extra: Settings,
    bias: &f64,
    #[each] out: &mut f64,
) {
    for one in [settings, extra] {
        let Settings { scale, pair: (small, large), .. } = one;
        if one.is_on && flag {
            *out = *out * 10.0 + scale * f64::from(small) + large as f64 + f64::from(one.weights[2]) + *bias;
        }
    }
}

#[test]
fn structs_arrive_whole_from_the_launch_and_from_the_load() {
    on_every_lowering(async |device| {
        let queue = device.queue()?;
        let settings =
            Settings { is_on: true, scale: 0.5, nothing: Nothing, pair: (6, 1 << 40), weights: [1, 2, -9] };
        let extra = Settings { scale: 2.0, pair: (4, 1), ..settings };
        let mut out = device.alloc(2)?;

        let kernel = unpack::load(&device, extra).await?;
        kernel.launch(&queue, Nothing, settings, true, &queue.upload_new(vec![0.25])?, &mut out)?;

        let expected = (3.0 + (1u64 << 40) as f64 - 9.0 + 0.25) * 10.0 + 8.0 + 1.0 - 9.0 + 0.25;
        assert_eq!(fetch(&queue, &out).await?, [expected; 2]);
        Ok(())
    });
}

#[test]
fn lengths_that_disagree_are_refused_by_name() {
    on_every_device(async |device| {
        let queue = device.queue()?;
        let (x, mut sums, mut lens) = (device.alloc(47)?, device.alloc(47)?, device.alloc(4)?);
        let (chunked, shaped) = (running_sums::load(&device).await?, coordinates::<2>::load(&device).await?);
        let (counting, by_rows) = (count_rows::load(&device).await?, label_rows::load(&device).await?);

        let refusals = [
            (chunked.launch(&queue, 10, &x, &mut sums, &mut lens), "`len` is for 4 items, but `x` is for 5"),
            (chunked.launch(&queue, 0, &x, &mut sums, &mut lens), "the chunks of `x` have no length"),
            (
                shaped.launch(&queue, [2, 3], &mut device.alloc(5)?),
                "`out` is for 5 items, but the shape [2, 3] is for 6",
            ),
            (counting.launch(&queue, [1, 1], &mut device.alloc(2)?), "`total` must have one element, not 2"),
            (counting.launch(&queue, [usize::MAX, 2], &mut device.alloc(1)?), "too long for a grid"),
            (by_rows.launch(&queue, &device.alloc(0)?, &mut sums), "`offsets` needs one more offset"),
        ];

        for (outcome, expected) in refusals {
            assert!(
                matches!(&outcome, Err(Error::InvalidArgument(text)) if text.contains(expected)),
                "{outcome:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn a_launch_can_be_recorded() {
    on_every_device(async |device| {
        let (queue, kernel) = (device.queue()?, axpy::load(&device).await?);
        let (mut x, mut y) = (queue.upload_new(vec![1.0f32, 2.0])?, device.alloc(2)?);
        let mut recording = device.record(|| {
            kernel.launch(&queue, 2.0, &x, &mut y)?;
            kernel.launch(&queue, 1.0, &y, &mut x)
        })?;

        recording.replay()?;

        assert_eq!(fetch(&queue, &y).await?, [8.0, 16.0]);
        assert_eq!(fetch(&queue, &x).await?, [11.0, 22.0]);
        Ok(())
    });
}
