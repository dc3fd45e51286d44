// Stand-ins for NVIDIA's libraries. They run no kernels, and print what a test needs to see.
// One of DRIVER, NVRTC, CUBLAS and CUFFT is defined. The last three are the library's major version.

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SUCCEEDS(name) int name(void) { return 0; }

#ifdef DRIVER
// MOCK_CARDS lists compute capabilities, with spaces between them. Returns 0 past its end.
static int capability(int card) {
    char *rest = getenv("MOCK_CARDS");
    int value = 0;
    for (int index = 0; index <= card; index++) value = strtol(rest, &rest, 10);
    return value;
}

int cuDriverGetVersion(int *version) { *version = atoi(getenv("MOCK_DRIVER")); return 0; }
int cuDeviceGetCount(int *count) { for (*count = 0; capability(*count); ++*count) {} return 0; }
int cuDeviceGet(int *card, int index) { *card = index; return 0; }
int cuDeviceGetName(char *name, int size, int card) { snprintf(name, size, "card of %d", capability(card)); return 0; }
int cuDeviceGetUuid_v2(char *uuid, int card) { memset(uuid, card, 16); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int card) { *bytes = 1 << 30; return 0; }

int cuDeviceGetAttribute(int *value, int attribute, int card) {
    enum { COMPUTE_MODE = 20, MAJOR = 75, MINOR = 76 };
    switch (attribute) {
        case COMPUTE_MODE: *value = 0; break;
        case MAJOR: *value = capability(card) / 10; break;
        case MINOR: *value = capability(card) % 10; break;
        default: *value = 1024;
    }
    return 0;
}

// A context is its card's index plus 1.
static __thread size_t current;
int cuDevicePrimaryCtxRetain(size_t *context, int card) { *context = card + 1; return 0; }
int cuCtxGetCurrent(size_t *context) { *context = current; return 0; }
int cuCtxSetCurrent(size_t context) { current = context; return 0; }

// Device memory is a file, which other processes can map. The page before it counts their mappings.
enum { PAGE = 4096 };
struct Block { char *start; size_t bytes, context; int process, file; };
static struct Block blocks[1024];
static _Atomic int block_count;

static _Atomic int *mappings_of(char *start) { return (_Atomic int *)(start - PAGE); }

static char *map(struct Block block, int file) {
    block.start = (char *)mmap(NULL, PAGE + block.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) + PAGE;
    blocks[block_count++] = block;
    return block.start;
}

// An allocation of a million bytes or more fails, with its number of millions as the code.
int cuMemAlloc_v2(char **address, size_t bytes) {
    if (bytes >= 1000000) return bytes / 1000000;
    int file = memfd_create("mock", 0);
    if (ftruncate(file, PAGE + bytes)) abort();
    *address = map((struct Block){NULL, bytes, current, getpid(), file}, file);
    return 0;
}

int cuMemFree_v2(char *address) {
    if (*mappings_of(address) != 0) abort();
    if (memcmp(address, "say when freed", 14) == 0) printf("<freed>\n");
    return 0;
}

typedef union { struct Block block; char bytes[64]; } IpcHandle;

int cuIpcGetMemHandle(IpcHandle *handle, char *address) {
    for (int index = 0; index < block_count; index++) {
        if (blocks[index].start == address) return handle->block = blocks[index], 0;
    }
    return 1;
}

// A card of compute capability 8.6 can map only the smallest blocks.
int cuIpcOpenMemHandle_v2(char **address, IpcHandle handle) {
    if (capability(current - 1) == 86 && handle.block.bytes > PAGE) return 2;
    char path[64];
    sprintf(path, "/proc/%d/fd/%d", handle.block.process, handle.block.file);
    *address = map(handle.block, open(path, O_RDWR));
    ++*mappings_of(*address);
    return 0;
}

int cuIpcCloseMemHandle(char *address) { --*mappings_of(address); return 0; }

// 0 for the host.
static size_t context_of(const char *address) {
    for (int index = 0; index < block_count; index++) {
        if (address >= blocks[index].start && address < blocks[index].start + blocks[index].bytes) return blocks[index].context;
    }
    return 0;
}

// Copies to a card of compute capability 8.9 from another card are lost.
int cuMemcpy(char *to, const char *from, size_t bytes) {
    size_t source = context_of(from), target = context_of(to);
    if (!source || !target || source == target || capability(target - 1) != 89) memcpy(to, from, bytes);
    return 0;
}
int cuMemcpyAsync(char *to, const char *from, size_t bytes) { return cuMemcpy(to, from, bytes); }

// So are its kernels' writes: there the proof of peer access counts a failure in its second argument. A function is 1 if it is that proof.
int cuModuleGetFunction(size_t *function, void *module, const char *name) { *function = !strcmp(name, "prove_peers"); return 0; }
int cuLaunchKernelEx(void *config, size_t function, unsigned ***arguments) {
    if (function && capability(current - 1) == 89) ++**arguments[1];
    return 0;
}

// What an MPI library says if it was built with CUDA, whether or not that works.
int MPIX_Query_cuda_support(void) { return 1; }

int cuMemsetD8Async(char *to, unsigned char value, size_t bytes) { memset(to, value, bytes); return 0; }
int cuMemHostAlloc(void **address, size_t bytes, unsigned flags) { return posix_memalign(address, 256, bytes); }
int cuModuleLoadData(void **module, const char *image) { printf("<%s>\n", image); return 0; }
int cuGetErrorName(int code, const char **text) { *text = "CUDA_ERROR_OF_THE_MOCK"; return 0; }
int cuGetErrorString(int code, const char **text) { *text = "as the test asked"; return 0; }

SUCCEEDS(cuInit)
SUCCEEDS(cuCtxEnablePeerAccess) SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
SUCCEEDS(cuCtxGetStreamPriorityRange)
SUCCEEDS(cuStreamCreateWithPriority) SUCCEEDS(cuStreamDestroy_v2) SUCCEEDS(cuStreamWaitEvent)
SUCCEEDS(cuEventCreate) SUCCEEDS(cuEventRecord) SUCCEEDS(cuEventQuery) SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuModuleUnload) SUCCEEDS(cuFuncGetAttribute) SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuMemcpy2DAsync_v2)
SUCCEEDS(cuMemFreeHost)
#endif

#ifdef NVRTC
#if NVRTC == 13
static const int MINOR = 0, ARCHITECTURES[] = {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};
#else
static const int MINOR = 6, ARCHITECTURES[] = {50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90};
#endif

// A program is the text that says how it was compiled.
enum { PROGRAM_BYTES = 64, OUTPUT_BYTES = 80 };

int nvrtcVersion(int *major, int *minor) { *major = NVRTC; *minor = MINOR; return 0; }
int nvrtcGetNumSupportedArchs(int *count) { *count = sizeof ARCHITECTURES / sizeof(int); return 0; }
int nvrtcGetSupportedArchs(int *list) { memcpy(list, ARCHITECTURES, sizeof ARCHITECTURES); return 0; }
int nvrtcCreateProgram(char **program) { *program = malloc(PROGRAM_BYTES); return 0; }
int nvrtcDestroyProgram(char **program) { free(*program); return 0; }

int nvrtcCompileProgram(char *program, int count, const char **options) {
    snprintf(program, PROGRAM_BYTES, "NVRTC %d %s", NVRTC, options[0]);
    return 0;
}

int nvrtcGetCUBINSize(char *program, size_t *bytes) { *bytes = OUTPUT_BYTES; return 0; }
int nvrtcGetCUBIN(char *program, char *output) { sprintf(output, "cubin of %s", program); return 0; }
int nvrtcGetPTXSize(char *program, size_t *bytes) { *bytes = OUTPUT_BYTES; return 0; }
int nvrtcGetPTX(char *program, char *output) { sprintf(output, "PTX of %s", program); return 0; }
const char *nvrtcGetErrorString(int code) { return "an error of the mock"; }

SUCCEEDS(nvrtcGetProgramLogSize) SUCCEEDS(nvrtcGetProgramLog)
#endif

#ifdef CUBLAS
int cublasGetProperty(int property, int *value) { *value = CUBLAS; return 0; }
int cublasCreate_v2(size_t *handle) { *handle = 1; printf("<cuBLAS %d>\n", CUBLAS); return 0; }

SUCCEEDS(cublasDestroy_v2) SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasSgemm_v2) SUCCEEDS(cublasDgemm_v2) SUCCEEDS(cublasCgemm_v2) SUCCEEDS(cublasZgemm_v2)
SUCCEEDS(cublasSgemmStridedBatched) SUCCEEDS(cublasDgemmStridedBatched) SUCCEEDS(cublasCgemmStridedBatched) SUCCEEDS(cublasZgemmStridedBatched)
#endif

#ifdef CUFFT
int cufftGetProperty(int property, int *value) { *value = CUFFT; return 0; }
int cufftCreate(int *plan) { printf("<cuFFT %d>\n", CUFFT); return 0; }

SUCCEEDS(cufftDestroy) SUCCEEDS(cufftSetAutoAllocation) SUCCEEDS(cufftMakePlanMany64) SUCCEEDS(cufftSetStream)
SUCCEEDS(cufftSetWorkArea) SUCCEEDS(cufftExecC2C) SUCCEEDS(cufftExecZ2Z)
#endif
