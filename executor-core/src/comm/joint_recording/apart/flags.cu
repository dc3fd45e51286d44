// Raises this rank's flag in its peers' windows, and waits for theirs. `flags.rs` has the same structs, and says what the words mean.

struct Header {
    u64 base;
    u64 failure;
    u64 flags[MAX_RANKS];
    u64 reports[MAX_RANKS];
};

struct Signal {
    Header* headers[MAX_RANKS];
    u32 awaited[MAX_RANKS];
    u64 raised;
    u64* alarm;
    u64* progress;
    u64 patience_ns;
    u32 number;
    u16 part;
    u8 rank, ranks;
};

FUNCTION u64 peek(const u64& word) { return *(const volatile u64*)&word; }

FUNCTION void poke(u64& word, u64 value) { *(volatile u64*)&word = value; }

FUNCTION u64 now() {
    u64 nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

// The kernels after this one go on, and overwrite what a slow peer has yet to read. So every rank of the node must know first.
FUNCTION void give_up(const Signal& signal, u64 failure) {
    for (u32 rank = 0; rank < signal.ranks; rank++) {
        if (signal.headers[rank]) poke(signal.headers[rank]->failure, failure);
    }
}

// One block, with a thread for each rank.
KERNEL void signal_and_wait(const Signal signal) {
    const u32 peer = threadIdx.x;
    Header& own = *signal.headers[signal.rank];
    const u64 base = peek(own.base) + (signal.number == 1 && signal.part != AFTER_GROUPS ? STRIDE : 0);
    const bool has_failed = peek(own.failure) != 0;
    __syncthreads();
    if (peer == 0) poke(own.base, base);
    if (peer == 0 && signal.part == BEFORE_GROUPS) poke(*signal.progress, base + signal.number);
    if (peer == 0 && signal.part == AFTER_GROUPS) poke(*signal.progress, 0);

    // The host raises the alarm before it aborts a group.
    if (signal.part == AFTER_GROUPS) {
        if (const u64 failure = peer == signal.rank ? peek(*signal.alarm) : peek(own.reports[peer])) {
            give_up(signal, failure);
            __threadfence_system();
            poke(*signal.alarm, failure);
        }
    }

    // The fence is cumulative, so it also covers what the kernels before this one wrote to the peer.
    if (signal.raised >> peer & 1 && !has_failed) {
        __threadfence_system();
        poke(signal.headers[peer]->flags[signal.rank], base + signal.number);
    }
    if (signal.awaited[peer] == 0) return;

    // Reading the clock is slow, so it is done only now and then.
    u64 since = 0;
    for (u32 looks = 1; peek(own.flags[peer]) < base + signal.awaited[peer] && !has_failed; looks++) {
        if (looks % 1024 != 0) continue;
        if (peek(own.failure) != 0) break;
        if (since == 0) since = now();
        if (now() - since < signal.patience_ns) continue;
        give_up(signal, 1ull << 63 | (u64)signal.rank << 32 | peer);
    }
    __threadfence_system();
    if (const u64 failure = peek(own.failure)) poke(*signal.alarm, failure);
}
