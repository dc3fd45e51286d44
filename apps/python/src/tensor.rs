//! Another library's array, taken by DLPack.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use dlpark::DlpackFlags;
use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDevice, DLDeviceType};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use wakeline::backend::Memory;
use wakeline::lang::{Complex, f16};
use wakeline::{Buffer, Element, Result, ensure};

use crate::device::Device;
use crate::errors::raise;
use crate::interpreter::{Owner, check_not_forked};

/// An element that DLPack has a name for.
pub(crate) trait Typed: Element {
    const CODE: DLDataTypeCode;
    const DTYPE: DLDataType = DLDataType::scalar(Self::CODE, (8 * size_of::<Self>()) as u8);
}

macro_rules! typed {
    ($($code:ident: $($element:ty),*;)*) => {
        $($(impl Typed for $element { const CODE: DLDataTypeCode = DLDataTypeCode::$code; })*)*
    };
}
typed! {
    UINT: u8;
    INT: i8, i32, i64;
    FLOAT: f16, f32, f64;
    COMPLEX: Complex<f32>, Complex<f64>;
}

/// An array on the host or on a device's own card, for work on that device. It stays alive while a clone, or work on it, does.
///
/// As with any extension of Python, the program must not write an array while a call reads it, nor use one that a call writes.
#[pyclass(frozen, from_py_object, module = "wakeline._native")]
#[derive(Clone)]
pub(crate) struct Tensor {
    pub(crate) device: Device,
    pub(crate) dtype: DLDataType,
    pub(crate) shape: Vec<usize>,
    /// In bytes.
    strides: Vec<isize>,
    address: usize,
    is_on_host: bool,
    is_writable: bool,
    owner: Arc<Owner>,
}

#[pymethods]
impl Tensor {
    /// On a card, `capsule` comes from `__dlpack__(stream=device.stream)`.
    #[new]
    fn take(device: &Device, capsule: &Bound<'_, PyAny>) -> PyResult<Self> {
        check_not_forked()?;
        let managed = dlpark::python::from_dlpack(capsule.as_borrowed(), None, None)?;
        let invalid = |error: dlpark::tensor::Error| PyValueError::new_err(error.to_string());
        let view = managed.validate().map_err(invalid)?;
        let dtype = view.dtype();
        let size = dtype.element_size() as isize;
        let place = view.device();
        let tensor = Self {
            device: device.clone(),
            dtype,
            shape: view.shape().iter().map(|&len| len as usize).collect(),
            strides: view
                .strides_or_compact()
                .map_err(invalid)?
                .iter()
                .map(|&stride| stride as isize * size)
                .collect(),
            address: view.data_ptr().expose_provenance() + view.byte_offset() as usize,
            is_on_host: [DLDeviceType::CPU, DLDeviceType::CUDAHOST].contains(&place.device_type),
            is_writable: !managed.flags().contains(DlpackFlags::READ_ONLY),
            owner: Arc::new(Owner::new(managed.into_deleter())),
        };
        tensor.check(place).map_err(raise)?;
        Ok(tensor)
    }
}

impl Tensor {
    fn check(&self, place: DLDevice) -> Result<()> {
        let is_cuda = [DLDeviceType::CUDA, DLDeviceType::CUDAMANAGED].contains(&place.device_type);
        ensure!(self.is_on_host || is_cuda, "an array must be on the CPU or on a CUDA card");
        ensure!(
            self.is_on_host || self.device.memory() == Some(DLDevice::cuda(place.device_id)),
            "an array is on cuda:{}, but the work is to run on {}",
            place.device_id,
            self.device.name()
        );
        let DLDataType { bits, lanes, .. } = self.dtype;
        ensure!(lanes == 1 && bits.is_multiple_of(8), "an array's elements must be whole bytes");
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    fn bytes(&self) -> usize {
        self.len() * self.dtype.element_size()
    }

    pub(crate) fn is<T: Typed>(&self) -> bool {
        self.dtype == T::DTYPE
    }

    pub(crate) fn is_on_host(&self) -> bool {
        self.is_on_host
    }

    /// Whether it is in C order with no gaps. The stride of an axis of length 1 means nothing.
    pub(crate) fn is_packed(&self) -> bool {
        let mut packed = self.dtype.element_size();
        let mut axes = self.shape.iter().zip(&self.strides).rev();
        self.len() == 0
            || axes.all(|(&len, &stride)| {
                let is_next = len == 1 || stride == packed as isize;
                packed *= len;
                is_next
            })
    }

    /// Whether the device's kernels can use it where it lies.
    pub(crate) fn is_in_place(&self) -> bool {
        self.is_packed() && (!self.is_on_host || self.device.memory() == Some(DLDevice::CPU))
    }

    fn check_layout<T: Typed>(&self) -> Result<()> {
        ensure!(self.is::<T>(), "an array does not hold {}", std::any::type_name::<T>());
        ensure!(self.is_packed(), "an array is not contiguous");
        Ok(())
    }

    /// Its bytes on the device: the same memory if it [can be](Self::is_in_place), and else an upload.
    pub(crate) fn byte_buffer(&self) -> Result<Buffer<u8>> {
        ensure!(self.is_packed(), "an array is not contiguous");
        let queue = &self.device.inbound;
        if self.len() == 0 {
            return queue.device().alloc(0);
        }
        if self.is_in_place() {
            // SAFETY: the memory is this device's and packed, the owner keeps it alive, and its library has made the queue wait for it.
            return unsafe { queue.adopt_buffer(Memory::at(self.address), self.bytes(), self.owner.clone()) };
        }
        // SAFETY: the upload fills it.
        let mut buffer = unsafe { queue.device().alloc_uninit(self.bytes()) }?;
        let own = self.clone();
        self.device
            .staging
            .lock()
            .upload(queue, None, &mut buffer, move |start, _, out| own.read_bytes(start, out))?;
        Ok(buffer)
    }

    /// The same as elements, which must be its own.
    pub(crate) fn buffer<T: Typed>(&self) -> Result<Buffer<T>> {
        self.check_layout::<T>()?;
        self.byte_buffer()?.cast()
    }

    /// The same for work that changes it. [`store`](Self::store) ends that.
    pub(crate) fn writable_buffer<T: Typed>(&self) -> Result<Buffer<T>> {
        ensure!(self.is_writable, "an array for a result is read-only");
        self.buffer()
    }

    /// The same for work that overwrites it, which needs no upload.
    pub(crate) fn output<T: Typed>(&self) -> Result<Buffer<T>> {
        if self.is_in_place() { self.writable_buffer() } else { self.device.get().alloc(self.len()) }
    }

    /// Resolves once the array has what has been written to its buffer.
    pub(crate) async fn store<T: Typed>(&self, buffer: Buffer<T>) -> Result<()> {
        if self.is_in_place() {
            return buffer.idle().await;
        }
        self.write(0, &self.device.inbound.download(&buffer)?.await?)
    }

    /// The first of some bytes of a packed array on the host.
    fn host_pointer(&self, bytes: Range<usize>) -> Result<*mut u8> {
        ensure!(self.is_on_host && self.is_packed(), "an array is not contiguous on the host");
        ensure!(bytes.end <= self.bytes(), "an array has {} bytes, and not {}", self.bytes(), bytes.end);
        Ok(if bytes.is_empty() {
            ptr::dangling_mut()
        } else {
            ptr::with_exposed_provenance_mut(self.address + bytes.start)
        })
    }

    fn read_bytes(&self, start: usize, out: &mut [u8]) -> Result<()> {
        let from = self.host_pointer(start..start + out.len())?;
        // SAFETY: the bytes are within the array, which is alive.
        unsafe { from.copy_to_nonoverlapping(out.as_mut_ptr(), out.len()) };
        Ok(())
    }

    /// A copy of the bytes of an array on the host.
    pub(crate) fn to_bytes<T: Element>(&self) -> Result<Vec<T>> {
        let mut values = wakeline_formats::host_memory::with_room(self.bytes() / size_of::<T>())?;
        values.resize(self.bytes() / size_of::<T>(), T::zeroed());
        self.read_bytes(0, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// A copy of the elements of an array on the host.
    pub(crate) fn to_vec<T: Typed>(&self) -> Result<Vec<T>> {
        self.check_layout::<T>()?;
        self.to_bytes()
    }

    /// The elements of an array on the host, where they lie.
    pub(crate) fn into_slice<T: Typed>(self) -> Result<HostSlice<T>> {
        self.check_layout::<T>()?;
        ensure!(
            self.is_on_host && self.address.is_multiple_of(align_of::<T>()),
            "an array is not aligned on the host"
        );
        Ok(HostSlice(self, PhantomData))
    }

    /// Sets the elements of an array on the host, from position `first` on.
    pub(crate) fn write<T: Typed>(&self, first: usize, values: &[T]) -> Result<()> {
        self.check_layout::<T>()?;
        ensure!(self.is_writable, "an array for a result is read-only");
        let to = self.host_pointer(first * size_of::<T>()..(first + values.len()) * size_of::<T>())?;
        // SAFETY: the bytes are within the array, which is alive and may be written.
        unsafe { to.copy_from_nonoverlapping(values.as_ptr().cast(), size_of_val(values)) };
        Ok(())
    }

    /// Fills `out` with whole rows of a matrix on the host, in any layout, from `first_row` on.
    pub(crate) fn read_rows(&self, first_row: usize, out: &mut [u8]) -> Result<()> {
        let size = self.dtype.element_size();
        ensure!(
            self.is_on_host && self.shape.len() == 2 && self.shape[1] > 0,
            "an array is not a matrix on the host"
        );
        let row_bytes = self.shape[1] * size;
        ensure!(
            first_row + out.len().div_ceil(row_bytes) <= self.shape[0],
            "a matrix has only {} rows",
            self.shape[0]
        );
        // Elements that lie side by side are copied together.
        let run_bytes = if self.strides[1] == size as isize { row_bytes } else { size };
        for (row, out) in (first_row..).zip(out.chunks_mut(row_bytes)) {
            for (column, out) in out.chunks_mut(run_bytes).enumerate() {
                let offset = row as isize * self.strides[0] + column as isize * self.strides[1];
                let from = ptr::with_exposed_provenance::<u8>(self.address.wrapping_add_signed(offset));
                // SAFETY: the row and the column are within the array, which is alive.
                unsafe { from.copy_to_nonoverlapping(out.as_mut_ptr(), out.len()) };
            }
        }
        Ok(())
    }
}

/// A packed and aligned array of `T` on the host.
pub(crate) struct HostSlice<T>(Tensor, PhantomData<T>);

impl<T: Typed> AsRef<[T]> for HostSlice<T> {
    fn as_ref(&self) -> &[T] {
        if self.0.len() == 0 {
            return &[];
        }
        // SAFETY: `into_slice` has checked the type and the layout, and the array is alive.
        unsafe { std::slice::from_raw_parts(ptr::with_exposed_provenance(self.0.address), self.0.len()) }
    }
}
