
// Finds the centroids that could be nearest to each row, from products of their 16-bit copies.
//
// For a centred row x and centroid c, the score |c|²/2 − x·c orders centroids as the distance does. With x̃ and c̃ the copies,
//     |x·c − x̃·c̃| ≤ |x − x̃| |c| + |x̃| |c − c̃| ≤ (|x − x̃| + |x̃| / 4096) × reach,   where reach = max(|c|, 4096 |c − c̃|).
// Tensor cores may truncate each addition, which with the other rounding adds at most GAMMA × (|x̃| |c| + |c|²/2). A centroid longer
// than 3 |x| + 2 × the shortest loses by far more than that. For the rest, |c|/2 is bounded by the row. So a score is off by at most
// slack × reach, with one factor from the row and one from the centroid.
//
// A centroid is a candidate if the least that its score can be is within the least upper bound so far. The four threads that share a
// row each list theirs in shared memory, and drop the list when the bound falls below all of it. A row with one candidate gets its
// label. One with more gets a record for `settle`, and one with too many goes on a list for `nearest`.

#define BLOCKS ((DIMS + 63) / 64)
#define GAMMA ((80 * BLOCKS + 32) * 0x1p-23f)
// For each thread and row.
#define SLOTS 8

struct Outputs {
    u32 *labels, *records, *overflows;
    // Of the records and of the overflows.
    u32* counts;
};

// What the search needs of 32 centroids, for each of the four threads that share a row and have eight of those. Loading this competes
// with the tensor cores for shared memory, so it is small and is loaded once.
struct Columns {
    // Half of each one's squared length.
    float4 halves[2][4];
    // As bf16, rounded up. The high one of a pair is used with the low one's bits after it, which only makes it larger.
    uint4 reaches[4];
};

FUNCTION f32 reach_of(const Columns* columns, u32 column) {
    const u16* const reaches = (const u16*)&columns[column / 32].reaches[column % 8 / 2];
    return __uint_as_float((u32)__ldg(reaches + column % 32 / 8 * 2 + column % 2) << 16);
}

// One thread's reaches for the centroids of N scores, a pair in each word.
template <int N>
struct Reaches {
    u32 pairs[N / 4];

    __device__ __forceinline__ Reaches(const Columns* columns) {
#pragma unroll
        for (u32 unit = 0; unit < N / 16; unit++) {
            const uint4 words = __ldg(&columns[unit].reaches[threadIdx.x % 4]);
            pairs[4 * unit] = words.x, pairs[4 * unit + 1] = words.y, pairs[4 * unit + 2] = words.z, pairs[4 * unit + 3] = words.w;
        }
    }

    __device__ __forceinline__ f32 at(u32 group, u32 which) const {
        // It is volatile so that the unpacked ones are not kept in registers during the product.
        u32 bits = pairs[group];
        if (which == 0) asm volatile("mul.lo.u32 %0, %0, 65536;" : "+r"(bits));
        return __uint_as_float(bits);
    }
};

// One thread's part in two rows, which are 8 apart.
struct Search {
    f32 slack[2], ceiling[2], floor[2];
    u32 count[2];
    // This thread's lists. Consecutive slots are STRIDE apart.
    u32* lists;

    // `range` is the least and the greatest reach of any centroid.
    __device__ __forceinline__ void begin(const float2* norms, u32 row, float2 range, u32* own_lists) {
        lists = own_lists;
#pragma unroll
        for (u32 i = 0; i < 2; i++) {
            const float2 norm = norms[row + 8 * i];
            const f32 longest = fminf(range.y, 3 * (norm.x + norm.y) + 2 * range.x);
            slack[i] = 1.01f * (norm.y + (0x1p-12f + GAMMA) * norm.x + GAMMA * longest / 2);
            ceiling[i] = 1e37f;
            floor[i] = norm.y < 1e12f ? INFINITY : -INFINITY;
            // Beyond that, or with a NaN, the bounds themselves could overflow.
            count[i] = norm.y < 1e12f ? 0 : SLOTS + 1;
        }
    }

    // Starts the accumulators so that they end as lower bounds. A group of four has two centroids for each of the two rows.
    template <int N>
    __device__ __forceinline__ void prime(f32 (&scores)[N], const Columns* columns, const Reaches<N>& reaches) const {
#pragma unroll
        for (u32 group = 0; group < N / 4; group++) {
            const float4 four = __ldg(&columns[group / 4].halves[group / 2 % 2][threadIdx.x % 4]);
            const f32 halves[2] = {group % 2 ? four.z : four.x, group % 2 ? four.w : four.y};
#pragma unroll
            for (u32 which = 0; which < 2; which++) {
                const f32 reach = reaches.at(group, which);
                scores[4 * group + which] = halves[which] - slack[0] * reach;
                scores[4 * group + 2 + which] = halves[which] - slack[1] * reach;
            }
        }
    }

    // `columns` are all of them, and `first_column` is this thread's first for these scores.
    template <int STRIDE, int N>
    __device__ __forceinline__ void take(const f32 (&scores)[N], const Reaches<N>& reaches, const Columns* columns, u32 first_column,
                                         u32 k) {
        f32 least[2][2] = {{ceiling[0], ceiling[0]}, {ceiling[1], ceiling[1]}};
#pragma unroll
        for (u32 pair = 0; pair < N / 2; pair++) {
            const u32 group = pair / 2, which = pair % 2;
            const f32 reach = reaches.at(group, which);
            least[0][which] = fminf(least[0][which], scores[4 * group + which] + 2 * slack[0] * reach);
            least[1][which] = fminf(least[1][which], scores[4 * group + 2 + which] + 2 * slack[1] * reach);
        }
// The signs of ceiling − score, with the first centroid's highest.
        u32 beyond[2][N / 64];
#pragma unroll
        for (u32 i = 0; i < 2; i++) {
            ceiling[i] = fminf(least[i][0], least[i][1]);
            ceiling[i] = fminf(ceiling[i], __shfl_xor_sync(~0u, ceiling[i], 1));
            ceiling[i] = fminf(ceiling[i], __shfl_xor_sync(~0u, ceiling[i], 2));
            if (ceiling[i] < floor[i]) count[i] = 0, floor[i] = INFINITY;
        }
#pragma unroll
        for (u32 bit = 0; bit < 32; bit++) {
#pragma unroll
            for (u32 both = 0; both < N / 32; both++) {
                const u32 i = both % 2, word = both / 2;
                const u32 sign = __float_as_uint(ceiling[i] - scores[64 * word + bit / 2 * 4 + 2 * i + bit % 2]);
                beyond[i][word] = __funnelshift_l(sign, bit ? beyond[i][word] : 0, 1);
            }
        }
#pragma unroll
        for (u32 i = 0; i < 2; i++) {
            for (u64 found = ~((u64)beyond[i][0] << 32 | (N > 64 ? beyond[i][N / 64 - 1] : ~0u)); found;) {
                const u32 bit = __clzll(found), column = first_column + bit / 2 * 8 + bit % 2;
                found &= ~(1ull << 63 >> bit);
                if (column >= k) break;
                if (count[i] < SLOTS) lists[(2 * count[i] + i) * STRIDE] = column;
                count[i]++;
                // Its upper bound is no less than the ceiling.
                floor[i] = fminf(floor[i], ceiling[i] - 2.03f * slack[i] * reach_of(columns, column));
}
        }
    }

    template <int STRIDE>
    __device__ __forceinline__ void end(u32 first_row, u32 rows, const Outputs& outputs) const {
        const u32 lane = threadIdx.x % 32;
        u32 before[2], all[2], leaders = 0;
#pragma unroll
        for (u32 i = 0; i < 2; i++) {
            const u32 own = count[i] > SLOTS ? RECORD_WORDS : count[i], pair = own + __shfl_xor_sync(~0u, own, 1);
            const u32 others = __shfl_xor_sync(~0u, pair, 2);
            before[i] = (lane & 1 ? pair - own : 0) + (lane & 2 ? others : 0);
            all[i] = pair + others;
            leaders |= __ballot_sync(~0u, first_row + 8 * i < rows && all[i] > 1 && all[i] <= RECORD_WORDS - 2 && lane % 4 == i);
        }
        // One atomic for the warp's records, since they all go to one address.
        const u32 first_place = __shfl_sync(~0u, lane == 0 && leaders ? atomicAdd(outputs.counts, __popc(leaders)) : 0, 0);
#pragma unroll
        for (u32 i = 0; i < 2; i++) {
            const u32 row = first_row + 8 * i, leader = lane / 4 * 4 + i;
            if (row >= rows) continue;
            if (all[i] == 1 ? count[i] == 1 : lane == leader) outputs.labels[row] = all[i] == 1 ? lists[i * STRIDE] : NONE;
            if (leaders >> leader & 1) {
                u32* const record = outputs.records + (u64)(first_place + __popc(leaders & ((1u << leader) - 1))) * RECORD_WORDS;
                if (lane == leader) *(uint2*)record = {row, all[i]};
#pragma unroll 1
                for (u32 slot = 0; slot < count[i]; slot++) record[2 + before[i] + slot] = lists[(2 * slot + i) * STRIDE];
            } else if (all[i] != 1 && lane == leader) {
                outputs.overflows[atomicAdd(outputs.counts + 1, 1)] = row;
            }
        }
    }
};

// The least and the greatest reach, by a whole warp.
FUNCTION float2 range_of_reaches(const Columns* columns, u32 k) {
    float2 range = {INFINITY, 0};
    for (u32 column = threadIdx.x % 32; column < k; column += 32) {
        range = {fminf(range.x, reach_of(columns, column)), fmaxf(range.y, reach_of(columns, column))};
    }
    for (u32 distance = 1; distance < 32; distance *= 2) {
        range = {fminf(range.x, __shfl_xor_sync(~0u, range.x, distance)), fmaxf(range.y, __shfl_xor_sync(~0u, range.y, distance))};
    }
    return range;
}

#define CANDIDATES_PARAMETERS                                                                                              \
    u32 rows, u32 k, const u8 *row_tiles, const float2 *norms, const u8 *centroid_tiles, const Columns *columns, u32 *labels, \
        u32 *records, u32 *overflows, u32 *counts
