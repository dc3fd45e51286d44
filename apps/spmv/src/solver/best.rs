//! The best x so far, which a solve that fails goes back to.

use wakeline_core::{Buffer, Queue, Result, ViewMut};

use super::stopping::Norms;
use crate::Scalar;

pub(super) struct Best<T: Scalar> {
    /// `None` stands for zero, the usual guess, which needs no copy.
    x: Option<Buffer<T>>,
    pub(super) norms: Norms,
    /// No x whose plain residual is above this counts as better, whatever its weighted one.
    pub(super) max_plain: f64,
}

impl<T: Scalar> Best<T> {
    /// Starts from the guess, whose residual has these norms.
    pub(super) fn new(
        queue: &Queue,
        guess: &ViewMut<'_, T>,
        is_zero: bool,
        norms: Norms,
        target: f64,
    ) -> Result<Self> {
        let mut best = Self { x: None, norms, max_plain: norms.plain.max(target) };
        if !is_zero {
            best.replace(queue, guess, norms)?;
        }
        Ok(best)
    }

    /// Whether an x with these norms is at least as good. One with a NaN is not.
    pub(super) fn is_matched_by(&self, norms: &Norms) -> bool {
        norms.weighted <= self.norms.weighted && norms.plain <= self.max_plain
    }

    pub(super) fn replace(&mut self, queue: &Queue, x: &ViewMut<'_, T>, norms: Norms) -> Result<()> {
        let copy = match &mut self.x {
            Some(copy) => copy,
            none => none.insert(queue.device().alloc(x.len())?),
        };
        queue.copy(x, copy)?;
        self.norms = norms;
        Ok(())
    }

    pub(super) async fn restore(&self, queue: &Queue, x: &mut ViewMut<'_, T>) -> Result<()> {
        match &self.x {
            Some(copy) => queue.copy(copy, x)?.await,
            None => queue.copy(&queue.device().alloc(x.len())?, x)?.await,
        }
    }
}
