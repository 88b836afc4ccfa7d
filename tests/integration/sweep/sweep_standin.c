/* The CUDA driver, cuBLAS and NCCL in one library, for a host with two GPUs. It refuses calls that
 * the real ones would, and SWEEP_FAULT plants faults on the second GPU. A buffer is kept as the one
 * word that fills it, which is all that the probe needs. */
#include <cublas_v2.h>
#include <cuda.h>
#include <nccl.h>

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#define GPUS 2
#define GPU_BYTES (1ULL << 36)
#define PART_BYTES (32 << 20)
#define PARTS 4
#define PRODUCT_US 1000
#define REDUCE_US 5000

/* The header leaves out their `void`. */
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);

struct CUctx_st {
    size_t allocated;
    uint32_t parts[PARTS];
    unsigned queued_us;
};

struct ncclComm {
    int ranks;
    CUcontext gpu;
};

static struct CUctx_st gpus[GPUS];
static CUcontext current;
static bool grouped;

static bool is(const char *fault)
{
    const char *planted = getenv("SWEEP_FAULT");
    return planted && strcmp(planted, fault) == 0 && current == &gpus[1];
}

static CUdeviceptr base(void)
{
    return (CUdeviceptr)(current - gpus + 1) * GPU_BYTES;
}

/* NULL unless these are whole parts of the current GPU's memory. */
static uint32_t *parts_at(CUdeviceptr address, size_t bytes)
{
    return current && address >= base() && address + bytes <= base() + current->allocated &&
                   address % PART_BYTES == 0 && bytes % PART_BYTES == 0
               ? &current->parts[(address - base()) / PART_BYTES]
               : NULL;
}

CUresult cuInit(unsigned flags)
{
    return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
    *name = error == CUDA_ERROR_ECC_UNCORRECTABLE ? "CUDA_ERROR_ECC_UNCORRECTABLE" : NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = GPUS;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    (void)device;
    snprintf(name, (size_t)size, "Stand-in GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device)
{
    snprintf(id, (size_t)size, "0000:%02X:00.0", 0xa0 + device);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    *context = &gpus[device];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    while (is("gpu_hangs"))
        pause();
    usleep(current->queued_us);
    current->queued_us = 0;
    return is("gpu_ecc") ? CUDA_ERROR_ECC_UNCORRECTABLE : CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *all_bytes)
{
    *all_bytes = GPU_BYTES;
    *free_bytes = is("gpu_shared") ? GPU_BYTES / 2 : GPU_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    if (current->allocated || bytes > (size_t)PARTS * PART_BYTES || is("gpu_full"))
        return CUDA_ERROR_OUT_OF_MEMORY;
    current->allocated = bytes;
    *address = base();
    return CUDA_SUCCESS;
}

CUresult cuMemsetD32(CUdeviceptr address, unsigned word, size_t count)
{
    uint32_t *parts = parts_at(address, 4 * count);
    for (size_t i = 0; parts && i < 4 * count / PART_BYTES; i++)
        parts[i] = word;
    return parts ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes)
{
    const uint32_t *part = parts_at(from - from % PART_BYTES, PART_BYTES);
    if (!part || from % PART_BYTES + bytes > PART_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    wmemset(to, (wchar_t)*part, bytes / 4);
    ((uint32_t *)to)[bytes / 4 - 1] ^= from % PART_BYTES && is("gpu_wrong");
    return CUDA_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    *handle = (cublasHandle_t)current;
    return CUBLAS_STATUS_SUCCESS;
}

/* Of the first of a word's two half-precision numbers, which is a power of two. */
static int exponent_of(uint32_t word)
{
    return (int)(word >> 10 & 31) - 15;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op,
                            int m, int n, int k, const void *alpha, const void *a,
                            cudaDataType a_type, int lda, const void *b, cudaDataType b_type,
                            int ldb, const void *beta, void *c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t algorithm)
{
    const uint32_t *left = parts_at((uintptr_t)a, 2 * (size_t)m * (size_t)k);
    const uint32_t *right = parts_at((uintptr_t)b, 2 * (size_t)k * (size_t)n);
    uint32_t *product = parts_at((uintptr_t)c, 2 * (size_t)m * (size_t)n);
    if (handle != (cublasHandle_t)current || !left || !right || !product || a_op != CUBLAS_OP_T ||
        b_op != CUBLAS_OP_N || lda < k || ldb < k || ldc < m || a_type != CUDA_R_16F ||
        b_type != CUDA_R_16F || c_type != CUDA_R_16F || compute != CUBLAS_COMPUTE_32F ||
        algorithm != CUBLAS_GEMM_DEFAULT || *(const float *)alpha != 1 || *(const float *)beta != 0)
        return CUBLAS_STATUS_INVALID_VALUE;
    int exponent = exponent_of(*left) + exponent_of(*right) + __builtin_ctz((unsigned)k);
    *product = (uint32_t)(exponent + 15) * 0x04000400;
    current->queued_us += PRODUCT_US * (is("gpu_slow") || is("gpu_shared") ? 4 : 1);
    return CUBLAS_STATUS_SUCCESS;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclSystemError ? "unhandled system error" : "invalid usage";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    memset(id, 'i', sizeof(*id));
    return ncclSuccess;
}

ncclResult_t ncclGroupStart(void)
{
    grouped = true;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    grouped = false;
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *communicator, int ranks, ncclUniqueId id, int rank)
{
    if (!grouped || rank % GPUS != current - gpus || rank >= ranks || id.internal[0] != 'i' ||
        id.internal[NCCL_UNIQUE_ID_BYTES - 1] != 'i')
        return ncclInvalidUsage;
    if (ranks > GPUS && is("nccl_network_fails"))
        return ncclSystemError;
    *communicator = malloc(sizeof(**communicator));
    **communicator = (struct ncclComm){ranks, current};
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator)
{
    free(communicator);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator)
{
    return ncclCommDestroy(communicator);
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream)
{
    const uint32_t *in = parts_at((uintptr_t)from, 4 * count);
    uint32_t *out = parts_at((uintptr_t)to, 4 * count);
    if (!grouped || !in || !out || type != ncclFloat32 || op != ncclSum || stream ||
        communicator->gpu != current)
        return ncclInvalidUsage;
    for (size_t i = 0; i < 4 * count / PART_BYTES; i++) {
        float value;
        memcpy(&value, &in[i], sizeof(value));
        value *= (float)communicator->ranks;
        memcpy(&out[i], &value, sizeof(value));
    }
    current->queued_us += REDUCE_US * (communicator->ranks == GPUS && is("nvlink_slow") ? 8 : 1);
    return ncclSuccess;
}
