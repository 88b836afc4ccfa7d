#include "host.h"

#include <string.h>
#include <unistd.h>

/* The kernel takes up to a millisecond to write /proc/stat on a large host. */
#define SLOW_FILES_NS (900 * RW_MS)

/* Rivals are looked for while the ranks' time in the run queue is this share of a core. */
#define CROWDED_ONE_IN 30

/* The columns of the first line of /proc/stat that add up to all the time. */
enum {
    IDLE = 3,
    IO_WAIT = 4,
    STOLEN = 7,
    COLUMNS
};

static bool read_part(struct rw_host_sampler *sampler, const char *proc, enum rw_host_file file,
                      char *text, size_t room)
{
    static const char *const names[RW_HOST_FILES] = {
        "pressure/cpu", "pressure/memory", "pressure/io", "stat", "meminfo", "vmstat"};
    return rw_read_kernel_file(&sampler->files[file], text, room, "%s/%s", proc, names[file]);
}

static void take_load(char *stat, struct rw_figures *figures)
{
    if (strncmp(stat, "cpu ", 4) != 0)
        return;
    uint64_t ns[COLUMNS], all_ns = 0;
    stat += 4;
    for (int column = 0; column < COLUMNS; column++)
        all_ns += ns[column] = strtoull(stat, &stat, 10) * rw_tick_ns();
    rw_set_figure(figures, RW_HOST_CORE_NS, all_ns);
    rw_set_figure(figures, RW_HOST_BUSY_NS, all_ns - ns[IDLE] - ns[IO_WAIT] - ns[STOLEN]);
    rw_set_figure(figures, RW_HOST_STOLEN_NS, ns[STOLEN]);
}

static void read_slow_files(struct rw_host_sampler *sampler, const char *proc)
{
    char text[8192];
    Rw__HostSample *sample = &sampler->last;
    rw__host_sample__init(sample);
    sample->cores = rw_max(0, sysconf(_SC_NPROCESSORS_ONLN));
    /* The agent was started with all cores, so it has those that its control group allows. */
    sample->usable_cores = rw_read_cores(0, &(struct rw_cores){0});
    read_part(sampler, proc, RW_HOST_STAT, text, 256);
    take_load(text, &sampler->figures);
    read_part(sampler, proc, RW_HOST_MEMINFO, text, 256);
    sample->memory_kib = rw_max(0, rw_labelled(text, "MemTotal:"));
    sample->available_kib = rw_max(0, rw_labelled(text, "MemAvailable:"));
    read_part(sampler, proc, RW_HOST_VMSTAT, text, sizeof(text));
    uint64_t page = sysconf(_SC_PAGESIZE);
    rw_take_labelled(&sampler->figures, RW_HOST_SWAPPED_IN_BYTES, text, "pswpin ", page);
    rw_take_labelled(&sampler->figures, RW_HOST_SWAPPED_OUT_BYTES, text, "pswpout ", page);
}

Rw__HostSample *rw_host_sample(struct rw_host_sampler *sampler, const char *proc, int64_t now_ns,
                               struct rw_arena *arena)
{
    if (now_ns >= sampler->due_ns) {
        read_slow_files(sampler, proc);
        sampler->due_ns = now_ns + SLOW_FILES_NS;
    }
    for (int file = RW_HOST_CPU_PRESSURE; file <= RW_HOST_IO_PRESSURE; file++) {
        char text[256];
        read_part(sampler, proc, file, text, sizeof(text));
        if (rw_stall_ns(text) >= 0)
            rw_set_figure(&sampler->figures, RW_HOST_CPU_STALL_NS + file, rw_stall_ns(text));
    }
    Rw__HostSample *sample = rw_arena_copy(arena, &sampler->last, sizeof(*sample));
    sample->figures = rw_figures_pack(&sampler->figures, arena);
    return sample;
}

void rw_host_attach(struct rw_host_sampler *sampler, Rw__BatchBody *body, struct rw_arena *arena)
{
    bool detailed = false;
    int64_t queued_ns = 0;
    for (size_t i = 0; i < body->n_processes; i++) {
        const Rw__Usage *usage = body->processes[i]->usage;
        detailed |= usage && usage->detail;
        queued_ns += usage ? usage->thread_run_queue_ns : 0;
    }
    if (!detailed)
        return;
    int64_t now_ns = rw_monotonic_ns();
    body->sample = rw_host_sample(sampler, "/proc", now_ns, arena);
    if (!sampler->sampled_ns ||
        queued_ns - sampler->queued_ns > (now_ns - sampler->sampled_ns) / CROWDED_ONE_IN)
        rw_rivals_attach(&sampler->rivals, body, now_ns, arena);
    sampler->queued_ns = queued_ns;
    sampler->sampled_ns = now_ns;
}

void rw_host_clear(struct rw_host_sampler *sampler)
{
    rw_close_kept(sampler->files, RW_HOST_FILES);
    free(sampler->rivals.uses.items);
    *sampler = (struct rw_host_sampler){0};
}
