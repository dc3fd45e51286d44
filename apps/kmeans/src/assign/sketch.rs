//! The 16-bit copies that tensor cores multiply.

use std::sync::Arc;

use wakeline_core::{Buffer, Device, Kernel, LoadedKernel, Queue, Result, args};

use super::tensor::cuda_kernel;
use crate::block::Block;
use crate::kernel::{Form, covering};

/// The rows in a tile of a batch's copy, and of the centroids'.
pub(super) const ROW_TILE: usize = 128;
pub(super) const CENTROID_TILE: usize = 256;

/// The size of a [`Sketch`] with this many rows in a tile.
pub(crate) fn sketch_bytes(rows: usize, tile: usize, dims: usize) -> usize {
    rows.next_multiple_of(tile) * (2 * dims.next_multiple_of(64) + 8)
}

pub(super) fn sketch_kernel(form: &Form, are_centroids: bool) -> Kernel {
    cuda_kernel(form, "sketch", include_str!("../kernels/sketch.cu"))
        .define("TILE", if are_centroids { CENTROID_TILE } else { ROW_TILE })
        .define("ARE_CENTROIDS", u8::from(are_centroids))
}

/// A 16-bit copy, as `sketch.cu` lays it out.
pub(crate) struct Sketch {
    pub(crate) tiles: Buffer<u16>,
    pub(crate) norms: Buffer<[f32; 2]>,
}

pub(crate) struct Sketcher {
    kernel: LoadedKernel,
    pub(super) form: Form,
    tile: usize,
    pub(super) centre: Arc<Buffer<u8>>,
    pub(super) scale: f64,
}

impl Sketcher {
    /// For rows of this form, or else for centroids.
    pub(crate) async fn new(
        device: &Device,
        form: Form,
        are_centroids: bool,
        (centre, scale): (Arc<Buffer<u8>>, f64),
    ) -> Result<Self> {
        let kernel = device.load(&sketch_kernel(&form, are_centroids)).await?;
        Ok(Self { kernel, form, tile: if are_centroids { CENTROID_TILE } else { ROW_TILE }, centre, scale })
    }

    /// Submits the copy of a block. If there is no sketch yet, it makes one with room for `max_rows`, as it must have had if there is.
    pub(crate) fn run<'a>(
        &self,
        queue: &Queue,
        block: Block<'_>,
        into: &'a mut Option<Sketch>,
        max_rows: usize,
    ) -> Result<&'a Sketch> {
        let padded = max_rows.next_multiple_of(self.tile);
        let device = queue.device();
        let new = || {
            Ok(Sketch {
                tiles: device.alloc(padded * self.form.dims.next_multiple_of(64))?,
                norms: device.alloc(padded)?,
            })
        };
        let sketch = into.take().map_or_else(new, Ok::<_, wakeline_core::Error>)?;
        let Sketch { tiles, norms } = into.insert(sketch);
        assert!(block.rows <= norms.len());
        let args =
            args![block.shape(0), block.values, block.factors, &*self.centre, self.scale, tiles, norms];
        // SAFETY: the arguments match the source, and the sketch has room for these rows' tiles.
        unsafe { queue.launch(&self.kernel, covering(8 * block.rows.next_multiple_of(self.tile)), args) }?;
        Ok(into.as_ref().expect("it was just put there"))
    }
}
