use wakeline_core::lang::*;

fn twice(x: f32) -> f32 {
    2.0 * x
}

#[kernel]
fn double(_: Item, #[each] x: &mut f32) {
    *x = twice(*x);
}

fn main() {}
