/* The compute and memory probes. Each gives the figure of the host's slowest socket. */
#include "processor.h"

#include "cgroup.h"
#include "work.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A slice takes about 0.1 ms, so some run undisturbed however crowded the core is. */
#define SLICE_STEPS 50000
#define STEP_OPERATIONS 5
#define TRIED_CORES 2

/* Together they must outrun one core's share of the bandwidth, and outgrow the caches. */
#define MAX_THREADS 16
#define THREAD_BYTES (64 << 20)
#define COPY_BYTES (2 << 20)
#define LEAST_COPIES 8
#define MAX_COPIES 1024

/* A host that takes longer to fill a thread's memory is too crowded to measure. */
#define FILLING_NS RW_SECOND

/* Others disturb a reading if they use more than this many cores, and this share of all. */
#define BUSY_CORES 0.3
#define BUSY_SHARE 0.1

static void read_model(char *model, size_t room)
{
    static const char *const labels[] = {"model name", "CPU part", "cpu\t"};
    char text[4096];
    rw_read_kernel_file(NULL, text, sizeof(text), "/proc/cpuinfo");
    const char *found = NULL;
    for (size_t i = 0; i < RW_COUNT_OF(labels) && !found; i++)
        found = strstr(text, labels[i]);
    found = found ? strstr(found, ": ") : NULL;
    found = found ? found + strlen(": ") : "unknown";
    snprintf(model, room, "%.*s", (int)strcspn(found, "\n"), found);
}

static void read_limits(struct rw_processor *processor)
{
    struct rw_cgroup group = {0};
    rw_cgroup_sample(&group, "/proc", getpid(), rw_monotonic_ns(), &(struct rw_figures){0});
    char text[512];
    rw_read_kernel_file(NULL, text, sizeof(text), "/proc/meminfo");
    int64_t kib = rw_max(0, rw_labelled(text, "MemAvailable:"));
    if (group.memory_limit_kib)
        kib = rw_min(kib, (int64_t)group.memory_limit_kib);
    processor->memory_bytes = (uint64_t)kib * 1024 / 4;
    processor->quota_cores =
        group.quota_millicores ? (double)group.quota_millicores / 1000 : INFINITY;
    rw_cgroup_clear(&group);
}

static void add_core(struct rw_processor *processor, int core)
{
    char folder[64];
    snprintf(folder, sizeof(folder), "/sys/devices/system/cpu/cpu%d", core);
    long id = strtol(rw_first_line(folder, "topology/physical_package_id").text, NULL, 10);
    uint32_t at = 0;
    while (at < processor->socket_count && processor->sockets[at].id != id)
        at++;
    if (at == RW_MAX_SOCKETS || processor->sockets[at].count == RW_MAX_SOCKET_CORES)
        return;
    struct rw_socket *socket = &processor->sockets[at];
    processor->socket_count += at == processor->socket_count;
    socket->id = id;
    socket->cores[socket->count++] = core;
}

/* With `core` -1, to all. */
static void bind_to(int core)
{
    struct rw_cores cores;
    memset(&cores, core < 0 ? 0xff : 0, sizeof(cores));
    if (core >= 0)
        CPU_SET_S((size_t)core, sizeof(cores), cores.sets);
    sched_setaffinity(0, sizeof(cores), cores.sets);
}

void rw_processor_survey(struct rw_processor *processor)
{
    memset(processor, 0, sizeof(*processor));
    read_model(processor->model, sizeof(processor->model));
    read_limits(processor);
    bind_to(-1);
    struct rw_cores cores;
    processor->cores = rw_read_cores(0, &cores);
    for (int core = 0, left = (int)processor->cores; left > 0; core++) {
        if (rw_has_core(&cores, core)) {
            add_core(processor, core);
            left--;
        }
    }
    if (!processor->cores)
        add_core(processor, -1);
}

struct rw_load rw_read_load(void)
{
    enum {
        IDLE = 3,
        WAITING = 4,
        FIELDS = 8
    };
    char text[256];
    int64_t ticks = 0;
    char *at = text + strlen("cpu");
    if (rw_read_kernel_file(NULL, text, sizeof(text), "/proc/stat")) {
        for (int field = 0; field < FIELDS; field++) {
            int64_t value = strtoll(at, &at, 10);
            ticks += field == IDLE || field == WAITING ? 0 : value;
        }
    }
    return (struct rw_load){rw_monotonic_ns(),
                            ticks * rw_tick_ns() - rw_clock_ns(CLOCK_PROCESS_CPUTIME_ID)};
}

bool rw_was_busy(struct rw_load before)
{
    struct rw_load now = rw_read_load();
    return (double)(now.others_ns - before.others_ns) / (double)(now.wall_ns - before.wall_ns) >
           BUSY_CORES + BUSY_SHARE * (double)sysconf(_SC_NPROCESSORS_ONLN);
}

/* Each operation waits for the one before, so the core's other hardware thread takes nothing away.
 */
static __attribute__((noinline)) uint64_t compute_slice(void)
{
    static volatile uint64_t seed = 1;
    uint64_t whole = seed;
    double real = (double)whole;
    for (int step = 0; step < SLICE_STEPS; step++) {
        whole = (whole ^ (whole >> 29)) * 0xbf58476d1ce4e5b9ULL;
        real = real * 1.0001 + 0.5;
    }
    uint64_t bits;
    memcpy(&bits, &real, sizeof(bits));
    return whole ^ bits;
}

/* Returns the time of the fastest slice. */
static int64_t time_core(struct rw_work *work, int core, uint64_t answer)
{
    bind_to(core);
    int64_t best_ns = INT64_MAX, now_ns = rw_monotonic_ns();
    for (int64_t until_ns = now_ns + work->order->window_ns / TRIED_CORES; now_ns <= until_ns;) {
        int64_t began_ns = now_ns;
        uint64_t got = compute_slice();
        now_ns = rw_monotonic_ns();
        best_ns = now_ns > began_ns ? rw_min(best_ns, now_ns - began_ns) : best_ns;
        if (got != answer)
            rw_work_ends(work, RW_OUTCOME_BROKEN, "the same arithmetic gave different results");
    }
    return best_ns;
}

void rw_measure_compute(struct rw_work *work)
{
    struct rw_processor processor;
    rw_processor_survey(&processor);
    struct rw_load before = rw_read_load();
    uint64_t answer = compute_slice();
    int64_t slowest_ns = 1;
    for (uint32_t i = 0; i < processor.socket_count; i++) {
        const struct rw_socket *socket = &processor.sockets[i];
        int64_t best_ns = INT64_MAX;
        for (uint32_t j = 0; j < TRIED_CORES; j++)
            best_ns = rw_min(
                best_ns, time_core(work, socket->cores[j * socket->count / TRIED_CORES], answer));
        slowest_ns = rw_max(slowest_ns, best_ns);
    }
    bind_to(-1);
    work->result.disturbed = rw_was_busy(before);
    rw_work_like(work, "%s", processor.model);
    rw_work_figure(work, RW_MEASURE_COMPUTE,
                   fmin(1, processor.quota_cores) * SLICE_STEPS * STEP_OPERATIONS /
                       (double)slowest_ns);
    if (processor.quota_cores < 1)
        rw_work_ends(work, RW_OUTCOME_DONE, "its control group allows only %.0f%% of a core",
                     100 * processor.quota_cores);
}

struct copier {
    pthread_t thread;
    int core;
    int64_t window_ns;
    atomic_uint *unready;
    int error;
    bool corrupt;
    double gb_s;
};

/* By the thread's CPU time, which stands still while another process has the core. */
static void time_copies(struct copier *copier, uint8_t *from, uint8_t *to)
{
    double rates[MAX_COPIES];
    size_t count = 0;
    int64_t until_ns = rw_monotonic_ns() + copier->window_ns;
    while (count < LEAST_COPIES || (count < MAX_COPIES && rw_monotonic_ns() < until_ns)) {
        size_t at = count * COPY_BYTES % (THREAD_BYTES / 2);
        int64_t began_ns = rw_clock_ns(CLOCK_THREAD_CPUTIME_ID);
        memcpy(to + at, from + at, COPY_BYTES);
        rates[count++] =
            2.0 * COPY_BYTES / (double)rw_max(1, rw_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns);
    }
    copier->gb_s = rw_quantile(rates, count, 0.5);
    copier->corrupt = memcmp(to, from, (size_t)LEAST_COPIES * COPY_BYTES) != 0;
}

static void *copy_memory(void *pointer)
{
    struct copier *copier = pointer;
    bind_to(copier->core);
    uint8_t *memory =
        mmap(NULL, THREAD_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        copier->error = errno;
        --*copier->unready;
        return NULL;
    }
    /* Whether huge pages are to be had changes from day to day. */
    madvise(memory, THREAD_BYTES, MADV_NOHUGEPAGE);
    int64_t until_ns = rw_monotonic_ns() + FILLING_NS;
    size_t filled = 0;
    for (; filled < THREAD_BYTES && rw_monotonic_ns() < until_ns; filled += COPY_BYTES)
        memset(memory + filled, filled < THREAD_BYTES / 2 ? 0x5a : 0xa5, COPY_BYTES);
    for (--*copier->unready; *copier->unready;)
        nanosleep(&(struct timespec){.tv_nsec = 200 * RW_US}, NULL);
    if (filled == THREAD_BYTES)
        time_copies(copier, memory, memory + THREAD_BYTES / 2);
    munmap(memory, THREAD_BYTES);
    return NULL;
}

static double time_socket(struct rw_work *work, const struct rw_socket *socket, uint32_t threads)
{
    struct copier copiers[MAX_THREADS];
    atomic_uint unready = threads;
    uint32_t started = 0;
    int error = 0;
    while (started < threads && !error) {
        copiers[started] = (struct copier){.core = socket->cores[started * socket->count / threads],
                                           .window_ns = work->order->window_ns / 2,
                                           .unready = &unready};
        error = pthread_create(&copiers[started].thread, NULL, copy_memory, &copiers[started]);
        started += !error;
    }
    unready -= threads - started;
    double gb_s = 0;
    for (uint32_t i = 0; i < started; i++) {
        pthread_join(copiers[i].thread, NULL);
        gb_s += copiers[i].gb_s;
        error = error ? error : copiers[i].error;
        if (!copiers[i].gb_s)
            rw_work_ends(work, RW_OUTCOME_DONE, "the host was too busy for a reading");
        if (copiers[i].corrupt)
            rw_work_ends(work, RW_OUTCOME_BROKEN, "a copy in memory differed from its source");
    }
    if (error)
        rw_work_ends(work, RW_OUTCOME_FAILED, "no memory or thread was to be had (%s)",
                     strerror(error));
    return gb_s;
}

void rw_measure_memory(struct rw_work *work)
{
    struct rw_processor processor;
    rw_processor_survey(&processor);
    int64_t threads = rw_min((int64_t)ceil(fmin(MAX_THREADS, processor.quota_cores)),
                             (int64_t)(processor.memory_bytes / THREAD_BYTES));
    for (uint32_t i = 0; i < processor.socket_count; i++)
        threads = rw_min(threads, processor.sockets[i].count);
    if (threads == 0) {
        rw_work_ends(work, RW_OUTCOME_ABSENT, "less than %d MiB of memory is free to use",
                     4 * (THREAD_BYTES >> 20));
        return;
    }
    struct rw_load before = rw_read_load();
    double gb_s = INFINITY;
    for (uint32_t i = 0; i < processor.socket_count; i++)
        gb_s = fmin(gb_s, time_socket(work, &processor.sockets[i], (uint32_t)threads));
    work->result.disturbed = rw_was_busy(before);
    rw_work_like(work, "%s, %d threads", processor.model, (int)threads);
    if (!work->result.error)
        rw_work_figure(work, RW_MEASURE_MEMORY, gb_s);
}
