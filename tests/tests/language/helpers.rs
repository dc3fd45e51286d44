//! Helpers, methods and traits, which rustc resolves.

use wakeline::Error;
use wakeline::lang::*;
use wakeline_tests::on_every_lowering;

use crate::{fetch, floats};

mod geometry {
    use wakeline::lang::*;

    #[derive(Clone, Copy, Debug, PartialEq, Value, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(16))]
    pub(super) struct Vector {
        pub(super) at: [f32; 4],
    }

    #[helper]
    impl Vector {
        const ORIGIN: Self = Self { at: [0.0; 4] };

        pub(super) fn along(axis: usize) -> Self {
            let mut vector = Self::ORIGIN;
            vector.at[axis] = 1.0;
            vector
        }

        pub(super) fn add_scaled(&mut self, factor: f32, other: &Self) {
            for (own, &theirs) in self.at.iter_mut().zip(&other.at) {
                *own += factor * theirs;
            }
        }

        pub(super) fn project<T: Float>(mut self, axis: usize) -> T {
            self.at[axis] *= 2.0;
            self.at[axis].cast()
        }
    }

    #[helper]
    pub(super) fn dot<T: Arithmetic, const N: usize>(left: [T; N], right: [T; N]) -> T {
        let mut sum = T::ZERO;
        for at in 0..N {
            sum += left[at] * right[at];
        }
        sum
    }
}
use geometry::{Vector, dot as inner_product};

#[kernel]
fn steer(item: Item, #[each] vector: &mut Vector, #[each] measure: &mut f64) {
    let axis = item.index() % 4;
    vector.add_scaled(3.0, &Vector::along(axis));
    *measure = vector.project::<f64>(axis)
        + f64::from(inner_product(vector.at, vector.at))
        + geometry::dot::<f64, 1>([2.0], [3.0]);
}

#[test]
fn functions_and_methods_are_found_through_paths_and_imports() {
    on_every_lowering(async |device| {
        let queue = device.queue()?;
        let mut expected: Vec<Vector> =
            floats(6, 40).chunks(4).map(|at| Vector { at: at.try_into().unwrap() }).collect();
        let (mut vectors, mut measures) = (queue.upload_new(expected.clone())?, device.alloc(10)?);

        steer::load(&device).await?.launch(&queue, &mut vectors, &mut measures)?;

        for (index, (vector, measure)) in expected.iter_mut().zip(fetch(&queue, &measures).await?).enumerate()
        {
            vector.at[index % 4] += 3.0;
            let square: f32 = vector.at.iter().map(|x| x * x).sum();
            assert_eq!(measure, f64::from(2.0 * vector.at[index % 4]) + f64::from(square) + 6.0);
        }
        assert_eq!(fetch(&queue, &vectors).await?, expected);
        Ok(())
    });
}

#[helper]
trait Transform<T: Value>: Value {
    fn apply(self, value: T) -> T;
}

#[derive(Clone, Copy, Value)]
struct Square;

#[helper]
impl<T: Arithmetic> Transform<T> for Square {
    fn apply(self, value: T) -> T {
        value * value
    }
}

#[derive(Clone, Copy, Value)]
struct ThenAdd<F, T>(F, T);

#[helper]
impl<T: Number, F: Transform<T>> Transform<T> for ThenAdd<F, T> {
    fn apply(self, value: T) -> T {
        F::apply(self.0, value) + self.1
    }
}

#[kernel]
fn transform<T: Number, F: Transform<T>>(_: Item, function: F, #[each] x: &mut T) {
    *x = Square.apply(function.apply(*x));
}

#[test]
fn a_trait_lets_users_pass_their_own_code() {
    on_every_lowering(async |device| {
        let queue = device.queue()?;
        let mut x = queue.upload_new(vec![1i64, -2, 3])?;

        transform::load(&device).await?.launch(&queue, ThenAdd(ThenAdd(Square, 10), -1), &mut x)?;

        assert_eq!(fetch(&queue, &x).await?, [100, 169, 324]);
        Ok(())
    });
}

#[test]
#[should_panic(expected = "`vector.at[axis]` is out of bounds at tests/tests/language/helpers.rs:")]
fn outside_a_kernel_a_failed_check_is_an_ordinary_panic() {
    Vector::along(4);
}

#[helper]
fn factorial(n: u32) -> u32 {
    if n == 0 { 1 } else { n * factorial(n - 1) }
}

#[kernel]
fn recursive(_: Item, #[each] x: &mut u32) {
    *x = factorial(*x);
}

#[test]
fn recursion_is_refused_at_load_on_every_backend() {
    on_every_lowering(async |device| {
        let outcome = recursive::load(&device).await;

        assert!(
            matches!(&outcome, Err(Error::Compile { log, .. }) if log.contains("`factorial`") && log.contains("recursive"))
        );
        Ok(())
    });
}
