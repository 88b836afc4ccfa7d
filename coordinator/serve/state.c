#include "state.h"

#include "bounds.h"
#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* A `serve` that was just killed holds the lock until the kernel has cleared it away. */
#define LOCK_TRIES 25
#define LOCK_PAUSE_MS 20

#define CLOCK_STEP_NS (10 * RW_MS)

static uint64_t identify_boot(void)
{
    static const char *const files[] = {"/proc/sys/kernel/random/boot_id",
                                        "/proc/self/timens_offsets"};
    uint64_t boot = 0;
    for (size_t i = 0; i < RW_COUNT_OF(files); i++) {
        char text[256] = "";
        int fd = open(files[i], O_RDONLY | O_CLOEXEC);
        if (fd >= 0 && read(fd, text, sizeof(text) - 1) > 0)
            boot = rw_mix_text(boot, text);
        else if (i == 0) /* then any start may be the first after a reboot */
            boot = rw_clock_ns(CLOCK_REALTIME);
        if (fd >= 0)
            close(fd);
    }
    return boot;
}

static bool take_lock(struct rw_state *state, const struct rw_serve_plan *plan)
{
    char *path = rw_format("%s/serve.lock", plan->state);
    state->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    int error = state->lock < 0 ? errno : EWOULDBLOCK;
    for (int tries = 0; error == EWOULDBLOCK && tries < LOCK_TRIES; tries++) {
        poll(NULL, 0, tries ? LOCK_PAUSE_MS : 0);
        error = flock(state->lock, LOCK_EX | LOCK_NB) < 0 ? errno : 0;
    }
    if (error == EWOULDBLOCK)
        plan->say(
            "another `rankwatch serve` is using --state %s; its serve.json has the process id",
            plan->state);
    else if (error)
        plan->say("cannot lock %s: %s", path, strerror(error));
    if (error && state->lock >= 0)
        close(state->lock);
    free(path);
    return !error;
}

static bool is_time(int64_t time_ns)
{
    return time_ns > -2 * (int64_t)RW_MAX_TIME_NS && time_ns < 2 * (int64_t)RW_MAX_TIME_NS - 1;
}

/* CLOCK_MONOTONIC starts anew at a reboot, and the journals' times must go on. */
static int64_t offset_after(const Rw__StateCard *old, uint64_t boot)
{
    if (!old || !is_time(old->offset_ns) || !is_time(old->wall_lead_ns))
        return 0;
    int64_t offset_ns = old->boot == boot
                            ? old->offset_ns
                            : rw_clock_ns(CLOCK_REALTIME) - old->wall_lead_ns - rw_monotonic_ns();
    return (uint64_t)(rw_monotonic_ns() + offset_ns) < RW_MAX_TIME_NS / 2 ? offset_ns : 0;
}

static void withdraw(const struct rw_serve_plan *plan)
{
    char *path = rw_format("%s/serve.json", plan->state);
    unlink(path);
    free(path);
}

bool rw_state_open(struct rw_state *state, struct rw_serve_plan *plan)
{
    if (!take_lock(state, plan))
        return false;
    withdraw(plan);
    struct rw_arena arena = {0};
    const Rw__StateCard *old =
        rw_message_load(rw_format("%s/serve.pb", plan->state), &rw__state_card__descriptor, &arena);
    rw__state_card__init(&state->card);
    state->card.version = RW_STATE_VERSION;
    state->card.port = old ? old->port : 0;
    state->card.boot = plan->boot = identify_boot();
    plan->offset_ns = offset_after(old, plan->boot);

    char *jobs = rw_format("%s/jobs", plan->state);
    bool usable = false;
    if (old && old->version > RW_STATE_VERSION)
        plan->say("--state %s has format %u, and this rankwatch knows up to %d; use a newer one",
                  plan->state, old->version, RW_STATE_VERSION);
    else if ((mkdir(jobs, 0777) < 0 && errno != EEXIST) || access(jobs, R_OK | W_OK | X_OK) < 0)
        plan->say("cannot write to the folder %s: %s", jobs, strerror(errno));
    else
        usable = true;
    free(jobs);
    rw_arena_clear(&arena);
    if (!usable)
        close(state->lock);
    return usable;
}

static int64_t wall_lead_ns(const struct rw_serve_plan *plan)
{
    return rw_clock_ns(CLOCK_REALTIME) - rw_serve_now_ns(plan);
}

static int save(struct rw_state *state, const struct rw_serve_plan *plan)
{
    state->card.offset_ns = plan->offset_ns;
    state->card.wall_lead_ns = wall_lead_ns(plan);
    return rw_message_save(rw_format("%s/serve.pb", plan->state), &state->card.base);
}

bool rw_state_announce(struct rw_state *state, const struct rw_serve_plan *plan, int port,
                       const char *url)
{
    state->card.port = port;
    char *text = rw_format("{\"pid\": %d, \"port\": %d, \"http\": \"%s\"}\n", getpid(), port, url);
    int result = save(state, plan);
    if (result == 0)
        result = rw_file_save(rw_format("%s/serve.json", plan->state),
                              (ProtobufCBinaryData){strlen(text), (uint8_t *)text});
    free(text);
    /* On a full disk it must still start, as it is what deletes old jobs. */
    bool full = result == -ENOSPC || result == -EDQUOT;
    if (result < 0)
        plan->say("%scannot write to the folder %s: %s", full ? "warning: " : "", plan->state,
                  strerror(-result));
    return result == 0 || full;
}

void rw_state_note_clock(struct rw_state *state, const struct rw_serve_plan *plan)
{
    if (llabs(wall_lead_ns(plan) - state->card.wall_lead_ns) > CLOCK_STEP_NS)
        save(state, plan);
}

void rw_state_close(struct rw_state *state, const struct rw_serve_plan *plan)
{
    withdraw(plan);
    close(state->lock);
}
