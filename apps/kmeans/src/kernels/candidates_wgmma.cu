
// The products on Hopper. A block stays on its multiprocessor and takes 128 rows at a time through all the centroids, 256 at a time
// and 64 columns at a time. One thread streams the tiles into a ring of four stages, and two warpgroups multiply 64 rows each.
//
// The blocks of a cluster take different rows through the same centroids, and each fetches its share of those for all.

#define STAGES 4
#define ROW_BYTES (128 * 128)
#define CENTROID_BYTES (256 * 128)
#define STAGE_BYTES (ROW_BYTES + CENTROID_BYTES)

#define FOUR(at) "+f"(scores[at]), "+f"(scores[at + 1]), "+f"(scores[at + 2]), "+f"(scores[at + 3])
#define SIXTEEN(at) FOUR(at), FOUR(at + 4), FOUR(at + 8), FOUR(at + 12)
#define ALL_SCORES SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48), SIXTEEN(64), SIXTEEN(80), SIXTEEN(96), SIXTEEN(112)

// Rows of 128 bytes under the 128-byte swizzle, with 1,024 bytes from one eight of them to the next.
FUNCTION u64 describe(u32 address) { return ((address >> 4 & 0x3fff) | 1u << 16) | 64ull << 32 | 1ull << 62; }

FUNCTION void multiply(f32 (&scores)[128], u64 rows, u64 centroids) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
        "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "
        "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
        "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "
        "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "
        "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
        "}, %128, %129, 1, 1, 1, 0, 0;"
        : ALL_SCORES
        : "l"(rows), "l"(centroids));
}

FUNCTION void await_phase(u32 barrier, u32 parity) {
    u32 has_passed;
    do {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(has_passed)
                     : "r"(barrier), "r"(parity)
                     : "memory");
    } while (!has_passed);
}

// Tells each block of the cluster that this warp is done with a stage.
FUNCTION void release(u32 barrier) {
    const u32 lane = threadIdx.x % 32;
    if (lane >= CLUSTER) return;
    asm volatile("{ .reg .u32 remote; mapa.shared::cluster.u32 remote, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [remote]; }"
                 :
                 : "r"(barrier), "r"(lane)
                 : "memory");
}

FUNCTION void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

KERNEL void __launch_bounds__(384, 1) candidates(CANDIDATES_PARAMETERS) {
    extern __shared__ u8 dynamic[];
    __shared__ u32 lists[2 * SLOTS * 256];
    __shared__ u64 barriers[2 * STAGES];
    const u32 ring = ((u32)__cvta_generic_to_shared(dynamic) + 1023) & ~1023u;
    const u32 filled = (u32)__cvta_generic_to_shared(barriers), emptied = filled + 8 * STAGES;
    const u32 tiles = (rows + 127) / 128, column_tiles = (k + 255) / 256, member = blockIdx.x % CLUSTER;
    if (threadIdx.x < STAGES) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(filled + 8 * threadIdx.x));
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(emptied + 8 * threadIdx.x), "n"(8 * CLUSTER));
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    sync_cluster();

    // A block with no tile left repeats the last for the sake of its cluster, and writes nothing.
    u32 step = 0;
    if (threadIdx.x >= 256) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        for (u32 tile = blockIdx.x; tile - member < tiles && threadIdx.x == 256; tile += gridDim.x) {
            for (u32 block = 0; block < column_tiles * BLOCKS; block++, step++) {
                const u32 stage = step % STAGES, to = ring + stage * STAGE_BYTES, barrier = filled + 8 * stage;
                const u32 share = CENTROID_BYTES / CLUSTER;
                await_phase(emptied + 8 * stage, ~(step / STAGES) & 1);
                asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "n"(STAGE_BYTES) : "memory");
                asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                             :
                             : "r"(to), "l"(row_tiles + ((u64)min(tile, tiles - 1) * BLOCKS + block % BLOCKS) * ROW_BYTES),
                               "n"(ROW_BYTES), "r"(barrier)
                             : "memory");
                asm volatile(
                    "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], %4;"
                    :
                    : "r"(to + ROW_BYTES + member * share), "l"(centroid_tiles + (u64)block * CENTROID_BYTES + member * share),
                      "r"(share), "r"(barrier), "h"((u16)((1 << CLUSTER) - 1))
                    : "memory");
            }
        }
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        const u32 lane = threadIdx.x % 32, own_row = threadIdx.x / 32 * 16 + lane / 4;
        // The shuffle tells the compiler that it is the same throughout the warp.
        const u32 half = __shfl_sync(~0u, threadIdx.x / 128, 0);
        const float2 range = range_of_reaches(columns, k);
        // Short products take turns, so that one warpgroup multiplies while the other searches.
        if (TAKES_TURNS && half == 1) asm volatile("bar.arrive 1, 256;");
        for (u32 tile = blockIdx.x; tile - member < tiles; tile += gridDim.x) {
            Search search;
            search.begin(norms, min(tile, tiles - 1) * 128 + own_row, range, lists + threadIdx.x);
            const float2* const next_norms = norms + min(tile + gridDim.x, tiles - 1) * 128 + own_row + lane % 2 * 8;
            asm volatile("prefetch.global.L1 [%0];" ::"l"(next_norms));
            for (u32 column_tile = 0; column_tile < column_tiles; column_tile++) {
                const u32 first_column = 256 * column_tile + lane % 4 * 2;
                const Columns* const own_columns = columns + 8 * column_tile;
                const Reaches<128> reaches(own_columns);
                f32 scores[128];
                search.prime(scores, own_columns, reaches);
                // Naming the scores keeps their priming out of the turn.
                if (TAKES_TURNS) asm volatile("bar.sync %128, 256;" : ALL_SCORES : "r"(1 + half));
#pragma unroll 2
                for (u32 block = 0; block < BLOCKS; block++, step++) {
                    const u32 from = ring + step % STAGES * STAGE_BYTES;
                    const u64 of_rows = describe(from + half * ROW_BYTES / 2), of_centroids = describe(from + ROW_BYTES);
                    await_phase(filled + 8 * (step % STAGES), step / STAGES & 1);
                    asm volatile("wgmma.fence.sync.aligned;" : ALL_SCORES::"memory");
#pragma unroll
                    for (u32 piece = 0; piece < 8; piece += 2) multiply(scores, of_rows + piece, of_centroids + piece);
                    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
                    if (block > 0) release(emptied + 8 * ((step - 1) % STAGES));
                }
                if (TAKES_TURNS) asm volatile("bar.arrive %0, 256;" ::"r"(2 - half));
                asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL_SCORES::"memory");
                release(emptied + 8 * ((step - 1) % STAGES));
                search.take<256>(scores, reaches, columns, first_column, k);
            }
            search.end<256>(tile * 128 + own_row, rows, {labels, records, overflows, counts});
        }
        if (TAKES_TURNS && half == 0) asm volatile("bar.sync 1, 256;");
    }
    // No block may end while another can still signal it.
    __syncwarp();
    sync_cluster();
}
