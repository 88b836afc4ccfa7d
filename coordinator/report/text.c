/* report.txt: the verdict first, then the evidence. */
#include "fleet_formats.h"
#include "format.h"
#include "sweep_formats.h"
#include "table.h"
#include "text_gpu.h"
#include "text_groups.h"
#include "text_resources.h"
#include "text_training.h"
#include "words.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

/* report.json has the rest. */
#define MAX_COMMAND_BYTES 1000
#define MAX_FINDINGS 12
#define MAX_STACKS 3
#define MAX_FRAMES 12
#define MAX_GPUS 8
#define MAX_RANKS 32
#define MAX_ROWS 16

static bool same_stack(const Rw__HangCulprit *a, const Rw__HangCulprit *b)
{
    bool same = a->n_stack == b->n_stack;
    for (size_t i = 0; same && i < a->n_stack; i++)
        same = strcmp(a->stack[i], b->stack[i]) == 0;
    return same;
}

static void print_stacks(const Rw__HangReport *hang, const char *lead, FILE *out)
{
    const Rw__HangCulprit *shown[MAX_STACKS];
    for (size_t i = 0, count = 0; i < hang->n_culprits && count < MAX_STACKS; i++) {
        const Rw__HangCulprit *culprit = hang->culprits[i];
        bool known = culprit->n_stack == 0;
        for (size_t j = 0; j < count; j++)
            known |= same_stack(culprit, shown[j]);
        if (known)
            continue;
        shown[count++] = culprit;
        fprintf(out, "%sPython stack of rank %d, innermost first:\n", lead, culprit->rank);
        for (size_t j = 0; j < culprit->n_stack && j < MAX_FRAMES; j++)
            fprintf(out, "%s  %s\n", lead, culprit->stack[j]);
        fputs(culprit->n_stack > MAX_FRAMES ? lead : "", out);
        rw_print_rest(out, culprit->n_stack, MAX_FRAMES);
    }
}

void rw_render_finding(const Rw__Finding *finding, FILE *out)
{
    rw_render_finding_within(finding, RW_LINE_WIDTH, out);
}

void rw_render_finding_within(const Rw__Finding *finding, int width, FILE *out)
{
    char lead[16];
    snprintf(lead, sizeof(lead), "%.8s  ", finding->severity);
    for (char *letter = lead; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    fprintf(out, "%s%s\n", lead, finding->title);

    int indent = (int)strlen(lead);
    snprintf(lead, sizeof(lead), "%*s", indent, "");
    rw_paragraph_within(out, width, lead, finding->description);
    for (size_t i = 0; i < finding->n_gpus && i < MAX_GPUS; i++) {
        const Rw__GpuReport *gpu = finding->gpus[i];
        if (gpu->uuid || gpu->pci)
            fprintf(out, "%srank %d has %s%s%s\n", lead, gpu->rank,
                    gpu->uuid ? gpu->uuid : "the GPU", gpu->pci ? " at PCI " : "",
                    gpu->pci ? gpu->pci : "");
    }
    if (finding->hang)
        print_stacks(finding->hang, lead, out);
    if (finding->has_expected_speedup)
        fprintf(out, "%swithout it the job would run %.2fx faster\n", lead,
                finding->expected_speedup);
    snprintf(lead, sizeof(lead), "%*stry: ", indent, "");
    rw_paragraph_within(out, width, lead, finding->suggestion);
}

void rw_render_verdict(const Rw__Report *report, FILE *out)
{
    fprintf(out, "%s\n", report->summary);
    for (size_t i = 0; i < report->n_findings && i < MAX_FINDINGS; i++) {
        fputc('\n', out);
        if (report->n_attempts > 1)
            fprintf(out, "In launch %u:\n", report->findings[i]->attempt);
        rw_render_finding(report->findings[i], out);
    }
    rw_print_rest(out, report->n_findings, MAX_FINDINGS);

    size_t shown = 0;
    for (size_t i = 0; i < report->n_gaps; i++) {
        const Rw__Gap *gap = report->gaps[i];
        if (strstr(report->summary, gap->description) || shown++ >= MAX_ROWS)
            continue;
        char lead[32] = "  - ";
        if (report->n_attempts > 1 && gap->has_attempt)
            snprintf(lead, sizeof(lead), "  - Launch %u: ", gap->attempt);
        fputs(shown == 1 ? "\nNot seen or not judged\n" : "", out);
        rw_paragraph(out, lead, gap->description);
    }
    rw_print_rest(out, shown, MAX_ROWS);
}

static void print_job(const Rw__Report *report, FILE *out)
{
    const Rw__JobReport *job = report->job;
    struct rw_table table = {.layout = "ll"};
    if (job->command)
        rw_table_add(&table, "command\t%.*s", rw_fitting(job->command, MAX_COMMAND_BYTES),
                     job->command);
    if (job->started)
        rw_table_add(&table, "started\t%s", job->started);
    if (job->has_duration_s)
        rw_table_add(&table, "duration\t%s", rw_say_seconds(job->duration_s).text);
    if (job->has_exit_status)
        rw_table_add(&table, "exit status\t%d", job->exit_status);
    if (job->has_balanced_speedup)
        rw_table_add(&table,
                     "balance\twith its work even and steady the job would run %.2fx faster",
                     job->balanced_speedup);
    if (job->has_replay_error)
        rw_table_add(&table,
                     "replay\tthe replay behind the speedups is %.1f%% off the measured time",
                     100 * fabs(job->replay_error));
    rw_add_throughput(report, &table);
    rw_add_gpu_totals(report, &table);
    fputs(table.cells.count ? "\nJob\n" : "", out);
    rw_table_print(&table, out);
}

static double share_of(double part, const Rw__RankReport *rank)
{
    double total = rank->compute_s + rank->wait_s + rank->transfer_s + rank->unattributed_s;
    return total > 0 ? 100 * part / total : 0;
}

static int compare_compute(const void *left, const void *right)
{
    const Rw__RankReport *a = *(Rw__RankReport *const *)left, *b = *(Rw__RankReport *const *)right;
    if (a->compute_s != b->compute_s)
        return a->compute_s > b->compute_s ? -1 : 1;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

static void print_ranks(const Rw__Report *report, uint32_t attempt, FILE *out)
{
    RW_VECTOR(const Rw__RankReport *) ranks = {0};
    for (size_t i = 0; i < report->n_ranks; i++)
        if (report->ranks[i]->attempt == attempt && report->ranks[i]->has_compute_s)
            RW_PUSH(ranks, report->ranks[i]);
    if (ranks.count == 0)
        return;
    if (ranks.count > MAX_RANKS)
        qsort(ranks.items, ranks.count, sizeof(Rw__RankReport *), compare_compute);

    bool hidden = false;
    struct rw_table table = {.layout = "rlrrrrrr"};
    rw_table_add(&table, "rank\thost\tcompute\twait\ttransfer\tunattributed\tevents\tlost");
    for (size_t i = 0; i < ranks.count && i < MAX_RANKS; i++) {
        const Rw__RankReport *rank = ranks.items[i];
        rw_table_add(&table, "%d\t%s", rank->rank, rank->host);
        double parts[] = {rank->compute_s, rank->wait_s, rank->transfer_s};
        bool known[] = {true, rank->has_wait_s, rank->has_transfer_s};
        for (size_t j = 0; j < RW_COUNT_OF(parts); j++)
            rw_table_add_if(&table, known[j], "%s %3.0f%%", rw_say_seconds(parts[j]).text,
                            share_of(parts[j], rank));
        hidden |= rank->gpu && rank->gpu->overlap > 0;
        rw_table_add(&table, "%s\t%" PRIu64 "\t%" PRIu64 "%s",
                     rw_say_seconds(rank->unattributed_s).text, rank->events, rank->dropped_events,
                     rank->loss_unknown ? "?" : "");
    }
    fprintf(out, "\nTime by rank%s\n", ranks.count > MAX_RANKS ? ", the most compute first" : "");
    rw_table_print(&table, out);
    rw_print_rest(out, ranks.count, MAX_RANKS);
    if (hidden)
        fputs("  Time in collectives includes what compute hides; see the GPUs' overlap.\n", out);
    free(ranks.items);
}

static void add_bandwidth(struct rw_table *table, bool measured, double gb_s)
{
    if (measured && gb_s >= 0.001)
        rw_table_add(table, "%.3f", gb_s);
    else
        rw_table_add(table, "%s", measured ? "<0.001" : "-");
}

static void print_traffic(const char *heading, Rw__TrafficReport *const *rows, size_t count,
                          uint32_t attempt, FILE *out)
{
    struct rw_table table = {.layout = "lllrrrrrr"};
    size_t found = 0;
    bool any_nonblocking = false;
    for (size_t i = 0; i < count; i++) {
        const Rw__TrafficReport *row = rows[i];
        if (row->attempt != attempt || found++ >= MAX_ROWS)
            continue;
        if (found == 1)
            rw_table_add(
                &table, "operation\tgroup\tranks\tsize\tcalls\twait\ttransfer\talg GB/s\tbus GB/s");
        any_nonblocking |= row->nonblocking;
        rw_table_add(&table, "%s%s\t%s\t%s\t%s%s\t%" PRIu64 "\t%s\t%s", row->op,
                     row->nonblocking ? "*" : "", row->group, row->members,
                     row->size_varies ? "~" : "", rw_say_bytes((double)row->size_bytes).text,
                     row->calls, row->has_wait_s ? rw_say_seconds(row->wait_s).text : "-",
                     row->has_transfer_s ? rw_say_seconds(row->transfer_s).text : "-");
        add_bandwidth(&table, row->has_alg_gb_s, row->alg_gb_s);
        add_bandwidth(&table, row->has_bus_gb_s, row->bus_gb_s);
    }
    if (found)
        fprintf(out, "\n%s, the most time first (times are for the average rank taking part)\n",
                heading);
    rw_table_print(&table, out);
    rw_print_rest(out, found, MAX_ROWS);
    if (any_nonblocking)
        fputs(
            "  * non-blocking: only time not hidden behind compute counts, and the bandwidth is a "
            "lower bound\n",
            out);
}

static void print_attempt(const Rw__Report *report, const Rw__AttemptReport *attempt, FILE *out)
{
    if (report->n_attempts > 1)
        fprintf(out, "\nLaunch %u\n", attempt->attempt);
    else
        fputs("\nRun\n", out);
    fprintf(out, "  %u of %u rank%s seen%s%s\n", attempt->ranks_seen, attempt->ranks,
            rw_plural(attempt->ranks), attempt->duration_s > 0 ? ", for " : "",
            attempt->duration_s > 0 ? rw_say_seconds(attempt->duration_s).text : "");
    if (attempt->has_steps && attempt->step_marker)
        fprintf(out, "  %" PRIu64 " step%s, typically of %s; a step has %s\n", attempt->steps,
                rw_plural(attempt->steps), rw_say_seconds(attempt->step_s).text,
                attempt->step_marker);
    print_ranks(report, attempt->attempt, out);
    rw_print_rank_resources(report, attempt->attempt, out);
    print_traffic("Collectives", report->collectives, report->n_collectives, attempt->attempt, out);
    print_traffic("Messages", report->messages, report->n_messages, attempt->attempt, out);
    rw_print_groups(report, attempt->attempt, out);
    rw_print_gpus(report, attempt->attempt, out);
    rw_print_training(report, attempt->attempt, out);
}

static void print_hosts(const Rw__Report *report, FILE *out)
{
    if (report->n_hosts == 0)
        return;
    struct rw_table table = {.layout = "lrrr"};
    rw_table_add(&table, "host\toffset\twithin\tdrift");
    for (size_t i = 0; i < report->n_hosts && i < MAX_RANKS; i++) {
        const Rw__ClockReport *clock = report->hosts[i]->clock;
        rw_table_add(&table, "%s", report->hosts[i]->name);
        if (clock)
            rw_table_add(&table, "%+.6f s\t%s", 1e-9 * (double)clock->offset_ns,
                         rw_say_seconds(1e-9 * (double)clock->error_bound_ns).text);
        else
            rw_table_add(&table, "-\t-");
        if (clock && clock->has_drift_ppm)
            rw_table_add(&table, "%+.1f +/- %.1f ppm", clock->drift_ppm, clock->drift_error_ppm);
        else
            rw_table_add(&table, "-");
    }
    fprintf(out, "\nClocks, against %s\n",
            report->job->imported ? "one rank's, as the calls show them" : "the coordinator's");
    rw_table_print(&table, out);
    rw_print_rest(out, report->n_hosts, MAX_RANKS);
}

void rw_render_text(const Rw__Report *report, FILE *out)
{
    rw_render_verdict(report, out);
    if (report->fleet) {
        rw_print_fleet(report, out);
        return;
    }
    if (report->sweep) {
        rw_print_sweep(report, out);
        return;
    }
    rw_print_advice(report, out);
    print_job(report, out);
    for (size_t i = 0; i < report->n_attempts; i++)
        print_attempt(report, report->attempts[i], out);
    rw_print_host_resources(report, out);
    print_hosts(report, out);
}
