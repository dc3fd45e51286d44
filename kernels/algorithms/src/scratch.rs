//! Memory that an algorithm keeps between runs.

use wakeline_core::{Buffer, Device, DeviceKind, Dialect, Element, Output, Result, View, ViewMut};

/// A buffer that each run first overwrites whole, which also clears the poison of a run that failed.
///
/// It serves one recording, or else only runs that are not recorded. Otherwise a replay on another thread could come between the
/// launches of a run.
#[derive(Debug)]
pub(crate) struct Scratch<T: Element> {
    buffer: Option<Buffer<T>>,
    /// The device that it lies on, and the recording that it serves.
    user: Option<(Device, Option<u64>)>,
}

impl<T: Element> Default for Scratch<T> {
    fn default() -> Self {
        Self { buffer: None, user: None }
    }
}

impl<T: Element> Scratch<T> {
    /// The buffer, with this length. The caller writes each element before it reads it.
    pub(crate) fn sized(&mut self, device: &Device, len: usize) -> Result<&mut Buffer<T>> {
        let recording = device.recording_id();
        if self.user.as_ref().is_none_or(|user| user.0 != *device || user.1 != recording) {
            *self = Self { buffer: None, user: Some((device.clone(), recording)) };
        }
        let buffer = match self.buffer.take().filter(|buffer| buffer.len() == len) {
            Some(buffer) => buffer,
            // SAFETY: the algorithms write each element before they read it.
            None => unsafe { device.alloc_uninit(len) }?,
        };
        Ok(self.buffer.insert(buffer))
    }
}

/// Stands for a buffer that a run has no use for.
#[derive(Debug)]
pub(crate) struct Nothing(Buffer<u8>);

impl Nothing {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        device.alloc(0).map(Self)
    }

    pub(crate) fn input<T: Element>(&self) -> Result<View<'_, T>> {
        View::from(&self.0).cast()
    }

    pub(crate) fn output<T: Element>(&mut self) -> Result<Target<'_, T>> {
        Ok(Target { view: ViewMut::from(&mut self.0).cast()?, is_overwritten: true })
    }
}

/// An output that can be lent to several launches.
pub(crate) struct Target<'a, T> {
    pub(crate) view: ViewMut<'a, T>,
    pub(crate) is_overwritten: bool,
}

impl<'a, T: Element> Target<'a, T> {
    /// One of which a run may leave some elements as they were.
    pub(crate) fn partly(view: impl Into<ViewMut<'a, T>>) -> Self {
        Self { view: view.into(), is_overwritten: false }
    }

    pub(crate) fn wholly(view: impl Into<ViewMut<'a, T>>) -> Self {
        Self { view: view.into(), is_overwritten: true }
    }

    pub(crate) fn lend(&mut self) -> Output<'_, T> {
        if self.is_overwritten { Output::overwrite(&mut self.view) } else { (&mut self.view).into() }
    }
}

/// Whether a device does best with one long serial loop on each core.
pub(crate) fn is_cpu(device: &Device) -> bool {
    let info = device.info();
    info.kind == DeviceKind::Cpu || info.capabilities.dialect == Dialect::Host
}

/// Whether groups can wait for earlier groups of their launch, with subgroups of 32. CUDA starts groups in order, and runs those
/// that it has started to their end.
pub(crate) fn can_look_back(device: &Device) -> bool {
    let capabilities = &device.info().capabilities;
    capabilities.subgroup_size == 32
        && capabilities.groups_start_in_order
        && capabilities.dialect != Dialect::Host
}
