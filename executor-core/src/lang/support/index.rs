//! Indexing on the host. The macro wraps each index with what its check says.

use std::ops::{Index, IndexMut};

use super::fail;
use crate::lang::{Lane, LaneElement, Lanes};

#[diagnostic::on_unimplemented(
    message = "an index is a `usize` or a lane, not `{Self}`",
    label = "add `as usize`"
)]
pub trait Position: Copy {
    fn position(self) -> usize;
}

#[diagnostic::on_unimplemented(
    message = "this phase writes the array, so it can use only the lane's own elements",
    label = "index with `lane` or `lane.nth(row)`",
    note = "read the others in another phase, or make the elements `Atomic` or `Relaxed`"
)]
pub trait Owned: Position {}

impl Position for usize {
    #[inline(always)]
    fn position(self) -> usize {
        self
    }
}

impl Position for Lane {
    #[inline(always)]
    fn position(self) -> usize {
        self.index()
    }
}

impl Position for LaneElement {
    #[inline(always)]
    fn position(self) -> usize {
        self.index()
    }
}

impl Owned for Lane {}
impl Owned for LaneElement {}

pub struct At<I>(I, &'static str);

pub struct Window(usize, Option<usize>, &'static str);

#[inline(always)]
pub fn at<I: Position>(index: I, site: &'static str) -> At<I> {
    At(index, site)
}

#[inline(always)]
pub fn owned<I: Owned>(index: I, site: &'static str) -> At<I> {
    At(index, site)
}

#[inline(always)]
pub fn position(index: impl Position) -> usize {
    index.position()
}

#[inline(always)]
pub fn window(start: usize, end: Option<usize>, site: &'static str) -> Window {
    Window(start, end, site)
}

impl<T, I: Position> Index<At<I>> for [T] {
    type Output = T;

    #[inline(always)]
    fn index(&self, At(index, site): At<I>) -> &T {
        let index = index.position();
        if index < self.len() { &self[index] } else { fail(site) }
    }
}

impl<T, I: Position> IndexMut<At<I>> for [T] {
    #[inline(always)]
    fn index_mut(&mut self, At(index, site): At<I>) -> &mut T {
        let index = index.position();
        if index < self.len() { &mut self[index] } else { fail(site) }
    }
}

impl<T> Index<Window> for [T] {
    type Output = [T];

    #[inline(always)]
    fn index(&self, Window(start, end, site): Window) -> &[T] {
        self.get(start..end.unwrap_or(self.len())).unwrap_or_else(|| fail(site))
    }
}

impl<T> IndexMut<Window> for [T] {
    #[inline(always)]
    fn index_mut(&mut self, Window(start, end, site): Window) -> &mut [T] {
        let end = end.unwrap_or(self.len());
        self.get_mut(start..end).unwrap_or_else(|| fail(site))
    }
}

#[diagnostic::on_unimplemented(
    message = "a lane can use only its own value of a `Lanes`",
    label = "index with `lane`",
    note = "for another lane's, use `group.broadcast`, or store the values in `group.shared`"
)]
pub trait OwnLane: Position {}
impl OwnLane for Lane {}

impl<T, L: OwnLane, const LANES: usize> Index<At<L>> for Lanes<T, LANES> {
    type Output = T;

    #[inline(always)]
    fn index(&self, lane: At<L>) -> &T {
        &self.0[lane]
    }
}

impl<T, L: OwnLane, const LANES: usize> IndexMut<At<L>> for Lanes<T, LANES> {
    #[inline(always)]
    fn index_mut(&mut self, lane: At<L>) -> &mut T {
        &mut self.0[lane]
    }
}
