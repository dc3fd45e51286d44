//! Wakeline's reference backend: the host's processor, used eagerly.
//!
//! Work runs when it is issued, on the issuing thread, so its events are born complete. A kernel is its Rust
//! function, which brings its own threads and vectors. It needs no system library, and is the oracle for the other
//! backends. The [simulator](sim) runs the same functions, but late and in any legal order.
//!
//! ```
//! # fn main() -> wakeline_core::Result<()> {
//! let device = wakeline_reference::open()?;
//! let zeros = device.queue()?.download(&device.alloc::<f32>(3)?)?;
//! assert!(zeros.status().is_ready());
//! # Ok(()) }
//! ```

mod executor;
mod memory;
pub mod sim;

pub use executor::ReferenceExecutor;
use wakeline_core::{Capabilities, Device, DeviceInfo, DeviceKind, Dialect, Result};

/// The backend's name.
pub const NAME: &str = "reference";

/// Describes the backend's one device.
pub fn device_info() -> DeviceInfo {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut capabilities = Capabilities::new(Dialect::Host);
    capabilities.compute_units = cores as u32;
    capabilities.divisible_memory = true;
    capabilities.memory_bytes = wakeline_host_memory::max_bytes().unwrap_or_else(memory::physical_bytes);
    let name = format!("{} CPU, {cores} core{}", std::env::consts::ARCH, if cores == 1 { "" } else { "s" });
    DeviceInfo::new(NAME, 0, name, DeviceKind::Cpu, capabilities)
}

/// Opens the host's processor as a device.
pub fn open() -> Result<Device> {
    Device::new(ReferenceExecutor::new())
}
