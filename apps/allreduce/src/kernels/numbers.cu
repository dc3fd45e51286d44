// The arithmetic that the kernels over peer memory share. `total_t` is what they accumulate in, and `wrapping_t` is the same without a
// sign if it is an integer, since signed overflow is undefined.

FUNCTION f32 from_f16(u16 bits) {
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

FUNCTION u16 to_f16(f32 value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

FUNCTION f32 from_bf16(u16 bits) { return __uint_as_float((u32)bits << 16); }

// To the nearest, with ties to even. A NaN gets a bit that is sure to stay.
FUNCTION u16 to_bf16(f32 value) {
    const u32 bits = __float_as_uint(value);
    return (u16)(value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// Of equal values the earlier stays, and a NaN always does.
FUNCTION total_t combine(total_t total, total_t term, u32 op) {
    if (op == OP_MIN) return term < total || term != term ? term : total;
    if (op == OP_MAX) return term > total || term != term ? term : total;
    if (op == OP_PRODUCT) return (total_t)((wrapping_t)total * (wrapping_t)term);
    return (total_t)((wrapping_t)total + (wrapping_t)term);
}

FUNCTION total_t divide(total_t total, u32 divisor) { return total / (total_t)divisor; }
