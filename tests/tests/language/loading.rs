//! What is compiled for a kernel, and when.

use wakeline::lang::*;
use wakeline::{Device, Error, Result};
use wakeline_tests::{Compiled, interpreted_into, within_deadline};

use crate::fetch;

#[kernel]
fn add(_: Item, #[constant] term: u32, #[each] x: &mut u32) {
    *x += term;
}

#[kernel]
fn copy(item: Item, from: &[u32], #[each] to: &mut u32) {
    *to = from[item.index()];
}

#[kernel(cold)]
fn copy_once(item: Item, from: &[u32], #[each] to: &mut u32) {
    *to = from[item.index()];
}

#[kernel(no_host)]
fn square_on_a_device(_: Item, #[each] x: &mut u32) {
    *x *= *x;
}

/// Runs a test on a device that poses as a GPU.
fn on_a_gpu(test: impl AsyncFnOnce(Device, Compiled) -> Result<()>) {
    let compiled = Compiled::default();
    let device = interpreted_into(1, &compiled).unwrap();
    within_deadline(|| pollster::block_on(test(device, compiled))).unwrap();
}

#[test]
fn a_preload_compiles_what_later_loads_need() {
    on_a_gpu(async |device, compiled| {
        let mut preload =
            device.preload().with_kernels(|| Ok(vec![add::definition(1)?, copy::definition()?]));
        // One closure with other captures loads other kernels.
        for term in [2, 3] {
            preload = preload.with(async move |device| add::load(device, term).await);
        }
        preload.await;
        let mut names = compiled.names();
        names.sort();
        assert_eq!(names, ["add", "add", "add", "copy", "copy"]);

        let queue = device.queue()?;
        let mut x = queue.upload_new(vec![10, 20])?;
        for term in 1..=3 {
            add::load(&device, term).await?.launch(&queue, &mut x)?;
        }
        copy::load(&device).await?;

        assert_eq!(fetch(&queue, &x).await?, [16, 26]);
        assert_eq!(compiled.names().len(), 5);
        Ok(())
    });
}

#[test]
fn a_load_that_fails_or_panics_does_not_hold_up_the_others() {
    on_a_gpu(async |device, compiled| {
        device
            .preload()
            .with(async |_| Err::<(), _>(Error::data("it failed")))
            .with_kernels(|| panic!("it panicked"))
            .with(copy_once::load)
            .await;
        assert_eq!(compiled.names(), ["copy_once"]);
        Ok(())
    });
}

#[test]
fn a_cold_kernel_has_one_form_and_still_checks_its_indices() {
    on_a_gpu(async |device, compiled| {
        let queue = device.queue()?;
        let kernel = copy_once::load(&device).await?;
        let from = queue.upload_new(vec![4, 5, 6])?;
        let mut to = queue.alloc(3)?;

        kernel.launch(&queue, &from, &mut to)?;

        assert_eq!(fetch(&queue, &to).await?, [4, 5, 6]);
        assert!(matches!(kernel.launch(&queue, from.slice(1..)?, &mut to)?.await, Err(Error::Kernel { .. })));
        assert_eq!(compiled.names(), ["copy_once"]);
        Ok(())
    });
}

#[test]
fn a_kernel_with_no_host_function_runs_on_a_device_and_is_refused_by_the_host() {
    on_a_gpu(async |device, _| {
        let queue = device.queue()?;
        let mut x = queue.upload_new(vec![3, 7])?;
        square_on_a_device::load(&device).await?.launch(&queue, &mut x)?;
        assert_eq!(fetch(&queue, &x).await?, [9, 49]);

        let refusal = square_on_a_device::load(&wakeline::reference::open()?).await.unwrap_err();
        assert!(refusal.to_string().ends_with("has no function for the host"), "{refusal}");
        Ok(())
    });
}
