/* The judgement of all hosts for one symptom. docs/fleet.md gives the reasoning. */
#ifndef RW_FLEET_INQUIRY_H
#define RW_FLEET_INQUIRY_H

#include "fleet_words.h"
#include "map.h"
#include "records.h"

/* One launch's faults of the symptom on one host. */
struct rw_charge {
    const struct rw_fleet_host *host;
    const struct rw_result *result;
    const struct rw_fault *fault; /* the worst */
    const char *ranks;            /* of all */
    bool counts;                  /* false for what can say nothing of a host */
    double rank_rate;             /* how often these ranks were blamed on other hosts */
};

/* Whether its ranks are blamed wherever they run. */
static inline bool rw_follows_rank(const struct rw_charge *charge)
{
    return charge->rank_rate >= 0.5;
}

static inline bool rw_is_evidence(const struct rw_charge *charge)
{
    return charge->counts && !rw_follows_rank(charge);
}

/* One host's record. */
struct rw_case {
    const struct rw_fleet_host *host;
    enum rw_symptom symptom;
    struct rw_charge *charges; /* oldest first */
    size_t charge_count;
    enum rw_status status;
    uint32_t launches;    /* in which it could have been blamed */
    uint32_t blames;      /* charges that are evidence */
    uint32_t placings;    /* different ranks among those */
    double chance;        /* that some sound host of this fleet looks as bad */
    double chance_before; /* the same just after its last blame */
    bool guilty;          /* by `chance`, whether or not it has recovered */
    bool was_guilty;      /* by `chance_before` */
    bool apart;           /* its blames are no measure of what chance does to others */
    const struct rw_charge
        *standing;       /* a failed sweep before the last, if only that is not cleared */
    uint32_t clean_jobs; /* these three since that, or else its last blame */
    uint32_t clean_sweeps;
    uint32_t blind_sweeps; /* that found nothing, and could have missed the fault */
    uint32_t needed_jobs;  /* to recover; 0 if no number will do */
    uint32_t needed_sweeps;
};

struct rw_fleet_inquiry {
    const struct rw_records *records;
    enum rw_symptom symptom;
    struct rw_case *cases; /* by the host's index */
    RW_VECTOR(struct rw_charge) charges;
    struct rw_map by_rank;   /* of struct rw_rank_charges */
    struct rw_map workloads; /* the number of launches of each */
    uint32_t *larger;        /* the number of launches that have each rank */
    bool *compared;          /* by launch: whether it is among those */
    struct rw_arena arena;
};

struct rw_rank_charges {
    int32_t rank;
    RW_VECTOR(const struct rw_charge *) charges;
};

void rw_inquire(struct rw_fleet_inquiry *inquiry, const struct rw_records *records,
                enum rw_symptom symptom);
void rw_inquiry_clear(struct rw_fleet_inquiry *inquiry);

/* Whether the launch would have shown the symptom on this host. */
bool rw_could_show(const struct rw_result *result, enum rw_symptom symptom);

/* rank_rates.c: whether a symptom follows a rank number. */
void rw_rank_rates_prepare(struct rw_fleet_inquiry *inquiry);
void rw_rank_rates_update(struct rw_fleet_inquiry *inquiry);
void rw_rank_rates_clear(struct rw_fleet_inquiry *inquiry);

struct rw_rank_record {
    int32_t rank;
    uint32_t launches;
    uint32_t blames;
    uint32_t hosts;
    const struct rw_fault *latest;
};

/* Returns whether the symptom has followed this rank from host to host. */
bool rw_judge_rank(const struct rw_fleet_inquiry *inquiry, const struct rw_rank_charges *rank,
                   struct rw_rank_record *record);

/* weigh.c: sets each case's `placings`, chances and guilt. */
void rw_weigh(struct rw_fleet_inquiry *inquiry);

uint32_t rw_count_placings(const struct rw_case *own);

/* recovery.c: counts what has been clean since the last blame, and returns whether it is enough. */
bool rw_has_recovered(struct rw_case *own);

#endif
