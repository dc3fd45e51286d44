// `Random` of random.rs, whose whole state is the key.

#ifdef WAKELINE_CUDA
#define HIGH_PRODUCT(left, right) __umul64hi(left, right)
#else
#define HIGH_PRODUCT(left, right) mul_hi(left, right)
#endif

FUNCTION u64 fold(u64 left, u64 right) { return left * right ^ HIGH_PRODUCT(left, right); }

FUNCTION u64 random_bits(u64 key, u64 position) {
    return fold(fold((position + 1) * 0x9e3779b97f4a7c15UL ^ key, 0xd6e8feb86659fd93UL), 0xca5a826395121157UL);
}

FUNCTION u64 random_below(u64 key, u64 position, u64 bound) { return HIGH_PRODUCT(random_bits(key, position), bound); }
