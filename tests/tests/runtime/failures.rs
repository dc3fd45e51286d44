//! Bad calls are refused, and failed work poisons its output and nothing else.

use wakeline::{Arg, Error, Gate, Grid, Kernel, Result, args};
use wakeline_tests::{on_every_backend, on_every_device, within_deadline};

use crate::{Step, pattern, read, refusal};

#[test]
fn bad_calls_are_refused_with_their_cause() {
    on_every_backend(|backend| {
        let (device, other) = (backend.open(0)?, backend.open(0)?);
        let (queue, mut x) = (device.queue()?, device.alloc::<u32>(4)?);
        let foreign_step = pollster::block_on(Step::load(&other))?;

        assert_eq!(refusal(queue.upload(vec![1; 3], &mut x)), "cannot copy 3 elements into 4");
        assert_eq!(refusal(queue.download_into(&x, vec![1; 5])), "cannot copy 4 elements into 5");
        assert_eq!(refusal(x.slice(3..5)), "3..5 is not a range of 4 elements");
        assert_eq!(refusal(queue.copy(&other.alloc(4)?, &mut x)), "a buffer belongs to another device");
        let foreign = refusal(foreign_step.apply(&queue, &device.alloc(4)?, &mut x, 0));
        assert_eq!(foreign, "kernel `mix_in` was loaded on another device");
        assert_eq!(refusal(x.split(&[1, 2])), "parts of [1, 2] elements do not make up a buffer of 4");
        queue.event()?.wait()
    });
}

#[test]
fn a_host_kernels_panic_poisons_what_depends_on_it() -> Result<()> {
    within_deadline(|| {
        pollster::block_on(async {
            let device = wakeline::open("reference")?;
            let (queue, step) = (device.queue()?, Step::load(&device).await?);
            let broken = device.load(&Kernel::new("broken", "", |_| panic!("on purpose"))).await?;
            let (input, mut x, mut y) =
                (queue.upload_new(pattern(4, 1))?, device.alloc::<u32>(4)?, device.alloc(4)?);
            let cause = Error::Kernel { kernel: "broken".into(), reason: "panicked: on purpose".into() };

            // SAFETY: the kernel touches nothing.
            let failed = unsafe { queue.launch(&broken, Grid::covering(1, 1), args![&input, &mut x]) }?;
            step.apply(&device.queue()?, &x, &mut y, 0)?;

            assert_eq!(failed.await, Err(cause.clone()));
            assert_eq!(read(&device.queue()?, &y).await, Err(cause.clone()));
            assert_eq!(read(&queue, &input).await?, pattern(4, 1), "what it only read is sound");
            assert_eq!(queue.event()?.await, Err(cause.clone()));
            assert_eq!(queue.event()?.await, Ok(()), "a queue reports a failure once");

            queue.upload(vec![1], x.slice_mut(..1)?)?;
            assert_eq!(read(&queue, &x).await, Err(cause), "a partial write leaves the poison");
            queue.upload(pattern(4, 2), &mut x)?;
            assert_eq!(read(&queue, &x).await?, pattern(4, 2));
            Ok(())
        })
    })
}

#[test]
fn a_host_kernel_cannot_write_what_was_passed_to_be_read() -> Result<()> {
    let device = wakeline::open("reference")?;
    let kernel = pollster::block_on(device.load(&Kernel::new("k", "", |args| args.write::<u8>().fill(1))))?;
    let (queue, x) = (device.queue()?, device.alloc::<u8>(1)?);

    // SAFETY: a host function's arguments are checked.
    let launch = |arg| unsafe { queue.launch(&kernel, Grid::covering(1, 1), [arg]) }?.wait();

    for arg in [Arg::from(&x), Arg::from(1u8)] {
        assert_eq!(refusal(launch(arg)), "kernel `k` failed: panicked: argument 0 is not a writable buffer");
    }
    Ok(())
}

#[test]
fn a_dropped_gate_releases_its_queue_and_is_reported() {
    on_every_device(async |device| {
        let (queue, gate) = (device.queue()?, Gate::new());
        queue.follow(&gate.event())?;
        let x = queue.upload_new(pattern(5, 1))?;

        drop(gate);

        assert_eq!(read(&queue, &x).await?, pattern(5, 1));
        assert_eq!(queue.event()?.await, Err(Error::GateDropped));
        Ok(())
    });
}
