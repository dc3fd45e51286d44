//! The kernels of a block, listed by the matrices that need them on a GPU.

use wakeline_core::{Kernel, Result};

use super::output::Form;
use super::sliced::MIN_GROUP;
use super::sliced_kernel::Assumptions;
use super::{
    balanced, balanced_kernel, balanced_layout, plain, scale, sliced, sliced_kernel, sliced_layout,
    sliced_values, sorted_kernel, sorted_layout, spans, survey,
};
use crate::Scalar;

const ONE_COLUMN: Form = Form { has_columns: false, is_targeted: false };
const PACKED: Assumptions = Assumptions { has_only_diagonals: false, has_short_places: true };

/// Those that survey a block and lay it out in slices.
pub(crate) fn for_slices<T: Scalar>() -> Result<Vec<Kernel>> {
    Ok(vec![
        spans::narrow_spans::definition()?,
        survey::survey_slices::definition()?,
        sliced_layout::measure_slices::definition()?,
        sliced_layout::fill_slices::definition()?,
        sliced_values::pack_slices::<T>::definition()?,
    ])
}

/// Those that lay a block out in tiles, and multiply by it.
pub(crate) fn for_tiles<T: Scalar>() -> Result<Vec<Kernel>> {
    Ok(vec![
        balanced_layout::describe_tiles::definition()?,
        balanced_layout::fill_tile_columns::definition()?,
        balanced_layout::pack_tiles::<T>::definition()?,
        balanced_product::<T>(ONE_COLUMN)?,
        balanced_kernel::add_carries::<T>::definition()?,
    ])
}

/// Those that sort a block's strips by column, and multiply by them.
pub(crate) fn for_strips<T: Scalar>() -> Result<Vec<Kernel>> {
    Ok(vec![
        sorted_layout::count_in_buckets::definition()?,
        sorted_layout::describe_strips::definition()?,
        sorted_layout::fill_batches::definition()?,
        sorted_layout::pack_batches::<T>::definition()?,
        sorted_kernel::column_sorted::<T>::definition(ONE_COLUMN)?,
    ])
}

/// Those that a small block of ghosts adds.
pub(crate) fn for_ghosts<T: Scalar>() -> Result<Vec<Kernel>> {
    let targeted = Form { is_targeted: true, ..ONE_COLUMN };
    Ok(vec![spans::list_kept_rows::definition()?, sliced_product::<T>(targeted, PACKED, MIN_GROUP)?])
}

/// Those that take a matrix's rows back out of its slices, and multiply by its small coarse levels.
pub(crate) fn for_coarsening<T: Scalar>() -> Result<Vec<Kernel>> {
    Ok(vec![
        sliced_values::unpack_slices::<T>::definition()?,
        sliced_product::<T>(ONE_COLUMN, PACKED, MIN_GROUP)?,
    ])
}

/// Every kernel, in each of its kinds.
pub(crate) fn all<T: Scalar>() -> Result<Vec<Kernel>> {
    let several = Form { has_columns: true, is_targeted: false };
    let targeted = Form { is_targeted: true, ..several };
    let diagonals = Assumptions { has_only_diagonals: true, ..PACKED };
    let huge = Assumptions { has_short_places: false, ..PACKED };
    let others = vec![
        balanced_layout::unpack_tiles::<T>::definition()?,
        balanced_product::<T>(targeted)?,
        sliced_product::<T>(ONE_COLUMN, PACKED, u32::MAX)?,
        sliced_product::<T>(ONE_COLUMN, diagonals, u32::MAX)?,
        sliced_product::<T>(several, diagonals, u32::MAX)?,
        sliced_product::<T>(several, PACKED, u32::MAX)?,
        sliced_product::<T>(targeted, huge, u32::MAX)?,
        scale::<T>::definition()?,
        plain::fill_row_columns::definition()?,
        plain::order_by_length::definition()?,
    ];
    let lists = [for_slices::<T>()?, for_tiles::<T>()?, for_ghosts::<T>()?, for_coarsening::<T>()?];
    let strips = if size_of::<T>() == size_of::<f32>() { for_strips::<T>()? } else { Vec::new() };
    Ok([lists.concat(), strips, plain::kernels::<T>(targeted)?, others].concat())
}

fn sliced_product<T: Scalar>(form: Form, assumed: Assumptions, max_items: u32) -> Result<Kernel> {
    Ok(sliced::tune::<T>(sliced_kernel::sliced::<T>::definition(form, assumed)?, form, assumed, max_items))
}

fn balanced_product<T: Scalar>(form: Form) -> Result<Kernel> {
    Ok(balanced::tune::<T>(balanced_kernel::balanced::<T>::definition(form)?))
}
