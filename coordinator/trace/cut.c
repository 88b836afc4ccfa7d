#include "cut.h"

#include "bounds.h"

#include <ctype.h>

#define MAX_STEP 1000000000000ULL

/* Times that are not known are 0. */
struct rw_attempt_cut {
    struct rw_extent job;
    struct rw_extent *ranks; /* by their own marks, as stages of a pipeline are far apart */
    uint64_t next_step;      /* after the latest that ended */
    bool reached;            /* a step up to the cut's last was seen */
};

static bool read_number(const char **text, uint64_t *number, uint64_t most)
{
    char *end;
    if (!isdigit((unsigned char)**text))
        return false;
    *number = strtoull(*text, &end, 10);
    *text = end;
    return *number <= most;
}

const char *rw_cut_parse_steps(struct rw_cut *cut, const char *text)
{
    struct rw_step_range *steps = &cut->steps;
    *steps = (struct rw_step_range){0, UINT64_MAX};
    cut->by_steps = true;
    bool sound = *text == ':' ? text[1] != '\0' : read_number(&text, &steps->first, MAX_STEP);
    if (*text != ':')
        steps->last = steps->first;
    else if (*++text)
        sound = sound && read_number(&text, &steps->last, MAX_STEP);
    if (!sound || *text)
        return "the first and last step, such as 100:120, 100: or :20, or one step";
    return steps->first <= steps->last ? NULL : "A:B with A no later than B";
}

const char *rw_cut_parse_ranks(struct rw_cut *cut, const char *text)
{
    for (;; text++) {
        struct rw_rank_range range = {0, 0};
        bool sound = read_number(&text, &range.first, RW_MAX_RANKS - 1);
        range.last = range.first;
        if (sound && *text == '-') {
            text++;
            sound = read_number(&text, &range.last, RW_MAX_RANKS - 1);
        }
        if (!sound || range.last < range.first || (*text && *text != ','))
            return "a list of ranks and rising ranges, such as 0-6,9";
        RW_PUSH(cut->ranks, range);
        if (!*text)
            return NULL;
    }
}

bool rw_cut_has_rank(const struct rw_cut *cut, int32_t rank)
{
    for (size_t i = 0; i < cut->ranks.count; i++)
        if ((uint64_t)rank >= cut->ranks.items[i].first &&
            (uint64_t)rank <= cut->ranks.items[i].last)
            return true;
    return cut->ranks.count == 0;
}

static struct rw_attempt_cut *part_of(struct rw_cut *cut, const struct rw_attempt *attempt)
{
    while (cut->attempts.count <= attempt->index)
        RW_PUSH(cut->attempts, (struct rw_attempt_cut){0});
    return &cut->attempts.items[attempt->index];
}

static void note_seen(struct rw_cut *cut, struct rw_attempt_cut *part, uint64_t step)
{
    if (!cut->saw_steps || step < cut->seen.first)
        cut->seen.first = step;
    if (step > cut->seen.last)
        cut->seen.last = step;
    cut->saw_steps = true;
    part->reached |= step <= cut->steps.last;
}

static void step_ended(void *context, const struct rw_attempt *attempt,
                       const struct rw_boundary *boundary)
{
    struct rw_cut *cut = context;
    struct rw_attempt_cut *part = part_of(cut, attempt);
    if (!boundary->unseen)
        note_seen(cut, part, boundary->step);
    part->next_step = boundary->step + 1;
    if (boundary->step < cut->steps.first)
        part->job.begin_ns = boundary->time_ns;
    if (boundary->step <= cut->steps.last)
        part->job.end_ns = boundary->time_ns;
}

static void marks_arrived(void *context, const struct rw_attempt *attempt,
                          const struct rw_arrival *arrival)
{
    struct rw_cut *cut = context;
    struct rw_attempt_cut *part = part_of(cut, attempt);
    for (size_t i = 0; i < arrival->process->n_steps; i++) {
        const Rw__Step *step = arrival->process->steps[i];
        if (!part->ranks)
            part->ranks = rw_calloc(attempt->world_size, sizeof(*part->ranks));
        struct rw_extent *own = &part->ranks[arrival->rank->rank];
        if (step->number + 1 == cut->steps.first)
            own->begin_ns = rw_place(arrival->placement, step->end_ns);
        if (step->number == cut->steps.last)
            own->end_ns = rw_place(arrival->placement, step->end_ns);
    }
}

struct rw_model_listener rw_cut_listener(struct rw_cut *cut)
{
    return (struct rw_model_listener){
        .context = cut, .arrived = marks_arrived, .stepped = step_ended};
}

struct rw_extent rw_cut_extent(const struct rw_cut *cut, const struct rw_attempt *attempt,
                               int32_t rank)
{
    if (!cut->by_steps)
        return (struct rw_extent){0, INT64_MAX};
    const struct rw_attempt_cut *part =
        attempt->index < cut->attempts.count ? &cut->attempts.items[attempt->index] : NULL;
    if (!part || !part->reached || cut->steps.first > part->next_step)
        return (struct rw_extent){0, 0};
    struct rw_extent own = rank >= 0 && part->ranks ? part->ranks[rank] : (struct rw_extent){0, 0};
    int64_t end_ns = cut->steps.last < part->next_step ? part->job.end_ns : INT64_MAX;
    return (struct rw_extent){own.begin_ns ? own.begin_ns : part->job.begin_ns,
                              own.end_ns ? own.end_ns : end_ns};
}

void rw_cut_clear(struct rw_cut *cut)
{
    for (size_t i = 0; i < cut->attempts.count; i++)
        free(cut->attempts.items[i].ranks);
    free(cut->attempts.items);
    free(cut->ranks.items);
}
