//! Divides a rank's budgets: how long a batch is, and which batches stay on the device.

use std::ops::Range;

use wakeline_core::{Capabilities, Dialect, Error, Result, ensure};

use crate::assign::sketch::sketch_bytes;
use crate::assign::{crowded, tensor};
use crate::kernel::Form;
use crate::{Assignment, Residency, Resources};

/// Batches on the device at once. With two, the link would idle while the host learns that one has arrived.
pub(crate) const DEPTH: usize = 3;
/// The most rows in a batch. Kernels count the words of their records in 32 bits.
const MAX_ROWS: usize = 1 << 21;
/// Below this, a batch costs more to submit than to move.
const MIN_BYTES: usize = 4 << 20;
/// For fewer centroids × values than this, tensor cores would mostly multiply padding.
const MIN_FOR_TENSOR_CORES: usize = 2048;
/// What the host holds for each row of a batch: labels, distances, weights and lists of rows.
const HOST_BYTES_A_ROW: usize = 48;
/// No buffer of the kernels has more for each row of a batch, unless the row itself has.
const LARGEST_SCRATCH_A_ROW: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tier {
    Resident,
    /// Only its 16-bit copy stays. These come first.
    Sketched,
    Streamed,
}

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub(crate) assignment: Assignment,
    pub(crate) rows: u64,
    /// Whether the rows are used where they lie on the device. Only what is derived from them is then kept, or made anew.
    pub(crate) is_in_place: bool,
    pub(crate) batch_rows: usize,
    pub(crate) resident: u64,
    pub(crate) sketched: u64,
    /// Whether resident batches keep their 16-bit copies too.
    pub(crate) keeps_sketches: bool,
    pub(crate) staging_bytes: usize,
    /// What the device's budget has left if all the rows stay. If nothing may stay, some that both budgets have left.
    pub(crate) spare_bytes: usize,
}

/// What is to be laid out.
#[derive(Clone, Copy)]
pub(crate) struct Needs<'a> {
    pub(crate) form: Form,
    pub(crate) rows: u64,
    pub(crate) is_in_place: bool,
    /// The most centroids.
    pub(crate) k: usize,
    pub(crate) device: &'a Capabilities,
    pub(crate) is_gpu: bool,
    pub(crate) budget: u64,
}

/// What an allocation takes from the pool, at most.
fn pooled(bytes: usize) -> u64 {
    (bytes + (bytes / 8).min(2 << 20) + 256) as u64
}

impl Layout {
    pub(crate) fn new(needs: Needs<'_>, resources: &Resources) -> Result<Self> {
        ensure!(resources.batch_rows != Some(0), "a batch must have at least one row");
        let usable = match (needs.device.dialect, needs.device.compute_capability) {
            (Dialect::Host, _) => &[Assignment::Host][..],
            (Dialect::Cuda, 90) => &[Assignment::Wgmma, Assignment::Mma, Assignment::Portable],
            (Dialect::Cuda, 80..) => &[Assignment::Mma, Assignment::Portable],
            _ => &[Assignment::Portable],
        };
        if let Some(wanted) = resources.assignment {
            return if usable.contains(&wanted) {
                needs.lay_out(wanted, resources)
            } else {
                Err(Error::Unsupported(format!("this device cannot assign rows by {wanted}")))
            };
        }
        let is_worthwhile =
            usable[0].uses_tensor_cores() && needs.k * needs.form.dims >= MIN_FOR_TENSOR_CORES;
        let fastest = is_worthwhile.then(|| needs.lay_out(usable[0], resources).ok()).flatten();
        fastest.map_or_else(|| needs.lay_out(usable[usable.len() - 1], resources), Ok)
    }

    pub(crate) fn batches(&self) -> u64 {
        self.rows.div_ceil(self.batch_rows as u64)
    }

    pub(crate) fn rows_of(&self, batch: u64) -> Range<u64> {
        batch * self.batch_rows as u64..self.rows.min((batch + 1) * self.batch_rows as u64)
    }

    /// How many of the batches before this one stay. Resident ones are spread evenly, so that the link is never idle for long.
    pub(crate) fn kept_before(&self, batch: u64) -> u64 {
        let resident = u128::from(batch) * u128::from(self.resident) / u128::from(self.batches().max(1));
        resident as u64 + batch.min(self.sketched)
    }

    pub(crate) fn tier(&self, batch: u64) -> Tier {
        match self.kept_before(batch + 1) > self.kept_before(batch) {
            true if batch < self.sketched => Tier::Sketched,
            true => Tier::Resident,
            false => Tier::Streamed,
        }
    }

    /// Whether no batch is streamed, so that every row's label stays on the device.
    pub(crate) fn keeps_all_labels(&self) -> bool {
        self.resident + self.sketched == self.batches()
    }

    pub(crate) fn rows_in(&self, tier: Tier) -> u64 {
        let batches = (0..self.batches()).filter(|&batch| self.tier(batch) == tier);
        batches.map(|batch| self.rows_of(batch)).map(|rows| rows.end - rows.start).sum()
    }
}

impl Needs<'_> {
    /// All that the kernels need beside the rows, for batches of this length. It errs on the high side.
    fn scratch(&self, assignment: Assignment, rows: usize) -> u64 {
        let dims = self.form.dims;
        let k = self.k;
        let real = self.form.real().size();
        let of_centroids = k * (dims * (2 * real + 16) + 68);
        let mut bytes = of_centroids + rows * (96 + dims * 3 / 10) + 96 * dims + 48 * 256;
        if assignment.uses_tensor_cores() {
            bytes += self.sketch(rows) as usize
                + rows * (4 * tensor::RECORD_WORDS + 16)
                + sketch_bytes(k, 256, dims)
                + crowded::scratch_bytes(&self.form, rows, k);
        }
        (bytes + bytes / 8) as u64
    }

    fn sketch(&self, rows: usize) -> u64 {
        pooled(sketch_bytes(rows, 128, self.form.dims)) + pooled(rows)
    }

    fn lay_out(&self, assignment: Assignment, resources: &Resources) -> Result<Layout> {
        let form = self.form;
        let budget = self.budget;
        let is_tensor = assignment.uses_tensor_cores();
        let host_bytes =
            resources.host_bytes.map_or(usize::MAX, |bytes| bytes.try_into().unwrap_or(usize::MAX));
        let least_host = 2 * (form.row_bytes() + HOST_BYTES_A_ROW);
        ensure!(
            host_bytes >= least_host,
            "a host budget of {host_bytes} bytes is too small: these rows need {least_host}"
        );
        let longest = |usual_bytes: usize| {
            let rows = resources.batch_rows.unwrap_or_else(|| {
                // Whole waves of tiles.
                let rows = usual_bytes / form.row_bytes();
                let wave = 128 * self.device.compute_units as usize;
                if is_tensor && rows > wave { rows.min(MAX_ROWS) / wave * wave } else { rows }
            });
            let rows = rows.min(
                (self.device.max_buffer_bytes / form.row_bytes().max(LARGEST_SCRATCH_A_ROW) as u64)
                    .min(MAX_ROWS as u64) as usize,
            );
            (rows.min(host_bytes / 2 / HOST_BYTES_A_ROW) as u64).min(self.rows).max(1) as usize
        };
        let slot = |rows: usize| if self.is_in_place { 0 } else { pooled(rows * form.row_bytes()) };
        // Its labels, its factors and its weights.
        let extras = |rows: usize| {
            pooled(4 * rows) + pooled(8 * rows) * (u64::from(form.is_cosine()) + u64::from(form.is_weighted))
        };
        let staging_bytes = (host_bytes / 2 / 9 * 8).min(64 << 20);
        let empty = |batch_rows| Layout {
            assignment,
            rows: self.rows,
            is_in_place: self.is_in_place,
            batch_rows,
            resident: 0,
            sketched: 0,
            keeps_sketches: false,
            staging_bytes,
            spare_bytes: 0,
        };

        let usual_bytes = if self.is_gpu { 256 << 20 } else { 16 << 20 };
        if resources.residency != Residency::Off {
            for (keeps_sketches, bytes) in
                [(is_tensor, 4 * usual_bytes), (is_tensor, usual_bytes), (false, usual_bytes)]
            {
                // Equal batches waste the least.
                let rows = self.rows.div_ceil(empty(longest(bytes)).batches().max(1)).max(1) as usize;
                let layout = empty(if resources.batch_rows.is_some() { longest(bytes) } else { rows });
                let rows = layout.batch_rows;
                let each = slot(rows) + extras(rows) + if keeps_sketches { self.sketch(rows) } else { 0 };
                let used =
                    self.scratch(assignment, rows).saturating_add(layout.batches().saturating_mul(each));
                if used <= budget {
                    let spare_bytes = (budget - used).try_into().unwrap_or(usize::MAX);
                    return Ok(Layout { resident: layout.batches(), keeps_sketches, spare_bytes, ..layout });
                }
            }
        }

        // Scattered rows are gathered into slots, even from rows that are in place.
        let streaming =
            |rows: usize| self.scratch(assignment, rows) + DEPTH as u64 * pooled(rows * form.row_bytes());
        ensure!(
            streaming(1) <= budget,
            "a device budget of {budget} bytes is too small: {} centroids of {} values need {}",
            self.k,
            form.dims,
            streaming(1)
        );
        let longest_within = |bytes: u64| {
            let bits = (0..=MAX_ROWS.ilog2()).rev().map(|bit| 1 << bit);
            bits.fold(0, |rows, bit| {
                if rows + bit <= longest(usual_bytes) && streaming(rows + bit) <= bytes {
                    rows + bit
                } else {
                    rows
                }
            })
        };
        // Streaming gets an eighth of the room, or what it needs to be efficient, and the rest is for rows that stay.
        let share = longest_within(streaming(1) + (budget - streaming(1)) / 8);
        let is_free = resources.batch_rows.is_some() || resources.residency == Residency::Off;
        let layout = empty(
            longest_within(budget)
                .min(if is_free { MAX_ROWS } else { share.max(MIN_BYTES / form.row_bytes()) })
                .max(1),
        );
        let rows = layout.batch_rows;
        let room = budget - streaming(layout.batch_rows);
        let fitting = |each: u64| (room / (each + extras(rows))).min(layout.batches());
        let resident = fitting(slot(rows));
        let sketched = fitting(self.sketch(rows));
        Ok(match resources.residency {
            Residency::Off => {
                Layout { spare_bytes: (room.min(64 << 20) as usize).min(host_bytes / 4), ..layout }
            }
            Residency::Auto
                if is_tensor && 5 * resident < 4 * layout.batches() && 2 * sketched > 3 * resident =>
            {
                Layout { sketched: sketched.min(u64::from(u32::MAX) / rows as u64), ..layout }
            }
            _ => Layout { resident, ..layout },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Metric};

    fn on_hopper(rows: u64, dims: usize, k: usize, gib: u64, resources: Resources) -> Layout {
        let mut device = Capabilities::new(Dialect::Cuda);
        device.compute_capability = 90;
        device.compute_units = 132;
        let form = Form { dtype: DType::F32, dims, metric: Metric::L2, is_weighted: false };
        Layout::new(
            Needs { form, rows, is_in_place: false, k, device: &device, is_gpu: true, budget: gib << 30 },
            &resources,
        )
        .unwrap()
    }

    #[test]
    fn rows_stay_if_they_fit_and_copies_if_they_do_not() {
        let shares = |gib, residency| {
            let layout = on_hopper(8_000_000, 1024, 2048, gib, Resources::new().residency(residency));
            let share = |tier| layout.rows_in(tier) / 800_000;
            ([Tier::Resident, Tier::Sketched, Tier::Streamed].map(share), layout.keeps_sketches)
        };
        assert_eq!(shares(60, Residency::Auto), ([10, 0, 0], true));
        assert_eq!(shares(33, Residency::Auto), ([10, 0, 0], false));
        assert_eq!(shares(28, Residency::Auto), ([8, 0, 1], false));
        assert_eq!(shares(20, Residency::Auto), ([0, 10, 0], false));
        assert_eq!(shares(20, Residency::Rows), ([6, 0, 3], false));
        assert_eq!(shares(8, Residency::Auto), ([0, 4, 5], false));
        assert_eq!(shares(60, Residency::Off), ([0, 0, 10], false));
    }

    #[test]
    fn a_batch_fits_the_largest_buffer() {
        let mut device = Capabilities::new(Dialect::Typed);
        device.max_buffer_bytes = 1 << 20;
        let form = Form { dtype: DType::F32, dims: 256, metric: Metric::L2, is_weighted: false };
        let needs = Needs {
            form,
            rows: 1 << 20,
            is_in_place: false,
            k: 8,
            device: &device,
            is_gpu: true,
            budget: 8 << 30,
        };
        assert_eq!(Layout::new(needs, &Resources::new()).unwrap().batch_rows, 1024);
    }

    #[test]
    fn small_products_do_without_tensor_cores() {
        let assignment = |dims, k| on_hopper(1000, dims, k, 1, Resources::new()).assignment;
        assert_eq!([assignment(2, 10), assignment(128, 16)], [Assignment::Portable, Assignment::Wgmma]);
    }
}
