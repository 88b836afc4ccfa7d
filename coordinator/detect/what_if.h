/* Changes to a take's durations. Like is compared with like: a piece of work is known by its rank's
 * role, the calls around it and its place in the step. */
#ifndef RW_WHAT_IF_H
#define RW_WHAT_IF_H

#include "script.h"

/* All zeros changes nothing. The changes apply in this order. Arrays are by world rank. */
struct rw_what_if {
    const bool *culprits; /* no example of what is normal */
    const bool *fixed;    /* these work as their peers do */
    double pause_ns;      /* work that is this much longer than its like is as long as that */
    bool even_work;       /* all work takes the mean time of its like */
    bool even_stages;     /* and all stages of a pipeline have the same */
    bool even_transfers;  /* all transfers take the median time of their like */
    double transfer_cut;  /* transfers lose this share of their time */
    const bool *linked;   /* but only those in which these ranks take part; NULL for all */
};

/* What the changes need to know of a take. */
struct rw_likes {
    const struct rw_script *script;
    uint32_t *of_legs; /* the like of each leg's work, from 1; or 0 */
    uint32_t count;
    bool hidden_work; /* kernels ran beside its calls, so the legs lack some of the work */
};

void rw_likes_find(struct rw_likes *likes, const struct rw_script *script);

/* Fills `durations`, which has room for all legs. Returns the work that a fixed rank loses. */
double rw_what_if_apply(const struct rw_what_if *what_if, const struct rw_likes *likes,
                        struct rw_durations *durations);

#endif
