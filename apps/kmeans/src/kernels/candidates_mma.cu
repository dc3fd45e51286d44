
// The products on cards without wgmma. A block takes 128 rows through all the centroids, 128 at a time and 64 columns at a time,
// with two stages in shared memory. Each of its four warps has 32 rows.

#define TILE_BYTES (128 * 128)

// Four 8 × 8 matrices, for each of which eight threads give a row and a 16-byte piece of it.
FUNCTION void load_matrices(u32 (&words)[4], u32 tile, u32 row, u32 piece) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(tile + 128 * row + 16 * (piece ^ row % 8)));
}

FUNCTION void multiply(f32* scores, const u32 (&rows)[4], u32 low, u32 high) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(scores[0]), "+f"(scores[1]), "+f"(scores[2]), "+f"(scores[3])
                 : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(low), "r"(high));
}

KERNEL void __launch_bounds__(128, 2) candidates(CANDIDATES_PARAMETERS) {
    extern __shared__ __align__(128) u8 dynamic[];
    __shared__ u32 lists[2][2 * SLOTS * 128];
    const u32 ring = (u32)__cvta_generic_to_shared(dynamic), lane = threadIdx.x % 32, first_row = threadIdx.x / 32 * 32;
    const u32 column_tiles = (k + 127) / 128, own_row = blockIdx.x * 128 + first_row + lane / 4;
    const auto fetch = [&](u32 step) {
        const u32 column_tile = step / BLOCKS, block = step % BLOCKS, to = ring + step % 2 * 2 * TILE_BYTES;
        const u8* const of_rows = row_tiles + ((u64)blockIdx.x * BLOCKS + block) * TILE_BYTES;
        const u8* const of_centroids = centroid_tiles + (((u64)column_tile / 2 * BLOCKS + block) * 2 + column_tile % 2) * TILE_BYTES;
        for (u32 at = 16 * threadIdx.x; at < TILE_BYTES && column_tile < column_tiles; at += 16 * 128) {
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to + at), "l"(of_rows + at));
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to + TILE_BYTES + at), "l"(of_centroids + at));
        }
    };
    fetch(0);

    const float2 range = range_of_reaches(columns, k);
    Search searches[2];
#pragma unroll
    for (u32 i = 0; i < 2; i++) searches[i].begin(norms, own_row + 16 * i, range, lists[i] + threadIdx.x);
    for (u32 column_tile = 0, step = 0; column_tile < column_tiles; column_tile++) {
        const u32 first_column = 128 * column_tile + lane % 4 * 2;
        const Columns* const own_columns = columns + 4 * column_tile;
        const Reaches<64> reaches(own_columns);
        f32 scores[2][64];
#pragma unroll
        for (u32 i = 0; i < 2; i++) searches[i].prime(scores[i], own_columns, reaches);
        for (u32 block = 0; block < BLOCKS; block++, step++) {
            asm volatile("cp.async.wait_all;" ::: "memory");
            __syncthreads();
            fetch(step + 1);
            const u32 from = ring + step % 2 * 2 * TILE_BYTES;
#pragma unroll
            for (u32 piece = 0; piece < 8; piece += 2) {
                u32 of_rows[2][4], of_centroids[4];
#pragma unroll
                for (u32 i = 0; i < 2; i++) load_matrices(of_rows[i], from, first_row + 16 * i + lane % 16, piece + lane / 16);
#pragma unroll
                for (u32 group = 0; group < 16; group += 2) {
                    load_matrices(of_centroids, from + TILE_BYTES, 8 * (group + lane / 16) + lane % 8, piece + lane / 8 % 2);
#pragma unroll
                    for (u32 i = 0; i < 2; i++) {
                        multiply(scores[i] + 4 * group, of_rows[i], of_centroids[0], of_centroids[1]);
                        multiply(scores[i] + 4 * group + 4, of_rows[i], of_centroids[2], of_centroids[3]);
                    }
                }
            }
        }
#pragma unroll
        for (u32 i = 0; i < 2; i++) searches[i].take<128>(scores[i], reaches, columns, first_column, k);
    }
#pragma unroll
    for (u32 i = 0; i < 2; i++) searches[i].end<128>(own_row + 16 * i, rows, {labels, records, overflows, counts});
}
