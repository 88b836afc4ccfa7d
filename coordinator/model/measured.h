/* The stretch of a run that --warmup-steps, --max-steps and --max-time leave to be measured. */
#ifndef RW_MEASURED_H
#define RW_MEASURED_H

#include <stdbool.h>
#include <stdint.h>

/* The options that the analysis depends on. */
struct rw_settings {
    int64_t hang_timeout_ns; /* 0 for one that follows the step */
    uint64_t warm_up_steps;
    uint64_t max_steps; /* 0 for no limit, as is the next */
    int64_t max_time_ns;
    bool bounded;    /* one of the last three was given, so totals leave out the warm-up too */
    bool from_start; /* the warm-up was given as 0 */
    bool relative;   /* it counts from the first recorded step, and is not a step's number */
    bool window;     /* it and `max_steps` give a range of steps' numbers */
};

/* Says that the recording begins with this step. `warm_up_steps` is then the number of the first
 * one to measure. */
void rw_settings_anchor(struct rw_settings *settings, uint64_t first_recorded);

struct rw_stretch_measured {
    int64_t from_ns; /* these two are INT64_MAX until they are reached */
    int64_t to_ns;
    uint64_t first_step;
    uint64_t end_step; /* one past the last */
};

static inline struct rw_stretch_measured rw_measured_start(const struct rw_settings *settings)
{
    uint64_t first_step = settings->bounded ? settings->warm_up_steps : 0;
    return (struct rw_stretch_measured){first_step && !settings->from_start ? INT64_MAX : 0,
                                        INT64_MAX, first_step, UINT64_MAX};
}

/* Says that a step has ended; the run began at `begin_ns`. Returns whether the stretch begins or
 * ends here. */
bool rw_measured_follow(struct rw_stretch_measured *measured, const struct rw_settings *settings,
                        uint64_t step, int64_t time_ns, int64_t begin_ns);

static inline bool rw_is_measured(const struct rw_stretch_measured *measured, int64_t time_ns)
{
    return time_ns > measured->from_ns && time_ns <= measured->to_ns;
}

#endif
