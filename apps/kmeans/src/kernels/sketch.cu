
// Makes the 16-bit copy of a batch's rows, or of the centroids: centred, scaled and rounded to f16, in the tiles that the tensor
// cores read. A tile has TILE rows of 64 values, 128 bytes each, with each row's 16-byte pieces in the order that the hardware's
// swizzle expects. All the tiles of those rows follow each other. Padding is zero.
//
// What rounding, overflow and underflow have lost is measured, and not assumed. For a row, `norms` gets the length of its copy and of
// that loss. For the centroids it gets the `Columns` of `candidates.cu`. Centroids are negated.

template <typename T, int N>
struct __align__(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Several {
    T at[N];
};

// Eight threads take a row.
KERNEL void __launch_bounds__(256) sketch(POINTS, IN(real, centre), f64 scale, OUT(uint4, tiles), OUT(float2, norms)) {
    BIND_POINTS;
    BIND(centre);
    BIND(tiles);
    BIND(norms);
    const u32 row = GLOBAL_ID / 8, piece = threadIdx.x % 8, blocks = (DIMS + 63) / 64;
    const real factor = row < shape.rows ? FACTOR(row) : 0;
    f32 exact = 0, kept = 0, lost = 0;
#pragma unroll 4
    for (u32 block = 0; block < blocks; block++) {
        const u32 first = 64 * block + 8 * piece;
        const element* const from = values + (u64)row * DIMS + first;
        Several<element, 8> stored = {};
        Several<real, 8> middle = {};
        if (row < shape.rows && DIMS % 8 == 0 && first < DIMS) {
            stored = *(const Several<element, 8>*)from;
            middle = *(const Several<real, 8>*)(centre + first);
        } else if (row < shape.rows && DIMS % 8 != 0) {
#pragma unroll
            for (u32 i = 0; i < 8; i++) {
                if (first + i < DIMS) stored.at[i] = from[i], middle.at[i] = centre[first + i];
            }
        }
        u32 words[4] = {};
#pragma unroll
        for (u32 i = 0; i < 8; i++) {
            const real value = WIDEN(stored.at[i]) * factor;
            const f32 scaled = (value - middle.at[i]) * (real)(ARE_CENTROIDS ? -scale : scale);
            u16 bits;
            f32 rounded;
            asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(fminf(fmaxf(scaled, -65504.f), 65504.f)));
            asm("cvt.f32.f16 %0, %1;" : "=f"(rounded) : "h"(bits));
            words[i / 2] |= (u32)bits << 16 * (i % 2);
            exact += scaled * scaled;
            kept += rounded * rounded;
            lost += (scaled - rounded) * (scaled - rounded);
        }
        tiles[(((u64)(row / TILE) * blocks + block) * TILE + row % TILE) * 8 + (piece ^ row % 8)] =
            {words[0], words[1], words[2], words[3]};
    }
    for (u32 distance = 1; distance < 8; distance *= 2) {
        exact += __shfl_xor_sync(~0u, exact, distance);
        kept += __shfl_xor_sync(~0u, kept, distance);
        lost += __shfl_xor_sync(~0u, lost, distance);
    }
    // Squares that have underflowed are less than this.
    const f32 loss = sqrtf(lost) + 1e-15f;
    if (piece > 0) return;
    if (!ARE_CENTROIDS) {
        norms[row] = {sqrtf(kept), loss};
        return;
    }
    const u32 slot = row % 32 / 8 * 2 + row % 2, reach = __float_as_uint(fmaxf(sqrtf(exact), 4096 * loss));
    uint4* const own = (uint4*)norms + row / 32 * 12 + row % 8 / 2;
    ((f32*)(own + slot / 4 * 4))[slot % 4] = row < shape.rows ? exact / 2 : 1e38f;
    ((u16*)(own + 8))[slot] = row < shape.rows ? (reach + 0xffff) >> 16 : 0;
}
