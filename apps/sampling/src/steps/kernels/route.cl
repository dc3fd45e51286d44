// Sorts items into bins by a key, which is every `stride`-th word. The order within a bin is arbitrary.

#ifdef fill_bins_ENTRY
// A group counts in shared memory if there are few bins, since those would all be hit at once.
KERNEL void fill_bins(IN(u32, keys), IN(u32, bounds), OUT(u32, counts), OUT(u32, places), u32 stride, u32 bins, u32 n) {
    BIND(keys);
    BIND(bounds);
    BIND(counts);
    BIND(places);
    SHARED u32 own[GROUP];
    const int is_item = GLOBAL_ID < n;
    const u32 bin = is_item ? run_of(bounds, bins, keys[GLOBAL_ID * stride]) : 0;
    u32 place = 0;
    own[LOCAL_ID] = 0;
    BARRIER();
    if (is_item && bin < GROUP) place = ATOMIC_ADD(own + bin, 1u);
    BARRIER();
    if (own[LOCAL_ID]) own[LOCAL_ID] = ATOMIC_ADD(counts + LOCAL_ID, own[LOCAL_ID]);
    BARRIER();
    if (is_item) places[GLOBAL_ID] = bin < GROUP ? own[bin] + place : ATOMIC_ADD(counts + bin, 1u);
}
#endif

#ifdef join_bins_ENTRY
KERNEL void join_bins(IN(u32, keys), IN(u32, bounds), IN(u32, starts), OUT(u32, places), OUT(u32, order),
                      OUT(u32, locals), u32 stride, u32 bins, u32 n) {
    BIND(keys);
    BIND(bounds);
    BIND(starts);
    BIND(places);
    BIND(order);
    BIND(locals);
    EACH(i);
    const u32 key = keys[(u64)i * stride], bin = run_of(bounds, bins, key), place = starts[bin] + places[i];
    places[i] = place;
    order[place] = i;
    locals[place] = key - bounds[bin];
}
#endif
