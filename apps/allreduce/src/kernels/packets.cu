
// Collectives in packets, for small arrays. A packet is one 16-byte store of two words of data, each beside a flag, so
// whoever sees the flags has the data, with no fence and no barrier.
//
// Each thread deals with one peer and 16 bytes in a step, which keeps the chain of instructions short. It sends the peer its
// term of the peer's shard, and gets the peer's term of its own. The block reduces those through shared memory. Then the
// thread sends the peer that result, and gets the peer's. With SHOTS of 1 there are no shards and no second half: the terms
// are those of the whole array.
//
// The flag is the number of the step, so old packets need no clearing until that wraps. Steps alternate between two places,
// so a block may run one step ahead of a peer. A rank that only sends could run further, which the counts of steps prevent.

FUNCTION void send(Packets& to, u32 lane, const Pack& data, u32 flag) {
#pragma unroll
    for (u32 half = 0; half < 2; half++) {
        asm volatile("st.volatile.global.v4.u32 [%0], {%1, %2, %3, %2};"
                     :
                     : "l"(&to[half][lane]), "r"(data.words[2 * half]), "r"(flag), "r"(data.words[2 * half + 1])
                     : "memory");
    }
}

FUNCTION bool receive(const Task& task, u32 me, u32 peer, const Packets& from, u32 lane, u32 flag, Pack& data) {
    Patience patience = {};
    do {
        u32 flags[4];
#pragma unroll
        for (u32 half = 0; half < 2; half++) {
            asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(data.words[2 * half]), "=r"(flags[2 * half]), "=r"(data.words[2 * half + 1]),
                           "=r"(flags[2 * half + 1])
                         : "l"(&from[half][lane])
                         : "memory");
        }
        if (flags[0] == flag && flags[1] == flag && flags[2] == flag && flags[3] == flag) return true;
    } while (patience.lasts(task, me, task.windows[me]->steps[blockIdx.y], peer));
    return false;
}

// Before flags are used again, and before the first. Nobody sends between the two barriers.
__device__ __noinline__ bool clear_packets(const Task& task, u32 me, bool is_good) {
    u64 passed = peek(&task.windows[me]->barriers[blockIdx.y][me]);
    if (!__syncthreads_and(is_good) || !barrier(task, me, passed)) return false;
    auto& packets = task.windows[me]->packets[blockIdx.y];
    for (u32 index = threadIdx.x; index < sizeof(packets) / sizeof(uint4); index += blockDim.x) {
        ((uint4*)packets)[index] = {};
    }
    return barrier(task, me, passed);
}

KERNEL void __launch_bounds__(THREADS, BLOCKS_PER_SM) packets(const __grid_constant__ Task task) {
    __shared__ Pack shared[2][RANKS][LANES];
    const u32 me = task.members[blockIdx.x], block = blockIdx.y, peer = threadIdx.x / LANES, lane = threadIdx.x % LANES;
    Window &own = *task.windows[me], &theirs = *task.windows[peer];
    u64 step = peek(&own.steps[block][me]);
    bool is_good = !peek(&own.has_failed);

    const u64 length = task.starts[SHOTS == 1 ? RANKS : 1], tile = LANES * sizeof(Pack);
    const u64 my_start = SHOTS == 1 ? 0 : task.starts[me], my_end = SHOTS == 1 ? length : task.starts[me + 1];
    const u64 start = SHOTS == 1 ? 0 : task.starts[peer], end = SHOTS == 1 ? length : task.starts[peer + 1];
    const bool gives = HAS(sources_of(task, peer), me) && (SHOTS == 2 || HAS(task.targets, peer));
    const bool takes = HAS(sources_of(task, me), peer) && (SHOTS == 2 || HAS(task.targets, me));
    const bool answers = (SHOTS == 2 || peer == me) && HAS(targets_of(task, me), peer);
    const bool keeps = (SHOTS == 2 || peer == me) && HAS(targets_of(task, peer), me);

    for (u64 first = block * tile; first < length; first += gridDim.y * tile, step++) {
        const u64 at = first + lane * sizeof(Pack), seen = peek(&own.steps[block][peer]);
        const i64 left = end - start - at, my_left = my_end - my_start - at;
        Pack data = {};
        if (gives && left > 0) data = load(task.inputs[me] + start + at, left);

        const u32 parity = step % 2, flag = ((u32)step & task.flag_mask) + 1;
        if (flag == 1 && !clear_packets(task, me, is_good)) return;
        if (peer != me) {
            // A peer that has counted the last step is done with the packets of the one before, whose places these take.
            is_good = is_good && (seen >= step || reaches(task, me, own.steps[block], peer, step));
            if (is_good && gives && left > 0) send(theirs.packets[block][parity][0][me], lane, data, flag);
            data = {};
            if (is_good && takes && my_left > 0) {
                is_good = receive(task, me, peer, own.packets[block][parity][0][peer], lane, flag, data);
            }
        }
        shared[parity][peer][lane] = data;
        if (!__syncthreads_and(is_good)) return;

        if (answers && my_left > 0) {
            Pack terms[RANKS];
            EACH_RANK(rank) terms[rank] = shared[parity][rank][lane];
            data = reduce(terms);
            if (peer != me) send(theirs.packets[block][parity][1][me], lane, data, flag);
        }
        if (lane == 0) *(volatile u64*)&theirs.steps[block][me] = step + 1;
        if (keeps && left > 0) {
            if (peer != me) is_good = receive(task, me, peer, own.packets[block][parity][1][peer], lane, flag, data);
            if (is_good) store(task.outputs[me] + start + at, left, data);
        }
    }
}
