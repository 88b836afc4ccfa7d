/* The GPU probe: a matrix product on each GPU in turn, and its state just after that load. */
#include "cuda.h"
#include "nvml.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    AS_IT_IS = 0,
    TRANSPOSED = 1,
    HALF_PRECISION = 2,
    SUMS_IN_SINGLE_PRECISION = 68,
    ANY_ALGORITHM = -1,
    ALLOCATION_FAILED = 3,
};

/* Both factors are full of 1/8, so the product is full of 64. A word holds two such numbers. */
#define SIDE 4096
#define MATRIX_BYTES (2 * (size_t)SIDE * SIDE)
#define FACTOR_WORD 0x30003000
#define PRODUCT_WORD 0x54005400

#define BATCH_PRODUCTS 8
#define LEAST_BATCHES 2

static bool cublas_ok(struct rw_work *work, const struct rw_device *device, int status)
{
    return status == 0 ||
           rw_work_ends(work, status == ALLOCATION_FAILED ? RW_OUTCOME_DONE : RW_OUTCOME_FAILED,
                        "cuBLAS gives error %d on the GPU at %s", status, device->pci);
}

static bool run_batch(struct rw_work *work, const struct rw_device *device)
{
    int status = 0;
    for (int i = 0; i < BATCH_PRODUCTS && !status; i++)
        status =
            rw_cuda.cublasGemmEx(device->cublas, TRANSPOSED, AS_IT_IS, SIDE, SIDE, SIDE,
                                 &(float){1}, rw_gpu_pointer(device->in), HALF_PRECISION, SIDE,
                                 rw_gpu_pointer(device->in + MATRIX_BYTES), HALF_PRECISION, SIDE,
                                 &(float){0}, rw_gpu_pointer(device->out), HALF_PRECISION, SIDE,
                                 SUMS_IN_SINGLE_PRECISION, ANY_ALGORITHM);
    return cublas_ok(work, device, status) && rw_cuda_ok(work, device, rw_cuda.cuCtxSynchronize());
}

/* Returns the best batch's rate, or 0. The first batch loads the kernel. */
static double time_products(struct rw_work *work, struct rw_device *device)
{
    if (!rw_cuda_enter(work, device) ||
        (!device->cublas && !cublas_ok(work, device, rw_cuda.cublasCreate_v2(&device->cublas))) ||
        !rw_cuda_ok(work, device,
                    rw_cuda.cuMemsetD32_v2(device->in, FACTOR_WORD, 2 * MATRIX_BYTES / 4)) ||
        !rw_cuda_ok(work, device, rw_cuda.cuMemsetD32_v2(device->out, 0, MATRIX_BYTES / 4)) ||
        !run_batch(work, device))
        return 0;
    int64_t best_ns = INT64_MAX, until_ns = rw_monotonic_ns() + work->order->window_ns;
    for (int batch = 0; batch < LEAST_BATCHES || rw_monotonic_ns() < until_ns; batch++) {
        int64_t began_ns = rw_monotonic_ns();
        if (!run_batch(work, device))
            return 0;
        best_ns = rw_min(best_ns, rw_max(1, rw_monotonic_ns() - began_ns));
    }
    return BATCH_PRODUCTS * 2.0 * SIDE * SIDE * SIDE / (double)best_ns / 1000;
}

static protobuf_c_boolean take(const struct rw_gauges *gauges, enum rw_gauge gauge, uint32_t *value)
{
    *value = (uint32_t)gauges->values[gauge];
    return (gauges->offered >> gauge & 1) != 0;
}

static void read_state(struct rw_work *work, Rw__ProbeGpu *out)
{
    struct rw_nvml_gpu gpu = {0};
    struct rw_gauges gauges = {0};
    const char *why = rw_nvml_open(&gpu, "", out->pci);
    if (!why)
        why = rw_nvml_read(&gpu, &gauges);
    rw_nvml_close(&gpu);
    if (rw_nvml_is_fault(why))
        rw_work_ends(work, RW_OUTCOME_BROKEN, "at %s, %s", out->pci, why);
    else if (why)
        rw_work_ends(work, RW_OUTCOME_DONE, "the GPUs' state was not read: %s", why);
    out->has_sm_mhz = take(&gauges, RW_GAUGE_SM_MHZ, &out->sm_mhz);
    out->has_max_sm_mhz = take(&gauges, RW_GAUGE_MAX_SM_MHZ, &out->max_sm_mhz);
    out->has_celsius = take(&gauges, RW_GAUGE_CELSIUS, &out->celsius);
    out->has_throttles = take(&gauges, RW_GAUGE_THROTTLES, &out->throttles);
    out->has_uncorrected_errors =
        take(&gauges, RW_GAUGE_UNCORRECTED_ERRORS, &out->uncorrected_errors);
    if (out->uncorrected_errors)
        rw_work_ends(work, RW_OUTCOME_BROKEN,
                     "the GPU at %s has had %" PRIu32
                     " uncorrected memory errors since the driver was loaded",
                     out->pci, out->uncorrected_errors);
    /* A power cap or a set clock is somebody's choice, and shows in the product's time. */
    if (out->throttles & (RW_THROTTLE_HARDWARE | RW_THROTTLE_SOFTWARE_THERMAL |
                          RW_THROTTLE_HARDWARE_THERMAL | RW_THROTTLE_POWER_BRAKE))
        rw_work_ends(work, RW_OUTCOME_BROKEN,
                     "heat or its power supply holds the GPU at %s to %" PRIu32 " of %" PRIu32
                     " MHz, at %" PRIu32 " C",
                     out->pci, out->sm_mhz, out->max_sm_mhz, out->celsius);
}

void rw_measure_gpus(struct rw_work *work)
{
    struct rw_device *devices;
    size_t count = rw_cuda_devices(work, &devices);
    if (count == 0)
        return;
    bool has_cublas = rw_cuda_load_cublas();
    if (!has_cublas)
        rw_work_ends(work, RW_OUTCOME_DONE,
                     "no matrix product was timed, as libcublas.so is not on the loader's path");
    double slowest = INFINITY;
    work->result.gpus = work->gpus;
    for (size_t i = 0; i < count; i++) {
        Rw__ProbeGpu gpu = RW__PROBE_GPU__INIT;
        gpu.pci = devices[i].pci;
        gpu.model = devices[i].model;
        gpu.tflop_per_s = has_cublas ? time_products(work, &devices[i]) : 0;
        read_state(work, &gpu);
        gpu.has_tflop_per_s =
            gpu.tflop_per_s > 0 &&
            rw_cuda_check(work, &devices[i], MATRIX_BYTES, PRODUCT_WORD, "a matrix product");
        /* A small GPU for the display is not what jobs run on. */
        if (gpu.has_tflop_per_s && strcmp(gpu.model, devices[0].model) == 0)
            slowest = fmin(slowest, gpu.tflop_per_s);
        work->gpus[work->result.n_gpus++] = rw_arena_copy(&work->arena, &gpu, sizeof(gpu));
    }
    rw_work_like(work, "%s", devices[0].model);
    if (isfinite(slowest))
        rw_work_figure(work, RW_MEASURE_GPU_PRODUCT, slowest);
}
