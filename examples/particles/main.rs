//! Hot particles fly over a plate and warm it, until they are spent. Each rank owns a strip of the plate, and the particles on it.
//!
//! ```sh
//! cargo run --release --example particles -- FOLDER [RANKS] [BACKEND]       # `cuda` needs --features cuda
//! ```
//!
//! `kernels.rs` has the physics, `strip.rs` a rank's time step, and `checkpoint.rs` the files that go to the folder. No step waits for
//! the device: the number of particles and the length of the step stay there.

#![forbid(unsafe_code)]

mod checkpoint;
mod kernels;
mod strip;
#[cfg(test)]
mod tests;

use std::path::Path;

use wakeline::comm::{Communicator, InProcess};
use wakeline::{Result, Selection};

use crate::checkpoint::Checkpoints;
use crate::strip::Strip;

const STEPS: usize = 40;
const STEPS_PER_CHECKPOINT: usize = 20;

/// Returns the number of particles that this rank has at the end.
async fn simulate(comm: &Communicator, folder: &Path) -> Result<u32> {
    let mut strip = Strip::new(comm).await?;
    let mut checkpoints = Checkpoints::new(&strip, folder)?;
    for step in 1..=STEPS {
        strip.step()?;
        if step % STEPS_PER_CHECKPOINT == 0 {
            checkpoints.save(&strip, step)?;
        }
    }
    Ok(strip.queue.download(&strip.count)?.await?[0])
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().ok_or("give a folder for the checkpoints")?;
    let ranks = arguments.next().map_or(Ok(3), |ranks| ranks.parse())?;
    let backend = Selection::new(&arguments.next().unwrap_or("auto".into()))?;
    std::fs::create_dir_all(&folder)?;

    let devices = (0..ranks).map(|rank| backend.open(rank)).collect::<Result<_>>()?;
    // The job ends when its last checkpoint has been written, and fails if one could not be.
    let counts = InProcess::new().run(devices, async |comm| simulate(&comm, folder.as_ref()).await)?;
    println!("After {STEPS} steps the ranks have {counts:?} of the {} particles", kernels::PARTICLES);
    Ok(())
}
