use wakeline_core::lang::*;
use wakeline_core::{Buffer, Queue};

#[kernel]
fn axpy(item: Item, a: f32, x: &[f32], #[each] y: &mut f32) {
    *y += a * x[item.index()];
}

fn launches(kernel: axpy, queue: &Queue, x: Buffer<f32>, doubles: Buffer<f64>, mut y: Buffer<f32>) {
    kernel.launch(queue, 2u32, &x, &mut y);
    kernel.launch(queue, 2.0, &doubles, &mut y);
    kernel.launch(queue, 2.0, &x, &y);
}

fn main() {}
