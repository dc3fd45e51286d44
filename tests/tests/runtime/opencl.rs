//! OpenCL's handles, in both directions.

use std::sync::Arc;

use ocl::ffi;
use wakeline::backend::{Memory, MemoryHandle, QueueHandle};
use wakeline::{Arg, Error, Grid, Kernel, args};
use wakeline_tests::{eventually, skip, within_deadline};

use crate::{Step, pattern, read, refusal};

#[test]
fn a_context_a_queue_and_a_buffer_of_ocl_are_adopted_and_given_back() {
    if let Err(why) = wakeline::opencl::devices() {
        return skip("opencl", why);
    }
    let test = async |platform| -> Result<(), Box<dyn std::error::Error>> {
        let id = ocl::Device::first(platform)?;
        let context = ocl::Context::builder().platform(platform).devices(id).build()?;
        let their_queue = ocl::Queue::new(&context, id, None)?;
        let theirs = ocl::Buffer::builder()
            .queue(their_queue.clone())
            .len(500)
            .copy_host_slice(&pattern(500, 1))
            .build()?;
        let theirs: Arc<ocl::Buffer<u32>> = Arc::new(theirs);
        let memory = Memory::new(MemoryHandle(theirs.as_core().as_ptr() as usize), 0);
        // SAFETY: each handle is valid while its owner lives, and the buffer is used only once it is idle.
        let (device, queue, mut y) = unsafe {
            let device = wakeline::opencl::adopt(context.as_ptr() as usize, id.as_core().as_raw() as usize)?;
            let queue = device.adopt_queue(QueueHandle(their_queue.as_ptr() as usize), their_queue.clone());
            let y = queue.adopt_buffer::<u32>(memory, 500, theirs.clone())?;
            (device, queue, y)
        };
        let (other, step) = (device.queue()?, Step::load(&device).await?);

        step.apply(&other, &other.upload_new(pattern(500, 2))?, &mut y, 1)?;
        // SAFETY: the driver fills the view, on the queue that it is given, and copies the pattern.
        unsafe {
            queue.native("fill", args![y.slice_mut(100..200)?], |queue, [part]| {
                let (nine, none) = (std::ptr::from_ref(&9u32).cast(), std::ptr::null_mut());
                match ffi::clEnqueueFillBuffer(
                    queue.0 as _,
                    part.memory.0 as _,
                    nine,
                    4,
                    part.offset,
                    part.bytes,
                    0,
                    none,
                    none,
                ) {
                    ffi::CL_SUCCESS => Ok(()),
                    code => Err(Error::System(format!("OpenCL error {code}"))),
                }
            })
        }?;
        y.idle().await?;

        let (mut expected, mut seen) = (pattern(500, 1), vec![0; 500]);
        Step::on_host(&pattern(500, 2), &mut expected, 1);
        expected[100..200].fill(9);
        theirs.read(&mut seen).enq()?;
        assert_eq!((&seen, &read(&other, &y).await?), (&expected, &expected));
        assert_eq!((device.raw_context(), y.raw().memory), (context.as_ptr() as usize, memory.handle));
        let untimed = queue.timestamp()?;
        assert!(refusal(untimed.since(&untimed).await).contains("the queue lacks CL_QUEUE_PROFILING_ENABLE"));
        drop(y);
        eventually("the owner was dropped", || Arc::strong_count(&theirs) == 1);
        Ok(())
    };
    for platform in ocl::Platform::list() {
        within_deadline(|| pollster::block_on(test(platform))).unwrap();
    }
}

#[test]
fn a_variadic_macro_is_refused_on_every_driver() {
    let device = match wakeline::open("opencl") {
        Ok(device) => device,
        Err(why) => return skip("opencl", why),
    };
    let kernel = Kernel::new("k", "#define ALL(...) __VA_ARGS__\nKERNEL void k() { ALL(); }", |_| ());
    let error = within_deadline(|| pollster::block_on(device.load(&kernel))).unwrap_err();
    assert!(matches!(&error, Error::Compile { log, .. } if log.contains("variadic")), "{error}");
}

#[test]
fn the_backend_refuses_a_wrong_count_that_the_core_cannot_see() -> wakeline::Result<()> {
    // Only the compiler can decide the condition, so the core has no signature to check.
    const SOURCE: &str = "
        KERNEL void set(OUT(u32, x), u32 a
        #ifdef __OPENCL_VERSION__
            , u32 b
        #endif
        ) { BIND(x); x[0] = a + b; }";
    let device = match wakeline::open("opencl") {
        Ok(device) => device,
        Err(why) => {
            skip("opencl", why);
            return Ok(());
        }
    };
    within_deadline(|| {
        let queue = device.queue()?;
        let kernel = pollster::block_on(device.load(&Kernel::new("set", SOURCE, |_| ())))?;
        let launch_with = |values: u32| {
            let mut x = device.alloc::<u32>(1)?;
            let mut args = vec![Arg::from(&mut x)];
            args.extend((0..values).map(Arg::from));
            // SAFETY: the kernel writes one element, and a wrong count is refused.
            unsafe { queue.launch_slice(&kernel, Grid::covering(1, 1), &args) }?.wait()
        };

        launch_with(2)?;
        for values in [0, 1, 3, 4] {
            let error = launch_with(values).unwrap_err().to_string();
            assert!(error.contains("`set`") && error.contains("it has 4 OpenCL parameters"), "{error}");
        }
        launch_with(2)
    })
}
