// Portable C in CUDA C++. docs/c-kernels.md describes it.
#define WAKELINE_CUDA 1

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define KERNEL extern "C" __global__
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__

#define IN(type, name) const type* __restrict__ name##_base
#define OUT(type, name) type* __restrict__ name##_base
#define BIND(name) auto* const name = name##_base
#define DYNAMIC_SHARED
#define BIND_SHARED(type, name)                           \
    extern __shared__ __align__(16) u8 dynamic_shared[]; \
    type* const name = (type*)dynamic_shared

#define AXIS(vector, axis) ((axis) == 0 ? vector.x : (axis) == 1 ? vector.y : vector.z)
#define LOCAL_ID_ON(axis) AXIS(threadIdx, axis)
#define GROUP_ID_ON(axis) AXIS(blockIdx, axis)
#define GROUP_SIZE_ON(axis) AXIS(blockDim, axis)
#define GROUP_COUNT_ON(axis) AXIS(gridDim, axis)
#define LOCAL_ID LOCAL_ID_ON(0)
#define GROUP_ID GROUP_ID_ON(0)
#define GROUP_SIZE GROUP_SIZE_ON(0)
#define GROUP_COUNT GROUP_COUNT_ON(0)
#define GLOBAL_ID ((u64)GROUP_ID * GROUP_SIZE + LOCAL_ID)

#define BARRIER() __syncthreads()
#define ATOMIC_ADD(pointer, value) atomicAdd(pointer, value)
#define ATOMIC_MIN(pointer, value) atomicMin(pointer, value)
#define ATOMIC_MAX(pointer, value) atomicMax(pointer, value)
#define ATOMIC_CAS(pointer, expected, value) atomicCAS(pointer, expected, value)
#define LOAD_ONCE(pointer) __ldcs(pointer)
#define POPCOUNT(value) __popc(value)
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
