
// What the kernels over peer memory share. Block (x, y) does slice y of the work of the launch's x-th rank, and talks only
// to block y of the other ranks, through their windows. It neither knows nor cares whether they are in this launch.
//
// `stored_t` is the type in memory. A collective that only moves data has one source for each byte, so it runs as the sum of
// that and zeros.

// As in `task.rs`. Ranks are given by their position on the node.
struct Task {
    // Where the first byte of the whole array would be. If anything is staged, a rank uses only its own.
    const u8* inputs[MAX_RANKS];
    u8* outputs[MAX_RANKS];
    struct Window* windows[MAX_RANKS];
    // Of each shard, and then the end of the last.
    u64 starts[MAX_RANKS + 1];
    u64* alarm;
    u64 patience_ns;
    // How much of each shard is staged at a time, or 0 if the ranks can address each other's buffers.
    u64 stage_bytes;
    // Sets of ranks. The empty set stands for a shard's owner.
    u32 sources, targets;
    u32 flag_mask;
    // Whether some ranks are in other launches.
    u32 is_apart;
    u32 job_ranks[MAX_RANKS];
    // The ranks in this launch.
    u8 members[MAX_RANKS];
};

// What one rank sends another in one shot of one step of a block.
typedef uint4 Packets[2][LANES];

// The start of a rank's window. The staging of `direct.cu` follows it. The counts have an entry for each rank, which only
// that rank writes. They live on the device so that a graph can be replayed, and are too long to wrap.
struct Window {
    u64 barriers[MAX_BLOCKS][MAX_RANKS];
    u64 steps[PACKET_BLOCKS][MAX_RANKS];
    // Set for good when a block gives up, since its counts are then out of step.
    u64 has_failed, padding[15];
    // By block, parity of the step, shot and sender.
    Packets packets[PACKET_BLOCKS][2][2][RANKS];
};

#define EACH_RANK(rank) _Pragma("unroll") for (u32 rank = 0; rank < RANKS; rank++)
#define HAS(set, rank) ((set) >> (rank) & 1)

FUNCTION u32 sources_of(const Task& task, u32 owner) {
    return REDUCES ? (1u << RANKS) - 1 : task.sources ? task.sources : 1u << owner;
}

FUNCTION u32 targets_of(const Task& task, u32 owner) { return task.targets ? task.targets : 1u << owner; }

// The bytes of a shard from `offset` on. It is negative past the end.
FUNCTION i64 left_of(const Task& task, u32 owner, u64 offset) {
    return (i64)(task.starts[owner + 1] - task.starts[owner] - offset);
}

FUNCTION u64 peek(const u64* word) { return *(const volatile u64*)word; }

// What one thread loads or stores at once.
union __align__(16) Pack {
    u32 words[16 / 4];
    stored_t lanes[16 / sizeof(stored_t)];
};

// For a pack that is not aligned, or of which only `left` bytes exist.
__device__ __noinline__ Pack load_ragged(const u8* from, i64 left) {
    Pack pack = {};
    const bool has_words = (u64)from % 4 == 0;
#pragma unroll
    for (int at = 0; at < 16; at += 4) {
        if (has_words && at + 4 <= left) pack.words[at / 4] = *(const u32*)(from + at);
        else for (int byte = 0; byte < 4 && at + byte < left; byte++) pack.words[at / 4] |= (u32)from[at + byte] << 8 * byte;
    }
    return pack;
}

__device__ __noinline__ void store_ragged(u8* to, i64 left, Pack pack) {
    const bool has_words = (u64)to % 4 == 0;
#pragma unroll
    for (int at = 0; at < 16; at += 4) {
        if (has_words && at + 4 <= left) *(u32*)(to + at) = pack.words[at / 4];
        else for (int byte = 0; byte < 4 && at + byte < left; byte++) to[at + byte] = (u8)(pack.words[at / 4] >> 8 * byte);
    }
}

FUNCTION Pack load(const u8* from, i64 left) {
    __builtin_assume(__isGlobal(from));
    if (left >= 16 && (u64)from % 16 == 0) return *(const Pack*)from;
    return load_ragged(from, left);
}

FUNCTION void store(u8* to, i64 left, const Pack& pack) {
    __builtin_assume(__isGlobal(to));
    if (left >= 16 && (u64)to % 16 == 0) *(Pack*)to = pack;
    else store_ragged(to, left, pack);
}

#if STORED_KIND == KIND_F16
#define WIDEN from_f16
#define NARROW to_f16
#elif STORED_KIND == KIND_BF16
#define WIDEN from_bf16
#define NARROW to_bf16
#else
#define WIDEN (total_t)
#define NARROW (stored_t)
#endif

// In order of rank, with one rounding at the end.
FUNCTION Pack reduce(const Pack (&terms)[RANKS]) {
    Pack result;
#pragma unroll
    for (u32 lane = 0; lane < 16 / sizeof(stored_t); lane++) {
        total_t total = WIDEN(terms[0].lanes[lane]);
        EACH_RANK(rank) if (rank > 0) total = combine(total, WIDEN(terms[rank].lanes[lane]), OP);
        result.lanes[lane] = NARROW(OP == OP_AVERAGE ? divide(total, RANKS) : total);
    }
    return result;
}

// The time at which a thread began to wait, given that or 0 for now. If it has waited too long, this raises the alarm and returns
// 0. It names the `slowest` rank that it is given, unless the counts show one further behind.
__device__ __noinline__ u64 mind_deadline(const Task& task, u32 me, const u64* counts, u32 slowest, u64 since) {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    if (peek(&task.windows[me]->has_failed)) return 0;
    if (since == 0) return now;
    if (now - since < task.patience_ns) return since;
#pragma unroll 1
    for (u32 rank = 0; rank < RANKS; rank++) {
        if (rank != me && peek(counts + rank) < peek(counts + slowest)) slowest = rank;
    }
    *(volatile u64*)task.alarm = 1ull << 63 | (u64)task.job_ranks[me] << 32 | task.job_ranks[slowest];
    __threadfence_system();
    *(volatile u64*)&task.windows[me]->has_failed = 1;
    return 0;
}

// Bounds one thread's spinning. Reading the clock is slow, so it is done only now and then.
struct Patience {
    u32 looks;
    u64 since;

    __device__ __forceinline__ bool lasts(const Task& task, u32 me, const u64* counts, u32 peer) {
        return ++looks % 1024 != 0 || (since = mind_deadline(task, me, counts, peer, since)) != 0;
    }
};

// Waits for one rank's count to reach `least`.
FUNCTION bool reaches(const Task& task, u32 me, const u64* counts, u32 rank, u64 least) {
    for (Patience patience = {}; peek(counts + rank) < least;) {
        if (!patience.lasts(task, me, counts, rank)) return false;
    }
    return true;
}

FUNCTION void fence(const Task& task) {
    if (task.is_apart) asm volatile("fence.acq_rel.sys;" ::: "memory");
    else asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

// Waits for this block on every rank, and orders their accesses before it and after it. `passed` counts the barriers. All
// the block's threads get the same answer, which is false once one has given up.
FUNCTION bool barrier(const Task& task, u32 me, u64& passed) {
    bool is_good = true;
    passed++;
    __syncthreads();
    if (threadIdx.x < RANKS) {
        fence(task);
        *(volatile u64*)&task.windows[threadIdx.x]->barriers[blockIdx.y][me] = passed;
        is_good = reaches(task, me, task.windows[me]->barriers[blockIdx.y], threadIdx.x, passed);
        fence(task);
    }
    return __syncthreads_and(is_good);
}
