#include "resources.h"

#include "attempt.h"
#include "words.h"

#include <math.h>
#include <string.h>

/* Past this many, the older half are merged in pairs, as when steps are long or there are none. */
#define MAX_SPANS 32

/* Of a slice, which samples must cover. */
#define COVERED 0.5

/* Of the time in the run queue: a thread then lacks a core. */
#define CROWDED 0.03

/* Threads beside the caller are kept for so many ranks, or they would swamp a large job's report.
 */
#define MAX_THREADS 8
#define RANKS_WITH_THREADS 256

#define NAME_BYTES 64

struct rw_use_span {
    int64_t begin_ns;
    int64_t end_ns;
    struct rw_resource_use use;
};

static double growth_of(const struct rw_figures *before, const struct rw_figures *after, int which)
{
    return rw_has_figure(before, which) && rw_has_figure(after, which) &&
                   after->of[which] >= before->of[which]
               ? (double)(after->of[which] - before->of[which])
               : NAN;
}

double rw_grown(const struct rw_growth *growth, int figure)
{
    return growth->last_ns > growth->first_ns ? growth_of(&growth->first, &growth->last, figure)
                                              : NAN;
}

/* A figure can first come later than the others, or be missing from a sample. */
static void extend(struct rw_growth *growth, const struct rw_figures *now, int64_t time_ns)
{
    growth->first_ns = growth->first_ns ? growth->first_ns : time_ns;
    growth->last_ns = time_ns;
    for (int which = 0; which < RW_FIGURE_COUNT; which++) {
        if (!rw_has_figure(now, which))
            continue;
        if (!rw_has_figure(&growth->first, which))
            rw_set_figure(&growth->first, which, now->of[which]);
        rw_set_figure(&growth->last, which, now->of[which]);
    }
}

static struct rw_resource_use use_since(const struct rw_resources *resources,
                                        const struct rw_figures *own, const struct rw_figures *host,
                                        double ns)
{
    double more[RW_FIGURE_COUNT], host_more[RW_FIGURE_COUNT];
    for (int which = 0; which < RW_FIGURE_COUNT; which++) {
        more[which] = growth_of(&resources->caller.last, own, which);
        host_more[which] = growth_of(&resources->host.last, host, which);
    }
    double per_glance_ns = more[RW_GLANCES] > 0 ? ns / more[RW_GLANCES] : NAN;
    const double amounts[RW_AMOUNTS] = {
        [RW_IN_KERNEL] = more[RW_KERNEL_NS],
        [RW_ON_STORAGE] = fmax(more[RW_STORAGE_GLANCES] * per_glance_ns, more[RW_DISK_DELAY_NS]),
        [RW_ON_MEMORY] = more[RW_MEMORY_GLANCES] * per_glance_ns,
        [RW_GLANCED] = more[RW_GLANCES],
        [RW_SLEPT] = more[RW_SLEEPS],
        [RW_FAULTED] = more[RW_MINOR_FAULTS],
        [RW_PAGED_IN] = more[RW_MAJOR_FAULTS],
        [RW_MOVED] = more[RW_READ_BYTES] + more[RW_WRITTEN_BYTES],
        [RW_MOVES] = more[RW_IO_CALLS],
        [RW_FETCHED] = more[RW_STORAGE_READ_BYTES],
        [RW_STORED] = more[RW_STORAGE_WRITTEN_BYTES],
        [RW_HELPERS_QUEUED] = more[RW_HELPERS_QUEUE_NS],
        [RW_THROTTLED] = fmax(0, more[RW_THROTTLED_NS]), /* with no quota there is none */
        [RW_MEMORY_PRESSURE] =
            fmax(more[RW_GROUP_MEMORY_STALL_NS], host_more[RW_HOST_MEMORY_STALL_NS]),
        [RW_IO_PRESSURE] = host_more[RW_HOST_IO_STALL_NS],
        [RW_STOLEN] = rw_has_figure(host, RW_HOST_STOLEN_NS) ? resources->stolen_cores * ns : NAN};
    struct rw_resource_use use;
    for (int amount = 0; amount < RW_AMOUNTS; amount++)
        use.of[amount] = amounts[amount] < 0x1p64 ? (float)amounts[amount] : NAN;
    return use;
}

static void add_span(struct rw_resources *resources, struct rw_use_span span)
{
    struct rw_use_span *spans = resources->spans.items;
    if (resources->spans.count == MAX_SPANS) {
        for (size_t i = 0; i < MAX_SPANS / 4; i++) {
            struct rw_use_span merged = spans[2 * i];
            merged.end_ns = spans[2 * i + 1].end_ns;
            for (int amount = 0; amount < RW_AMOUNTS; amount++)
                merged.use.of[amount] += spans[2 * i + 1].use.of[amount];
            spans[i] = merged;
        }
        memmove(spans + MAX_SPANS / 4, spans + MAX_SPANS / 2, MAX_SPANS / 2 * sizeof(*spans));
        resources->spans.count -= MAX_SPANS / 4;
    }
    RW_PUSH(resources->spans, span);
}

static void set_text(char **text, const char *untrusted, size_t limit)
{
    if (*text && strcmp(*text, untrusted) == 0)
        return;
    free(*text);
    *text = rw_printable(untrusted, limit);
}

static void take_binding(struct rw_binding *binding, const Rw__ThreadSample *thread,
                         const char *host)
{
    if (!thread->core_count || !*thread->cores)
        return;
    set_text(&binding->cores, thread->cores, RW_MAX_TEXT_BYTES);
    binding->count = thread->core_count;
    binding->key = rw_mix_text(rw_mix(rw_mix_text(0, host), 0), binding->cores);
}

static void describe(struct rw_thread_use *thread, const Rw__ThreadSample *sample)
{
    thread->id = sample->id;
    set_text(&thread->name, sample->name, NAME_BYTES);
    set_text(&thread->cores, sample->cores, RW_MAX_TEXT_BYTES);
    thread->figures = rw_figures_unpack(sample->figures);
}

/* A new one takes the place of the least busy, if it is busier. */
static void take_helper(struct rw_resources *resources, const Rw__ThreadSample *sample)
{
    struct rw_thread_use *least = NULL;
    for (size_t i = 1; i < resources->threads.count; i++) {
        struct rw_thread_use *thread = &resources->threads.items[i];
        if (thread->id == sample->id) {
            describe(thread, sample);
            return;
        }
        if (!least || thread->figures.of[RW_CPU_NS] < least->figures.of[RW_CPU_NS])
            least = thread;
    }
    if (resources->threads.count < MAX_THREADS) {
        RW_PUSH(resources->threads, (struct rw_thread_use){0});
        describe(&resources->threads.items[resources->threads.count - 1], sample);
    } else if (least &&
               rw_figures_unpack(sample->figures).of[RW_CPU_NS] > least->figures.of[RW_CPU_NS]) {
        describe(least, sample);
    }
}

/* A vote that keeps the one that had most of all rivals' CPU time, if any did. */
static void take_rival(struct rw_resources *resources, const Rw__Rival *rival)
{
    bool same = resources->rival.name && resources->rival.pid == rival->pid;
    resources->rival.lead += same ? rival->cpu_percent : -(int64_t)rival->cpu_percent;
    if (!same && resources->rival.lead >= 0)
        return;
    resources->rival.lead = llabs(resources->rival.lead);
    resources->rival.pid = rival->pid;
    resources->rival.percent = rival->cpu_percent;
    set_text(&resources->rival.name, rival->name, NAME_BYTES);
}

static void take_host(struct rw_resources *resources, const Rw__HostSample *sample,
                      const struct rw_figures *host)
{
    resources->host_cores = sample->cores;
    resources->usable_cores = sample->usable_cores;
    resources->host_memory_kib = sample->memory_kib;
    if (sample->available_kib &&
        (!resources->least_available_kib || sample->available_kib < resources->least_available_kib))
        resources->least_available_kib = sample->available_kib;
    double core_ns = growth_of(&resources->host.last, host, RW_HOST_CORE_NS);
    if (core_ns > 0)
        resources->stolen_cores =
            sample->cores * growth_of(&resources->host.last, host, RW_HOST_STOLEN_NS) / core_ns;
}

static void take_limits(struct rw_resources *resources, const Rw__UsageDetail *detail)
{
    if (detail->quota_millicores)
        resources->quota_millicores = detail->quota_millicores;
    if (detail->memory_limit_kib)
        resources->memory_limit_kib = detail->memory_limit_kib;
    if (detail->swapped_kib > resources->peak_swapped_kib)
        resources->peak_swapped_kib = detail->swapped_kib;
    resources->peak_threads = rw_max(resources->peak_threads, detail->threads);
}

void rw_resources_take(struct rw_rank *rank, const Rw__Process *process, const Rw__BatchBody *body,
                       const struct rw_placement *placement)
{
    struct rw_resources *resources = &rank->resources;
    const Rw__UsageDetail *detail = process->usage ? process->usage->detail : NULL;
    int64_t time_ns = detail && detail->caller ? rw_place(placement, process->usage->time_ns) : 0;
    int64_t last_ns = resources->caller.last_ns;
    if (time_ns <= last_ns || !detail || !detail->caller)
        return;
    struct rw_figures own = rw_figures_unpack(detail->caller->figures);
    struct rw_figures all = rw_figures_unpack(detail->process);
    struct rw_figures host = rw_figures_unpack(body->sample ? body->sample->figures : NULL);
    if (body->sample)
        take_host(resources, body->sample, &host);
    take_limits(resources, detail);
    take_binding(&resources->binding, detail->caller, rank->host);
    if (!resources->threads.count)
        RW_PUSH(resources->threads, (struct rw_thread_use){0});
    describe(&resources->threads.items[0], detail->caller);
    if (detail->helper && rank->rank < RANKS_WITH_THREADS)
        take_helper(resources, detail->helper);

    double ns = (double)(time_ns - last_ns);
    if (last_ns)
        add_span(resources,
                 (struct rw_use_span){last_ns, time_ns, use_since(resources, &own, &host, ns)});
    if (growth_of(&resources->caller.last, &own, RW_QUEUE_NS) > CROWDED * ns) {
        take_binding(&resources->crowded, detail->caller, rank->host);
        if (detail->rival)
            take_rival(resources, detail->rival);
    }
    extend(&resources->caller, &own, time_ns);
    extend(&resources->process, &all, time_ns);
    if (body->sample)
        extend(&resources->host, &host, time_ns);
}

struct rw_resource_use rw_resources_between(struct rw_rank *rank, int64_t begin_ns, int64_t end_ns)
{
    struct rw_use_span *spans = rank->resources.spans.items;
    double sums[RW_AMOUNTS] = {0}, known_ns[RW_AMOUNTS] = {0}, ns = (double)(end_ns - begin_ns);
    size_t passed = 0;
    for (size_t i = 0; i < rank->resources.spans.count && spans[i].begin_ns < end_ns; i++) {
        double inside_ns = (double)rw_max(0, rw_min(spans[i].end_ns, end_ns) -
                                                 rw_max(spans[i].begin_ns, begin_ns));
        double share = inside_ns / (double)(spans[i].end_ns - spans[i].begin_ns);
        for (int amount = 0; amount < RW_AMOUNTS; amount++) {
            if (!isnan(spans[i].use.of[amount])) {
                sums[amount] += share * spans[i].use.of[amount];
                known_ns[amount] += inside_ns;
            }
        }
        passed += spans[i].end_ns <= end_ns;
    }
    rank->resources.spans.count -= passed;
    if (passed)
        memmove(spans, spans + passed, rank->resources.spans.count * sizeof(*spans));

    struct rw_resource_use use;
    for (int amount = 0; amount < RW_AMOUNTS; amount++)
        use.of[amount] =
            known_ns[amount] > COVERED * ns ? (float)(sums[amount] * ns / known_ns[amount]) : NAN;
    return use;
}

void rw_resources_clear(struct rw_resources *resources)
{
    for (size_t i = 0; i < resources->threads.count; i++) {
        free(resources->threads.items[i].name);
        free(resources->threads.items[i].cores);
    }
    free(resources->threads.items);
    free(resources->spans.items);
    free(resources->binding.cores);
    free(resources->crowded.cores);
    free(resources->rival.name);
    *resources = (struct rw_resources){0};
}
