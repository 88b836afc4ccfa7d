/* Hangs, desyncs and deaths, and jobs that only pause or are stopped as a whole. */
#include "scenario.h"

#include "random.h"
#include "sim_stuck.h"

#include <signal.h>
#include <stdio.h>

/* One step in this many has a rank that takes several times as long. */
#define HICCUP_ONE_IN 6

struct plot {
    struct trial *trial;
    struct sim_stuck *stuck;
    int stages;
    double timeout_ms;
    bool *chosen;
};

static int draw(struct trial *trial, int count)
{
    return (int)(random_bits(&trial->random) % (uint64_t)count);
}

static void release(struct trial *trial)
{
    free(trial->sim->context);
}

static void play_steps(const struct plot *plot, int count)
{
    struct trial *trial = plot->trial;
    for (int step = 0; step < count; step++) {
        if (draw(trial, HICCUP_ONE_IN) == 0)
            sim_work(trial->sim, draw(trial, trial->size), trial->step_ms / 4, 1);
        sim_grid_step(trial->sim, plot->stages, trial->step_ms, 0.03, NULL, NULL);
    }
}

static struct plot begin(struct trial *trial, bool default_timeout)
{
    struct plot plot = {trial, .stages = draw(trial, 3)};
    plot.stages *= trial->size >= 16 ? 2 : 1;
    plot.timeout_ms = default_timeout ? 0 : 2000 + 1000 * draw(trial, 3);
    trial->sim = sim_create(trial->size, trial->seed);
    trial->sim->ranks_per_host = trial->size >= 16 ? 8 : 2;
    trial->step_ms = 20 + draw(trial, 100);
    trial->release = release;
    trial->allowed = "imbalance"; /* the hiccups are pauses that move from rank to rank */
    plot.stuck = sim_stuck_create(trial->sim, plot.timeout_ms);
    int steps = 12 + draw(trial, 12);
    play_steps(&plot, steps);
    snprintf(trial->notes, sizeof(trial->notes), "%d stages, timeout %.0f ms, after %d steps",
             plot.stages, plot.timeout_ms, steps);
    return plot;
}

/* Chooses `count` ranks of the first stage, which all come to their work. */
static void choose(struct plot *plot, int count, const char *kind, const char *cause)
{
    struct trial *trial = plot->trial;
    int width = trial->size / (plot->stages ? plot->stages : 1);
    plot->chosen = rw_calloc(trial->size, sizeof(bool));
    for (int i = 0; i < count; i++)
        plot->chosen[draw(trial, count == 1 ? trial->size : width)] = true;
    trial->faults[0] = (struct fault){.kind = kind, .cause = cause};
    for (int rank = 0; rank < trial->size; rank++)
        if (plot->chosen[rank])
            RW_PUSH(trial->faults[0].ranks, rank);
}

static void stand_still(struct plot *plot, void (*meet)(struct sim *, int, void *))
{
    struct sim *sim = plot->trial->sim;
    sim_grid_step(sim, plot->stages, plot->trial->step_ms, 0.03, meet, plot);
    plot->trial->onset_ms = sim_latest_ms(sim) + (plot->timeout_ms > 0 ? plot->timeout_ms : 45000);
    sim->cut_ms = plot->trial->onset_ms + 2500;
    free(plot->chosen);
}

static void sleep_on(struct sim *sim, int rank, void *context)
{
    if (((struct plot *)context)->chosen[rank])
        sim_stall(sim, rank, 'S');
}

static void absent(struct trial *trial)
{
    struct plot plot = begin(trial, trial->size <= 32 && draw(trial, 4) == 0);
    choose(&plot, 1 + draw(trial, 2), "hang", "absent");
    stand_still(&plot, sleep_on);
}

static void most_behind(struct trial *trial)
{
    struct plot plot = begin(trial, false);
    plot.stages = 0;
    plot.chosen = rw_calloc(trial->size, sizeof(bool));
    trial->faults[0] = (struct fault){.kind = "hang", .cause = "absent"};
    for (int rank = 0, ahead = draw(trial, trial->size); rank < trial->size; rank++)
        if ((plot.chosen[rank] = rank != ahead && draw(trial, 16) + (rank == (ahead ^ 1)) > 0))
            RW_PUSH(trial->faults[0].ranks, rank);
    stand_still(&plot, sleep_on);
}

static void stop_inside(struct sim *sim, int rank, void *context)
{
    const struct plot *plot = context;
    if (!plot->chosen[rank])
        return;
    sim_block(sim, rank, plot->stages ? 1 + rank / 2 : SIM_WORLD, RW_OP_ALLREDUCE,
              plot->stages ? 4096 : 8);
    sim_stall(sim, rank, 'T');
}

static void stopped(struct trial *trial)
{
    struct plot plot = begin(trial, false);
    choose(&plot, 1, "hang", "stopped");
    stand_still(&plot, stop_inside);
}

static void leave(struct sim *sim, int rank, void *context)
{
    if (!((struct plot *)context)->chosen[rank])
        return;
    sim_event(sim, rank, RW_KIND_CALL, RW_OP_FINALIZE, 0, sim->ranks[rank].now_ms);
    sim_block(sim, rank, SIM_WORLD, RW_OP_FINALIZE, 0);
}

static void exited(struct trial *trial)
{
    struct plot plot = begin(trial, false);
    choose(&plot, 1 + draw(trial, 2), "hang", "exited");
    stand_still(&plot, leave);
}

static void cycle(struct trial *trial)
{
    struct plot plot = begin(trial, false);
    struct fault *fault = &trial->faults[0];
    *fault = (struct fault){.kind = "hang", .cause = "deadlock"};
    int length = 2 + draw(trial, trial->size - 1), first = draw(trial, trial->size - length + 1);
    for (int i = 0; i < length; i++) {
        sim_block_message(trial->sim, first + i, RW_OP_SEND, first + (i + 1) % length);
        RW_PUSH(fault->ranks, first + i);
    }
    stand_still(&plot, NULL);
}

static void mismatch(struct trial *trial)
{
    struct plot plot = begin(trial, false);
    struct sim *sim = trial->sim;
    choose(&plot, 1, "desync", NULL);
    int odd = trial->faults[0].ranks.items[0];
    bool by_size = draw(trial, 2), passes = draw(trial, 2);
    if (passes) {
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 8, 0.05);
        struct rw_event *call = &sim->ranks[odd].events.items[sim->ranks[odd].events.count - 1];
        call->bytes += by_size;
        call->op = by_size ? RW_OP_ALLREDUCE : RW_OP_REDUCE;
        trial->onset_ms = sim_latest_ms(sim);
        play_steps(&plot, 10);
        free(plot.chosen);
        return;
    }
    for (int rank = 0; rank < trial->size; rank++)
        sim_block(sim, rank, SIM_WORLD, rank == odd && !by_size ? RW_OP_BARRIER : RW_OP_ALLREDUCE,
                  rank == odd ? 16 * by_size : 8);
    stand_still(&plot, NULL);
}

/* The launcher's signal reaches the hosts at slightly different times. */
static void end_the_rest(struct plot *plot, double at_ms)
{
    struct trial *trial = plot->trial;
    for (int rank = 0; rank < trial->size; rank++) {
        struct sim_fate *fate = &plot->stuck->fates[rank];
        if (fate->end_ms == 0) {
            fate->end_ms = at_ms + draw(trial, 40);
            fate->signal = SIGTERM;
        }
    }
    trial->sim->cut_ms = at_ms + 2000;
    trial->sim->exit_status = 1;
}

static void death(struct trial *trial)
{
    static const int signals[] = {SIGKILL, SIGSEGV, SIGABRT, SIGBUS, 0};
    struct plot plot = begin(trial, false);
    choose(&plot, 1, "rank_died", NULL);
    int rank = trial->faults[0].ranks.items[0];
    stand_still(&plot, sleep_on);
    struct sim_fate *fate = &plot.stuck->fates[rank];
    trial->onset_ms = fate->end_ms = trial->sim->ranks[rank].now_ms + 1;
    fate->signal = signals[draw(trial, RW_COUNT_OF(signals))];
    fate->status = !fate->signal;
    end_the_rest(&plot, sim_latest_ms(trial->sim) + 10 + draw(trial, 1200));
}

static void cancelled(struct trial *trial)
{
    struct plot plot = begin(trial, false);
    end_the_rest(&plot, sim_latest_ms(trial->sim) + 1);
}

static void pause_one(struct trial *trial, bool default_timeout)
{
    struct plot plot = begin(trial, default_timeout);
    int rank = draw(trial, trial->size);
    struct sim_fate *fate = sim_stall(trial->sim, rank, 'S');
    fate->stuck = false;
    fate->writes = default_timeout;
    sim_work(trial->sim, rank, default_timeout ? 30000 + draw(trial, 90000) : plot.timeout_ms * 0.6,
             0);
    fate->until_ms = trial->sim->ranks[rank].now_ms;
    play_steps(&plot, 20);
}

static void short_pause(struct trial *trial)
{
    pause_one(trial, false);
}

static void checkpoint(struct trial *trial)
{
    trial->size = (int)rw_min(trial->size, 32);
    pause_one(trial, true);
}

const struct scenario hang_scenarios[] = {
    {"hang_absent", absent, false},
    {"hang_most_behind", most_behind, false},
    {"hang_stopped", stopped, false},
    {"hang_exited", exited, false},
    {"hang_cycle", cycle, false},
    {"hang_mismatch", mismatch, false},
    {"hang_death", death, false},
    {"hang_like_cancelled", cancelled, true},
    {"hang_like_pause", short_pause, true},
    {"hang_like_checkpoint", checkpoint, true},
    {NULL, NULL, false},
};
