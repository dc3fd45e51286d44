// A stable counting sort of the changes to a batch's labels, so that each cluster's sum is taken in one order on every run. A row
// whose label has changed makes an entry that adds it to its new cluster, and one with REMOVES set for its old cluster if it had one.
//
// A group of 256 takes one chunk of the rows. `cursors` has a count for each chunk and label, and then the place for its next entry.

#define REMOVES 0x80000000u
#define CHANGES IN(u32, labels), IN(u32, previous), u32 has_previous, u32 rows, u32 chunk_rows, u32 k, OUT(u32, cursors)
#define BIND_CHANGES   \
    BIND(labels);      \
    BIND(previous);    \
    BIND(cursors);     \
    GLOBAL u32* const own = cursors + (u64)GROUP_ID * k
#define HAS_CHANGED(row) ((row) < rows && !(has_previous && labels[row] == previous[row]))

KERNEL void count_changes(CHANGES) {
    BIND_CHANGES;
    for (u32 label = LOCAL_ID; label < k; label += 256) own[label] = 0;
    BARRIER();
    for (u32 row = GROUP_ID * chunk_rows + LOCAL_ID; row < (GROUP_ID + 1) * chunk_rows; row += 256) {
        if (!HAS_CHANGED(row)) continue;
        ATOMIC_ADD(own + labels[row], 1u);
        if (has_previous) ATOMIC_ADD(own + previous[row], 1u);
    }
}

// Turns the counts into places within each label's entries. A group has 16 labels, and 16 work-items share the chunks of each.
KERNEL void scan_chunks(OUT(u32, cursors), u32 chunks, u32 k, OUT(u32, starts)) {
    BIND(cursors);
    BIND(starts);
    SHARED u32 sums[16][16];
    const u32 across = LOCAL_ID % 16, part = LOCAL_ID / 16, label = GROUP_ID * 16 + across, each = (chunks + 15) / 16;
    const u32 end = label < k ? min((part + 1) * each, chunks) : 0;
    u32 sum = 0;
    for (u32 chunk = part * each; chunk < end; chunk++) sum += cursors[(u64)chunk * k + label];
    sums[part][across] = sum;
    BARRIER();
    u32 place = 0;
    for (u32 earlier = 0; earlier < part; earlier++) place += sums[earlier][across];
    if (part == 15 && label < k) starts[label] = place + sum;
    for (u32 chunk = part * each; chunk < end; chunk++) {
        const u32 count = cursors[(u64)chunk * k + label];
        cursors[(u64)chunk * k + label] = place;
        place += count;
    }
}

// Turns each label's count into the start of its entries, and puts the total after them. It is one group.
KERNEL void scan_labels(OUT(u32, starts), u32 k) {
    BIND(starts);
    SHARED u32 sums[256];
    const u32 each = (k + 255) / 256, end = min((LOCAL_ID + 1) * each, k);
    u32 sum = 0;
    for (u32 label = LOCAL_ID * each; label < end; label++) sum += starts[label];
    sums[LOCAL_ID] = sum;
    BARRIER();
    u32 place = 0;
    for (u32 earlier = 0; earlier < LOCAL_ID; earlier++) place += sums[earlier];
    for (u32 label = LOCAL_ID * each; label < end; label++) {
        const u32 count = starts[label];
        starts[label] = place;
        place += count;
    }
    if (LOCAL_ID == 255) starts[k] = place;
}

// Takes 256 rows at a time. Their entries gather in shared memory in any order, as keys of label, work-item and kind, and each
// counts the lower keys of its label. An entry is written as its row and its label.
KERNEL void place_changes(CHANGES, IN(u32, starts), OUT(u32, entries)) {
    BIND_CHANGES;
    BIND(starts);
    BIND(entries);
    SHARED u32 keys[512], count;
    for (u32 turn = 0; turn < chunk_rows / 256; turn++) {
        const u32 first = GROUP_ID * chunk_rows + 256 * turn, row = first + LOCAL_ID;
        if (LOCAL_ID == 0) count = 0;
        BARRIER();
        if (HAS_CHANGED(row)) {
            const u32 at = ATOMIC_ADD(&count, 1 + has_previous);
            keys[at] = labels[row] << 9 | LOCAL_ID << 1;
            if (has_previous) keys[at + 1] = previous[row] << 9 | LOCAL_ID << 1 | 1;
        }
        BARRIER();
        const u32 all = count;
        for (u32 at = LOCAL_ID; at < all; at += 256) {
            const u32 key = keys[at], label = key >> 9, lowest = label << 9;
            u32 place = starts[label] + own[label];
            for (u32 other = 0; other < all; other++) place += keys[other] - lowest < key - lowest;
            entries[2 * place] = (first + (key >> 1 & 255)) | (key & 1 ? REMOVES : 0);
            entries[2 * place + 1] = label;
        }
        BARRIER();
        for (u32 at = LOCAL_ID; at < all; at += 256) ATOMIC_ADD(own + (keys[at] >> 9), 1u);
    }
}
