// How every kernel sees a batch. `element` is the type that its values are stored in, and `real` the one to compute in.

// As in `kernel.rs`.
typedef struct {
    u32 rows, dims, k, value_type, is_cosine, is_weighted;
} Shape;

#if !IS_HALF
#define WIDEN(value) ((real)(value))
#elif defined(WAKELINE_CUDA)
FUNCTION f32 WIDEN(u16 bits) {
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}
#else
FUNCTION f32 WIDEN(u16 bits) { return vload_half(0, (const half*)&bits); }
#endif

// `factors` scale rows to length 1, for the cosine.
#define POINTS Shape shape, IN(element, values), IN(real, factors)
#define BIND_POINTS \
    BIND(values);   \
    BIND(factors)
#define FACTOR(row) (shape.is_cosine ? factors[row] : (real)1)
#define STORED(row, column) WIDEN(values[(u64)(row) * shape.dims + (column)])
#define VALUE(row, column) (STORED(row, column) * FACTOR(row))
#define WEIGHT(row) (shape.is_weighted ? weights[row] : 1.0)

// No label.
#define NONE 0xffffffffu

// PoCL prints a warning for each loop that it cannot unroll.
#ifdef WAKELINE_CUDA
#define UNROLL _Pragma("unroll")
#define UNROLL_8 _Pragma("unroll 8")
#else
#define UNROLL
#define UNROLL_8
#endif
