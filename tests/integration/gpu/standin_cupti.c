/* A libcupti for hosts with no GPU. It keeps the rules that CUPTI's headers state: one subscriber,
 * a buffer for each thread, and no buffer back until its work has ended, unless by force.
 *
 * The real library, or the one in STANDIN_REAL_CUPTI, walks the buffers, names the callbacks and
 * gives the sizes of the records. */
#include "standin_cupti.h"

#include "base.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KINDS 128
#define CALLBACKS 2048

struct buffer {
    uint8_t *bytes;
    size_t size;
    size_t used;
    int64_t end_ns;
    pthread_t thread;
    bool full;
    struct buffer *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer *buffers; /* newest first, which is also how they go back */
static CUpti_CallbackFunc _Atomic subscribed;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static CUpti_TimestampCallbackFunc _Atomic clock_callback;
static _Atomic bool enabled[KINDS], followed[CALLBACKS];
static size_t record_sizes[KINDS];
static _Atomic size_t lost;
static _Atomic uint32_t correlation = UINT32_MAX - 100; /* so that it wraps */
static _Thread_local int64_t begin_ns, end_ns; /* of the last work in the thread's stream */

extern struct standin_cupti standin_cupti;

static void *real(const char *name)
{
    const char *path = getenv("STANDIN_REAL_CUPTI");
    void *library = dlopen(path ? path : RW_CUPTI_LIBRARY, RTLD_LAZY);
    void *function = library ? dlsym(library, name) : NULL;
    if (!function)
        abort();
    return function;
}

#define FORWARD(name, ...)                                                                         \
    static __typeof__(name) *_Atomic function;                                                     \
    if (!function)                                                                                 \
        function = (__typeof__(name) *)real(#name);                                                \
    return function(__VA_ARGS__)

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t validBufferSizeBytes,
                                       CUpti_Activity **record)
{
    FORWARD(cuptiActivityGetNextRecord, buffer, validBufferSizeBytes, record);
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t cbid, const char **name)
{
    FORWARD(cuptiGetCallbackName, domain, cbid, name);
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **str)
{
    FORWARD(cuptiGetResultString, result, str);
}

CUptiResult cuptiGetVersion(uint32_t *version)
{
    FORWARD(cuptiGetVersion, version);
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc callback,
                           void *userdata)
{
    (void)userdata;
    if (subscribed)
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    subscribed = callback;
    *subscriber = (CUpti_SubscriberHandle)&subscribed;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber)
{
    (void)subscriber;
    for (size_t i = 0; i < CALLBACKS; i++)
        followed[i] = false;
    subscribed = NULL;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle subscriber,
                                CUpti_CallbackDomain domain, CUpti_CallbackId cbid)
{
    (void)subscriber;
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API)
        followed[cbid] = enable;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc funcBufferRequested,
                                           CUpti_BuffersCallbackCompleteFunc funcBufferCompleted)
{
    pthread_mutex_lock(&lock);
    request = funcBufferRequested;
    complete = funcBufferCompleted;
    pthread_mutex_unlock(&lock);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc funcTimestamp)
{
    if (getenv("STANDIN_OWN_CLOCK"))
        return CUPTI_ERROR_NOT_SUPPORTED;
    clock_callback = funcTimestamp;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t *timestamp)
{
    /* As under WSL. */
    *timestamp = clock_callback ? clock_callback() : (uint64_t)rw_clock_ns(CLOCK_MONOTONIC_RAW);
    return CUPTI_SUCCESS;
}

/* How far the real library steps through a buffer in which every word is this kind. */
static size_t measure_record(CUpti_ActivityKind kind)
{
    _Alignas(8) uint32_t words[256];
    for (size_t i = 0; i < RW_COUNT_OF(words); i++)
        words[i] = kind;
    CUpti_Activity *record = NULL;
    for (int i = 0; i < 2; i++)
        if (cuptiActivityGetNextRecord((uint8_t *)words, sizeof(words), &record) != CUPTI_SUCCESS)
            abort();
    return (size_t)((uint8_t *)record - (uint8_t *)words);
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind)
{
    record_sizes[kind] = measure_record(kind);
    standin_cupti.enabled_kinds += !enabled[kind];
    enabled[kind] = true;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind)
{
    standin_cupti.enabled_kinds -= enabled[kind];
    enabled[kind] = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t streamId, size_t *dropped)
{
    (void)context, (void)streamId;
    *dropped = atomic_exchange(&lost, 0);
    return CUPTI_SUCCESS;
}

/* From the reading that lies most closely between two of our own. */
static int64_t clock_offset_ns(void)
{
    int64_t offset_ns = 0, shortest_ns = INT64_MAX;
    for (int i = 0; i < 5; i++) {
        uint64_t stamp;
        int64_t before_ns = rw_monotonic_ns();
        cuptiGetTimestamp(&stamp);
        int64_t took_ns = rw_monotonic_ns() - before_ns;
        offset_ns = took_ns < shortest_ns ? (int64_t)stamp - before_ns : offset_ns;
        shortest_ns = rw_min(shortest_ns, took_ns);
    }
    return offset_ns;
}

/* Puts the times on CUPTI's clock. All records but allocations have them in the same place. */
static void stamp(const struct buffer *buffer, int64_t now_ns)
{
    int64_t offset_ns = clock_offset_ns();
    for (size_t at = 0; at < buffer->used;) {
        CUpti_ActivityMemset *record = (CUpti_ActivityMemset *)(buffer->bytes + at);
        bool timed = record->end && (int64_t)record->end <= now_ns;
        if (record->kind == CUPTI_ACTIVITY_KIND_MEMORY2) {
            ((CUpti_ActivityMemory2 *)record)->timestamp += offset_ns;
        } else {
            record->start = timed ? record->start + offset_ns : 0;
            record->end = timed ? record->end + offset_ns : 0;
        }
        at += record_sizes[record->kind];
    }
}

static void give_back(bool only_full, bool forced)
{
    int64_t now_ns = rw_monotonic_ns();
    for (struct buffer **link = &buffers, *buffer; (buffer = *link);) {
        if (!forced && (buffer->end_ns > now_ns || (only_full && !buffer->full))) {
            link = &buffer->next;
            continue;
        }
        *link = buffer->next;
        stamp(buffer, now_ns);
        complete(NULL, 0, buffer->bytes, buffer->size, buffer->used);
        free(buffer);
    }
}

CUptiResult cuptiActivityFlushAll(uint32_t flag)
{
    standin_cupti.flushes++;
    while (standin_cupti.stuck)
        usleep(1000);
    pthread_mutex_lock(&lock);
    give_back(false, flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    pthread_mutex_unlock(&lock);
    return CUPTI_SUCCESS;
}

static struct buffer *buffer_for(const struct standin_work *work)
{
    size_t size = record_sizes[work->kind], unlimited;
    struct buffer *buffer = buffers;
    while (buffer && (buffer->full || !pthread_equal(buffer->thread, pthread_self())))
        buffer = buffer->next;
    if (buffer && buffer->used + size > buffer->size) {
        buffer->full = true;
        buffer = NULL;
        give_back(true, false);
    }
    if (!buffer) {
        struct buffer fresh = {.thread = pthread_self(), .next = buffers};
        request(&fresh.bytes, &fresh.size, &unlimited);
        standin_cupti.refusals += !fresh.bytes;
        if (!fresh.bytes)
            return NULL;
        buffer = buffers = malloc(sizeof(*buffer));
        if (!buffer || (uintptr_t)fresh.bytes % 8)
            abort();
        *buffer = fresh;
        memset(buffer->bytes, 0, buffer->size);
    }
    return buffer;
}

#define COMMON                                                                                     \
    .kind = work->kind, .start = begin_ns, .end = work->ns ? end_ns : 0, .deviceId = work->device, \
    .streamId = 7, .correlationId = id

static void fill(void *record, const struct standin_work *work, uint32_t id)
{
    bool up = work->direction == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
    if (work->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
        *(CUpti_ActivityKernel4 *)record =
            (CUpti_ActivityKernel4){COMMON,
                                    .name = work->name,
                                    .gridX = work->grid,
                                    .gridY = 2,
                                    .gridZ = 1,
                                    .blockX = work->block,
                                    .blockY = 1,
                                    .blockZ = 1,
                                    .staticSharedMemory = 1024,
                                    .dynamicSharedMemory = work->shared_bytes,
                                    .registersPerThread = work->registers};
    else if (work->kind == CUPTI_ACTIVITY_KIND_MEMCPY)
        *(CUpti_ActivityMemcpy *)record = (CUpti_ActivityMemcpy){
            COMMON, .bytes = work->bytes, .copyKind = work->direction,
            .srcKind = up ? work->memory : CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
            .dstKind = up ? CUPTI_ACTIVITY_MEMORY_KIND_DEVICE : work->memory};
    else if (work->kind == CUPTI_ACTIVITY_KIND_MEMCPY2)
        *(CUpti_ActivityMemcpyPtoP *)record =
            (CUpti_ActivityMemcpyPtoP){COMMON, .bytes = work->bytes};
    else if (work->kind == CUPTI_ACTIVITY_KIND_MEMSET)
        *(CUpti_ActivityMemset *)record = (CUpti_ActivityMemset){COMMON, .bytes = work->bytes};
    else
        *(CUpti_ActivityMemory2 *)record = (CUpti_ActivityMemory2){
            .kind = work->kind,
            .memoryOperationType = work->frees ? CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE
                                               : CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION,
            .memoryKind = work->memory,
            .bytes = work->bytes,
            .timestamp = rw_monotonic_ns(),
            .deviceId = work->device,
            .memoryPoolConfig = {.memoryPoolType = work->pool_bytes
                                                       ? CUPTI_ACTIVITY_MEMORY_POOL_TYPE_LOCAL
                                                       : CUPTI_ACTIVITY_MEMORY_POOL_TYPE_INVALID,
                                 .pool.size = work->pool_bytes}};
}

static void call_back(CUpti_CallbackId function, CUpti_ApiCallbackSite site, uint32_t id)
{
    CUpti_CallbackFunc callback = subscribed;
    if (callback && followed[function])
        callback(NULL, CUPTI_CB_DOMAIN_DRIVER_API, function,
                 &(CUpti_CallbackData){.callbackSite = site, .correlationId = id});
}

static int64_t call(CUpti_CallbackId function, const struct standin_work *work, size_t count)
{
    uint32_t id = ++correlation;
    call_back(function, CUPTI_API_ENTER, id);
    pthread_mutex_lock(&lock);
    for (; count--; work++) {
        struct buffer *buffer = enabled[work->kind] ? buffer_for(work) : NULL;
        begin_ns = rw_max(end_ns + work->gap_ns, rw_monotonic_ns());
        end_ns = rw_max(begin_ns + work->ns, work->until_ns);
        if (buffer) {
            fill(buffer->bytes + buffer->used, work, id);
            buffer->used += record_sizes[work->kind];
            buffer->end_ns = work->ns ? end_ns : buffer->end_ns;
        }
        lost += enabled[work->kind] && !buffer;
    }
    pthread_mutex_unlock(&lock);
    call_back(function, CUPTI_API_EXIT, id);
    return end_ns;
}

static void drop(size_t records)
{
    lost += records;
}

/* CUPTI_CB_DOMAIN_STATE and CUPTI_CBID_STATE_FATAL_ERROR. */
static void fail(void)
{
    subscribed(NULL, (CUpti_CallbackDomain)6, 1, NULL);
}

struct standin_cupti standin_cupti = {.call = call, .drop = drop, .fail = fail};

/* For Python: one kernel of 10 us. Returns how many kinds are enabled, plus 1 for a subscriber. */
int standin_launch(const char *name);
int standin_launch(const char *name)
{
    call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel,
         &(struct standin_work){
             .kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .ns = 10 * RW_US, .name = name},
         1);
    return standin_cupti.enabled_kinds + (subscribed != NULL);
}
