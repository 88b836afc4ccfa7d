/* How likely a run of blames is, if they fall by chance. */
#ifndef RW_CHANCE_H
#define RW_CHANCE_H

#include <stddef.h>

/* The distribution of the number of hits in independent trials, each with its own probability. */
#define RW_MOST_TRIALS 400
struct rw_odds {
    size_t trials;
    double exactly[RW_MOST_TRIALS + 1];
};

void rw_odds_init(struct rw_odds *odds);

/* Trials past the limit are ignored. */
void rw_odds_add(struct rw_odds *odds, double probability);
double rw_odds_of_at_least(const struct rw_odds *odds, size_t hits);

#endif
