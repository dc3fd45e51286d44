//! Sharing a device and its buffers with a program that uses wgpu itself.

use std::ptr;
use std::sync::Weak;

use wakeline_core::{Buffer, Device, Element, Queue, RawBuffer, Result, ensure};

use crate::NAME;
use crate::context::{Context, USAGES};
use crate::discovery::describe;
use crate::executor::{WgpuExecutor, buffer_of, memory_of};

/// Opens a device that the program has, with its queue.
///
/// Kernels get the features and the limits that it was requested with. wgpu's default limits allow a kernel only 8 buffers and 16 KiB of shared memory, which
/// is too little for the apps, so ask for the adapter's own, and for those of [`FEATURES`](crate::FEATURES) that it has. Wakeline sets no handler on the device, and
/// polls it from a thread of its own. The program's wgpu callbacks may then run on that thread or within any call of
/// Wakeline's, so they must not call Wakeline or wait for its work.
pub fn adopt(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Device> {
    let info = describe(&device.adapter_info(), device.features(), &device.limits())?;
    Device::new(WgpuExecutor::new(Context::new(device.clone(), queue.clone())?, info))
}

fn context_of(device: &Device) -> Result<&Context> {
    let backend = device.info().backend;
    ensure!(backend == NAME && device.raw_context() != 0, "the device's backend is {backend}, and not wgpu");
    // SAFETY: this backend's raw context is that of its executor, which the device keeps.
    Ok(unsafe { &*ptr::with_exposed_provenance(device.raw_context()) })
}

/// The wgpu device and queue behind one of this backend's devices.
pub fn device_and_queue(device: &Device) -> Result<(wgpu::Device, wgpu::Queue)> {
    let gpu = &context_of(device)?.gpu;
    Ok((gpu.device.clone(), gpu.queue.clone()))
}

/// Keeps the box that an adopted buffer's handle points to.
struct Adopted(Box<wgpu::Buffer>, Weak<Context>);

impl Drop for Adopted {
    fn drop(&mut self) {
        if let Some(context) = self.1.upgrade() {
            context.bind_groups.forget(&self.0);
        }
    }
}

/// Makes a buffer of all the elements in one of the program's, without a copy. Its users follow all that the program has submitted so far.
///
/// It fails unless `buffer` has the [`USAGES`], whole words, and a size that the device can bind.
///
/// # Safety
///
/// `buffer` is of the queue's device, and is not mapped or destroyed. Until [`Buffer::idle`] says that Wakeline's work has ended, the program
/// uses it only within a [native operation](Queue::native).
pub unsafe fn adopt_buffer<T: Element>(queue: &Queue, buffer: &wgpu::Buffer) -> Result<Buffer<T>> {
    let context = context_of(queue.device())?;
    let bytes = buffer.size();
    let limit = context.gpu.limits.max_storage_buffer_binding_size.min(u32::MAX.into());
    ensure!(
        buffer.usage().contains(USAGES),
        "the buffer needs the usages {USAGES:?}, and has {:?}",
        buffer.usage()
    );
    ensure!(bytes <= limit, "the buffer has {bytes} bytes, and this device binds at most {limit}");
    ensure!(
        bytes.is_multiple_of(4) && bytes.is_multiple_of(size_of::<T>() as u64),
        "the buffer's {bytes} bytes are not whole words and whole elements of {} bytes",
        size_of::<T>()
    );
    let adopted = Adopted(Box::new(buffer.clone()), context.own.clone());
    // SAFETY: the handle is valid while its box is, wgpu initializes buffers, and our caller vouches for the rest.
    unsafe { queue.adopt_buffer(memory_of(&adopted.0), bytes as usize / size_of::<T>().max(1), adopted) }
}

/// The wgpu buffer that a view lies in, from [`RawBuffer::offset`] on. `None` if the view is empty.
///
/// # Safety
///
/// The view is of device memory of this backend, and that is still allocated. So it is within the [native operation](Queue::native) that got it.
pub unsafe fn raw_buffer(view: RawBuffer) -> Option<wgpu::Buffer> {
    // SAFETY: our caller makes the same promise.
    (view.bytes > 0).then(|| unsafe { buffer_of(view.memory) }.clone())
}
