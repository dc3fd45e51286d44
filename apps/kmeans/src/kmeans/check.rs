//! Refuses options that cannot work, on all ranks, before any work is done.

use wakeline_core::{Error, Result, ensure};

use super::{Init, KMeans};
use crate::frame::Rows;
use crate::model::check_buffer;
use crate::{Model, outputs};

impl KMeans<'_> {
    pub(super) async fn check(&self, rows: Rows<'_>) -> Result<()> {
        let Self { k, rules, restarts, .. } = self;
        let ranks = rows.ranks;
        let init = match self.chosen_init() {
            Init::PlusPlus => 0,
            Init::Parallel => 1,
            Init::Random => 2,
            Init::Given(model) => model.fingerprint(),
        };
        let paths = u64::from(self.centroids_path.is_some()) + 2 * u64::from(self.labels_path.is_some());
        let train_rows = self.train_rows.unwrap_or(u64::MAX);
        let seeding_rows = self.seeding_rows.unwrap_or(u64::MAX);
        let own = [
            *k as u64,
            init,
            rules.max_iter,
            rules.tol.to_bits(),
            rules.empty as u64,
            self.seed,
            *restarts as u64,
            train_rows,
            seeding_rows,
            paths,
            u64::from(self.is_two_level) + 2 * u64::from(rules.is_balanced),
        ];
        let all = ranks.gather(own).await?;
        if let Some(other) = all.iter().position(|&theirs| theirs != all[0]) {
            return Err(Error::Mismatch(format!(
                "ranks 0 and {other} were given different options for k-means"
            )));
        }

        ensure!((1..=Model::MAX_K).contains(k), "k must be from 1 to {}, not {k}", Model::MAX_K);
        ensure!(
            rules.tol >= 0.0 && rules.tol.is_finite(),
            "the tolerance must be a number from 0 up, not {}",
            rules.tol
        );
        ensure!((1..=10_000).contains(restarts), "there must be from 1 to 10000 restarts, not {restarts}");
        let only_assigns = matches!(self.chosen_init(), Init::Given(_)) && rules.max_iter == 0;
        ensure!(
            *k as u64 <= rows.all || (only_assigns && rows.all > 0),
            "k is {k}, and there are only {} rows",
            rows.all
        );
        ensure!(*k as u64 <= train_rows, "k is {k}, and there are only {train_rows} rows to train on");
        ensure!(*k as u64 <= seeding_rows, "k is {k}, and there are only {seeding_rows} rows to seed from");
        if let Init::Given(model) = self.chosen_init() {
            ensure!(model.k() == *k, "k is {k}, and {} centroids were given", model.k());
        }
        let has_weight =
            rows.points.weights().is_none_or(|weights| weights.iter().any(|&weight| weight > 0.0));
        ensure!(ranks.gather(u8::from(has_weight)).await?.contains(&1), "no row has a weight above zero");
        ranks
            .agree_on_arguments(
                self.labels_buffer.iter().try_for_each(|buffer| check_buffer("labels", buffer, rows)),
            )
            .await?;
        let centroids = self.centroids_path.as_deref();
        let labels = self.labels_path.as_deref();
        let check = || outputs::check(centroids, labels, rows.points.path(), self.start_path());
        if paths == 0 { Ok(()) } else { ranks.agree(if ranks.rank == 0 { check() } else { Ok(()) }).await }
    }
}
