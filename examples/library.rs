//! A third-party library with a kernel of its own, a program that uses it, and its tests.
//!
//! `cargo run --example library [--features cuda]`

/// The library. It takes a `Device`, so in a crate of its own it would import from `wakeline_core` alone. It knows no backend.
mod smoothing {
    use wakeline::lang::*;
    use wakeline::{Buffer, Completion, Device, Error, Output, Queue, Result};

    #[kernel]
    fn window_means(item: Item, x: &[f32], width: usize, #[each] mean: &mut f32) {
        let mut sum = 0.0;
        for &value in &x[item.index()..item.index() + width] {
            sum += value;
        }
        *mean = sum / width as f32;
    }

    pub(crate) struct MovingAverage(window_means);

    impl MovingAverage {
        pub(crate) async fn new(device: &Device) -> Result<Self> {
            window_means::load(device).await.map(Self)
        }

        /// Fills `y` with the mean of each window of `width` elements of `x`.
        pub(crate) fn apply(
            &self,
            queue: &Queue,
            x: &Buffer<f32>,
            width: usize,
            y: &mut Buffer<f32>,
        ) -> Result<Completion> {
            if width == 0 || x.len() != y.len() + width - 1 {
                let message = format!("{} elements do not have {} windows of {width}", x.len(), y.len());
                return Err(Error::InvalidArgument(message));
            }
            self.0.launch(queue, x, width, Output::overwrite(y))
        }
    }
}

use wakeline::{Device, Result};

async fn smooth(device: &Device, signal: Vec<f32>, width: usize) -> Result<Vec<f32>> {
    let link = device.queue()?;
    let compute = device.queue()?;
    let average = smoothing::MovingAverage::new(device).await?;
    let mut y = device.alloc(signal.len() + 1 - width)?;
    average.apply(&compute, &link.upload_new(signal)?, width, &mut y)?;
    Ok(link.download(&y)?.await?.to_vec())
}

fn main() -> Result<()> {
    let device = wakeline::open("auto")?;
    let means = pollster::block_on(smooth(&device, vec![0.0, 4.0, 2.0, 8.0, 2.0], 2))?;
    println!("{means:?} on {device:?}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn check(device: Device) -> Result<()> {
        let squares = (0..300).map(|i| (i * i) as f32).collect();
        // The mean of i², …, (i + 3)².
        let expected: Vec<_> = (0..297).map(|i| (i * i + 3 * i) as f32 + 3.5).collect();
        assert_eq!(smooth(&device, squares, 4).await?, expected);
        Ok(())
    }

    #[test]
    fn it_is_right_on_every_backend() {
        wakeline_tests::on_every_device(check);
        wakeline_tests::within_deadline(main).unwrap();
    }

    #[test]
    fn it_is_right_in_any_order() {
        wakeline::sim::explore(0..100, async |sim| check(sim.device()?).await).unwrap();
    }
}
