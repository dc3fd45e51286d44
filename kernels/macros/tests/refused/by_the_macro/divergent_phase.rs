use wakeline_core::lang::*;

#[kernel]
fn phase_in_some_lanes(group: Group<64>, #[chunk(64)] x: &mut [f32]) {
    group.each(|lane| {
        if lane.index() < 32 {
            group.each(|lane| x[lane] = 0.0);
        }
    });
}

#[kernel]
fn collective_in_some_lanes(group: Group<64>, #[chunk(64)] x: &mut [f32]) {
    let own = group.each(|lane| x[lane]);
    group.each(|lane| {
        if own[lane] > 0.0 {
            x[lane] = group.sum(&own);
        }
    });
}

fn main() {}
