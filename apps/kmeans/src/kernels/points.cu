// How the CUDA kernels see a batch. `element` is the type that its values are stored in, and `real` the one to compute in.

// As in `kernel.rs`.
typedef struct {
    u32 rows, dims, k, value_type, is_cosine, is_weighted;
} Shape;

#if !IS_HALF
#define WIDEN(value) ((real)(value))
#else
FUNCTION f32 WIDEN(u16 bits) {
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}
#endif

// `factors` scale rows to length 1, for the cosine.
#define POINTS Shape shape, IN(element, values), IN(real, factors)
#define BIND_POINTS \
    BIND(values);   \
    BIND(factors)
#define FACTOR(row) (shape.is_cosine ? factors[row] : (real)1)

// No label.
#define NONE 0xffffffffu
