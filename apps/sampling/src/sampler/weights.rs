//! Draws an edge of a row with a chance in proportion to its weight. [`Rows`](crate::graph::Rows) has the weights' two forms.

use wakeline_algorithms::{Random, upper_bound};
use wakeline_core::lang::*;

use super::types::{Query, Span, within};

/// Draws without replacement, with an item for each query. It leaves out those about pinned rows.
#[kernel]
pub(super) fn choose_by_weight(
    _: Item,
    first_pinned_row: u32,
    weights: &[u64],
    magnitudes: &[u32],
    #[each] query: &Query,
    #[each] span: &Span,
    starts: &[u32],
    #[rows(starts)] chosen: &mut [u32],
) {
    if !chosen.is_empty() && query.index < first_pinned_row {
        choose(within(weights, *span), within(magnitudes, *span), query.key, chosen);
    }
}

/// Fills `chosen` with distinct edges of a row that has any, and keeps them in order.
#[helper]
pub(super) fn choose(totals: &[u64], magnitudes: &[u32], key: Random, chosen: &mut [u32]) {
    let mut left = totals[totals.len() - 1];
    for draw in 0..chosen.len() as u32 {
        let edge = draw_by_weight(totals, magnitudes, &chosen[..draw as usize], left, key, draw);
        let mut at = draw;
        while at > 0 && chosen[(at - 1) as usize] > edge {
            chosen[at as usize] = chosen[(at - 1) as usize];
            at -= 1;
        }
        chosen[at as usize] = edge;
        left -= totals[edge as usize] - total_before(totals, edge);
    }
}

#[helper]
fn total_before(totals: &[u64], edge: u32) -> u64 {
    if edge > 0 { totals[(edge - 1) as usize] } else { 0 }
}

/// Draws a point in the weight that is `left`, which then steps over the edges that are `taken`. Those are in order.
#[helper]
pub(super) fn draw_by_weight(
    totals: &[u64],
    magnitudes: &[u32],
    taken: &[u32],
    left: u64,
    key: Random,
    draw: u32,
) -> u32 {
    // Each weight in the running totals is off by up to 1. Below this total, that could shift more than 2⁻¹² of a draw's chances.
    if left < (totals.len() as u64) << 12 {
        return draw_finely(magnitudes, taken, key, draw);
    }
    let mut point = key.below(draw as u64, left);
    for &edge in taken {
        let before = total_before(totals, edge);
        if before > point {
            break;
        }
        point += totals[edge as usize] - before;
    }
    upper_bound(totals, point) as u32
}

/// Draws among the edges that are not `taken`, with their weights scaled to the largest of those. It is needed only where the
/// heaviest edges, by many orders of magnitude, are taken or too late.
#[helper]
fn draw_finely(magnitudes: &[u32], taken: &[u32], key: Random, draw: u32) -> u32 {
    let mut top = 1u32;
    let mut point = 0u64;
    // The walks find the largest exponent, the total weight, and the edge.
    for walk in 0..3u32 {
        if walk == 2 {
            point = key.below(draw as u64, point);
        }
        let mut passed = 0;
        for (edge, &magnitude) in magnitudes.iter().enumerate() {
            let exponent = (magnitude >> 21).max(1);
            let significand = u64::from(magnitude - ((exponent - 1) << 21));
            let weight = (significand << 10) >> (top - exponent).min(63);
            if passed < taken.len() && taken[passed] == edge as u32 {
                passed += 1;
            } else if walk == 0 {
                top = top.max(exponent);
            } else if walk == 1 {
                point += weight;
            } else if point < weight {
                return edge as u32;
            } else {
                point -= weight;
            }
        }
    }
    magnitudes.len() as u32 - 1
}
