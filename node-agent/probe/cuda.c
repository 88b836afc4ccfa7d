#include "cuda.h"

#include "kernel_files.h"
#include "nvml.h"

#include <ctype.h>
#include <dlfcn.h>
#include <glob.h>
#include <string.h>

enum status {
    OUT_OF_MEMORY = 2,
    STUB_LIBRARY = 34,
    UNAVAILABLE = 46,
    NO_DEVICE = 100,
    ECC_UNCORRECTABLE = 214,
};

/* More than the driver and one context take. */
#define OWN_BYTES (2ULL << 30)

#define CHECKED_WORDS (1 << 18)

struct rw_cuda rw_cuda;

#define FIND(name, ...)                                                                            \
    rw_cuda.name = library ? (int (*)(__VA_ARGS__))dlsym(library, #name) : NULL;                   \
    missing += !rw_cuda.name;

static bool load_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    int missing = 0;
    RW_DRIVER_FUNCTIONS(FIND)
    return !missing;
}

bool rw_cuda_load_cublas(void)
{
    static const char *const names[] = {"libcublas.so.13", "libcublas.so.12", "libcublas.so.11"};
    void *library = NULL;
    for (size_t i = 0; i < RW_COUNT_OF(names) && !library; i++)
        library = dlopen(names[i], RTLD_NOW);
    int missing = 0;
    RW_CUBLAS_FUNCTIONS(FIND)
    return !missing;
}

bool rw_cuda_load_nccl(void)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    int missing = 0;
    RW_NCCL_FUNCTIONS(FIND)
    rw_cuda.ncclGetErrorString =
        library ? (const char *(*)(int))dlsym(library, "ncclGetErrorString") : NULL;
    return !missing && rw_cuda.ncclGetErrorString;
}

bool rw_cuda_ok(struct rw_work *work, const struct rw_device *device, int status)
{
    const char *name = NULL;
    if (status == 0)
        return true;
    rw_cuda.cuGetErrorName(status, &name);
    if (device && (status == OUT_OF_MEMORY || status == UNAVAILABLE))
        return rw_work_ends(work, RW_OUTCOME_DONE, "the GPU at %s is in use", device->pci);
    return rw_work_ends(work, status == ECC_UNCORRECTABLE ? RW_OUTCOME_BROKEN : RW_OUTCOME_FAILED,
                        "%s%s gives %s (%d)", device ? "the GPU at " : "CUDA",
                        device ? device->pci : "", name ? name : "an error", status);
}

static bool bus_has_gpu(void)
{
    glob_t found = {0};
    bool has = false;
    if (glob("/sys/bus/pci/devices/*", 0, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc && !has; i++)
            has = strcmp(rw_first_line(found.gl_pathv[i], "vendor").text, "0x10de") == 0 &&
                  strncmp(rw_first_line(found.gl_pathv[i], "class").text, "0x03", 4) == 0;
    globfree(&found);
    return has;
}

/* CUDA says the same of a host with no GPU, one whose GPUs are not ours, and one whose driver has
 * failed. */
static void explain_absence(struct rw_work *work, bool loaded)
{
    unsigned count;
    work->result.outcome = RW_OUTCOME_ABSENT;
    if (!bus_has_gpu())
        return;
    const char *why = loaded ? rw_nvml_count(&count) : NULL;
    if (why)
        rw_work_ends(work, RW_OUTCOME_FAILED, "it has GPUs, but %s", why);
    else
        rw_work_ends(work, RW_OUTCOME_ABSENT, "%s",
                     loaded ? "the launcher gave the probe none of its GPUs"
                            : "libcuda.so.1 is not found");
}

static bool describe(struct rw_work *work, struct rw_device *device, int ordinal)
{
    int status = rw_cuda.cuDeviceGet(&device->handle, ordinal);
    if (!status)
        status = rw_cuda.cuDeviceGetName(device->model, sizeof(device->model) - 1, device->handle);
    if (!status)
        status = rw_cuda.cuDeviceGetPCIBusId(device->pci, sizeof(device->pci) - 1, device->handle);
    for (char *at = device->pci; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return rw_cuda_ok(work, NULL, status);
}

size_t rw_cuda_devices(struct rw_work *work, struct rw_device **devices)
{
    static struct rw_device all[RW_MAX_PROBED_GPUS];
    *devices = all;
    bool loaded = load_driver();
    int count = 0, status = loaded ? rw_cuda.cuInit(0) : NO_DEVICE;
    if (!status)
        status = rw_cuda.cuDeviceGetCount(&count);
    if (status == NO_DEVICE || status == STUB_LIBRARY || (!status && count == 0))
        explain_absence(work, loaded);
    else
        rw_cuda_ok(work, NULL, status);
    count = (int)rw_min(count, RW_MAX_PROBED_GPUS);
    for (int i = 0; i < count; i++)
        if (!describe(work, &all[i], i))
            return 0;
    return (size_t)count;
}

bool rw_cuda_enter(struct rw_work *work, struct rw_device *device)
{
    size_t free_bytes = 0, all_bytes = 0;
    int status =
        device->context ? 0 : rw_cuda.cuDevicePrimaryCtxRetain(&device->context, device->handle);
    if (!status)
        status = rw_cuda.cuCtxSetCurrent(device->context);
    if (!status && !device->in) {
        status = rw_cuda.cuMemGetInfo_v2(&free_bytes, &all_bytes);
        device->shared = all_bytes - free_bytes > OWN_BYTES;
        if (!status)
            status = rw_cuda.cuMemAlloc_v2(&device->in, 2 * (size_t)RW_GPU_BUFFER_BYTES);
        device->out = device->in + RW_GPU_BUFFER_BYTES;
    }
    work->result.disturbed |= device->shared;
    return rw_cuda_ok(work, device, status);
}

bool rw_cuda_check(struct rw_work *work, const struct rw_device *device, size_t bytes,
                   uint32_t word, const char *what)
{
    static uint32_t words[CHECKED_WORDS];
    bool copied = true, wrong = false;
    for (size_t at = 0; copied && !wrong && at < bytes; at += sizeof(words)) {
        copied = rw_cuda_ok(work, device,
                            rw_cuda.cuMemcpyDtoH_v2(words, device->out + at, sizeof(words)));
        wrong = copied &&
                (words[0] != word || memcmp(words, words + 1, sizeof(words) - sizeof(word)) != 0);
    }
    if (wrong)
        rw_work_ends(work, RW_OUTCOME_BROKEN, "%s gave a wrong result on the GPU at %s", what,
                     device->pci);
    return copied && !wrong;
}
