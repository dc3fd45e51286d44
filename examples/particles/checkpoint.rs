//! Writes a rank's state in the background, while later steps run.

use std::path::{Path, PathBuf};

use wakeline::{Buffer, Error, Queue, Result, args};
use wakeline_formats::write_npy;

use crate::kernels::{COLUMNS, Particle};
use crate::strip::Strip;

/// A copy of the state on the host, and the queue that writes it out.
pub(crate) struct Checkpoints {
    folder: PathBuf,
    disk: Queue,
    heat: Buffer<f32>,
    particles: Buffer<Particle>,
    count: Buffer<u32>,
}

/// The file with a rank's `heat`, or with a row of position, velocity and energy for each of its `particles`.
pub(crate) fn path(folder: &Path, what: &str, step: usize, rank: usize) -> PathBuf {
    folder.join(format!("{what}-step{step}-rank{rank}.npy"))
}

impl Checkpoints {
    pub(crate) fn new(strip: &Strip, folder: &Path) -> Result<Self> {
        let device = strip.comm.device();
        Ok(Self {
            folder: folder.into(),
            disk: device.queue()?,
            heat: device.alloc_host(strip.heat.len())?,
            particles: device.alloc_host(strip.particles.len())?,
            count: device.alloc_host(1)?,
        })
    }

    /// Submits the copies and the writing. The next step waits only for the copies.
    pub(crate) fn save(&mut self, strip: &Strip, step: usize) -> Result<()> {
        strip.queue.copy(&strip.heat, &mut self.heat)?;
        strip.queue.copy(&strip.particles, &mut self.particles)?;
        strip.queue.copy(&strip.count, &mut self.count)?;
        let [heat_path, particles_path] =
            ["heat", "particles"].map(|what| path(&self.folder, what, step, strip.comm.rank()));
        self.disk.host_task("checkpoint", args![&self.heat, &self.particles, &self.count], move |args| {
            let heat = args.read::<f32>();
            let particles = args.read::<Particle>();
            let count = args.read::<u32>()[0];
            let table: Vec<_> = particles[..count as usize].iter().flat_map(columns).collect();
            write_npy(heat_path, &[(heat.len() / COLUMNS) as u64, COLUMNS as u64], heat)
                .and_then(|()| write_npy(particles_path, &[count.into(), 5], &table))
                .map_err(|error| Error::System(error.to_string()))
        })?;
        Ok(())
    }
}

/// A particle's row in its file.
pub(crate) fn columns(&Particle { position: [y, x], velocity: [vy, vx], energy }: &Particle) -> [f32; 5] {
    [y, x, vy, vx, energy as f32]
}
