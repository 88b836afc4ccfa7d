/* How often chance would give some sound host of this fleet as bad a record. */
#include "chance.h"
#include "inquiry.h"
#include "lists.h"

#include <math.h>

/* A host is named at this chance. Four jobs of four, on four hosts, are enough. */
#define GUILTY 0.02

/* Two blames that a rank can also explain must be rarer still. */
#define GUILTY_BY_TWO 0.002

/* A host can have gone bad lately, so its latest launches are also weighed alone. That is more
 * looks, which this factor pays for. */
#define LATELY 4

/* Each time that a host is blamed while a rank that was blamed there is clean, this many repeats of
 * that rank's blames count. */
#define REPEATS_BY_CROSSOVER 3

/* A sound host's rate of a measured symptom is taken for twice what others show. Where they show
 * none, it is this, or one in all their launches if that is less. */
#define MARGIN 2
#define UNSEEN_RATE 0.01

/* What a failed probe or an ECC error counts for. */
#define DECISIVE 1e-3

/* A launch in which the host could have been blamed. */
struct trial {
    double probability;
    const struct rw_charge *hit; /* or NULL */
};

struct scales {
    const struct rw_fleet_inquiry *inquiry;
    uint32_t *blamed;    /* these two by launch */
    uint32_t *explained; /* blames that a rank or a bad host accounts for */
    double blames;       /* these two of the hosts that are not apart */
    double launches;
    size_t count;
    struct trial trials[RW_MOST_TRIALS]; /* of one host, newest first */
};

static bool has_last_rank(const struct rw_charge *charge)
{
    return rw_ranks_have(charge->ranks, (int32_t)charge->result->launch->ranks - 1);
}

/* In jobs of different sizes the last rank, like the first, often has work of its own. */
bool rw_same_placing(const struct rw_charge *a, const struct rw_charge *b)
{
    return rw_ranks_meet(a->ranks, b->ranks) || (has_last_rank(a) && has_last_rank(b));
}

uint32_t rw_count_placings(const struct rw_case *own)
{
    const struct rw_charge *found[RW_MOST_TRIALS];
    uint32_t count = 0;
    for (size_t i = own->charge_count; i-- > 0 && count < RW_MOST_TRIALS;) {
        bool known = !rw_is_evidence(&own->charges[i]);
        for (size_t j = 0; j < count && !known; j++)
            known = rw_same_placing(found[j], &own->charges[i]);
        if (!known)
            found[count++] = &own->charges[i];
    }
    return count;
}

/* Given that the launch blamed as many hosts as it did, the probability that this is one. */
static double share_of(const struct scales *scales, const struct rw_case *own,
                       const struct rw_result *result, const struct rw_charge *hit)
{
    const struct rw_launch *launch = result->launch;
    double explained = scales->explained[launch->index] - (hit && own->apart);
    double blamed = scales->blamed[launch->index] - explained;
    if (blamed <= 0)
        return 0;
    double weight = (double)rw_ranks_count(result->ranks) * launch->hosts / fmax(1, launch->ranks);
    double share = blamed * fmax(1, weight) / (launch->hosts - explained);
    return hit ? fmax(share, hit->rank_rate) : share;
}

static double rate_of_others(const struct scales *scales, const struct rw_case *own)
{
    double launches = fmax(1, scales->launches - (own->apart ? 0 : own->launches));
    double blames = scales->blames - (own->apart ? 0 : own->blames);
    return fmax(MARGIN * blames / launches, fmin(UNSEEN_RATE, 1 / launches));
}

static void list_trials(struct scales *scales, const struct rw_case *own)
{
    size_t unread = own->charge_count;
    scales->count = 0;
    for (size_t i = own->host->results.count; i-- > 0 && scales->count < RW_MOST_TRIALS;) {
        const struct rw_result *result = &own->host->results.items[i];
        const struct rw_charge *hit =
            unread && own->charges[unread - 1].result == result ? &own->charges[--unread] : NULL;
        if (hit && !rw_is_evidence(hit))
            continue;
        double probability = rw_may_follow_rank(own->symptom) ? share_of(scales, own, result, hit)
                             : hit || rw_could_show(result, own->symptom)
                                 ? rate_of_others(scales, own)
                                 : 0;
        if (probability > 0 && probability < 1)
            scales->trials[scales->count++] = (struct trial){probability, hit};
    }
}

/* A bad shard blames the same rank again and again, so that is no new evidence, unless the host was
 * also blamed in a like job that spared this rank. Returns how many newer hits had the rank. */
static size_t count_repeats(const struct scales *scales, size_t index, bool *counts)
{
    const struct rw_charge *hit = scales->trials[index].hit;
    size_t repeats = 0, crossovers = 0;
    for (size_t i = 0; i < scales->count; i++) {
        const struct rw_charge *other = scales->trials[i].hit;
        if (other && rw_same_placing(hit, other))
            repeats += i < index;
        else if (other)
            crossovers += other->result->launch->workload == hit->result->launch->workload;
    }
    *counts = repeats <= REPEATS_BY_CROSSOVER * crossovers;
    return repeats;
}

/* The probability of the trials from `first` on. `hits` is how many it rests on. */
static double weigh_trials(const struct scales *scales, size_t first, size_t *hits)
{
    bool by_rank = rw_may_follow_rank(scales->inquiry->symptom);
    struct rw_odds odds;
    rw_odds_init(&odds);
    double lately = 1;
    size_t placings = 0;
    *hits = 0;
    for (size_t i = first; i < scales->count; i++) {
        bool hit = scales->trials[i].hit, counts = true;
        placings += hit && (!by_rank || count_repeats(scales, i, &counts) == 0);
        if (!counts)
            continue;
        rw_odds_add(&odds, scales->trials[i].probability);
        *hits += hit;
        if (hit && placings > 1 && (*hits > 2 || !by_rank))
            lately = fmin(lately, LATELY * rw_odds_of_at_least(&odds, *hits));
    }
    return placings > 1 ? fmin(lately, rw_odds_of_at_least(&odds, *hits)) : 1;
}

/* Each host that could have got so unlikely a record is one more try for chance. `worst` has the
 * logarithm of each one's least likely record. */
static double among_all(double probability, const double *worst, size_t hosts)
{
    double tries = 0, limit = log(probability) + 1e-9;
    for (size_t i = 0; i < hosts; i++)
        tries += worst[i] <= limit;
    return fmin(1, probability * fmax(1, tries));
}

static void weigh_host(struct scales *scales, struct rw_case *own, const double *worst)
{
    size_t hosts = scales->inquiry->records->hosts.count, last = 0, hits;
    list_trials(scales, own);
    while (last < scales->count && !scales->trials[last].hit)
        last++;
    own->chance = among_all(weigh_trials(scales, 0, &hits), worst, hosts);
    own->chance_before = among_all(weigh_trials(scales, last, &hits), worst, hosts);
    double limit = hits == 2 && rw_may_follow_rank(own->symptom) ? GUILTY_BY_TWO : GUILTY;
    own->guilty = own->chance <= limit;
    own->was_guilty = own->chance_before <= limit;
}

static void count_all(struct scales *scales)
{
    const struct rw_fleet_inquiry *inquiry = scales->inquiry;
    for (size_t i = 0; i < inquiry->records->hosts.count; i++) {
        const struct rw_case *own = &inquiry->cases[i];
        scales->blames += own->apart ? 0 : own->blames;
        scales->launches += own->apart ? 0 : own->launches;
        for (size_t j = 0; j < own->charge_count; j++) {
            const struct rw_charge *charge = &own->charges[j];
            size_t launch = charge->result->launch->index;
            scales->blamed[launch] += charge->counts;
            scales->explained[launch] += charge->counts && (own->apart || rw_follows_rank(charge));
        }
    }
}

void rw_weigh(struct rw_fleet_inquiry *inquiry)
{
    size_t hosts = inquiry->records->hosts.count, launches = inquiry->records->launches.count;
    bool decisive = rw_is_decisive(inquiry->symptom), any = false;
    for (struct rw_case *own = inquiry->cases; own < inquiry->cases + hosts; own++) {
        own->guilty = own->was_guilty = decisive && own->blames;
        own->chance = own->chance_before = decisive ? pow(DECISIVE, fmin(30, own->blames)) : 1;
        any |= own->blames > 1;
    }
    if (decisive || !any)
        return;
    struct scales scales = {.inquiry = inquiry,
                            .blamed = rw_calloc(launches, sizeof(uint32_t)),
                            .explained = rw_calloc(launches, sizeof(uint32_t))};
    double *worst = rw_calloc(hosts, sizeof(*worst));
    count_all(&scales);
    for (size_t i = 0; i < hosts; i++) {
        list_trials(&scales, &inquiry->cases[i]);
        for (size_t j = 0; scales.count > 1 && j < scales.count; j++)
            worst[i] += log(scales.trials[j].probability);
    }
    for (size_t i = 0; i < hosts; i++)
        if (inquiry->cases[i].blames > 1)
            weigh_host(&scales, &inquiry->cases[i], worst);
    free(worst);
    free(scales.blamed);
    free(scales.explained);
}
