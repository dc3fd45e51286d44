//! Work that fails is an error for whoever waits on it, and never a hang.

use wakeline::{Dialect, Error, Grid, Kernel, Result, args};

use super::{Open, unless_unsupported};
use crate::{Step, pattern, read, refusal};

pub(super) async fn a_host_kernels_panic_reaches_all_that_depends_on_it(open: Open<'_>) -> Result<()> {
    let device = open()?;
    if device.info().capabilities.dialect != Dialect::Host {
        return unless_unsupported(Err(Error::Unsupported("this backend runs no host functions".into())));
    }
    let (first, second, step) = (device.queue()?, device.queue()?, Step::load(&device).await?);
    let broken = device.load(&Kernel::new("broken", "", |_| panic!("on purpose"))).await?;
    let (mut x, mut y) = (device.alloc::<u32>(4)?, device.alloc(4)?);

    // SAFETY: the kernel touches nothing.
    let launch = unsafe { first.launch(&broken, Grid::covering(1, 1), args![&mut x]) }?;
    // A backend that defers its work reports this as a fault, perhaps as early as the next submission.
    let dependant = async {
        step.apply(&second, &x, &mut y, 0)?;
        read(&second, &y).await
    };

    assert!(refusal(dependant.await).ends_with("kernel `broken` failed: panicked: on purpose"));
    assert!(refusal(launch.await).ends_with("kernel `broken` failed: panicked: on purpose"));
    Ok(())
}

pub(super) async fn a_native_operations_error_or_panic_reaches_all_that_depends_on_it(
    open: Open<'_>,
) -> Result<()> {
    for (panics, cause) in [(false, "no licence"), (true, "kernel `call` failed: panicked: no licence")] {
        let device = open()?;
        let (queue, other, mut x) = (device.queue()?, device.queue()?, device.alloc::<u32>(4)?);
        let call =
            move |_, _| if panics { panic!("no licence") } else { Err(Error::System("no licence".into())) };

        // SAFETY: the closure touches nothing.
        let outcome = unsafe { queue.native("call", args![&mut x], call) }?.await;

        if matches!(outcome, Err(Error::Unsupported(_))) {
            return unless_unsupported(outcome);
        }
        assert!(refusal(outcome).ends_with(cause) && refusal(read(&other, &x).await).ends_with(cause));
    }
    Ok(())
}

pub(super) async fn a_host_tasks_failure_poisons_its_output_and_nothing_else(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (queue, mut x) = (device.queue()?, device.alloc::<u32>(4)?);
    let (mut input, mut output) = (device.alloc_host::<u32>(4)?, device.alloc_host::<u32>(4)?);

    let task =
        queue.host_task("read", args![&input, &mut output], |_| -> Result<()> { panic!("on purpose") })?;
    queue.copy(&output, &mut x)?;

    let cause = task.await.expect_err("it panicked");
    assert_eq!(cause.to_string(), "host task `read` failed: panicked: on purpose");
    assert_eq!(read(&device.queue()?, &x).await, Err(cause.clone()));
    assert_eq!(queue.event()?.await, Err(cause));
    queue.copy(&queue.upload_new(pattern(4, 1))?, input.slice_mut(..)?)?;
    queue.copy(&input, &mut x)?;
    assert_eq!(read(&queue, &x).await?, pattern(4, 1));
    Ok(())
}
