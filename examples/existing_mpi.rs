//! An MPI program that initializes MPI itself, without threads, and uses Wakeline on half of its ranks.
//!
//! `cargo build --example existing_mpi --features mpi && mpirun -n 4 target/debug/examples/existing_mpi`

use mpi::collective::SystemOperation;
use mpi::topology::Color;
use mpi::traits::{AsRaw, Communicator, CommunicatorCollectives};
use wakeline::comm::{Mpi, ReduceOp};
use wakeline::{Result, Selection};

fn main() -> Result<()> {
    let universe = mpi::initialize().expect("MPI is initialized once");
    let world = universe.world();
    let half = world.split_by_color(Color::with_value(world.rank() % 2)).expect("every rank has a colour");

    // SAFETY: the communicator is live, the universe outlives this, and the program has no other thread.
    let mut joined = unsafe { Mpi::adopt(mpi::ffi::RSMPI_Comm_c2f(half.as_raw())) }?;
    let device = Selection::new("auto")?.open(joined.local_rank())?;
    let queue = device.queue()?;
    let comm = joined.communicator(device)?;

    for step in 0..5 {
        let own = world.rank() + step;
        let mut x = queue.upload_new(vec![own; 1000])?;
        comm.allreduce(ReduceOp::Sum, &mut x)?;
        let ours = queue.download(&x)?;

        // The program goes on with calls of its own, on the same communicator.
        let mut theirs = 0;
        half.all_reduce_into(&own, &mut theirs, SystemOperation::sum());

        // At this thread level, waiting is what moves Wakeline's messages.
        assert_eq!(*ours.wait()?, [theirs; 1000]);
    }
    drop(joined);

    // MPI is still the program's, and it finalizes it.
    world.barrier();
    println!("<rank {} agrees with MPI>", world.rank());
    Ok(())
}

#[test]
fn it_runs_under_mpirun() {
    if wakeline_tests::role().is_some() {
        return main().unwrap();
    }
    let Some(launcher) = wakeline_tests::mpirun(4) else { return };
    let job = wakeline_tests::rerun(Some(launcher), "rank");
    let agrees = |rank| job.stdout.contains(&format!("<rank {rank} agrees with MPI>"));
    assert!(job.status == Some(0) && (0..4).all(agrees), "{job:#?}");
}
