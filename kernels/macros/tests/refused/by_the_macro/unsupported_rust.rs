use wakeline_core::lang::*;

#[kernel]
fn allocates(_: Item, #[each] x: &mut u32) {
    *x = vec![1, 2][0];
}

#[kernel]
fn maps(_: Item, from: &[u32], #[each] x: &mut u32) {
    *x = from.iter().map(|value| value + 1).sum();
}

#[kernel]
fn has_text(_: Item, #[each] x: &mut usize) {
    *x = "text".len();
}

#[kernel]
fn matches_an_option(_: Item, from: &[u32], #[each] x: &mut u32) {
    if let Some(&first) = from.first() {
        *x = first;
    }
}

#[kernel]
fn returns_a_value(item: Item) -> usize {
    item.index()
}

#[derive(Clone, Copy, Value)]
enum Side {
    Left,
    Right,
}

fn main() {}
