//! Runs a kernel's body on the host, and gives each item or group its own part of the outputs.

use std::marker::PhantomData;
use std::ops::Range;
use std::{ptr, slice};

use super::{Reader, check};
use crate::host::parallel;
use crate::lang::{Atomic, AtomicNumber, Group, Integer, Item, Relaxed, Value};
use crate::{Element, HostArgs};

/// The first parameter of a kernel.
pub trait Unit: Sized {
    const AXES: usize;
    /// The size of a group.
    const LANES: Option<usize>;

    /// Calls `visit` for each index in `range`, in a launch whose shape starts `shape`.
    fn for_each(shape: [usize; 3], range: Range<usize>, visit: impl Fn(usize, Self));
}

impl<const AXES: usize> Unit for Item<AXES> {
    const AXES: usize = {
        assert!(1 <= AXES && AXES <= 3, "an `Item` has 1, 2 or 3 axes");
        AXES
    };
    const LANES: Option<usize> = None;

    #[inline(always)]
    fn for_each(shape: [usize; 3], range: Range<usize>, visit: impl Fn(usize, Self)) {
        let shape: [usize; AXES] = *shape.first_chunk().expect("there are at most 3 axes");
        if AXES == 1 {
            for index in range {
                visit(index, Self { index, position: [index; AXES], shape });
            }
            return;
        }
        let columns = shape[AXES - 1];
        for line in range.start / columns..range.end.div_ceil(columns) {
            let mut position = [line; AXES];
            let start = line * columns;
            if AXES == 3 {
                position[0] = line / shape[1];
                position[1] = line % shape[1];
            }
            let own = range.start.saturating_sub(start)..columns.min(range.end - start);
            // A stencil asks whether a column is the first or the last. Without those two, the compiler knows the answer and
            // vectorizes the loop.
            for column in own.start.max(1)..own.end.min(columns - 1) {
                position[AXES - 1] = column;
                visit(start + column, Self { index: start + column, position, shape });
            }
            for column in [0, columns - 1].into_iter().take(columns).filter(|column| own.contains(column)) {
                position[AXES - 1] = column;
                visit(start + column, Self { index: start + column, position, shape });
            }
        }
    }
}

impl<const LANES: usize> Unit for Group<LANES> {
    const AXES: usize = 1;
    const LANES: Option<usize> = {
        assert!(1 <= LANES && LANES <= 1024, "a `Group` has 1 to 1,024 lanes");
        Some(LANES)
    };

    #[inline(always)]
    fn for_each([count, ..]: [usize; 3], range: Range<usize>, visit: impl Fn(usize, Self)) {
        for index in range {
            visit(index, Self { index, count });
        }
    }
}

/// What a body sees for an element of a buffer that it does not own.
pub trait Cell: Sized {
    fn take<'a>(args: &mut HostArgs<'a>) -> &'a [Self];
}

impl<T: Value + Element> Cell for T {
    fn take<'a>(args: &mut HostArgs<'a>) -> &'a [Self] {
        args.read()
    }
}

impl<T: AtomicNumber> Cell for Atomic<T> {
    fn take<'a>(args: &mut HostArgs<'a>) -> &'a [Self] {
        // SAFETY: it is a transparent cell around `T`, and the borrow is exclusive.
        unsafe { &*(ptr::from_mut(args.write::<T>()) as *const [Self]) }
    }
}

impl<T: Value + Element> Cell for Relaxed<T> {
    fn take<'a>(args: &mut HostArgs<'a>) -> &'a [Self] {
        // SAFETY: as for `Atomic`.
        unsafe { &*(ptr::from_mut(args.write::<T>()) as *const [Self]) }
    }
}

/// The arguments of a launch, to be taken in order.
pub struct Arguments<'a, 'b> {
    args: &'b mut HostArgs<'a>,
    /// The size of the buffers so far, as a hint of the work.
    bytes: usize,
}

// Those that take an argument run once for a launch, and inlined they would add to every kernel's build time.
impl<'a, 'b> Arguments<'a, 'b> {
    pub fn new(args: &'b mut HostArgs<'a>) -> Self {
        Self { args, bytes: 0 }
    }

    #[inline(never)]
    pub fn value<T: Value>(&mut self) -> T {
        Reader::new(if size_of::<T>() == 0 { &[] } else { self.args.value_bytes() }).take()
    }

    #[inline(never)]
    pub fn read<T: Cell>(&mut self, has_len: bool) -> &'a [T] {
        let buffer = T::take(self.args);
        self.note(size_of_val(buffer), has_len);
        buffer
    }

    #[inline(never)]
    pub fn write<T: Value + Element>(&mut self, has_len: bool) -> &'a mut [T] {
        let buffer = self.args.write();
        self.note(size_of_val(buffer), has_len);
        buffer
    }

    fn note(&mut self, bytes: usize, has_len: bool) {
        self.bytes += bytes;
        if has_len {
            self.args.value_bytes();
        }
    }

    /// Takes a shape of this many axes, and gives it with its number of items.
    fn shape(&mut self, axes: usize) -> ([usize; 3], usize) {
        let shape = std::array::from_fn(|axis| if axis < axes { self.value() } else { 1 });
        let count = shape.iter().try_fold(1usize, |count, &along| count.checked_mul(along));
        (shape, count.expect("the launch has checked the shape"))
    }

    /// Takes the shape, and runs `body` for each item or group.
    #[inline(always)]
    pub fn run<U: Unit, D: Divided>(mut self, divided: D, body: impl Fn(U, D::Part) + Copy + Sync) {
        let (shape, count) = self.shape(U::AXES);
        assert!(divided.has_parts(count), "the launch has checked the lengths");
        parallel::for_ranges(count, self.bytes, &|range| {
            // Copies that nothing else can reach let the compiler keep them in registers.
            let own_divided = divided;
            let own_body = body;
            U::for_each(
                shape,
                range,
                #[inline(always)]
                |index, unit| {
                    // SAFETY: the ranges are disjoint and below `count`, so each part is taken once.
                    own_body(unit, unsafe { own_divided.part(index) });
                },
            );
        });
    }
}

/// Buffers of which each item gets its own part.
pub trait Divided: Copy + Sync {
    type Part;

    fn has_parts(&self, count: usize) -> bool;

    /// # Safety
    ///
    /// It has more than `index` parts, and this one has not been taken yet.
    unsafe fn part(&self, index: usize) -> Self::Part;
}

impl Divided for () {
    type Part = ();

    fn has_parts(&self, _: usize) -> bool {
        true
    }

    #[inline(always)]
    unsafe fn part(&self, _: usize) {}
}

impl<A: Divided, B: Divided> Divided for (A, B) {
    type Part = (A::Part, B::Part);

    fn has_parts(&self, count: usize) -> bool {
        self.0.has_parts(count) && self.1.has_parts(count)
    }

    #[inline(always)]
    unsafe fn part(&self, index: usize) -> Self::Part {
        // SAFETY: our caller makes the same promise.
        unsafe { (self.0.part(index), self.1.part(index)) }
    }
}

/// `&[T]` or `&mut [T]`.
pub trait Borrow: Sized + Send {
    type Element;
    /// The same kind of reference to one element.
    type One;

    fn into_raw(self) -> Raw<Self>;

    /// # Safety
    ///
    /// The elements lie within a borrow of this kind, and no other exclusive reference has been made to them.
    unsafe fn from_raw(start: *mut Self::Element, len: usize) -> Self;

    /// # Safety
    ///
    /// As for `from_raw`.
    unsafe fn one(element: *mut Self::Element) -> Self::One;
}

impl<'a, T: Sync> Borrow for &'a [T] {
    type Element = T;
    type One = &'a T;

    fn into_raw(self) -> Raw<Self> {
        Raw { start: self.as_ptr().cast_mut(), len: self.len(), borrow: PhantomData }
    }

    #[inline(always)]
    unsafe fn from_raw(start: *mut T, len: usize) -> Self {
        // SAFETY: our caller vouches for the elements.
        unsafe { slice::from_raw_parts(start, len) }
    }

    #[inline(always)]
    unsafe fn one(element: *mut T) -> &'a T {
        // SAFETY: our caller vouches for the element.
        unsafe { &*element }
    }
}

impl<'a, T: Send> Borrow for &'a mut [T] {
    type Element = T;
    type One = &'a mut T;

    fn into_raw(self) -> Raw<Self> {
        Raw { len: self.len(), start: self.as_mut_ptr(), borrow: PhantomData }
    }

    #[inline(always)]
    unsafe fn from_raw(start: *mut T, len: usize) -> Self {
        // SAFETY: our caller vouches for the elements.
        unsafe { slice::from_raw_parts_mut(start, len) }
    }

    #[inline(always)]
    unsafe fn one(element: *mut T) -> &'a mut T {
        // SAFETY: our caller vouches for the element.
        unsafe { &mut *element }
    }
}

/// A borrowed slice that is handed out in parts. By itself, it gives each item one element.
pub struct Raw<B: Borrow> {
    start: *mut B::Element,
    len: usize,
    borrow: PhantomData<B>,
}

// SAFETY: it stands for a `B`, which may be sent, and threads take disjoint parts of it.
unsafe impl<B: Borrow> Sync for Raw<B> {}

impl<B: Borrow> Clone for Raw<B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: Borrow> Copy for Raw<B> {}

impl<B: Borrow> Divided for Raw<B> {
    type Part = B::One;

    fn has_parts(&self, count: usize) -> bool {
        self.len == count
    }

    #[inline(always)]
    unsafe fn part(&self, index: usize) -> B::One {
        // SAFETY: the element is within the slice, and is taken once.
        unsafe { B::one(self.start.add(index)) }
    }
}

#[derive(Clone, Copy)]
pub struct Chunks<R>(R, usize);

impl<B: Borrow> Divided for Chunks<Raw<B>> {
    type Part = B;

    fn has_parts(&self, count: usize) -> bool {
        self.1 > 0 && self.0.len.div_ceil(self.1) == count
    }

    #[inline(always)]
    unsafe fn part(&self, index: usize) -> B {
        let start = index * self.1;
        // SAFETY: the chunk is within the slice, overlaps no other, and is taken once.
        unsafe { B::from_raw(self.0.start.add(start), self.1.min(self.0.len - start)) }
    }
}

/// Its offsets do not decrease, and are within the slice.
#[derive(Clone, Copy)]
pub struct Rows<'a, R, I>(R, &'a [I]);

impl<B: Borrow, I: Integer> Divided for Rows<'_, Raw<B>, I> {
    type Part = B;

    fn has_parts(&self, count: usize) -> bool {
        self.1.len().checked_sub(1) == Some(count)
    }

    #[inline(always)]
    unsafe fn part(&self, index: usize) -> B {
        let start = self.1[index].cast::<usize>();
        let end = self.1[index + 1].cast::<usize>();
        // SAFETY: `rows` has checked the offsets, so the row is within the slice and overlaps no other. It is taken once.
        unsafe { B::from_raw(self.0.start.add(start), end - start) }
    }
}

pub fn each<B: Borrow>(slice: B) -> Raw<B> {
    slice.into_raw()
}

#[inline(always)]
pub fn chunks<B: Borrow>(slice: B, len: usize) -> Chunks<Raw<B>> {
    Chunks(slice.into_raw(), len)
}

pub fn rows<'a, B: Borrow, I: Integer>(
    slice: B,
    offsets: &'a [I],
    site: &'static str,
) -> Rows<'a, Raw<B>, I> {
    let slice = slice.into_raw();
    let wide = |offset: &I| offset.cast::<u64>();
    let pairs = offsets.iter().zip(offsets.iter().skip(1));
    // A fold has no early exit, so the compiler vectorizes it.
    check(pairs.fold(true, |is_sorted, (start, end)| is_sorted & (wide(start) <= wide(end))), site);
    check(offsets.last().is_some_and(|end| wide(end) <= slice.len as u64), site);
    Rows(slice, offsets)
}
