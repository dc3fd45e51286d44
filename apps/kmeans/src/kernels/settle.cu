
// What follows `candidates`. A record is a row, a number of candidates, and those. A team of threads takes each.

#define WIDTH (DIMS % 4 == 0 ? 4 : 1)
// One thread adds a row's squares in the order of `exact.rs`, and so gets the same bits.
#define TEAM (IS_SERIAL ? 1 : DIMS > 256 ? 32 : 8)
#define EACH_RECORD(record)                                                                                             \
    for (const u32 *record = records + GLOBAL_ID / TEAM * RECORD_WORDS, *end = records + (u64)counts[0] * RECORD_WORDS; \
         record < end; record += gridDim.x * (256 / TEAM) * RECORD_WORDS)

template <typename T>
struct __align__(sizeof(T) * WIDTH < 16 ? sizeof(T) * WIDTH : 16) Few {
    T at[WIDTH];
};

FUNCTION real sum_of_team(real own) {
    const u32 team = (u32)((1ull << TEAM) - 1) << threadIdx.x % 32 / TEAM * TEAM;
#pragma unroll
    for (u32 distance = 1; distance < TEAM; distance *= 2) own += __shfl_xor_sync(team, own, distance);
    return own;
}

// Chooses among the candidates by their sums of squared differences, two at a time, with ties to the lowest index.
KERNEL void __launch_bounds__(256) settle(POINTS, IN(real, centroids), const u32* __restrict__ records, const u32* counts,
                                          u32* labels) {
    BIND_POINTS;
    BIND(centroids);
    EACH_RECORD(record) {
        const u32 row = record[0], count = record[1];
        const real factor = FACTOR(row);
        real least = INFINITY;
        u32 label = record[2];
        for (u32 next = 0; next < count; next += 2) {
            const u32 pair[2] = {record[2 + next], record[2 + min(next + 1, count - 1)]};
            real sums[2] = {};
#pragma unroll 4
            for (u32 column = threadIdx.x % TEAM * WIDTH; column < DIMS; column += TEAM * WIDTH) {
                const Few<element> own = *(const Few<element>*)(values + (u64)row * DIMS + column);
#pragma unroll
                for (u32 j = 0; j < 2; j++) {
                    const Few<real> theirs = *(const Few<real>*)(centroids + (u64)pair[j] * DIMS + column);
#pragma unroll
                    for (u32 i = 0; i < WIDTH; i++) {
                        const real difference = WIDEN(own.at[i]) * factor - theirs.at[i];
                        sums[j] = fma(difference, difference, sums[j]);
                    }
                }
            }
#pragma unroll
            for (u32 j = 0; j < 2; j++) {
                const real distance = sum_of_team(sums[j]);
                if (distance < least || (distance == least && pair[j] < label)) least = distance, label = pair[j];
            }
        }
        if (threadIdx.x % TEAM == 0) labels[row] = label;
    }
}

// For rows of which only the 16-bit copy is here: gives a row its previous label if that is sure to win. The copy is off by the
// row's loss, so the difference of its squared distances to two centroids is off by at most 2 × loss × the distance between
// those. That is far less than the bound on a score when they are close together, as rivals are.
KERNEL void __launch_bounds__(256) confirm(const u16* __restrict__ row_tiles, const float2* norms, const real* __restrict__ centre,
                                           f64 scale, const real* __restrict__ centroids, const u32* previous,
                                           const u32* __restrict__ records, const u32* counts, u32* labels) {
    const u32 blocks = (DIMS + 63) / 64;
    EACH_RECORD(record) {
        const u32 row = record[0], count = record[1], holder = previous[row];
        bool wins = false;
        for (u32 next = 0; next < count; next++) wins |= record[2 + next] == holder;
        for (u32 next = 0; next < count && wins; next++) {
            const u32 rival = record[2 + next];
            if (rival == holder) continue;
            real to_holder = 0, to_rival = 0, between = 0;
#pragma unroll 4
            for (u32 column = threadIdx.x % TEAM * WIDTH; column < DIMS; column += TEAM * WIDTH) {
                const u64 line = ((u64)(row / 128) * blocks + column / 64) * 128 + row % 128;
                const Few<u16> copy = *(const Few<u16>*)(row_tiles + 64 * line + (column % 64 ^ row % 8 * 8));
                const Few<real> middle = *(const Few<real>*)(centre + column);
                const Few<real> first = *(const Few<real>*)(centroids + (u64)holder * DIMS + column);
                const Few<real> second = *(const Few<real>*)(centroids + (u64)rival * DIMS + column);
#pragma unroll
                for (u32 i = 0; i < WIDTH; i++) {
                    f32 value;
                    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(copy.at[i]));
                    const real one = value - (first.at[i] - middle.at[i]) * (real)scale;
                    const real other = value - (second.at[i] - middle.at[i]) * (real)scale;
                    to_holder += one * one;
                    to_rival += other * other;
                    between += (one - other) * (one - other);
                }
            }
            to_holder = sum_of_team(to_holder), to_rival = sum_of_team(to_rival), between = sum_of_team(between);
            // The other terms cover the rounding here and in `settle`, so that both would decide alike.
            const float2 norm = norms[row];
            const real margin = 2.02f * norm.y * sqrt(between) + 0x1p-21f * (norm.x + norm.y) * (sqrt(to_holder) + sqrt(to_rival)) +
                                (DIMS / TEAM + 16) * 0x1p-23f * (to_holder + to_rival);
            wins = to_rival - to_holder > margin;
        }
        if (wins && threadIdx.x % TEAM == 0) labels[row] = holder;
    }
}

// Adds the counts of a batch to the rows that were rechecked and crowded so far, and clears them.
KERNEL void tally(u32* counts, f64* totals, u32 adds) {
    if (adds) totals[0] += counts[0] + counts[1], totals[1] += counts[1];
    counts[0] = counts[1] = 0;
}

KERNEL void flag_changes(u32 rows, const u32* labels, const u32* previous, u8* flags) {
    if (GLOBAL_ID < rows) flags[GLOBAL_ID] = labels[GLOBAL_ID] != previous[GLOBAL_ID];
}

// Stores the labels of scattered rows, and gives those that they had.
KERNEL void exchange_labels(u32 rows, const u32* places, const u32* labels, u32* kept, u32* previous) {
    if (GLOBAL_ID >= rows) return;
    previous[GLOBAL_ID] = kept[places[GLOBAL_ID]];
    kept[places[GLOBAL_ID]] = labels[GLOBAL_ID];
}
