//! Device memory that an algorithm keeps from call to call.

use wakeline_core::{Buffer, Device, Result, ViewMut};

#[derive(Default)]
pub(crate) struct Scratch(Option<Buffer<u8>>);

impl Scratch {
    fn at_least(&mut self, device: &Device, bytes: usize) -> Result<&mut Buffer<u8>> {
        let buffer = self.0.take().filter(|buffer| buffer.len() >= bytes);
        Ok(self.0.insert(buffer.map_or_else(|| device.alloc(bytes), Ok)?))
    }

    /// The first `bytes` of it. They hold what they did before, unless it has to grow.
    pub(crate) fn take(&mut self, device: &Device, bytes: usize) -> Result<ViewMut<'_, u8>> {
        self.at_least(device, bytes)?.slice_mut(..bytes)
    }

    /// The same once no work uses it, for code that goes by its address.
    pub(crate) async fn take_idle(&mut self, device: &Device, bytes: usize) -> Result<ViewMut<'_, u8>> {
        let buffer = self.at_least(device, bytes)?;
        buffer.idle().await?;
        buffer.slice_mut(..bytes)
    }
}
