//! The buffers of a call.

use std::fmt;

use wakeline_core::{Buffer, Element, View, ViewMut};

/// What a collective reads and writes: `&mut x` to work in place, or `(&x, &mut y)` to leave `x` as it is. Views do as
/// well as buffers, and need no alignment. The ranks need not agree on the form.
pub struct Operands<'a, T> {
    /// `None` in place.
    pub(crate) input: Option<View<'a, T>>,
    pub(crate) output: ViewMut<'a, T>,
}

impl<'a, T: Element> From<ViewMut<'a, T>> for Operands<'a, T> {
    fn from(output: ViewMut<'a, T>) -> Self {
        Self { input: None, output }
    }
}

impl<'a, T: Element> From<&'a mut ViewMut<'_, T>> for Operands<'a, T> {
    fn from(data: &'a mut ViewMut<'_, T>) -> Self {
        ViewMut::from(data).into()
    }
}

impl<'a, T: Element> From<&'a mut Buffer<T>> for Operands<'a, T> {
    fn from(data: &'a mut Buffer<T>) -> Self {
        ViewMut::from(data).into()
    }
}

impl<'a, T: Element, I: Into<View<'a, T>>, O: Into<ViewMut<'a, T>>> From<(I, O)> for Operands<'a, T> {
    fn from((input, output): (I, O)) -> Self {
        Self { input: Some(input.into()), output: output.into() }
    }
}

impl<T: Element> fmt::Debug for Operands<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operands").field("input", &self.input).field("output", &self.output).finish()
    }
}
