//! Carries types out of a probe, which is code that rustc checks and that never runs.

use std::marker::PhantomData;

use wakeline_ir::rust::syntax::{Function, Slot};

use super::bytes_of;
use crate::lang::{Shared, SharedElement, Value};

/// A variable outside the probe, whose type the probe settles.
pub struct Tag<T>(PhantomData<T>);

/// The type of a function that describes a helper.
pub trait Describe: Copy {
    fn describe() -> Function;
}

impl<F: Fn() -> Function + Copy> Describe for F {
    fn describe() -> Function {
        const { assert!(size_of::<F>() == 0) };
        // SAFETY: the macro uses this only for function items, which have no size and one value.
        let function: F = unsafe { std::mem::zeroed() };
        function()
    }
}

impl<T> Tag<T> {
    pub fn of(&self, value: T) -> T {
        value
    }

    pub fn call<R>(&self, (result, _): (R, T)) -> R {
        result
    }
}

pub fn tag<T>() -> Tag<T> {
    Tag(PhantomData)
}

/// Stands for a parameter.
pub fn any<T>() -> T {
    unreachable!("a probe never runs")
}

// A kernel has hundreds of slots for each choice of its generic parameters. Inlined, these would take much of a program's build time.

#[inline(never)]
pub fn constant_slot<T: Value>(value: T, slots: &mut Vec<Slot>) {
    slots.push(Slot::Constant(T::ty(), bytes_of(&value)));
}

#[inline(never)]
pub fn type_slot<T: Value>(_: Tag<T>, slots: &mut Vec<Slot>) {
    slots.push(Slot::Type(T::ty()));
}

pub fn shared_slot<T: SharedElement, const LEN: usize>(_: Tag<Shared<T, LEN>>, slots: &mut Vec<Slot>) {
    let (element, sharing) = T::layout();
    slots.push(Slot::Shared(element, LEN, sharing));
}

#[inline(always)]
pub fn helper_slot<F: Describe>(_: Tag<F>, slots: &mut Vec<Slot>) {
    #[inline(never)]
    fn push(describe: fn() -> Function, slots: &mut Vec<Slot>) {
        slots.push(Slot::Helper(describe));
    }
    push(F::describe, slots);
}
