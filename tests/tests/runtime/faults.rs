//! After a device fault, every future resolves, and no memory is reused.

use std::sync::atomic::Ordering;

use wakeline::backend::Space;
use wakeline::{Error, Result};
use wakeline_tests::{eventually, within_deadline};

use crate::scripted::{FAULTED, FINISHED, LARGE, scripted};
use crate::{Step, held_queue, pattern};

#[test]
fn a_fault_fails_work_in_flight_held_work_and_later_work() -> Result<()> {
    within_deadline(|| {
        let (device, state) = scripted()?;
        let (queue, (held, gate)) = (device.queue()?, held_queue(&device)?);
        let x = queue.upload_new(pattern(64, 1))?;
        let requests = [queue.download(&x)?, device.queue()?.download(&x)?, held.download(&x)?];
        let in_use = device.counters();

        state.store(FAULTED, Ordering::SeqCst);
        gate.open();

        let fault = Error::DeviceFault("the card fell off the bus".into());
        requests.into_iter().for_each(|request| assert_eq!(pollster::block_on(request).unwrap_err(), fault));
        assert_eq!(queue.event().unwrap_err(), fault);
        assert_eq!(device.alloc::<u8>(1).unwrap_err(), fault);
        drop(x);
        assert_eq!(device.counters().device_bytes_in_use, in_use.device_bytes_in_use, "it is leaked");
        assert_eq!(device.counters().pinned_bytes_in_use, in_use.pinned_bytes_in_use, "it is leaked");
        Ok(())
    })
}

#[test]
fn the_core_holds_what_a_backend_cannot_wait_for_and_issues_it_unasked() -> Result<()> {
    within_deadline(|| {
        let (device, state) = scripted()?;
        let (first, second, step) =
            (device.queue()?, device.queue()?, pollster::block_on(Step::load(&device))?);
        let (x, mut y) = (first.upload_new(pattern(8, 1))?, first.upload_new(pattern(8, 2))?);
        step.apply(&first, &x, &mut y, 1)?;

        step.apply(&second, &x, &mut y, 2)?;
        assert_eq!((device.counters().launches, device.counters().held), (1, 1));
        state.store(FINISHED, Ordering::SeqCst);

        eventually("the held launch was issued", || device.counters().launches == 2);
        Ok(())
    })
}

#[test]
fn running_out_of_memory_waits_for_dropped_buffers_that_are_in_flight() -> Result<()> {
    within_deadline(|| {
        let (device, _) = scripted()?;
        drop(device.alloc::<u8>(LARGE)?);

        let _second = device.alloc::<u8>(LARGE)?;

        let in_use = LARGE as u64;
        assert_eq!(
            device.alloc::<u8>(LARGE).unwrap_err(),
            Error::out_of_memory(Space::Device, in_use, in_use)
        );
        Ok(())
    })
}
