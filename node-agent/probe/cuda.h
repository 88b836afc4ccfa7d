/* The CUDA driver, cuBLAS and NCCL, loaded at their first use. The few functions that the probes
 * call are given here, so that they build with no toolkit. Each returns 0 for success. */
#ifndef RW_PROBE_CUDA_H
#define RW_PROBE_CUDA_H

#include "work.h"

typedef unsigned long long rw_gpu_address;

struct rw_nccl_id {
    char bytes[128];
};

#define RW_DRIVER_FUNCTIONS(X)                                                                     \
    X(cuInit, unsigned)                                                                            \
    X(cuGetErrorName, int, const char **)                                                          \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGet, int *, int)                                                                     \
    X(cuDeviceGetName, char *, int, int)                                                           \
    X(cuDeviceGetPCIBusId, char *, int, int)                                                       \
    X(cuDevicePrimaryCtxRetain, void **, int)                                                      \
    X(cuCtxSetCurrent, void *)                                                                     \
    X(cuCtxSynchronize, void)                                                                      \
    X(cuMemGetInfo_v2, size_t *, size_t *)                                                         \
    X(cuMemAlloc_v2, rw_gpu_address *, size_t)                                                     \
    X(cuMemsetD32_v2, rw_gpu_address, unsigned, size_t)                                            \
    X(cuMemcpyDtoH_v2, void *, rw_gpu_address, size_t)

#define RW_CUBLAS_FUNCTIONS(X)                                                                     \
    X(cublasCreate_v2, void **)                                                                    \
    X(cublasGemmEx, void *, int, int, int, int, int, const void *, const void *, int, int,         \
      const void *, int, int, const void *, void *, int, int, int, int)

#define RW_NCCL_FUNCTIONS(X)                                                                       \
    X(ncclGetUniqueId, struct rw_nccl_id *)                                                        \
    X(ncclCommInitRank, void **, int, struct rw_nccl_id, int)                                      \
    X(ncclCommDestroy, void *)                                                                     \
    X(ncclCommAbort, void *)                                                                       \
    X(ncclGroupStart, void)                                                                        \
    X(ncclGroupEnd, void)                                                                          \
    X(ncclAllReduce, const void *, void *, size_t, int, int, void *, void *)

extern struct rw_cuda {
#define RW_DECLARE(name, ...) int (*(name))(__VA_ARGS__);
    RW_DRIVER_FUNCTIONS(RW_DECLARE)
    RW_CUBLAS_FUNCTIONS(RW_DECLARE)
    RW_NCCL_FUNCTIONS(RW_DECLARE)
#undef RW_DECLARE
    const char *(*ncclGetErrorString)(int);
} rw_cuda;

/* Each GPU has two buffers of this size, for as long as the worker lives. */
#define RW_GPU_BUFFER_BYTES (64 << 20)

struct rw_device {
    int handle;
    char model[128];
    char pci[32];
    void *context;
    void *cublas;
    rw_gpu_address in;
    rw_gpu_address out;
    bool shared; /* another process holds much of its memory */
};

/* Those that this process sees. With none, the work's result says why. */
size_t rw_cuda_devices(struct rw_work *work, struct rw_device **devices);

bool rw_cuda_load_cublas(void);
bool rw_cuda_load_nccl(void);

/* These return false after putting the reason in the work's result. */
bool rw_cuda_ok(struct rw_work *work, const struct rw_device *device, int status);
/* Makes it the current one, with its buffers. */
bool rw_cuda_enter(struct rw_work *work, struct rw_device *device);
/* Whether each 32 bits of the first `bytes`, a whole number of MiB, of the current GPU's `out` are
 * `word`. */
bool rw_cuda_check(struct rw_work *work, const struct rw_device *device, size_t bytes,
                   uint32_t word, const char *what);

static inline void *rw_gpu_pointer(rw_gpu_address address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

#endif
