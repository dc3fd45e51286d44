//! Events, which the stream's thread resolves, and timestamps.

use std::any::Any;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use futures::task::AtomicWaker;
use wakeline_core::backend::{Event, Stamp, Status};
use wakeline_core::{Error, Result};

#[derive(Clone, Default)]
pub(crate) struct WgpuEvent(Arc<(OnceLock<Result<()>>, AtomicWaker)>);

impl WgpuEvent {
    pub(crate) fn resolve(&self, outcome: Result<()>) {
        let (known, waker) = &*self.0;
        known.get_or_init(|| outcome);
        waker.wake();
    }
}

impl Event for WgpuEvent {
    fn status(&self) -> Status {
        self.0.0.get().cloned().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Future for WgpuEvent {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Status {
        self.0.1.register(cx.waker());
        self.status()
    }
}

/// A reading of the device's clock, which is there once its batch has ended.
#[derive(Clone)]
pub(crate) struct WgpuStamp {
    pub(crate) ticks: Arc<OnceLock<u64>>,
    pub(crate) nanoseconds_a_tick: f64,
}

impl Stamp for WgpuStamp {
    fn since(&self, earlier: &dyn Stamp) -> Result<f64> {
        let earlier: &Self =
            (earlier as &dyn Any).downcast_ref().expect("the core passes only our own stamps");
        let ticks = self.ticks.get().zip(earlier.ticks.get());
        let (&end, &start) =
            ticks.ok_or_else(|| Error::System("the device did not reach a timestamp".into()))?;
        Ok(end.wrapping_sub(start) as i64 as f64 * self.nanoseconds_a_tick / 1e9)
    }
}
