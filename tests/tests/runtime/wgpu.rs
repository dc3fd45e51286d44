//! What wgpu forbids and a program need not know, and how its devices fail.

use std::time::Duration;

use wakeline::lang::*;
use wakeline::wgpu::wgpu;
use wakeline::{Device, DeviceKind, Error, Result, Selection};
use wakeline_tests::{eventually, rerun, role, skip};

use crate::{Step, held_queue, on_backend, pattern, read, refusal};

/// Runs the present test in a process of its own, where it has the adapter to itself.
fn alone_on_wgpu(test: impl AsyncFnOnce(Device) -> Result<()>) {
    if role().is_some() {
        return on_backend("wgpu", test);
    }
    if let Err(why) = wakeline::wgpu::devices() {
        return skip("wgpu", why);
    }
    let child = rerun(None, "alone");
    assert!(child.status == Some(0) && child.stdout.contains("1 passed"), "{child:#?}");
}

#[kernel]
fn add_position<T: Number>(item: Item, x: &[T], #[each] y: &mut T) {
    *y = x[item.index()] + (item.index() % 100).cast();
}

#[kernel]
fn number_groups(group: Group<1>, #[each] id: &mut [u32; 2]) {
    *id = [group.index() as u32, group.count() as u32];
}

#[kernel]
fn stir(_: Item, rounds: u32, #[each] x: &mut u32) {
    for _ in 0..rounds {
        *x = stirred(*x);
    }
}

#[helper]
fn stirred(x: u32) -> u32 {
    (x ^ x >> 7).wrapping_mul(0x9e37_79b9)
}

#[test]
fn auto_takes_no_software_adapter() {
    let selection = Selection::new("auto").unwrap();

    assert!(
        selection.backend() == "reference" || selection.devices()[0].kind == DeviceKind::Gpu,
        "{selection:?}"
    );
}

async fn check_views_of_one_buffer<T: Number + From<u8>>(device: &Device) -> Result<()> {
    let queue = device.queue()?;
    let kernel = add_position::<T>::load(device).await?;
    for (skipped, len) in [(1, 301), (3, 2), (70, 259)] {
        let mut expected: Vec<u8> = (0..2 * (skipped + len) + 5).map(|at| (at * 7 % 101) as u8).collect();
        let whole = queue.upload_new(expected.iter().map(|&value| T::from(value)).collect::<Vec<_>>())?;
        let mut parts = whole.split(&[skipped + len, skipped + len + 5])?;
        let [x, y] = &mut parts[..] else { unreachable!() };

        kernel.launch(&queue, x.slice(skipped..)?, y.slice_mut(skipped..skipped + len)?)?;

        for at in 0..len {
            expected[2 * skipped + len + at] = expected[skipped + at] + (at % 100) as u8;
        }
        let found = [queue.download(&*x)?.await?.to_vec(), queue.download(&*y)?.await?.to_vec()].concat();
        assert!(found.into_iter().eq(expected.into_iter().map(T::from)), "{len} elements after {skipped}");
    }
    Ok(())
}

#[test]
fn a_launch_reads_and_writes_unaligned_views_of_one_buffer_whatever_the_element() {
    on_backend("wgpu", async |device| {
        check_views_of_one_buffer::<u8>(&device).await?;
        check_views_of_one_buffer::<i16>(&device).await?;
        check_views_of_one_buffer::<f32>(&device).await?;
        check_views_of_one_buffer::<f64>(&device).await
    });
}

#[test]
fn a_grid_can_have_over_65535_groups() {
    on_backend("wgpu", async |device| {
        const GROUPS: u32 = 2 * 65_535 + 2;
        let queue = device.queue()?;
        let mut ids = queue.alloc(GROUPS as usize + 3)?;

        number_groups::load(&device).await?.launch(&queue, ids.slice_mut(..GROUPS as usize)?)?;

        let expected = (0..GROUPS).map(|id| [id, GROUPS]).chain([[0; 2]; 3]);
        assert!(queue.download(&ids)?.await?.iter().copied().eq(expected));
        Ok(())
    });
}

#[test]
fn a_buffer_beyond_the_largest_binding_is_refused_with_the_limit() {
    on_backend("wgpu", async |device| {
        let limit = device.info().capabilities.max_buffer_bytes;
        let queue = device.queue()?;

        let refused = queue.alloc::<u8>(limit as usize + 1).map(drop);

        assert!(
            matches!(refused, Err(Error::OutOfMemory { max_buffer_bytes: Some(said), .. }) if said == limit),
            "{refused:?}"
        );
        assert_eq!(read(&queue, &queue.upload_new(pattern(9, 1))?).await?, pattern(9, 1));
        Ok(())
    });
}

#[test]
fn a_long_loop_gives_its_result_or_on_lavapipe_an_error() {
    alone_on_wgpu(async |device| {
        let queue = device.queue()?;
        let kernel = stir::load(&device).await?;
        for rounds in [65_000, 65_535, 65_536, 65_540, 100_000] {
            let mut x = queue.upload_new(pattern(3, 1))?;
            kernel.launch(&queue, rounds, &mut x)?;

            match read(&queue, &x).await {
                Ok(found) => assert!(
                    found
                        .into_iter()
                        .eq(pattern(3, 1).into_iter().map(|x| (0..rounds).fold(x, |x, _| stirred(x))))
                ),
                Err(error) => {
                    assert!(rounds > 65_000 && error.to_string().contains("lavapipe"), "{error}");
                    break;
                }
            }
        }
        Ok(())
    });
}

#[test]
fn a_lost_device_resolves_every_future_with_an_error_and_can_be_opened_again() {
    alone_on_wgpu(async |device| {
        let step = Step::load(&device).await?;
        let (held, gate) = held_queue(&device)?;
        let x = device.queue()?.upload_new(pattern(64, 1))?;
        let mut y = device.alloc(64)?;
        let launch = step.apply(&held, &x, &mut y, 1)?;
        let download = held.download(&y)?;
        let other = device.queue()?;
        let dependant = other.download(&y)?;

        wakeline::wgpu::device_and_queue(&device)?.0.destroy();
        gate.open();

        assert!(matches!(launch.await, Err(Error::DeviceFault(_))));
        assert!(refusal(download.await).contains("lost") && dependant.await.is_err());
        assert!(device.alloc::<u32>(1 << 20).is_err());
        let queue = wakeline::open("wgpu")?.queue()?;
        assert_eq!(read(&queue, &queue.upload_new(pattern(9, 2))?).await?, pattern(9, 2));
        Ok(())
    });
}

#[test]
fn a_device_that_is_lost_under_running_work_leaves_no_future_waiting() {
    alone_on_wgpu(async |device| {
        let step = Step::load(&device).await?;
        let queue = device.queue()?;
        let x = queue.upload_new(pattern(64, 1))?;
        let mut y = queue.alloc(64)?;
        let mut expected = vec![0; 64];
        let mut downloads = Vec::new();
        for round in 0..20 {
            step.apply_slowly(&queue, &x, &mut y, round)?;
            Step::on_host(&pattern(64, 1), &mut expected, round);
            downloads.push((queue.download(&y)?, expected.clone()));
        }

        wakeline::wgpu::device_and_queue(&device)?.0.destroy();

        for (download, expected) in downloads {
            assert!(download.await.ok().is_none_or(|found| *found == *expected));
        }
        assert!(async { read(&queue, &y).await }.await.is_err());
        Ok(())
    });
}

#[cfg(target_os = "linux")]
#[test]
fn memory_that_the_driver_cannot_get_is_an_error_and_work_goes_on() {
    alone_on_wgpu(async |device| {
        let step = Step::load(&device).await?;
        let queue = device.queue()?;
        let x = queue.upload_new(pattern(64, 1))?;
        let mut y = queue.alloc(64)?;
        step.apply(&queue, &x, &mut y, 0)?;
        read(&queue, &y).await?;
        if device.info().kind != DeviceKind::Gpu {
            // A software adapter's memory is this process's.
            let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
            let bytes = 4096 * pages.split(' ').next().unwrap().parse::<u64>().unwrap() + (700 << 20);
            let options = [format!("--pid={}", std::process::id()), format!("--as={bytes}")];
            assert!(std::process::Command::new("prlimit").args(options).status().unwrap().success());
        }
        let piece = device.info().capabilities.max_buffer_bytes.min(1 << 30) as usize;

        let mut hoard = Vec::new();
        let error = loop {
            match queue.alloc::<u8>(piece) {
                Ok(buffer) => hoard.push(buffer),
                Err(error) => break error,
            }
        };

        assert!(matches!(error, Error::OutOfMemory { .. }) && !hoard.is_empty(), "{error}");
        drop(hoard);
        queue.event()?.await?;
        device.trim();
        step.apply(&queue, &x, &mut y, 1)?;
        let mut expected = pattern(64, 1);
        Step::on_host(&pattern(64, 1), &mut expected, 1);
        assert_eq!(read(&queue, &y).await?, expected);
        Ok(())
    });
}

#[test]
fn an_idle_process_uses_no_core() {
    alone_on_wgpu(async |device| {
        let queue = device.queue()?;
        read(&queue, &queue.upload_new(pattern(64, 1))?).await?;

        eventually("the process rests", || {
            let start = cpu_time::ProcessTime::now();
            std::thread::sleep(Duration::from_millis(300));
            start.elapsed() < Duration::from_millis(3)
        });
        Ok(())
    });
}

#[test]
fn a_buffer_that_kernels_cannot_use_is_not_adopted() {
    on_backend("wgpu", async |device| {
        let queue = device.queue()?;
        let (raw, _) = wakeline::wgpu::device_and_queue(&device)?;
        let adopt = |size, usage| {
            let buffer = raw.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size,
                usage,
                mapped_at_creation: false,
            });
            // SAFETY: the buffer is the device's, and nothing else uses it.
            unsafe { wakeline::wgpu::adopt_buffer::<u64>(&queue, &buffer) }
        };

        assert!(refusal(adopt(16, wgpu::BufferUsages::STORAGE)).contains("needs the usages"));
        assert!(refusal(adopt(12, wakeline::wgpu::USAGES)).contains("12 bytes are not whole"));
        assert_eq!(*queue.download(&adopt(24, wakeline::wgpu::USAGES)?)?.await?, [0; 3]);
        Ok(())
    });
}
