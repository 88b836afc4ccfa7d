/* Prices: how much faster the job would be after a change, by replaying its takes. */
#ifndef RW_PRICE_H
#define RW_PRICE_H

#include "draft.h"
#include "episode.h"
#include "what_if.h"

/* The takes, ready to be played. It is made for one report. */
struct rw_pricer {
    const struct rw_attempt *attempt;
    struct rw_take newest;
    size_t count;
    struct rw_rehearsal {
        struct rw_script script;
        struct rw_likes likes;
        double *plain_ns; /* its cuts in the plain replay, or NULL */
    } * takes;
    double error; /* of the plain replay's time, as a share of the real; NaN if there is none */
};

void rw_pricer_init(struct rw_pricer *pricer, const struct rw_takes *takes,
                    const struct rw_attempt *attempt, const struct rw_cast *cast);
void rw_pricer_clear(struct rw_pricer *pricer);

/* Whether the plain replay is near enough to the real run. */
bool rw_can_price(const struct rw_pricer *pricer);

/* The steps to replay, and the ranks whose pace counts: by world rank, or NULL for all. */
struct rw_scope {
    uint64_t first_step;
    uint64_t last_step;
    const bool *ranks;
};

struct rw_outcome {
    double ns;   /* NaN if no take has those steps, or their plain replay is too far off */
    double lost; /* the work that a fixed rank loses, as a share of the real time */
};

/* With no `what_if`, the plain replay. */
struct rw_outcome rw_replay_with(const struct rw_pricer *pricer, struct rw_scope scope,
                                 const struct rw_what_if *what_if);

/* The steps that a fault is priced on: its latest stretch's while it goes on, else all its own. */
struct rw_scope rw_scope_of(const struct rw_episodes *episodes, const struct rw_window *window);

/* Gives a finding its price and, from that, its severity. NaN leaves it as it is. */
void rw_set_price(Rw__Finding *finding, double speedup);

/* A speedup that holds for this share of the run's time, as one of the whole run. */
double rw_speedup_over_run(double speedup, double share);

/* Prices what others have found of the network. */
void rw_price_network(const struct rw_pricer *pricer, struct rw_draft *draft);

/* Gives the job its balanced speedup and the replay's error, or a gap if findings lack a price. */
void rw_price_job(const struct rw_pricer *pricer, struct rw_draft *draft);

#endif
