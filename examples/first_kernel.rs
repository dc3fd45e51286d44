//! A kernel in safe Rust: it runs, its source is printed, and an index out of bounds becomes an error.
//!
//! `cargo run --example first_kernel [--features cuda]`

use wakeline::lang::*;
use wakeline::{Device, Dialect, Result};

/// Adds `a` times `x` to `y`. There is one item for each element of `y`, which that item alone may write.
#[kernel]
fn axpy<T: Float>(item: Item, a: T, x: &[T], #[each] y: &mut T) {
    *y += a * x[item.index()];
}

async fn add_twice(device: &Device, x: Vec<f32>, y: Vec<f32>) -> Result<Vec<f32>> {
    let queue = device.queue()?;
    let x = queue.upload_new(x)?;
    let mut y = queue.upload_new(y)?;
    axpy::load(device).await?.launch(&queue, 2.0, &x, &mut y)?;
    Ok(queue.download(&y)?.await?.to_vec())
}

fn main() -> Result<()> {
    let device = wakeline::open("auto")?;
    let sums = pollster::block_on(add_twice(&device, vec![1.0, 2.0, 3.0], vec![10.0, 20.0, 30.0]))?;
    println!("{sums:?} on {device:?}\n");

    println!("{}", axpy::<f32>::definition()?.source(Dialect::Cuda)?);

    if let Err(error) = pollster::block_on(add_twice(&device, vec![1.0], vec![10.0, 20.0])) {
        println!("With too short an x: {error}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_input_fails_and_the_device_works_on() {
        wakeline_tests::on_every_device(async |device| {
            let failure = add_twice(&device, vec![1.0], vec![10.0, 20.0]).await.unwrap_err();
            let sums = add_twice(&device, vec![1.0, 2.0], vec![10.0, 20.0]).await?;

            assert!(failure.to_string().contains("`axpy`"), "{failure}");
            assert_eq!(sums, [12.0, 24.0]);
            Ok(())
        });
        wakeline_tests::within_deadline(main).unwrap();
    }
}
