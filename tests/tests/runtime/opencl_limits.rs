//! What OpenCL and its drivers forbid, and a program need not know.

use std::process::Command;
use std::ptr;

use ocl::ffi;
use wakeline::comm::Communicator;
use wakeline::{Buffer, Completion, Device, DeviceKind, Queue, Result, Rows, Selection, Space, args};
use wakeline_arrays::{Array, Devices};
use wakeline_sampling::FeatureStore;
use wakeline_tests::{rerun, role, skip};

use crate::{Step, on_backend, pattern, read, refusal};

/// The largest buffer of PoCL with 1 GiB of memory.
const LARGEST_BYTES: usize = 256 << 20;

/// Runs the present test again in a process of its own, on PoCL with 1 GiB and four threads. It gets the device's index.
fn on_small_pocl(test: impl AsyncFnOnce(usize) -> Result<()>) {
    if role().is_some() {
        // A child may list other devices than its parent, so it looks for itself.
        let is_pocl = |name: &str| name.starts_with("pthread-") || name.starts_with("cpu-");
        match wakeline::opencl::devices().unwrap_or_default().iter().find(|device| is_pocl(&device.name)) {
            Some(pocl) => pollster::block_on(test(pocl.index)).unwrap(),
            None => return println!("<no PoCL>"),
        }
        return println!("<passed>");
    }
    let mut launcher = Command::new("env");
    launcher.env("POCL_MEMORY_LIMIT", "1").env("POCL_MAX_PTHREAD_COUNT", "4");
    let child = rerun(Some(launcher), "small");
    if child.stdout.contains("<no PoCL>") {
        return skip("pocl", "no OpenCL device is PoCL's");
    }
    assert!(child.status == Some(0) && child.stdout.contains("<passed>"), "{child:#?}");
}

#[test]
fn auto_takes_no_cpu_through_opencl() {
    let selection = Selection::new("auto").unwrap();

    assert!(
        selection.backend() == "reference" || selection.devices()[0].kind == DeviceKind::Gpu,
        "{selection:?}"
    );
}

#[test]
fn pinned_memory_can_be_larger_than_any_buffer() {
    on_small_pocl(async |index| {
        let device = wakeline::opencl::open(index)?;
        let queue = device.queue()?;
        let len = LARGEST_BYTES / 4 + 1000;
        let mut pinned = device.alloc_pinned::<u32>(len)?;
        pinned[len - 2000..].copy_from_slice(&pattern(2000, 1));
        let mut host = Buffer::from(pinned);
        let mut x = device.alloc(2000)?;

        queue.copy(host.slice(len - 2000..)?, &mut x)?;
        queue.copy(&x, host.slice_mut(..2000)?)?;
        queue.copy(host.slice(1000..3000)?, &mut x)?;

        assert_eq!(read(&queue, &x).await?, [&pattern(2000, 1)[1000..], &[0; 1000]].concat());
        assert!(refusal(device.alloc_pinned::<u8>(1 << 60)).starts_with("out of pinned memory"));
        let message = refusal(device.alloc::<u32>(len));
        assert!(message.contains("but the driver allows no buffer above 268435456"), "{message}");
        Ok(())
    });
}

#[test]
fn an_array_and_features_that_no_buffer_holds_stay_on_the_host() {
    on_small_pocl(async |index| {
        const WIDTH: usize = 1024;
        let device = wakeline::opencl::open(index)?;
        let rows = LARGEST_BYTES / 4 / WIDTH + 10;
        let values = pattern(rows * WIDTH, 1);
        let queue = device.queue()?;

        for budget in [Some(1 << 20), None] {
            let comm = Communicator::single(device.clone())?;
            let mut store = FeatureStore::new(&comm, values.clone(), WIDTH, budget).await?;
            let gathered = store.gather(&queue.upload_new(vec![rows as i64 - 1, 0])?).await?;
            assert_eq!(
                read(&queue, &gathered).await?,
                [&values[(rows - 1) * WIDTH..], &values[..WIDTH]].concat()
            );
        }
        // Half of this budget would hold the array.
        let device = wakeline::opencl::open(index)?;
        device.set_budget(Space::Device, Some(900 << 20));
        let array = Array::from_vec(&Devices::new([device])?, &[rows, WIDTH], values.clone()).await?;
        let doubled = (&array + &array).eval().await?.to_vec::<u32>().await?;
        assert!(
            doubled.len() == values.len() && doubled.iter().zip(values).all(|(&y, x)| y == x.wrapping_mul(2))
        );
        Ok(())
    });
}

#[test]
fn small_pinned_blocks_do_not_overlap_as_they_come_and_go() {
    on_backend("opencl", async |device| {
        let queue = device.queue()?;
        let mut kept = Vec::new();
        for round in 0..300 {
            let values = pattern(1 + round * 37 % 1200, round);
            kept.push((queue.download(&queue.upload_new(values.clone())?)?.await?, values));
            if round % 3 == 2 {
                kept.swap_remove(round % kept.len());
                device.trim();
            }
        }

        for (block, values) in &kept {
            assert_eq!(**block, **values);
        }
        Ok(())
    });
}

/// Each round has launches wider than all before, from two devices in one context and one in another.
#[test]
fn launches_of_one_kernel_on_many_queues_do_not_abort_pocl() {
    on_small_pocl(async |index| {
        let own = wakeline::opencl::open(index)?;
        let ids = ocl::Platform::list()
            .into_iter()
            .flat_map(|platform| ocl::Device::list_all(platform).unwrap_or_default());
        let mut ids = ids.filter(|id| id.name().is_ok_and(|name| name == own.info().name));
        let id = ids.next().unwrap();
        let context = ocl::core::create_context(None, &[id], None, None).unwrap();
        // SAFETY: the context is live, and has that device.
        let adopted =
            unsafe { wakeline::opencl::adopt(context.as_ptr() as usize, id.as_core().as_raw() as usize) }?;
        let mut workers = Vec::new();
        for device in [own.clone(), own, wakeline::opencl::open(index)?, adopted] {
            workers.push((device.queue()?, Step::load(&device).await?));
        }

        for round in 0..3 {
            let mut results = Vec::new();
            for (turn, (queue, step)) in workers.iter().enumerate() {
                let len = 64 * (1 + round * workers.len() + turn);
                let mut y = queue.device().alloc(len)?;
                step.apply_slowly(queue, &queue.upload_new(pattern(len, turn))?, &mut y, 0)?;
                results.push(queue.download(&y)?);
            }
            for (turn, result) in results.into_iter().enumerate() {
                let y = result.await?;
                assert_eq!(*y, pattern(y.len(), turn));
            }
        }
        Ok(())
    });
}

/// A command that the driver has been given, and that does not end until this is dropped.
struct Stuck(ffi::cl_event);

impl Stuck {
    fn on(queue: &Queue, buffer: wakeline::Arg<'_>) -> Result<Self> {
        // SAFETY: the context is live. The barrier uses no memory, and the event is live until after it has been queued.
        unsafe {
            let event = ffi::clCreateUserEvent(queue.device().raw_context() as _, ptr::null_mut());
            let handle = event as usize;
            queue.native("wait", [buffer], move |queue, _| {
                let code =
                    ffi::clEnqueueBarrierWithWaitList(queue.0 as _, 1, &(handle as _), ptr::null_mut());
                assert_eq!(code, ffi::CL_SUCCESS);
                Ok(())
            })?;
            Ok(Self(event))
        }
    }
}

impl Drop for Stuck {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        unsafe {
            ffi::clSetUserEventStatus(self.0, ffi::CL_COMPLETE);
            ffi::clReleaseEvent(self.0);
        }
    }
}

/// Whether `work` ends while another queue makes many round trips.
async fn ends_meanwhile(device: &Device, work: &Completion) -> Result<bool> {
    let queue = device.queue()?;
    for round in 0..20 {
        assert_eq!(read(&queue, &queue.upload_new(pattern(4, round))?).await?, pattern(4, round));
    }
    Ok(work.status().is_ready())
}

#[test]
fn no_queue_uses_a_part_of_an_allocation_while_another_writes_the_next() {
    on_backend("opencl", async |device| {
        let step = Step::load(&device).await?;
        let peer = wakeline::open("opencl")?;
        let first = device.queue()?;
        let second = device.queue()?;
        let mut other = first.upload_new(pattern(6, 2))?;
        let mut theirs = peer.alloc(6)?;
        // A driver may block on a kernel's first launch.
        step.apply(&first, &device.alloc(6)?, &mut device.alloc(6)?, 0)?.await?;

        for kind in ["zero", "launch", "copy from", "copy rows to", "copy to a peer"] {
            let mut parts = first.upload_new(pattern(9, 1))?.split(&[3, 6])?;
            first.event()?.await?;
            let [written] = args![&mut parts[0]];
            let stuck = Stuck::on(&first, written)?;

            let work = match kind {
                "zero" => second.zero(&mut parts[1])?,
                "launch" => step.apply(&second, &other, &mut parts[1], 1)?,
                "copy from" => second.copy(&parts[1], &mut other)?,
                "copy rows to" => {
                    second.copy_2d(&other, &mut parts[1], Rows::new(2, 2).with_strides(2, 3))?
                }
                _ => peer.queue()?.copy_peer(&parts[1], &mut theirs)?,
            };

            assert!(!ends_meanwhile(&device, &work).await?, "{kind}");
            drop(stuck);
            work.await?;
            assert_eq!(read(&second, &parts[0]).await?, pattern(3, 1));
        }
        assert_eq!(read(&peer.queue()?, &theirs).await?, pattern(9, 1)[3..]);
        Ok(())
    });
}

#[test]
fn parts_are_read_side_by_side_and_a_writer_waits_for_their_readers() {
    on_backend("opencl", async |device| {
        let first = device.queue()?;
        let second = device.queue()?;
        let mut parts = first.upload_new(pattern(9, 1))?.split(&[3, 6])?;
        first.event()?.await?;
        let [only_read] = args![&parts[0]];
        let stuck = Stuck::on(&first, only_read)?;

        assert_eq!(read(&second, &parts[1]).await?, pattern(9, 1)[3..]);
        let zeroing = second.zero(&mut parts[1])?;

        assert!(!ends_meanwhile(&device, &zeroing).await?);
        drop(stuck);
        assert_eq!(read(&second, &parts[1]).await?, [0; 6]);
        Ok(())
    });
}
