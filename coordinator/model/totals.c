#include "totals.h"

#include "totals_gpu.h"
#include "totals_profile.h"
#include "totals_series.h"
#include "words.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* A status that comes this soon after the coordinator's return had been waiting for it. */
#define OVERDUE_NS (5 * RW_SECOND)

/* With a wider error the drift is only the middle of what a clock can do, and no measurement. */
#define MAX_DRIFT_ERROR 500e-6

static char *describe_marker(struct rw_draft *draft, const struct rw_attempt *attempt)
{
    if (attempt->steps.marked)
        return rw_draft_text(draft, "one update of the optimizer, or one mark of the job's own");
    const struct rw_pattern *pattern = &attempt->steps.pattern;
    const struct rw_op_info *op = &rw_ops[pattern->marker.op];
    char *call = pattern->stride > 1
                     ? rw_draft_text(draft, "%u calls of %s", pattern->stride, op->name)
                     : rw_draft_text(draft, "one %s", op->name);
    if (pattern->which == 0 && op->sync == RW_SYNC_ALL && pattern->marker.bytes)
        call = rw_draft_text(draft, "%s (%s)", call, rw_say_bytes(pattern->marker.bytes).text);
    call = rw_draft_text(draft, "%s on rank %d", call, attempt->pacer->rank);
    if (attempt->steps.loops > 1)
        call = rw_draft_text(draft, "%s, in the last of %u different loops", call,
                             attempt->steps.loops);
    return call;
}

static Rw__AttemptReport *report_attempt(const struct rw_attempt *attempt, struct rw_draft *draft)
{
    Rw__AttemptReport *out = rw_draft_message(draft, &rw__attempt_report__descriptor);
    out->attempt = attempt->index;
    out->ranks = attempt->world_size;
    out->ranks_seen = attempt->matcher.seen_count;
    out->duration_s = rw_seconds((double)rw_max(0, attempt->end_ns - attempt->begin_ns));
    double step_ns = rw_steps_typical_ns(&attempt->steps);
    if (step_ns > 0) {
        RW_SET(out, steps, rw_steps_seen(&attempt->steps));
        RW_SET(out, step_s, rw_seconds(step_ns));
        out->step_marker = describe_marker(draft, attempt);
    }
    RW_APPEND(draft, draft->report, attempts, out);
    return out;
}

/* The part of its compute in which its GPU ran only collectives that no call tells of. */
static double unseen_calls_ns(const struct rw_rank *rank)
{
    const struct rw_gpu *gpu = rw_gpu_of(rank);
    const int64_t *total_ns = rank->total_ns;
    double calls_ns =
        (double)(total_ns[RW_WAIT] + total_ns[RW_TRANSFER] + total_ns[RW_UNATTRIBUTED]);
    double exposed_ns = gpu ? gpu->collective_ns - gpu->overlap_ns : 0;
    return fmin((double)total_ns[RW_COMPUTE], fmax(0, exposed_ns - calls_ns));
}

static void report_ranks(const struct rw_model *model, const struct rw_attempt *attempt,
                         struct rw_draft *draft)
{
    bool timed =
        !rw_is_untimed(attempt) && (!attempt->measured.from_ns || rw_steps_seen(&attempt->steps));
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        const struct rw_rank *rank = attempt->ranks[i];
        if (!rank)
            continue;
        Rw__RankReport *out = rw_draft_message(draft, &rw__rank_report__descriptor);
        out->rank = rank->rank;
        out->host = rw_draft_text(draft, "%s", rank->host);
        out->attempt = attempt->index;
        if (rank->pid)
            RW_SET(out, pid, rank->pid);
        out->events = rank->events;
        out->dropped_events = rank->dropped + rank->lost;
        if (rank->overwrites || (model->ended && !model->imported && rw_fell_silent(rank)))
            RW_SET(out, loss_unknown, true);
        double unseen_ns = unseen_calls_ns(rank);
        out->compute_s = rw_seconds((double)rank->total_ns[RW_COMPUTE] - unseen_ns);
        out->wait_s = rw_seconds((double)rank->total_ns[RW_WAIT]);
        out->transfer_s = rw_seconds((double)rank->total_ns[RW_TRANSFER]);
        out->unattributed_s = rw_seconds((double)rank->total_ns[RW_UNATTRIBUTED] + unseen_ns);
        out->has_compute_s = out->has_wait_s = timed;
        out->has_transfer_s = out->has_unattributed_s = out->has_compute_s;
        /* Where all its time in calls is unattributed, nothing says that these are 0. */
        out->has_transfer_s &= out->transfer_s > 0 || out->unattributed_s == 0;
        out->has_wait_s &=
            out->wait_s > 0 || out->has_transfer_s ||
            (attempt->matcher.seen_count > 1 && attempt->matcher.matched && !unseen_ns);
        if (rank->peak_bytes)
            RW_SET(out, peak_resident_bytes, rank->peak_bytes);
        if (rank->steps.tokens > 0 && rank->steps.steady_ns > 0)
            RW_SET(out, tokens_per_s, RW_SECOND * rank->steps.tokens / rank->steps.steady_ns);
        if (rank->gpus.count)
            out->gpu = rw_report_gpu(rw_gpu_of(rank), draft);
        RW_APPEND(draft, draft->report, ranks, out);
    }
}

static void report_traffic(const struct rw_attempt *attempt, struct rw_draft *draft)
{
    for (size_t i = 0; i < attempt->traffic.rows.count; i++) {
        const struct rw_traffic_row *row = attempt->traffic.rows.items[i];
        Rw__TrafficReport *out = rw_draft_message(draft, &rw__traffic_report__descriptor);
        out->op = rw_draft_text(draft, "%s", rw_ops[row->op].name);
        out->group = rw_draft_text(draft, "%s", row->series->label);
        out->ranks = row->series->size;
        out->members = rw_draft_text(draft, "%s", rw_series_members(row->series).text);
        out->attempt = attempt->index;
        out->nonblocking = row->nonblocking;
        out->size_bytes = rw_whole(row->bytes / (double)row->calls);
        out->size_varies = row->size_varies;
        out->calls = row->calls;
        out->bytes = rw_whole(row->bytes);
        if (row->waited)
            RW_SET(out, wait_s, rw_seconds(row->wait_ns));
        if (row->timed)
            RW_SET(out, transfer_s, rw_seconds(row->transfer_ns));
        if (rw_row_algorithm_bandwidth(row) > 0 && row->series->size > 1) {
            RW_SET(out, alg_gb_s, rw_row_algorithm_bandwidth(row));
            RW_SET(out, bus_gb_s, rw_row_bus_bandwidth(row));
        }
        if (row->op == RW_OP_SEND)
            RW_APPEND(draft, draft->report, messages, out);
        else
            RW_APPEND(draft, draft->report, collectives, out);
    }
}

/* The most time first; the rest only makes the order the same every time. */
static int compare_traffic(const void *left, const void *right)
{
    const Rw__TrafficReport *a = *(Rw__TrafficReport *const *)left;
    const Rw__TrafficReport *b = *(Rw__TrafficReport *const *)right;
    double difference = (b->wait_s + b->transfer_s) - (a->wait_s + a->transfer_s);
    if (difference != 0)
        return difference < 0 ? -1 : 1;
    if (a->size_bytes != b->size_bytes)
        return a->size_bytes < b->size_bytes ? -1 : 1;
    int order = strcmp(a->op, b->op);
    return order ? order : strcmp(a->group, b->group);
}

/* By name; of one host's agents, the longest-lived first. */
static int compare_agents(const void *left, const void *right)
{
    const struct rw_agent *a = *(struct rw_agent *const *)left;
    const struct rw_agent *b = *(struct rw_agent *const *)right;
    int order = strverscmp(a->host, b->host);
    int64_t longer_ns = (b->last_ns - b->first_ns) - (a->last_ns - a->first_ns);
    return order ? order : (longer_ns > 0) - (longer_ns < 0);
}

static void report_hosts(const struct rw_model *model, struct rw_draft *draft)
{
    size_t count = model->agents.count;
    struct rw_agent **agents =
        rw_arena_copy(&draft->arena, model->agents.items, count * sizeof(struct rw_agent *));
    qsort(agents, count, sizeof(struct rw_agent *), compare_agents);
    const char *last_name = NULL;
    for (size_t i = 0; i < count; i++) {
        const struct rw_agent *agent = agents[i];
        if (!agent->has_ranks || !*agent->host ||
            (last_name && strcmp(last_name, agent->host) == 0))
            continue;
        last_name = agent->host;
        Rw__HostReport *host = rw_draft_message(draft, &rw__host_report__descriptor);
        host->name = rw_draft_text(draft, "%s", agent->host);
        RW_APPEND(draft, draft->report, hosts, host);

        struct rw_clock_estimate estimate;
        int64_t middle_ns = agent->first_ns + (agent->last_ns - agent->first_ns) / 2;
        if (!rw_clock_at(agent->clock, middle_ns, &estimate))
            continue;
        host->clock = rw_draft_message(draft, &rw__clock_report__descriptor);
        host->clock->offset_ns = estimate.offset_ns;
        host->clock->error_bound_ns = estimate.error_ns;
        if (estimate.drift_error <= MAX_DRIFT_ERROR) {
            RW_SET(host->clock, drift_ppm, round(estimate.drift * 1e9) / 1e3);
            RW_SET(host->clock, drift_error_ppm, ceil(estimate.drift_error * 1e9) / 1e3);
        }
    }
}

/* The frames' times are those of their arrival, which is late if the coordinator was away. */
static int64_t duration_ns(const struct rw_model *model)
{
    bool ended_while_away = model->ended && model->last_made_ns < model->back_ns &&
                            model->now_ns - model->back_ns < OVERDUE_NS;
    if (!model->last_made_ns || (!model->lapsed && !ended_while_away))
        return model->now_ns - model->first_ns;
    return rw_max(model->last_made_ns, model->lapsed ? 0 : model->away_ns) -
           rw_min(model->first_ns, model->first_made_ns);
}

static void report_job(const struct rw_model *model, const Rw__AttemptReport *longest,
                       struct rw_draft *draft)
{
    Rw__JobReport *job = draft->report->job;
    if (model->imported) {
        RW_SET(job, imported, true);
    } else if (model->job) {
        job->id = rw_draft_text(draft, "%s", model->job);
        job->command = rw_draft_text(draft, "%s", model->command);
        job->started = rw_draft_date(draft, model->started_unix_s);
        if (*model->source) {
            job->name = rw_draft_text(draft, "%s", model->name);
            job->source = rw_draft_text(draft, "%s", model->source);
        }
    }
    if (!model->imported || model->now_ns > model->first_ns)
        RW_SET(job, duration_s, rw_seconds((double)duration_ns(model)));
    if (model->ended && !model->imported && !model->lapsed)
        RW_SET(job, exit_status, model->exit_status);
    if (!longest)
        return;
    RW_SET(job, attempt, longest->attempt);
    RW_SET(job, ranks, longest->ranks);
    job->ranks_seen = longest->ranks_seen;
    if (longest->has_steps) {
        RW_SET(job, steps, longest->steps);
        RW_SET(job, step_s, longest->step_s);
        job->step_marker = longest->step_marker;
    }
}

static void report_bounds(const struct rw_attempt *attempt, struct rw_draft *draft)
{
    uint64_t first = attempt->measured.first_step, count = rw_steps_seen(&attempt->steps);
    const char *which =
        count ? rw_draft_text(draft, "Only steps %" PRIu64 " to %" PRIu64 " are measured, as asked",
                              first, first + count - 1)
              : "No step comes after the warm-up that was asked for, so none is measured";
    Rw__Gap *gap = rw_draft_gap(
        draft, "bounded", false,
        rw_draft_text(draft, "%s. Hangs, gradients, memory and the GPUs' use cover the whole run.",
                      which));
    RW_SET(gap, attempt, attempt->index);
}

void rw_totals_report(const struct rw_model *model, struct rw_draft *draft)
{
    const Rw__AttemptReport *longest = NULL;
    for (size_t i = 0; i < model->attempts.count; i++) {
        const struct rw_attempt *attempt = model->attempts.items[i];
        const Rw__AttemptReport *out = report_attempt(attempt, draft);
        if (!longest || out->duration_s * out->ranks > longest->duration_s * longest->ranks)
            longest = out;
        if (attempt->settings.bounded)
            report_bounds(attempt, draft);
        report_ranks(model, attempt, draft);
        report_traffic(attempt, draft);
        rw_report_profile(attempt, draft);
        rw_report_tensors(attempt, draft);
        rw_report_gpus(attempt, draft);
    }
    Rw__Report *report = draft->report;
    if (report->n_collectives)
        qsort(report->collectives, report->n_collectives, sizeof(void *), compare_traffic);
    if (report->n_messages)
        qsort(report->messages, report->n_messages, sizeof(void *), compare_traffic);
    report_hosts(model, draft);
    report_job(model, longest, draft);
    rw_report_gpu_job(model, draft);
    if (longest) {
        rw_report_rates(model->attempts.items[longest->attempt], draft);
        rw_report_memory(model->attempts.items[longest->attempt], draft);
    }
}
