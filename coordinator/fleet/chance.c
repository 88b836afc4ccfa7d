#include "chance.h"

#include <math.h>

/* Keeps the logarithm finite. */
#define LEAST 1e-99

void rw_odds_init(struct rw_odds *odds)
{
    odds->trials = 0;
    odds->exactly[0] = 1;
}

void rw_odds_add(struct rw_odds *odds, double probability)
{
    if (odds->trials == RW_MOST_TRIALS)
        return;
    odds->exactly[++odds->trials] = 0;
    for (size_t hits = odds->trials; hits > 0; hits--)
        odds->exactly[hits] =
            odds->exactly[hits] * (1 - probability) + odds->exactly[hits - 1] * probability;
    odds->exactly[0] *= 1 - probability;
}

double rw_odds_of_at_least(const struct rw_odds *odds, size_t hits)
{
    double sum = 0;
    for (; hits <= odds->trials; hits++)
        sum += odds->exactly[hits];
    return fmin(1, fmax(LEAST, sum));
}
