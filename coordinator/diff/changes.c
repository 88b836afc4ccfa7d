#include "changes.h"

#include "step.h"

#include <math.h>
#include <string.h>

/* As for findings: what a regression costs of the step. */
static const double slowdowns[] = {[RW_MEDIUM] = 0.03, [RW_HIGH] = 0.15, [RW_CRITICAL] = 0.5};

/* A part that is this much slower is a regression however small it is, as it may be large in the
 * real job of which CI runs a toy. One that is no layer or phase must have this share of the step.
 */
#define CLEARLY_SLOWER 0.12
#define LEAST_SHARE 0.001

/* A part that changed this nearly as much as those in it is itself the change. Else they explain
 * it, if they have this share of its excess. */
#define AS_MUCH 0.7
#define EXPLAINED 0.5

static const char *const outcomes[] = {"slower", "faster", "added", "removed", "same", "unjudged"};

struct row {
    struct rw_pair *pair;
    Rw__Change *out;
    struct row *outer;   /* the nearest part around it that changed the same way */
    struct row *largest; /* of those whose `outer` it is */
    size_t inner_count;
    double inner_ns;
    double excess_ns; /* in a step, or in one turn if there are no steps */
};

static char *severity_of(double cost, enum rw_severity least, struct rw_draft *draft)
{
    enum rw_severity severity = RW_CRITICAL;
    while (severity > least && cost < slowdowns[severity])
        severity--;
    return rw_draft_text(draft, "%s", rw_severity_names[severity]);
}

static Rw__Change *make_change(const char *kind, const char *name, const char *label,
                               struct rw_judgement judgement, struct rw_draft *draft)
{
    Rw__Change *out = rw_draft_message(draft, &rw__change__descriptor);
    out->kind = rw_draft_text(draft, "%s", kind);
    out->name = rw_draft_text(draft, "%s", name);
    out->label = rw_draft_text(draft, "%s", label);
    out->status = rw_draft_text(draft, "%s", outcomes[judgement.outcome]);
    if (judgement.outcome != RW_ADDED)
        RW_SET(out, before_s, rw_seconds(exp(judgement.before)));
    if (judgement.outcome != RW_REMOVED)
        RW_SET(out, after_s, rw_seconds(exp(judgement.after)));
    if (out->has_before_s && out->has_after_s)
        RW_SET(out, change, expm1(judgement.change));
    if (!isnan(judgement.noise))
        RW_SET(out, noise, fabs(expm1(copysign(judgement.noise, judgement.change))));
    return out;
}

static void add_step(const char *name, const char *label, struct rw_judgement judgement,
                     struct rw_draft *draft, Rw__Diff *diff)
{
    Rw__Change *out = make_change("step", name, label, judgement, draft);
    if (judgement.outcome == RW_SLOWER)
        out->severity = severity_of(out->change, RW_LOW, draft);
    RW_APPEND(draft, diff, step, out);
}

static void add_steps(struct rw_run *const runs[2], struct rw_leeway leeway, struct rw_draft *draft,
                      Rw__Diff *diff)
{
    if (!runs[0]->step_times.list.count || !runs[1]->step_times.list.count)
        return;
    add_step("median", "the median step", rw_judge_step(runs, leeway), draft, diff);
    add_step("mean", "the mean step", rw_judge_mean_step(runs, leeway), draft, diff);
    static const char *const uses[][2] = {
        {"compute", "compute in it"}, {"wait", "wait in it"}, {"transfer", "transfer in it"}};
    for (int i = 0; i < RW_UNATTRIBUTED && runs[0]->use.steps > 0 && runs[1]->use.steps > 0; i++) {
        double before = runs[0]->use.ns[i] / runs[0]->use.steps;
        double after = runs[1]->use.ns[i] / runs[1]->use.steps;
        if (before >= 1 && after >= 1)
            add_step(uses[i][0], uses[i][1],
                     (struct rw_judgement){RW_UNJUDGED, log(before), log(after), 0,
                                           log(after / before), NAN, false},
                     draft, diff);
    }
}

static const struct rw_run_part *part_of(const struct rw_pair *pair)
{
    return pair->parts[1] ? pair->parts[1] : pair->parts[0];
}

static const struct rw_run_part *if_sampled(const struct rw_run_part *part)
{
    return part && part->samples.list.count ? part : NULL;
}

static size_t pair_up(struct rw_run *const runs[2], struct rw_pair *pairs)
{
    size_t count = 0;
    for (int side = 1; side >= 0; side--) {
        for (size_t i = 0; i < runs[side]->parts.count; i++) {
            uint64_t key = runs[side]->parts.items[i]->key;
            struct rw_pair pair = {.parts = {if_sampled(rw_map_get(&runs[0]->part_index, key)),
                                             if_sampled(rw_map_get(&runs[1]->part_index, key))}};
            if (pair.parts[side] && (side == 1 || !pair.parts[1]))
                pairs[count++] = pair;
        }
    }
    return count;
}

static struct row make_row(struct rw_pair *pair, struct rw_draft *draft)
{
    const struct rw_run_part *part = part_of(pair);
    struct rw_judgement judgement = pair->judgement;
    Rw__Change *out = make_change(part->kind, part->name, part->label, judgement, draft);
    out->pass = part->pass ? rw_draft_text(draft, "%s", part->pass) : NULL;
    out->statistic = rw_draft_text(draft, judgement.of_best ? "fastest_tenth" : "median");
    if (pair->rank != RW_ALL_RANKS) {
        RW_SET(out, rank, pair->rank);
        out->label = rw_draft_text(draft, "%s on rank %d", part->label, pair->rank);
    }
    if (out->has_noise && part->family != RW_FAMILY_TRAFFIC)
        RW_SET(out, common_change, expm1(judgement.common));
    if (pair->parts[0] && pair->parts[0]->per_step > 0)
        RW_SET(out, before_per_step, pair->parts[0]->per_step);
    if (pair->parts[1] && pair->parts[1]->per_step > 0)
        RW_SET(out, after_per_step, pair->parts[1]->per_step);
    double excess_s = out->has_change ? out->before_s * out->change : out->after_s - out->before_s;
    return (struct row){
        pair, out, .excess_ns = RW_SECOND * excess_s * (part->per_step > 0 ? part->per_step : 1)};
}

static bool has_changed(const struct row *row)
{
    return row->pair->judgement.outcome < RW_SAME;
}

static void link_rows(struct row *rows, size_t count)
{
    struct rw_map changed = {0};
    for (struct row *row = rows; row < rows + count; row++) {
        if (!has_changed(row))
            continue;
        rw_map_put(&changed, part_of(row->pair)->key, row);
        const struct rw_run_part *part = part_of(row->pair)->parent;
        for (; part && !row->outer; part = part->parent) {
            struct row *outer = rw_map_get(&changed, part->key);
            if (outer && outer->pair->judgement.outcome == row->pair->judgement.outcome)
                row->outer = outer;
        }
        if (!row->outer)
            continue;
        row->outer->inner_count++;
        row->outer->inner_ns += fabs(row->excess_ns);
        if (!row->outer->largest || fabs(row->excess_ns) > fabs(row->outer->largest->excess_ns))
            row->outer->largest = row;
    }
    rw_map_clear(&changed, NULL);
}

/* A slow layer makes its block and the forward pass slower too. One row should have the news. */
static void find_causes(struct row *rows, size_t count)
{
    link_rows(rows, count);
    for (struct row *row = rows; row < rows + count; row++) {
        const struct row *outer = row->outer;
        if (outer && (!row->out->has_change ||
                      (outer->inner_count > 1 && fabs(outer->pair->judgement.change) >=
                                                     AS_MUCH * fabs(row->pair->judgement.change))))
            row->out->follows = outer->out->label;
    }
    for (struct row *row = rows + count; row-- > rows;) {
        const struct row *inner = row->largest;
        if (inner && !row->out->follows && inner->out->follows != row->out->label &&
            row->inner_ns >= EXPLAINED * fabs(row->excess_ns))
            row->out->follows = inner->out->follows ? inner->out->follows : inner->out->label;
    }
}

static void grade(struct row *row, struct rw_run *const runs[2], const Rw__Diff *diff,
                  struct rw_draft *draft)
{
    if (row->pair->judgement.outcome != RW_SLOWER)
        return;
    double step_ns = diff->n_step ? RW_SECOND * diff->step[0]->before_s : 0;
    double cost = step_ns > 0 ? row->excess_ns / step_ns : 0;
    bool clear =
        row->out->change >= CLEARLY_SLOWER &&
        (part_of(row->pair)->anchors || step_ns == 0 || cost >= LEAST_SHARE * row->out->change);
    if (part_of(row->pair)->family == RW_FAMILY_TRAFFIC) {
        /* It may be hidden behind compute, and takes longer among more ranks. */
        cost =
            step_ns > 0 && runs[0]->ranks == runs[1]->ranks ? fmin(cost, diff->step[0]->change) : 0;
        clear = false;
    }
    row->out->severity = severity_of(cost, clear ? RW_MEDIUM : RW_LOW, draft);
}

static int compare_rows(const void *left, const void *right)
{
    const struct row *a = left, *b = right;
    if (a->pair->judgement.outcome != b->pair->judgement.outcome)
        return (int)a->pair->judgement.outcome - (int)b->pair->judgement.outcome;
    if (!a->out->follows != !b->out->follows)
        return a->out->follows ? 1 : -1;
    if (a->out->severity && strcmp(a->out->severity, b->out->severity) != 0)
        return rw_severity_parse(b->out->severity) - rw_severity_parse(a->out->severity);
    if (fabs(a->excess_ns) != fabs(b->excess_ns))
        return fabs(a->excess_ns) > fabs(b->excess_ns) ? -1 : 1;
    double longer_s =
        a->out->after_s * a->out->after_per_step - b->out->after_s * b->out->after_per_step;
    if (longer_s != 0)
        return longer_s > 0 ? -1 : 1;
    return (a->pair > b->pair) - (a->pair < b->pair);
}

void rw_add_changes(struct rw_run *const runs[2], struct rw_leeway leeway, struct rw_draft *draft,
                    Rw__Diff *diff)
{
    size_t most = runs[0]->parts.count + runs[1]->parts.count + 1;
    struct rw_pair *pairs = rw_calloc(most, sizeof(*pairs));
    struct row *rows = rw_calloc(most, sizeof(*rows));
    size_t count = pair_up(runs, pairs);
    rw_judge_parts(runs, leeway, pairs, count);
    add_steps(runs, rw_leeway_of_step(runs, leeway, pairs, count), draft, diff);
    for (size_t i = 0; i < count; i++) {
        rows[i] = make_row(&pairs[i], draft);
        grade(&rows[i], runs, diff, draft);
    }
    find_causes(rows, count);
    qsort(rows, count, sizeof(*rows), compare_rows);
    for (size_t i = 0; i < count; i++)
        RW_APPEND(draft, diff, parts, rows[i].out);
    free(rows);
    free(pairs);
}
