//! What a launch remembers of a Rust type.

use std::any::TypeId;

use crate::Element;

macro_rules! primitives {
    ($($variant:ident $number:ident)*) => {
        /// A number that Rust and portable C both have.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Primitive {
            $($variant),*
        }

        impl Primitive {
            /// The compiler reduces this to a constant.
            #[inline(always)]
            fn of<T: Element>() -> Option<Self> {
                $(if TypeId::of::<T>() == TypeId::of::<$number>() {
                    return Some(Self::$variant);
                })*
                None
            }

            #[inline]
            pub(super) fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$number>()),*
                }
            }

            pub(super) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($number)),*
                }
            }
        }
    };
}
primitives!(I8 i8 I16 i16 I32 i32 I64 i64 U8 u8 U16 u16 U32 u32 U64 u64 F32 f32 F64 f64);

/// The type of a value, or of a buffer's elements, in one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TypeCode {
    Primitive(Primitive),
    /// Any other type, such as a struct or an array, whose size is odd.
    OtherOdd,
    /// Another type whose size is a multiple of 2 and not of 4.
    OtherBy2,
    /// Another type whose size is a multiple of 4 and not of 8.
    OtherBy4,
    /// Another type whose size is a multiple of 8.
    OtherBy8,
}

const _: () = assert!(size_of::<TypeCode>() == 1);

impl TypeCode {
    #[inline(always)]
    pub(super) fn of<T: Element>() -> Self {
        match (Primitive::of::<T>(), size_of::<T>().trailing_zeros()) {
            (Some(primitive), _) => Self::Primitive(primitive),
            (None, 0) => Self::OtherOdd,
            (None, 1) => Self::OtherBy2,
            (None, 2) => Self::OtherBy4,
            (None, _) => Self::OtherBy8,
        }
    }

    /// Whether a kernel may take a buffer of this type as one of `element`. Bytes on either side match anything, and a
    /// type such as `[f32; 3]` matches if it could be made of whole elements.
    #[inline]
    pub(super) fn can_hold(self, element: Primitive) -> bool {
        match self {
            Self::Primitive(own) => own == element || own == Primitive::U8 || element == Primitive::U8,
            Self::OtherOdd => element.size() == 1,
            Self::OtherBy2 => element.size() <= 2,
            Self::OtherBy4 => element.size() <= 4,
            Self::OtherBy8 => true,
        }
    }
}
