#include "hang_patience.h"

#include "hang_moment.h"

#include <string.h>

/* The default timeout is this many steps, and this many times the longest standstill so far. */
#define TIMEOUT_STEPS 10
#define TIMEOUT_STANDSTILLS 2

/* Start-up compiles and loads, and a rank that is busy may be saving or evaluating. One that ends
 * regions or moves data surely does something. Each sign counts for a while. */
#define UNSURE_NS (600 * RW_SECOND)
#define WORKING_NS (3600 * RW_SECOND)
#define SIGN_NS (30 * RW_SECOND)

#define START_UP_STEPS 3

/* A loop too young to be counted as steps has still ended start-up if it repeats this often, and is
 * not a burst of calls with no work between them, or the broadcast of a model. */
#define YOUNG_REPEATS 8
#define YOUNG_PERIOD_NS RW_MS

static bool is_starting_up(const struct rw_steps *steps)
{
    struct rw_pattern pattern;
    if (steps->found)
        return steps->count < START_UP_STEPS;
    return !steps->history.items ||
           !rw_pattern_find(steps->history.items, steps->history.count, YOUNG_REPEATS, &pattern) ||
           pattern.period_ns < YOUNG_PERIOD_NS || pattern.marker.op == RW_OP_BCAST;
}

struct rw_patience rw_patience_of(const struct rw_attempt *attempt, int64_t longest_ns)
{
    int64_t timeout_ns = attempt->settings.hang_timeout_ns;
    if (timeout_ns)
        return (struct rw_patience){true, false, timeout_ns, timeout_ns};
    double steps_ns = TIMEOUT_STEPS * rw_steps_typical_ns(&attempt->steps);
    timeout_ns = rw_max(rw_max(RW_DEFAULT_HANG_TIMEOUT_NS, TIMEOUT_STANDSTILLS * longest_ns),
                        steps_ns < 0x1p60 ? (int64_t)steps_ns : 1LL << 60);
    return (struct rw_patience){false, is_starting_up(&attempt->steps), timeout_ns,
                                rw_max(timeout_ns, UNSURE_NS)};
}

/* Whether its regions or functions have the names that checkpoints and evaluations have. */
static bool is_in_an_interlude(const struct rw_track *track)
{
    static const char *const words[] = {"checkpoint", "save", "eval", "valid"};
    for (size_t i = 0; i < RW_COUNT_OF(words); i++) {
        if (track->region && strcasestr(track->region, words[i]))
            return true;
        for (const char *at = track->stack; at && (at = strcasestr(at, words[i])); at++)
            if (!memchr(at, ':', strcspn(at, "\n"))) /* past the file's name */
                return true;
    }
    return false;
}

int64_t rw_patience_for(const struct rw_patience *patience, const struct rw_track *track)
{
    if (patience->given || rw_track_stopped(track) || rw_is_in_a_call(track))
        return rw_max(patience->timeout_ns, RW_SHORTEST_HANG_NS);
    if (track->worked_ns && track->seen_ns - track->worked_ns < SIGN_NS)
        return rw_max(patience->timeout_ns, WORKING_NS);
    bool busy = track->busy_ns && track->seen_ns - track->busy_ns < SIGN_NS;
    return busy || patience->starting_up || is_in_an_interlude(track) ? patience->unsure_ns
                                                                      : patience->timeout_ns;
}
