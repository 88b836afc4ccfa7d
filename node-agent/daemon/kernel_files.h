/* Reads the small text files of /proc and of control groups. */
#ifndef RW_KERNEL_FILES_H
#define RW_KERNEL_FILES_H

#include "figures.h"

#include <sched.h>

/* A file that is read often, and so stays open. All zeros is a closed one. */
struct rw_kept_file {
    bool open;
    int fd;
};

/* Returns false, and leaves `text` empty, if the file cannot be read. `kept` may be NULL. */
bool rw_read_kernel_file(struct rw_kept_file *kept, char *text, size_t room, const char *path, ...)
    RW_PRINTF(4, 5);
void rw_close_kept(struct rw_kept_file *files, size_t count);

/* The first line of a small file, less the spaces around it; "" if there is none. */
struct rw_line {
    char text[128];
};
struct rw_line rw_first_line(const char *folder, const char *name);

/* Whether the descriptor may stay open, and leave enough for the ranks' connections. */
bool rw_may_keep(int fd);

/* The number after `label`, which begins a line; or -1. */
int64_t rw_labelled(const char *text, const char *label);

/* Sets a figure to that number times `unit`, if there is one. */
void rw_take_labelled(struct rw_figures *figures, int which, const char *text, const char *label,
                      uint64_t unit);

/* Fields of a `stat` file, as proc(5) numbers them. */
enum rw_stat {
    RW_STAT_STATE = 3,
    RW_STAT_MINOR_FAULTS = 10,
    RW_STAT_MAJOR_FAULTS = 12,
    RW_STAT_KERNEL_TICKS = 15,
    RW_STAT_THREADS = 20,
    RW_STAT_START_TICKS = 22,
    RW_STAT_CORE = 39,
    RW_STAT_DISK_DELAY_TICKS = 42,
};

/* Where the field begins, or NULL; and its number, or -1. */
const char *rw_stat_text(const char *stat, enum rw_stat field);
int64_t rw_stat_number(const char *stat, enum rw_stat field);
char *rw_stat_name(const char *stat, struct rw_arena *arena);

int64_t rw_tick_ns(void);

/* The total of a pressure file's line `some`, or -1. */
int64_t rw_stall_ns(const char *pressure);

/* Room for 8,192 cores, which is Linux's limit. */
struct rw_cores {
    cpu_set_t sets[8];
};

/* Those that a thread may run on. Returns their number, which is 0 if it is not known. */
uint32_t rw_read_cores(int thread_id, struct rw_cores *cores);

static inline bool rw_has_core(const struct rw_cores *cores, int64_t core)
{
    return core >= 0 && CPU_ISSET_S(core, sizeof(*cores), cores->sets);
}

#endif
