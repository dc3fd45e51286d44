//! Arrays on every backend, against a model on the host that knows nothing of shards.

mod composition;
mod conditioning;
mod disagreement;
mod elements;
mod expressions;
mod formulas;
mod functions;
mod halos;
mod inverse;
mod model;
mod moves;
mod numpy;
mod products;
mod programs;
mod rearrangements;
mod sums;
mod time_loops;
mod transforms;
mod typed_form;

use wakeline::{Result, Selection, Space};
use wakeline_arrays::Devices;
use wakeline_tests::{on_every_backend, on_ranks, within_deadline};

/// How a test's arrays are spread.
#[derive(Clone, Copy, Debug)]
struct Setting {
    weights: &'static [u64],
    is_over_ranks: bool,
    budget: Option<u64>,
}

const ONE: Setting = Setting { weights: &[1], is_over_ranks: false, budget: None };
const UNEVEN: Setting = Setting { weights: &[1, 4], ..ONE };
const WITH_AN_EMPTY_RANK: Setting = Setting { weights: &[3, 0, 2], is_over_ranks: true, ..ONE };

impl Setting {
    fn within(self, bytes: usize) -> Self {
        Self { budget: Some(bytes as u64), ..self }
    }

    fn run(self, backend: &Selection, test: &(impl AsyncFn(&Devices) -> Result<()> + Sync)) -> Result<()> {
        println!("{self:?}");
        if self.is_over_ranks {
            let on_rank = async |comm: wakeline::comm::Communicator| {
                comm.device().set_budget(Space::Device, self.budget);
                test(&Devices::of_ranks(&comm).await?.with_weights(self.weights)?).await
            };
            return on_ranks(backend, self.weights.len(), on_rank).map(drop);
        }
        let all = (0..self.weights.len()).map(|at| backend.open(at)).collect::<Result<Vec<_>>>()?;
        all.iter().for_each(|device| device.set_budget(Space::Device, self.budget));
        let devices = Devices::new(all)?.with_weights(self.weights)?;
        match backend.simulation() {
            Some(simulation) => simulation.run(test(&devices)),
            None => pollster::block_on(test(&devices)),
        }
    }
}

fn everywhere(settings: &[Setting], test: impl AsyncFn(&Devices) -> Result<()> + Sync) {
    on_every_backend(|backend| settings.iter().try_for_each(|setting| setting.run(backend, &test)));
}

/// The same for what does not depend on the backend.
fn on_the_cpu(settings: &[Setting], test: impl AsyncFn(&Devices) -> Result<()> + Sync) {
    if wakeline_tests::backends().iter().all(|backend| backend.backend() != "reference") {
        return;
    }
    within_deadline(|| {
        settings.iter().try_for_each(|setting| setting.run(&Selection::new("reference")?, &test))
    })
    .unwrap();
}

fn refusal<T: std::fmt::Debug>(outcome: Result<T>) -> String {
    outcome.unwrap_err().to_string()
}
