//! A fault at every step of a product on three ranks.

use std::sync::Mutex;

use wakeline::comm::{Communicator, InProcess};
use wakeline::sim::{Fault, Simulation};
use wakeline::{Completion, Error, Result};
use wakeline_spmv::{DistributedMatrix, Distribution};
use wakeline_tests::{seeds, within_deadline};

/// Builds a 4³ Laplacian and multiplies it by ones twice. Every event that it is given goes into `events`.
async fn multiply(comm: Communicator, events: &Mutex<Vec<Completion>>) -> Result<f64> {
    let mut matrix =
        DistributedMatrix::<f64>::load(&comm, &"stencil7:4".parse()?, Distribution::Even).await?;
    let (device, queue) = (comm.device(), comm.device().queue()?);
    let (x, mut y) =
        (queue.upload_new(vec![1.0; matrix.local_columns()])?, device.alloc(matrix.local_rows())?);
    let keep = |event: Completion| events.lock().unwrap().push(event);
    keep(matrix.apply(&queue, &x, &mut y)?);
    keep(matrix.apply_scaled(&queue, 2.0, &x, 1.0, &mut y)?);
    let download = queue.download(&y)?;
    keep(download.event());
    Ok(download.await?.iter().sum())
}

/// The job's outcome, once every future that it made has resolved.
fn run(sim: &Simulation) -> Result<f64> {
    let (events, mut outcome) = (Mutex::default(), None);
    let job = async {
        let devices = vec![sim.device()?, sim.device()?, sim.device()?];
        outcome = Some(InProcess::new().run(devices, async |comm| multiply(comm, &events).await));
        let events = std::mem::take(&mut *events.lock().unwrap());
        futures::future::join_all(events).await;
        Ok(())
    };
    sim.run(job).expect("every future resolves, and no memory is freed in flight");
    outcome.unwrap().map(|sums| sums.iter().sum())
}

#[test]
fn with_a_fault_at_any_step_every_future_resolves_and_the_job_names_it() {
    for seed in seeds(2) {
        let clean = Simulation::new(seed);
        assert_eq!(within_deadline(|| run(&clean)), Ok(3.0 * 6.0 * 16.0));

        for (fault, nth) in
            Fault::ALL.iter().flat_map(|&fault| (1..=clean.chances(fault)).map(move |nth| (fault, nth)))
        {
            let sim = Simulation::new(seed);
            sim.inject(fault, nth);

            let outcome = within_deadline(|| run(&sim));

            let cause = match fault {
                Fault::Allocation => "out of ".to_owned(),
                _ => format!("the simulator injected {fault:?} fault {nth}"),
            };
            let is_named = |error: &Error| error.to_string().contains(&cause);
            // Work whose output nothing reads, such as zeroing what is then overwritten, can fail without harm.
            let is_harmless = matches!(fault, Fault::Copy | Fault::Device) && outcome == Ok(288.0);
            assert!(
                outcome.as_ref().is_err_and(is_named) || is_harmless,
                "seed {seed}, {fault:?} {nth}: {outcome:?}"
            );
        }
        assert!(Fault::ALL.iter().all(|&fault| clean.chances(fault) >= 18), "{clean:?}");
    }
}
