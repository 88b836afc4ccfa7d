/* The part of a track that is about the process, and not its calls. */
#include "hang_track.h"

#include <string.h>

/* Batches are made five times a second. Longer without one, the host itself stood still, as when a
 * scheduler suspends the job, and that time counts for nothing. */
#define LONGEST_GAP_NS (2 * RW_SECOND)

/* Less than this in a batch is a log or a heartbeat. */
#define WORKING_BYTES (64 << 10)
#define BUSY_ONE_IN 10

static void set_text(char **field, const char *text)
{
    free(*field);
    *field = *text ? rw_printable(text, RW_MAX_TEXT_BYTES) : NULL;
}

void rw_track_forget_vitals(struct rw_track *track)
{
    track->state = 0;
    track->io_bytes = 0;
    track->stack_coming = false;
    char **texts[] = {&track->kernel_wait, &track->region, &track->stack, &track->no_stack};
    for (size_t i = 0; i < RW_COUNT_OF(texts); i++)
        set_text(texts[i], "");
}

static void take_vitals(struct rw_track *track, const Rw__Vitals *vitals, bool ended)
{
    set_text(&track->region, vitals->region);
    track->polled_ns = rw_max(track->polled_ns, rw_sound_time(vitals->polled_ns));
    if (ended || vitals->state == 'Z' || track->end.placed_ns)
        return; /* what it did before is what counts */
    track->state = (char)(vitals->state >= 'A' && vitals->state <= 'z' ? vitals->state : 0);
    set_text(&track->kernel_wait, vitals->kernel_wait);
    if (track->io_bytes && vitals->io_bytes - track->io_bytes > WORKING_BYTES)
        track->worked_ns = track->seen_ns;
    track->io_bytes = vitals->io_bytes;
    if (track->state == 'D')
        track->busy_ns = track->seen_ns;
    track->stack_coming =
        vitals->stack_coming && !vitals->n_stack && !track->stack && !track->no_stack;
    if (!vitals->n_stack && !*vitals->no_stack)
        return;
    set_text(&track->no_stack, vitals->no_stack);
    set_text(&track->stack, "");
    for (size_t i = 0; i < vitals->n_stack && i < RW_MAX_STACK_FRAMES; i++) {
        char *frame = rw_printable(vitals->stack[i], RW_MAX_TEXT_BYTES);
        char *longer = rw_format("%s%s\n", track->stack ? track->stack : "", frame);
        free(frame);
        free(track->stack);
        track->stack = longer;
    }
}

static void take_ending(struct rw_tracker *tracker, struct rw_track *track,
                        const Rw__Ending *ending, const struct rw_placement *placement)
{
    struct rw_end *end = &track->end;
    if (!end->placed_ns) {
        int64_t placed_ns = rw_place(placement, ending->time_ns);
        end->placed_ns = placed_ns ? placed_ns : rw_max(1, placement->received_ns);
        end->error_ns = placed_ns ? placement->estimate.error_ns : RW_SECOND;
        tracker->endings++;
    }
    end->status_known = ending->status_known;
    end->exited = ending->exited;
    end->aborted = ending->aborted;
    end->signal = (int)(ending->signal & 0x7f);
    end->status = ending->status;
    set_text(&end->error, ending->error);
}

bool rw_track_stopped(const struct rw_track *track)
{
    return track->state == 'T' || track->state == 't' ||
           (track->kernel_wait &&
            (strstr(track->kernel_wait, "freezer") || strstr(track->kernel_wait, "refrigerator")));
}

static bool has_ended_regions(const Rw__Process *process)
{
    for (size_t i = 0; process->n_regions && i < process->n_names; i++)
        if (process->names[i]->kind < RW_NAME_GC)
            return true;
    return false;
}

void rw_track_health(struct rw_tracker *tracker, struct rw_track *track,
                     const struct rw_arrival *arrival, int64_t before_ns, bool moved)
{
    const Rw__Process *process = arrival->process;
    bool was_stopped = rw_track_stopped(track);
    /* A rank's last calls may be those of its exit, but not if a signal ended it. */
    if (moved && !track->end.placed_ns && (!process->ending || process->ending->signal))
        rw_track_forget_vitals(track);
    if (process->vitals)
        take_vitals(track, process->vitals, process->ended || process->ending);
    if (process->ending)
        take_ending(tracker, track, process->ending, arrival->placement);

    int64_t passed_ns = track->seen_ns - before_ns;
    if (!before_ns || moved || (was_stopped && !rw_track_stopped(track)))
        track->progress_ns = track->seen_ns;
    else if (passed_ns > LONGEST_GAP_NS)
        track->progress_ns += passed_ns;
    if (has_ended_regions(process))
        track->worked_ns = track->seen_ns;
    int64_t cpu_ns = process->usage ? rw_sound_time(process->usage->process_cpu_ns) : track->cpu_ns;
    if (cpu_ns - track->cpu_ns > passed_ns / BUSY_ONE_IN)
        track->busy_ns = track->seen_ns;
    track->cpu_ns = cpu_ns;
}
