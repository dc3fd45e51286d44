//! From a name such as `auto` or `cuda:1` to devices.

use wakeline_core::{Device, DeviceInfo, DeviceKind, Error, Result};

use crate::sim::{self, Simulation};
use crate::{Backend, backends, reference};

/// The apps' kernels run in groups of up to this many work-items.
const GROUP_SIZE: u32 = 256;

/// Opens a device by name: `auto`, `cuda`, `wgpu`, `opencl`, `reference`, `sim` or a [registered](crate::register) one. An index
/// may follow, as in `cuda:1`. For the simulator it is the seed.
///
/// `auto` takes a GPU that has groups of 256 and has or emulates `f64`, through the first of CUDA, wgpu and OpenCL that finds one. With no such GPU it
/// takes the reference backend, and never a software adapter. [`Device::info`] says what it chose, and a [`Selection`] also says why it passed over the
/// backends before that. A backend or a device that is named is never replaced by another.
///
/// ```
/// # fn main() -> wakeline::Result<()> {
/// let device = wakeline::open("reference")?;
/// assert_eq!(device.info().backend, "reference");
/// assert!(wakeline::open("no-such-backend").is_err());
/// # Ok(()) }
/// ```
pub fn open(name: &str) -> Result<Device> {
    Selection::new(name)?.open(0)
}

/// The devices that a name stands for, to spread ranks over.
///
/// ```
/// # fn main() -> wakeline::Result<()> {
/// let selection = wakeline::Selection::new("reference")?;
/// let devices = (0..2).map(|rank| selection.open(rank)).collect::<Result<Vec<_>, _>>()?;
///
/// assert_eq!(selection.backend(), "reference");
/// assert_ne!(devices[0], devices[1]); // each rank has pools of its own
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Selection {
    backend: Backend,
    devices: Vec<DeviceInfo>,
    passed_over: Vec<Error>,
    simulation: Option<Simulation>,
}

impl Selection {
    /// Resolves a name as [`open`] does. Without an index, it stands for the best device and all others of the same model, so
    /// that no rank holds up the rest or runs other kernels. A list, as in `cuda:0,2`, stands for just those, alike or not.
    pub fn new(name: &str) -> Result<Self> {
        Self::among(&backends(), name)
    }

    fn among(known: &[Backend], name: &str) -> Result<Self> {
        if name == "auto" {
            return Self::auto(known);
        }
        let (bare, index) = name.split_once(':').map_or((name, None), |(bare, index)| (bare, Some(index)));
        if bare == sim::NAME {
            let not_a_seed = |_| Error::InvalidArgument(format!("`{name}` needs a whole number as its seed"));
            return Ok(Simulation::new(index.map_or(Ok(0), str::parse).map_err(not_a_seed)?).into());
        }
        let Some(backend) = known.iter().find(|backend| backend.name() == bare) else {
            let names: Vec<_> = known.iter().map(Backend::name).collect();
            return Err(Error::InvalidArgument(format!(
                "`{name}` is not a backend: choose auto, {}. The CPU is `reference`",
                names.join(", ")
            )));
        };
        let devices = match index {
            Some(list) => listed(backend, list)?,
            None => best_alike(backend, |device| device.unusable.clone())?,
        };
        Ok(Self { backend: backend.clone(), devices, passed_over: Vec::new(), simulation: None })
    }

    fn auto(known: &[Backend]) -> Result<Self> {
        let mut passed_over = Vec::new();
        for backend in known.iter().take_while(|backend| backend.name() != reference::NAME) {
            match best_alike(backend, objection_of_auto) {
                Ok(devices) => {
                    return Ok(Self { backend: backend.clone(), devices, passed_over, simulation: None });
                }
                Err(why) => passed_over.push(why),
            }
        }
        Ok(Self { passed_over, ..Self::among(known, reference::NAME)? })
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
        let backend = Backend::simulated(simulation.clone());
        let devices = vec![sim::device_info()];
        Self { backend, devices, passed_over: Vec::new(), simulation: Some(simulation) }
    }
}

/// Why `auto` does not take a device, if it does not.
fn objection_of_auto(device: &DeviceInfo) -> Option<String> {
    let objection = if let Some(why) = &device.unusable {
        why.clone()
    } else if device.kind != DeviceKind::Gpu {
        // On a CPU, the apps' Rust functions are faster than kernels that are written for a GPU.
        "it is not a GPU, so it is used only when named".into()
    } else if !device.capabilities.has_f64() {
        "it lacks f64, so it is used only when named".into()
    } else if device.capabilities.max_group_size < GROUP_SIZE {
        format!("it lacks groups of {GROUP_SIZE}, so it is used only when named")
    } else {
        return None;
    };
    Some(objection)
}

fn refusal(device: &DeviceInfo, why: &str) -> String {
    format!("device {} ({}): {why}", device.index, device.name)
}

/// The backend's first device to which there is no objection, and the others of its model.
fn best_alike(
    backend: &Backend,
    objection: impl Fn(&DeviceInfo) -> Option<String>,
) -> Result<Vec<DeviceInfo>> {
    let mut chosen: Vec<DeviceInfo> = Vec::new();
    let mut refusals = Vec::new();
    for device in backend.devices()? {
        if let Some(why) = objection(&device) {
            refusals.push(refusal(&device, &why));
        } else if chosen.first().is_none_or(|best| are_alike(best, &device)) {
            chosen.push(device);
        }
    }
    if chosen.is_empty() {
        return Err(backend.unavailable(refusals.join("; ")));
    }
    Ok(chosen)
}

/// The memory is left out, since two cards of one model differ in what they set aside.
fn are_alike(a: &DeviceInfo, b: &DeviceInfo) -> bool {
    a.name == b.name
        && a.kind == b.kind
        && a.capabilities.compute_capability == b.capabilities.compute_capability
        && a.capabilities.compute_units == b.capabilities.compute_units
}

/// The devices at the indices in `list`, which has commas between them.
fn listed(backend: &Backend, list: &str) -> Result<Vec<DeviceInfo>> {
    let all = backend.devices()?;
    let mut chosen = Vec::new();
    for text in list.split(',') {
        let not_a_number = |_| Error::InvalidArgument(format!("`{text}` is not the index of a device"));
        let index: usize = text.parse().map_err(not_a_number)?;
        let Some(device) = all.get(index) else {
            return Err(backend.unavailable(format!("there is no device {index} among its {}", all.len())));
        };
        if let Some(why) = &device.unusable {
            return Err(backend.unavailable(refusal(device, why)));
        }
        chosen.push(device.clone());
    }
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use wakeline_core::{Capabilities, Dialect};

    use super::*;

    fn device(model: &str) -> DeviceInfo {
        let mut device = DeviceInfo::new("", 0, model, DeviceKind::Gpu, Capabilities::new(Dialect::OpenCl));
        match model {
            "cpu" => device.kind = DeviceKind::Cpu,
            "fpga" => device.kind = DeviceKind::Other,
            "single" => device.capabilities.fp64 = false,
            "narrow" => device.capabilities.max_group_size = 128,
            "old" => device.unusable = Some("nothing compiles for it".into()),
            _ => {}
        }
        device
    }

    /// Resolves a name on a machine with these models.
    fn select(name: &str, cuda: &[&str], opencl: &[&str]) -> Result<Selection> {
        let backend = |name, models: &[&str]| {
            let mut devices: Vec<_> = models.iter().map(|model| device(model)).collect();
            for (index, device) in devices.iter_mut().enumerate() {
                device.index = index;
            }
            Backend::new(name, move || Ok(devices.clone()), |_| reference::open())
        };
        Selection::among(
            &[backend("cuda", cuda), backend("opencl", opencl), backend("reference", &["cpu"])],
            name,
        )
    }

    fn chosen(name: &str, cuda: &[&str], opencl: &[&str]) -> (&'static str, Vec<usize>) {
        let selection = select(name, cuda, opencl).unwrap();
        (selection.backend(), selection.devices().iter().map(|device| device.index).collect())
    }

    #[test]
    fn auto_takes_only_a_gpu_that_can_run_every_app() {
        let unfit = ["single", "narrow", "fpga", "cpu"];

        assert_eq!(chosen("auto", &[], &unfit), ("reference", vec![0]));
        assert_eq!(chosen("auto", &["old"], &["single", "radeon", "cpu"]), ("opencl", vec![1]));
        assert_eq!(chosen("auto", &["old", "h100"], &["radeon"]), ("cuda", vec![1]));
    }

    #[test]
    fn auto_gives_its_objection_to_each_device() {
        let selection = select("auto", &["old"], &["single", "cpu"]).unwrap();

        let reasons: Vec<_> = selection.passed_over().iter().map(Error::to_string).collect();
        assert_eq!(
            reasons,
            [
                "cuda is unavailable: device 0 (old): nothing compiles for it",
                "opencl is unavailable: device 0 (single): it lacks f64, so it is used only when named; \
                 device 1 (cpu): it is not a GPU, so it is used only when named"
            ]
        );
    }

    #[test]
    fn ranks_get_unlike_devices_only_from_a_list() {
        let mixed = ["h100", "t4", "h100"];

        assert_eq!(chosen("auto", &mixed, &[]), ("cuda", vec![0, 2]));
        assert_eq!(chosen("opencl", &[], &mixed), ("opencl", vec![0, 2]));
        assert_eq!(chosen("cuda:1,0", &mixed, &[]), ("cuda", vec![1, 0]));
    }

    #[test]
    fn what_is_named_is_never_replaced() {
        let refusal = |name| select(name, &["old", "h100"], &[]).unwrap_err().to_string();

        assert_eq!(chosen("opencl", &["h100"], &["cpu"]), ("opencl", vec![0]));
        assert_eq!(chosen("opencl:0", &[], &["single", "radeon"]), ("opencl", vec![0]));
        assert_eq!(refusal("cuda:0"), "cuda is unavailable: device 0 (old): nothing compiles for it");
        assert_eq!(refusal("opencl"), "opencl is unavailable: it has no devices");
    }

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
        assert_eq!(
            refusal("metal"),
            "`metal` is not a backend: choose auto, cuda, wgpu, opencl, reference, sim. The CPU is `reference`"
        );
        assert_eq!(
            refusal("auto:0"),
            "`auto:0` is not a backend: choose auto, cuda, wgpu, opencl, reference, sim. The CPU is `reference`"
        );
        assert_eq!(refusal("sim:-1"), "`sim:-1` needs a whole number as its seed");
        assert_eq!(refusal("reference:x"), "`x` is not the index of a device");
        assert_eq!(refusal("reference:1"), "reference is unavailable: there is no device 1 among its 1");
    }

    #[test]
    fn a_damaged_name_is_refused_or_selects_a_device() {
        let pieces = ["", ":", ",", "-", "+", " ", "0", "é", "\0", "18446744073709551616"];
        for name in ["auto", "cuda:1,0", "opencl", "reference:0", "sim:7"] {
            let ranges = (0..=name.len()).flat_map(|start| (start..=name.len()).map(move |end| start..end));
            for (range, piece) in ranges.flat_map(|range| pieces.map(|piece| (range.clone(), piece))) {
                let mut damaged = name.to_owned();
                damaged.replace_range(range, piece);

                match select(&damaged, &["h100", "t4"], &["radeon"]) {
                    Ok(selection) => assert!(!selection.devices().is_empty(), "{damaged:?}"),
                    Err(Error::InvalidArgument(_) | Error::Unavailable { .. }) => {}
                    Err(other) => panic!("{damaged:?}: {other}"),
                }
            }
        }
    }

    #[test]
    #[cfg(not(feature = "opencl"))]
    fn a_backend_that_is_left_out_names_its_feature() {
        let message = open("opencl").unwrap_err().to_string();
        assert_eq!(message, "opencl support is not compiled in: build with `--features opencl`");
    }
}
