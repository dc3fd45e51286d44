
// Collectives for large arrays. Between two barriers, each rank loads its shard from every source, and stores the result to
// every target. So each byte is read once and written once.
//
// Ranks in other launches may be unable to address a rank's buffers. Then it copies the others' shards into its window before
// the first barrier, and their results out after the second, one piece at a time. A block has the same tiles of every shard
// throughout, so it needs to wait only for its namesakes.

// Each thread has about eight loads in flight, however many ranks there are.
#define UNROLL (RANKS < 8 ? 8 / RANKS : 1)
#define TILE (THREADS * sizeof(Pack))
#define EACH_TILE(at, bytes) \
    for (u64 at = blockIdx.y * UNROLL * TILE + threadIdx.x * sizeof(Pack); (i64)at < (bytes); at += gridDim.y * UNROLL * TILE)
#define EACH_COPY(copy) _Pragma("unroll") for (u32 copy = 0; copy < UNROLL; copy++)

FUNCTION u8* stage(const Task& task, u32 rank, u32 owner) { return (u8*)(task.windows[rank] + 1) + owner * task.stage_bytes; }

// Moves one piece of the other ranks' shards into this rank's window, or out of it.
template <bool INWARD>
FUNCTION void shuttle(const Task& task, u32 me, u64 piece, i64 bytes) {
    EACH_TILE(first, bytes) EACH_COPY(copy) {
        const u64 at = first + copy * TILE;
        const auto left = [&](u32 owner) { return left_of(task, owner, piece + at); };
        const auto moves = [&](u32 owner) {
            const u32 party = INWARD ? sources_of(task, owner) : targets_of(task, owner);
            return owner != me && (i64)at < bytes && left(owner) > 0 && HAS(party, me);
        };
        Pack packs[RANKS];
        EACH_RANK(owner) if (moves(owner)) {
            const u8* const own = task.inputs[me] + task.starts[owner] + piece;
            packs[owner] = load((INWARD ? own : stage(task, me, owner)) + at, left(owner));
        }
        EACH_RANK(owner) if (moves(owner)) {
            u8* const own = task.outputs[me] + task.starts[owner] + piece;
            store((INWARD ? stage(task, me, owner) : own) + at, left(owner), packs[owner]);
        }
    }
}

FUNCTION void reduce_shard(const Task& task, u32 me, u64 piece, i64 bytes) {
    const u32 sources = sources_of(task, me), targets = targets_of(task, me);
    const auto is_staged = [&](u32 rank) { return task.stage_bytes && rank != me; };
    const u8* from[RANKS];
    u8* to[RANKS];
    u64 misalignment = 0;
    EACH_RANK(rank) {
        from[rank] = is_staged(rank) ? stage(task, rank, me) : task.inputs[rank] + task.starts[me] + piece;
        to[rank] = is_staged(rank) ? stage(task, rank, me) : task.outputs[rank] + task.starts[me] + piece;
        misalignment |= (u64)from[rank] | (u64)to[rank];
    }
    EACH_TILE(at, bytes) {
        if (misalignment % sizeof(Pack) == 0 && (i64)(at + (UNROLL - 1) * TILE + sizeof(Pack)) <= bytes) {
            Pack terms[UNROLL][RANKS] = {};
            EACH_COPY(copy) EACH_RANK(rank) if (HAS(sources, rank)) {
                const uint4 words = __ldcg((const uint4*)(from[rank] + at + copy * TILE));
                terms[copy][rank] = {{words.x, words.y, words.z, words.w}};
            }
            EACH_COPY(copy) {
                const Pack result = reduce(terms[copy]);
                const uint4 words = {result.words[0], result.words[1], result.words[2], result.words[3]};
                EACH_RANK(rank) if (HAS(targets, rank)) __stcg((uint4*)(to[rank] + at + copy * TILE), words);
            }
            continue;
        }
#pragma unroll 1
        for (u64 next = at; next < at + UNROLL * TILE && (i64)next < bytes; next += TILE) {
            Pack terms[RANKS] = {};
            EACH_RANK(rank) if (HAS(sources, rank)) terms[rank] = load_ragged(from[rank] + next, bytes - next);
            const Pack result = reduce(terms);
            EACH_RANK(rank) if (HAS(targets, rank)) store_ragged(to[rank] + next, bytes - next, result);
        }
    }
}

KERNEL void __launch_bounds__(THREADS, BLOCKS_PER_SM) direct(const __grid_constant__ Task task) {
    const u32 me = task.members[blockIdx.x];
    const u64 longest = task.starts[1], most = task.stage_bytes ? task.stage_bytes : longest;
    u64 passed = peek(&task.windows[me]->barriers[blockIdx.y][me]);
    if (__syncthreads_or(peek(&task.windows[me]->has_failed))) return;

    for (u64 piece = 0; piece < longest; piece += most) {
        const i64 bytes = min(most, longest - piece);
        if (task.stage_bytes) shuttle<true>(task, me, piece, bytes);
        if (!barrier(task, me, passed)) return;
        reduce_shard(task, me, piece, min(bytes, left_of(task, me, piece)));
        if (!barrier(task, me, passed)) return;
        if (task.stage_bytes) shuttle<false>(task, me, piece, bytes);
    }
}
