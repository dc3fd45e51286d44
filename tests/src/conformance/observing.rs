//! Timestamps, traces and native operations see work where it really is.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use wakeline::{Dialect, Result, args};

use super::{Open, unless_unsupported};
use crate::{Step, held_queue, pattern, read};

pub(super) async fn timestamps_follow_the_work_and_agree_with_the_hosts_clock(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (first, second, step) = (device.queue()?, device.queue()?, Step::load(&device).await?);
    let (x, mut y) = (device.alloc(8)?, device.alloc(8)?);
    let check = async {
        let (began, start) = (Instant::now(), first.timestamp()?);
        step.apply_slowly(&first, &x, &mut y, 1)?;
        let middle = first.timestamp()?;
        step.apply_slowly(&second, &x, &mut y, 2)?;
        let end = second.timestamp()?;

        let (part, whole) = (middle.since(&start).await?, end.since(&start).await?);

        assert!(
            Duration::from_micros(100) < part && part < whole && whole < 2 * began.elapsed(),
            "{part:?} of {whole:?}"
        );
        assert_eq!(start.since(&end).await?, Duration::ZERO);
        Ok(())
    };
    unless_unsupported(check.await)
}

pub(super) async fn a_trace_has_each_operation_on_its_queue_and_in_order(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (link, compute) = (device.queue()?.named("link"), device.queue()?.named("compute"));
    let (step, mut x, mut y) = (Step::load(&device).await?, device.alloc(8)?, device.alloc(8)?);
    let check = async {
        let tracing = device.trace()?;
        link.upload(pattern(8, 1), &mut x)?;
        step.apply_slowly(&compute, &x, &mut y, 1)?;
        link.download(&y)?;
        compute.host_task("nothing", [], |_| Ok(()))?.await?;
        link.event()?.await?;

        let trace = tracing.finish().await?;

        let find = |lane, name| {
            trace.spans().iter().find(|span| &*span.lane == lane && span.name.starts_with(name)).unwrap()
        };
        let (upload, kernel, download) =
            (find("link", "upload"), find("compute", "mix_in"), find("link", "download"));
        let task = find("host tasks", "nothing");
        assert_eq!((trace.spans().len(), upload.bytes, download.bytes), (4, Some(32), Some(32)));
        // The host's clock and the device's are lined up by a round trip, which a busy machine can make long.
        let middle = kernel.start.midpoint(kernel.end);
        assert!(
            upload.start < middle && middle < download.end && task.end + 1_000_000_000 > middle,
            "{trace:#?}"
        );
        assert!(
            kernel.end - kernel.start > 100_000 && task.end.abs_diff(middle) < 60_000_000_000,
            "{trace:#?}"
        );
        Ok(())
    };
    unless_unsupported(check.await)
}

pub(super) async fn a_native_operation_gets_its_queue_and_buffers_in_its_turn(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let ((writer, gate), queue) = (held_queue(&device)?, device.queue()?);
    let (mut x, (sender, calls)) = (writer.upload_new(pattern(10, 1))?, mpsc::channel());
    let (on_host, whole) = (device.info().capabilities.dialect == Dialect::Host, x.raw());
    let call = move |queue, [raw]: [wakeline::RawBuffer; 1]| {
        if on_host {
            // SAFETY: on the host, the address is that of the buffer's first element, which is ours to write.
            unsafe { *raw.as_ptr::<u32>() += 1000 };
        }
        sender.send((queue, raw)).unwrap();
        Ok(())
    };
    let check = async {
        // SAFETY: the closure writes one element of its buffer, at most.
        let native = unsafe { queue.native("bump", args![x.slice_mut(2..5)?], call) }?;
        assert!(calls.try_recv().is_err());
        gate.open();
        native.await?;

        let (handle, raw) = calls.try_recv().unwrap();
        assert_eq!((handle, raw.memory, raw.offset, raw.bytes), (queue.raw(), whole.memory, 8, 12));
        assert_eq!(read(&queue, &x).await?[2], pattern(10, 1)[2] + if on_host { 1000 } else { 0 });
        Ok(())
    };
    unless_unsupported(check.await)
}
