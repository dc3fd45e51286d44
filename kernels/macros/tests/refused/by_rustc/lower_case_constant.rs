#![allow(non_upper_case_globals)]

use wakeline_core::lang::*;

const two: u32 = 2;

#[kernel]
fn is_two(_: Item, #[each] x: &mut u32) {
    *x = match *x {
        two => 1,
        _ => 0,
    };
}

fn main() {}
