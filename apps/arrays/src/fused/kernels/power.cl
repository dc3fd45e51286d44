// By squaring, modulo 2^64.
FUNCTION u64 power(u64 base, u64 exponent) {
    u64 result = 1;
    for (; exponent; exponent /= 2, base *= base) {
        if (exponent % 2) result *= base;
    }
    return result;
}
