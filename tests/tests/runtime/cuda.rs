//! What only the CUDA backend has: its sources, its handles and its faults.

use std::sync::Arc;

use cudarc::driver::{CudaContext, DevicePtr, result};
use wakeline::backend::{Memory, QueueHandle};
use wakeline::{Capabilities, Dialect, Error, Grid, Kernel, args};
use wakeline_tests::{eventually, rerun, role, skip, within_deadline};

use crate::app_kernels::app_kernels;
use crate::{Step, held_queue, pattern, read};

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

fn on_a_card(test: impl AsyncFnOnce() -> Result) {
    match wakeline::cuda::devices() {
        Ok(_) => within_deadline(|| pollster::block_on(test())).unwrap(),
        Err(why) => skip("cuda", why),
    }
}

/// With those that the core launches by itself, and those of the tests.
fn all_kernels() -> Vec<Kernel> {
    use wakeline::comm::joint_kernels;
    let joint = [joint_kernels::<f64>(), joint_kernels::<i8>()].concat();
    [app_kernels(), joint, wakeline_tests::conformance::kernels().to_vec()].concat()
}

/// A source that the core cannot read would be launched unchecked, and no other test would fail.
#[test]
fn the_parameters_of_every_source_of_ours_are_read() -> Result {
    use wakeline_kmeans::{Assignment, DType};
    let kernels = [
        app_kernels(),
        wakeline_allreduce::kernels::<f32>(Some(wakeline::comm::ReduceOp::Sum), 4),
        wakeline_kmeans::kernels(DType::F16, 128, Assignment::Wgmma),
        wakeline_kmeans::kernels(DType::F64, 301, Assignment::Mma),
    ];
    let mut hopper = Capabilities::new(Dialect::Cuda);
    hopper.compute_capability = 90;
    let host = wakeline::open("reference")?;
    let queue = host.queue()?;

    for kernel in kernels.concat() {
        let (source, _) = kernel.source_for(&hopper);
        let loaded = pollster::block_on(host.load(&Kernel::new(&source.name, source.text, |_| ())))?;
        // SAFETY: the host function does nothing.
        let launch = unsafe { queue.launch(&loaded, Grid::covering(1, 1), []) };
        assert!(launch.is_err(), "`{}` is not checked", source.name);
    }
    Ok(())
}

/// Only NVRTC 12 compiles for these.
#[test]
fn nvrtc_compiles_every_cuda_source_for_cards_before_turing() {
    for (index, kernel) in all_kernels().iter().enumerate() {
        match wakeline::cuda::compile(kernel, [70, 61][index % 2]) {
            Err(why @ Error::Unavailable { .. }) => return skip("nvrtc12", why),
            cubin => assert_eq!(cubin.unwrap()[..4], *b"\x7fELF"),
        }
    }
}

#[test]
fn a_card_that_nvrtc_does_not_know_gets_ptx() {
    let ptx = match wakeline::cuda::compile(&Step::kernel(), 990) {
        Err(why @ Error::Unavailable { .. }) => return skip("ptx", why),
        ptx => ptx.unwrap(),
    };

    let text = std::ffi::CStr::from_bytes_with_nul(&ptx).unwrap().to_str().unwrap();
    assert!(text.contains(".entry mix_in("), "{text}");
}

#[test]
fn nvrtc_compiles_every_cuda_source_for_old_and_new_cards() {
    let kernels = all_kernels();
    for (kernel, compute_capability) in kernels.iter().flat_map(|kernel| [(kernel, 75), (kernel, 90)]) {
        match wakeline::cuda::compile(kernel, compute_capability) {
            Err(why @ Error::Unavailable { .. }) => return skip("nvrtc", why),
            cubin => assert_eq!(cubin.unwrap()[..4], *b"\x7fELF"),
        }
    }
}

#[test]
fn a_context_a_stream_and_an_allocation_of_cudarc_are_adopted_and_given_back() {
    on_a_card(async || {
        for context in [CudaContext::new(0)?, CudaContext::new_non_primary(0, 0)?] {
            for stream in [context.default_stream(), context.new_stream()?] {
                let theirs = Arc::new(stream.clone_htod(&pattern(5000, 1))?);
                let address = theirs.device_ptr(&stream).0 as usize;
                // SAFETY: each handle is valid while its owner lives, and the allocation is used only once it is idle.
                let (device, queue, mut y) = unsafe {
                    let device = wakeline::cuda::adopt(context.cu_ctx() as usize, context.clone())?;
                    let queue = device.adopt_queue(QueueHandle(stream.cu_stream() as usize), stream.clone());
                    let y = queue.adopt_buffer(Memory::at(address), 5000, theirs.clone())?;
                    (device, queue, y)
                };
                let (other, step) = (device.queue()?, Step::load(&device).await?);
                let x = other.upload_new(pattern(5000, 2))?;

                step.apply(&other, &x, &mut y, 1)?;
                device
                    .record(|| (2..4).try_for_each(|k| step.apply(&queue, &x, &mut y, k).map(drop)))?
                    .replay()?;
                y.idle().await?;

                let mut expected = pattern(5000, 1);
                [1, 2, 3, 2, 3].into_iter().for_each(|k| Step::on_host(&pattern(5000, 2), &mut expected, k));
                assert_eq!((stream.clone_dtoh(&*theirs)?, y.raw().address), (expected, address));
                drop(y);
                eventually("the owner was dropped", || Arc::strong_count(&theirs) == 1);
            }
            eventually("the context was let go", || Arc::strong_count(&context) == 1);
        }
        Ok(())
    });
}

#[test]
fn our_context_stream_and_memory_work_with_the_drivers_own_calls() {
    on_a_card(async || {
        let device = wakeline::open("cuda")?;
        let (queue, gate) = held_queue(&device)?;
        let (mut x, mut seen) = (queue.upload_new(pattern(100, 1))?, vec![0u32; 100]);
        // SAFETY: the driver clears the second half of the buffer, on the stream that it is given.
        unsafe {
            queue.native("clear", args![x.slice_mut(50..)?], |stream, [half]| {
                let cleared = result::memset_d8_async(half.address as u64, 0, half.bytes, stream.0 as _);
                cleared.map_err(|error| Error::System(error.to_string()))
            })
        }?;
        gate.open();
        x.idle().await?;

        // SAFETY: the context, the stream and the buffer are live, and the copy ends before they are used again.
        unsafe {
            result::ctx::set_current(device.raw_context() as _)?;
            result::memcpy_dtoh_async(&mut seen, x.raw().address as u64, queue.raw().0 as _)?;
            result::stream::synchronize(queue.raw().0 as _)?;
        }

        assert_eq!(seen, [pattern(50, 1), vec![0; 50]].concat());
        Ok(())
    });
}

/// A fault spoils the context for the whole process, so the test runs itself again.
#[test]
fn an_illegal_address_reaches_the_awaiting_task_as_an_error() {
    on_a_card(async || {
        if role().is_none() {
            let child = rerun(None, "child");
            assert!(
                child.status == Some(0) && child.stdout.contains("<CUDA_ERROR_ILLEGAL_ADDRESS>"),
                "{child:#?}"
            );
            return Ok(());
        }
        let device = wakeline::open("cuda")?;
        let (queue, other, (held, gate)) = (device.queue()?, device.queue()?, held_queue(&device)?);
        let source =
            "KERNEL void stray(OUT(u32, x), u64 address) { BIND(x); x[0] = *(volatile u32 *)address; }";
        let (stray, mut x) =
            (device.load(&Kernel::new("stray", source, |_| ())).await?, device.alloc::<u32>(1)?);
        let waiting = held.download(&device.alloc::<u32>(1)?)?;

        // SAFETY: it is not: the kernel reads an address that is not mapped. This process does nothing else.
        let launch = unsafe { queue.launch(&stray, Grid::covering(1, 1), args![&mut x, 8u64]) }?;

        let errors = [read(&other, &x).await.err(), launch.await.err(), queue.event().err()];
        gate.open();
        for error in errors.into_iter().chain([waiting.await.err()]) {
            assert!(
                matches!(&error, Some(Error::DeviceFault(why)) if why.contains("ILLEGAL_ADDRESS")),
                "{error:?}"
            );
        }
        println!("<CUDA_ERROR_ILLEGAL_ADDRESS>");
        Ok(())
    });
}
