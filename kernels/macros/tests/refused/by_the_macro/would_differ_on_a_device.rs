use wakeline_core::lang::*;

#[kernel]
fn shadows_a_constant(_: Item, #[each] x: &mut u32) {
    if *x > 0 {
        const STEP: u32 = 2;
        *x += STEP;
    }
}

#[derive(Clone, Copy, Value)]
struct Shade(u8);

#[helper]
impl Shade {
    fn from_f32(value: f32) -> u8 {
        (value * 255.0) as u8
    }
}

#[helper]
impl std::ops::Add for Shade {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

fn main() {}
