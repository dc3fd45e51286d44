//! Timestamps, as events that keep time.

use std::any::Any;
use std::sync::LazyLock;

use cudarc::driver::sys::{self, CUresult};
use wakeline_core::backend::Stamp;
use wakeline_core::{Error, Result};

use crate::event::CudaEvent;

type ElapsedTime = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> CUresult;

/// cudarc binds a later form of this function, and panics on a driver older than 12.8. Every driver has the first.
static ELAPSED_TIME: LazyLock<Option<ElapsedTime>> = LazyLock::new(|| {
    // SAFETY: the driver is loaded and stays so, and this is the function's type in `cuda.h`.
    unsafe { sys::culib().get::<ElapsedTime>(b"cuEventElapsedTime\0") }.ok().map(|symbol| *symbol)
});

pub(crate) struct CudaStamp(pub(crate) CudaEvent);

impl Stamp for CudaStamp {
    fn since(&self, earlier: &dyn Stamp) -> Result<f64> {
        let Self(earlier) =
            (earlier as &dyn Any).downcast_ref().expect("the core passes only our own stamps");
        let elapsed =
            ELAPSED_TIME.ok_or_else(|| Error::Unsupported("this driver cannot time events".into()))?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are live, and the output is a local.
        let call = || unsafe { elapsed(&mut milliseconds, earlier.raw(), self.0.raw()) };
        self.0.context.call("cuEventElapsedTime", call).map(|()| f64::from(milliseconds) / 1e3)
    }
}
