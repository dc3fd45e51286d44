//! Conversions to and from the arrays of the ndarray crate.

use ndarray::{ArrayD, ArrayView, Dimension};
use wakeline_core::{Error, Result};

use crate::{Array, Devices, Number};

impl Array {
    /// An array of these elements, whatever their strides, as from [`from_vec`](Self::from_vec). It needs the feature `ndarray`.
    pub async fn from_ndarray<T: Number, D: Dimension>(
        devices: &Devices,
        array: ArrayView<'_, T, D>,
    ) -> Result<Self> {
        Self::from_vec(devices, array.shape(), array.iter().copied().collect()).await
    }

    /// All its elements, as from [`to_vec`](Self::to_vec). It needs the feature `ndarray`.
    pub async fn to_ndarray<T: Number>(&self) -> Result<ArrayD<T>> {
        ArrayD::from_shape_vec(self.shape(), self.to_vec().await?)
            .map_err(|cause| Error::InvalidArgument(cause.to_string()))
    }
}
