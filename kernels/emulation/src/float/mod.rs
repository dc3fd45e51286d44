//! IEEE 754 arithmetic on the bits of floats, which rounds to nearest. `U` is the unsigned integer of a float's size.

pub(crate) mod arithmetic;
pub(crate) mod conversion;
pub(crate) mod format;
pub(crate) mod order;
pub(crate) mod quotients;
pub(crate) mod subnormals;
