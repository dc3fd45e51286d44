use wakeline_core::lang::*;

#[kernel]
fn clear(item: Item, x: &[f32], #[each] y: &f32) {
    x[item.index()] = 0.0;
    *y = 0.0;
}

fn main() {}
