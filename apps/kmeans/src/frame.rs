//! All the ranks' rows as one array, with a centre and a scale.
//!
//! Those come from a sample, so no pass is spent on them. They need only be roughly right: they make rounding smaller, and no
//! result depends on them.

use wakeline_core::lang::Number;
use wakeline_core::{Error, Result};
use wakeline_formats::host_memory::with_room;

use crate::kernel::Form;
use crate::ranks::Ranks;
use crate::real::{narrow, to_f64, widen, with_real};
use crate::{Metric, Points};

/// The sample has about this many values, in 16 to 1,024 rows.
const SAMPLE_VALUES: usize = 1 << 17;
/// Its largest centred value is scaled to about this, which leaves `f16` room both ways.
const SCALED_PEAK: f64 = 256.0;

/// One rank's rows among those of all.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub(crate) ranks: &'a Ranks,
    pub(crate) points: &'a Points,
    pub(crate) form: Form,
    /// The global number of this rank's first.
    pub(crate) first: u64,
    pub(crate) all: u64,
    /// Whether they only serve to seed a fit of other rows, whose scale is the one that matters.
    pub(crate) is_part: bool,
}

pub(crate) struct Frame {
    /// In the type to compute in.
    pub(crate) centre: Vec<u8>,
    /// A power of two.
    pub(crate) scale: f64,
    /// How far from the centre a value of most rows gets, unless the sample is all one row.
    pub(crate) typical: Option<f64>,
}

impl<'a> Rows<'a> {
    /// A collective.
    pub(crate) async fn new(ranks: &'a Ranks, points: &'a Points, metric: Metric) -> Result<Self> {
        let form = Form::of(points, metric);
        let forms = ranks.gather(form.shape(0, 0)).await?;
        let differs = |shape| bytemuck::bytes_of(shape) != bytemuck::bytes_of(&forms[0]);
        if let Some(other) = forms.iter().position(differs) {
            return Err(Error::Mismatch(format!(
                "the rows of ranks 0 and {other} differ in length, type, metric or having weights"
            )));
        }
        ranks.agree_on_arguments(points.check_device(ranks.device())).await?;
        let (first, all) = ranks.place(points.rows()).await?;
        Ok(Self { ranks, points, form, first, all, is_part: false })
    }

    /// Some points that serve to seed a fit of these rows. It is a collective.
    pub(crate) async fn part<'b>(&self, points: &'b Points) -> Result<Rows<'b>>
    where
        'a: 'b,
    {
        Ok(Rows { is_part: true, ..Rows::new(self.ranks, points, self.form.metric).await? })
    }

    /// Centroids for these rows as points, in the type to compute in.
    pub(crate) fn centroids_as_points(&self, centroids: &[f64]) -> Result<Points> {
        with_real!(self.form.real(), |R| {
            Points::from_vec(centroids.iter().map(|value| value.cast::<R>()).collect(), self.form.dims)
        })
    }

    /// The rows with these global numbers as kernels see them. Some rank names each. It is a collective.
    pub(crate) async fn fetch(&self, rows: impl ExactSizeIterator<Item = Option<u64>>) -> Result<Vec<f64>> {
        let dims = self.form.dims;
        let len = rows.len() * dims;
        let mut values = with_room(len)?;
        values.resize(len, 0.0);
        let own = |row: Option<u64>| row?.checked_sub(self.first).filter(|&row| row < self.points.rows());
        let (places, own): (Vec<_>, Vec<_>) =
            rows.enumerate().filter_map(|(place, row)| Some((place, own(row)?))).unzip();
        let bytes = self.points.fetch(self.ranks, &own).await?;
        for (place, bytes) in places.into_iter().zip(bytes.chunks(self.form.row_bytes())) {
            let row = &mut values[place * dims..][..dims];
            widen(self.form.dtype, bytes, row);
            if self.form.is_cosine() {
                let length = row.iter().map(|value| value * value).sum::<f64>().sqrt();
                row.iter_mut().for_each(|value| *value /= length);
            }
        }
        self.ranks.sum(&mut values).await.map(|()| values)
    }

    /// Up to `most` rows, spread evenly over those that have weight. It is a collective.
    async fn spread_sample(&self, most: usize) -> Result<Vec<f64>> {
        let weights = self.points.weights();
        let (before, all) = match weights {
            Some(weights) => {
                let present = weights.iter().filter(|&&weight| weight > 0.0).count();
                self.ranks.place(present as u64).await?
            }
            None => (0, 0),
        };
        let rows = match weights {
            Some(weights) if all > 0 => spread_over_present(weights, self.first, before, all, most),
            _ => {
                let count = self.all.min(most as u64);
                (0..count).map(|place| Some(place * self.all / count)).collect()
            }
        };
        self.fetch(rows.into_iter()).await
    }

    /// A collective. The centre is the sample's median, which no outlier moves.
    pub(crate) async fn frame(&self) -> Result<Frame> {
        let dims = self.form.dims;
        let limit = self.form.limit();
        let sample = self.spread_sample((SAMPLE_VALUES / dims).clamp(16, 1024)).await?;
        let column = |index| {
            sample.iter().copied().skip(index).step_by(dims).filter(|value: &f64| value.abs() <= limit)
        };
        let median = |index| {
            let mut values: Vec<_> = column(index).collect();
            let middle = values.len() / 2;
            if values.is_empty() { 0.0 } else { *values.select_nth_unstable_by(middle, f64::total_cmp).1 }
        };
        let centre = narrow(self.form.real(), &(0..dims).map(median).collect::<Vec<_>>())?;

        // The peak of most rows, for the same reason.
        let rounded = to_f64(self.form.real(), &centre)?;
        let peak_of = |row: &[f64]| {
            row.iter().zip(&rounded).map(|(value, middle)| (value - middle).abs()).fold(0.0, f64::max)
        };
        let mut peaks: Vec<_> = sample.chunks(dims).map(peak_of).filter(|peak| peak.is_normal()).collect();
        peaks.sort_by(f64::total_cmp);
        let typical = peaks.get(peaks.len() * 9 / 10).copied();
        let exponent = typical.map_or(0.0, |peak| (SCALED_PEAK / peak).log2().floor());
        let most = if self.form.real().size() == 8 { 1000.0 } else { 120.0 };
        Ok(Frame { centre, typical, scale: 2f64.powi(exponent.clamp(-most, most) as i32) })
    }
}

/// Picks up to `most` evenly spaced points among the `all` that have a weight above zero.
///
/// This rank's `weights` start at row `first`, after `before` such points. A pick on another rank is `None`.
fn spread_over_present(weights: &[f64], first: u64, before: u64, all: u64, most: usize) -> Vec<Option<u64>> {
    let count = all.min(most as u64);
    let present_rows = (first..).zip(weights).filter(|&(_, &weight)| weight > 0.0).map(|(row, _)| row);
    let mut numbered = (before..).zip(present_rows).peekable();
    let row_at = |place| {
        let wanted = place * all / count;
        while numbered.next_if(|&(number, _)| number < wanted).is_some() {}
        numbered.next_if(|&(number, _)| number == wanted).map(|(_, row)| row)
    };
    (0..count).map(row_at).collect()
}
