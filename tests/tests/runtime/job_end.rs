//! A job ends when its work has, and fails if some failed unseen.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use wakeline::comm::{Communicator, InProcess};
use wakeline::sim::Simulation;
use wakeline::{Device, Error, Grid, Kernel, Queue, Request, Result, args};
use wakeline_tests::{on_every_backend, on_ranks, within_deadline};

use crate::{held_queue, pattern, read, refusal};

type Disk = Arc<Mutex<Vec<Vec<u32>>>>;

/// Submits a slow write of `values` by way of the device, and keeps no handle on any of it.
pub(crate) fn checkpoint(device: &Device, values: Vec<u32>, disk: &Disk) -> Result<()> {
    checkpoint_taking(Duration::from_millis(60), device, values, disk)
}

pub(crate) fn checkpoint_taking(
    time: Duration,
    device: &Device,
    values: Vec<u32>,
    disk: &Disk,
) -> Result<()> {
    let queue = device.queue()?;
    let mut staged = device.alloc_host::<u32>(values.len())?;
    queue.copy(&queue.upload_new(values)?, &mut staged)?;
    let disk = disk.clone();
    device.queue()?.host_task("checkpoint", args![&staged], move |args| {
        std::thread::sleep(time);
        disk.lock().unwrap().push(args.read().to_vec());
        Ok(())
    })?;
    Ok(())
}

pub(crate) fn failing_task(queue: &Queue, name: &str) -> Result<Request> {
    queue.host_task(name, [], |_| Err(Error::Data("no disk".into())))
}

fn written(disk: &Disk) -> Vec<Vec<u32>> {
    let mut files = disk.lock().unwrap().clone();
    files.sort();
    files
}

#[test]
fn a_job_waits_for_host_tasks_that_nobody_awaits_on_any_device() {
    on_every_backend(|backend| {
        let disk = Disk::default();

        on_ranks(backend, 2, async |comm| {
            checkpoint(comm.device(), pattern(9, comm.rank()), &disk)?;
            checkpoint(&backend.open(0)?, pattern(9, 2 + comm.rank()), &disk)
        })?;

        assert_eq!(written(&disk), [0, 1, 2, 3].map(|salt| pattern(9, salt)));
        Ok(())
    });
}

#[test]
fn a_job_waits_for_work_that_its_tasks_and_threads_submit() {
    on_every_backend(|backend| {
        let disk = Disk::default();

        on_ranks(backend, 1, async |comm| {
            let (device, theirs) = (comm.device().clone(), disk.clone());
            comm.device().queue()?.host_task("outer", [], move |_| {
                std::thread::sleep(Duration::from_millis(20));
                checkpoint(&device, pattern(5, 0), &theirs)
            })?;
            let (device, theirs) = (comm.device().clone(), disk.clone());
            comm.spawn("beside", async move { checkpoint(&device, pattern(5, 1), &theirs) })?;
            std::thread::scope(|scope| {
                scope.spawn(|| checkpoint(comm.device(), pattern(5, 2), &disk)).join().unwrap()
            })
        })?;

        assert_eq!(written(&disk), [0, 1, 2].map(|salt| pattern(5, salt)));
        Ok(())
    });
}

#[test]
fn a_job_waits_for_a_native_operation_that_a_gate_holds() {
    on_every_backend(|backend| {
        let has_run = Arc::new(AtomicBool::new(false));

        on_ranks(backend, 1, async |comm| {
            let (queue, gate) = held_queue(comm.device())?;
            let theirs = has_run.clone();
            let note = move |_, []: [_; 0]| {
                theirs.store(true, Ordering::SeqCst);
                Ok(())
            };
            // SAFETY: the closure touches no buffer.
            unsafe { queue.native("note", [], note) }?;
            std::thread::spawn(|| {
                std::thread::sleep(Duration::from_millis(10));
                gate.open();
            });
            Ok(())
        })?;

        assert!(has_run.load(Ordering::SeqCst));
        Ok(())
    });
}

#[test]
fn a_rank_that_fails_still_finishes_its_checkpoint() {
    on_every_backend(|backend| {
        let disk = Disk::default();

        let outcome = on_ranks(backend, 1, async |comm| {
            checkpoint(comm.device(), pattern(9, 1), &disk)?;
            Err::<(), _>(Error::Data("diverged".into()))
        });

        assert_eq!((refusal(outcome), written(&disk)), ("diverged".into(), vec![pattern(9, 1)]));
        Ok(())
    });
}

#[test]
fn a_host_task_that_fails_unseen_fails_the_job_with_its_name() {
    type Body = fn(&Queue) -> Result<()>;
    let cases: [(Body, _); 4] = [
        (|queue| failing_task(queue, "save").map(drop), "no disk"),
        (|queue| failing_task(queue, "save").map(std::mem::forget), "no disk"),
        (
            |queue| queue.host_task("save", [], |_| -> Result<()> { panic!("full") }).map(drop),
            "panicked: full",
        ),
        // Seeing one task fail says nothing of another that fails alike.
        (
            |queue| {
                failing_task(queue, "save")?;
                assert!(failing_task(queue, "seen")?.wait().is_err());
                Ok(())
            },
            "no disk",
        ),
    ];
    on_every_backend(|backend| {
        for (body, cause) in cases {
            let job = async |comm: Communicator| {
                if comm.rank() == 1 { body(&comm.device().queue()?) } else { Ok(()) }
            };
            assert_eq!(refusal(on_ranks(backend, 2, job)), format!("host task `save` failed: {cause}"));
        }
        Ok(())
    });
}

#[test]
fn waiting_for_room_on_a_queue_is_not_seeing_its_failures() {
    on_every_backend(|backend| {
        let outcome = on_ranks(backend, 1, async |comm| {
            let queue = comm.device().queue()?;
            let mut staged = comm.device().alloc_host::<u32>(1)?;
            let mut x = comm.device().alloc(1)?;
            queue.host_task("load", args![&mut staged], |_| Err::<(), _>(Error::Data("no disk".into())))?;
            for _ in 0..200 {
                queue.copy(&staged, &mut x)?;
                queue.ready().await?;
            }
            Ok(())
        });
        assert_eq!(refusal(outcome), "host task `load` failed: no disk");
        Ok(())
    });
}

#[test]
fn a_kernel_that_fails_unseen_fails_the_job_with_its_name() -> Result<()> {
    for backend in ["reference", "sim"] {
        let job = async |comm: Communicator| {
            let broken = comm.device().load(&Kernel::new("broken", "", |_| panic!("on purpose"))).await?;
            // SAFETY: the kernel touches nothing.
            unsafe { comm.device().queue()?.launch(&broken, Grid::covering(1, 1), []) }.map(drop)
        };

        let message = refusal(within_deadline(|| on_ranks(&wakeline::Selection::new(backend)?, 1, job)));

        assert!(message.ends_with("kernel `broken` failed: panicked: on purpose"), "{message}");
    }
    Ok(())
}

#[test]
fn a_failure_that_was_seen_or_is_speculative_leaves_the_job_alone() {
    let job = async |comm: Communicator| {
        let device = comm.device();
        let queue = device.queue()?;
        assert!(failing_task(&queue, "by its request")?.await.is_err());

        failing_task(&queue, "by the queue's event")?;
        failing_task(&queue, "by the same event")?;
        assert!(queue.event()?.await.is_err());

        let mut staged = device.alloc_host::<u32>(4)?;
        let mut x = device.alloc(4)?;
        queue.host_task("by its output", args![&mut staged], |_| Err::<(), _>(Error::Data("torn".into())))?;
        queue.copy(&staged, &mut x)?;
        assert_eq!(refusal(read(&device.queue()?, &x).await), "torn (in the host task `by its output`)");

        failing_task(&device.queue()?.speculative(), "reading ahead").map(drop)
    };
    on_every_backend(|backend| on_ranks(backend, 2, job).map(drop));
}

#[test]
fn work_that_can_never_end_is_named_after_the_timeout() -> Result<()> {
    let run = |submit: &(dyn Fn(&Queue) -> Result<()> + Sync)| {
        let job = InProcess::new().timeout(Duration::from_millis(1));
        within_deadline(|| {
            job.run(vec![wakeline::open("reference")?], async |comm| {
                let (held, gate) = held_queue(comm.device())?;
                submit(&held.named("output")).map(|()| gate)
            })
        })
    };

    let held_task = run(&|held| held.host_task("save", [], |_| Ok(())).map(drop));
    let held_copy = run(&|held| held.upload_new(vec![1u8]).map(drop));

    let after = "1.001s after its rank had ended";
    assert_eq!(refusal(held_task), format!("host task `save` failed: it was still held {after}"));
    assert_eq!(refusal(held_copy), format!("work on output was still held {after}"));
    Ok(())
}

#[test]
fn a_running_host_task_may_outlast_the_timeout() -> Result<()> {
    let job = InProcess::new().timeout(Duration::from_millis(1));
    let disk = Disk::default();

    within_deadline(|| {
        job.run(vec![wakeline::open("reference")?], async |comm| {
            checkpoint_taking(Duration::from_millis(2500), comm.device(), pattern(9, 0), &disk)
        })?;
        job.run(vec![wakeline::open("reference")?], async |comm| {
            let sleep = |_: &mut wakeline::HostArgs<'_>| {
                std::thread::sleep(Duration::from_millis(1500));
                Ok(())
            };
            comm.spawn("waiter", comm.device().queue()?.host_task("slow", [], sleep)?).map(drop)
        })
    })?;

    assert_eq!(written(&disk), [pattern(9, 0)]);
    Ok(())
}

#[test]
fn work_with_two_failed_inputs_reports_both() {
    on_every_backend(|backend| {
        on_ranks(backend, 1, async |comm| {
            let device = comm.device();
            let mut chunks = [device.alloc_host::<u32>(4)?, device.alloc_host(4)?];
            for chunk in &mut chunks {
                device
                    .queue()?
                    .host_task("load", args![chunk], |_| Err::<(), _>(Error::Data("no file".into())))?;
            }

            let joined = device.queue()?.host_task("join", args![&chunks[0], &chunks[1]], |_| Ok(()))?;

            assert!(refusal(joined.await).contains("no file"));
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn a_job_neither_waits_nor_answers_for_what_its_device_had_before() {
    on_every_backend(|backend| {
        let device = backend.open(0)?;
        let (held, gate) = held_queue(&device)?;
        let later = held.download(&held.upload_new(pattern(3, 1))?)?;
        failing_task(&device.queue()?, "earlier")?;

        InProcess::new().run(vec![device], async |comm| comm.barrier()?.await)?;

        gate.open();
        assert_eq!(*later.wait()?, pattern(3, 1));
        Ok(())
    });
}

#[test]
fn a_simulation_fails_with_a_host_task_that_failed_unseen() {
    let sim = Simulation::new(0);
    let outcome =
        within_deadline(|| sim.run(async { failing_task(&sim.device()?.queue()?, "save").map(drop) }));
    assert_eq!(refusal(outcome), "host task `save` failed: no disk");
}
