//! Every kind of copy moves the right bytes, and no others.

use wakeline::{Buffer, Result, Rows};

use super::{Open, assert_same};
use crate::{Random, Step, held_queue, pattern, read};

pub(super) async fn copies_of_any_size_and_offset_touch_only_their_range(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (queue, bytes) = (device.queue()?, |len, salt| {
        pattern(len, salt).iter().map(|&value| value as u8).collect::<Vec<_>>()
    });
    for len in [1, 3, 64, 1001, (1 << 20) + 5] {
        let (mut x, mut y) = (device.alloc::<u8>(len + 9)?, queue.upload_new(bytes(len + 9, 2))?);

        queue.upload(bytes(len, 1), x.slice_mut(3..3 + len)?)?;
        queue.copy(x.slice(2..4 + len)?, y.slice_mut(5..7 + len)?)?;

        let mut expected = bytes(len + 9, 2);
        expected.splice(5..7 + len, [&[0], &*bytes(len, 1), &[0]].concat());
        let found = queue.download(y.slice(1..)?)?.await?;
        assert_same(
            &format!("an upload, a copy and a download of about {len} bytes"),
            &found,
            &expected[1..],
        );
    }
    Ok(())
}

pub(super) async fn zeroing_touches_only_its_range(open: Open<'_>) -> Result<()> {
    let queue = open()?.queue()?;
    for range in [0..0, 0..64, 1..17, 16..19, 8..40, 32..4096, 4097..5000] {
        let mut expected: Vec<u8> = pattern(5100, 1).iter().map(|&value| value as u8 | 1).collect();
        let mut parts = queue.upload_new(expected.clone())?.split(&[64, 5036])?;

        queue.zero(parts[1].slice_mut(range.clone())?)?;

        expected[64..][range.clone()].fill(0);
        let found = [&*queue.download(&parts[0])?.await?, &*queue.download(&parts[1])?.await?].concat();
        assert_same(&format!("zeroing {range:?} of a part that starts at byte 64"), &found, &expected);
    }
    Ok(())
}

pub(super) async fn rectangles_are_copied_within_the_device_and_to_and_from_the_host(
    open: Open<'_>,
) -> Result<()> {
    const LEN: usize = 400;
    let (device, mut random) = (open()?, Random::new(1));
    let queue = device.queue()?;
    // Two parts of one allocation, one of its own, and a host buffer.
    let mut buffers: Vec<Buffer<u32>> = device.alloc(2 * LEN)?.split(&[LEN; 2])?;
    buffers.extend([device.alloc(LEN)?, device.alloc_host(LEN)?]);
    let mut seen = device.alloc(LEN)?;

    for turn in 0..48 {
        let (from, to) = (turn % 4, (turn % 4 + 1 + turn / 4 % 3) % 4);
        let (count, len) = (random.below(9), random.below(20));
        let rows = Rows::new(count, len).with_strides(len + random.below(3) * 7, len + random.below(3) * 7);
        let ([x, y], source, target) =
            (buffers.get_disjoint_mut([from, to]).unwrap(), random.below(99), random.below(99));
        queue.copy(&queue.upload_new(pattern(LEN, turn))?, &mut *x)?;
        queue.copy(&queue.upload_new(pattern(LEN, turn + 100))?, &mut *y)?;

        queue.copy_2d(x.slice(source..)?, y.slice_mut(target..)?, rows)?;

        let mut expected = pattern(LEN, turn + 100);
        for (row, column) in (0..count).flat_map(|row| (0..len).map(move |column| (row, column))) {
            expected[target + row * rows.to_stride + column] =
                pattern(LEN, turn)[source + row * rows.from_stride + column];
        }
        queue.copy(&*y, &mut seen)?;
        assert_same(&format!("{rows:?} from buffer {from} to {to}"), &read(&queue, &seen).await?, &expected);
    }
    Ok(())
}

pub(super) async fn a_copy_between_devices_is_ordered_on_both(open: Open<'_>) -> Result<()> {
    let mut pairs = vec![(open()?, open()?)];
    for other in crate::environment::backends_where(|_| true) {
        pairs.extend([(open()?, other.open(0)?), (other.open(0)?, open()?)]);
    }
    for (source, target) in pairs {
        let ((writer, written), (copier, copied)) = (held_queue(&source)?, held_queue(&target)?);
        let (mut x, mut y) = (writer.upload_new(pattern(500, 1))?, target.alloc(400)?);

        let copy = copier.copy_peer(x.slice(100..)?, &mut y)?;
        let overwritten = source.queue()?.upload(pattern(500, 2), &mut x)?;
        drop(x);
        written.open();
        writer.event()?.await?;
        assert!(copy.status().is_pending());
        copied.open();

        assert_eq!(
            read(&target.queue()?, &y).await?,
            pattern(500, 1)[100..],
            "from {source:?} to {target:?}"
        );
        overwritten.await?;
        assert_eq!(target.counters().bytes_from_peers, 1600);
    }
    Ok(())
}

pub(super) async fn host_tasks_and_copies_share_a_host_buffer_in_program_order(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (disk, link, compute, step) =
        (device.queue()?, device.queue()?, device.queue()?, Step::load(&device).await?);
    let (mut staged, mut x, mut y) =
        (device.alloc_host::<u32>(3000)?, device.alloc(3000)?, device.alloc(3000)?);
    let mut expected = vec![0; 3000];

    for round in 0..12 {
        disk.host_task("fill", wakeline::args![&mut staged], move |args| {
            args.write().copy_from_slice(&pattern(3000, round));
            Ok(())
        })?;
        link.copy(&staged, &mut x)?;
        step.apply(&compute, &x, &mut y, 1)?;
        Step::on_host(&pattern(3000, round), &mut expected, 1);
    }
    link.copy(&y, &mut staged)?;

    let result =
        disk.host_task("collect", wakeline::args![&staged], |args| Ok(args.read::<u32>().to_vec()))?;
    assert_same("12 rounds through one host buffer", &result.await?, &expected);
    Ok(())
}
