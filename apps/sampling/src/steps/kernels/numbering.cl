// Numbers keys of one or two words in order of first appearance, within each segment.
//
// The known keys and then the candidates have positions from 0. A segment has its own stretch of a hash table, twice as
// long as its keys. A slot holds the complement of a key's least position, and 0 while it is free, so 32-bit atomics serve
// keys of any width. `bounds` has where each segment starts among the known keys, their number, and the same for candidates.

typedef struct {
    u32 known, segments, is_wide;
} Shape;

FUNCTION u64 key_at(GLOBAL const u32* known, GLOBAL const u32* candidates, Shape shape, u32 position) {
    GLOBAL const u32* keys = position < shape.known ? known : candidates;
    const u32 at = position < shape.known ? position : position - shape.known;
    return shape.is_wide ? ((GLOBAL const u64*)keys)[at] : keys[at];
}

FUNCTION u32 segment_of(GLOBAL const u32* bounds, Shape shape, u32 position) {
    const int is_known = position < shape.known;
    return run_of(is_known ? bounds : bounds + shape.segments + 1, shape.segments, is_known ? position : position - shape.known);
}

#ifdef insert_keys_ENTRY
KERNEL void insert_keys(IN(u32, known), IN(u32, candidates), IN(u32, bounds), OUT(u32, table), OUT(u32, slots),
                        Shape shape, u32 n) {
    BIND(known);
    BIND(candidates);
    BIND(bounds);
    BIND(table);
    BIND(slots);
    EACH(i);
    const u64 key = key_at(known, candidates, shape, i);
    GLOBAL const u32* own = bounds + segment_of(bounds, shape, i);
    const u32 start = 2 * (own[0] + own[shape.segments + 1]), end = 2 * (own[1] + own[shape.segments + 2]);
    u32 slot = start + (u32)((random_bits(0, key) >> 32) * (end - start) >> 32);
    for (;; slot = slot + 1 == end ? start : slot + 1) {
        const u32 found = ATOMIC_CAS(table + slot, 0u, ~i);
        if (found == 0) break;
        if (key_at(known, candidates, shape, ~found) != key) continue;
        if (found < ~i) ATOMIC_MAX(table + slot, ~i);
        break;
    }
    if (i >= shape.known) slots[i - shape.known] = slot;
}
#endif

#ifdef find_firsts_ENTRY
// Turns each candidate's slot into its key's first position. `is_new` has one more element, for the total.
KERNEL void find_firsts(IN(u32, table), OUT(u32, firsts), OUT(u32, is_new), u32 known, u32 n) {
    BIND(table);
    BIND(firsts);
    BIND(is_new);
    EACH(i);
    if (i + 1 < n) firsts[i] = ~table[firsts[i]];
    is_new[i] = i + 1 < n && firsts[i] == known + i;
}
#endif

#ifdef number_keys_ENTRY
// Turns those positions into numbers, and lists each segment's known keys and then its new ones.
KERNEL void number_keys(IN(u32, known), IN(u32, candidates), IN(u32, bounds), IN(u32, new_before), OUT(u32, numbers),
                        OUT(u32, merged), Shape shape, u32 n) {
    BIND(known);
    BIND(candidates);
    BIND(bounds);
    BIND(new_before);
    BIND(numbers);
    BIND(merged);
    EACH(i);
    GLOBAL const u32* own = bounds + segment_of(bounds, shape, i);
    const u32 earlier = new_before[own[shape.segments + 1]];
    u32 place = i + earlier;
    if (i >= shape.known) {
        const u32 first = numbers[i - shape.known];
        place = first < shape.known ? first + earlier : own[1] + new_before[first - shape.known];
        numbers[i - shape.known] = place - earlier - own[0];
        if (first != i) return;
    }
    const u64 key = key_at(known, candidates, shape, i);
    if (shape.is_wide) {
        ((GLOBAL u64*)merged)[place] = key;
    } else {
        merged[place] = (u32)key;
    }
}
#endif
