#include "sim_usage.h"

#include "figures.h"
#include "random.h"
#include "sim_notes.h"

#include <stdio.h>

#define MS 1e6
#define TICK_NS 1e7

/* Beside those of enum rw_figure. */
enum {
    HELPERS_CPU_NS = RW_FIGURE_COUNT,
    IO_STALL_NS,
    STOLEN_NS,
    TOTALS
};

/* In a millisecond. A glance counts for the figure that is 1 here. */
static const double rates[SIM_DOINGS][TOTALS] = {
    [SIM_COMPUTING] = {[RW_CPU_NS] = MS},
    [SIM_SLEEPING] = {[RW_SLEEPS] = 0.2},
    [SIM_LOGGING] = {[RW_SLEEPS] = 0.2,
                     [RW_WRITTEN_BYTES] = 2e3,
                     [RW_STORAGE_WRITTEN_BYTES] = 2e3,
                     [RW_IO_CALLS] = 1},
    [SIM_QUEUED] = {[RW_QUEUE_NS] = MS, [RW_PREEMPTIONS] = 0.3},
    [SIM_THROTTLED] = {[RW_QUEUE_NS] = MS, [RW_THROTTLED_NS] = MS},
    [SIM_STOLEN] = {[STOLEN_NS] = MS},
    [SIM_HELPED] = {[RW_SLEEPS] = 1, [HELPERS_CPU_NS] = 2 * MS},
    [SIM_HELPERS_QUEUED] = {[RW_SLEEPS] = 1, [RW_HELPERS_QUEUE_NS] = MS},
    [SIM_READING] = {[RW_STORAGE_GLANCES] = 1,
                     [RW_SLEEPS] = 2,
                     [RW_READ_BYTES] = 2e5,
                     [RW_STORAGE_READ_BYTES] = 2e5,
                     [RW_IO_CALLS] = 2,
                     [IO_STALL_NS] = MS / 2},
    [SIM_SYNCING] = {[RW_STORAGE_GLANCES] = 1,
                     [RW_SLEEPS] = 2,
                     [RW_WRITTEN_BYTES] = 1e4,
                     [RW_STORAGE_WRITTEN_BYTES] = 1e4,
                     [RW_IO_CALLS] = 1,
                     [IO_STALL_NS] = MS / 2},
    [SIM_SLOW_DISK] = {[RW_STORAGE_GLANCES] = 1, [IO_STALL_NS] = MS / 2},
    [SIM_QUICK_DISK] = {[RW_SLEEPS] = 15,
                        [RW_WRITTEN_BYTES] = 1e5,
                        [RW_STORAGE_WRITTEN_BYTES] = 1e5,
                        [RW_IO_CALLS] = 7,
                        [IO_STALL_NS] = MS / 2},
    [SIM_COPYING] = {[RW_CPU_NS] = MS,
                     [RW_KERNEL_NS] = MS,
                     [RW_READ_BYTES] = 2e6,
                     [RW_IO_CALLS] = 1,
                     [RW_MINOR_FAULTS] = 2e6 / 4096},
    [SIM_FAULTING] = {[RW_CPU_NS] = MS, [RW_KERNEL_NS] = 0.85 * MS, [RW_MINOR_FAULTS] = 800},
    [SIM_PAGING] = {[RW_STORAGE_GLANCES] = 1,
                    [RW_SLEEPS] = 4,
                    [RW_MAJOR_FAULTS] = 4,
                    [RW_STORAGE_READ_BYTES] = 4 * 4096,
                    [IO_STALL_NS] = MS / 2},
    [SIM_RECLAIMING] =
        {[RW_MEMORY_GLANCES] = 1, [RW_SLEEPS] = 0.5, [RW_GROUP_MEMORY_STALL_NS] = MS},
    [SIM_SPINNING] = {[RW_CPU_NS] = MS},
};

struct stint {
    double end_ms;
    enum sim_doing doing;
};

struct cursor {
    size_t stint;
    double at_ms;
    double totals[TOTALS];
};

struct sim_timeline {
    RW_VECTOR(struct stint) stints;
    struct cursor agent;
    struct cursor calls;
    size_t next_event;
    double next_glance_ms;
    double alert_until_ms;
    int quick_glances;
    double traffic;
    double glances[RW_FIGURE_COUNT];
};

void sim_spend(struct sim *sim, int rank, enum sim_doing doing, double ms)
{
    struct sim_timeline *timeline = &((struct sim_usage *)sim->context)->timelines[rank];
    double *now_ms = &sim->ranks[rank].now_ms;
    size_t count = timeline->stints.count;
    if (ms <= 0)
        return;
    if (!count || timeline->stints.items[count - 1].end_ms < *now_ms)
        RW_PUSH(timeline->stints, (struct stint){*now_ms, SIM_SPINNING});
    RW_PUSH(timeline->stints, (struct stint){ *now_ms += ms, doing});
}

/* Returns what the rank is doing then. */
static enum sim_doing advance(const struct sim_timeline *timeline, const struct sim_seat *seat,
                              struct cursor *cursor, double to_ms)
{
    for (;; cursor->stint++) {
        struct stint stint = cursor->stint < timeline->stints.count
                                 ? timeline->stints.items[cursor->stint]
                                 : (struct stint){INFINITY, SIM_SPINNING};
        double ms = fmax(0, fmin(stint.end_ms, to_ms) - cursor->at_ms);
        cursor->at_ms += ms;
        if (stint.doing == SIM_SPINNING) {
            cursor->totals[RW_CPU_NS] += MS * ms * seat->has_core;
            cursor->totals[RW_QUEUE_NS] += MS * ms * (1 - seat->has_core);
            cursor->totals[RW_KERNEL_NS] += MS * ms * seat->has_core * seat->yields * 0.7;
        }
        for (int which = 0; stint.doing != SIM_SPINNING && which < TOTALS; which++)
            cursor->totals[which] += ms * rates[stint.doing][which];
        if (stint.end_ms >= to_ms)
            return stint.doing;
    }
}

static void *message(struct sim_usage *usage, const ProtobufCMessageDescriptor *descriptor)
{
    void *made = rw_arena_alloc(&usage->arena, descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, made);
    return made;
}

static void sample_at_calls(struct sim *sim, struct sim_usage *usage, Rw__Process *process)
{
    struct sim_timeline *timeline = &usage->timelines[process->rank];
    const struct sim_rank *own = &sim->ranks[process->rank];
    size_t end = timeline->next_event;
    while (end < own->events.count && (double)own->events.items[end].end <= sim->report_ms * MS)
        end++;
    process->cpu_times =
        rw_arena_alloc(&usage->arena, 4 * (end - timeline->next_event) * sizeof(int64_t));
    int64_t last_us[2] = {0, 0};
    for (size_t edge = 2 * timeline->next_event; edge < 2 * end; edge++) {
        const struct rw_event *event = &own->events.items[edge / 2];
        double ms = (double)(edge % 2 ? event->end : event->begin) / MS;
        advance(timeline, &usage->seats[process->rank], &timeline->calls, ms);
        int64_t us[2] = {sim_host_ns(sim, process->rank, ms) / RW_US,
                         llround(timeline->calls.totals[RW_CPU_NS]) / RW_US};
        for (int i = 0; i < 2; i++) {
            process->cpu_times[process->n_cpu_times++] = us[i] - last_us[i];
            last_us[i] = us[i];
        }
    }
    timeline->next_event = end;
}

/* Until the next glance, as the agent spaces them: rare, or a burst and then steady. */
static double pause_ms(struct sim_usage *usage, struct sim_timeline *timeline, enum sim_doing doing)
{
    double now_ms = timeline->next_glance_ms, ms = 150;
    if (now_ms < timeline->alert_until_ms)
        ms = timeline->quick_glances++ < 230 ? 10 : 70;
    if (rates[doing][RW_STORAGE_GLANCES] + rates[doing][RW_MEMORY_GLANCES] > 0)
        timeline->alert_until_ms = now_ms + 1000;
    double waited_ms = 0;
    while (waited_ms < ms)
        waited_ms += usage->glance_ms > 10
                         ? usage->glance_ms * (1 - random_uniform(&usage->random) / 2)
                         : 10 + 0.3 * random_uniform(&usage->random);
    return waited_ms;
}

static struct rw_figures take_figures(struct sim *sim, struct sim_usage *usage, int rank)
{
    struct sim_timeline *timeline = &usage->timelines[rank];
    const struct sim_seat *seat = &usage->seats[rank];
    while (timeline->next_glance_ms < sim->report_ms) {
        enum sim_doing doing = advance(timeline, seat, &timeline->agent, timeline->next_glance_ms);
        timeline->glances[RW_GLANCES]++;
        timeline->glances[RW_STORAGE_GLANCES] += rates[doing][RW_STORAGE_GLANCES];
        timeline->glances[RW_MEMORY_GLANCES] += rates[doing][RW_MEMORY_GLANCES];
        timeline->next_glance_ms += pause_ms(usage, timeline, doing);
    }
    advance(timeline, seat, &timeline->agent, sim->report_ms);

    const double *totals = timeline->agent.totals;
    double traffic = totals[RW_STORAGE_READ_BYTES] + totals[RW_STORAGE_WRITTEN_BYTES] +
                     totals[RW_GROUP_MEMORY_STALL_NS];
    if (traffic > timeline->traffic)
        timeline->alert_until_ms = sim->report_ms + 1000;
    timeline->traffic = traffic;
    struct rw_figures figures = {0};
    for (int which = 0; which < RW_COUNTED_NS; which++) {
        bool glanced = which >= RW_GLANCES && which <= RW_MEMORY_GLANCES;
        if (which != RW_DISK_DELAY_NS && (which != RW_THROTTLED_NS || seat->quota > 0))
            rw_set_figure(&figures, which, llround((glanced ? timeline->glances : totals)[which]));
    }
    figures.of[RW_KERNEL_NS] -= figures.of[RW_KERNEL_NS] % (uint64_t)TICK_NS;
    const double per_ns[] = {1, seat->ghz, 2 * seat->ghz, seat->ghz / 100, seat->ghz / 500};
    for (int i = 0; seat->ghz > 0 && i < (int)RW_COUNT_OF(per_ns); i++)
        rw_set_figure(&figures, RW_COUNTED_NS + i, llround(per_ns[i] * totals[RW_CPU_NS] / 5));
    return figures;
}

static void sample_rank(struct sim *sim, Rw__Process *process)
{
    struct sim_usage *usage = sim->context;
    const struct sim_seat *seat = &usage->seats[process->rank];
    if (process->rank % sim->ranks_per_host == 0)
        rw_arena_clear(&usage->arena);
    if (seat->samples_cpu)
        sample_at_calls(sim, usage, process);
    struct rw_figures figures = take_figures(sim, usage, process->rank);
    if (process->ended)
        return;

    Rw__Usage *sample = process->usage = message(usage, &rw__usage__descriptor);
    sample->time_ns = sim_host_ns(sim, process->rank, sim->report_ms);
    sample->thread_cpu_ns = (int64_t)figures.of[RW_CPU_NS];
    sample->thread_run_queue_ns = (int64_t)figures.of[RW_QUEUE_NS];
    sample->process_cpu_ns = sample->thread_cpu_ns +
                             llround(usage->timelines[process->rank].agent.totals[HELPERS_CPU_NS]);
    Rw__UsageDetail *detail = sample->detail = message(usage, &rw__usage_detail__descriptor);
    Rw__ThreadSample *caller = detail->caller = message(usage, &rw__thread_sample__descriptor);
    caller->id = process->pid;
    caller->name = "train";
    caller->figures = detail->process = rw_figures_pack(&figures, &usage->arena);
    char cores[16];
    snprintf(cores, sizeof(cores), seat->core == SIM_UNBOUND ? "0-%d" : "%d",
             seat->core == SIM_UNBOUND ? SIM_HOST_CORES - 1 : seat->core);
    caller->cores = rw_arena_copy(&usage->arena, cores, sizeof(cores));
    caller->core_count = seat->core == SIM_UNBOUND ? SIM_HOST_CORES : 1;
    detail->threads = 1;
    detail->quota_millicores = llround(1000 * seat->quota);
    if (seat->rival) {
        detail->rival = message(usage, &rw__rival__descriptor);
        detail->rival->pid = 4242;
        detail->rival->name = (char *)seat->rival;
        detail->rival->cpu_percent = 50;
    }
}

static void sample_host(struct sim *sim, Rw__BatchBody *body, Rw__Batch *batch)
{
    struct sim_usage *usage = sim->context;
    struct rw_figures figures = {0};
    (void)batch;
    rw_set_figure(&figures, RW_HOST_CORE_NS, llround(SIM_HOST_CORES * sim->report_ms * MS));
    for (size_t i = 0; i < body->n_processes; i++) {
        const double *totals = usage->timelines[body->processes[i]->rank].agent.totals;
        rw_add_figure(&figures, RW_HOST_BUSY_NS, llround(totals[RW_CPU_NS]));
        rw_add_figure(&figures, RW_HOST_STOLEN_NS, llround(totals[STOLEN_NS]));
        rw_add_figure(&figures, RW_HOST_IO_STALL_NS, llround(totals[IO_STALL_NS]));
        rw_add_figure(&figures, RW_HOST_MEMORY_STALL_NS,
                      llround(totals[RW_GROUP_MEMORY_STALL_NS] / sim->ranks_per_host));
    }
    body->sample = message(usage, &rw__host_sample__descriptor);
    body->sample->figures = rw_figures_pack(&figures, &usage->arena);
    body->sample->cores = SIM_HOST_CORES;
    body->sample->usable_cores = usage->usable_cores;
}

struct sim_usage *sim_usage_attach(struct sim *sim)
{
    struct sim_usage *usage = rw_calloc(1, sizeof(*usage));
    *usage = (struct sim_usage){.seats = rw_calloc(sim->size, sizeof(struct sim_seat)),
                                .glance_ms = 10,
                                .usable_cores = SIM_HOST_CORES,
                                .timelines = rw_calloc(sim->size, sizeof(struct sim_timeline)),
                                .random = ~sim->random};
    for (int rank = 0; rank < sim->size; rank++) {
        usage->seats[rank] = (struct sim_seat){.core = rank % sim->ranks_per_host, .has_core = 1};
        usage->timelines[rank].next_glance_ms = SIM_START_MS;
    }
    sim->context = usage;
    sim->edit = sample_rank;
    sim->edit_batch = sample_host;
    return usage;
}

void sim_usage_detach(struct sim *sim)
{
    struct sim_usage *usage = sim->context;
    for (int rank = 0; rank < sim->size; rank++)
        free(usage->timelines[rank].stints.items);
    free(usage->timelines);
    free(usage->seats);
    rw_arena_clear(&usage->arena);
    free(usage);
}
