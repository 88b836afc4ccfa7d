/* How often chance would give some sound host of this fleet as bad a record. */
#include "chance.h"
#include "inquiry.h"
#include "lists.h"

#include <math.h>

/* A host is named at this chance. Four jobs of four, on four hosts, are enough. */
#define GUILTY 0.02

/* Two blames must be rarer still, unless they are of a measured symptom that no other host has. */
#define GUILTY_BY_TWO 0.002

/* A host can have gone bad lately, so its latest launches are also weighed alone. That is more
 * looks, which this factor pays for. */
#define LATELY 4

/* For each blame with other ranks in a like job, this many repeats of a rank's blames count. */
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

/* A launch's blamed hosts. */
struct tally {
    uint32_t by_rank; /* whose ranks are blamed wherever they run */
    uint32_t apart;
    uint32_t open;
};

struct scales {
    const struct rw_fleet_inquiry *inquiry;
    struct tally *tallies; /* by launch */
    double blames;         /* these two of the hosts that are not apart */
    double launches;
    size_t count;
    struct trial trials[RW_MOST_TRIALS]; /* of one host, newest first */
};

static bool has_last_rank(const struct rw_charge *charge)
{
    return rw_ranks_have(charge->result->ranks, (int32_t)charge->result->launch->ranks - 1);
}

/* Whether one rank's work or data could be behind both. What the host held counts, and not only
 * what was blamed: its ranks can share a stage or a shard. In jobs of different sizes the last
 * rank, like the first, often has work of its own. */
static bool same_placing(const struct rw_charge *a, const struct rw_charge *b)
{
    return rw_ranks_meet(a->ranks, b->result->ranks) || rw_ranks_meet(b->ranks, a->result->ranks) ||
           (has_last_rank(a) && has_last_rank(b));
}

uint32_t rw_count_placings(const struct rw_case *own)
{
    const struct rw_charge *found[RW_MOST_TRIALS];
    uint32_t count = 0;
    for (size_t i = own->charge_count; i-- > 0 && count < RW_MOST_TRIALS;) {
        bool known = !rw_is_evidence(&own->charges[i]);
        for (size_t j = 0; j < count && !known; j++)
            known = same_placing(found[j], &own->charges[i]);
        if (!known)
            found[count++] = &own->charges[i];
    }
    return count;
}

/* Given that the launch blamed as many hosts as it did, the probability that this is one. Blames
 * that are accounted for are left out, but with `as_apart` one of a host apart is at stake. */
static double share_of(const struct scales *scales, const struct rw_result *result, bool as_apart)
{
    const struct rw_launch *launch = result->launch;
    struct tally tally = scales->tallies[launch->index];
    uint32_t own = as_apart && tally.apart, blamed = tally.open + own;
    if (!blamed)
        return 0;
    double weight = (double)rw_ranks_count(result->ranks) * launch->hosts / fmax(1, launch->ranks);
    return blamed * fmax(1, weight) / (launch->hosts - tally.by_rank - tally.apart + own);
}

static double blames_of_others(const struct scales *scales, const struct rw_case *own)
{
    return scales->blames - (own->apart ? 0 : own->blames);
}

static double rate_of_others(const struct scales *scales, const struct rw_case *own)
{
    double launches = fmax(1, scales->launches - (own->apart ? 0 : own->launches));
    return fmax(MARGIN * blames_of_others(scales, own) / launches, fmin(UNSEEN_RATE, 1 / launches));
}

/* With `at_worst`, as they would be if the host had every blame. */
static void list_trials(struct scales *scales, const struct rw_case *own, bool at_worst)
{
    size_t unread = own->charge_count;
    scales->count = 0;
    for (size_t i = own->host->results.count; i-- > 0 && scales->count < RW_MOST_TRIALS;) {
        const struct rw_result *result = &own->host->results.items[i];
        const struct rw_charge *hit =
            unread && own->charges[unread - 1].result == result ? &own->charges[--unread] : NULL;
        if (hit && !rw_is_evidence(hit))
            continue;
        double probability = 0;
        if (rw_may_follow_rank(own->symptom) && at_worst)
            probability = share_of(scales, result, !scales->tallies[result->launch->index].open);
        else if (rw_may_follow_rank(own->symptom))
            probability =
                fmax(share_of(scales, result, hit && own->apart), hit ? hit->rank_rate : 0);
        else if (hit || rw_could_show(result, own->symptom))
            probability = rate_of_others(scales, own);
        if (probability > 0 && probability < 1)
            scales->trials[scales->count++] = (struct trial){probability, hit};
    }
}

/* A bad shard blames the same rank again and again, so that is no new evidence, unless the host was
 * also blamed in a like job in which it held other ranks. Returns how many newer hits had the rank.
 */
static size_t count_repeats(const struct scales *scales, size_t index, bool *counts)
{
    const struct rw_charge *hit = scales->trials[index].hit;
    size_t repeats = 0, crossovers = 0;
    for (size_t i = 0; i < scales->count; i++) {
        const struct rw_charge *other = scales->trials[i].hit;
        if (other && same_placing(hit, other))
            repeats += i < index;
        else if (other)
            crossovers += other->result->launch->workload == hit->result->launch->workload;
    }
    *counts = repeats <= REPEATS_BY_CROSSOVER * crossovers;
    return repeats;
}

/* The probability of the trials from `first` on. `hits` is how many it rests on. A symptom is
 * `rare` if it is measured, and no other host has it. */
static double weigh_trials(const struct scales *scales, size_t first, bool rare, size_t *hits)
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
        if (hit && placings > 1 && (*hits > 2 || rare))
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
    list_trials(scales, own, false);
    bool rare = !rw_may_follow_rank(own->symptom) && blames_of_others(scales, own) == 0;
    while (last < scales->count && !scales->trials[last].hit)
        last++;
    own->chance = among_all(weigh_trials(scales, 0, rare, &hits), worst, hosts);
    own->chance_before = among_all(weigh_trials(scales, last, rare, &hits), worst, hosts);
    double limit = hits == 2 && !rare ? GUILTY_BY_TWO : GUILTY;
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
            struct tally *tally = &scales->tallies[charge->result->launch->index];
            if (charge->counts)
                ++*(rw_follows_rank(charge) ? &tally->by_rank
                    : own->apart            ? &tally->apart
                                            : &tally->open);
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
                            .tallies = rw_calloc(launches, sizeof(struct tally))};
    double *worst = rw_calloc(hosts, sizeof(*worst));
    count_all(&scales);
    for (size_t i = 0; i < hosts; i++) {
        list_trials(&scales, &inquiry->cases[i], true);
        for (size_t j = 0; scales.count > 1 && j < scales.count; j++)
            worst[i] += log(scales.trials[j].probability);
    }
    for (size_t i = 0; i < hosts; i++)
        if (inquiry->cases[i].blames > 1)
            weigh_host(&scales, &inquiry->cases[i], worst);
    free(worst);
    free(scales.tallies);
}
