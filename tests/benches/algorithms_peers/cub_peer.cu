// CUB's algorithms behind a C interface. With null `scratch`, each returns the bytes of scratch memory that it needs.

#include <cub/cub.cuh>

using u32 = unsigned;
using u64 = unsigned long long;

struct Call {
    void *input, *output, *second_input, *second_output;
    int len;
    void* scratch;
    size_t bytes;
    cudaStream_t stream;
};

struct IsLow {
    __device__ bool operator()(u32 value) const { return value < 0x80000000u; }
};

// Returns 0 after an error.
#define EXPORT(name, ...) \
    extern "C" size_t name(Call c) { return (__VA_ARGS__) == cudaSuccess ? c.bytes + 1 : 0; }

EXPORT(reduce_f32, cub::DeviceReduce::Sum(c.scratch, c.bytes, (float*)c.input, (float*)c.output, c.len, c.stream))
EXPORT(scan_u32, cub::DeviceScan::InclusiveSum(c.scratch, c.bytes, (u32*)c.input, (u32*)c.output, c.len, c.stream))
EXPORT(scan_f32, cub::DeviceScan::InclusiveSum(c.scratch, c.bytes, (float*)c.input, (float*)c.output, c.len, c.stream))
EXPORT(select_u32, cub::DeviceSelect::If(c.scratch, c.bytes, (u32*)c.input, (u32*)c.output, (u32*)c.second_output, c.len, IsLow(), c.stream))
EXPORT(histogram_f32, cub::DeviceHistogram::HistogramEven(c.scratch, c.bytes, (float*)c.input, (u32*)c.output, 257, 0.f, 1.f, c.len, c.stream))

// Both sorts take an even number of passes, so their results end in the inputs.
static cudaError_t sort_keys(Call& c) {
    cub::DoubleBuffer<u32> keys((u32*)c.input, (u32*)c.output);
    return cub::DeviceRadixSort::SortKeys(c.scratch, c.bytes, keys, c.len, 0, 32, c.stream);
}

static cudaError_t sort_pairs(Call& c) {
    cub::DoubleBuffer<u64> keys((u64*)c.input, (u64*)c.output), values((u64*)c.second_input, (u64*)c.second_output);
    return cub::DeviceRadixSort::SortPairs(c.scratch, c.bytes, keys, values, c.len, 0, 64, c.stream);
}

EXPORT(sort_u32, sort_keys(c))
EXPORT(sort_u64_pairs, sort_pairs(c))
