//! Futures wake the task that polled them last, from any thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Wake, Waker};

use futures::FutureExt;
use wakeline::{AsyncRequest, Buffer, Completion, Device, Event, Pinned, Queue, Request};
use wakeline_tests::{eventually, on_every_device};

use crate::{held_queue, pattern, read};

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

#[test]
fn only_the_latest_waker_of_a_live_future_is_woken() {
    on_every_device(async |device| {
        let (queue, gate) = held_queue(&device)?;
        let (mut event, [old, new, dropped]) = (queue.event()?, [(); 3].map(|()| Arc::new(Wakes::default())));
        poll_with(&mut event, old.clone());
        poll_with(&mut event, new.clone());
        poll_with(&mut event.clone(), dropped.clone());
        assert_eq!([&old, &dropped].map(Arc::strong_count), [1, 1]);

        gate.open();

        eventually("the waker was woken", || new.0.load(Ordering::SeqCst) == 1);
        assert_eq!([&old, &dropped].map(|wakes| wakes.0.load(Ordering::SeqCst)), [0, 0]);
        assert_eq!(event.now_or_never(), Some(Ok(())));
        Ok(())
    });
}

#[test]
fn a_waker_that_panics_does_not_stop_the_runtime() {
    struct Panics;
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("on purpose");
        }
    }
    on_every_device(async |device| {
        let (queue, gate) = held_queue(&device)?;
        let mut event = queue.event()?;
        poll_with(&mut event, Arc::new(Panics));
        let x = queue.upload_new(pattern(9, 1))?;

        gate.open();

        assert_eq!(read(&queue, &x).await?, pattern(9, 1));
        Ok(())
    });
}

#[test]
fn futures_are_the_traits_objects_and_resolve_on_other_threads() {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Device, Queue, Buffer<f32>, Pinned<f32>, Completion, Request<Vec<f32>>)>();

    on_every_device(async |device| {
        let (queue, gate) = held_queue(&device)?;
        let request: Box<dyn AsyncRequest<Output = _>> =
            Box::new(queue.download(&queue.upload_new(pattern(9, 1))?)?);
        let event: Box<dyn Event> = Box::new(queue.event()?);
        assert!(request.status().is_pending() && event.status().is_pending());

        let waiter = std::thread::spawn(|| pollster::block_on(futures::future::try_join(event, request)));
        gate.open();

        assert_eq!(*waiter.join().unwrap()?.1, pattern(9, 1));
        Ok(())
    });
}
