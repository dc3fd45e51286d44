//! Fills buffers.

use wakeline_core::lang::*;
use wakeline_core::{Completion, Device, Element, Output, Queue, Result, ViewMut};

#[kernel]
fn fill<T: Value + Element>(_: Item, value: T, #[each] out: &mut T) {
    *out = value;
}

#[kernel]
fn iota<T: Number>(item: Item, start: T, step: T, #[each] out: &mut T) {
    *out = start + step * item.index().cast();
}

/// Sets every element to one value.
#[derive(Clone, Debug)]
pub struct Fill<T: Value + Element>(fill<T>);

impl<T: Value + Element> Fill<T> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        fill::load(device).await.map(Self)
    }

    /// Sets all of `out` to `value`.
    pub fn run<'a>(&self, queue: &Queue, value: T, out: impl Into<ViewMut<'a, T>>) -> Result<Completion> {
        self.0.launch(queue, value, Output::overwrite(out))
    }
}

/// Counts.
#[derive(Clone, Debug)]
pub struct Iota<T: Number>(iota<T>);

impl<T: Number> Iota<T> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device) -> Result<Self> {
        iota::load(device).await.map(Self)
    }

    /// Sets `out[i]` to `start + step * i`, computed in `T`.
    pub fn run<'a>(
        &self,
        queue: &Queue,
        start: T,
        step: T,
        out: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        self.0.launch(queue, start, step, Output::overwrite(out))
    }
}
