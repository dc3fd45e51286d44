//! cuBLAS inside a pipeline, in a program that already has a cudarc context, a stream and an allocation.
//!
//! `cargo run --example cublas --features cuda`

use std::error::Error;
use std::sync::{Arc, Mutex};

use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{CudaBlas, result as blas};
use cudarc::driver::{CudaContext, DevicePtr};
use wakeline::backend::{Memory, QueueHandle};
use wakeline::{Arg, Buffer, Completion, Queue, args};

const N: usize = 96;

/// Submits c = ab, for N × N matrices stored by column.
fn multiply(
    queue: &Queue,
    cublas: &Arc<Mutex<CudaBlas>>,
    [a, b]: [&Buffer<f32>; 2],
    c: &mut Buffer<f32>,
) -> wakeline::Result<Completion> {
    assert_eq!([a.len(), b.len(), c.len()], [N * N; 3]);
    let cublas = cublas.clone();
    let n = N as i32;
    // SAFETY: the device is a CUDA one, the product goes on the stream that it is given, and the sizes have been checked.
    unsafe {
        queue.native("sgemm", args![a, b, Arg::overwrite(c)], move |stream, [a, b, c]| {
            let cublas = cublas.lock().unwrap();
            let handle = *cublas.handle();
            let plain = CUBLAS_OP_N;
            blas::set_stream(handle, stream.0 as _)
                .and_then(|()| {
                    blas::sgemm(
                        handle,
                        plain,
                        plain,
                        n,
                        n,
                        n,
                        &1.0,
                        a.as_ptr(),
                        n,
                        b.as_ptr(),
                        n,
                        &0.0,
                        c.as_ptr(),
                        n,
                    )
                })
                .map_err(|error| wakeline::Error::System(format!("cuBLAS: {error}")))
        })
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    // cudarc panics on a missing library, and this says what to install.
    wakeline::cuda::devices()?;
    // SAFETY: loading cuBLAS runs only its own initializers.
    if !unsafe { cudarc::cublas::sys::is_culib_present() } {
        return Err("libcublas was not found: install the CUDA toolkit".into());
    }
    let matrix =
        |salt: usize| -> Vec<f32> { (0..N * N).map(|at| ((at * 7 + salt) % 11) as f32 - 5.0).collect() };

    // What the program has already.
    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    let weights = stream.clone_htod(&matrix(0))?;
    let cublas = Arc::new(Mutex::new(CudaBlas::new(stream.clone())?));

    // Wakeline joins it, and copies nothing.
    // SAFETY: each handle is valid while its owner lives, and the weights were filled on this stream.
    let (device, compute, a) = unsafe {
        let device = wakeline::cuda::adopt(context.cu_ctx() as usize, context.clone())?;
        let compute = device.adopt_queue(QueueHandle(stream.cu_stream() as usize), stream.clone());
        let memory = Memory::at(weights.device_ptr(&stream).0 as usize);
        let a = compute.adopt_buffer(memory, N * N, weights)?;
        (device, compute, a)
    };

    // Each batch is uploaded, multiplied and downloaded on three queues, and nothing waits until the end.
    let up = device.queue()?;
    let down = device.queue()?;
    let mut results = Vec::new();
    for batch in 1..=8 {
        let b = up.upload_new(matrix(batch))?;
        let mut c = device.alloc(N * N)?;
        multiply(&compute, &cublas, [&a, &b], &mut c)?;
        results.push((matrix(batch), down.download(&c)?));
    }
    let a = matrix(0);
    for (b, result) in results {
        let entry = |at: usize| (0..N).map(|k| a[k * N + at % N] * b[at / N * N + k]).sum::<f32>();
        assert!(result.wait()?.iter().copied().eq((0..N * N).map(entry)));
    }
    println!("Eight products are right on {device:?}.");
    Ok(())
}

#[test]
fn it_runs_on_a_card() {
    match wakeline::cuda::devices() {
        Ok(_) => wakeline_tests::within_deadline(main).unwrap(),
        Err(why) => wakeline_tests::skip("cuda", why),
    }
}
