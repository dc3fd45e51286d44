use wakeline_core::lang::*;

#[kernel]
fn all_write_one_slice(item: Item, y: &mut [f32]) {
    y[0] = item.index() as f32;
}

fn main() {}
