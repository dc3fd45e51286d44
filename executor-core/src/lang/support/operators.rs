//! The host's operators, which have the same results as a device's in every build.

use std::ops::{BitAnd, BitOr, BitXor, Not};

use super::fail;
use crate::lang::{Arithmetic, Integer, Lanes, Number, Value};

#[diagnostic::on_unimplemented(
    message = "kernels have this operation on integers and `bool`, not on `{Self}`"
)]
pub trait Logical:
    Copy + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> + Not<Output = Self>
{
}
#[diagnostic::do_not_recommend]
impl<T: Integer> Logical for T {}
impl Logical for bool {}

#[diagnostic::on_unimplemented(message = "kernels compare numbers and `bool`, not `{Self}`")]
pub trait Comparable: PartialEq {}
#[diagnostic::do_not_recommend]
impl<T: Arithmetic> Comparable for T {}
impl Comparable for bool {}

#[diagnostic::on_unimplemented(
    message = "kernels cannot assign `{Self}`, or choose it in a branch",
    note = "that works for values only: for a slice or a reference, choose its index"
)]
pub trait Assignable {}
#[diagnostic::do_not_recommend]
impl<T: Value> Assignable for T {}
impl<T, const LANES: usize> Assignable for Lanes<T, LANES> {}

functions! {
    add<T: Arithmetic>(left: T, right: T) -> T = left.plus(right);
    sub<T: Arithmetic>(left: T, right: T) -> T = left.minus(right);
    mul<T: Arithmetic>(left: T, right: T) -> T = left.times(right);
    div<T: Arithmetic>(left: T, right: T, site: &'static str) -> T = left.over(right).unwrap_or_else(|| fail(site));
    rem<T: Number>(left: T, right: T, site: &'static str) -> T = left.remainder(right).unwrap_or_else(|| fail(site));
    neg<T: Arithmetic>(value: T) -> T = value.negated();
    and<T: Logical>(left: T, right: T) -> T = left & right;
    or<T: Logical>(left: T, right: T) -> T = left | right;
    xor<T: Logical>(left: T, right: T) -> T = left ^ right;
    not<T: Logical>(value: T) -> T = !value;
    shl<T: Integer, D: Integer>(value: T, distance: D) -> T = value.shifted_left(distance.cast());
    shr<T: Integer, D: Integer>(value: T, distance: D) -> T = value.shifted_right(distance.cast());
    eq<T: Comparable>(left: T, right: T) -> bool = left == right;
    ne<T: Comparable>(left: T, right: T) -> bool = left != right;
    lt<T: Number>(left: T, right: T) -> bool = left < right;
    le<T: Number>(left: T, right: T) -> bool = left <= right;
    gt<T: Number>(left: T, right: T) -> bool = left > right;
    ge<T: Number>(left: T, right: T) -> bool = left >= right;
    assignable<T: Assignable>(value: T) -> T = value;
}

/// The subject of a `match`, which gives its type to the limits of the patterns.
#[inline(always)]
pub fn subject<T: Logical, const N: usize>(subject: T, _limits: [T; N]) -> T {
    subject
}
