//! A program with its own tasks, threads and errors.

use std::{io, thread};

use wakeline::comm::{Communicator, InProcess};
use wakeline::{Device, Error, Result, args};
use wakeline_allreduce::{Collectives, ReduceOp};
use wakeline_arrays::{Array, Devices, LinearMap, Lsqr};
use wakeline_spmv::{DistributedMatrix, Distribution, Jacobi, Method, Options, Preconditioner, Solver};
use wakeline_tests::{on_every_backend, on_every_device, pattern, read};

/// Runs it as a task of a runtime with several threads, which needs it `Send + 'static`.
fn spawned<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> T {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    runtime.block_on(runtime.spawn(task)).unwrap()
}

async fn sum_of_patterns(comm: Communicator) -> Result<Vec<u32>> {
    let queue = comm.device().queue()?;
    let mut x = queue.upload_new(pattern(100, comm.rank() as _))?;
    Collectives::new(&comm).await?.allreduce(ReduceOp::Sum, &mut x)?.await?;
    read(&queue, &x).await
}

#[test]
fn lasting_communicators_work_in_the_programs_own_tasks() {
    on_every_backend(|backend| {
        let devices = (0..3).map(|rank| backend.open(rank)).collect::<Result<_>>()?;
        let start = |comm| thread::spawn(|| spawned(sum_of_patterns(comm)));
        let ranks: Vec<_> = InProcess::new().communicators(devices)?.into_iter().map(start).collect();

        let terms = [0, 1, 2].map(|rank| pattern(100, rank));
        let sum = |at| terms.iter().map(|own: &Vec<u32>| own[at]).fold(0, u32::wrapping_add);
        let expected: Vec<_> = (0..100).map(sum).collect();
        ranks.into_iter().for_each(|rank| assert_eq!(rank.join().unwrap().as_ref(), Ok(&expected)));
        Ok(())
    });
}

/// The largest error of a solve whose answer is all ones, with and without a preconditioner that is chosen at run time.
async fn solve(device: Device) -> Result<f64> {
    let (queue, comm) = (device.queue()?, Communicator::single(device.clone())?);
    let mut a = DistributedMatrix::<f64>::load(&comm, &"stencil7:4".parse()?, Distribution::Even).await?;
    let (mut solver, mut b) = (Solver::new(&comm, Options::new(Method::Cg)).await?, device.alloc(64)?);
    a.apply(&queue, &queue.upload_new(vec![1.0; 64])?, &mut b)?;
    let mut error = 0f64;
    for mut m in [None, Some(Box::new(Jacobi::new(&a).await?) as Box<dyn Preconditioner<f64>>)] {
        let mut x = device.alloc(64)?;
        solver.solve(&queue, &mut a, m.as_deref_mut(), &b, &mut x).await?.check()?;
        error = queue.download(&x)?.await?.iter().fold(error, |most, x| most.max((x - 1.0).abs()));
    }
    Ok(error)
}

async fn fit_a_line(device: Device) -> Result<Vec<f64>> {
    let devices = Devices::new([device])?;
    let a = Array::from_vec(&devices, &[3, 2], vec![1.0, 0.0, 1.0, 1.0, 1.0, 2.0]).await?;
    let doubled = (&Array::from_vec(&devices, &[3], vec![1.0, 3.0, 5.0]).await? * 2.0).eval();
    Lsqr::new().solve(&mut LinearMap::dense(&a)?, &doubled.await?).await?.x.to_vec().await
}

#[test]
fn solvers_run_as_tasks() -> Result<()> {
    assert!(wakeline_tests::within_deadline(|| spawned(solve(wakeline::open("reference")?)))? < 1e-7);
    let line = wakeline_tests::within_deadline(|| spawned(fit_a_line(wakeline::open("reference")?)))?;
    assert!((line[0] - 2.0).abs() + (line[1] - 4.0).abs() < 1e-7, "{line:?}");
    Ok(())
}

#[test]
fn the_programs_own_error_comes_back_through_the_work_that_depends_on_it() {
    on_every_device(async |device| {
        let (queue, mut staged, mut x) = (device.queue()?, device.alloc_host(4)?, device.alloc::<u32>(4)?);
        let missing = || Error::other(io::Error::new(io::ErrorKind::NotFound, "no mesh"));
        queue.host_task("read", args![&mut staged], move |_| Err::<(), _>(missing()))?;
        queue.copy(&staged, &mut x)?;

        let error = read(&queue, &x).await.unwrap_err();

        let Error::Other(cause) = &error else { panic!("{error:?}") };
        assert_eq!(cause.downcast_ref().map(io::Error::kind), Some(io::ErrorKind::NotFound));
        assert!(
            error.to_string() == "no mesh (in the host task `read`)"
                && error == error.clone()
                && error != missing()
        );
        Ok(())
    });
}
