/* Takes a timeline's tracks through to the journal, and says what they lack. */
#include "align.h"
#include "playback.h"
#include "words.h"

#include <inttypes.h>
#include <string.h>

#define MAX_JOBS 1000 /* the model takes no more launches */

struct jobs {
    struct rw_job *items;
    size_t count;
    size_t capacity;
};

static int compare_calls(const void *left, const void *right)
{
    const struct rw_trace_call *a = left, *b = right;
    RW_ORDER_BY(a->begin_ns, b->begin_ns);
    RW_ORDER_BY(a->end_ns, b->end_ns);
    RW_ORDER_BY(a->seq, b->seq);
    RW_ORDER_BY(a->op, b->op);
    RW_ORDER_BY(a->peer, b->peer);
    RW_ORDER_BY(a->bytes, b->bytes);
    return 0;
}

static int compare_steps(const void *left, const void *right)
{
    const struct rw_trace_step *a = left, *b = right;
    RW_ORDER_BY(a->begin_ns, b->begin_ns);
    RW_ORDER_BY(a->number, b->number);
    return 0;
}

/* Steps whose numbers do not rise are numbered on, as the model counts each number once. */
static void sort_track(struct rw_track *track)
{
    rw_intervals_merge(&track->stretches);
    if (track->calls.count)
        qsort(track->calls.items, track->calls.count, sizeof(*track->calls.items), compare_calls);
    struct rw_trace_step *steps = track->steps.items;
    if (track->steps.count)
        qsort(steps, track->steps.count, sizeof(*steps), compare_steps);
    for (size_t i = 1; i < track->steps.count; i++)
        if (steps[i].number <= steps[i - 1].number)
            steps[i].number = steps[i - 1].number + 1;
}

static int compare_starts(const void *left, const void *right)
{
    const struct rw_track *a = *(struct rw_track *const *)left;
    const struct rw_track *b = *(struct rw_track *const *)right;
    RW_ORDER_BY(a->rank, b->rank);
    RW_ORDER_BY(rw_track_extent(a).begin_ns, rw_track_extent(b).begin_ns);
    RW_ORDER_BY(a->index, b->index);
    return 0;
}

/* A rank's track goes with the job that lacks the rank and began nearest to it. */
static void place_track(struct jobs *jobs, struct rw_track *track)
{
    struct rw_job *best = NULL;
    int64_t least_ns = INT64_MAX;
    for (size_t i = 0; i < jobs->count && !track->alone; i++) {
        struct rw_job *job = &jobs->items[i];
        const struct rw_track *last = job->tracks.items[job->tracks.count - 1];
        int64_t apart_ns = llabs(rw_track_extent(last).begin_ns - rw_track_extent(track).begin_ns);
        if (!last->alone && last->rank != track->rank && last->world_size == track->world_size &&
            apart_ns < least_ns) {
            least_ns = apart_ns;
            best = job;
        }
    }
    if (!best) {
        RW_PUSH(*jobs, (struct rw_job){0});
        best = &jobs->items[jobs->count - 1];
    }
    RW_PUSH(best->tracks, track);
    best->world_size = (int32_t)rw_max(track->world_size, track->rank + 1);
}

static struct jobs find_jobs(struct rw_timeline *timeline)
{
    size_t count = 0;
    struct rw_track **tracks = rw_calloc(timeline->tracks.count, sizeof(struct rw_track *));
    for (size_t i = 0; i < timeline->tracks.count; i++)
        if (timeline->tracks.items[i]->stretches.count)
            sort_track(tracks[count++] = timeline->tracks.items[i]);
    qsort(tracks, count, sizeof(struct rw_track *), compare_starts);
    struct jobs jobs = {0};
    for (size_t i = 0; i < count; i++)
        place_track(&jobs, tracks[i]);
    free(tracks);
    return jobs;
}

static void tell_of_clocks(struct rw_sink *sink, const struct rw_job *job,
                           const struct rw_track *root)
{
    RW_VECTOR(int32_t) ranks = {0};
    for (size_t i = 0; i < job->tracks.count; i++)
        if (job->tracks.items[i]->root != root)
            RW_PUSH(ranks, job->tracks.items[i]->rank);
    if (ranks.count)
        rw_sink_gap(sink, "unaligned", true,
                    "No call could be shown to be the same on %s and on rank %d, so their clocks "
                    "are not aligned, and nobody's wait for the other is known.",
                    rw_say_ranks(ranks.items, ranks.count).text, root->rank);
    free(ranks.items);
}

static void tell_of_calls(struct rw_sink *sink, const struct rw_job *job)
{
    size_t calls = 0, unmatched = 0, unsized = 0;
    for (size_t i = 0; i < job->tracks.count; i++) {
        const struct rw_track *track = job->tracks.items[i];
        for (size_t j = 0; j < track->calls.count; j++) {
            const struct rw_trace_call *call = &track->calls.items[j];
            calls++;
            unmatched += !call->matched;
            unsized += call->matched && call->unsized;
        }
    }
    if (unmatched && job->tracks.count > 1)
        rw_sink_gap(sink, "unmatched_calls", 2 * unmatched > calls,
                    "%zu of the ranks' %zu calls are left unmatched: a rank lacks them, or "
                    "nothing shows whom they are with. They count as neither wait nor transfer.",
                    unmatched, calls);
    if (unsized)
        rw_sink_gap(sink, "no_sizes", false,
                    "%zu of the ranks' %zu calls have no size, and so no bandwidth. PyTorch's "
                    "profiler records sizes with record_shapes=True.",
                    unsized, calls);
}

static void match_job(struct rw_timeline *timeline, struct rw_job *job)
{
    for (size_t i = 0; i < job->tracks.count; i++) {
        struct rw_track *track = job->tracks.items[i];
        if (track->guesses.count == 0 && !track->alone)
            RW_PUSH(track->guesses,
                    rw_timeline_group(timeline, "", "world", NULL, job->world_size));
    }
    struct rw_channels channels = rw_channels_find(job);
    tell_of_clocks(timeline->sink, job, rw_align(job, &channels));
    bool doubtful = false;
    for (size_t i = 0; i < channels.count; i++) {
        rw_channel_match(channels.items[i]);
        doubtful |= channels.items[i]->doubtful && channels.items[i]->lanes.count > 1;
    }
    rw_channels_clear(&channels);
    tell_of_calls(timeline->sink, job);
    if (doubtful)
        rw_sink_gap(timeline->sink, "guessed_groups", false,
                    "Some calls do not name their group. Each was put in the largest group whose "
                    "ranks all ended such a call together.");
}

static bool check_lengths(const struct rw_timeline *timeline)
{
    for (size_t i = 0; i < timeline->tracks.count; i++) {
        const struct rw_track *track = timeline->tracks.items[i];
        struct rw_interval extent =
            track->stretches.count ? rw_track_extent(track) : (struct rw_interval){0, 0};
        if (extent.end_ns - extent.begin_ns > RW_LONGEST_NS)
            return rw_sink_fail(timeline->sink,
                                "%s: the times of rank %d span %" PRId64 " days, and the limit is "
                                "52; are they all of one clock and unit?",
                                track->path, track->rank,
                                (int64_t)((extent.end_ns - extent.begin_ns) / (86400 * RW_SECOND)));
    }
    return true;
}

bool rw_timeline_emit(struct rw_timeline *timeline)
{
    struct rw_sink *sink = timeline->sink;
    struct jobs jobs = find_jobs(timeline);
    for (size_t i = 0; i < jobs.count; i++)
        rw_sink_claim(sink, jobs.items[i].tracks.items[0]->path, jobs.items[i].world_size,
                      jobs.items[i].tracks.count);
    if (jobs.count > MAX_JOBS)
        rw_sink_fail(sink, "the files are of %zu jobs, and the limit is %d", jobs.count, MAX_JOBS);
    else if (jobs.count > 1 && !rw_sink_failed(sink))
        rw_sink_gap(sink, "several_jobs", false,
                    "The files are of %zu jobs, such as %s and %s. Each is reported as one launch; "
                    "import them apart for a full report on each.",
                    jobs.count, jobs.items[0].tracks.items[0]->path,
                    jobs.items[1].tracks.items[0]->path);
    if (timeline->crowded)
        rw_sink_gap(sink, "unlisted", false,
                    "There are too many different names, or regions nest too deep. The further "
                    "regions are left out, and the further kernels count as one.");
    if (check_lengths(timeline) && !rw_sink_failed(sink)) {
        for (size_t i = 0; i < jobs.count; i++)
            match_job(timeline, &jobs.items[i]);
        rw_play(timeline, jobs.items, jobs.count);
    }
    for (size_t i = 0; i < jobs.count; i++)
        free(jobs.items[i].tracks.items);
    free(jobs.items);
    return !rw_sink_failed(sink);
}
