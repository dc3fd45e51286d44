//! One independent piece of a launch.

/// The first parameter of a kernel whose items run independently, along 1 to 3 axes.
///
/// With one axis, the number of items follows from the `#[each]`, `#[chunk]` and `#[rows]` parameters, and `launch` takes it only
/// if there are none. With more, `launch` takes the shape. The last axis changes fastest, as in a row-major array.
///
/// ```
/// use wakeline_core::lang::*;
///
/// #[kernel]
/// fn transpose(item: Item<2>, from: &[f32], #[each] to: &mut f32) {
///     let [row, column] = item.position();
///     let [rows, _] = item.shape();
///     *to = from[column * rows + row];
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Item<const AXES: usize = 1> {
    pub(super) index: usize,
    pub(super) position: [usize; AXES],
    pub(super) shape: [usize; AXES],
}

impl<const AXES: usize> Item<AXES> {
    /// Its place among all items, in row-major order.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.index
    }

    /// The number of items.
    #[inline(always)]
    pub fn count(self) -> usize {
        self.shape.iter().product()
    }

    /// Its place along each axis.
    #[inline(always)]
    pub fn position(self) -> [usize; AXES] {
        self.position
    }

    /// The number of items along each axis.
    #[inline(always)]
    pub fn shape(self) -> [usize; AXES] {
        self.shape
    }
}
