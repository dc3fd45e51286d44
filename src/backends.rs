//! The backends that this process knows.

use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use wakeline_core::{Device, DeviceInfo, Error, Result};
use wakeline_reference::sim::{self, Simulation};

static REGISTERED: RwLock<Vec<Backend>> = RwLock::new(Vec::new());

/// A family of devices.
#[derive(Clone)]
pub struct Backend {
    name: &'static str,
    devices: Arc<dyn Fn() -> Result<Vec<DeviceInfo>> + Send + Sync>,
    pub(crate) open: Arc<dyn Fn(usize) -> Result<Device> + Send + Sync>,
}

impl Backend {
    /// Describes a backend, for [`register`]. `devices` lists its devices, the best first, or says what is missing.
    /// `open` opens the one with a [`DeviceInfo::index`], anew on each call.
    pub fn new(
        name: &'static str,
        devices: impl Fn() -> Result<Vec<DeviceInfo>> + Send + Sync + 'static,
        open: impl Fn(usize) -> Result<Device> + Send + Sync + 'static,
    ) -> Self {
        Self { name, devices: Arc::new(devices), open: Arc::new(open) }
    }

    /// Its name in [`open`](crate::open).
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Its devices, the best first and never none, or else why it cannot be used.
    pub fn devices(&self) -> Result<Vec<DeviceInfo>> {
        let devices = (self.devices)()?;
        if devices.is_empty() {
            return Err(self.unavailable("it has no devices".into()));
        }
        Ok(devices)
    }

    pub(crate) fn unavailable(&self, reason: String) -> Error {
        Error::Unavailable { backend: self.name, reason }
    }

    pub(crate) fn simulated(simulation: Simulation) -> Self {
        Self::new(sim::NAME, || Ok(vec![sim::device_info()]), move |_| simulation.device())
    }
}

/// Lets [`open`](crate::open) find a backend by its name, for the rest of the process. `auto` never chooses it.
///
/// The name must be new, and be made of lower-case letters, digits, `-` and `_`.
///
/// ```
/// use wakeline::{Backend, reference};
///
/// # fn main() -> wakeline::Result<()> {
/// let backend = Backend::new("spare", || Ok(vec![reference::device_info()]), |_index| reference::open());
/// wakeline::register(backend)?;
///
/// assert_eq!(wakeline::Selection::new("spare")?.backend(), "spare");
/// # Ok(()) }
/// ```
pub fn register(backend: Backend) -> Result<()> {
    let name = backend.name;
    let mut registered = REGISTERED.write().unwrap_or_else(PoisonError::into_inner);
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
    if name.is_empty() || !name.chars().all(is_allowed) {
        return Err(Error::InvalidArgument(format!("`{name}` cannot be the name of a backend")));
    }
    if name == "auto" || built_in().iter().chain(&*registered).any(|known| known.name == name) {
        return Err(Error::InvalidArgument(format!("the backend name `{name}` is taken")));
    }
    registered.push(backend);
    Ok(())
}

/// Every backend, compiled in or not. `auto` takes the first that has a GPU that can run every app, or else `reference`.
pub fn backends() -> Vec<Backend> {
    [built_in(), REGISTERED.read().unwrap_or_else(PoisonError::into_inner).clone()].concat()
}

fn built_in() -> Vec<Backend> {
    macro_rules! optional {
        ($name:literal, $feature:literal, $backend:ident) => {{
            #[cfg(feature = $feature)]
            let backend = Backend::new($name, $backend::devices, $backend::open);
            #[cfg(not(feature = $feature))]
            let backend = Backend::new(
                $name,
                || Err(Error::NotCompiledIn($name)),
                |_| Err(Error::NotCompiledIn($name)),
            );
            backend
        }};
    }
    vec![
        optional!("cuda", "cuda-any-version", wakeline_cuda),
        optional!("wgpu", "wgpu", wakeline_wgpu),
        optional!("opencl", "opencl", wakeline_opencl),
        Backend::new(
            wakeline_reference::NAME,
            || Ok(vec![wakeline_reference::device_info()]),
            |_| wakeline_reference::open(),
        ),
        Backend::simulated(Simulation::new(0)),
    ]
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backend").field(&self.name).finish()
    }
}
