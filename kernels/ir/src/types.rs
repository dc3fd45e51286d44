//! The types of values, and their layout in memory, which is that of C.

use std::fmt;
use std::sync::Arc;

/// A number or a truth value. Rust's `usize` is `U64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each is the Rust type of the same name")]
pub enum Scalar {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    /// A program only stores it, and casts it to and from `F32`. [`Expr`](crate::Expr)'s constructors add those casts.
    F16,
    /// The upper half of an `F32`, with the same rules as `F16`.
    Bf16,
    F32,
    F64,
}

impl Scalar {
    /// Its size in bytes, which is also its alignment.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Its size in bits.
    pub fn bits(self) -> u32 {
        8 * self.size() as u32
    }

    /// Whether it is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Whether it is `F16` or `Bf16`.
    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    /// Whether it is a signed integer.
    pub fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether it is an integer.
    pub fn is_integer(self) -> bool {
        self != Self::Bool && !self.is_float()
    }

    /// The unsigned integer of the same size.
    pub fn unsigned(self) -> Self {
        match self.size() {
            1 => Self::U8,
            2 => Self::U16,
            4 => Self::U32,
            _ => Self::U64,
        }
    }

    /// The least and the greatest value of an integer type.
    pub fn limits(self) -> (i128, i128) {
        let values = 1i128 << self.bits();
        if self.is_signed() { (-values / 2, values / 2 - 1) } else { (0, values - 1) }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The type of a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// A number or a truth value.
    Scalar(Scalar),
    /// An element type and a length.
    Array(Arc<Type>, usize),
    /// A struct or a tuple.
    Struct(Arc<Struct>),
}

/// Fields in order, each at the next multiple of its alignment.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Struct {
    /// Its name in the source. Different structs may share one.
    pub name: String,
    /// The name and the type of each field. A field may have no size.
    pub fields: Vec<(String, Type)>,
    /// Its alignment, which is at least that of every field.
    pub align: usize,
    /// The byte offset of each field.
    offsets: Vec<usize>,
    size: usize,
}

impl Type {
    /// An array.
    pub fn array(element: impl Into<Self>, len: usize) -> Self {
        Self::Array(Arc::new(element.into()), len)
    }

    /// A struct, aligned to `min_align` bytes if its fields need less.
    pub fn structure(name: &str, min_align: usize, fields: Vec<(&str, Self)>) -> Self {
        let align = fields.iter().map(|(_, field)| field.align()).fold(min_align.max(1), usize::max);
        let mut offsets = Vec::new();
        let mut end = 0usize;
        for (_, field) in &fields {
            let offset = end.next_multiple_of(field.align());
            offsets.push(offset);
            end = offset + field.size();
        }
        let fields = fields.into_iter().map(|(name, field)| (name.to_owned(), field)).collect();
        Self::Struct(Arc::new(Struct {
            name: name.into(),
            fields,
            align,
            offsets,
            size: end.next_multiple_of(align),
        }))
    }

    /// A struct whose fields are named `0`, `1` and so on.
    pub fn tuple(fields: Vec<Self>) -> Self {
        let names: Vec<_> = (0..fields.len()).map(|position| position.to_string()).collect();
        Self::structure("Tuple", 1, names.iter().map(String::as_str).zip(fields).collect())
    }

    /// The scalar that it is, if it is one.
    pub fn scalar(&self) -> Option<Scalar> {
        if let Self::Scalar(scalar) = self { Some(*scalar) } else { None }
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        match self {
            Self::Scalar(scalar) => scalar.size(),
            Self::Array(element, len) => element.size() * len,
            Self::Struct(structure) => structure.size,
        }
    }

    /// Its alignment in bytes.
    pub fn align(&self) -> usize {
        match self {
            Self::Scalar(scalar) => scalar.size(),
            Self::Array(element, _) => element.align(),
            Self::Struct(structure) => structure.align,
        }
    }

    /// The byte offset and the type of each field or element. A scalar has none.
    pub fn members(&self) -> Vec<(usize, &Self)> {
        (0..)
            .map_while(|position| self.member(position).map(|member| (self.offset(position), member)))
            .collect()
    }

    /// The byte offset of a field or an element that it has.
    pub(crate) fn offset(&self, position: usize) -> usize {
        match self {
            Self::Scalar(_) => 0,
            Self::Array(element, _) => position * element.size(),
            Self::Struct(structure) => structure.offsets[position],
        }
    }

    /// The type of one field or element.
    pub fn member(&self, position: usize) -> Option<&Self> {
        match self {
            Self::Scalar(_) => None,
            Self::Array(element, len) => (position < *len).then_some(element),
            Self::Struct(structure) => structure.fields.get(position).map(|(_, field)| field),
        }
    }

    /// Whether `scalar` occurs anywhere in it.
    pub fn contains(&self, scalar: Scalar) -> bool {
        match self {
            Self::Scalar(own) => *own == scalar,
            Self::Array(element, _) => element.contains(scalar),
            Self::Struct(structure) => structure.fields.iter().any(|(_, field)| field.contains(scalar)),
        }
    }
}

impl From<Scalar> for Type {
    fn from(scalar: Scalar) -> Self {
        Self::Scalar(scalar)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(scalar) => scalar.fmt(f),
            Self::Array(element, len) => write!(f, "[{element}; {len}]"),
            Self::Struct(structure) => f.write_str(&structure.name),
        }
    }
}
