#include "vitals.h"

#include "chunk.h"
#include "kernel_files.h"
#include "python_stack.h"

#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* A process is looked at after this part of the hang's timeout, and no later than this. So a job
 * that is moving seldom pays for it. */
#define QUIET_ONE_IN 4
#define QUIET_NS (2 * RW_SECOND)

/* Its stack is read again after the same part of the time that it has been quiet, within these. */
#define SHORTEST_PAUSE_NS (500 * RW_MS)
#define LONGEST_PAUSE_NS (30 * RW_SECOND)

/* Reading another process's memory can block as long as that process does, so a thread does it. */
struct rw_stack_reading {
    _Atomic int holders;
    int64_t progress_ns; /* the stack is of the quiet time that began then */
    struct rw_python python;
    uint64_t threads[2]; /* the second is for when the first has no stack */
    const char *trouble;
    struct rw_python_stack stack;
};

static void release(struct rw_stack_reading *reading)
{
    if (reading && atomic_fetch_sub(&reading->holders, 1) == 1)
        free(reading);
}

static void *read_stack(void *pointer)
{
    struct rw_stack_reading *reading = pointer;
    for (size_t i = 0; i < RW_COUNT_OF(reading->threads) && !reading->stack.count; i++)
        reading->trouble = rw_python_read(&reading->python, reading->threads[i], &reading->stack);
    if (reading->python.memory >= 0)
        close(reading->python.memory);
    release(reading);
    return NULL;
}

static void start_reading(struct rw_vitals *vitals, const struct rw_segment *segment)
{
    struct rw_stack_reading *reading = vitals->reading = rw_calloc(1, sizeof(*reading));
    reading->holders = 2;
    reading->progress_ns = vitals->progress_ns;
    reading->python = (struct rw_python){vitals->has_memory ? dup(vitals->memory) : -1,
                                         segment->python_version, segment->python_code_type};
    reading->threads[0] = segment->rings[vitals->ring].python_thread;
    reading->threads[1] = segment->rings[0].python_thread;
    pthread_t thread;
    if (pthread_create(&thread, NULL, read_stack, reading) == 0)
        pthread_detach(thread);
    else
        read_stack(reading);
}

static void add_stack(struct rw_vitals *vitals, const struct rw_patient *patient, Rw__Vitals *told,
                      struct rw_arena *arena)
{
    struct rw_stack_reading *reading = vitals->reading;
    if (reading && reading->holders == 1) {
        bool fresh = reading->progress_ns == vitals->progress_ns;
        told->stack = rw_arena_alloc(arena, RW_MAX_STACK_FRAMES * sizeof(char *));
        for (size_t i = 0; fresh && i < reading->stack.count; i++)
            told->stack[told->n_stack++] = rw_arena_text(arena, reading->stack.frames[i]);
        if (fresh && reading->trouble)
            told->no_stack = (char *)reading->trouble;
        release(reading);
        vitals->reading = NULL;
    }
    if (vitals->reading || !patient->segment->python_version ||
        patient->now_ns < vitals->stack_due_ns)
        return;
    int64_t pause_ns = (patient->now_ns - vitals->progress_ns) / QUIET_ONE_IN;
    vitals->stack_due_ns =
        patient->now_ns + rw_min(rw_max(pause_ns, SHORTEST_PAUSE_NS), LONGEST_PAUSE_NS);
    start_reading(vitals, patient->segment);
}

static void add_state(int pid, int thread_id, Rw__Vitals *told, struct rw_arena *arena)
{
    char text[1024];
    if (!rw_read_kernel_file(NULL, text, sizeof(text), "/proc/%d/task/%d/stat", pid, thread_id)) {
        thread_id = pid; /* the thread has ended, or has another number in its container */
        rw_read_kernel_file(NULL, text, sizeof(text), "/proc/%d/task/%d/stat", pid, thread_id);
    }
    const char *state = rw_stat_text(text, RW_STAT_STATE);
    told->state = state ? (unsigned char)*state : 0;
    rw_read_kernel_file(NULL, text, RW_MAX_TEXT_BYTES, "/proc/%d/task/%d/wchan", pid, thread_id);
    if (strcmp(text, "0") != 0)
        told->kernel_wait = rw_arena_text(arena, text);
    rw_read_kernel_file(NULL, text, sizeof(text), "/proc/%d/io", pid);
    told->io_bytes =
        rw_max(0, rw_labelled(text, "rchar:")) + rw_max(0, rw_labelled(text, "wchar:"));
}

/* The innermost regions that fit. */
static char *say_region(const struct rw_notes *notes, uint32_t index, struct rw_arena *arena)
{
    char *path = "";
    for (const Rw__Name *name; (name = rw_notes_name(notes, index)); index = name->parent) {
        char *longer = rw_format("%s%s%s", name->text, *path ? " > " : "", path);
        bool fits = strlen(longer) <= RW_MAX_TEXT_BYTES;
        path = fits ? rw_arena_text(arena, longer) : path;
        free(longer);
        if (!fits)
            break;
    }
    return path;
}

static void note_progress(struct rw_vitals *vitals, const Rw__Process *message, int64_t now_ns)
{
    bool moved = !vitals->progress_ns || message->n_steps;
    for (size_t i = 0; i < message->n_chunks; i++) {
        const Rw__Chunk *chunk = message->chunks[i];
        for (size_t shape = 0; shape < rw_chunk_shape_count(chunk); shape++) {
            if (rw_chunk_shape_kind(chunk, shape) == RW_KIND_POLL)
                continue;
            moved = true;
            vitals->ring = chunk->thread < RW_SEGMENT_RINGS ? chunk->thread : vitals->ring;
        }
    }
    if (moved)
        vitals->progress_ns = vitals->stack_due_ns = now_ns;
}

static void add_ending(const struct rw_vitals *vitals, const struct rw_segment *segment,
                       Rw__Process *message, struct rw_arena *arena)
{
    Rw__Ending ending = RW__ENDING__INIT;
    ending.time_ns = atomic_load(&segment->ending_ns);
    uint32_t ways = atomic_load(&segment->ending_ways);
    if ((uint64_t)ending.time_ns > (uint64_t)rw_monotonic_ns() || ways >= 2 * RW_ENDS_BY_ERROR)
        ending.time_ns = ways = 0; /* the process has written over them */
    if (!ending.time_ns && !message->ended)
        return;
    ending.time_ns = ending.time_ns ? ending.time_ns : vitals->gone_ns;
    ending.exited = ways & RW_ENDS_BY_EXIT;
    ending.aborted = ways & RW_ENDS_BY_ABORT;
    ending.status_known = ending.exited || ending.aborted;
    ending.status = ways ? atomic_load(&segment->ending_status) : 0;
    if (vitals->gone_ns && vitals->wait_status >= 0 && !ending.aborted) {
        ending.status_known = true;
        ending.signal = WIFSIGNALED(vitals->wait_status) ? WTERMSIG(vitals->wait_status) : 0;
        ending.status =
            ending.signal && ending.exited ? ending.status : WEXITSTATUS(vitals->wait_status);
    }
    if (ways & RW_ENDS_BY_ERROR) {
        ending.error = rw_arena_copy(arena, segment->ending_error, sizeof(segment->ending_error));
        ending.error[sizeof(segment->ending_error) - 1] = '\0';
    }
    message->ending = rw_arena_copy(arena, &ending, sizeof(ending));
}

void rw_vitals_attach(struct rw_vitals *vitals, const struct rw_patient *patient,
                      Rw__Process *message, struct rw_arena *arena)
{
    const struct rw_segment *segment = patient->segment;
    note_progress(vitals, message, patient->now_ns);
    add_ending(vitals, segment, message, arena);
    int64_t quiet_ns = patient->hang_timeout_ns > 0
                           ? rw_min(patient->hang_timeout_ns / QUIET_ONE_IN, QUIET_NS)
                           : QUIET_NS;
    if (!message->ended && patient->now_ns - vitals->progress_ns <= quiet_ns)
        return;

    Rw__Vitals told = RW__VITALS__INIT;
    const struct rw_ring *ring = &segment->rings[vitals->ring];
    uint32_t region = ring->region;
    told.region = say_region(patient->notes, region ? region : segment->rings[0].region, arena);
    told.polled_ns = patient->polled_ns;
    if (!message->ended) {
        add_state(message->pid, ring->thread_id, &told, arena);
        add_stack(vitals, patient, &told, arena);
        told.stack_coming = vitals->reading != NULL;
    }
    message->vitals = rw_arena_copy(arena, &told, sizeof(told));
}

void rw_vitals_set_memory(struct rw_vitals *vitals, int fd)
{
    if (vitals->has_memory)
        close(vitals->memory);
    vitals->has_memory = true;
    vitals->memory = fd;
}

/* Until its parent collects it, a process's status is the last field of this file. */
static int status_of_zombie(int pid)
{
    char text[1024];
    rw_read_kernel_file(NULL, text, sizeof(text), "/proc/%d/stat", pid);
    const char *state = rw_stat_text(text, RW_STAT_STATE);
    /* The field reads 0 for one that we may not look into. */
    int status = state && *state == 'Z' ? (int)strtol(strrchr(text, ' '), NULL, 10) : 0;
    return status ? status : -1;
}

/* From Linux 6.15 on, a pidfd keeps the status afterwards. Older headers lack PIDFD_GET_INFO. */
static int status_of_collected(int pidfd)
{
    enum {
        INFO_EXIT = 1 << 3
    };
    struct {
        uint64_t mask;
        uint32_t ids[13];
        int32_t status;
    } info = {.mask = INFO_EXIT};
    return ioctl(pidfd, _IOWR(0xff, 11, info), &info) == 0 && (info.mask & INFO_EXIT) ? info.status
                                                                                      : -1;
}

void rw_vitals_note_death(struct rw_vitals *vitals, int pid, int pidfd)
{
    vitals->gone_ns = rw_monotonic_ns();
    vitals->wait_status = status_of_zombie(pid);
    if (vitals->wait_status < 0 && pidfd >= 0)
        vitals->wait_status = status_of_collected(pidfd);
}

void rw_vitals_clear(struct rw_vitals *vitals)
{
    release(vitals->reading);
    if (vitals->has_memory)
        close(vitals->memory);
    *vitals = (struct rw_vitals){0};
}
