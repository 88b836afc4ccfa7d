#include "measured.h"

#include "bounds.h"

void rw_settings_anchor(struct rw_settings *settings, uint64_t first_recorded)
{
    if (settings->relative) {
        settings->warm_up_steps += first_recorded;
        return;
    }
    if (settings->warm_up_steps >= first_recorded)
        return;
    uint64_t missing = first_recorded - settings->warm_up_steps;
    settings->warm_up_steps = first_recorded;
    if (!settings->window || !settings->max_steps)
        return;
    if (missing < settings->max_steps) {
        settings->max_steps -= missing;
    } else { /* no step has such a number */
        settings->warm_up_steps = RW_MAX_TIME_NS;
        settings->from_start = false;
    }
}

bool rw_measured_follow(struct rw_stretch_measured *measured, const struct rw_settings *settings,
                        uint64_t step, int64_t time_ns, int64_t begin_ns)
{
    if (measured->to_ns < INT64_MAX || step + 1 < measured->first_step)
        return false;
    if (measured->from_ns == INT64_MAX) {
        measured->from_ns = time_ns;
        measured->first_step = step + 1;
        return true;
    }
    int64_t lasted_ns = time_ns - (measured->from_ns ? measured->from_ns : begin_ns);
    if (!(settings->max_steps && step + 1 - measured->first_step >= settings->max_steps) &&
        !(settings->max_time_ns && lasted_ns >= settings->max_time_ns))
        return false;
    measured->to_ns = time_ns;
    measured->end_step = step + 1;
    return true;
}
