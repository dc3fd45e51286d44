// Each group combines one run of `len` partial results.
KERNEL void total(IN(f64, partials), OUT(f64, totals), u32 len, u32 is_max) {
    BIND(partials);
    BIND(totals);
    SHARED f64 shared[SLOTS];
    f64 value = merge_share(partials + (u64)GROUP_ID * len, is_max, len);
    merge_group(shared, is_max, &value, 1);
    if (LOCAL_ID == 0) totals[GROUP_ID] = value;
}
