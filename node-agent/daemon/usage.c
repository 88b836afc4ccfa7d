#include "usage.h"

/* A busy agent sends batches more often than details are worth. */
#define DETAIL_NS (150 * RW_MS)
#define SELDOM 5 /* details */

/* Only the first and the last of a process's totals count, so they are read each time only in a run
 * that may be short, and where that is cheap. */
#define EARLY_DETAILS 50
#define FEW_THREADS 16

/* Other threads are active if they use this share of a core. */
#define ACTIVE_ONE_IN 50

/* A glance costs up to 20 us, so they are rare until a thread is seen to use storage or to stall.
 * Then a burst of quick ones gives a short run enough, and a steady rate a long one. */
#define CALM_GLANCE_NS (150 * RW_MS)
#define QUICK_GLANCE_NS (9 * RW_MS)
#define STEADY_GLANCE_NS (70 * RW_MS)
#define BURST 200
#define ALERT_NS RW_SECOND

int64_t rw_process_start_ns(int pid)
{
    char stat[1024];
    rw_read_kernel_file(NULL, stat, sizeof(stat), "/proc/%d/stat", pid);
    int64_t ticks = rw_stat_number(stat, RW_STAT_START_TICKS);
    if (ticks < 0)
        return 0;
    return rw_max(0, rw_monotonic_ns() - (rw_clock_ns(CLOCK_BOOTTIME) - ticks * rw_tick_ns()));
}

static struct rw_task first_caller(struct rw_usage_sampler *sampler)
{
    return (struct rw_task){sampler->pid, sampler->thread_id, sampler->thread_files};
}

void rw_usage_glance(struct rw_usage_sampler *sampler, int64_t now_ns)
{
    if (!sampler->thread_id || now_ns < sampler->glance_due_ns)
        return;
    bool alert = now_ns < sampler->alert_until_ns;
    if (rw_task_glance(first_caller(sampler), &sampler->totals))
        sampler->alert_until_ns = now_ns + ALERT_NS;
    sampler->paid_until_ns = rw_max(sampler->paid_until_ns, now_ns) + alert * STEADY_GLANCE_NS;
    sampler->glance_due_ns = !alert ? now_ns + CALM_GLANCE_NS
                                    : rw_max(now_ns + QUICK_GLANCE_NS,
                                             sampler->paid_until_ns - BURST * STEADY_GLANCE_NS);
}

static void watch_storage(struct rw_usage_sampler *sampler, const struct rw_figures *own,
                          int64_t now_ns)
{
    uint64_t traffic = own->of[RW_STORAGE_READ_BYTES] + own->of[RW_STORAGE_WRITTEN_BYTES] +
                       own->of[RW_MAJOR_FAULTS] + own->of[RW_GROUP_MEMORY_STALL_NS];
    if (sampler->details && traffic != sampler->traffic)
        sampler->alert_until_ns = now_ns + ALERT_NS;
    sampler->traffic = traffic;
}

/* What costs more with the number of threads is read seldom, unless there is a reason. */
static void add_threads(struct rw_usage_sampler *sampler, Rw__Usage *usage, const int *thread_ids,
                        size_t count, struct rw_arena *arena)
{
    Rw__UsageDetail *detail = usage->detail;
    bool due = sampler->details % SELDOM == 0;
    struct rw_figures all = {0};
    rw_set_figure(&all, RW_CPU_NS, usage->process_cpu_ns);
    if (due || (sampler->details < EARLY_DETAILS && sampler->threads <= FEW_THREADS))
        sampler->threads =
            rw_task_process((struct rw_task){sampler->pid, 0, sampler->process_files}, &all);
    detail->threads = sampler->threads;
    detail->process = rw_figures_pack(&all, arena);

    int64_t others_ns = usage->process_cpu_ns - usage->thread_cpu_ns;
    if (due || ACTIVE_ONE_IN * (others_ns - sampler->others_cpu_ns) >
                   usage->time_ns - sampler->detailed_ns)
        rw_helpers_visit(&sampler->helpers, sampler->pid, sampler->threads, thread_ids, count,
                         usage->time_ns);
    sampler->others_cpu_ns = others_ns;
    if (due || sampler->details < 2 * SELDOM)
        detail->helper = rw_helpers_describe(&sampler->helpers, sampler->pid, arena);
}

static void add_detail(struct rw_usage_sampler *sampler, Rw__Usage *usage, const int *thread_ids,
                       size_t count, struct rw_arena *arena)
{
    Rw__UsageDetail *detail = usage->detail =
        rw_arena_copy(arena, &(Rw__UsageDetail)RW__USAGE_DETAIL__INIT, sizeof(*detail));
    add_threads(sampler, usage, thread_ids, count, arena);
    rw_cgroup_sample(&sampler->cgroup, "/proc", sampler->pid, usage->time_ns, &sampler->totals);
    detail->quota_millicores = sampler->cgroup.quota_millicores;
    detail->memory_limit_kib = sampler->cgroup.memory_limit_kib;
    rw_counters_sample(&sampler->counters, rw_hardware_events, sampler->pid, sampler->thread_id,
                       &sampler->totals);

    struct rw_figures own = sampler->totals;
    rw_set_figure(&own, RW_CPU_NS, usage->thread_cpu_ns);
    rw_set_figure(&own, RW_QUEUE_NS, usage->thread_run_queue_ns);
    rw_set_figure(&own, RW_HELPERS_QUEUE_NS, sampler->helpers.queue_ns);
    detail->caller = rw_task_thread(first_caller(sampler), &own, usage, arena);
    detail->caller->figures = rw_figures_pack(&own, arena);
    watch_storage(sampler, &own, usage->time_ns);
    sampler->detailed_ns = usage->time_ns;
    sampler->details++;
}

Rw__Usage *rw_usage_sample(struct rw_usage_sampler *sampler, int pid, const int *thread_ids,
                           size_t count, struct rw_arena *arena)
{
    clockid_t process_clock;
    if (count == 0 || thread_ids[0] <= 0 || clock_getcpuclockid(pid, &process_clock) != 0)
        return NULL;
    if (sampler->thread_id != thread_ids[0]) {
        rw_usage_clear(sampler);
        sampler->pid = pid;
        sampler->thread_id = thread_ids[0];
    }
    struct rw_figures first = {0}, others = {0};
    rw_task_times(first_caller(sampler), &first);
    Rw__Usage usage = RW__USAGE__INIT;
    usage.time_ns = rw_monotonic_ns();
    usage.process_cpu_ns = rw_clock_ns(process_clock);
    for (size_t i = 1; i < count; i++)
        if (thread_ids[i] > 0)
            rw_task_times((struct rw_task){pid, thread_ids[i], NULL}, &others);
    usage.thread_cpu_ns = (int64_t)first.of[RW_CPU_NS];
    usage.thread_run_queue_ns = (int64_t)first.of[RW_QUEUE_NS];
    usage.other_callers_cpu_ns = (int64_t)others.of[RW_CPU_NS];
    usage.other_callers_run_queue_ns = (int64_t)others.of[RW_QUEUE_NS];
    if (usage.thread_cpu_ns == 0 || usage.process_cpu_ns == 0)
        return NULL;
    if (usage.time_ns - sampler->detailed_ns >= DETAIL_NS)
        add_detail(sampler, &usage, thread_ids, count, arena);
    else
        rw_task_sizes(first_caller(sampler), &usage);
    return rw_arena_copy(arena, &usage, sizeof(usage));
}

void rw_usage_clear(struct rw_usage_sampler *sampler)
{
    rw_close_kept(sampler->thread_files, RW_TASK_FILES);
    rw_close_kept(sampler->process_files, RW_TASK_FILES);
    free(sampler->helpers.list.items);
    rw_cgroup_clear(&sampler->cgroup);
    rw_counters_stop(&sampler->counters);
    *sampler = (struct rw_usage_sampler){0};
}
