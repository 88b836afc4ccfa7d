#include "cause_words.h"

#include "stats.h"
#include "words.h"

#include <math.h>
#include <stdio.h>

/* Something is named as the reason for time in the run queue if it can explain this much of it. */
#define EXPLAINS 0.33

/* Of a step: less memory pressure is not worth a word. */
#define NOTABLE_PRESSURE 0.01

/* Of the work's slowdown, which the core's own must reach to be named. */
#define SLOWER_CORE 0.8

#define MAX_MATES 64

#define MOVE_IT                                                                                    \
    "; then run again with it on another host, and suspect the host only if the slowness stays "   \
    "there"

const char rw_binding_suggestion[] =
    "give each rank cores of its own: mpirun --map-by slot:PE=N --bind-to core for N cores a rank "
    "(--report-bindings shows the result), or srun --cpus-per-task=N; and look for taskset, "
    "numactl or sched_setaffinity in the job's scripts";

struct speech {
    const struct rw_inquiry *inquiry;
    const struct rw_evidence *evidence;
    const struct rw_rank *rank; /* the one that stands for all; it may be NULL */
    struct rw_draft *draft;
    const char *normal; /* follows a normal figure */
    const char *whose;
    struct rw_cause *cause;
};

static double own(const struct speech *speech, enum rw_amount amount)
{
    return rw_own(speech->evidence, RW_SAMPLED + amount);
}

static double normal(const struct speech *speech, enum rw_amount amount)
{
    return rw_normal(speech->evidence, RW_SAMPLED + amount);
}

static struct rw_words say_ns(double ns)
{
    return ns < RW_US ? (struct rw_words){"none"} : rw_say_seconds(1e-9 * ns);
}

static struct rw_words say_bytes(double bytes)
{
    return bytes < 1 ? (struct rw_words){"none"} : rw_say_bytes(bytes);
}

static struct rw_words say_count(double count)
{
    struct rw_words words = {"none"};
    if (count >= 0.1)
        snprintf(words.text, sizeof(words.text), "%.*f", count < 10, count);
    return words;
}

/* As "3.0 ms a step in the run queue, against none for its peers". */
static char *compare(const struct speech *speech, int measure, struct rw_words (*say)(double),
                     const char *what)
{
    return rw_draft_text(speech->draft, "%s %s, against %s %s",
                         say(rw_own(speech->evidence, measure)).text, what,
                         say(rw_normal(speech->evidence, measure)).text, speech->normal);
}

#define ADD(speech, format, ...)                                                                   \
    ((speech)->cause->evidence =                                                                   \
         rw_draft_text((speech)->draft, "%s" format, (speech)->cause->evidence, __VA_ARGS__))

char *rw_say_cores(const struct rw_binding *binding, struct rw_draft *draft)
{
    return rw_draft_text(draft, "core%s %s", rw_plural(binding->count), binding->cores);
}

/* NaN if it is not known. */
static double ratio_of(const struct rw_rank *rank, enum rw_figure over, enum rw_figure under)
{
    const struct rw_figures *figures = &rank->resources.caller.last;
    return rw_has_figure(figures, over) && figures->of[under] > 0
               ? (double)figures->of[over] / (double)figures->of[under]
               : NAN;
}

static double usual_ratio(const struct speech *speech, enum rw_figure over, enum rw_figure under)
{
    const struct rw_attempt *attempt = speech->inquiry->attempt;
    double ratios[RW_ENOUGH_PEERS];
    size_t known = 0;
    for (uint32_t i = 0; i < attempt->world_size;
         i += 1 + attempt->world_size / (RW_ENOUGH_PEERS + 1))
        if (known < RW_ENOUGH_PEERS && attempt->ranks[i] && attempt->ranks[i] != speech->rank)
            known += !isnan(ratios[known] = ratio_of(attempt->ranks[i], over, under));
    return known ? rw_median(ratios, known) : NAN;
}

/* Only the clock is compared: other ranks spin while they wait, which changes all the rest. */
static void add_counters(struct speech *speech)
{
    if (!speech->rank || speech->inquiry->slowdown)
        return;
    double ghz = ratio_of(speech->rank, RW_CYCLES, RW_COUNTED_NS);
    double usual_ghz = usual_ratio(speech, RW_CYCLES, RW_COUNTED_NS);
    double per_cycle = ratio_of(speech->rank, RW_INSTRUCTIONS, RW_CYCLES);
    double misses = ratio_of(speech->rank, RW_CACHE_MISSES, RW_INSTRUCTIONS);
    if (!isnan(ghz + usual_ghz))
        ADD(speech, " It gets %.2f billion cycles a second of CPU time; other ranks get %.2f.", ghz,
            usual_ghz);
    if (!isnan(per_cycle + misses))
        ADD(speech, " It runs %.2f instructions a cycle, with %.1f cache misses in 1,000.",
            per_cycle, 1000 * misses);
}

static void explain_compute(struct speech *speech, enum rw_outlay part)
{
    bool all = speech->inquiry->slowdown, many = speech->inquiry->rank_count > 1;
    const struct rw_evidence *evidence = speech->evidence;
    double loop = rw_own(evidence, RW_CORE_LOOP) / rw_normal(evidence, RW_CORE_LOOP);
    double work = rw_own(evidence, RW_WORK) / rw_normal(evidence, RW_WORK);
    const char *subject = many ? "They spend" : "It spends";
    speech->cause->suggestion =
        all ? "look at what changed in the work at that step, such as the size of the batches; if "
              "nothing did, look at the processors' clocks and temperatures"
            : "check that it has the same share of the work as its peers" MOVE_IT;
    if (part == RW_PART_HELPERS) {
        ADD(speech, "The extra time goes to computing in %s other threads: %s.", speech->whose,
            compare(speech, RW_HELPERS, say_ns, "of CPU time a step"));
    } else if (loop - 1 >= SLOWER_CORE * (work - 1) && work > 1 && !speech->inquiry->not_core) {
        ADD(speech, "%s the extra time computing on %s a fixed loop %.0f%% slower than %s.",
            subject, many ? "slower cores, which run" : "a slower core, which runs",
            100 * (loop - 1), all ? "before" : "the peers' cores");
        speech->cause->suggestion = "look at the processor's clock and temperature, and at what "
                                    "runs on the twin threads of the job's cores";
    } else {
        ADD(speech, "%s the extra time computing: %s.", subject,
            many ? "they have more to do, or slower processors"
                 : "it has more to do, or a slower processor");
    }
    add_counters(speech);
}

static void explain_sleep(struct speech *speech, double ns)
{
    bool watched = speech->evidence->of[RW_SAMPLED + RW_GLANCED].own > 0;
    ADD(speech,
        "The extra time is spent off the CPU by %s own doing, %s a step: asleep, or "
        "waiting for %s.",
        speech->whose, say_ns(ns).text,
        watched ? "a lock, a device or another process" : "I/O, a lock or a device");
    speech->cause->suggestion =
        speech->inquiry->slowdown
            ? "look for a new wait at that step, such as for a server or a lock"
            : "look at what this rank waits for that its peers do not" MOVE_IT;
}

/* Names the ranks that are bound to the same cores. Returns whether those are too few for them. */
static bool add_binding(struct speech *speech, const struct rw_binding *binding)
{
    const struct rw_attempt *attempt = speech->inquiry->attempt;
    int32_t mates[MAX_MATES];
    size_t count = 0;
    for (uint32_t i = 0; i < attempt->world_size && count < MAX_MATES; i++) {
        const struct rw_rank *other = attempt->ranks[i];
        if (other && other != speech->rank &&
            (other->resources.binding.key == binding->key ||
             other->resources.crowded.key == binding->key))
            mates[count++] = other->rank;
    }
    const char *who = speech->inquiry->rank_count == 1
                          ? "It"
                          : rw_draft_text(speech->draft, "Rank %d", speech->rank->rank);
    if (!rw_is_bound(&speech->rank->resources, binding)) {
        if (count >= binding->count)
            ADD(speech, " %s shares %u core%s with %s.", who, binding->count,
                rw_plural(binding->count), rw_say_ranks(mates, count).text);
        return false;
    }
    ADD(speech, " %s is bound to %s", who, rw_say_cores(binding, speech->draft));
    if (count)
        ADD(speech, ", as %s %s", count == 1 ? "is" : "are", rw_say_ranks(mates, count).text);
    ADD(speech, "%s", ".");
    return count >= binding->count;
}

static void explain_queue(struct speech *speech, double ns)
{
    ADD(speech, "The cause is CPU contention: %s.",
        compare(speech, RW_WORK_QUEUED, say_ns, "a step in the run queue"));
    speech->cause->suggestion = "look for other processes on the host (top), and give each rank "
                                "cores of its own (mpirun --bind-to core --report-bindings)";
    if (!speech->rank)
        return;
    const struct rw_resources *resources = &speech->rank->resources;
    if (own(speech, RW_THROTTLED) >= EXPLAINS * ns) {
        ADD(speech, " A control group's CPU quota of %.3g cores holds it back for %s a step.",
            (double)resources->quota_millicores / 1000, say_ns(own(speech, RW_THROTTLED)).text);
        speech->cause->suggestion =
            "raise or remove the CPU limit (cpu.max or cpu.cfs_quota_us; limits.cpu in Kubernetes, "
            "--cpus in Docker), or run fewer threads under it";
        return;
    }
    const struct rw_binding *binding = rw_crowded_binding(resources);
    bool shared = binding->cores && add_binding(speech, binding);
    double step_ns = rw_own(speech->evidence, RW_WORK) + rw_own(speech->evidence, RW_SPINNING);
    double helpers_ns = rw_own(speech->evidence, RW_HELPERS);
    if (shared) {
        speech->cause->suggestion = rw_binding_suggestion;
    } else if (resources->rival.name && resources->rival.percent * step_ns / 100 >= EXPLAINS * ns) {
        ADD(speech, " The busiest other process there is %s (pid %d), with %u%% of a core.",
            resources->rival.name, resources->rival.pid, resources->rival.percent);
        speech->cause->suggestion = rw_draft_text(
            speech->draft,
            "stop process %d on %s, or move it to other cores (taskset); if it is part of the job, "
            "give the rank more cores (mpirun --map-by slot:PE=N)",
            resources->rival.pid, speech->rank->host);
    } else if (helpers_ns >= EXPLAINS * ns + (binding->count - 1.0) * step_ns / 2) {
        ADD(speech, " The rank's own other threads use %s of CPU time a step.",
            say_ns(helpers_ns).text);
        speech->cause->suggestion = "give the rank more cores (mpirun --map-by slot:PE=N), or "
                                    "fewer threads (OMP_NUM_THREADS)";
    }
}

static void explain_helpers_queue(struct speech *speech)
{
    ADD(speech, "The cause is CPU contention in %s other threads: %s.", speech->whose,
        compare(speech, RW_SAMPLED + RW_HELPERS_QUEUED, say_ns, "a step in the run queue"));
    speech->cause->suggestion =
        "look for other processes on the host (top), and give the rank as many cores as it has "
        "busy threads (mpirun --map-by slot:PE=N, OMP_NUM_THREADS)";
}

static void explain_stolen(struct speech *speech, double ns)
{
    ADD(speech,
        "The cause is CPU contention outside the virtual machine: %s a step are lost without any "
        "sleep, while the hypervisor takes %s from the host's cores.",
        say_ns(ns).text, say_ns(own(speech, RW_STOLEN)).text);
    speech->cause->suggestion = "move the rank to another host, or to one with dedicated cores";
}

static void explain_io(struct speech *speech, const struct rw_outlays *parts)
{
    double wait_ns = parts->ns[RW_PART_STORAGE], copy_ns = parts->ns[RW_PART_COPYING];
    ADD(speech, "The cause is I/O: %s more a step, mostly %s.", say_ns(wait_ns + copy_ns).text,
        wait_ns > copy_ns ? "waiting for storage" : "in the kernel's reading and writing");
    double more_read = own(speech, RW_FETCHED) - normal(speech, RW_FETCHED);
    double more_written = own(speech, RW_STORED) - normal(speech, RW_STORED);
    bool writes = fmax(more_read, more_written) > 0
                      ? more_written > more_read
                      : own(speech, RW_STORED) > own(speech, RW_FETCHED);
    enum rw_amount amount = writes ? RW_STORED : RW_FETCHED;
    const char *what = writes ? "a step are written to storage" : "a step are read from storage";
    if (!(own(speech, amount) >= 1) ||
        (copy_ns > wait_ns && own(speech, amount) < own(speech, RW_MOVED) / 2)) {
        amount = RW_MOVED;
        what = "a step are read or written";
    }
    if (own(speech, amount) >= 1)
        ADD(speech, " %s.", compare(speech, RW_SAMPLED + amount, say_bytes, what));

    if (!(own(speech, amount) > 1.25 * normal(speech, amount)))
        speech->cause->suggestion =
            "the amount of data is as usual, so look at the disk or file server, and at what else "
            "uses it (iostat -x, nfsiostat)";
    else if (amount == RW_STORED)
        speech->cause->suggestion = "find what is written in each step, such as logs or "
                                    "checkpoints; sync less often, or write from another thread";
    else
        speech->cause->suggestion =
            "find which files are used in each step (strace -y -e trace=read,write -p PID); keep "
            "them in memory or on a local disk, or use them from another thread, ahead of need";
}

/* Returns whether memory is short. */
static bool add_shortage(struct speech *speech)
{
    double stall_ns = own(speech, RW_MEMORY_PRESSURE);
    bool pressed = stall_ns > NOTABLE_PRESSURE * rw_own(speech->evidence, RW_WORK);
    const struct rw_resources *resources = speech->rank ? &speech->rank->resources : NULL;
    if (pressed)
        ADD(speech, " Threads on the host stall for memory for %s a step.", say_ns(stall_ns).text);
    if (!resources)
        return pressed;
    if (resources->peak_swapped_kib)
        ADD(speech, " Up to %s of rank %d is swapped out.",
            say_bytes(1024.0 * (double)resources->peak_swapped_kib).text, speech->rank->rank);
    if (pressed && resources->memory_limit_kib)
        ADD(speech, " A control group limits it to %s.",
            say_bytes(1024.0 * (double)resources->memory_limit_kib).text);
    return pressed || resources->peak_swapped_kib;
}

static void explain_memory(struct speech *speech, const struct rw_outlays *parts)
{
    double wait_ns = parts->ns[RW_PART_PAGING], fault_ns = parts->ns[RW_PART_FAULTS];
    ADD(speech, "The cause is memory: %s more a step, mostly %s.", say_ns(wait_ns + fault_ns).text,
        wait_ns > fault_ns ? "waiting for pages" : "in the kernel's handling of pages");
    bool major = own(speech, RW_PAGED_IN) - normal(speech, RW_PAGED_IN) > fault_ns / RW_MS ||
                 (wait_ns > fault_ns && own(speech, RW_PAGED_IN) > 0);
    enum rw_amount amount = major ? RW_PAGED_IN : RW_FAULTED;
    if (own(speech, amount) > 0)
        ADD(speech, " There are %s.",
            compare(speech, RW_SAMPLED + amount, say_count,
                    major ? "major page faults a step" : "minor page faults a step"));
    if (add_shortage(speech) || (wait_ns > fault_ns && !major))
        speech->cause->suggestion =
            "free memory on the host, raise the job's memory limit, or use less (smaller batches, "
            "fewer loader workers)";
    else if (major)
        speech->cause->suggestion = "a mapped file is read page by page: keep it in memory, read "
                                    "it ahead (MADV_WILLNEED), or move it to faster storage";
    else
        speech->cause->suggestion =
            "reuse large buffers instead of allocating them in each step, or make the allocator "
            "keep them (MALLOC_MMAP_THRESHOLD_ and MALLOC_TRIM_THRESHOLD_, or tcmalloc)";
}

/* Of several ranks, the one that was longest in the run queue. */
static const struct rw_rank *stand_in(const struct rw_inquiry *inquiry)
{
    const struct rw_rank *found = NULL;
    for (size_t i = 0; i < inquiry->rank_count; i++) {
        const struct rw_rank *rank = inquiry->attempt->ranks[inquiry->ranks[i]];
        if (rank && (!found || rw_grown(&rank->resources.caller, RW_QUEUE_NS) >
                                   rw_grown(&found->resources.caller, RW_QUEUE_NS)))
            found = rank;
    }
    return found;
}

void rw_explain(struct rw_cause *cause, enum rw_outlay part, const struct rw_outlays *parts,
                const struct rw_inquiry *inquiry, struct rw_draft *draft)
{
    const char *whose = inquiry->rank_count == 1 ? "its" : "their";
    struct speech speech = {inquiry,
                            inquiry->evidence,
                            stand_in(inquiry),
                            draft,
                            inquiry->slowdown ? "before"
                                              : rw_draft_text(draft, "for %s peers", whose),
                            whose,
                            cause};
    cause->evidence = "";
    if (part == RW_PART_COMPUTING || part == RW_PART_HELPERS)
        explain_compute(&speech, part);
    else if (part == RW_PART_ASLEEP)
        explain_sleep(&speech, parts->ns[part]);
    else if (part == RW_PART_QUEUED)
        explain_queue(&speech, parts->ns[part]);
    else if (part == RW_PART_HELPERS_QUEUED)
        explain_helpers_queue(&speech);
    else if (part == RW_PART_STOLEN)
        explain_stolen(&speech, parts->ns[part]);
    else if (part == RW_PART_STORAGE || part == RW_PART_COPYING)
        explain_io(&speech, parts);
    else
        explain_memory(&speech, parts);
}
