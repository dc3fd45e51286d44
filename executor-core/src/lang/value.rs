//! The values that kernels compute with.

use half::{bf16, f16};
use num_complex::Complex;
use wakeline_ir::{Scalar, Type};

use super::Float;
use super::support::{Reader, Writer, bytes_of, greatest};

/// What a kernel can hold in a variable or get from its launch: a number, a `bool`, or an array, a tuple or a struct of values.
///
/// Derive it for a struct of your own. To lie in a buffer, a value must be an [`Element`](crate::Element) too.
///
/// ```
/// use wakeline_core::lang::Value;
///
/// #[derive(Clone, Copy, Value, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Particle {
///     position: [f32; 2],
///     charge: f32,
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "kernels cannot use `{Self}` as a value",
    note = "values are numbers, `bool`, arrays, tuples, and structs with `#[derive(Value)]`"
)]
pub trait Value: Copy + Send + Sync + 'static {
    /// The alignment of [`ty`](Self::ty).
    #[doc(hidden)]
    const ALIGN: usize;

    /// Its type in a kernel's typed form.
    fn ty() -> Type;

    #[doc(hidden)]
    fn write(&self, writer: &mut Writer);

    #[doc(hidden)]
    fn read(reader: &mut Reader<'_>) -> Self;

    /// Its first `N` words of 32 bits, as C would lay it out. Padding and words beyond its end are zero.
    fn to_words<const N: usize>(self) -> [u32; N] {
        Reader::new(&bytes_of(&self)).take()
    }

    /// Undoes [`to_words`](Self::to_words).
    fn from_words<const N: usize>(words: [u32; N]) -> Self {
        Reader::new(bytemuck::cast_slice(&words)).take()
    }
}

macro_rules! scalars {
    ($($rust:ty => $scalar:ident as $stored:ty, $store:expr, $load:expr;)*) => {$(
        impl Value for $rust {
            const ALIGN: usize = size_of::<$stored>();

            fn ty() -> Type {
                Scalar::$scalar.into()
            }

            #[inline]
            fn write(&self, writer: &mut Writer) {
                writer.put_bytes(&<$stored>::to_ne_bytes(($store)(*self)));
            }

            #[inline]
            fn read(reader: &mut Reader<'_>) -> Self {
                ($load)(<$stored>::from_ne_bytes(reader.take_bytes()))
            }
        }
    )*};
    ($($rust:ty => $scalar:ident),*) => {
        scalars!($($rust => $scalar as $rust, std::convert::identity, std::convert::identity;)*);
    };
}
scalars!(
    i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64,
    f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64
);
scalars! {
    bool => Bool as u8, u8::from, |byte| byte != 0;
    usize => U64 as u64, |value| value as u64, |value| value as usize;
    isize => I64 as i64, |value| value as i64, |value| value as isize;
}

impl<T: Value, const N: usize> Value for [T; N] {
    const ALIGN: usize = T::ALIGN;

    fn ty() -> Type {
        Type::array(T::ty(), N)
    }

    #[inline]
    fn write(&self, writer: &mut Writer) {
        for element in self {
            writer.put(element);
        }
    }

    #[inline]
    fn read(reader: &mut Reader<'_>) -> Self {
        std::array::from_fn(|_| reader.take())
    }
}

impl<T: Float> Value for Complex<T> {
    const ALIGN: usize = T::ALIGN;

    fn ty() -> Type {
        Type::structure("Complex", 1, vec![("re", T::ty()), ("im", T::ty())])
    }

    #[inline]
    fn write(&self, writer: &mut Writer) {
        writer.put(&[self.re, self.im]);
    }

    #[inline]
    fn read(reader: &mut Reader<'_>) -> Self {
        Self { re: reader.take(), im: reader.take() }
    }
}

macro_rules! tuples {
    ($(($($member:ident $position:tt),*))*) => {$(
        #[allow(unused_variables, clippy::unused_unit, reason = "the empty tuple has no members")]
        impl<$($member: Value),*> Value for ($($member,)*) {
            const ALIGN: usize = greatest(&[1 $(, $member::ALIGN)*]);

            fn ty() -> Type {
                Type::tuple(vec![$($member::ty()),*])
            }

            #[inline]
            fn write(&self, writer: &mut Writer) {
                $(writer.put(&self.$position);)*
            }

            #[inline]
            fn read(reader: &mut Reader<'_>) -> Self {
                ($(reader.take::<$member>(),)*)
            }
        }
    )*};
}
tuples!(() (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5));
