//! The backends that this build knows.

use wakeline_core::{Device, DeviceInfo, Result};

/// A family of devices.
#[derive(Clone, Copy, Debug)]
pub struct Backend {
    name: &'static str,
    devices: fn() -> Result<Vec<DeviceInfo>>,
    pub(crate) open: fn(usize) -> Result<Device>,
}

impl Backend {
    /// Its name in [`open`](crate::open).
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Its devices, the best first and never none, or else why it cannot be used.
    pub fn devices(&self) -> Result<Vec<DeviceInfo>> {
        (self.devices)()
    }
}

/// Every backend, compiled in or not, in the order in which `auto` tries them.
pub fn backends() -> Vec<Backend> {
    macro_rules! optional {
        ($name:literal, $feature:literal, $backend:ident) => {{
            #[cfg(feature = $feature)]
            let backend = Backend { name: $name, devices: $backend::devices, open: $backend::open };
            #[cfg(not(feature = $feature))]
            let backend = Backend {
                name: $name,
                devices: || Err(crate::Error::NotCompiledIn($name)),
                open: |_| Err(crate::Error::NotCompiledIn($name)),
            };
            backend
        }};
    }
    let reference = Backend {
        name: wakeline_reference::NAME,
        devices: || Ok(vec![wakeline_reference::device_info()]),
        open: |_| wakeline_reference::open(),
    };
    vec![
        optional!("cuda", "cuda-any-version", wakeline_cuda),
        optional!("opencl", "opencl", wakeline_opencl),
        reference,
    ]
}
