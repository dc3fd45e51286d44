// Checks indices, and narrows them. A bad one becomes the largest u32, and `first_bad` gets the complement of its position.
KERNEL void narrow(IN(u64, wide), OUT(u32, narrowed), OUT(u32, first_bad), u64 limit, u32 n) {
    BIND(wide);
    BIND(narrowed);
    BIND(first_bad);
    EACH(i);
    narrowed[i] = wide[i] < limit ? (u32)wide[i] : ~0u;
    if (wide[i] >= limit) ATOMIC_MAX(first_bad, ~i);
}
