//! Chooses the NVRTC that suits the driver and a card, and compiles kernels with it through the disk cache.

use wakeline_core::backend::{KernelSource, compile_cached};
use wakeline_core::{Capabilities, Dialect, Error, Kernel, Result};

use crate::discovery::unavailable;
use crate::nvrtc::{self, Nvrtc};
use crate::version::Version;

/// CUDA 13 has dropped the compute capabilities below this.
const OLDEST_CARD_OF_CUDA_13: u32 = 75;

/// `--minimal` leaves out declarations that no generated source uses, such as those of textures. NVRTC reads its declarations for one kernel
/// at a time, whatever the threads: on a Xeon that takes 19 ms without the option, and 13 ms with it.
const FIRST_WITH_MINIMAL: Version = Version { major: 12, minor: 4 };

/// Compiles the form of `kernel` that a card of this compute capability (10 × major + minor) would get. It returns a
/// cubin, or PTX with a NUL at its end if the card is newer than every NVRTC that is installed. It needs NVRTC but no
/// card, so a test can check CUDA sources on any machine. It blocks.
pub fn compile(kernel: &Kernel, compute_capability: u32) -> Result<Vec<u8>> {
    let compiler = Compiler::for_card(compute_capability).map_err(unavailable)?;
    let mut capabilities = Capabilities::new(Dialect::Cuda);
    capabilities.compute_capability = compute_capability;
    capabilities.subgroup_size = 32;
    capabilities.ptx_capability = compiler.ptx_capability();
    compiler.compile(&kernel.source_for(&capabilities).0)
}

/// What kernels are compiled to, and for which compute capability.
#[derive(Clone, Copy)]
enum Target {
    Cubin(u32),
    /// The driver compiles it further, for a later card.
    Ptx(u32),
}

#[derive(Clone, Copy)]
pub(crate) struct Compiler {
    nvrtc: &'static Nvrtc,
    target: Target,
}

impl Compiler {
    /// The newest NVRTC that makes cubins for this card and driver, or else the newest whose PTX they take. The error says
    /// what is wrong with each, and what to install.
    pub(crate) fn for_card(card: u32) -> Result<Self, String> {
        let driver = Version::of_driver().filter(|driver| driver.major > 0);
        let mut through_ptx = None;
        let mut objections = Vec::new();
        for nvrtc in nvrtc::installed() {
            match target_for(nvrtc, driver, card) {
                Ok(target @ Target::Cubin(_)) => return Ok(Self { nvrtc, target }),
                Ok(target) => through_ptx = through_ptx.or(Some(Self { nvrtc, target })),
                Err(objection) if !objections.contains(&objection) => objections.push(objection),
                Err(_) => {}
            }
        }
        if let Some(compiler) = through_ptx {
            return Ok(compiler);
        }
        let problem =
            if objections.is_empty() { "libnvrtc was not found".into() } else { objections.join(", and ") };
        let needs_12 = card < OLDEST_CARD_OF_CUDA_13 || driver.is_some_and(|driver| driver.major == 12);
        let (toolkit, wheel) =
            if needs_12 { (12, "nvidia-cuda-nvrtc-cu12") } else { (13, "nvidia-cuda-nvrtc") };
        Err(format!(
            "{problem}: install the CUDA {toolkit} toolkit, or put the `lib` folder of the `{wheel}` wheel on LD_LIBRARY_PATH"
        ))
    }

    /// As [`Capabilities::ptx_capability`].
    pub(crate) fn ptx_capability(self) -> Option<u32> {
        match self.target {
            Target::Cubin(_) => None,
            Target::Ptx(capability) => Some(capability),
        }
    }

    /// Returns what `cuModuleLoadData` takes. It blocks.
    pub(crate) fn compile(self, source: &KernelSource) -> Result<Vec<u8>> {
        let architecture = match self.target {
            Target::Cubin(card) if source.exact_architecture => format!("-arch=sm_{card}a"),
            Target::Cubin(card) => format!("-arch=sm_{card}"),
            Target::Ptx(capability) => format!("-arch=compute_{capability}"),
        };
        let mut options = vec![architecture, "-std=c++17".into(), "-lineinfo".into()];
        if source.program.is_some() && self.nvrtc.version >= FIRST_WITH_MINIMAL {
            options.push("--minimal".into());
        }
        let text = format!("{}{}", Dialect::Cuda.prelude(), source.text);
        let key = ["nvrtc", &self.nvrtc.version.to_string(), &options.join(" "), &source.name, &text];
        compile_cached(&key, || {
            let compiled = self.nvrtc.run(&source.name, &text, &options, self.ptx_capability().is_some());
            compiled.map_err(|log| Error::Compile { kernel: source.name.clone(), log })
        })
    }
}

/// A driver loads the cubins of its own major version and earlier ones, but no PTX from a later minor version.
fn target_for(nvrtc: &Nvrtc, driver: Option<Version>, card: u32) -> Result<Target, String> {
    let version = nvrtc.version;
    if let Some(driver) = driver
        && driver.major < version.major
    {
        return Err(format!("NVRTC {version} is too new for a driver of CUDA {driver}"));
    }
    if nvrtc.architectures.contains(&card) {
        return Ok(Target::Cubin(card));
    }
    let unsupported =
        format!("NVRTC {version} cannot compile for compute capability {}.{}", card / 10, card % 10);
    match nvrtc.architectures.iter().filter(|&&architecture| architecture < card).max() {
        // The apps count on `sm_90a` for a card of 9.0, and so on NVRTC 12.
        Some(&earlier) if version.major >= 12 && driver.is_none_or(|driver| driver >= version) => {
            Ok(Target::Ptx(earlier))
        }
        _ => Err(unsupported),
    }
}
