use wakeline_core::lang::*;

#[kernel]
fn takes_a_vector(_: Item, from: &Vec<u32>, #[each] x: &mut u32) {
    *x = from[0];
}

#[kernel]
fn sums_an_iterator(_: Item, from: &[u32], #[each] x: &mut u32) {
    *x = from.iter().sum();
}

#[kernel]
fn calls_the_standard_library(_: Item, #[each] x: &mut u32) {
    *x = std::cmp::min(*x, 7);
}

#[helper(cold)]
fn has_a_kernels_option() {}

fn main() {}
