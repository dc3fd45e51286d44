// A work-item for each WIDTH of the `len` elements.
KERNEL void map(Sizes sizes, OUT(Value, out) PARAMETERS) {
    BIND(out);
    OPEN(in);
    const u32 first = (u32)GLOBAL_ID * WIDTH;
    if (first + WIDTH <= sizes.len) {
        *(GLOBAL Values*)(out + first) = several(in, first);
    } else if (WIDTH > 1) {
#pragma unroll 1
        for (u32 at = first; at < sizes.len; at++) out[at] = one(in, at);
    }
}
