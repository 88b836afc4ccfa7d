#include "fleet_jobs.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void require(bool done, const char *problem)
{
    if (done)
        return;
    fprintf(stderr, "%s\n", problem);
    abort();
}

void fleet_create(struct fleet *fleet)
{
    *fleet = (struct fleet){.now_unix_s = FLEET_EPOCH_S};
    /* In memory, a commit waits for no disk. */
    snprintf(fleet->state, sizeof(fleet->state), "%s/rankwatch-fleet-XXXXXX",
             access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");
    require(mkdtemp(fleet->state), "cannot make a folder");
    rw_draft_init(&fleet->next);
    rw_draft_init(&fleet->told);
}

void fleet_destroy(struct fleet *fleet)
{
    static const char *const files[] = {RW_FLEET_FILE, RW_FLEET_FILE "-journal", ""};
    for (size_t i = 0; i < RW_COUNT_OF(files); i++)
        remove(rw_draft_text(&fleet->next, "%s/%s", fleet->state, files[i]));
    rw_draft_clear(&fleet->next);
    rw_draft_clear(&fleet->told);
}

void fleet_launch(struct fleet *fleet, const int *hosts, int count, int per_host, int workload)
{
    struct rw_draft *draft = &fleet->next;
    Rw__AttemptReport *attempt = rw_draft_message(draft, &rw__attempt_report__descriptor);
    attempt->attempt = (uint32_t)draft->report->n_attempts;
    attempt->ranks = attempt->ranks_seen = count * per_host;
    attempt->duration_s = FLEET_JOB_S;
    RW_SET(attempt, steps, FLEET_STEPS);
    attempt->step_marker =
        rw_draft_text(draft, "%d calls of allreduce on rank %d", workload + 2, hosts[0] % count);
    RW_APPEND(draft, draft->report, attempts, attempt);
    for (int i = 0; i < count * per_host; i++) {
        Rw__RankReport *rank = rw_draft_message(draft, &rw__rank_report__descriptor);
        rank->rank = i;
        rank->attempt = attempt->attempt;
        rank->host = rw_draft_text(draft, "node%d", hosts[i / per_host]);
        RW_APPEND(draft, draft->report, ranks, rank);
    }
}

static Rw__RankReport *rank_of(const Rw__Report *report, uint32_t rank)
{
    return report->ranks[report->n_ranks - report->attempts[report->n_attempts - 1]->ranks + rank];
}

Rw__Finding *fleet_fault(struct fleet *fleet, const char *kind, const char *cause, int rank)
{
    struct rw_draft *draft = &fleet->next;
    Rw__Finding *finding = rw_draft_finding(draft, kind, RW_HIGH);
    RW_SET(finding, attempt, (uint32_t)draft->report->n_attempts - 1);
    finding->cause = cause ? rw_draft_text(draft, "%s", cause) : NULL;
    finding->title = rw_draft_text(draft, "the job has a %s", kind);
    if (strstr("straggler imbalance slowdown slow_link", kind))
        RW_SET(finding, expected_speedup, 1.25);
    if (rank < 0)
        return finding;
    RW_APPEND(draft, finding, ranks, rank);
    RW_APPEND(draft, finding, hosts, rank_of(draft->report, rank)->host);
    finding->title = rw_draft_text(draft, "rank %d (%s) is a %s", rank, finding->hosts[0], kind);
    return finding;
}

void fleet_traffic(struct fleet *fleet, uint64_t bytes)
{
    struct rw_draft *draft = &fleet->next;
    Rw__TrafficReport *row = rw_draft_message(draft, &rw__traffic_report__descriptor);
    row->attempt = (uint32_t)draft->report->n_attempts - 1;
    row->size_bytes = bytes;
    row->calls = FLEET_STEPS;
    RW_APPEND(draft, draft->report, collectives, row);
}

void fleet_gpus(struct fleet *fleet, const char *kind, int rank)
{
    struct rw_draft *draft = &fleet->next;
    const Rw__AttemptReport *attempt = draft->report->attempts[draft->report->n_attempts - 1];
    for (uint32_t i = 0; i < attempt->ranks; i++) {
        Rw__GpuReport *gpu = rw_draft_message(draft, &rw__gpu_report__descriptor);
        RW_SET(gpu, uncorrected_errors, 0);
        rank_of(draft->report, i)->gpu = gpu;
    }
    if (!kind)
        return;
    Rw__Advice *advice = rw_draft_message(draft, &rw__advice__descriptor);
    advice->kind = rw_draft_text(draft, "%s", kind);
    advice->attempt = attempt->attempt;
    advice->basis = rw_draft_text(draft, "The GPU of rank %d has %s.", rank, kind);
    RW_APPEND(draft, advice, ranks, rank);
    RW_APPEND(draft, draft->report, advice, advice);
}

void fleet_sweep(struct fleet *fleet, int count, int failed, const char *cause)
{
    struct rw_draft *draft = &fleet->next;
    draft->report->sweep = rw_draft_message(draft, &rw__sweep_report__descriptor);
    for (int i = 0; i < count; i++) {
        Rw__HostReport *host = rw_draft_message(draft, &rw__host_report__descriptor);
        host->name = rw_draft_text(draft, "node%d", i);
        host->probes = rw_draft_message(draft, &rw__host_probes__descriptor);
        host->probes->status = rw_draft_text(draft, i == failed ? "unhealthy" : "healthy");
        host->probes->setup = rw_draft_text(draft, "usual");
        RW_SET(host->probes, compute_gop_per_s, 3);
        RW_SET(host->probes, memory_gb_s, 100);
        RW_SET(host->probes, disk_write_gb_s, 2);
        RW_APPEND(draft, draft->report, hosts, host);
    }
    if (failed < 0)
        return;
    Rw__Finding *finding = rw_draft_finding(draft, "unhealthy_host", RW_HIGH);
    finding->cause = rw_draft_text(draft, "%s", cause);
    finding->title = rw_draft_text(draft, "node%d has a slow %s", failed, cause);
    RW_APPEND(draft, finding, hosts, draft->report->hosts[failed]->name);
}

void fleet_store(struct fleet *fleet)
{
    struct rw_fleet_error error;
    fleet->now_unix_s += 60;
    char *id = rw_draft_text(&fleet->next, "run%d", (int)(fleet->now_unix_s - FLEET_EPOCH_S) / 60);
    require(rw_fleet_store(fleet->state, id, fleet->now_unix_s, fleet->next.report, &error),
            error.text);
    rw_draft_clear(&fleet->next);
    rw_draft_init(&fleet->next);
}

const Rw__Report *fleet_judge(struct fleet *fleet)
{
    struct rw_fleet_error error;
    rw_draft_clear(&fleet->told);
    rw_draft_init(&fleet->told);
    require(rw_fleet_report(fleet->state, fleet->now_unix_s - FLEET_EPOCH_S, fleet->now_unix_s,
                            &fleet->told, &error),
            error.text);
    return fleet->told.report;
}

const Rw__HostHistory *fleet_host(const Rw__Report *report, int host)
{
    char name[32];
    snprintf(name, sizeof(name), "node%d", host);
    for (size_t i = 0; i < report->n_hosts; i++)
        if (strcmp(report->hosts[i]->name, name) == 0)
            return report->hosts[i]->history;
    return NULL;
}
