use wakeline_core::lang::*;

#[kernel]
fn rotate(group: Group<64>, #[chunk(64)] x: &mut [f32]) {
    group.each(|lane| x[lane] = x[(lane.index() + 1) % 64]);
}

fn main() {}
