//! The order of keys, which sorting and searching share.

use wakeline_core::lang::*;

/// An unsigned integer that is ordered as `key` is. The two zeros of a float are equal, and all NaNs are equal and last.
#[helper]
pub(crate) fn order_bits<K: Number>(key: K) -> K::Bits {
    let sign = K::Bits::ONE << (K::Bits::BITS - 1);
    let bits = key.to_bits();
    if K::IS_FLOAT {
        let magnitude = bits & !sign;
        let ordered = if bits & sign == K::Bits::ZERO { sign + magnitude } else { sign - magnitude };
        if magnitude > K::GREATEST.to_bits() { K::Bits::GREATEST } else { ordered }
    } else if K::IS_SIGNED {
        bits ^ sign
    } else {
        bits
    }
}
