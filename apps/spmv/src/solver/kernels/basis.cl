// Products with the basis of GMRES, whose vectors lie one after another. A group takes STEPS × GROUP elements of each.
// The first run of `partials` is for a squared norm, and the others for the projections.

// The dot products of w with the vectors so far. Each group has AT_ONCE of them, and those that share a piece of w are
// neighbours, so that it comes from the cache.
KERNEL void project(IN(State, state), IN(real, basis), IN(real, w), OUT(f64, partials), u64 len, u32 tiles) {
    BIND(state);
    BIND(basis);
    BIND(w);
    BIND(partials);
    SHARED f64 shared[AT_ONCE * SLOTS];
    const u32 bunches = GROUP_COUNT / tiles, tile = GROUP_ID / bunches, first = GROUP_ID % bunches * AT_ONCE;
    const u32 count = state->status == RUNNING ? state->terms + 1 : 0;
#ifdef WAKELINE_CUDA
    if (first >= count) return;
#endif
    f64 sums[AT_ONCE] = {0};
#pragma unroll
    for (u32 step = 0; step < STEPS; step++) {
        const u64 at = ((u64)tile * STEPS + step) * GROUP + LOCAL_ID;
        real own[AT_ONCE];
#pragma unroll
        for (u32 k = 0; k < AT_ONCE; k++) own[k] = at < len && first + k < count ? LOAD_ONCE(basis + (first + k) * len + at) : 0;
        const real other = at < len ? w[at] : 0;
#pragma unroll
        for (u32 k = 0; k < AT_ONCE; k++) sums[k] += term(own[k], other);
    }
    merge_group(shared, 0, sums, AT_ONCE);
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; k++) {
        if (LOCAL_ID == 0 && first + k < count) partials[(u64)(1 + first + k) * tiles + tile] = sums[k];
    }
}

// One of the expansions in basis.rs.
KERNEL void expand(IN(State, state), IN(f64, factors), OUT(real, basis), OUT(real, w), OUT(f64, partials), u64 len,
                   u32 expansion) {
    BIND(state);
    BIND(factors);
    BIND(basis);
    BIND(w);
    BIND(partials);
    SHARED f64 shared[SLOTS];
    const u64 first = (u64)GROUP_ID * STEPS * GROUP + LOCAL_ID, end = state->status == RUNNING ? len : 0;
    const u32 count = end == 0 ? 0 : state->terms + (expansion == SUBTRACT);
    const real scale = expansion == APPEND ? state->beta : expansion == COMBINE ? -1 : 1;
    real own[STEPS];
#pragma unroll
    for (u32 step = 0; step < STEPS; step++) own[step] = first + step * GROUP < end && expansion != COMBINE ? w[first + step * GROUP] : 0;
    for (u32 j = 0; j < count; j++) {
        const real factor = factors[j];
#pragma unroll
        for (u32 step = 0; step < STEPS; step++) own[step] -= factor * (first + step * GROUP < end ? basis[j * len + first + step * GROUP] : 0);
    }
    f64 sum = 0;
#pragma unroll
    for (u32 step = 0; step < STEPS; step++) {
        const u64 at = first + step * GROUP;
        if (at < end) w[at] = scale * own[step];
        if (at < end && expansion == APPEND) basis[count * len + at] = scale * own[step];
        sum += term(own[step], own[step]);
    }
    merge_group(shared, 0, &sum, 1);
    if (LOCAL_ID == 0) partials[GROUP_ID] = sum;
}
