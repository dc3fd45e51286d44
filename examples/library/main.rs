//! A third-party library with a portable kernel of its own, a program that uses it, and its tests.
//!
//! `cargo run --example library [--features cuda]`

/// The library. It takes a `Device`, so in a crate of its own it would import from `wakeline_core` alone. It knows no backend.
mod smoothing {
    use wakeline::{
        Arg, Buffer, Completion, Device, Error, Grid, HostArgs, Kernel, LoadedKernel, Queue, Result, args,
    };

    pub(crate) struct MovingAverage(LoadedKernel);

    impl MovingAverage {
        pub(crate) async fn new(device: &Device) -> Result<Self> {
            let kernel = Kernel::new("moving_average", include_str!("moving_average.cl"), on_host);
            device.load(&kernel).await.map(Self)
        }

        /// Fills `y` with the mean of each window of `width` elements of `x`. It is safe, because it checks all that the
        /// kernel trusts.
        pub(crate) fn apply(
            &self,
            queue: &Queue,
            x: &Buffer<f32>,
            width: u32,
            y: &mut Buffer<f32>,
        ) -> Result<Completion> {
            let n = y.len();
            if width == 0 || x.len() != n + width as usize - 1 {
                return Err(Error::InvalidArgument(format!(
                    "{} elements do not have {n} windows of {width}",
                    x.len()
                )));
            }
            // SAFETY: the arguments match the source, every window lies within `x`, and each mean has one writer.
            unsafe {
                queue.launch(&self.0, Grid::covering(n, 128), args![x, Arg::overwrite(y), width, n as u64])
            }
        }
    }

    fn on_host(args: &mut HostArgs<'_>) {
        let (x, y, width) = (args.read::<f32>(), args.write::<f32>(), args.value::<u32>());
        for (mean, window) in y.iter_mut().zip(x.windows(width as usize)) {
            *mean = window.iter().sum::<f32>() / width as f32;
        }
    }
}

use wakeline::{Device, Result};

async fn smooth(device: &Device, signal: Vec<f32>, width: u32) -> Result<Vec<f32>> {
    let (link, compute, average) =
        (device.queue()?, device.queue()?, smoothing::MovingAverage::new(device).await?);
    let mut y = device.alloc(signal.len() + 1 - width as usize)?;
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
