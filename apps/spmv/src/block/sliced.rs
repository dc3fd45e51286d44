//! A block in the sliced format, on a device.

use wakeline_core::{Buffer, Completion, Device, DeviceKind, Dialect, Kernel, Queue, Result, View};

use super::output::{Form, Operands};
use super::sliced_kernel::{Assumptions, sliced, team_bits};
use super::sliced_layout::Layout;
use super::sliced_values::{pack_slices, unpack_slices};
use super::{Origin, Spans, sliced_host};
use crate::Scalar;
use crate::device_csr::{Csr, SetUp};
use crate::scalar::Precision;

pub(super) const MIN_GROUP: u32 = 128;
/// On an H200, four items unpack a row of 7 entries fastest, and eight one of 27.
const SHORT_ROW: usize = 12;

/// The largest group on CUDA, and how many must fit a multiprocessor together.
///
/// Packed slices gather `x` through the first-level cache, which holds more of what they need if a multiprocessor works on one run
/// of rows. On an H100, rows that draw from 10,000 nearby columns took 0.37 ms in `f32` groups of 128, and 0.26 ms in those of 1,024.
fn bounds<T: Scalar>(form: Form, has_only_diagonals: bool) -> (u32, u32) {
    match Precision::of::<T>() {
        _ if form.has_columns => (2 * MIN_GROUP, 1),
        _ if has_only_diagonals => (MIN_GROUP, 16),
        Precision::Single => (1024, 2),
        Precision::Double => (512, 1),
    }
}

/// Gives the kernel its host function, and groups of at most `max_items`.
pub(super) fn tune<T: Scalar>(kernel: Kernel, form: Form, assumed: Assumptions, max_items: u32) -> Kernel {
    let (largest, groups) = bounds::<T>(form, assumed.has_only_diagonals);
    let items = 1 << largest.min(max_items).ilog2();
    let kernel = kernel.items_per_group(items).host(sliced_host::multiply::<T>);
    if groups > 1 { kernel.resident_groups(largest * groups / items) } else { kernel }
}

#[derive(Debug)]
pub(super) struct Sliced<T: Scalar> {
    layout: Layout,
    pub(super) values: Buffer<T>,
    pack: pack_slices<T>,
    rows: usize,
    assumed: Assumptions,
    /// For one column and for several, once they have been loaded.
    kernels: [Option<sliced<T>>; 2],
}

impl<T: Scalar> Sliced<T> {
    /// Its values are zero.
    pub(super) async fn new(set_up: &SetUp, rows: &Spans<'_>) -> Result<Self> {
        let layout = Layout::new(set_up, rows, size_of::<T>()).await?;
        Ok(Self {
            assumed: Assumptions {
                has_only_diagonals: layout.offsets.is_empty() && rows.targets.is_none(),
                has_short_places: u32::try_from(layout.places.max(layout.offsets.len())).is_ok(),
            },
            kernels: [None, None],
            values: set_up.queue.alloc(layout.places)?,
            pack: pack_slices::load(set_up.device()).await?,
            rows: rows.len(),
            layout,
        })
    }

    pub(super) async fn prepare(&mut self, device: &Device, form: Form) -> Result<()> {
        let capabilities = &device.info().capabilities;
        // A small block must still reach every multiprocessor, several times over.
        let spread = self.rows as u32 / (8 * capabilities.compute_units.max(1));
        let max_items = if capabilities.dialect == Dialect::Cuda { spread.max(MIN_GROUP) } else { MIN_GROUP };
        let assumed = self.assumed;
        let tune = |kernel| tune::<T>(kernel, form, assumed, max_items);
        // SAFETY: the host function is safe Rust, and takes the kernel's parameters.
        let kernel = unsafe { sliced::load_tuned(device, form, assumed, tune) }.await?;
        self.kernels[usize::from(form.has_columns)] = Some(kernel);
        Ok(())
    }

    pub(super) fn pack(
        &mut self,
        queue: &Queue,
        origin: &Origin,
        row_values: View<'_, T>,
    ) -> Result<Completion> {
        let Layout { slices, heads, .. } = &self.layout;
        self.pack.launch(queue, &origin.firsts, row_values, slices, heads, &mut self.values)
    }

    pub(super) async fn unpack(
        &self,
        queue: &Queue,
        origin: &Origin,
        rows: &mut Csr<T>,
    ) -> Result<Completion> {
        let Layout { slices, heads, offsets, .. } = &self.layout;
        let is_gpu = queue.device().info().kind == DeviceKind::Gpu;
        let team = if self.layout.places > SHORT_ROW * self.rows { 8u32 } else { 4 };
        let team_bits = if is_gpu { team.ilog2() } else { 0 };
        unpack_slices::load(queue.device()).await?.launch(
            queue,
            self.rows << team_bits,
            team_bits,
            origin.first_column,
            &origin.firsts,
            slices,
            heads,
            offsets,
            &self.values,
            &mut rows.columns,
            &mut rows.values,
        )
    }

    /// # Safety
    ///
    /// As for [`Block::apply`](super::Block::apply).
    pub(super) unsafe fn apply(&self, queue: &Queue, mut operands: Operands<'_, T>) -> Result<Completion> {
        let Self { layout: Layout { slices, heads, offsets, .. }, values, rows, .. } = self;
        let Operands { alpha, x, beta, columns, targets, .. } = operands;
        let kernel = self.kernels[usize::from(columns > 1)].as_ref().expect("it has been prepared");
        let team_bits = team_bits(columns);
        let wide = View::from(offsets).cast()?;
        let y = operands.output();
        // SAFETY: the arrays are one layout of this many rows, and the caller vouches for the vectors.
        unsafe {
            kernel.launch(
                queue,
                *rows << team_bits,
                slices,
                heads,
                offsets,
                values,
                x,
                targets,
                y,
                alpha,
                beta,
                columns as u32,
                team_bits,
                wide,
            )
        }
    }
}
