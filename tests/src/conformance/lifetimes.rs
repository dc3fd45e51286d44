//! The runtime owns what is in flight, and reuses memory only afterwards.

use wakeline::{Error, Result};

use super::{Open, assert_same};
use crate::{Step, eventually, held_queue, pattern, read, refusal};

pub(super) async fn a_future_dropped_or_forgotten_in_flight_is_harmless(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let ((queue, gate), step) = (held_queue(&device)?, Step::load(&device).await?);
    let (mut x, mut y) = (device.alloc(5000)?, device.alloc(5000)?);
    let mut pinned = device.alloc_pinned(5000)?;
    pinned.copy_from_slice(&pattern(5000, 1));

    drop(queue.upload(pinned, &mut x)?);
    std::mem::forget(queue.upload(pattern(5000, 2), &mut y)?);
    drop(step.apply(&queue, &x, &mut y, 5)?);
    std::mem::forget(step.apply(&queue, &x, &mut y, 6)?);
    drop(queue.download(&y)?);
    drop(queue.download_into(&y, vec![0; 5000])?);
    // If anything had been freed, these would get its memory.
    let (mut bystander, mut on_heap) = (device.alloc_pinned::<u32>(5000)?, vec![0u32; 5000]);
    bystander.fill(9);
    on_heap.fill(9);
    gate.open();

    let mut expected = pattern(5000, 2);
    [5, 6].into_iter().for_each(|k| Step::on_host(&pattern(5000, 1), &mut expected, k));
    assert_same("work whose futures were dropped", &read(&queue, &y).await?, &expected);
    assert!(
        bystander.iter().chain(&on_heap).all(|&value| value == 9),
        "a download wrote to memory that had been reused"
    );
    Ok(())
}

pub(super) async fn a_buffer_dropped_in_flight_is_reused_only_when_its_work_has_ended(
    open: Open<'_>,
) -> Result<()> {
    let device = open()?;
    let ((held, gate), free, step) = (held_queue(&device)?, device.queue()?, Step::load(&device).await?);
    let (x, mut y) = (free.upload_new(pattern(1024, 1))?, device.alloc(1024)?);
    step.apply(&held, &x, &mut y, 0)?;

    drop(x);
    let _bystander = free.upload_new(pattern(1024, 2))?;
    free.event()?.await?;
    assert_eq!(device.counters().device_allocations, 3);
    gate.open();

    eventually("the memory came back unasked", || device.counters().device_bytes_in_use == 2 * 4096);
    assert_eq!(read(&free, &y).await?, pattern(1024, 1));
    assert_eq!(read(&free, &device.alloc::<u32>(1024)?).await?, [0; 1024], "reused memory is zeroed");
    assert_eq!(device.counters().device_allocations, 3);
    Ok(())
}

pub(super) async fn work_outlives_its_queue_its_buffers_and_its_device(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (queue, gate) = held_queue(&device)?;
    let download = queue.download(&queue.upload_new(pattern(77, 1))?)?;

    drop((queue, device));
    gate.open();

    assert_eq!(*download.await?, pattern(77, 1));
    Ok(())
}

pub(super) async fn a_transfer_hands_back_the_memory_that_it_took(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (queue, mut x) = (device.queue()?, device.alloc::<u32>(6)?);
    let mut pinned = device.alloc_pinned(3)?;
    assert_eq!(*pinned, [0; 3]);
    pinned.copy_from_slice(&[4, 5, 6]);
    let address = pinned.as_ptr();

    let pinned = queue.upload(pinned, x.slice_mut(1..4)?)?.await?;
    let pinned = queue.download_into(x.slice(2..=4)?, pinned)?.await?;

    assert_eq!((pinned.as_ptr(), &*pinned), (address, &[5, 6, 0][..]));
    Ok(())
}

pub(super) async fn empty_buffers_are_ordinary(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (queue, step) = (device.queue()?, Step::load(&device).await?);
    let (x, mut y) = (queue.upload_new(Vec::new())?, device.alloc(0)?);

    step.apply(&queue, &x, &mut y, 1)?.await?;
    queue.copy(&x, &mut y)?.await?;
    queue.copy_2d(&x, &mut y, wakeline::Rows::new(3, 0).with_strides(0, 9))?.await?;
    queue.copy_peer(&open()?.alloc(0)?, &mut y)?.await?;
    queue.copy(&device.alloc_host(0)?, &mut y)?.await?;
    device.record(|| Ok(()))?.replay()?.await?;

    assert_eq!((read(&queue, &y).await?, device.counters().launches), (vec![], 0));
    Ok(())
}

pub(super) async fn an_impossible_allocation_is_an_error_with_its_size(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let error = device.alloc::<u8>(1 << 60).unwrap_err();

    assert!(matches!(error, Error::OutOfMemory { requested, .. } if requested == 1 << 60), "{error}");
    assert!(refusal(device.alloc::<u64>(usize::MAX)).ends_with("exceed the address space"));
    assert_eq!(read(&device.queue()?, &device.alloc(2)?).await?, [0, 0]);
    Ok(())
}

pub(super) async fn memory_that_running_work_uses_is_not_reused(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (slow, fast, step) = (device.queue()?, device.queue()?, Step::load(&device).await?);
    let (x, mut y) = (slow.upload_new(pattern(64, 1))?, device.alloc(64)?);

    std::mem::forget(step.apply_slowly(&slow, &x, &mut y, 0)?);
    drop(x);
    device.queue()?.event()?.await?;
    let bystanders = (0..4).map(|_| fast.upload_new(pattern(64, 2))).collect::<Result<Vec<_>>>()?;

    assert_eq!(read(&slow, &y).await?, pattern(64, 1));
    assert_eq!(read(&fast, &bystanders[0]).await?, pattern(64, 2));
    Ok(())
}
