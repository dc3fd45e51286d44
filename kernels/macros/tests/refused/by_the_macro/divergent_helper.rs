use wakeline_core::lang::*;

#[helper]
fn count_lanes(group: Group<64>) -> u32 {
    group.sum(&group.each(|_| 1))
}

#[kernel]
fn count_in_some_lanes(group: Group<64>, #[chunk(64)] x: &mut [u32]) {
    group.each(|lane| {
        if lane.index() < 32 {
            x[lane] = count_lanes(group);
        }
    });
}

fn main() {}
