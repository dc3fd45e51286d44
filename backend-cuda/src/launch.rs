//! Lays a launch out as the driver takes it.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

use cudarc::driver::sys::{self, CUresult};
use wakeline_core::Grid;
use wakeline_core::backend::RawArg;

/// The most arguments that are laid out on the stack.
const FEW: usize = 32;

/// # Safety
///
/// The context is current, and the rest is as for [`Executor::launch`](wakeline_core::Executor::launch).
#[inline]
pub(crate) unsafe fn launch(
    stream: sys::CUstream,
    function: sys::CUfunction,
    grid: &Grid,
    args: &[RawArg],
) -> CUresult {
    let mut few = ([MaybeUninit::uninit(); FEW], [MaybeUninit::uninit(); FEW]);
    let mut many;
    let (pointers, parameters): (&mut [_], &mut [_]) = if args.len() <= FEW {
        (&mut few.0, &mut few.1)
    } else {
        many = (Box::new_uninit_slice(args.len()), Box::new_uninit_slice(args.len()));
        (&mut many.0, &mut many.1)
    };
    // The driver copies each parameter to the offset and alignment that the kernel declares.
    for ((arg, pointer), parameter) in args.iter().zip(pointers).zip(&mut *parameters) {
        parameter.write(match arg {
            RawArg::Buffer { memory, offset, .. } => {
                ptr::from_mut::<usize>(pointer.write(memory.0 + offset)).cast::<c_void>()
            }
            RawArg::Value(bytes) => bytes.as_ptr().cast_mut().cast(),
        });
    }

    let mut cluster = grid.cluster.map(|[x, y, z]| {
        let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
        value.clusterDim = sys::CUlaunchAttributeValue_union__bindgen_ty_1 { x, y, z };
        sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
            pad: [0; 4],
            value,
        }
    });
    let config = sys::CUlaunchConfig {
        gridDimX: grid.groups[0] as u32,
        gridDimY: grid.groups[1] as u32,
        gridDimZ: grid.groups[2] as u32,
        blockDimX: grid.group_size[0],
        blockDimY: grid.group_size[1],
        blockDimZ: grid.group_size[2],
        sharedMemBytes: grid.shared_bytes,
        hStream: stream,
        numAttrs: u32::from(cluster.is_some()),
        attrs: cluster.as_mut().map_or(ptr::null_mut(), ptr::from_mut),
    };
    // SAFETY: there is a parameter for each argument, they outlive the call, and the caller vouches for the rest.
    unsafe { sys::cuLaunchKernelEx(&config, function, parameters.as_mut_ptr().cast(), ptr::null_mut()) }
}
