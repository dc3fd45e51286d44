//! The kernels of a [sparse product](super::product) in which a team of 1 to 128 lanes has a row, and a hash table in shared memory.
//!
//! A table has 16 slots for each lane of its team, and takes rows that fill at most half of them. The teams' tables are interleaved,
//! so that their lanes meet different banks.

use wakeline_core::lang::{Atomic, Group, Relaxed, Value, helper, kernel};

use crate::Scalar;

pub(super) const GROUP: usize = 128;
/// The longest row that a team takes, for each of its lanes.
pub(super) const ENTRIES_A_LANE: usize = 8;
const ENTRIES: usize = GROUP * ENTRIES_A_LANE;
const SLOTS: usize = 2 * ENTRIES;
const NO_ROW: u32 = u32::MAX;

/// A lane's place in its team.
#[derive(Clone, Copy, Value)]
struct Member {
    /// The base-2 logarithm of the team's lanes.
    bits: u32,
    team: u32,
    place: u32,
}

#[helper]
impl Member {
    fn of(lane: usize, bits: u32) -> Member {
        Member { bits, team: lane as u32 >> bits, place: lane as u32 & ((1 << bits) - 1) }
    }

    fn team_size(self) -> u32 {
        1 << self.bits
    }

    fn longest_row(self) -> u32 {
        (ENTRIES_A_LANE as u32) << self.bits
    }

    /// Where the team's element with this index is in an array that all teams share.
    fn interleave(self, index: u32) -> usize {
        (index * (GROUP as u32 >> self.bits) + self.team) as usize
    }

    /// The team's row: one of those `listed`, or of all `rows` if none is.
    fn row(self, group: usize, listed: &[u32], rows: usize) -> u32 {
        let index = group * (GROUP >> self.bits) + self.team as usize;
        if index < listed.len() {
            listed[index]
        } else if listed.is_empty() && index < rows {
            index as u32
        } else {
            NO_ROW
        }
    }
}

/// Finds a column's slot in the team's table, or takes a free one for it and says so. A slot holds its column plus one.
#[helper]
#[inline(always)]
fn find_slot(keys: &[Atomic<u32>], member: Member, column: u32) -> (usize, bool) {
    let mut index = column.wrapping_mul(0x9e37_79b1) >> (28 - member.bits);
    loop {
        let slot = member.interleave(index) % SLOTS;
        let mut key = keys[slot].load();
        if key == 0 {
            key = keys[slot].compare_and_swap(0, column + 1);
        }
        if key == 0 || key == column + 1 {
            return (slot, key == 0);
        }
        index += 1;
    }
}

#[helper]
fn spill(row: u32, spilled: &[Relaxed<u32>], spilled_count: &[Atomic<u32>]) {
    spilled[spilled_count[0].fetch_add(1) as usize].store(row);
}

/// Counts each row's distinct columns, by the first of each [`run`](super::Hints::run). Each lane takes some of the left row's entries.
#[kernel]
pub(super) fn count_in_tables(
    group: Group<GROUP>,
    team_bits: u32,
    run: u32,
    listed: &[u32],
    left_offsets: &[u32],
    left_columns: &[u32],
    right_offsets: &[u32],
    right_columns: &[u32],
    lens: &[Relaxed<u32>],
    spilled: &[Relaxed<u32>],
    spilled_count: &[Atomic<u32>],
) {
    let keys = group.shared::<Atomic<u32>, SLOTS>();
    let counts = group.shared::<Atomic<u32>, GROUP>();
    let rows = group.each(|lane| Member::of(lane.index(), team_bits).row(group.index(), listed, lens.len()));
    group.each(|lane| {
        let member = Member::of(lane.index(), team_bits);
        let team = member.team as usize % GROUP;
        if rows[lane] != NO_ROW {
            let mut entry = left_offsets[rows[lane] as usize] + member.place;
            let end = left_offsets[rows[lane] as usize + 1];
            while entry < end {
                let inner = left_columns[entry as usize] as usize;
                let mut at = right_offsets[inner];
                let right_end = right_offsets[inner + 1];
                // Each lane adds at most one column to a row that is too long, so the table never fills up.
                while at < right_end && counts[team].load() <= member.longest_row() {
                    if find_slot(&keys, member, right_columns[at as usize]).1 {
                        counts[team].fetch_add(1);
                    }
                    at += run;
                }
                entry += member.team_size();
            }
        }
    });
    group.each(|lane| {
        let member = Member::of(lane.index(), team_bits);
        let len = counts[member.team as usize].load();
        if rows[lane] != NO_ROW && member.place == 0 {
            lens[rows[lane] as usize].store(len * run);
            if len > member.longest_row() {
                spill(rows[lane], spilled, spilled_count);
            }
        }
    });
}

/// A team's row in the left matrix and in the product. Both lengths are 0 if it has none, or if the row has spilled.
#[derive(Clone, Copy, Value)]
struct Task {
    left_start: u32,
    left_len: u32,
    start: u32,
    len: u32,
}

/// The factor of a task's left entry at `step`, and the span of the right row that it multiplies.
#[helper]
#[inline(always)]
fn term_at<T: Scalar>(
    task: Task,
    step: u32,
    left_columns: &[u32],
    left_values: &[T],
    right_offsets: &[u32],
) -> (T, u32, u32) {
    if step >= task.left_len {
        return (T::ZERO, 0, 0);
    }
    let entry = (task.left_start + step) as usize;
    let inner = left_columns[entry] as usize;
    (left_values[entry], right_offsets[inner], right_offsets[inner + 1])
}

/// Computes each row. A phase adds one right row, whose columns are distinct, so no two lanes add to one sum at once.
#[kernel]
pub(super) fn fill_from_tables<T: Scalar>(
    group: Group<GROUP>,
    team_bits: u32,
    sorts: bool,
    listed: &[u32],
    left_offsets: &[u32],
    left_columns: &[u32],
    left_values: &[T],
    right_offsets: &[u32],
    right_columns: &[u32],
    right_values: &[T],
    offsets: &[u32],
    columns: &[Relaxed<u32>],
    values: &[Relaxed<T>],
    spilled: &[Relaxed<u32>],
    spilled_count: &[Atomic<u32>],
) {
    let keys = group.shared::<Atomic<u32>, SLOTS>();
    let sums = group.shared::<Relaxed<T>, SLOTS>();
    let found = group.shared::<Relaxed<u32>, ENTRIES>();
    let counts = group.shared::<Atomic<u32>, GROUP>();
    let tasks = group.each(|lane| {
        let member = Member::of(lane.index(), team_bits);
        let row = member.row(group.index(), listed, offsets.len() - 1);
        let mut task = Task { left_start: 0, left_len: 0, start: 0, len: 0 };
        if row != NO_ROW {
            let start = offsets[row as usize];
            let len = offsets[row as usize + 1] - start;
            let left_start = left_offsets[row as usize];
            if len <= member.longest_row() {
                task = Task { left_start, left_len: left_offsets[row as usize + 1] - left_start, start, len };
            } else if member.place == 0 {
                spill(row, spilled, spilled_count);
            }
        }
        task
    });
    let left_lens = group.each(|lane| tasks[lane].left_len);
    let steps = group.max(&left_lens);

    // Each step's loads of the left matrix go out a step ahead.
    let mut ahead = group.each(|lane| term_at(tasks[lane], 0, left_columns, left_values, right_offsets));
    for step in 0..steps {
        group.each(|lane| {
            let member = Member::of(lane.index(), team_bits);
            let (factor, start, end) = ahead[lane];
            ahead[lane] = term_at(tasks[lane], step + 1, left_columns, left_values, right_offsets);
            let mut at = start + member.place;
            while at < end {
                let column = right_columns[at as usize];
                let term = factor * right_values[at as usize];
                let (slot, is_new) = find_slot(&keys, member, column);
                if is_new {
                    let index = counts[member.team as usize % GROUP].fetch_add(1);
                    found[member.interleave(index) % ENTRIES].store(column);
                }
                sums[slot].store(sums[slot].load() + term);
                at += member.team_size();
            }
        });
    }

    // An entry's place in a sorted row is the number of smaller columns.
    group.each(|lane| {
        let member = Member::of(lane.index(), team_bits);
        let mut index = member.place;
        while index < tasks[lane].len {
            let column = found[member.interleave(index) % ENTRIES].load();
            let mut at = tasks[lane].start + if sorts { 0 } else { index };
            for other in 0..if sorts { tasks[lane].len } else { 0 } {
                at += u32::from(found[member.interleave(other) % ENTRIES].load() < column);
            }
            columns[at as usize].store(column);
            values[at as usize].store(sums[find_slot(&keys, member, column).0].load());
            index += member.team_size();
        }
    });
}
