/* The driver brings the library and no header, so its few functions and layouts are given here. */
#include "nvml.h"

#include "base.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

enum status {
    SUCCESS = 0,
    NOT_SUPPORTED = 3,
    NO_PERMISSION = 4,
    NOT_FOUND = 6,
    NO_DRIVER = 9,
    NO_LIBRARY = 12,
    NO_FUNCTION = 13,
    GPU_LOST = 15,
    RESET_REQUIRED = 16,
    BLOCKED = 17,
    WRONG_VERSION = 18,
};

enum {
    SM_CLOCK = 1,
    MEMORY_CLOCK = 2
};
enum {
    CORRECTED = 0,
    UNCORRECTED = 1,
    SINCE_DRIVER_LOAD = 0
};
enum {
    DIE_SENSOR = 0
};

#define VERSIONED(type, version) ((unsigned)sizeof(type) | (version) << 24)

struct memory {
    unsigned long long total, free, used;
};

/* This one does not count the driver's own memory as used. */
struct memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

struct temperature {
    unsigned version;
    int sensor;
    int celsius;
};

/* The array grows from one release to the next; this has room to spare. */
struct metrics {
    unsigned version;
    unsigned count;
    void *earlier;
    void *later;
    struct {
        unsigned id;
        int status;
        double percent;
        const char *names[3];
    } items[1024];
};

#define FUNCTIONS(X)                                                                               \
    X(Init_v2, void)                                                                               \
    X(DeviceGetCount_v2, unsigned *)                                                               \
    X(DeviceGetHandleByUUID, const char *, void **)                                                \
    X(DeviceGetHandleByPciBusId_v2, const char *, void **)                                         \
    X(DeviceGetDeviceHandleFromMigDeviceHandle, void *, void **)                                   \
    X(DeviceGetGpuInstanceId, void *, unsigned *)                                                  \
    X(DeviceGetClockInfo, void *, int, unsigned *)                                                 \
    X(DeviceGetMaxClockInfo, void *, int, unsigned *)                                              \
    X(DeviceGetCurrentClocksEventReasons, void *, unsigned long long *)                            \
    X(DeviceGetCurrentClocksThrottleReasons, void *, unsigned long long *)                         \
    X(DeviceGetTemperatureV, void *, struct temperature *)                                         \
    X(DeviceGetTemperature, void *, int, unsigned *)                                               \
    X(DeviceGetPowerUsage, void *, unsigned *)                                                     \
    X(DeviceGetEnforcedPowerLimit, void *, unsigned *)                                             \
    X(DeviceGetTotalEccErrors, void *, int, int, unsigned long long *)                             \
    X(DeviceGetMemoryInfo_v2, void *, struct memory_v2 *)                                          \
    X(DeviceGetMemoryInfo, void *, struct memory *)                                                \
    X(GpmQueryDeviceSupport, void *, unsigned *)                                                   \
    X(GpmSampleAlloc, void **)                                                                     \
    X(GpmSampleFree, void *)                                                                       \
    X(GpmSampleGet, void *, void *)                                                                \
    X(GpmMigSampleGet, void *, unsigned, void *)                                                   \
    X(GpmMetricsGet, struct metrics *)

static struct {
#define DECLARE(name, ...) int (*(name))(__VA_ARGS__);
    FUNCTIONS(DECLARE)
#undef DECLARE
} nvml;

/* An older driver lacks some of them. */
#define CALL(name, ...) (nvml.name ? nvml.name(__VA_ARGS__) : NO_FUNCTION)

static int load_status = NO_LIBRARY;

static void load(void)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    if (!library)
        return;
#define FIND(name, ...) nvml.name = (int (*)(__VA_ARGS__))dlsym(library, "nvml" #name);
    FUNCTIONS(FIND)
#undef FIND
    load_status = nvml.Init_v2 ? nvml.Init_v2() : NO_FUNCTION;
}

static int start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return load_status;
}

static const char *words_for(int status)
{
    switch (status) {
    case SUCCESS:
        return NULL;
    case NO_LIBRARY:
        return "libnvidia-ml.so.1 is not found";
    case NO_FUNCTION:
    case NOT_SUPPORTED:
        return "the driver does not offer them";
    case NO_DRIVER:
        return "NVIDIA's driver is not loaded";
    case NO_PERMISSION:
    case BLOCKED:
        return "NVML has no permission";
    case WRONG_VERSION:
        return "libnvidia-ml.so.1 is not of the driver's version";
    case NOT_FOUND:
        return "NVML does not know the GPU";
    case GPU_LOST:
        return "the GPU has fallen off the bus";
    case RESET_REQUIRED:
        return "the GPU needs a reset";
    default:
        return "NVML gives an error";
    }
}

bool rw_nvml_is_fault(const char *words)
{
    return words && (strcmp(words, words_for(GPU_LOST)) == 0 ||
                     strcmp(words, words_for(RESET_REQUIRED)) == 0);
}

const char *rw_nvml_count(unsigned *gpus)
{
    int status = start();
    return words_for(status ? status : CALL(DeviceGetCount_v2, gpus));
}

static void open_counters(struct rw_nvml_gpu *gpu)
{
    unsigned support[2] = {1, 0}; /* the version, and the answer */
    if (CALL(GpmQueryDeviceSupport, gpu->whole, support) != SUCCESS || !support[1])
        return;
    for (size_t i = 0; i < RW_COUNT_OF(gpu->counters); i++)
        if (CALL(GpmSampleAlloc, &gpu->counters[i]) != SUCCESS)
            gpu->counters[i] = NULL;
}

const char *rw_nvml_open(struct rw_nvml_gpu *gpu, const char *uuid, const char *pci)
{
    int status = start();
    if (status)
        return words_for(status);
    void *own = NULL, *whole = NULL;
    status = *uuid ? CALL(DeviceGetHandleByUUID, uuid, &own) : NOT_FOUND;
    if (status && *pci)
        status = CALL(DeviceGetHandleByPciBusId_v2, pci, &own);
    if (status)
        return words_for(status);
    bool instance = CALL(DeviceGetDeviceHandleFromMigDeviceHandle, own, &whole) == SUCCESS;
    *gpu = (struct rw_nvml_gpu){.whole = instance ? whole : own, .own = own};
    if (!instance || CALL(DeviceGetGpuInstanceId, own, &gpu->instance) == SUCCESS)
        open_counters(gpu);
    return NULL;
}

void rw_nvml_close(struct rw_nvml_gpu *gpu)
{
    for (size_t i = 0; i < RW_COUNT_OF(gpu->counters); i++)
        if (gpu->counters[i] && nvml.GpmSampleFree)
            nvml.GpmSampleFree(gpu->counters[i]);
    *gpu = (struct rw_nvml_gpu){0};
}

static void set(struct rw_gauges *gauges, enum rw_gauge gauge, uint64_t value)
{
    gauges->offered |= 1U << gauge;
    gauges->values[gauge] = value;
}

/* Returns the status of the first gauge, which tells whether the GPU answers at all. */
static int read_clocks(void *gpu, struct rw_gauges *gauges)
{
    unsigned mhz;
    int status = CALL(DeviceGetClockInfo, gpu, SM_CLOCK, &mhz);
    if (status == SUCCESS)
        set(gauges, RW_GAUGE_SM_MHZ, mhz);
    if (CALL(DeviceGetMaxClockInfo, gpu, SM_CLOCK, &mhz) == SUCCESS)
        set(gauges, RW_GAUGE_MAX_SM_MHZ, mhz);
    if (CALL(DeviceGetClockInfo, gpu, MEMORY_CLOCK, &mhz) == SUCCESS)
        set(gauges, RW_GAUGE_MEMORY_MHZ, mhz);
    unsigned long long reasons;
    if (CALL(DeviceGetCurrentClocksEventReasons, gpu, &reasons) == SUCCESS ||
        CALL(DeviceGetCurrentClocksThrottleReasons, gpu, &reasons) == SUCCESS)
        set(gauges, RW_GAUGE_THROTTLES,
            reasons & (2 * RW_THROTTLE_POWER_BRAKE - RW_THROTTLE_CLOCK_SETTING));
    return status;
}

static void read_health(void *gpu, struct rw_gauges *gauges)
{
    unsigned value;
    struct temperature temperature = {VERSIONED(struct temperature, 1), DIE_SENSOR, 0};
    if (CALL(DeviceGetTemperatureV, gpu, &temperature) == SUCCESS && temperature.celsius >= 0)
        set(gauges, RW_GAUGE_CELSIUS, (uint64_t)temperature.celsius);
    else if (CALL(DeviceGetTemperature, gpu, DIE_SENSOR, &value) == SUCCESS)
        set(gauges, RW_GAUGE_CELSIUS, value);
    if (CALL(DeviceGetPowerUsage, gpu, &value) == SUCCESS)
        set(gauges, RW_GAUGE_MILLIWATTS, value);
    if (CALL(DeviceGetEnforcedPowerLimit, gpu, &value) == SUCCESS)
        set(gauges, RW_GAUGE_LIMIT_MILLIWATTS, value);
    unsigned long long errors;
    if (CALL(DeviceGetTotalEccErrors, gpu, CORRECTED, SINCE_DRIVER_LOAD, &errors) == SUCCESS)
        set(gauges, RW_GAUGE_CORRECTED_ERRORS, errors);
    if (CALL(DeviceGetTotalEccErrors, gpu, UNCORRECTED, SINCE_DRIVER_LOAD, &errors) == SUCCESS)
        set(gauges, RW_GAUGE_UNCORRECTED_ERRORS, errors);
}

static void read_memory(void *gpu, struct rw_gauges *gauges)
{
    struct memory_v2 exact = {.version = VERSIONED(struct memory_v2, 2)};
    struct memory memory;
    if (CALL(DeviceGetMemoryInfo_v2, gpu, &exact) == SUCCESS)
        memory = (struct memory){.total = exact.total, .used = exact.used};
    else if (CALL(DeviceGetMemoryInfo, gpu, &memory) != SUCCESS)
        return;
    set(gauges, RW_GAUGE_USED_BYTES, memory.used);
    set(gauges, RW_GAUGE_TOTAL_BYTES, memory.total);
}

static void read_counters(struct rw_nvml_gpu *gpu, struct rw_gauges *gauges)
{
    static const struct {
        unsigned id;
        enum rw_gauge gauge;
    } wanted[] = {{2, RW_GAUGE_SM_USE}, {3, RW_GAUGE_OCCUPANCY}, {10, RW_GAUGE_MEMORY_BANDWIDTH}};
    void *earlier = gpu->counters[0], *later = gpu->counters[1];
    if (!earlier || !later)
        return;
    bool comparable = gpu->counted;
    gpu->counted = (gpu->own == gpu->whole
                        ? CALL(GpmSampleGet, gpu->whole, later)
                        : CALL(GpmMigSampleGet, gpu->whole, gpu->instance, later)) == SUCCESS;
    gpu->counters[0] = later;
    gpu->counters[1] = earlier;

    struct metrics metrics = {
        .version = 1, .count = RW_COUNT_OF(wanted), .earlier = earlier, .later = later};
    for (size_t i = 0; i < RW_COUNT_OF(wanted); i++)
        metrics.items[i].id = wanted[i].id;
    if (!comparable || !gpu->counted || CALL(GpmMetricsGet, &metrics) != SUCCESS)
        return;
    for (size_t i = 0; i < RW_COUNT_OF(wanted); i++) {
        double percent = metrics.items[i].percent;
        if (metrics.items[i].status == SUCCESS && percent >= 0 && percent <= 100)
            set(gauges, wanted[i].gauge, ((uint64_t)(200 * percent) + 1) / 2);
    }
}

const char *rw_nvml_read(struct rw_nvml_gpu *gpu, struct rw_gauges *gauges)
{
    *gauges = (struct rw_gauges){0};
    int status = read_clocks(gpu->whole, gauges);
    if (status == GPU_LOST || status == RESET_REQUIRED)
        return words_for(status);
    read_health(gpu->whole, gauges);
    read_memory(gpu->own, gauges);
    read_counters(gpu, gauges);
    return gauges->offered ? NULL : words_for(status);
}
