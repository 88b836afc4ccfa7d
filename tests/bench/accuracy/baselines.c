#include "baselines.h"

#include "model.h"
#include "stats.h"

#include <stdio.h>

/* A rank is named if it is last this far from chance towards always. */
#define OFTEN 0.25

/* Or if it spends this share of the run less in calls than the median rank. */
#define LESS 0.02

struct arrivals {
    double calls;
    double last;
    double by_chance;
};

struct baselines {
    struct rw_model *model;
    RW_VECTOR(struct arrivals) ranks;
};

static void passed(void *context, const struct rw_attempt *attempt,
                   const struct rw_passage *passage)
{
    struct baselines *baselines = context;
    const struct rw_call *call = passage->operations;
    if (attempt->index || !call->match || call->match->size < 2 ||
        rw_ops[call->op].sync != RW_SYNC_ALL ||
        call->kind == (call->match->under_way ? RW_KIND_FINISH : RW_KIND_START))
        return;
    while (baselines->ranks.count < attempt->world_size)
        RW_PUSH(baselines->ranks, (struct arrivals){0});
    struct arrivals *own = &baselines->ranks.items[passage->rank->rank];
    own->calls++;
    own->last += call->begin_ns >= call->match->last_arrival_ns;
    own->by_chance += 1.0 / call->match->size;
}

struct baselines *baselines_create(void)
{
    struct baselines *baselines = rw_calloc(1, sizeof(*baselines));
    baselines->model =
        rw_model_create((struct rw_model_listener){.context = baselines, .passed = passed});
    return baselines;
}

void baselines_feed(void *baselines, int64_t time_ns, const Rw__Frame *frame)
{
    rw_model_feed(((struct baselines *)baselines)->model, time_ns, frame);
}

static int last_to_arrive(const struct baselines *baselines)
{
    int named = -1;
    double most = OFTEN;
    for (size_t rank = 0; rank < baselines->ranks.count; rank++) {
        const struct arrivals *own = &baselines->ranks.items[rank];
        double share = (own->last - own->by_chance) / (own->calls - own->by_chance);
        if (share > most) {
            most = share;
            named = (int)rank;
        }
    }
    return named;
}

static int least_in_calls(const struct rw_attempt *attempt)
{
    double *all_ns = rw_calloc(attempt->world_size, sizeof(*all_ns)), least_ns = 0;
    int named = -1;
    size_t count = 0;
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        const struct rw_rank *rank = attempt->ranks[i];
        if (!rank)
            continue;
        all_ns[count] = (double)(rank->total_ns[RW_WAIT] + rank->total_ns[RW_TRANSFER] +
                                 rank->total_ns[RW_UNATTRIBUTED]);
        if (named < 0 || all_ns[count] < least_ns) {
            least_ns = all_ns[count];
            named = rank->rank;
        }
        count++;
    }
    bool stands_out = count && rw_select(all_ns, count, count / 2) - least_ns >=
                                   LESS * (double)(attempt->end_ns - attempt->begin_ns);
    free(all_ns);
    return stands_out ? named : -1;
}

void baselines_finish(struct baselines *baselines)
{
    struct rw_model *model = baselines->model;
    rw_model_finish(model);
    printf("\"last_to_arrive\": %d, \"least_in_calls\": %d", last_to_arrive(baselines),
           model->attempts.count ? least_in_calls(model->attempts.items[0]) : -1);
    rw_model_destroy(model);
    free(baselines->ranks.items);
    free(baselines);
}
