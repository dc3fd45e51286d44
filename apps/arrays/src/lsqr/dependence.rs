//! Scales for the columns that keep the shortest solution the shortest.
//!
//! With scales S, LSQR finds the solution with the least ‖Sx‖. That has the least ‖x‖ too if columns that depend on each other share
//! one scale. They are found by projecting random vectors onto the null space: the columns where such a projection is not zero are
//! those that depend on the ones where the vector is not.

use wakeline_core::Result;

use super::iteration::{NOISE, Scale, Settings, Solver};
use super::vectors::{RandomVectors, largest, norm, number};
use super::{Columns, MAX_SPREAD};
use crate::Array;
use crate::math::{abs, greater, greater_equal, select, sum};

/// An entry of a projection above this is never taken for rounding.
const MAX_THRESHOLD: f64 = 1e-3;
/// The chance that a dependent column is missed, because its random entries were all small.
const MISS_CHANCE: f64 = 1e-6;

struct Projector<'s, 'm, 'a> {
    solver: &'s mut Solver<'m, 'a>,
    settings: Settings,
    random: RandomVectors,
}

impl Solver<'_, '_> {
    /// The columns' sizes, but each group of dependent columns has the size of its largest. `None` if all are independent.
    pub(super) async fn shared_sizes(&mut self, columns: &Columns, max_iter: u64) -> Result<Option<Array>> {
        let scale = Scale::ByColumn(columns.scales(&columns.sizes, 0.0).await?);
        let settings = Settings { scale, damp: 0.0, rtol: 0.0, max_iter };
        let random = RandomVectors::new(&self.zero).await?;
        let mut projector = Projector { solver: self, settings, random };

        let nonzero = greater(&columns.sizes, 0).eval_agreed().await?;
        let mut left = projector.dependent_on(&nonzero).await?;
        if count(&left).await? == 0.0 {
            return Ok(None);
        }
        let mut shared = columns.sizes.clone();
        while count(&left).await? > 0.0 {
            let top = largest(&columns.sizes * &left).await?;
            let mut group = (&left & greater_equal(&columns.sizes, top / MAX_SPREAD)).eval_agreed().await?;
            while count(&group).await? < count(&left).await? {
                let grown = (&group | (projector.dependent_on(&group).await? & &left)).eval_agreed().await?;
                if count(&grown).await? == count(&group).await? {
                    break;
                }
                group = grown;
            }
            shared = select(&group, top, shared).eval_agreed().await?;
            left = (left & !group).eval_agreed().await?;
        }
        Ok(Some(shared))
    }
}

async fn count(mask: &Array) -> Result<f64> {
    number(sum(mask)).await
}

impl Projector<'_, '_, '_> {
    /// The columns that take part in a dependence with those of `mask`. If it cannot tell, it gives all.
    async fn dependent_on(&mut self, mask: &Array) -> Result<Array> {
        let scale = self.settings.scale.expr();
        let mut found = (mask & false).eval_agreed().await?;
        let mut miss_chance = 1.0;
        while miss_chance * count(&found).await?.max(1.0) > MISS_CHANCE {
            let probe = select(mask, self.random.draw(), 0);
            let x = (&probe / &scale).eval_agreed().await?;
            let image = self.solver.map.apply(&x, false).await?.eval_agreed().await?;
            let start = self.solver.residual(&image, None, &self.settings).await?;
            let run = self.solver.run(&start, &self.settings).await?;
            if !run.progress.has_converged {
                return (mask | true).eval_agreed().await;
            }
            let amplification =
                (run.progress.estimates.a_norm() * run.progress.estimates.inverse_norm).max(1.0);
            let rounding = NOISE * self.solver.epsilon * amplification * norm(&probe).await?.max(1.0);
            let threshold = rounding.min(MAX_THRESHOLD);
            found = (found | greater(abs(probe - run.correction * &scale), threshold)).eval_agreed().await?;
            miss_chance *= threshold;
        }
        Ok(found)
    }
}
