//! Divides a block into panels that add up to it, and gives each the format that suits it.

use wakeline_core::Result;

use super::sliced_layout::MAX_WIDTH;
use super::sorted_plan::Plan;
use super::spans::Selection;
use super::survey::{SHORT_ROW, Survey};
use super::{Format, LANES, Spans};
use crate::device_csr::SetUp;

/// About the slices that a large GPU runs at once.
const RESIDENT_SLICES: u32 = 4096;
/// An idle lane moves no bytes, but it has no loads in flight either.
const MAX_LANES_AN_ENTRY: f64 = 2.5;
/// Each panel updates `y` again, which pays only if a row has this many entries in it on average.
const MIN_ENTRIES_A_ROW: usize = 4;

/// Rows, and their figures.
struct Part<'a> {
    rows: Spans<'a>,
    survey: Survey,
}

/// How a block is to be stored.
pub(super) struct Division<'a> {
    /// There is at least one. Only the first can have all the rows.
    pub(super) panels: Vec<(Spans<'a>, Format)>,
    pub(super) scattered: Option<Scattered<'a>>,
}

/// Short rows that get a [column-sorted](super::sorted) copy.
pub(super) struct Scattered<'a> {
    pub(super) rows: Spans<'a>,
    pub(super) plan: Plan,
    /// How many of the first panels have the same entries.
    pub(super) panels: usize,
}

struct Divider<'a> {
    set_up: &'a SetUp,
    /// The elements of `x` that stay in the cache, or 0 if that is not known.
    cached_columns: u32,
}

/// An H100 reports a cache of 50 MB, in two halves that each keep their own copy of a line. There, gathering from 32 MB took
/// 0.82 ms, from two panels of 16 MB 0.64 ms, and from more panels hardly less. So two fifths of the cache count.
pub(super) async fn divide<'a>(
    set_up: &SetUp,
    rows: Spans<'a>,
    cache_bytes: u64,
    value_bytes: usize,
    is_on_host: bool,
) -> Result<Division<'a>> {
    let divider = Divider { set_up, cached_columns: (cache_bytes * 2 / 5 / value_bytes as u64) as u32 };
    let mut panels = Vec::new();
    let mut scattered = None;
    let whole = divider.survey(rows).await?;
    let mut plan = Plan::of(set_up.device(), whole.survey, whole.rows.len(), value_bytes);
    let has_two_parts = whole.survey.long_rows > 0 && (plan.is_some() || long_rows_prevent_slices(&whole));
    for part in if has_two_parts { divider.set_long_rows_apart(whole.rows).await? } else { vec![whole] } {
        let to_copy = match plan.take() {
            Some(plan) => Some((part.rows.select(set_up, Selection::ALL).await?, plan)),
            None => None,
        };
        for mut part in divider.cut_columns(part).await? {
            let has_entries = part.survey.entries > 0;
            if has_entries && 2 * part.survey.empty_rows as usize > part.rows.len() {
                part = divider.survey(part.rows.without_empty_rows(set_up).await?).await?;
            }
            if has_entries || panels.is_empty() {
                let format = choose_format(part.survey, part.rows.len(), is_on_host);
                panels.push((part.rows, format));
            }
        }
        scattered = scattered.or(to_copy.map(|(rows, plan)| Scattered { rows, plan, panels: panels.len() }));
    }
    Ok(Division { panels, scattered })
}

fn choose_format(survey: Survey, rows: usize, is_on_host: bool) -> Format {
    let has_diagonals = suits_slices(survey) && survey.shifted_rows as usize > rows / 4 * 3;
    if is_on_host && !has_diagonals && survey.longest_row <= MAX_WIDTH {
        Format::Plain
    } else if suits_slices(survey) {
        Format::Sliced
    } else {
        Format::Balanced
    }
}

/// Whether rows with this many entries, counting one for an empty row, would keep enough lanes of slices this wide busy.
fn keeps_lanes_busy(entries: u32, empty_rows: u32, widths: u32) -> bool {
    LANES as f64 * f64::from(widths) <= MAX_LANES_AN_ENTRY * (f64::from(entries) + f64::from(empty_rows))
}

fn suits_slices(survey: Survey) -> bool {
    keeps_lanes_busy(survey.entries, survey.empty_rows, survey.widths)
        && survey.longest_row <= (survey.widths / RESIDENT_SLICES).clamp(SHORT_ROW, MAX_WIDTH)
}

/// Whether only a few long rows keep the others from being sliced.
fn long_rows_prevent_slices(Part { rows, survey }: &Part<'_>) -> bool {
    LANES * survey.long_rows as usize <= rows.len()
        && !suits_slices(*survey)
        && keeps_lanes_busy(survey.entries_in_short_rows, survey.empty_rows, survey.short_widths)
}

impl Divider<'_> {
    async fn survey<'a>(&self, rows: Spans<'a>) -> Result<Part<'a>> {
        Ok(Part { survey: Survey::of(self.set_up, &rows, self.cached_columns).await?, rows })
    }

    /// The short rows, and then the long ones.
    async fn set_long_rows_apart<'a>(&self, rows: Spans<'a>) -> Result<Vec<Part<'a>>> {
        let short = rows.select(self.set_up, Selection { max_len: SHORT_ROW, ..Selection::ALL }).await?;
        let long = rows.select(self.set_up, Selection { min_len: SHORT_ROW + 1, ..Selection::ALL }).await?;
        let long = long.without_empty_rows(self.set_up).await?;
        Ok(vec![self.survey(short).await?, self.survey(long).await?])
    }

    /// Cuts rows with scattered columns into parts, in order of column, each of which reads only as much of `x` as stays in the cache.
    async fn cut_columns<'a>(&self, part: Part<'a>) -> Result<Vec<Part<'a>>> {
        let Part { rows, survey } = &part;
        let columns = survey.last_column + 1;
        let count = if self.cached_columns == 0 { 1 } else { columns.div_ceil(self.cached_columns) };
        if count <= 1
            || survey.scattered_entries < survey.entries.div_ceil(2)
            || count as usize * MIN_ENTRIES_A_ROW * rows.len() > survey.entries as usize
        {
            return Ok(vec![part]);
        }
        let width = columns.div_ceil(count);
        let mut parts = Vec::new();
        for min_column in (0..count).map(|index| rows.first_column + index * width) {
            let selection =
                Selection { min_column, end_column: min_column.saturating_add(width), ..Selection::ALL };
            parts.push(self.survey(rows.select(self.set_up, selection).await?).await?);
        }
        Ok(parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::block::{on_the_host, read_back};

    fn panels(
        rows: impl Iterator<Item = Vec<u32>>,
        cache_bytes: u64,
    ) -> Vec<(Format, u32, Option<Vec<u32>>)> {
        on_the_host(rows, async |set_up, rows| {
            let mut found = Vec::new();
            for (rows, format) in divide(set_up, rows, cache_bytes, 8, false).await?.panels {
                let targets = match &rows.targets {
                    Some(targets) => Some(read_back(&set_up.queue, targets).await?),
                    None => None,
                };
                found.push((format, Survey::of(set_up, &rows, 0).await?.entries, targets));
            }
            Ok(found)
        })
    }

    #[test]
    fn a_few_long_rows_get_a_panel_of_their_own() {
        let rows = (0..64).map(|row| if row == 9 { (0..500).collect() } else { vec![row, row + 1] });
        assert_eq!(panels(rows, 0), [(Format::Sliced, 126, None), (Format::Balanced, 500, Some(vec![9]))]);
    }

    #[test]
    fn rows_are_left_out_if_most_are_empty() {
        let rows = (0..320).map(|row| if row % 10 == 3 { vec![row, row + 7] } else { vec![] });
        assert_eq!(panels(rows, 0), [(Format::Sliced, 64, Some((3..320).step_by(10).collect()))]);
    }

    #[test]
    fn only_scattered_columns_beyond_the_cache_are_cut() {
        let scattered = || (0..32).map(|row| (0..12).map(|place| 100 * place + row).collect());
        let banded = (0..1200).map(|row| (row..row + 12).collect());
        let for_400_columns = 400 * 8 * 5 / 2;

        assert_eq!(panels(scattered(), for_400_columns), vec![(Format::Sliced, 128, None); 3]);
        assert_eq!(panels(banded, for_400_columns).len(), 1);
        assert_eq!([0, 1000, 100_000].map(|cache_bytes| panels(scattered(), cache_bytes).len()), [1; 3]);
    }
}
