//! An inverse problem: sharpens a generated image that motion has blurred, by damped LSQR with the blur as a product of FFTs.
//!
//! `cargo run --release --example deblur -- [FOLDER]` writes `before.png` and `after.png`.

use std::error::Error;
use std::fs::File;
use std::path::Path;

use wakeline_arrays::math::{cast, clip, conj, fft2, ifft2, mean, power, real, round, sqrt, sum};
use wakeline_arrays::{Array, DType, Devices, LinearMap, Lsqr};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A ring around a chequerboard, from 0 to 1.
fn scene(x: f64, y: f64) -> f64 {
    match (x - 0.5).hypot(y - 0.5) {
        ..0.28 => 0.25 + 0.6 * (((x * 16.0).floor() + (y * 16.0).floor()) % 2.0),
        0.36..0.42 => 0.95,
        _ => 0.1 + 0.2 * y,
    }
}

/// The root mean square errors before and after.
async fn deblur(devices: &Devices, side: usize, folder: &Path) -> Result<[f64; 2]> {
    let shape = [side, side];
    let sharp = Array::from_fn(devices, &shape, |at| {
        scene((at % side) as f64 / side as f64, (at / side) as f64 / side as f64)
    })
    .await?;
    let noise = Array::from_vec(devices, &shape, wakeline_tests::Random::new(1).values(side * side)).await?;
    // A diagonal streak through the origin, which wraps around.
    let is_on_streak = |at: usize| at / side == at % side && (at % side).min(side - at % side) <= side / 40;
    let streak = Array::from_fn(devices, &shape, |at| f64::from(is_on_streak(at))).await?;
    let transfer = fft2(&streak / sum(&streak)).eval().await?;

    let blur = |x: &Array| real(ifft2(fft2(x) * &transfer));
    let blurred = (blur(&sharp) + noise * 0.003).eval().await?;
    let mut map = LinearMap::expressions(blur, |y| real(ifft2(fft2(y) * conj(&transfer))));
    let solution = Lsqr::new().damp(0.01).rtol(1e-4).solve(&mut map, &blurred).await?;
    println!("LSQR took {} iterations.", solution.iterations);

    let mut errors = [0.0; 2];
    for (at, (name, image)) in [("before.png", &blurred), ("after.png", &solution.x)].into_iter().enumerate()
    {
        errors[at] = sqrt(mean(power(image - &sharp, 2))).eval().await?.to_vec().await?[0];
        let pixels = cast(round(clip(image, 0, 1) * 255), DType::U8).eval().await?.to_vec().await?;
        let mut file =
            png::Encoder::new(File::create(folder.join(name))?, side as u32, side as u32).write_header()?;
        file.write_image_data(&pixels)?;
        file.finish()?;
    }
    Ok(errors)
}

fn main() -> Result<()> {
    let devices = Devices::new([wakeline::open("auto")?])?;
    let folder = std::env::args_os().nth(1).unwrap_or(".".into());
    let [before, after] = pollster::block_on(deblur(&devices, 512, folder.as_ref()))?;
    println!("The error fell from {before:.4} to {after:.4}. See before.png and after.png.");
    Ok(())
}

#[test]
fn it_takes_away_most_of_the_error_and_writes_both_images() {
    let folder = tempfile::tempdir().unwrap();
    let devices = Devices::new([(); 2].map(|()| wakeline::open("reference").unwrap())).unwrap();
    let [before, after] =
        wakeline_tests::within_deadline(|| pollster::block_on(deblur(&devices, 80, folder.path()))).unwrap();
    assert!(after < before / 2.0, "{before} to {after}");
    for name in ["before.png", "after.png"] {
        let file = std::io::BufReader::new(File::open(folder.path().join(name)).unwrap());
        assert_eq!(png::Decoder::new(file).read_info().unwrap().info().size(), (80, 80));
    }
}
