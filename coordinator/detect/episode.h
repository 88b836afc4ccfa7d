/* The stretches of a run in which a condition held, and sums over them.
 *
 * Any machine is slow for a moment now and then. A stretch counts only once it has lasted and has
 * cost something, or has made up much of a short run. */
#ifndef RW_EPISODE_H
#define RW_EPISODE_H

#include "draft.h"
#include "slice.h"

#define RW_EPISODE_SUMS 25

struct rw_span {
    uint64_t first_slice;
    uint64_t end_slice; /* one past the last */
    uint64_t first_step;
    uint64_t last_step;
    uint64_t slices;
    uint64_t steps;
    int64_t begin_ns;
    int64_t end_ns;
    double ns;
    double cost_ns;
    bool clear;                   /* it stands far out of the noise, and need not last as long */
    double sums[RW_EPISODE_SUMS]; /* the detector's own */
};

/* All zeros is one in which nothing has happened. */
struct rw_episodes {
    struct rw_span current; /* not yet long enough to count */
    struct rw_span counted; /* all that are, together; `steps` is 0 while there is none */
    struct rw_span latest;  /* the last unbroken one of those */
    double told_ns;         /* how much had counted when that was last news */
    bool finished;          /* the run is */
};

/* Says that the condition held in the slices from `first_slice` on. Returns the number of the first
 * of them that is still to be added. */
uint64_t rw_episodes_begin(struct rw_episodes *episodes, uint64_t first_slice);

void rw_episodes_add(struct rw_episodes *episodes, const struct rw_slice *slice, double cost_ns,
                     const double sums[RW_EPISODE_SUMS]);

/* Counts the current stretch if it now deserves it. Returns whether that is news: it is the first
 * to count, or twice as much has now. */
bool rw_episodes_settle(struct rw_episodes *episodes, const struct rw_window *window,
                        bool finished);

/* What there is to tell: all that counts, or else a clear stretch that goes on. NULL for neither.
 */
const struct rw_span *rw_episodes_told(const struct rw_episodes *episodes,
                                       const struct rw_window *window);

const struct rw_span *rw_episodes_latest(const struct rw_episodes *episodes);

/* Whether the latest stretch reaches the newest slices, and is more than the last moment of a run.
 */
bool rw_episodes_ongoing(const struct rw_episodes *episodes, const struct rw_window *window);

/* Whether the condition held for most of the time from the first stretch to the last. */
bool rw_episodes_steady(const struct rw_episodes *episodes);

/* The cost as a share of the time: the latest stretch's while it goes on, else the whole run's. */
double rw_episodes_share(const struct rw_episodes *episodes, const struct rw_window *window);

/* "is" or "are" while it goes on, else "was" or "were". */
const char *rw_say_is(const struct rw_episodes *episodes, const struct rw_window *window,
                      size_t count);

/* "since step 12", or "between steps 12 and 40". */
char *rw_say_when(struct rw_draft *draft, const struct rw_episodes *episodes,
                  const struct rw_window *window);

/* Narrows [*first, *end) of `values` to the part that exceeds `level` by the most in all. NaN is
 * taken for `level`. */
void rw_strongest_stretch(const double *values, double level, size_t *first, size_t *end);

#endif
