//! The axes of one launch, and how each of its operands is walked along them.

use smallvec::{SmallVec, smallvec};

use super::Op;
use super::launch::Sizes;
use super::program::Program;
use crate::array::Shape;
use crate::walk::{Strides, Walk, reach};

/// The bytes of arguments that any OpenCL device takes, less room for those that a backend adds.
const MAX_ARGUMENT_BYTES: usize = 1024 - 64;

pub(super) struct Geometry {
    /// It has at least one axis.
    pub(super) shape: Shape,
    /// Those of each input, and then those of the output.
    pub(super) strides: SmallVec<[Strides; 4]>,
    /// Whether its kernel assumes nothing of the strides, and so serves any region of an expression.
    pub(super) is_general: bool,
}

/// What a kernel's code knows of a walk.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum WalkForm {
    /// Through packed elements of the launch's own shape.
    Flat,
    Strided {
        /// A bit for each axis whose stride may not be 0.
        mask: u32,
        /// Whether the last stride is 1.
        is_unit: bool,
    },
}

impl Geometry {
    /// Leaves out axes of length 1, and makes one of neighbours that every walk treats alike.
    pub(super) fn new(lens: &[usize], walks: &[&[isize]]) -> Self {
        let mut shape = Shape::new();
        let mut strides: SmallVec<[Strides; 4]> = smallvec![Strides::new(); walks.len()];
        for (axis, &len) in lens.iter().enumerate().filter(|&(_, &len)| len != 1) {
            let continues =
                |(own, walk): (&Strides, &&[isize])| own.last() == Some(&(walk[axis] * len as isize));
            if strides.iter().zip(walks).all(continues) {
                let outer = shape.pop().expect("there is a stride for it");
                shape.push(outer * len);
                for own in &mut strides {
                    own.pop();
                }
            } else {
                shape.push(len);
            }
            for (own, walk) in strides.iter_mut().zip(walks) {
                own.push(walk[axis]);
            }
        }
        if shape.is_empty() {
            // As a longer array's would be, so that it needs no other kernel.
            shape.push(1);
            strides.fill(smallvec![1]);
        }
        Self { shape, strides, is_general: false }
    }

    /// One that keeps all axes, of which there are some.
    pub(super) fn general(lens: &[usize], walks: &[&[isize]]) -> Self {
        let own = |walk: &&[isize]| {
            walk.iter().zip(lens).map(|(&stride, &len)| if len == 1 { 0 } else { stride }).collect()
        };
        Self { shape: Shape::from_slice(lens), strides: walks.iter().map(own).collect(), is_general: true }
    }

    pub(super) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(super) fn row_len(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    /// The elements from an operand's lowest position to its highest.
    pub(super) fn span(&self, operand: usize) -> usize {
        reach(&self.strides[operand], &self.shape).iter().sum::<usize>() + 1
    }

    /// The strides that a kernel is told, and which of those each operand has.
    pub(super) fn walks(&self) -> (SmallVec<[&Strides; 4]>, SmallVec<[u8; 8]>) {
        let mut distinct = SmallVec::<[&Strides; 4]>::new();
        let mut numbers = SmallVec::new();
        for strides in &self.strides {
            let known = distinct.iter().position(|known| *known == strides).filter(|_| !self.is_general);
            numbers.push(known.unwrap_or(distinct.len()) as u8);
            distinct.extend(known.is_none().then_some(strides));
        }
        (distinct, numbers)
    }

    pub(super) fn form_of(&self, strides: &[isize], may_be_flat: bool) -> WalkForm {
        if self.is_general {
            return WalkForm::Strided { mask: u32::MAX >> (32 - strides.len()), is_unit: false };
        }
        if may_be_flat && Walk::packed(&self.shape).strides[..] == *strides {
            return WalkForm::Flat;
        }
        let mask = strides.iter().rev().fold(0, |mask, &stride| mask << 1 | u32::from(stride != 0));
        WalkForm::Strided { mask, is_unit: strides.last() == Some(&1) }
    }

    /// Whether a kernel can take all that it must be told. With one axis it can.
    pub(super) fn fits_arguments(&self, program: &Program) -> bool {
        let values = self.strides.len() + program.types_of(Op::Scalar).count();
        let words = (self.walks().0.len() + 1) * (self.shape.len() + 1) + 2;
        self.shape.len() == 1 || size_of::<Sizes>() + 8 * values + 4 * words <= MAX_ARGUMENT_BYTES
    }
}
