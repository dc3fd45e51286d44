use wakeline_core::lang::*;

trait Namesakes {
    fn get_unchecked(&self, at: usize) -> &u32;
}

impl Namesakes for [u32; 2] {
    fn get_unchecked(&self, at: usize) -> &u32 {
        &self[at % 2]
    }
}

#[kernel]
fn unchecked(item: Item, pair: [u32; 2], #[each] x: &mut u32) {
    *x = *pair.get_unchecked(item.index());
}

#[derive(Clone, Copy, Value)]
struct Metres(f32);

impl std::ops::Deref for Metres {
    type Target = f32;

    fn deref(&self) -> &f32 {
        &self.0
    }
}

fn main() {}
