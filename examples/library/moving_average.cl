// y[i] is the mean of x[i] and the `width` - 1 elements after it. y has `n` elements, and x has `width` - 1 more.
KERNEL void moving_average(IN(f32, x), OUT(f32, y), u32 width, u64 n) {
    BIND(x);
    BIND(y);
    if (GLOBAL_ID >= n) return;
    f32 sum = 0;
    for (u32 ahead = 0; ahead < width; ahead++) sum += x[GLOBAL_ID + ahead];
    y[GLOBAL_ID] = sum / width;
}
