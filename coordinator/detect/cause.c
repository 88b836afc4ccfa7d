#include "cause.h"

#include "cause_words.h"

#include <math.h>

/* Of the excess. The largest cause must also account for this much; samples are 200 ms apart, so
 * a fault that comes and goes shows in them only in part. */
#define EXPLAINS 0.4

#define NEIGHBOURS 256

static const struct {
    const char *name;
    const char *metric;
    unsigned parts;
    bool of_host;
} causes[] = {
    {"compute", "extra_compute_s", 1U << RW_PART_COMPUTING | 1U << RW_PART_HELPERS, false},
    {"blocked", "extra_blocked_s", 1U << RW_PART_ASLEEP, false},
    {"cpu_contention", "extra_cpu_contention_s",
     1U << RW_PART_QUEUED | 1U << RW_PART_HELPERS_QUEUED | 1U << RW_PART_STOLEN, true},
    {"io", "extra_io_s", 1U << RW_PART_STORAGE | 1U << RW_PART_COPYING, true},
    {"memory", "extra_memory_s", 1U << RW_PART_PAGING | 1U << RW_PART_FAULTS, true},
};

static const struct rw_cause unknown = {
    "unknown", "What it does in that time is not known.",
    "run again with this rank on another host: if the host stays slow, suspect the host; if the "
    "rank does, look at its share of the work",
    false};
static const struct rw_cause unknown_of_all = {
    "unknown", "What they do in that time is not known.",
    "look at what changed at that step, in the job and on its hosts", false};

void rw_measured_add(struct rw_measured *sum, struct rw_measured more)
{
    if (!isnan(more.own + more.normal))
        *sum = (struct rw_measured){sum->own + more.own, sum->normal + more.normal,
                                    sum->excess_ns + more.excess_ns, sum->steps + more.steps};
}

static double sum_of(const struct rw_outlays *parts, size_t cause)
{
    double ns = 0;
    for (int part = 0; part < RW_PARTS; part++)
        ns += causes[cause].parts >> part & 1 ? parts->ns[part] : 0;
    return ns;
}

struct rw_cause rw_find_cause(const struct rw_inquiry *inquiry, struct rw_draft *draft)
{
    struct rw_outlays parts = rw_split_excess(inquiry);
    size_t best = 0;
    for (size_t cause = 1; cause < RW_COUNT_OF(causes); cause++)
        if (sum_of(&parts, cause) > sum_of(&parts, best))
            best = cause;
    if (!inquiry->by_cpu && !(sum_of(&parts, best) > EXPLAINS * parts.excess_ns))
        return inquiry->slowdown ? unknown_of_all : unknown;

    int largest = __builtin_ctz(causes[best].parts);
    for (int part = largest; part < RW_PARTS; part++)
        if (causes[best].parts >> part & 1 && parts.ns[part] > parts.ns[largest])
            largest = part;
    struct rw_cause cause = {.name = causes[best].name, .of_host = causes[best].of_host};
    rw_explain(&cause, largest, &parts, inquiry, draft);
    return cause;
}

void rw_cause_metrics(const struct rw_inquiry *inquiry, Rw__Finding *finding,
                      struct rw_draft *draft)
{
    static const struct {
        const char *name;
        int measure;
        double unit;
    } figures[] = {{"run_queue_s", RW_WORK_QUEUED, 1e-9},
                   {"throttled_s", RW_SAMPLED + RW_THROTTLED, 1e-9},
                   {"storage_wait_s", RW_SAMPLED + RW_ON_STORAGE, 1e-9},
                   {"storage_read_bytes", RW_SAMPLED + RW_FETCHED, 1},
                   {"storage_written_bytes", RW_SAMPLED + RW_STORED, 1},
                   {"io_bytes", RW_SAMPLED + RW_MOVED, 1},
                   {"minor_faults", RW_SAMPLED + RW_FAULTED, 1},
                   {"major_faults", RW_SAMPLED + RW_PAGED_IN, 1},
                   {"memory_stall_s", RW_SAMPLED + RW_MEMORY_PRESSURE, 1e-9}};
    struct rw_outlays parts = rw_split_excess(inquiry);
    for (size_t cause = 0; cause < RW_COUNT_OF(causes); cause++)
        if (sum_of(&parts, cause) > 0)
            rw_draft_metric(draft, finding, causes[cause].metric, 1e-9 * sum_of(&parts, cause));
    for (size_t i = 0; i < RW_COUNT_OF(figures); i++) {
        double own = rw_own(inquiry->evidence, figures[i].measure);
        if (!(own > 0))
            continue;
        rw_draft_metric(draft, finding, figures[i].name, figures[i].unit * own);
        rw_draft_metric(draft, finding, rw_draft_text(draft, "normal_%s", figures[i].name),
                        figures[i].unit * rw_normal(inquiry->evidence, figures[i].measure));
    }
}

/* Only the ranks on either side are looked at, so that a large job costs no more. */
static bool has_cores_to_itself(const struct rw_attempt *attempt, int32_t number)
{
    const struct rw_resources *own = &attempt->ranks[number]->resources;
    int64_t end = rw_min(attempt->world_size, number + NEIGHBOURS);
    for (int64_t i = rw_max(0, number - NEIGHBOURS); i < end; i++)
        if (i != number && attempt->ranks[i] &&
            attempt->ranks[i]->resources.binding.key == own->binding.key)
            return false;
    return rw_is_bound(own, &own->binding);
}

bool rw_is_held_back(const struct rw_attempt *attempt, struct rw_peers *peers, size_t member,
                     double excess)
{
    /* A thread that wakes from I/O has to queue for a core again, so less of that is asked for. */
    return rw_peers_lead(peers, RW_SAMPLED + RW_THROTTLED, member) >= excess / 2 ||
           (rw_peers_lead(peers, RW_SAMPLED + RW_ON_STORAGE, member) >= excess / 4 &&
            rw_peers_lead(peers, RW_BLOCKED, member) >= excess / 4) ||
           (rw_peers_lead(peers, RW_WORK_QUEUED, member) >= excess / 2 &&
            has_cores_to_itself(attempt, (int32_t)peers->members[member].rank));
}
