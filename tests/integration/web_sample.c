/* Serves made-up jobs until stdin ends: web_sample STATE ADDRESS RUNNING ENDED [TOKEN_FILE]. It
 * prints its URL. Odd jobs have a straggler, and job 1 has markup for a name. It is in trouble, and
 * its history is unreadable, while STATE/trouble exists. */
#include "fleet.h"
#include "simulator.h"
#include "web.h"

#include <string.h>
#include <unistd.h>

#define HOSTILE "</b><img src=x onerror=alert(1)>\"'&amp;<!--\n\x1b[31m\xff"

struct sample {
    const char *state;
    int running;
    int ended;
    struct sim *sims[2];
    const Rw__Report *reports[2];
};

static struct sim *simulate(bool straggler)
{
    struct sim *sim = sim_create(4, 1);
    for (int step = 0; step < 60; step++) {
        for (int rank = 0; rank < 4; rank++)
            sim_work(sim, rank, straggler && rank == 2 ? 27 : 20, 0.01);
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20, 1);
    }
    return sim;
}

static void list_jobs(void *context, struct rw_draft *memory, Rw__JobList *list)
{
    const struct sample *sample = context;
    for (int i = 0; i < sample->running + sample->ended; i++) {
        Rw__JobEntry *job = rw_draft_message(memory, &rw__job_entry__descriptor);
        rw_web_summarize(memory, job, sample->reports[i % 2]);
        job->id = rw_draft_text(memory, "job-%d", i);
        job->name = rw_draft_text(memory, i == 1 ? HOSTILE "%d" : "train %d", i);
        job->command = rw_draft_text(memory, i == 1 ? HOSTILE : "python train.py --epochs 3");
        job->state = rw_draft_text(memory, i < sample->running ? "running" : "finished");
        job->started = rw_draft_text(memory, "2020-01-01T%02d:%02d:00Z", i / 60 % 24, i % 60);
        RW_APPEND(memory, list, jobs, job);
    }
}

static bool copy_live(void *context, const char *id, struct rw_draft *draft)
{
    const struct sample *sample = context;
    const Rw__Report *report = sample->reports[id[strlen(id) - 1] % 2];
    uint8_t *packed = rw_calloc(rw__report__get_packed_size(report), 1);
    bool loaded =
        rw_draft_load(draft, (ProtobufCBinaryData){rw__report__pack(report, packed), packed});
    free(packed);
    return loaded;
}

static const char *tell_trouble(void *context)
{
    char *path = rw_format("%s/trouble", ((const struct sample *)context)->state);
    bool troubled = access(path, F_OK) == 0;
    free(path);
    return troubled ? "the disk is full" : NULL;
}

static char *judge_fleet(void *context, int64_t since_ns, struct rw_draft *draft)
{
    struct rw_fleet_error error = {"the history is damaged"};
    bool read =
        !tell_trouble(context) && rw_fleet_report(((const struct sample *)context)->state,
                                                  since_ns / RW_SECOND, time(NULL), draft, &error);
    return read ? NULL : rw_strdup(error.text);
}

int main(int argc, char **argv)
{
    if (argc < 5)
        return 2;
    struct sample sample = {.state = argv[1],
                            .running = (int)strtol(argv[3], NULL, 10),
                            .ended = (int)strtol(argv[4], NULL, 10)};
    for (int i = 0; i < 2; i++)
        sample.reports[i] = sim_report(sample.sims[i] = simulate(i));
    struct rw_web_plan plan = {
        argv[2],
        argv[5],
        86400 * RW_SECOND,
        {&sample, sample.state, list_jobs, copy_live, judge_fleet, NULL, tell_trouble}};
    char *problem;
    struct rw_web *web = rw_web_start(&plan, &problem);
    puts(web ? rw_web_url(web) : problem);
    fflush(stdout);
    while (web && getchar() != EOF)
        ;
    rw_web_stop(web);
    free(problem);
    for (int i = 0; i < 2; i++)
        sim_destroy(sample.sims[i]);
    return 0;
}
