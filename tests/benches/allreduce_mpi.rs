//! Allreduce on host memory beside `MPI_Allreduce`, in the same processes. Each call is waited for. MPI always gets ordinary
//! buffers, which have huge pages.
//!
//! `cargo bench --features mpi --bench allreduce_mpi --no-run`, then `mpirun -n 2 THAT_BINARY [ALGORITHM [KIB,...]]`

use std::slice;
use std::time::{Duration, Instant};

use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{AsRaw, CommunicatorCollectives};
use wakeline::Result;
use wakeline::comm::Mpi;
use wakeline_allreduce::{Collectives, ReduceOp};
use wakeline_tests::{Random, median, size_name};

const SAMPLES: usize = 9;
/// Each has as many calls as move this much.
const SAMPLE_BYTES: usize = 48 << 20;

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let word = |index: usize, default| words.get(index).map_or(default, String::as_str);
    let algorithm = word(0, "auto").parse()?;
    let sizes = word(1, "1,24,1024,3072,12288,49152").split(',');
    let sizes: Vec<_> = sizes.map(|kib| kib.parse::<usize>().expect("a size in KiB") << 10).collect();

    // Without threads, which is where MPI is fastest.
    let universe = mpi::initialize().expect("MPI is initialized once");
    let (world, device) = (universe.world(), wakeline::open("reference")?);
    // SAFETY: the communicator is live, the universe outlives this, and the program has no other thread.
    let mut joined = unsafe { Mpi::adopt(mpi::ffi::RSMPI_Comm_c2f(world.as_raw())) }?;
    let (queue, comm) = (device.queue()?, joined.communicator(device.clone())?);
    let mut collectives = pollster::block_on(Collectives::new(&comm))?;
    collectives.set_algorithm(algorithm)?;
    if comm.rank() == 0 {
        println!("| Size, on {} ranks | MPI | Ordinary | Mapped |\n|--:|--:|--:|--:|", comm.size());
    }
    for bytes in sizes {
        let (len, mut random) = (bytes / 4, Random::new((bytes + comm.rank()) as u64));
        let values: Vec<_> = random.values(len).iter().map(|&value| value as f32).collect();
        let (input, output) = (queue.upload_new(values)?, device.alloc::<f32>(len)?);
        let mut mapped = || pollster::block_on(collectives.alloc(len));
        let mut pairs = [(device.alloc(len)?, device.alloc(len)?), (mapped()?, mapped()?)];
        pairs.iter_mut().try_for_each(|(x, _)| queue.copy(&input, x)?.wait())?;
        // SAFETY: the reference backend's buffers are host memory, and no more work uses these two.
        let (input, output) = unsafe {
            (
                slice::from_raw_parts(input.raw().as_ptr::<f32>(), len),
                slice::from_raw_parts_mut(output.raw().as_ptr::<f32>(), len),
            )
        };

        let (calls, mut samples) = ((SAMPLE_BYTES / bytes).clamp(2, 500), [const { Vec::new() }; 3]);
        for _ in 0..SAMPLES {
            let theirs = || {
                world.all_reduce_into(input, &mut *output, SystemOperation::sum());
                Ok(())
            };
            samples[0].push(time(&world, calls, theirs)?);
            for ((x, y), samples) in pairs.iter_mut().zip(&mut samples[1..]) {
                queue.copy(&*x, &mut *y)?;
                samples.push(time(&world, calls, || {
                    collectives.allreduce(ReduceOp::Sum, (&*x, &mut *y))?.wait()
                })?);
                assert!(
                    queue
                        .download(&*y)?
                        .wait()?
                        .iter()
                        .zip(&*output)
                        .all(|(got, sum)| (got - sum).abs() < 1e-5)
                );
            }
        }
        let [theirs, ours @ ..] = samples.map(|samples| 1e6 * median(samples));
        let [ordinary, mapped] = ours.map(|time| format!("{time:.1} ({:.2}×)", theirs / time));
        if comm.rank() == 0 {
            println!("| {} | {theirs:.1} | {ordinary} | {mapped} |", size_name(bytes));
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
