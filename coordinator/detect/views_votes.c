#include "views_votes.h"

#include <inttypes.h>

/* A finding names one of the first tensors to differ; after those, all do. */
#define MOST_VOTES 16
#define MOST_VERSIONS 6
#define POINTS 256

struct ballot {
    uint64_t bits;
    const struct rw_reading *reading;
    size_t count; /* of its version, in the first ballot for that */
};

static int compare_ballots(const void *left, const void *right)
{
    const struct ballot *a = left, *b = right;
    if (a->bits != b->bits)
        return a->bits < b->bits ? -1 : 1;
    return a->reading->rank - b->reading->rank;
}

static Rw__Version *describe_version(const struct ballot *first, struct rw_draft *store)
{
    Rw__Version *version = rw_draft_message(store, &rw__version__descriptor);
    for (size_t i = 0; i < first->count; i++)
        RW_APPEND(store, version, ranks, first[i].reading->rank);
    version->checksum = rw_draft_text(store, "%016" PRIx64, first->reading->stats.checksum);
    if (!(first->reading->flags & RW_READING_PARTIAL) && rw_is_finite_reading(first->reading))
        RW_SET(version, norm, first->reading->stats.norm);
    return version;
}

static Rw__Vote *count_ballots(const struct rw_round *round, struct rw_draft *store)
{
    size_t count = round->readings.count;
    struct ballot *ballots = rw_calloc(count, sizeof(*ballots));
    for (size_t i = 0; i < count; i++)
        ballots[i] = (struct ballot){rw_reading_bits(&round->readings.items[i]),
                                     &round->readings.items[i], 0};
    qsort(ballots, count, sizeof(*ballots), compare_ballots);

    Rw__Vote *vote = rw_draft_message(store, &rw__vote__descriptor);
    vote->tensor = rw_draft_text(store, "%s", round->tensor->name);
    vote->step = round->step;
    for (size_t i = 0, first = 0; i < count; i++) {
        first = ballots[i].bits == ballots[first].bits ? first : i;
        vote->version_count += ballots[first].count++ == 0;
    }
    while (vote->n_versions < MOST_VERSIONS && vote->n_versions < vote->version_count) {
        struct ballot *most = ballots;
        for (size_t i = 0; i < count; i++)
            most = ballots[i].count > most->count ? &ballots[i] : most;
        RW_APPEND(store, vote, versions, describe_version(most, store));
        most->count = 0;
    }
    free(ballots);
    return vote;
}

void rw_votes_add(struct rw_votes *votes, const struct rw_round *round)
{
    if (!rw_round_has_replicas(round))
        return;
    bool differs = !rw_round_agrees(round);
    rw_history_add(&votes->differences, round->step, differs, POINTS);
    uint64_t key = rw_mix(round->tensor->id, round->readings.items[0].rank);
    if (!differs || votes->kept.n_votes == MOST_VOTES || rw_map_get(&votes->seen, key))
        return;
    rw_map_put(&votes->seen, key, votes);
    RW_APPEND(&votes->store, &votes->kept, votes, count_ballots(round, &votes->store));
}

/* A draft outlives the analysis. */
static Rw__Vote *copy_vote(const Rw__Vote *vote, struct rw_draft *draft)
{
    Rw__Vote *copy = rw_arena_copy(&draft->arena, vote, sizeof(*vote));
    copy->tensor = rw_draft_text(draft, "%s", vote->tensor);
    copy->n_versions = 0;
    for (size_t i = 0; i < vote->n_versions; i++) {
        Rw__Version *version = rw_arena_copy(&draft->arena, vote->versions[i], sizeof(*version));
        version->checksum = rw_draft_text(draft, "%s", version->checksum);
        version->ranks =
            rw_arena_copy(&draft->arena, version->ranks, version->n_ranks * sizeof(int32_t));
        RW_APPEND(draft, copy, versions, version);
    }
    return copy;
}

void rw_votes_report(const struct rw_votes *votes, Rw__AttemptViews *out, struct rw_draft *draft)
{
    for (size_t i = 0; i < votes->differences.points.count; i++) {
        const struct rw_point *point = &votes->differences.points.items[i];
        Rw__Agreement *agreement = rw_draft_message(draft, &rw__agreement__descriptor);
        agreement->step = point->at;
        agreement->compared = rw_whole(point->count);
        agreement->differed = rw_whole(point->sum);
        RW_APPEND(draft, out, agreement, agreement);
    }
    for (size_t i = 0; i < votes->kept.n_votes; i++)
        RW_APPEND(draft, out, votes, copy_vote(votes->kept.votes[i], draft));
}

void rw_votes_clear(struct rw_votes *votes)
{
    free(votes->differences.points.items);
    rw_map_clear(&votes->seen, NULL);
    rw_draft_clear(&votes->store);
}
