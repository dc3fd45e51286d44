
// Combines `count` arrays of `len` elements, which lie end to end in `terms`. It serves algorithms that wait for messages
// and not for it, so the types and the operation are arguments, and four compiled forms cover all.

typedef struct {
    u32 from, to, op, divisor;
} Pass;

#define AT(type, bytes, index) ((GLOBAL type*)(bytes))[index]

FUNCTION total_t load(GLOBAL const u8* bytes, u64 index, u32 kind) {
#if TOTAL_KIND == KIND_F32
    if (kind == KIND_F16) return from_f16(AT(const u16, bytes, index));
    if (kind == KIND_BF16) return from_bf16(AT(const u16, bytes, index));
#elif TOTAL_KIND == KIND_I64
    if (kind == KIND_I8) return AT(const i8, bytes, index);
    if (kind == KIND_I32) return AT(const i32, bytes, index);
#elif TOTAL_KIND == KIND_U64
    if (kind == KIND_U8) return bytes[index];
    if (kind == KIND_U32) return AT(const u32, bytes, index);
#endif
    return AT(const total_t, bytes, index);
}

FUNCTION void store(GLOBAL u8* bytes, u64 index, u32 kind, total_t total) {
    if (kind == TOTAL_KIND) AT(total_t, bytes, index) = total;
#if TOTAL_KIND == KIND_F32
    else AT(u16, bytes, index) = kind == KIND_F16 ? to_f16(total) : to_bf16(total);
#elif TOTAL_KIND != KIND_F64
    else if (kind == KIND_I8 || kind == KIND_U8) bytes[index] = (u8)total;
    else AT(u32, bytes, index) = (u32)total;
#endif
}

KERNEL void combine_terms(OUT(u8, result), IN(u8, terms), u64 len, u32 count, Pass pass) {
    BIND(result);
    BIND(terms);
    const u64 index = GLOBAL_ID;
    if (index >= len) return;
    total_t total = load(terms, index, pass.from);
    for (u32 term = 1; term < count; term++) {
        total = combine(total, load(terms, term * len + index, pass.from), pass.op);
    }
    store(result, index, pass.to, pass.divisor > 1 ? divide(total, pass.divisor) : total);
}
