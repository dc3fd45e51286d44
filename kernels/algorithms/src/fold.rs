//! What a reduction makes of its elements.

use wakeline_core::Element;
use wakeline_core::lang::*;

use crate::Operator;

/// Turns elements into results, which an operator then combines.
#[helper]
pub(crate) trait Fold<T: Value>: Value {
    type Output: Value + Element;
    type Operator: Operator<Self::Output>;

    fn operator(self) -> Self::Operator;
    /// The result for the one element at `index`.
    fn of_one(self, element: T, index: usize) -> Self::Output;
}

/// Combines the elements themselves.
#[derive(Clone, Copy, Value)]
pub(crate) struct Plain<O>(pub(crate) O);

#[helper]
impl<T: Value + Element, O: Operator<T>> Fold<T> for Plain<O> {
    type Output = T;
    type Operator = O;

    fn operator(self) -> O {
        self.0
    }

    fn of_one(self, element: T, _index: usize) -> T {
        element
    }
}
