/* Scores the judgement of hosts on seeded, made-up fleets: how often a report names a sound host,
 * and how many of the bad hosts it names. Usage: fleets [TIMES_AS_MANY_FLEETS] */
#include "fleet_jobs.h"
#include "fleet_words.h"
#include "random.h"

#include <stdio.h>
#include <string.h>

#define WORKLOADS 6
#define LAUNCHES_A_REPORT 50

static const struct size {
    int hosts;
    int jobs;
    int fewest; /* hosts of a job */
    int most;
    int per_host;
    int fleets;
} sizes[] = {
    {4, 5, 4, 4, 1, 500},      {4, 40, 2, 4, 2, 200},      {16, 60, 4, 16, 2, 200},
    {128, 200, 4, 64, 4, 100}, {2000, 400, 8, 256, 1, 50},
};

static const struct story {
    const char *name;
    double noise;     /* the share of jobs that blame a random rank, as a straggler or for more */
    bool all_kinds;   /* of noise: deaths and slow links too */
    bool bad_shards;  /* half of the workloads have a rank that is slow in 4 jobs of 5 */
    bool sticky;      /* a workload keeps its hosts and their order in 4 jobs of 5 */
    int bad_hosts;    /* the first */
    double bad_share; /* of their jobs in which they are blamed */
    const char *kind;
} stories[] = {
    {"a random straggler in 1 job of 10", 0.1, false, false, false, 0, 0, NULL},
    {"a random straggler in every job", 1, false, false, false, 0, 0, NULL},
    {"stragglers, deaths and slow links, each in 1 of 10", 0.1, true, false, false, 0, 0, NULL},
    {"bad shards", 0.1, false, true, false, 0, 0, NULL},
    {"bad shards, on hosts that rarely change", 0.1, false, true, true, 0, 0, NULL},
    {"a slow host", 0.1, false, false, false, 1, 1, "straggler"},
    {"a slow host among bad shards", 0.1, false, true, false, 1, 1, "straggler"},
    {"two slow hosts", 0.1, false, false, false, 2, 1, "straggler"},
    {"a host that is slow in half of its jobs", 0.1, false, false, false, 1, 0.5, "straggler"},
    {"a slow link", 0.1, true, false, false, 1, 1, "slow_link"},
};

struct workload {
    int *hosts; /* all, of which it runs on the first */
    int count;
    int bad_rank;
};

static int below(uint64_t *seed, int limit)
{
    return (int)(random_bits(seed) % (uint64_t)limit);
}

static void place(struct workload *workload, int hosts, uint64_t *seed)
{
    for (int i = 0; i < workload->count; i++) {
        int other = i + below(seed, hosts - i), host = workload->hosts[other];
        workload->hosts[other] = workload->hosts[i];
        workload->hosts[i] = host;
    }
}

static void add_faults(struct fleet *fleet, const struct size *size, const struct story *story,
                       const struct workload *workload, uint64_t *seed)
{
    static const char *const kinds[] = {"straggler", "rank_died", "slow_link"};
    for (int kind = 0; kind < (story->all_kinds ? 3 : 1); kind++)
        if (random_uniform(seed) < story->noise)
            fleet_fault(fleet, kinds[kind], NULL, below(seed, workload->count * size->per_host));
    if (workload->bad_rank >= 0 && random_uniform(seed) < 0.8)
        fleet_fault(fleet, "straggler", NULL, workload->bad_rank);
    for (int i = 0; i < workload->count; i++)
        if (workload->hosts[i] < story->bad_hosts && random_uniform(seed) < story->bad_share)
            fleet_fault(fleet, story->kind, NULL, i * size->per_host);
}

static void run_jobs(struct fleet *fleet, const struct size *size, const struct story *story,
                     uint64_t seed)
{
    struct workload workloads[WORKLOADS];
    int kinds = size->jobs < 10 ? 1 : WORKLOADS;
    for (int i = 0; i < kinds; i++) {
        struct workload *workload = &workloads[i];
        workload->hosts = rw_calloc(size->hosts, sizeof(int));
        for (int host = 0; host < size->hosts; host++)
            workload->hosts[host] = host;
        workload->count = size->fewest + below(&seed, size->most - size->fewest + 1);
        int ranks = workload->count * size->per_host;
        workload->bad_rank = story->bad_shards && i % 2 == 0 ? below(&seed, ranks) : -1;
        place(workload, size->hosts, &seed);
    }
    for (int job = 1; job <= size->jobs; job++) {
        int kind = below(&seed, kinds);
        if (!story->sticky || random_uniform(&seed) >= 0.8)
            place(&workloads[kind], size->hosts, &seed);
        fleet_launch(fleet, workloads[kind].hosts, workloads[kind].count, size->per_host, kind);
        fleet_traffic(fleet, 8 << 20);
        add_faults(fleet, size, story, &workloads[kind], &seed);
        if (job % LAUNCHES_A_REPORT == 0 || job == size->jobs)
            fleet_store(fleet);
    }
    for (int i = 0; i < kinds; i++)
        free(workloads[i].hosts);
}

static void score(const struct size *size, const struct story *story, int fleets)
{
    int wrong = 0, named = 0, suspected = 0, doubted = 0;
    for (int i = 0; i < fleets; i++) {
        struct fleet fleet;
        fleet_create(&fleet);
        run_jobs(&fleet, size, story,
                 rw_mix(rw_mix_text(size->hosts + size->jobs, story->name), i));
        const Rw__Report *report = fleet_judge(&fleet);
        bool accused = false;
        for (size_t j = 0; j < report->n_hosts; j++) {
            const Rw__HostReport *host = report->hosts[j];
            bool bad = strtol(host->name + strlen("node"), NULL, 10) < story->bad_hosts;
            accused |= !bad && rw_has_status(host, RW_HOST_UNHEALTHY);
            named += bad && rw_has_status(host, RW_HOST_UNHEALTHY);
            *(bad ? &suspected : &doubted) += rw_has_status(host, RW_HOST_SUSPECT);
        }
        wrong += accused;
        fleet_destroy(&fleet);
    }
    printf("%5d %5d %6d %7d %9.2f ", size->hosts, size->jobs, fleets, wrong,
           1.0 * doubted / fleets);
    if (story->bad_hosts)
        printf("%5.0f%% %7.0f%%", 100.0 * named / (fleets * story->bad_hosts),
               100.0 * suspected / (fleets * story->bad_hosts));
    else
        printf("%6s %8s", "-", "-");
    printf("  %s\n", story->name);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    double times = argc > 1 ? strtod(argv[1], NULL) : 1;
    if (!(times > 0 && times <= 1000)) {
        fputs("usage: fleets [TIMES_AS_MANY_FLEETS]\n", stderr);
        return 2;
    }
    puts("                   sound hosts:      bad hosts:\n"
         "hosts  jobs fleets accused  suspects  named  suspect");
    for (size_t i = 0; i < RW_COUNT_OF(sizes); i++)
        for (size_t j = 0; j < RW_COUNT_OF(stories); j++)
            score(&sizes[i], &stories[j], (int)ceil(times * sizes[i].fleets));
    return 0;
}
