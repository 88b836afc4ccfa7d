/* Watches a running job: decides when it has stood still for too long, and keeps what was found. */
#include "hang_watch.h"

#include "hang_patience.h"

#include <string.h>

/* Judging visits every rank and group. */
#define JUDGING_NS (200 * RW_MS)
#define JUDGING_AGAIN_NS RW_SECOND
#define IN_VAIN_TIMES 10

/* Ranks come to a stop a little apart, and a hang is told with all of them and their stacks. */
#define STRAGGLING_NS (600 * RW_MS)

/* The other ranks' ends, and their agents' reports, come within this time of a death. */
#define INQUEST_NS (1500 * RW_MS)

/* While a job is being stopped, its ranks wait and wake for other reasons. */
#define STOPPING_NS (30 * RW_SECOND)

#define MAX_EPISODES 16

struct rw_watch *rw_watch_create(const struct rw_attempt *attempt)
{
    struct rw_watch *watch = rw_calloc(1, sizeof(*watch));
    watch->attempt = attempt;
    rw_tracker_init(&watch->tracker, attempt);
    rw_draft_init(&watch->desyncs);
    rw_draft_init(&watch->inquest);
    return watch;
}

void rw_watch_destroy(void *state)
{
    struct rw_watch *watch = state;
    rw_tracker_clear(&watch->tracker);
    rw_disputes_clear(&watch->disputes);
    rw_draft_clear(&watch->desyncs);
    rw_draft_clear(&watch->inquest);
    for (size_t i = 0; i < watch->episodes.count; i++)
        rw_draft_clear(&watch->episodes.items[i].verdict);
    free(watch->episodes.items);
    free(watch->parts);
    free(watch);
}

void rw_watch_arrived(void *state, const struct rw_attempt *attempt,
                      const struct rw_arrival *arrival)
{
    struct rw_watch *watch = state;
    if (watch->tracker.ranks && !attempt->standings)
        rw_tracker_take(&watch->tracker, arrival);
}

void rw_watch_passed(void *state, const struct rw_attempt *attempt,
                     const struct rw_passage *passage)
{
    (void)attempt;
    rw_disputes_note(&((struct rw_watch *)state)->disputes, passage);
}

static struct rw_standstill *present_hang(const struct rw_watch *watch)
{
    struct rw_standstill *last =
        watch->episodes.count ? &watch->episodes.items[watch->episodes.count - 1] : NULL;
    return last && !last->cleared ? last : NULL;
}

/* Returns the longest that a rank which may be waiting has been quiet, and notes standstills. */
static int64_t survey(struct rw_watch *watch, int64_t now_ns)
{
    int64_t longest_ns = 0, shortest_ns = INT64_MAX;
    for (uint32_t rank = 0; rank < watch->attempt->world_size; rank++) {
        const struct rw_track *track = watch->tracker.ranks[rank];
        if (rw_pose_of(track, now_ns) != RW_POSE_STILL)
            continue;
        shortest_ns = rw_min(shortest_ns, rw_track_quiet_ns(track));
        if (rw_track_quiet_ns(track) > longest_ns && rw_may_wait(track))
            longest_ns = rw_track_quiet_ns(track);
    }
    shortest_ns = shortest_ns == INT64_MAX || watch->attempt->steps.count == 0 ? 0 : shortest_ns;
    if (shortest_ns < watch->standstill_ns / 2)
        watch->longest_ns = rw_max(watch->longest_ns, watch->standstill_ns);
    watch->standstill_ns = shortest_ns;
    return longest_ns;
}

/* A library that gives up can end the waits too, so the culprits must move as well. */
static bool has_given_way(const struct rw_watch *watch)
{
    bool waiter_moved = false, culprit_moved = false, any_culprit = false;
    for (uint32_t rank = 0; rank < watch->attempt->world_size; rank++) {
        const struct rw_track *track = watch->tracker.ranks[rank];
        const struct rw_part_in_hang *part = &watch->parts[rank];
        bool moved =
            (part->waits || part->holds_up) && !track->failure.kind &&
            (track->moves > part->moves || (track->finalized_ns && !rw_present_call(track)));
        waiter_moved |= part->waits && moved;
        culprit_moved |= part->holds_up && moved;
        any_culprit |= part->holds_up;
    }
    return waiter_moved && (culprit_moved || !any_culprit);
}

static void stamp_step(const struct rw_watch *watch, struct rw_draft *draft)
{
    for (size_t i = 0; watch->attempt->steps.count && i < draft->report->n_findings; i++)
        RW_SET(draft->report->findings[i], first_step, watch->attempt->steps.count);
}

/* Past the limit, the shortest of those that cleared makes room. */
static struct rw_standstill *begin_episode(struct rw_watch *watch)
{
    struct rw_standstill *episodes = watch->episodes.items;
    uint32_t number = watch->episodes.count ? episodes[watch->episodes.count - 1].number + 1 : 1;
    if (watch->episodes.count == MAX_EPISODES) {
        size_t least = 0;
        for (size_t i = 1; i < MAX_EPISODES; i++)
            if (episodes[i].until_ns - episodes[i].began_ns <
                episodes[least].until_ns - episodes[least].began_ns)
                least = i;
        rw_draft_clear(&episodes[least].verdict);
        memmove(episodes + least, episodes + least + 1,
                (--watch->episodes.count - least) * sizeof(*episodes));
    }
    RW_PUSH(watch->episodes,
            (struct rw_standstill){.number = number, .endings = watch->tracker.endings});
    return present_hang(watch);
}

/* Takes the moment's draft, unless the hang has a better one. */
static void keep(struct rw_watch *watch, const struct rw_moment *moment, bool explained,
                 int64_t timeout_ns, int64_t now_ns)
{
    struct rw_standstill *episode = present_hang(watch);
    if (episode && (episode->endings != watch->tracker.endings || episode->explained > explained))
        return;
    episode = episode ? episode : begin_episode(watch);
    uint32_t world_size = watch->attempt->world_size;
    watch->parts = watch->parts ? watch->parts : rw_calloc(world_size, sizeof(*watch->parts));
    int64_t quiet_ns = INT64_MAX;
    for (uint32_t rank = 0; rank < world_size; rank++) {
        const struct rw_track *track = watch->tracker.ranks[rank];
        bool waits = moment->hang.waits.ranks[rank].plight == RW_WAITING;
        watch->parts[rank] = (struct rw_part_in_hang){track ? track->moves : 0, .waits = waits};
        quiet_ns = track && waits ? rw_min(quiet_ns, rw_track_quiet_ns(track)) : quiet_ns;
    }
    const Rw__Report *verdict = moment->hang.draft->report;
    for (size_t i = 0; i < verdict->n_findings; i++)
        for (size_t j = 0; j < verdict->findings[i]->n_ranks; j++)
            watch->parts[verdict->findings[i]->ranks[j]].holds_up =
                moment->poses[verdict->findings[i]->ranks[j]] != RW_POSE_LEFT;
    if (!episode->timeout_ns) {
        episode->began_ns = now_ns - quiet_ns;
        episode->until_ns = now_ns;
        episode->timeout_ns = timeout_ns;
    }
    episode->explained = explained;
    struct rw_draft old = episode->verdict;
    episode->verdict = *moment->hang.draft;
    *moment->hang.draft = old;
    stamp_step(watch, &episode->verdict);
}

/* Returns whether the job hangs. */
static bool judge(struct rw_watch *watch, int64_t quiet_ns, int64_t now_ns)
{
    struct rw_patience patience = rw_patience_of(watch->attempt, watch->longest_ns);
    int64_t applied_ns = patience.timeout_ns;
    if (quiet_ns < patience.timeout_ns)
        return false;
    bool early = !present_hang(watch) && quiet_ns < patience.timeout_ns + STRAGGLING_NS,
         wait = false;
    uint32_t world_size = watch->attempt->world_size;
    struct rw_draft draft;
    rw_draft_init(&draft);
    struct rw_moment moment = {&watch->tracker, rw_calloc(world_size, 1), .hang.draft = &draft};
    for (uint32_t rank = 0; rank < world_size; rank++) {
        const struct rw_track *track = watch->tracker.ranks[rank];
        enum rw_pose pose = moment.poses[rank] = rw_pose_of(track, now_ns);
        if (pose == RW_POSE_UNSEEN || pose == RW_POSE_LEFT)
            continue;
        int64_t patience_ns = rw_patience_for(&patience, track);
        if (rw_track_quiet_ns(track) < patience_ns)
            moment.poses[rank] = RW_POSE_MOVING;
        else if (!patience.given)
            applied_ns = rw_max(applied_ns, patience_ns);
        wait |= early && (moment.poses[rank] == RW_POSE_MOVING || track->stack_coming);
    }
    enum rw_verdict verdict = wait ? RW_NO_HANG : rw_judge_standstill(&moment);
    /* What cannot be seen may be a checkpoint, and start-up sets up connections and listeners. */
    if (verdict == RW_DEAD_END || (verdict != RW_EXPLAINED && patience.starting_up)) {
        applied_ns = rw_max(applied_ns, patience.unsure_ns);
        verdict = quiet_ns < applied_ns ? RW_NO_HANG : verdict;
    }
    if (verdict != RW_NO_HANG)
        keep(watch, &moment, verdict >= RW_DEDUCED, applied_ns, now_ns);
    rw_moment_clear(&moment);
    free(moment.poses);
    rw_draft_clear(&draft);
    return verdict != RW_NO_HANG;
}

static bool watch_for_hang(struct rw_watch *watch, const struct rw_model *model, bool last)
{
    int64_t now_ns = model->now_ns;
    if (model->aborted || (model->stopped_ns && now_ns - model->stopped_ns < STOPPING_NS))
        return false;
    struct rw_standstill *episode = present_hang(watch);
    bool dying = watch->inquest_due_ns && (!watch->inquest_held || last);
    bool moved = episode && has_given_way(watch);
    if (episode && !moved && episode->endings == watch->tracker.endings)
        episode->until_ns = now_ns;
    if (dying || (now_ns < watch->judge_due_ns && !last))
        return false;

    int64_t quiet_ns = survey(watch, now_ns);
    int64_t least_ns = watch->attempt->settings.hang_timeout_ns;
    bool suspect =
        quiet_ns >= rw_max(least_ns ? least_ns : RW_DEFAULT_HANG_TIMEOUT_NS, RW_SHORTEST_HANG_NS);
    bool hangs = suspect && judge(watch, quiet_ns, now_ns);
    watch->in_vain = suspect && !hangs ? watch->in_vain + 1 : 0;
    watch->judge_due_ns =
        now_ns + (hangs || watch->in_vain > IN_VAIN_TIMES ? JUDGING_AGAIN_NS : JUDGING_NS);
    if (moved && !hangs)
        episode->cleared = true;
    return hangs || moved;
}

static bool watch_for_death(struct rw_watch *watch, const struct rw_model *model, bool last)
{
    if (!watch->inquest_due_ns && rw_some_have_died(&watch->tracker, model))
        watch->inquest_due_ns = model->now_ns + INQUEST_NS;
    if (watch->inquest_held || !watch->inquest_due_ns ||
        (model->now_ns < watch->inquest_due_ns && !last))
        return false;
    struct rw_standstill *episode = present_hang(watch);
    if (episode && has_given_way(watch) && !model->stopped_ns)
        episode->cleared = true;
    rw_judge_deaths(&watch->tracker, model, present_hang(watch) ? watch->parts : NULL,
                    &watch->inquest);
    stamp_step(watch, &watch->inquest);
    /* An exit status can turn out to be that of a job which ended in order. */
    watch->inquest_held = rw_some_have_died(&watch->tracker, model);
    watch->inquest_due_ns = watch->inquest_held ? watch->inquest_due_ns : 0;
    return true;
}

/* A job can be stopped before its timeout, with a mismatch in plain sight. */
static void look_for_last_desync(struct rw_watch *watch)
{
    uint32_t world_size = watch->attempt->world_size;
    struct rw_moment moment = {&watch->tracker, rw_calloc(world_size, 1),
                               .hang.draft = &watch->inquest};
    for (uint32_t rank = 0; rank < world_size; rank++)
        moment.poses[rank] = watch->tracker.ranks[rank] ? RW_POSE_STILL : RW_POSE_UNSEEN;
    bool *involved = rw_calloc(world_size, sizeof(bool));
    rw_judge_desyncs(&moment, involved);
    rw_moment_clear(&moment);
    free(moment.poses);
    free(involved);
}

bool rw_watch_tick(void *state, const struct rw_attempt *attempt, const struct rw_model *model)
{
    struct rw_watch *watch = state;
    if (model->imported || attempt->standings)
        rw_tracker_clear(&watch->tracker);
    if (!watch->tracker.ranks)
        return false;
    watch->aborted = model->aborted;
    bool last = attempt->finished;
    bool news = rw_disputes_settle(&watch->disputes, &watch->tracker, &watch->desyncs);
    news |= watch_for_death(watch, model, last);
    news |= watch_for_hang(watch, model, last);
    if (last) { /* a script can have many launches */
        free(watch->tracker.events.items);
        watch->tracker.events.items = NULL;
        watch->tracker.events.count = watch->tracker.events.capacity = 0;
    }
    if (last && model->ended) {
        if (!watch->inquest_held && !present_hang(watch))
            look_for_last_desync(watch);
        rw_tracker_clear(&watch->tracker);
    }
    return news;
}
