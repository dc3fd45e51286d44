//! A budget bounds what a device takes from its backend.

use wakeline::{Error, Space};
use wakeline_tests::on_every_device;

use crate::{Step, pattern, read, refusal};

#[test]
fn what_adds_up_to_the_budget_fits_and_one_more_is_refused_with_the_sizes() {
    on_every_device(async |device| {
        device.set_budget(Space::Device, Some(1 << 20));
        // The pool would round each of these up, were there no budget.
        let _held = [device.alloc::<u8>((1 << 19) + 256)?, device.alloc((1 << 19) - 256)?];

        let error = device.alloc::<u32>(3).unwrap_err();

        assert!(matches!(error, Error::OutOfMemory { budget, .. } if budget == device.budget(Space::Device)));
        let message = "out of device memory: 12 bytes requested with 1048576 in use, of a budget of 1048576";
        assert_eq!(error.to_string(), message);
        device.alloc_pinned::<u8>(2 << 20)?;
        device.set_budget(Space::Device, None);
        device.alloc::<u32>(3).map(drop)
    });
}

#[test]
fn cached_and_draining_memory_makes_room() {
    on_every_device(async |device| {
        device.set_budget(Space::Device, Some(3 * 4096));
        let (queue, step) = (device.queue()?, Step::load(&device).await?);
        let (mut y, mut expected) = (device.alloc(1024)?, vec![0; 1024]);

        for round in 0..30 {
            let len = 1024 + 64 * (round % 9);
            step.apply(&queue, &queue.upload_new(pattern(len, round))?, &mut y, 1)?;
            Step::on_host(&pattern(len, round), &mut expected, 1);
            assert!(device.counters().device_bytes_in_use <= 3 * 4096);
        }

        assert_eq!(read(&queue, &y).await?, expected);
        Ok(())
    });
}

#[test]
fn a_lowered_budget_binds_the_pinned_memory_that_is_cached() {
    on_every_device(async |device| {
        let (kept, freed_later) = (device.alloc_pinned::<u8>(4096)?, device.alloc_host::<u8>(4096)?);

        device.set_budget(Space::Pinned, Some(4096));
        drop(freed_later);

        assert!(refusal(device.alloc_pinned::<u8>(4096)).starts_with("out of pinned memory: 4096 bytes"));
        drop(kept);
        device.alloc_pinned::<u8>(4096).map(drop)
    });
}

#[test]
fn a_loop_whose_sizes_shrink_a_little_allocates_once() {
    wakeline_tests::on_every_device(async |device| {
        for tenths in (14..20).rev() {
            let buffer = device.alloc::<u8>((tenths << 20) / 10)?;
            device.queue()?.download(buffer.slice(..1)?)?.await?;
            drop(buffer);
            wakeline_tests::eventually("it is back in the pool", || {
                device.counters().device_bytes_in_use == 0
            });
        }
        assert_eq!(device.counters().device_allocations, 1);
        Ok(())
    });
}
