// Portable C in OpenCL C. docs/c-kernels.md describes it.
#define WAKELINE_OPENCL 1

typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef float f32;
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif

#define KERNEL __kernel
#define FUNCTION static inline
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local

// A sub-buffer must be aligned, so a buffer arrives as its allocation and an offset in bytes.
#define IN(type, name) __global const type* name##_base, ulong name##_offset
#define OUT(type, name) __global type* name##_base, ulong name##_offset
#define BIND(name) \
    __typeof__(&*name##_base) const name = (__typeof__(&*name##_base))((__global char*)name##_base + name##_offset)
#define DYNAMIC_SHARED , __local ulong2* dynamic_shared
#define BIND_SHARED(type, name) __local type* const name = (__local type*)dynamic_shared

#define LOCAL_ID_ON(axis) ((u32)get_local_id(axis))
#define GROUP_ID_ON(axis) ((u32)get_group_id(axis))
#define GROUP_SIZE_ON(axis) ((u32)get_local_size(axis))
#define GROUP_COUNT_ON(axis) ((u32)get_num_groups(axis))
#define LOCAL_ID LOCAL_ID_ON(0)
#define GROUP_ID GROUP_ID_ON(0)
#define GROUP_SIZE GROUP_SIZE_ON(0)
#define GROUP_COUNT GROUP_COUNT_ON(0)
#define GLOBAL_ID ((u64)get_global_id(0))

#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define ATOMIC_ADD(pointer, value) atomic_add(pointer, value)
#define ATOMIC_MIN(pointer, value) atomic_min(pointer, value)
#define ATOMIC_MAX(pointer, value) atomic_max(pointer, value)
#define ATOMIC_CAS(pointer, expected, value) atomic_cmpxchg(pointer, expected, value)
#define LOAD_ONCE(pointer) (*(pointer))
#define POPCOUNT(value) popcount((u32)(value))
