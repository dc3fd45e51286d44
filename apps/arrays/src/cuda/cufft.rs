//! Transforms by cuFFT, with its scratch memory from the device's pool.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use wakeline_core::{Arg, Queue, Result, View, ViewMut, args};

use super::versions::{File, Versions};
use super::{Handle, MAJOR_VERSION};
use crate::DType;
use crate::array::Shape;
use crate::devices::Shard;
use crate::fft::Transform;

const MAX_PLANS: usize = 16;
/// `cufftType`
const SINGLE: c_int = 0x29;
const DOUBLE: c_int = 0x69;

wakeline_core::dynamic_library!(Library {
    property = cufftGetProperty(c_int, *mut c_int) -> c_int;
    create = cufftCreate(*mut c_int) -> c_int;
    destroy = cufftDestroy(c_int) -> c_int;
    set_allocation = cufftSetAutoAllocation(c_int, c_int) -> c_int;
    // The rank and the lengths; the storage, stride and distance of the input and of the output; the type, the batch, and the scratch.
    make = cufftMakePlanMany64(c_int, c_int, *mut i64, *mut i64, i64, i64, *mut i64, i64, i64, c_int, i64, *mut usize) -> c_int;
    set_stream = cufftSetStream(c_int, Handle) -> c_int;
    set_scratch = cufftSetWorkArea(c_int, Handle) -> c_int;
    single = cufftExecC2C(c_int, Handle, Handle, c_int) -> c_int;
    double = cufftExecZ2Z(c_int, Handle, Handle, c_int) -> c_int;
});

const FILES: [File; 3] = if cfg!(windows) {
    [("cufft64_12.dll", Some(13)), ("cufft64_11.dll", Some(12)), ("cufft64_10.dll", Some(11))]
} else {
    [("libcufft.so.12", Some(13)), ("libcufft.so.11", Some(12)), ("libcufft.so", None)]
};

static VERSIONS: Versions<Library> = Versions::new("cuFFT", FILES, |file| {
    let mut major = 0;
    // SAFETY: loading runs only cuFFT's own initializers, the types are those of `cufft.h`, and the output is a local.
    unsafe {
        let library = Library::load(&[file])?;
        (library.property)(MAJOR_VERSION, &mut major);
        // cuFFT's major version is one below that of its CUDA.
        Ok((library, major as u32 + 1))
    }
});

fn check(doing: &str, status: c_int) -> Result<()> {
    super::check(doing, status, 2)
}

/// It is destroyed by an operation of its own, which follows all that used it.
struct Plan {
    /// With its bytes of scratch.
    made: Arc<OnceLock<(c_int, usize)>>,
    queue: Arc<Queue>,
    library: &'static Library,
}

/// One queue's latest plans.
#[derive(Default)]
pub(crate) struct Cufft(Mutex<VecDeque<(Transform, Shape, Arc<Plan>)>>);

/// A plan has one batch axis, so the shorter of the two is a loop. This gives its count and step, and the batch and its distance.
fn loop_and_batch(Transform { outer, len, inner, .. }: Transform) -> [[usize; 2]; 2] {
    let blocks = [outer, len * inner];
    let columns = [inner, 1];
    if inner <= outer { [columns, blocks] } else { [blocks, columns] }
}

impl Cufft {
    /// # Safety
    ///
    /// `shard` is a CUDA one, and the same in every call. Both views have all the transform's elements. `lens` are up to three
    /// axes that its length is made of.
    pub(crate) async unsafe fn run(
        &self,
        shard: &Shard,
        transform: Transform,
        lens: &[usize],
        from: View<'_, u8>,
        to: ViewMut<'_, u8>,
    ) -> Result<()> {
        // SAFETY: the caller makes the same promise.
        let plan =
            unsafe { self.plan(shard, Transform { is_inverse: false, ..transform }, lens.into()) }.await?;
        let library = plan.library;
        let &(handle, bytes) = plan.made.get().expect("it has been made");
        let routine = if transform.dtype == DType::C64 { library.single } else { library.double };
        let [[count, step], _] = loop_and_batch(transform);
        // SAFETY: cuFFT writes its scratch before it reads it. The plan is for these lengths, out of place, and so leaves its input alone. It is
        // destroyed only by a later operation of this queue.
        unsafe {
            let mut scratch = shard.scratch(bytes)?;
            shard.queue.native(
                "fft",
                args![from, Arg::overwrite(to), Arg::overwrite(&mut scratch.buffer)],
                move |stream, [from, to, scratch]| {
                    check("setting cuFFT's stream", (library.set_stream)(handle, stream.0))?;
                    if scratch.bytes > 0 {
                        check("setting cuFFT's scratch", (library.set_scratch)(handle, scratch.address))?;
                    }
                    (0..count).map(|turn| turn * step * transform.dtype.size()).try_for_each(|skip| {
                        check(
                            "cuFFT's transform",
                            routine(
                                handle,
                                from.address + skip,
                                to.address + skip,
                                if transform.is_inverse { 1 } else { -1 },
                            ),
                        )
                    })
                },
            )
        }?
        .check()
    }

    /// # Safety
    ///
    /// `shard` is a CUDA one.
    async unsafe fn plan(&self, shard: &Shard, transform: Transform, lens: Shape) -> Result<Arc<Plan>> {
        if let Some((.., plan)) = self.0.lock().iter().find(|known| (known.0, &known.1) == (transform, &lens))
        {
            return Ok(plan.clone());
        }
        let plan = Arc::new(Plan {
            made: Arc::default(),
            queue: shard.queue.clone(),
            library: VERSIONS.for_device(&shard.device().info().capabilities)?,
        });
        let library = plan.library;
        let made = plan.made.clone();
        let [_, batch] = loop_and_batch(transform);
        let [stride, batch, distance] = [transform.inner, batch[0], batch[1]].map(|size| size as i64);
        let rank = lens.len() as c_int;
        let axes = [0, 1, 2].map(|axis| lens.get(axis).map_or(1, |&len| len as i64));
        // SAFETY: it puts no work on the stream, and every pointer is to a local.
        let making = unsafe {
            shard.queue.native("plan an fft", [], move |_, []| {
                let mut handle = 0;
                let mut bytes = 0;
                let mut lens = [axes; 3];
                let kind = if transform.dtype == DType::C64 { SINGLE } else { DOUBLE };
                let [len, input, output] = lens.each_mut().map(|axes| axes.as_mut_ptr());
                check("starting cuFFT", (library.create)(&mut handle))?;
                let outcome = check("starting cuFFT", (library.set_allocation)(handle, 0)).and_then(|()| {
                    check(
                        "planning a transform",
                        (library.make)(
                            handle, rank, len, input, stride, distance, output, stride, distance, kind,
                            batch, &mut bytes,
                        ),
                    )
                });
                _ = made.set((handle, bytes));
                outcome
            })
        };
        making?.await?;
        let mut all = self.0.lock();
        all.push_front((transform, lens, plan.clone()));
        all.truncate(MAX_PLANS);
        Ok(plan)
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        let made = self.made.clone();
        let library = self.library;
        // SAFETY: it follows every use, and cuFFT waits for those as it frees its tables. If the device has failed, the plan is leaked.
        _ = unsafe {
            self.queue.native("close an fft", [], move |_, []| {
                made.get().map_or(Ok(()), |made| check("closing a plan", (library.destroy)(made.0)))
            })
        };
    }
}
