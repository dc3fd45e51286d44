
// Collectives in packets, for small arrays. A packet is one 16-byte store of two words of data, each beside a flag, so
// whoever sees the flags has the data, with no fence and no barrier.
//
// In each step a thread takes 8 bytes of every shard. It sends each to its owner, reduces those of its own shard and sends
// out the result. With SHOTS of 1 there are no shards: it sends its 8 bytes of the array to all who need the result.
//
// The flag is the number of the step, so old packets need no clearing until that wraps. Steps alternate between two places,
// so a block may run one step ahead of a peer. A rank that only sends could run further, which the counts of steps prevent.

typedef Pack<8> Data;

FUNCTION void send(uint4* to, const Data& data, u32 flag) {
    asm volatile("st.volatile.global.v4.u32 [%0], {%1, %2, %3, %2};" ::"l"(to), "r"(data.words[0]), "r"(flag), "r"(data.words[1])
                 : "memory");
}

// Spins for this thread's packet from each of `senders`. All their loads are in flight together.
FUNCTION bool receive(const Task& task, u32 me, const uint4 (*from)[PACKET_THREADS], u32 senders, u32 flag, Data (&data)[RANKS]) {
    for (Patience patience = {}; senders;) {
        uint4 packets[RANKS];
        EACH_RANK(rank) if (HAS(senders, rank)) {
            asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(packets[rank].x), "=r"(packets[rank].y), "=r"(packets[rank].z), "=r"(packets[rank].w)
                         : "l"(&from[rank][threadIdx.x])
                         : "memory");
        }
        EACH_RANK(rank) if (HAS(senders, rank) && packets[rank].y == flag && packets[rank].w == flag) {
            data[rank] = {{packets[rank].x, packets[rank].z}};
            senders ^= 1u << rank;
        }
        if (senders && !patience.lasts(task, me, task.windows[me]->steps[blockIdx.y])) return false;
    }
    return true;
}

// Before flags are used again, and before the first. Nobody sends between the two barriers.
__device__ __noinline__ bool clear_packets(const Task& task, u32 me) {
    u64 passed = peek(&task.windows[me]->barriers[blockIdx.y][me]);
    if (!barrier(task, me, passed)) return false;
    uint4* const packets = task.windows[me]->packets[blockIdx.y][0][0][0];
    for (u32 slot = 0; slot < 2 * 2 * RANKS; slot++) packets[slot * PACKET_THREADS + threadIdx.x] = {};
    return barrier(task, me, passed);
}

KERNEL void __launch_bounds__(PACKET_THREADS, BLOCKS_PER_SM) packets(const __grid_constant__ Task task) {
    const u32 me = task.members[blockIdx.x], block = blockIdx.y, thread = threadIdx.x;
    const u64* const steps = task.windows[me]->steps[block];
    const u8* const input = task.inputs[me];
    u8* const output = task.outputs[me];
    const u64 length = task.starts[SHOTS == 1 ? RANKS : 1], tile = PACKET_THREADS * sizeof(Data);

    bool is_good = !peek(&task.windows[me]->has_failed);
    for (u64 first = block * tile, step = peek(steps + me); first < length; first += gridDim.y * tile, step++) {
        const u64 at = first + thread * sizeof(Data), seen = thread < RANKS ? peek(steps + thread) : 0;
        const auto start = [&](u32 owner) { return SHOTS == 1 ? at : task.starts[owner] + at; };
        const auto left = [&](u32 owner) { return SHOTS == 1 ? (i64)(length - at) : left_of(task, owner, at); };
        const auto gives = [&](u32 owner) {
            return left(owner) > 0 && HAS(sources_of(task, owner), me) && (SHOTS == 2 || HAS(task.targets, owner));
        };
        const auto box = [&](u32 rank, u32 shot) { return task.windows[rank]->packets[block][step % 2][shot]; };

        Data terms[RANKS] = {}, whole = {};
        if (SHOTS == 1 && left(me) > 0 && HAS(sources_of(task, me), me)) whole = load<8>(input + at, left(me));
        EACH_RANK(owner) if (gives(owner)) terms[owner] = SHOTS == 1 ? whole : load<8>(input + start(owner), left(owner));

        // A peer that has begun the last step is done with the packets of the one before, whose places these take.
        if (!__syncthreads_and(is_good && reaches(task, me, steps, seen, step))) return;
        if ((step & task.flag_mask) == 0 && !clear_packets(task, me)) return;
        const u32 flag = (step & task.flag_mask) + 1, others = ~(1u << me);
        EACH_RANK(owner) if (owner != me && gives(owner)) send(&box(owner, 0)[me][thread], terms[owner], flag);
        if (thread < RANKS) *(volatile u64*)&task.windows[thread]->steps[block][me] = step + 1;

        if (left(me) > 0 && (SHOTS == 2 || HAS(task.targets, me))) {
            EACH_RANK(rank) if (!HAS(sources_of(task, me), rank)) terms[rank] = {};
            if (!(is_good = receive(task, me, box(me, 0), sources_of(task, me) & others, flag, terms))) continue;
            const Data result = reduce(terms);
            EACH_RANK(rank) if (SHOTS == 2 && HAS(targets_of(task, me) & others, rank)) {
                send(&box(rank, 1)[me][thread], result, flag);
            }
            if (HAS(targets_of(task, me), me)) store(output + start(me), left(me), result);
        }
        if (SHOTS == 1) continue;

        u32 owners = 0;
        EACH_RANK(owner) owners |= (owner != me && left(owner) > 0 && HAS(targets_of(task, owner), me)) << owner;
        if (!(is_good = receive(task, me, box(me, 1), owners, flag, terms))) continue;
        EACH_RANK(owner) if (HAS(owners, owner)) store(output + start(owner), left(owner), terms[owner]);
    }
}
