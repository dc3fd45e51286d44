//! Allreduce on host memory beside `MPI_Allreduce`, in the same processes. Each call is waited for. MPI always gets ordinary
//! buffers, which have huge pages.
//!
//! `cargo bench --features mpi --bench allreduce_mpi --no-run`, then `mpirun -n 2 THAT_BINARY [ALGORITHM,... [KIB,...]]`

use std::slice;
use std::time::{Duration, Instant};

use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{AsRaw, CommunicatorCollectives};
use wakeline::Result;
use wakeline::comm::Mpi;
use wakeline_allreduce::{Collectives, ReduceOp};
use wakeline_tests::{Random, median};

const SAMPLES: usize = 9;
/// Each has as many calls as move this much.
const SAMPLE_BYTES: usize = 48 << 20;

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let word = |index: usize, default| words.get(index).map_or(default, String::as_str);
    let algorithms = word(0, "auto").split(',').map(str::parse).collect::<Result<Vec<_>>>()?;
    let sizes = word(1, "1,24,96,384,1024,3072,12288,49152").split(',');
    let sizes: Vec<_> = sizes.map(|kib| kib.parse::<usize>().expect("a size in KiB") << 10).collect();

    // Without threads, which is where MPI is fastest.
    let universe = mpi::initialize().expect("MPI is initialized once");
    let (world, device) = (universe.world(), wakeline::open("reference")?);
    // SAFETY: the communicator is live, the universe outlives this, and the program has no other thread.
    let mut joined = unsafe { Mpi::adopt(mpi::ffi::RSMPI_Comm_c2f(world.as_raw())) }?;
    let (queue, comm) = (device.queue()?, joined.communicator(device.clone())?);
    let mut collectives = pollster::block_on(Collectives::new(&comm))?;
    for is_mapped in [true, false] {
        if comm.rank() == 0 {
            let from = if is_mapped { "Collectives::alloc" } else { "Device::alloc" };
            println!(
                "{} ranks, buffers from {from}: µs for one f32 sum, and MPI's time over ours",
                comm.size()
            );
            let names: String = algorithms.iter().map(|algorithm| format!("{algorithm:>20}")).collect();
            println!("{:>6} {:>10}{names}", "KiB", "MPI");
        }
        for &bytes in &sizes {
            let mut alloc = |is_mapped| match is_mapped {
                true => pollster::block_on(collectives.alloc::<f32>(bytes / 4)),
                false => device.alloc(bytes / 4),
            };
            let (mut x, mut y) = (alloc(is_mapped)?, alloc(is_mapped)?);
            let values: Vec<_> = Random::new((bytes + comm.rank()) as u64)
                .values(bytes / 4)
                .iter()
                .map(|&value| value as f32)
                .collect();
            let values = queue.upload(values, &mut x)?.wait()?;
            let (input, output) = (queue.upload_new(values)?, alloc(false)?);
            // SAFETY: the reference backend's buffers are host memory, and no more work uses these two.
            let (input, output) = unsafe {
                (
                    slice::from_raw_parts(input.raw().as_ptr::<f32>(), input.len()),
                    slice::from_raw_parts_mut(output.raw().as_ptr::<f32>(), output.len()),
                )
            };

            let (calls, mut samples) =
                ((SAMPLE_BYTES / bytes).clamp(2, 500), vec![Vec::new(); 1 + algorithms.len()]);
            for _ in 0..SAMPLES {
                let theirs = || {
                    world.all_reduce_into(input, &mut *output, SystemOperation::sum());
                    Ok(())
                };
                samples[0].push(time(&world, calls, theirs)?);
                for (&algorithm, samples) in algorithms.iter().zip(&mut samples[1..]) {
                    collectives.set_algorithm(algorithm)?;
                    queue.copy(&x, &mut y)?;
                    samples.push(time(&world, calls, || {
                        collectives.allreduce(ReduceOp::Sum, (&x, &mut y))?.wait()
                    })?);
                    assert!(
                        queue
                            .download(&y)?
                            .wait()?
                            .iter()
                            .zip(&*output)
                            .all(|(got, sum)| (got - sum).abs() < 1e-5)
                    );
                }
            }
            let times: Vec<_> = samples.into_iter().map(|samples| 1e6 * median(samples)).collect();
            if comm.rank() == 0 {
                let ours: String =
                    times[1..].iter().map(|time| format!("{time:13.1} {:5.2}×", times[0] / time)).collect();
                println!("{:6} {:10.1}{ours}", bytes >> 10, times[0]);
            }
        }
    }
    Ok(())
}

/// The mean time of a call on the slowest rank.
fn time(world: &SimpleCommunicator, calls: usize, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    // Until the threads that the last contender woke have gone back to sleep.
    std::thread::sleep(Duration::from_millis(10));
    call()?;
    world.barrier();
    let start = Instant::now();
    (0..calls).try_for_each(|_| call())?;
    let mut slowest = 0.0;
    world.all_reduce_into(&start.elapsed().as_secs_f64(), &mut slowest, SystemOperation::max());
    Ok(slowest / calls as f64)
}
