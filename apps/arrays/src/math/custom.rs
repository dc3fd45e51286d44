//! The program's own functions of each element.

use wakeline_core::ensure;

use super::cast;
use crate::algorithms::Elementwise;
use crate::array::Shape;
use crate::dtype::Rules;
use crate::expr::{ExprStep, broadcast, no_devices, with};
use crate::{Expr, Function, Number};

/// A [`Function`] of the program's own, of each element of some arrays, which are broadcast together and converted to its type.
///
/// It is a kernel of its own, so its arguments are computed first.
///
/// ```
/// use wakeline_arrays::{Array, Devices, Function, math::apply};
/// use wakeline_core::lang::*;
///
/// #[derive(Clone, Copy, Value)]
/// struct Leaky(f32);
///
/// #[helper]
/// impl Function<f32, 1> for Leaky {
///     fn call(self, x: [f32; 1]) -> f32 {
///         if x[0] < 0.0 { self.0 * x[0] } else { x[0] }
///     }
/// }
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// let x = Array::from_vec(&Devices::new([wakeline_reference::open()?])?, &[2], vec![-4f32, 3.0]).await?;
/// assert_eq!((apply(Leaky(0.25), [&x]) + 1).eval().await?.to_vec::<f32>().await?, [0.0, 4.0]);
/// # Ok(()) }) }
/// ```
pub fn apply<T: Number, F: Function<T, N>, const N: usize>(
    function: F,
    arguments: [impl Into<Expr>; N],
) -> Expr {
    with(arguments.map(Into::into), |nodes| {
        let devices = nodes.iter().find_map(|node| node.devices.as_ref()).ok_or_else(no_devices)?;
        let mut shape = Shape::new();
        for node in &nodes {
            ensure!(
                T::DTYPE.is_complex() || !node.dtype.is_complex(),
                "a function of {} cannot take {}",
                T::DTYPE,
                node.dtype
            );
            shape = broadcast(&shape, &node.shape)?;
        }
        let mut operands = Vec::new();
        for node in &nodes {
            let converted = cast(node, T::DTYPE);
            let is_whole = node.shape == shape && node.devices.is_some();
            operands.push(if is_whole { converted } else { Expr::full(devices, &shape, converted) }.0?);
        }
        let step = ExprStep::Kernel(Elementwise::function::<T, F, N>(function));
        Ok(Expr::step(step, &operands.iter().collect::<Vec<_>>(), &shape, T::DTYPE))
    })
}
