//! A method means the same on the host and on a device, whatever traits are in scope, and works through references.

use wakeline::lang::*;
use wakeline_tests::on_every_lowering;

use crate::fetch;

#[kernel]
fn through_references(_: Item, row: &[f32], #[each] x: &f32, #[each] y: &mut f32) {
    *y = y.max(0.0) + x.abs() * -x;
    *y += x;
    for (a, b) in row.iter().zip(row) {
        *y += a * b;
    }
}

#[test]
fn operators_and_methods_see_through_references() {
    on_every_lowering(async |device| {
        let queue = device.queue()?;
        let (row, x) = (queue.upload_new(vec![1.0, 2.0])?, queue.upload_new(vec![-3.0, 4.0])?);
        let mut y = queue.upload_new(vec![-10.0, 100.0])?;

        through_references::load(&device).await?.launch(&queue, &row, &x, &mut y)?;

        assert_eq!(fetch(&queue, &y).await?, [9.0 - 3.0 + 5.0, 100.0 - 16.0 + 4.0 + 5.0]);
        Ok(())
    });
}

#[kernel]
fn powers_and_signs(
    _: Item,
    #[each] x: &f32,
    #[each] n: &i32,
    #[each] floats: &mut [f32; 4],
    #[each] integers: &mut [i32; 3],
) {
    let (sin, cos) = x.sin_cos();
    *floats = [x.powi(*n), x.signum(), sin, cos];
    *integers = [n.pow(7), n.signum(), i32::from(12u32.is_multiple_of(n.abs_diff(0)))];
}

#[test]
fn powers_and_signs_are_the_standard_library_s() {
    let x = [2.0f32, -0.5, 0.0, -0.0, f32::NAN, -4.0, 1.0];
    let n = [5i32, -3, 0, 1, 2, -40, i32::MIN];
    on_every_lowering(async |device| {
        let queue = device.queue()?;
        let (mut floats, mut integers) = (device.alloc(7)?, device.alloc(7)?);
        let inputs = (queue.upload_new(x.to_vec())?, queue.upload_new(n.to_vec())?);

        powers_and_signs::load(&device).await?.launch(
            &queue,
            &inputs.0,
            &inputs.1,
            &mut floats,
            &mut integers,
        )?;

        for (at, found) in fetch(&queue, &floats).await?.into_iter().enumerate() {
            let expected = [x[at].powi(n[at]), x[at].signum(), x[at].sin(), x[at].cos()];
            let is_close = |(found, expected): (f32, f32)| {
                (found - expected).abs() <= 1e-6 * expected.abs() || (found.is_nan() && expected.is_nan())
            };
            assert!(found.into_iter().zip(expected).all(is_close), "{found:?}, not {expected:?}");
        }
        let expected =
            n.map(|n| [n.wrapping_pow(7), n.signum(), 12u32.is_multiple_of(n.unsigned_abs()).into()]);
        assert_eq!(fetch(&queue, &integers).await?, expected);
        Ok(())
    });
}

/// rustc would choose these before the slice's and the float's own.
#[allow(dead_code)]
trait Impostor {
    fn len(&self) -> usize {
        99
    }

    fn sqrt(&self) -> f32 {
        99.0
    }
}

impl Impostor for [u32; 2] {}
impl Impostor for &f32 {}

mod own {
    use wakeline::lang::*;

    #[derive(Clone, Copy, Value)]
    pub(super) struct Complex {
        pub(super) re: f32,
        pub(super) im: f32,
    }

    #[helper]
    impl Complex {
        pub(super) fn new(im: f32, re: f32) -> Self {
            Self { re, im }
        }
    }
}

#[kernel]
fn namesakes(_: Item, #[each] x: &f32, #[each] out: &mut [f32; 4]) {
    let pair = [1u32, 2];
    *out = [pair.len() as f32, x.sqrt(), own::Complex::new(5.0, 6.0).re, Complex::new(5.0, 6.0).re];
}

#[test]
fn a_user_s_namesake_cannot_make_the_host_differ() {
    on_every_lowering(async |device| {
        let (queue, mut out) = (device.queue()?, device.alloc(1)?);

        namesakes::load(&device).await?.launch(&queue, &queue.upload_new(vec![9.0])?, &mut out)?;

        assert_eq!(fetch(&queue, &out).await?, [[2.0, 3.0, 6.0, 5.0]]);
        Ok(())
    });
}
