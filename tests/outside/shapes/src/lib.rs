//! Helpers for another crate's kernels. They use items that are private to this one.

#![forbid(unsafe_code)]

use wakeline_core::lang::*;

const RIM: i32 = 1;

#[helper]
fn square<T: Number>(value: T) -> T {
    value * value
}

/// A set of points.
#[helper]
pub trait Shape: Value {
    /// Whether a point is in it.
    fn contains(self, point: [i32; 2]) -> bool;
}

/// The points within a distance of a centre.
#[derive(Clone, Copy, Debug, Value)]
pub struct Disc {
    centre: [i32; 2],
    radius: i32,
}

impl Disc {
    /// It includes its rim.
    pub fn new(centre: [i32; 2], radius: i32) -> Self {
        Self { centre, radius }
    }
}

#[helper]
impl Shape for Disc {
    fn contains(self, point: [i32; 2]) -> bool {
        square(point[0] - self.centre[0]) + square(point[1] - self.centre[1]) < square(self.radius) + RIM
    }
}

/// A position as a point.
#[helper]
pub fn point(position: [usize; 2]) -> [i32; 2] {
    [position[0] as i32, position[1] as i32]
}
