/* Plans a round: first readings, and for each host in doubt another, beside a sound host's. */
#include "state.h"

#include <math.h>
#include <string.h>

/* Among four hosts that is every pair, so the two sound ones meet even if the others are bad. */
#define PARTNERS 3

/* A low reading that other work may explain is worth one more. */
#define NOISY_TRIES 2

/* A host in doubt may still be the partner of one that is this many times slower. */
#define WITNESS_FACTOR 3

#define MOST_PAIRS_A_ROUND 2
#define MOST_CANDIDATES 32

/* A group of more hosts than this finds its last partners on its far side, across more switches. */
#define NEAR_HOSTS 8

struct seat {
    struct rw_swept *host;
    struct rw_member *member;
    enum rw_grade grade;
    double share; /* of what is expected, in its worst figure */
    const char *like;
    size_t place;
    size_t first; /* its group is from here to there */
    size_t end;
    int jobs;
};

struct table {
    struct rw_sweep *sweep;
    enum rw_task task;
    RW_VECTOR(struct seat) seats;
    bool doubts;
};

static bool is_eligible(const struct rw_swept *host, enum rw_task task)
{
    if (rw_task_rules[task].paired && !host->interface)
        return false;
    if (task != RW_TASK_NCCL_LOCAL && task != RW_TASK_NCCL_PAIR)
        return true;
    enum rw_task before = task == RW_TASK_NCCL_LOCAL ? RW_TASK_GPU : RW_TASK_NCCL_LOCAL;
    return host->fitness[before].grade == RW_SOUND && rw_task_grade(host, before) != RW_GUILTY;
}

static int by_like(const void *left, const void *right)
{
    const struct seat *a = left, *b = right;
    int order = strcmp(a->like, b->like);
    return order ? order : (a->place > b->place) - (a->place < b->place);
}

static double worst_share(const struct rw_swept *host, enum rw_task task)
{
    double share = host->fitness[task].grade == RW_SOUND;
    for (int measure = 0; measure < RW_MEASURE_COUNT; measure++)
        if (rw_measure_rules[measure].task == task && host->ratings[measure].upper)
            share = fmin(share, host->ratings[measure].best / host->ratings[measure].upper);
    return share;
}

static void seat_hosts(struct table *table)
{
    enum rw_task task = table->task;
    RW_EACH_HOST (table->sweep, host) {
        const char *like = host->like[task == RW_TASK_NCCL_PAIR ? RW_TASK_NCCL_LOCAL : task];
        struct seat seat = {.host = host,
                            .grade = rw_task_grade(host, task),
                            .share = worst_share(host, task),
                            .like = like ? like : "",
                            .place = table->seats.count};
        for (size_t i = 0; i < host->members.count && !seat.member; i++)
            if (rw_is_present(table->sweep, host->members.items[i]))
                seat.member = host->members.items[i];
        if (seat.member && seat.grade != RW_GUILTY && is_eligible(host, task))
            RW_PUSH(table->seats, seat);
    }
    struct seat *seats = table->seats.items;
    size_t count = table->seats.count;
    if (count)
        qsort(seats, count, sizeof(*seats), by_like);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && strcmp(seats[end].like, seats[first].like) == 0)
            end++;
        for (size_t i = first; i < end; i++) {
            seats[i].place = i;
            seats[i].first = first;
            seats[i].end = end;
        }
    }
}

static bool is_first_with_view(const struct rw_swept *host, size_t index)
{
    const char *view = host->members.items[index]->hello->gpu_view;
    for (size_t i = 0; i < index; i++) {
        const char *other = host->members.items[i]->hello->gpu_view;
        if (!view || !other || strcmp(view, other) == 0)
            return false;
    }
    return true;
}

static void add_job(struct table *table, struct seat *seat, struct seat *partner)
{
    struct rw_job job = {.task = table->task,
                         .members = {seat->member, partner ? partner->member : NULL}};
    seat->jobs++;
    if (partner)
        partner->jobs++;
    if (table->task != RW_TASK_GPU) {
        RW_PUSH(table->sweep->jobs, job);
        return;
    }
    for (size_t i = 0; i < seat->host->members.count; i++) {
        job.members[0] = seat->host->members.items[i];
        if (job.members[0] == seat->member ||
            (rw_is_present(table->sweep, job.members[0]) && is_first_with_view(seat->host, i)))
            RW_PUSH(table->sweep->jobs, job);
    }
}

static bool is_in_doubt(const struct table *table, const struct seat *seat)
{
    uint32_t tries = seat->host->fitness[table->task].tries;
    bool struck = false;
    for (int measure = 0; measure < RW_MEASURE_COUNT; measure++)
        struck |=
            rw_measure_rules[measure].task == table->task && seat->host->ratings[measure].struck;
    return tries < RW_MAX_TRIES && (seat->grade == RW_SUSPECT ||
                                    (seat->grade == RW_NOISY && (struck || tries < NOISY_TRIES)));
}

static bool is_clear(const struct seat *seat)
{
    return seat->grade != RW_UNMEASURED && seat->grade < RW_SUSPECT;
}

/* The next sound host of its like, which neighbours in doubt share, other than `but`. */
static struct seat *find_control(struct table *table, const struct seat *seat,
                                 const struct seat *but)
{
    size_t size = seat->end - seat->first;
    for (size_t step = 1; step < size; step++) {
        struct seat *other =
            &table->seats.items[seat->first + (seat->place - seat->first + step) % size];
        if (is_clear(other) && other != but)
            return other;
    }
    return NULL;
}

/* The memory probe gives up on a host that is very busy. */
static bool lacks_reading(const struct table *table, const struct seat *seat)
{
    const struct rw_fitness *fitness = &seat->host->fitness[table->task];
    return !fitness->tries || (table->task == RW_TASK_MEMORY && seat->grade == RW_UNMEASURED &&
                               fitness->grade == RW_SOUND && fitness->tries <= NOISY_TRIES);
}

static void plan_alone(struct table *table)
{
    for (size_t i = 0; i < table->seats.count; i++) {
        struct seat *seat = &table->seats.items[i];
        bool doubt = is_in_doubt(table, seat);
        if (!doubt && !lacks_reading(table, seat))
            continue;
        add_job(table, seat, NULL);
        table->doubts |= doubt;
        struct seat *control = doubt ? find_control(table, seat, seat) : NULL;
        if (control && !control->jobs)
            add_job(table, control, NULL);
    }
}

static int count_meetings(const struct table *table, const struct seat *a, const struct seat *b)
{
    int count = 0;
    RW_EACH_TRIAL (a->host, table->task, trial)
        count += trial->partner == b->host;
    const struct rw_sweep *sweep = table->sweep;
    for (size_t i = sweep->jobs.count; a->jobs && b->jobs && i-- > 0;) {
        struct rw_member *const *members = sweep->jobs.items[i].members;
        count += (members[0] == a->member && members[1] == b->member) ||
                 (members[0] == b->member && members[1] == a->member);
    }
    return count;
}

static size_t count_partners(const struct rw_swept *host, enum rw_task task)
{
    size_t count = 0;
    RW_EACH_TRIAL (host, task, trial) {
        bool again = false;
        for (const struct rw_trial *earlier = host->trials.items; earlier < trial; earlier++)
            again |= earlier->task == task && earlier->partner == trial->partner;
        count += !again;
    }
    return count;
}

static bool is_slow_in_doubt(const struct table *table, const struct seat *seat)
{
    return is_in_doubt(table, seat) && seat->host->fitness[table->task].grade == RW_SOUND;
}

/* A sound one if `sound`. Else one that it has not met, or any if it is slow and only a better
 * reading can clear it. A host with no like looks among all. */
static struct seat *find_partner(struct table *table, const struct seat *seat, bool sound)
{
    bool grouped = seat->end - seat->first >= RW_LEAST_LIKE;
    size_t first = grouped ? seat->first : 0;
    size_t size = grouped ? seat->end - first : table->seats.count;
    bool far =
        !sound && size > NEAR_HOSTS && count_partners(seat->host, table->task) == PARTNERS - 1;
    struct seat *best = NULL;
    int best_cost = 0;
    for (size_t step = 0, seen = 0; step < size && seen < MOST_CANDIDATES; step++) {
        struct seat *other =
            &table->seats.items[first + (seat->place - first + step + far * size / 2) % size];
        if (other == seat || other->jobs >= MOST_PAIRS_A_ROUND ||
            (sound && !is_clear(other) && other->share <= WITNESS_FACTOR * seat->share))
            continue;
        int meetings = count_meetings(table, seat, other);
        int cost = 3 * meetings + 2 * other->jobs + 4 * (sound && !is_clear(other));
        if (!sound && meetings && !is_slow_in_doubt(table, seat))
            continue;
        seen += other->jobs == 0 && (!sound || is_clear(other));
        if (!best || cost < best_cost) {
            best = other;
            best_cost = cost;
        }
        if (cost == 0)
            break;
    }
    return best;
}

static void plan_pairs(struct table *table)
{
    struct seat *seats = table->seats.items, *controlled = NULL;
    if (!seats)
        return;
    for (struct seat *seat = seats; seat < seats + table->seats.count; seat++) {
        struct seat *partner = is_in_doubt(table, seat) ? find_partner(table, seat, true) : NULL;
        if (!partner)
            continue;
        add_job(table, seat, partner);
        table->doubts = true;
        bool has_control = controlled && controlled->first == seat->first;
        struct seat *control = has_control ? NULL : find_control(table, partner, seat);
        if (control) {
            add_job(table, partner, control);
            controlled = seat;
        }
    }
    for (struct seat *seat = seats; seat < seats + table->seats.count; seat++) {
        const struct rw_fitness *fitness = &seat->host->fitness[table->task];
        if (seat->jobs || fitness->tries >= RW_MAX_TRIES ||
            (count_partners(seat->host, table->task) >= PARTNERS && !is_slow_in_doubt(table, seat)))
            continue;
        struct seat *partner = find_partner(table, seat, false);
        if (partner)
            add_job(table, seat, partner);
    }
    /* Two hosts have only each other. */
    if (table->seats.count == 2 && !seats[0].jobs &&
        seats[0].host->fitness[table->task].tries < PARTNERS)
        add_job(table, &seats[0], &seats[1]);
}

bool rw_plan(struct rw_sweep *sweep)
{
    bool doubts = false;
    for (int task = 0, stage = 0; task < RW_TASK_COUNT; task++) {
        const struct rw_task_rule *rule = &rw_task_rules[task];
        if (rw_skips(sweep, task) || !rule->strikes || (sweep->jobs.count && rule->stage != stage))
            continue;
        stage = rule->stage;
        struct table table = {.sweep = sweep, .task = task};
        seat_hosts(&table);
        if (rule->paired)
            plan_pairs(&table);
        else
            plan_alone(&table);
        doubts |= table.doubts;
        free(table.seats.items);
    }
    return doubts;
}
