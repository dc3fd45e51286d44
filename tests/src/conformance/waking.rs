//! Futures wake the task that polled them last, from any thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use wakeline::{AsyncRequest, Buffer, Completion, Device, Event, Pinned, Queue, Request, Result};

use super::Open;
use crate::{Step, eventually, held_queue, pattern, read};

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

fn poll_with(future: &mut Completion, waker: impl Into<Waker>) {
    assert!(future.poll_unpin(&mut Context::from_waker(&waker.into())).is_pending());
}

pub(super) async fn only_the_latest_waker_of_a_live_future_is_woken(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let (queue, gate) = held_queue(&device)?;
    let (mut event, [old, new, dropped]) = (queue.event()?, [(); 3].map(|()| Arc::new(Wakes::default())));
    // A future may ask to be polled again while the simulator has other work to run.
    (0..100).for_each(|_| assert!(event.status().is_pending()));
    poll_with(&mut event, old.clone());
    poll_with(&mut event, new.clone());
    poll_with(&mut event.clone(), dropped.clone());
    assert_eq!([&old, &dropped].map(Arc::strong_count), [1, 1]);

    gate.open();

    eventually("the waker was woken", || new.0.load(Ordering::SeqCst) == 1);
    assert_eq!([&old, &dropped].map(|wakes| wakes.0.load(Ordering::SeqCst)), [0, 0]);
    assert_eq!(event.now_or_never(), Some(Ok(())));
    Ok(())
}

pub(super) async fn a_waker_that_panics_does_not_stop_the_runtime(open: Open<'_>) -> Result<()> {
    struct Panics;
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("on purpose");
        }
    }
    let device = open()?;
    let (queue, gate) = held_queue(&device)?;
    let mut event = queue.event()?;
    (0..100).for_each(|_| assert!(event.status().is_pending()));
    poll_with(&mut event, Arc::new(Panics));
    let x = queue.upload_new(pattern(9, 1))?;

    gate.open();

    assert_eq!(read(&queue, &x).await?, pattern(9, 1));
    Ok(())
}

pub(super) async fn futures_are_the_traits_objects_and_resolve_on_other_threads(
    open: Open<'_>,
) -> Result<()> {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Device, Queue, Buffer<f32>, Pinned<f32>, Completion, Request<Vec<f32>>)>();

    let device = open()?;
    let (queue, gate) = held_queue(&device)?;
    let request: Box<dyn AsyncRequest<Output = _>> =
        Box::new(queue.download(&queue.upload_new(pattern(9, 1))?)?);
    let event: Box<dyn Event> = Box::new(queue.event()?);
    assert!(request.status().is_pending() && event.status().is_pending());

    let waiter = std::thread::spawn(|| pollster::block_on(futures::future::try_join(event, request)));
    gate.open();

    assert_eq!(*waiter.join().unwrap()?.1, pattern(9, 1));
    Ok(())
}

pub(super) async fn running_work_wakes_the_last_of_many_wakers(open: Open<'_>) -> Result<()> {
    struct Tells(mpsc::Sender<()>);
    impl Wake for Tells {
        fn wake(self: Arc<Self>) {
            // Only the latest still has a listener.
            let _ = self.0.send(());
        }
    }
    let device = open()?;
    let (queue, step) = (device.queue()?, Step::load(&device).await?);
    let mut event = step.apply_slowly(&queue, &device.alloc(8)?, &mut device.alloc(8)?, 1)?;

    loop {
        let (woken, mut outcome) = (mpsc::channel(), None);
        for sender in [mpsc::channel().0, woken.0] {
            outcome = Some(event.poll_unpin(&mut Context::from_waker(&Arc::new(Tells(sender)).into())));
        }
        if let Some(std::task::Poll::Ready(outcome)) = outcome {
            return outcome;
        }
        woken.1.recv_timeout(Duration::from_secs(60)).expect("the latest waker is woken");
    }
}

pub(super) async fn work_goes_on_while_nobody_polls_or_submits(open: Open<'_>) -> Result<()> {
    let device = open()?;
    let ((first, gate), second, step) = (held_queue(&device)?, device.queue()?, Step::load(&device).await?);
    let (x, mut y, mut staged) =
        (first.upload_new(pattern(9, 1))?, device.alloc(9)?, device.alloc_host::<u32>(9)?);
    let (sender, result) = mpsc::channel();
    step.apply_slowly(&second, &x, &mut y, 0)?;
    first.copy(&y, &mut staged)?;
    second.host_task("tell", wakeline::args![&staged], move |args| {
        Ok(sender.send(args.read::<u32>().to_vec()))
    })?;

    gate.open();

    assert_eq!(result.recv_timeout(Duration::from_secs(60)), Ok(pattern(9, 1)));
    Ok(())
}
