#include "cause_parts.h"

#include <math.h>

/* What the kernel's work costs on a quick machine. They weigh I/O against faults. */
#define BYTE_NS 0.15
#define CALL_NS 300.0
#define FAULT_NS 500.0
#define PAGE_BYTES 4096.0

/* How many times as long it can take. A fault can clear 2 MiB. */
#define SLOWEST_IO 40
#define SLOWEST_FAULT 500

/* The kernel's work also slows the code around it, whose caches it empties. */
#define COLD_CACHES 1.2

/* A disk's seek; no major fault is expected to take longer. */
#define SLOWEST_PAGE_IN_NS (20.0 * RW_MS)

/* With fewer glances in the extra sleep, they cannot show that it was not for storage. A thread
 * nearly always waits for what it reads, and often not for what it writes. */
#define FEW_FOR_READS 20
#define FEW_FOR_WRITES 5

/* Glances see only a small part of waits that are shorter, as for a fast disk. */
#define BRIEF_WAIT_NS 2e5

/* A step: a thread that sleeps more rarely loses its time against its will. */
#define NEVER_SLEEPS 0.05

/* Of a rank's work, as its other threads' CPU time: they then do part of that work. */
#define HELPERS_WORK 0.4

/* Queued time for each unit of CPU time, past which the ranks mostly sleep and it is noise. */
#define MAX_STRETCH 4

double rw_own(const struct rw_evidence *evidence, int measure)
{
    const struct rw_measured *sum = &evidence->of[measure];
    return sum->steps > 0 ? sum->own / sum->steps : NAN;
}

double rw_normal(const struct rw_evidence *evidence, int measure)
{
    const struct rw_measured *sum = &evidence->of[measure];
    return sum->steps > 0 ? sum->normal / sum->steps : NAN;
}

/* 0 where it is unknown, or less than normal. */
static double more(const struct rw_evidence *evidence, int measure)
{
    return fmax(0, rw_own(evidence, measure) - rw_normal(evidence, measure));
}

static double io_cost_ns(const double *amounts)
{
    return fmax(0, BYTE_NS * amounts[RW_MOVED] + CALL_NS * amounts[RW_MOVES]);
}

/* Reading into a new buffer faults on each of its pages, which is part of the reading. */
static double fault_cost_ns(const double *amounts)
{
    return FAULT_NS * fmax(0, amounts[RW_FAULTED] + amounts[RW_PAGED_IN] -
                                  fmax(0, amounts[RW_MOVED]) / PAGE_BYTES);
}

enum rw_outlay rw_kernel_part(const double amounts[RW_AMOUNTS], double ns)
{
    double io_ns = io_cost_ns(amounts), fault_ns = fault_cost_ns(amounts);
    bool may_be_io = SLOWEST_IO * io_ns >= ns, may_be_faults = SLOWEST_FAULT * fault_ns >= ns;
    if (amounts[RW_MEMORY_PRESSURE] >= ns / 2 ||
        (may_be_faults && (!may_be_io || fault_ns > io_ns)))
        return RW_PART_FAULTS;
    return may_be_io ? RW_PART_COPYING : RW_PART_COMPUTING;
}

enum rw_outlay rw_stall_part(const double amounts[RW_AMOUNTS], double ns)
{
    /* What came from storage and was not asked for by a call came by faults. */
    bool by_faults =
        amounts[RW_PAGED_IN] * SLOWEST_PAGE_IN_NS >= ns &&
        !(amounts[RW_MOVED] >= fmax(amounts[RW_FETCHED], PAGE_BYTES * amounts[RW_PAGED_IN]) / 2);
    return by_faults || amounts[RW_ON_MEMORY] > amounts[RW_ON_STORAGE] ||
                   amounts[RW_MEMORY_PRESSURE] >= ns / 2
               ? RW_PART_PAGING
               : RW_PART_STORAGE;
}

struct split {
    const struct rw_evidence *evidence;
    double own[RW_AMOUNTS];
    double more[RW_AMOUNTS]; /* but pressure is whole, as peers on its host see the same */
    struct rw_outlays parts;
};

/* What stands in for glances where they are too few. */
static bool may_have_stalled(const struct split *split, double off_ns)
{
    const double *own = split->own, *extra = split->more;
    bool more_bytes = extra[RW_FETCHED] + extra[RW_STORED] >
                      fmax(PAGE_BYTES, own[RW_FETCHED] + own[RW_STORED]) / 4;
    bool more_faults = extra[RW_PAGED_IN] > fmax(1, own[RW_PAGED_IN]) / 2;
    return own[RW_MEMORY_PRESSURE] >= off_ns / 2 ||
           ((more_bytes || more_faults) && extra[RW_SLEPT] >= 0.5 &&
            !(own[RW_IO_PRESSURE] < off_ns / 8));
}

/* How much of the extra time off the CPU was for storage or memory. Glances are few, so once they
 * show that most of it was, all of it counts. */
static double stalled_ns(const struct split *split, double off_ns)
{
    const struct rw_evidence *evidence = split->evidence;
    double step_ns =
        rw_own(evidence, RW_RUNNING) + rw_own(evidence, RW_QUEUED) + rw_own(evidence, RW_BLOCKED);
    double glance_ns = step_ns / evidence->of[RW_SAMPLED + RW_GLANCED].own;
    double seen_ns = split->more[RW_ON_STORAGE] + split->more[RW_ON_MEMORY];
    double normal_ns = fmax(0, rw_normal(evidence, RW_SAMPLED + RW_ON_STORAGE));

    double noise_ns = sqrt(glance_ns * normal_ns);
    int few = split->more[RW_FETCHED] > split->more[RW_STORED] ? FEW_FOR_READS : FEW_FOR_WRITES;
    bool brief = off_ns < BRIEF_WAIT_NS * split->more[RW_SLEPT];
    bool refuted = !brief && off_ns >= few * glance_ns && off_ns >= 4 * noise_ns &&
                   seen_ns < off_ns / 8 + noise_ns;
    if (may_have_stalled(split, off_ns) && !refuted)
        return off_ns;
    /* Where normal ranks hardly stall, a few glances cannot be chance. */
    double enough_ns = fmax(off_ns / 4, off_ns / 2 - sqrt(glance_ns * off_ns / 2) + noise_ns);
    return seen_ns >= fmax(1.5 * glance_ns, fmin(off_ns / 2, enough_ns))
               ? off_ns
               : fmin(seen_ns, off_ns / 2);
}

static void split_sleep(struct split *split, double off_ns)
{
    double *ns = split->parts.ns, stall_ns = stalled_ns(split, off_ns);
    /* The same work on slower storage shows in no count. */
    bool same_work = split->more[RW_PAGED_IN] < split->own[RW_PAGED_IN] / 4 &&
                     !(split->more[RW_MOVED] > split->own[RW_MOVED] / 4);
    ns[rw_stall_part(same_work ? split->own : split->more, stall_ns)] = stall_ns;
    off_ns -= stall_ns;
    if (split->own[RW_SLEPT] < NEVER_SLEEPS && split->own[RW_STOLEN] >= off_ns / 2)
        ns[RW_PART_STOLEN] = off_ns;
    else if (more(split->evidence, RW_HELPERS) >= off_ns / 2)
        ns[RW_PART_HELPERS] = off_ns;
    else
        ns[RW_PART_ASLEEP] = off_ns;
}

/* Ranks that yield while they wait do so in the kernel, so a peer's time there can hide this one's.
 * What is more than all its time in calls is surely part of its work. */
static void split_running(struct split *split, double on_ns, double stretch)
{
    const struct rw_evidence *evidence = split->evidence;
    double spin_ns = fmax(0, fmin(rw_own(evidence, RW_SPINNING),
                                  rw_own(evidence, RW_RUNNING) - rw_own(evidence, RW_WORK_CPU)));
    double in_work_ns = split->own[RW_IN_KERNEL] - spin_ns;
    double new_share = (io_cost_ns(split->more) + fault_cost_ns(split->more)) /
                       fmax(1, io_cost_ns(split->own) + fault_cost_ns(split->own));
    double kernel_ns =
        fmin(on_ns, COLD_CACHES * fmax(split->more[RW_IN_KERNEL], in_work_ns * new_share));
    enum rw_outlay part = rw_kernel_part(split->more, kernel_ns);
    if (part == RW_PART_COMPUTING && split->more[RW_IN_KERNEL] > spin_ns)
        part = rw_kernel_part(split->own, split->own[RW_IN_KERNEL]);
    split->parts.ns[RW_PART_COMPUTING] = stretch * (on_ns - kernel_ns);
    split->parts.ns[part] += stretch * kernel_ns;
}

/* A thread that waits for others that have no core sleeps or spins. */
static void blame_helpers_queue(struct split *split)
{
    const struct rw_evidence *evidence = split->evidence;
    double *ns = split->parts.ns, queued_ns = split->more[RW_HELPERS_QUEUED];
    double waiting_ns = ns[RW_PART_ASLEEP] + ns[RW_PART_COMPUTING] + ns[RW_PART_HELPERS];
    if (rw_own(evidence, RW_HELPERS) >= HELPERS_WORK * rw_normal(evidence, RW_WORK) &&
        queued_ns >= waiting_ns / 2 && queued_ns >= split->own[RW_HELPERS_QUEUED] * 2 / 3) {
        ns[RW_PART_HELPERS_QUEUED] = waiting_ns;
        ns[RW_PART_ASLEEP] = ns[RW_PART_COMPUTING] = ns[RW_PART_HELPERS] = 0;
    }
}

struct rw_outlays rw_split_excess(const struct rw_inquiry *inquiry)
{
    const struct rw_evidence *evidence = inquiry->evidence;
    struct split split = {.evidence = evidence};
    for (int amount = 0; amount < RW_AMOUNTS; amount++) {
        split.own[amount] = rw_own(evidence, RW_SAMPLED + amount);
        split.more[amount] = more(evidence, RW_SAMPLED + amount);
    }
    split.more[RW_MEMORY_PRESSURE] = split.own[RW_MEMORY_PRESSURE];
    double off_ns = more(evidence, RW_BLOCKED);
    if (off_ns > 0)
        split_sleep(&split, off_ns);
    if (inquiry->by_cpu) {
        /* On crowded cores, a little sleep is the samples' error. */
        double *ns = split.parts.ns;
        ns[RW_PART_ASLEEP] = ns[RW_PART_HELPERS] = ns[RW_PART_STOLEN] = 0;
        split.parts.excess_ns =
            ns[RW_PART_STORAGE] + ns[RW_PART_PAGING] + more(evidence, RW_WORK_CPU);
        split_running(&split, more(evidence, RW_WORK_CPU), 1);
        return split.parts;
    }
    const struct rw_measured *sampled = &evidence->of[RW_RUNNING];
    if (!(sampled->excess_ns > 0 && sampled->steps > 0))
        return (struct rw_outlays){0};
    double excess_ns = split.parts.excess_ns = sampled->excess_ns / sampled->steps;
    double queued_ns = more(evidence, RW_WORK_QUEUED);
    double in_work_ns = fmax(rw_own(evidence, RW_RUNNING) - rw_own(evidence, RW_SPINNING),
                             rw_own(evidence, RW_WORK_CPU));
    double on_ns = fmax(0, fmin(excess_ns - off_ns - queued_ns, in_work_ns));

    /* Where all ranks share cores, more work also means more time in the run queue. */
    double ratio = rw_normal(evidence, RW_WORK_QUEUED) / rw_normal(evidence, RW_WORK_CPU);
    double induced_ns = ratio < MAX_STRETCH ? fmin(queued_ns, ratio * on_ns) : 0;
    split.parts.ns[RW_PART_QUEUED] = queued_ns - induced_ns;
    if (on_ns > 0)
        split_running(&split, on_ns, 1 + induced_ns / on_ns);
    blame_helpers_queue(&split);
    return split.parts;
}
