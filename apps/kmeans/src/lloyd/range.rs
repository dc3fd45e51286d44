//! What the range of the values allows.

use wakeline_core::{Error, Result};
use wakeline_formats::DType;

use crate::dataset::Dataset;

impl Dataset<'_> {
    /// Whether a row can be taken out of a sum again. One that is vastly larger than the rest, by its values or its weight, takes
    /// their low digits with it. It also refuses rows whose squared distances underflow. It is a collective, after a pass.
    pub(super) async fn sums_can_be_corrected(&self) -> Result<bool> {
        let spread = self.spread.expect("a pass has ended");
        let rows = self.rows;
        let (least_deviation, widest_range) =
            if rows.form.real() == DType::F64 { (1e-150, 1e5) } else { (1e-17, 1e7) };
        let deviation = spread.variance.sqrt().max(self.typical.unwrap_or(0.0));
        if !rows.is_part && 0.0 < deviation && deviation < least_deviation {
            return Err(Error::Data(format!(
                "the rows differ by only about {deviation:.1e}, so their distances underflow: scale them up"
            )));
        }

        let positive = rows.points.weights().unwrap_or(&[1.0]).iter().filter(|&&weight| weight > 0.0);
        let own = positive.fold([0.0; 3], |[most, logs, count], weight| {
            [weight.max(most), logs + weight.ln(), count + 1.0]
        });
        let all = rows.ranks.gather(own).await?;
        let [logs, count] = [1, 2].map(|field| all.iter().map(|own| own[field]).sum::<f64>());
        let heaviest = all.iter().map(|own| own[0]).fold(0.0, f64::max) / (logs / count).exp();
        Ok(heaviest * spread.squares.sqrt() <= widest_range * self.typical.unwrap_or(0.0))
    }
}
