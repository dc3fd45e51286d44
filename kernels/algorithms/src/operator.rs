//! The traits through which algorithms take a user's code, and the usual implementations.

use wakeline_core::lang::*;

/// An associative way to combine two values. Put `#[helper]` on the `impl`.
///
/// ```
/// use wakeline_algorithms::Operator;
/// use wakeline_core::lang::*;
///
/// #[derive(Clone, Copy, Value)]
/// struct Product;
///
/// #[helper]
/// impl Operator<f32> for Product {
///     const IS_COMMUTATIVE: bool = true;
///
///     fn identity(self) -> f32 {
///         1.0
///     }
///
///     fn combine(self, earlier: f32, later: f32) -> f32 {
///         earlier * later
///     }
/// }
/// ```
#[helper]
pub trait Operator<T: Value>: Value {
    /// Whether the operands may change places, which makes a reduction faster.
    const IS_COMMUTATIVE: bool = false;
    /// Whether regrouping the operands changes no bit of the result, as is so for integers. That makes a scan faster.
    const IS_EXACT: bool = false;

    /// The value that changes nothing.
    fn identity(self) -> T;
    /// Combines two values that stand in this order.
    fn combine(self, earlier: T, later: T) -> T;
}

/// A test of one value. Put `#[helper]` on the `impl`.
///
/// ```
/// use wakeline_algorithms::Predicate;
/// use wakeline_core::lang::*;
///
/// #[derive(Clone, Copy, Value)]
/// struct Above {
///     limit: u32,
/// }
///
/// #[helper]
/// impl Predicate<u32> for Above {
///     fn test(self, value: u32) -> bool {
///         value > self.limit
///     }
/// }
///
/// assert!(Above { limit: 3 }.test(4)); // the host can call it too
/// ```
#[helper]
pub trait Predicate<T: Value>: Value {
    /// Whether `value` passes.
    fn test(self, value: T) -> bool;
}

/// Adds. Integers wrap.
#[derive(Clone, Copy, Debug, Default, Value)]
pub struct Sum;

#[helper]
impl<T: Arithmetic> Operator<T> for Sum {
    const IS_COMMUTATIVE: bool = true;
    const IS_EXACT: bool = T::IS_EXACT;

    fn identity(self) -> T {
        T::ZERO
    }

    fn combine(self, earlier: T, later: T) -> T {
        earlier + later
    }
}

/// Adds `u32`s, and stops at `u32::MAX`. A scan of lengths then shows a total that is too large, which [`Sum`] would wrap around.
#[derive(Clone, Copy, Debug, Default, Value)]
pub struct SaturatingSum;

#[helper]
impl Operator<u32> for SaturatingSum {
    const IS_COMMUTATIVE: bool = true;
    const IS_EXACT: bool = true;

    fn identity(self) -> u32 {
        0
    }

    fn combine(self, earlier: u32, later: u32) -> u32 {
        earlier.saturating_add(later)
    }
}

/// Takes the lesser. A NaN loses to a number, and the least of no numbers is [`Number::GREATEST`].
#[derive(Clone, Copy, Debug, Default, Value)]
pub struct Min;

#[helper]
impl<T: Number> Operator<T> for Min {
    const IS_COMMUTATIVE: bool = true;
    const IS_EXACT: bool = true;

    fn identity(self) -> T {
        T::GREATEST
    }

    fn combine(self, earlier: T, later: T) -> T {
        earlier.min(later)
    }
}

/// Takes the greater. A NaN loses to a number, and the greatest of no numbers is [`Number::LEAST`].
#[derive(Clone, Copy, Debug, Default, Value)]
pub struct Max;

#[helper]
impl<T: Number> Operator<T> for Max {
    const IS_COMMUTATIVE: bool = true;
    const IS_EXACT: bool = true;

    fn identity(self) -> T {
        T::LEAST
    }

    fn combine(self, earlier: T, later: T) -> T {
        earlier.max(later)
    }
}

/// Passes every number but zero.
#[derive(Clone, Copy, Debug, Default, Value)]
pub struct NonZero;

#[helper]
impl<T: Arithmetic> Predicate<T> for NonZero {
    fn test(self, value: T) -> bool {
        value != T::ZERO
    }
}
