/* Carries out a round's jobs: all at once, but one at a time on each machine. */
#include "bounds.h"
#include "state.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* A job that has taken this share of its patience is waiting for something, and gives up its turn.
 */
#define TURN_SHARE 4

/* A driver can take long to start. Until another host has shown how long, only this is too long. */
#define GPU_PATIENCE_NS (60 * RW_SECOND)
#define GPU_PATIENCE_FACTOR 3

/* At the deadline, a job hangs if it has had half its patience and this many times the others'
 * time.
 */
#define LAST_CALL_FACTOR 5

/* Less CPU time than this in a beat is a library's idle threads. */
#define STIRRING_NS (2 * RW_MS)

/* With more hosts than this on a machine, each gets a shorter window. */
#define ROOMY_HOSTS 8
#define LEAST_WINDOW_SHARE 4

static int sides_of(const struct rw_job *job)
{
    return job->members[1] ? 2 : 1;
}

static int64_t patience_for(const struct rw_sweep *sweep, enum rw_task task)
{
    int64_t patience_ns = rw_task_rules[task].patience_ns;
    if (rw_task_rules[task].stage == 0)
        return patience_ns;
    return sweep->slowest_ns[task]
               ? rw_max(patience_ns, GPU_PATIENCE_FACTOR * sweep->slowest_ns[task])
               : GPU_PATIENCE_NS;
}

void rw_tell(struct rw_sweep *sweep, const struct rw_member *member)
{
    Rw__ToProbe message = RW__TO_PROBE__INIT;
    Rw__ProbeOrder order = RW__PROBE_ORDER__INIT;
    const struct rw_job *job = sweep->ended ? NULL : member->job;
    RW_SET(&message, known, true);
    RW_SET(&message, dismissed, sweep->ended);
    if (job) {
        int64_t window_ns = rw_task_rules[job->task].window_ns;
        order.id = job->order;
        order.task = job->task;
        order.window_ns =
            rw_max(window_ns / LEAST_WINDOW_SHARE,
                   window_ns * ROOMY_HOSTS / rw_max(ROOMY_HOSTS, member->host->machine->hosts));
        order.folder = (char *)sweep->config.folder;
        message.order = &order;
    }
    if (job && job->members[1]) {
        const struct rw_member *partner = job->members[job->members[0] == member];
        order.address = member->host->interface->address;
        order.partner_address = partner->host->interface->address;
        RW_SET(&order, partner_port, partner->hello->port);
        RW_SET(&order, token, rw_mix(sweep->config.secret, job->order));
        RW_SET(&order, goes_first, job->members[0] == member);
    }
    sweep->config.send(sweep->config.context, member->id, &message);
}

static void take_gpu(struct rw_sweep *sweep, struct rw_swept *host, const Rw__ProbeGpu *given)
{
    Rw__ProbeGpu *gpu = rw_arena_copy(&sweep->arena, given, sizeof(*given));
    gpu->pci = rw_sweep_text(sweep, given->pci);
    gpu->model = rw_sweep_text(sweep, given->model);
    if (!gpu->has_tflop_per_s || !isfinite(gpu->tflop_per_s))
        gpu->tflop_per_s = 0;
    for (size_t i = 0; i < host->gpus.count; i++) {
        if (strcmp(host->gpus.items[i]->pci, gpu->pci) == 0) {
            gpu->tflop_per_s = fmax(gpu->tflop_per_s, host->gpus.items[i]->tflop_per_s);
            host->gpus.items[i] = gpu;
            return;
        }
    }
    if (host->gpus.count < RW_MAX_PROBED_GPUS)
        RW_PUSH(host->gpus, gpu);
}

void rw_take_result(struct rw_sweep *sweep, struct rw_member *member, const Rw__ProbeResult *result)
{
    struct rw_job *job = member->job;
    if (!job || result->order != job->order || result->outcome >= RW_OUTCOME_COUNT)
        return;
    int side = job->members[0] != member;
    if (job->answered[side])
        return;
    job->answered[side] = true;
    struct rw_trial *trial = &job->results[side];
    trial->outcome = result->outcome;
    trial->disturbed = result->disturbed;
    trial->error = rw_sweep_text(sweep, result->error);
    if (rw_has_failed(trial) && !trial->error)
        trial->error = "it gave no reason";
    for (size_t i = 0; i < result->n_figures; i++) {
        const Rw__ProbeFigure *figure = result->figures[i];
        if (figure->measure < RW_MEASURE_COUNT && figure->value > 0 && isfinite(figure->value) &&
            rw_measure_rules[figure->measure].task == job->task)
            trial->merits[figure->measure] = rw_merit(figure->measure, figure->value);
    }
    if (result->like)
        member->host->like[job->task] = rw_sweep_text(sweep, result->like);
    for (size_t i = 0; i < result->n_gpus; i++)
        take_gpu(sweep, member->host, result->gpus[i]);
    if (result->n_gpus)
        trial->merits[RW_MEASURE_GPU_COUNT] = (double)member->host->gpus.count;
    if (trial->outcome == RW_OUTCOME_DONE)
        sweep->slowest_ns[job->task] =
            rw_max(rw_max(1, sweep->slowest_ns[job->task]), sweep->now_ns - job->began_ns);
}

/* Ranks that see different GPUs each measure their own, for one trial of the host. */
static void record_alone(struct rw_swept *host, const struct rw_trial *trial)
{
    struct rw_trial *last = host->trials.count ? &host->trials.items[host->trials.count - 1] : NULL;
    if (!last || last->task != trial->task || last->round != trial->round) {
        RW_PUSH(host->trials, *trial);
        return;
    }
    if (trial->outcome > last->outcome || (trial->outcome == last->outcome && !last->error)) {
        last->outcome = trial->outcome;
        last->error = trial->error;
    }
    last->disturbed |= trial->disturbed;
    for (int measure = 0; measure < RW_MEASURE_COUNT; measure++)
        last->merits[measure] = (measure == RW_MEASURE_GPU_COUNT ? fmax : fmin)(
            last->merits[measure], trial->merits[measure]);
}

/* Whatever befalls either side befalls the pair. Only other pairs can tell whose doing it is. */
static void record_pair(const struct rw_job *job)
{
    const struct rw_trial *worse =
        &job->results[job->results[1].outcome > job->results[0].outcome || !job->results[0].error];
    for (int side = 0; side < 2; side++) {
        const struct rw_trial *other = &job->results[!side];
        struct rw_trial trial = job->results[side];
        if (trial.outcome == RW_OUTCOME_ABSENT || other->outcome == RW_OUTCOME_ABSENT) {
            trial = rw_blank_trial(job->task, trial.round);
            trial.outcome = RW_OUTCOME_ABSENT;
        } else if (rw_has_failed(&trial) || rw_has_failed(other)) {
            trial = rw_blank_trial(job->task, trial.round);
            trial.outcome = RW_OUTCOME_FAILED;
            trial.error = worse->error;
        } else {
            trial.disturbed |= other->disturbed;
            trial.merits[RW_MEASURE_RECEIVE] = other->merits[RW_MEASURE_SEND];
        }
        trial.partner = job->members[!side]->host;
        trial.first = side == 0;
        RW_PUSH(job->members[side]->host->trials, trial);
    }
}

static void release(struct rw_sweep *sweep, struct rw_job *job)
{
    job->over = true;
    for (int side = 0; job->order && side < sides_of(job); side++) {
        struct rw_member *member = job->members[side];
        member->job = NULL;
        if (member->host->machine->holder == job)
            member->host->machine->holder = NULL;
        if (!job->answered[side])
            rw_tell(sweep, member);
    }
}

void rw_take_progress(struct rw_sweep *sweep, struct rw_member *member, uint64_t worked_ns)
{
    int64_t total_ns = (int64_t)(worked_ns % RW_MAX_TIME_NS);
    if (total_ns - member->worked_ns >= STIRRING_NS)
        member->stirred_ns = sweep->now_ns;
    member->worked_ns = total_ns;
}

/* A job that gets a little CPU time is starved, and one that has had plenty spins. A probe that has
 * missed a beat may be frozen, which is no fault of its task. */
static bool is_stuck(const struct rw_sweep *sweep, const struct rw_member *member,
                     int64_t patience_ns)
{
    return sweep->now_ns - member->job->began_ns >= patience_ns &&
           sweep->now_ns - member->heard_ns <= 2 * RW_BEAT_NS &&
           (sweep->now_ns - member->stirred_ns >= patience_ns / 2 ||
            member->worked_ns >= patience_ns);
}

static void watch(struct rw_sweep *sweep, struct rw_job *job, int64_t patience_ns)
{
    int64_t waited_ns = sweep->now_ns - job->began_ns;
    for (int side = 0; side < sides_of(job); side++)
        if (!job->answered[side] && !is_stuck(sweep, job->members[side], patience_ns))
            return;
    for (int side = 0; side < sides_of(job); side++) {
        if (job->answered[side])
            continue;
        char text[64];
        snprintf(text, sizeof(text), "it had not ended after %.0f s",
                 (double)waited_ns / RW_SECOND);
        job->results[side].outcome = RW_OUTCOME_STUCK;
        job->results[side].error = rw_sweep_text(sweep, text);
    }
    if (job->members[1])
        record_pair(job);
    else
        record_alone(job->members[0]->host, &job->results[0]);
    release(sweep, job);
}

static bool may_begin(const struct rw_sweep *sweep, const struct rw_job *job)
{
    for (int side = 0; side < sides_of(job); side++) {
        const struct rw_member *member = job->members[side];
        const struct rw_job *holder = member->host->machine->holder;
        if (member->job)
            return false;
        if (holder && !(job->task == RW_TASK_GPU && holder->members[0]->host == member->host) &&
            sweep->now_ns - holder->began_ns < rw_task_rules[holder->task].patience_ns / TURN_SHARE)
            return false;
    }
    return true;
}

static void begin(struct rw_sweep *sweep, struct rw_job *job)
{
    job->order = ++sweep->orders;
    job->began_ns = sweep->now_ns;
    for (int side = 0; side < sides_of(job); side++) {
        job->results[side] = rw_blank_trial(job->task, sweep->round);
        job->members[side]->job = job;
        job->members[side]->host->machine->holder = job;
        rw_tell(sweep, job->members[side]);
    }
}

bool rw_run_jobs(struct rw_sweep *sweep)
{
    struct rw_job *end = sweep->jobs.items + sweep->jobs.count;
    for (struct rw_job *job = sweep->jobs.items; job < end; job++) {
        for (int side = 0; !job->over && side < sides_of(job); side++)
            if (!rw_is_present(sweep, job->members[side]))
                release(sweep, job);
        if (!job->over && job->order)
            watch(sweep, job, patience_for(sweep, job->task));
    }
    bool left = false;
    for (struct rw_job *job = sweep->jobs.items; job < end; job++) {
        if (!job->over && !job->order && may_begin(sweep, job))
            begin(sweep, job);
        left |= !job->over;
    }
    return left;
}

void rw_cut_jobs(struct rw_sweep *sweep)
{
    for (size_t i = 0; i < sweep->jobs.count; i++) {
        struct rw_job *job = &sweep->jobs.items[i];
        int64_t slowest_ns = sweep->slowest_ns[job->task];
        if (job->over || !job->order)
            continue;
        job->members[0]->host->unfinished_ns[job->task] = sweep->now_ns - job->began_ns;
        if (slowest_ns && sweep->now_ns >= sweep->config.deadline_ns)
            watch(sweep, job,
                  rw_max(rw_task_rules[job->task].patience_ns / 2, LAST_CALL_FACTOR * slowest_ns));
    }
}
