//! Which of a node's ranks share a launch.
//!
//! Kernels that spin on each other must all be on their cards at once. Separate streams do not promise that, so the ranks of one
//! process and context form a *team*, whose first rank launches for all.

use wakeline_core::{Error, Result};

use super::kernel::MAX_RANKS;
use crate::survey::Survey;

/// How the ranks of a node share cards.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sharing {
    /// They are one team.
    OneLaunch,
    /// Each team has a card to itself.
    Cards,
    /// Some teams take turns on a card, so a kernel that spins uses up its turn.
    TimeSlices,
}

pub(super) struct Teams {
    /// This rank's team, by position on the node.
    pub(super) members: Vec<usize>,
    pub(super) sharing: Sharing,
    /// The fewest multiprocessors of any card, and the most ranks on any. Under MPS, those of different teams run together too.
    units: usize,
    largest: usize,
}

impl Teams {
    /// It fails on all nodes or on none.
    pub(super) fn form(survey: &Survey) -> Result<Self> {
        if !survey.is_all_cuda() {
            return Err(Error::Unsupported(
                "it needs every rank on CUDA, with compute capability 7.0 or more".into(),
            ));
        }
        if let Some(ranks) = survey.nodes().iter().find(|ranks| ranks.len() > MAX_RANKS) {
            return Err(Error::Unsupported(format!(
                "a node has {} ranks, and it takes {MAX_RANKS}",
                ranks.len()
            )));
        }
        let ranks = &survey.neighbours;
        let positions = 0..survey.neighbours.len();
        let site = |position: usize| &survey.sites[ranks[position]];
        let are_mates = |one: usize, other: usize| {
            survey.topology.share_a_process(ranks[one], ranks[other])
                && site(one).context == site(other).context
        };
        let team_of = |one| positions.clone().filter(|&other| are_mates(one, other)).collect::<Vec<_>>();
        let is_sliced =
            |one| positions.clone().any(|other| site(one).card == site(other).card && !are_mates(one, other));

        let members = team_of(survey.position);
        let sharing = match members.len() == ranks.len() {
            true => Sharing::OneLaunch,
            false if positions.clone().any(is_sliced) => Sharing::TimeSlices,
            false => Sharing::Cards,
        };
        let units =
            positions.clone().map(|one| site(one).compute_units as usize).fold(usize::MAX, usize::min);
        let on_card_of = |one| positions.clone().filter(|&other| site(one).card == site(other).card).count();
        let largest = positions.clone().map(on_card_of).fold(1, usize::max);
        Ok(Self { members, sharing, units, largest })
    }

    /// The most blocks of a kernel that each rank can count on being resident together. All ranks get the same number.
    pub(super) fn resident_blocks(&self, blocks_per_sm: usize) -> usize {
        // Between cards, a launch that filled its own could keep out that of another pipeline, which has filled the next.
        let share = if self.sharing == Sharing::OneLaunch { 1 } else { 4 };
        (self.units * blocks_per_sm / share / self.largest).max(1)
    }
}
