//! From a name such as `auto` or `cuda:1` to devices.

use wakeline_core::{Device, DeviceInfo, Error, Result};

use crate::sim::{self, Simulation};
use crate::{Backend, backends};

/// Opens a device by name: `auto`, `cuda`, `opencl`, `reference`, `sim` or a [registered](crate::register) one. An index
/// may follow, as in `cuda:1`. For the simulator it is the seed.
///
/// `auto` takes the first backend that has a device. [`Device::info`] says which that was, and a [`Selection`] also
/// says why the others were passed over. A backend that is named is never replaced by another.
pub fn open(name: &str) -> Result<Device> {
    Selection::new(name)?.open(0)
}

/// The devices that a name stands for, to spread ranks over.
#[derive(Clone, Debug)]
pub struct Selection {
    backend: Backend,
    devices: Vec<DeviceInfo>,
    passed_over: Vec<Error>,
    simulation: Option<Simulation>,
}

impl Selection {
    /// Resolves a name as [`open`] does. Without an index, it stands for all of the backend's best kind of device,
    /// so that no rank gets a CPU where others get a GPU.
    pub fn new(name: &str) -> Result<Self> {
        let known = backends();
        let (bare, index) = name.split_once(':').map_or((name, None), |(bare, index)| (bare, Some(index)));
        if bare == sim::NAME {
            let not_a_seed = |_| Error::InvalidArgument(format!("`{name}` needs a whole number as its seed"));
            return Ok(Simulation::new(index.map_or(Ok(0), str::parse).map_err(not_a_seed)?).into());
        }
        let mut passed_over = Vec::new();
        for backend in known.iter().filter(|backend| name == "auto" || backend.name() == bare) {
            match backend.devices() {
                Ok(devices) => {
                    let (backend, devices) = (backend.clone(), narrow(backend, devices, index)?);
                    return Ok(Self { backend, devices, passed_over, simulation: None });
                }
                Err(why) => passed_over.push(why),
            }
        }
        let names: Vec<_> = known.iter().map(Backend::name).collect();
        let unknown = format!("`{name}` is not a backend: choose auto, {}", names.join(", "));
        Err(passed_over.pop().unwrap_or(Error::InvalidArgument(unknown)))
    }

    /// The bare name of the backend that was chosen.
    pub fn backend(&self) -> &'static str {
        self.backend.name()
    }

    /// The chosen devices. There is at least one.
    pub fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }

    /// Why `auto` took none of the backends that it prefers.
    pub fn passed_over(&self) -> &[Error] {
        &self.passed_over
    }

    /// The simulation that all its devices belong to, if the backend is the simulator.
    pub fn simulation(&self) -> Option<&Simulation> {
        self.simulation.as_ref()
    }

    /// Opens the device for a rank, counted within its node. Ranks take the devices in turn, and each gets pools
    /// and counters of its own.
    pub fn open(&self, local_rank: usize) -> Result<Device> {
        (self.backend.open)(self.devices[local_rank % self.devices.len()].index)
    }
}

impl From<Simulation> for Selection {
    fn from(simulation: Simulation) -> Self {
        let (backend, devices) = (Backend::simulated(simulation.clone()), vec![sim::device_info()]);
        Self { backend, devices, passed_over: Vec::new(), simulation: Some(simulation) }
    }
}

fn narrow(backend: &Backend, mut devices: Vec<DeviceInfo>, index: Option<&str>) -> Result<Vec<DeviceInfo>> {
    let Some(text) = index else {
        let best = devices[0].kind;
        devices.retain(|device| device.kind == best);
        return Ok(devices);
    };
    let not_a_number = |_| Error::InvalidArgument(format!("`{text}` is not the index of a device"));
    let index: usize = text.parse().map_err(not_a_number)?;
    let reason = format!("there is no device {index} among its {}", devices.len());
    Ok(vec![devices.get(index).ok_or(Error::Unavailable { backend: backend.name(), reason })?.clone()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn auto_says_why_it_passed_over_each_better_backend() {
        let selection = Selection::new("auto").unwrap();

        let better: Vec<_> =
            backends().iter().map(Backend::name).take_while(|&n| n != selection.backend()).collect();
        assert_eq!(selection.passed_over().len(), better.len());
        assert!(
            better.iter().zip(selection.passed_over()).all(|(name, why)| why.to_string().starts_with(name))
        );
        assert_eq!(selection.open(3).unwrap().info().backend, selection.backend());
    }

    #[test]
    fn a_bad_name_is_refused_with_its_cause() {
        let refusal = |name| Selection::new(name).unwrap_err().to_string();
        assert_eq!(refusal("metal"), "`metal` is not a backend: choose auto, cuda, opencl, reference, sim");
        assert_eq!(refusal("auto:0"), "`auto:0` is not a backend: choose auto, cuda, opencl, reference, sim");
        assert_eq!(refusal("sim:-1"), "`sim:-1` needs a whole number as its seed");
        assert_eq!(refusal("reference:x"), "`x` is not the index of a device");
        assert_eq!(refusal("reference:1"), "reference is unavailable: there is no device 1 among its 1");
    }

    #[test]
    #[cfg(not(feature = "opencl"))]
    fn a_backend_that_is_left_out_names_its_feature() {
        let message = open("opencl").unwrap_err().to_string();
        assert_eq!(message, "opencl support is not compiled in: build with `--features opencl`");
    }
}
