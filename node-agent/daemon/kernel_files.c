#include "kernel_files.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

bool rw_may_keep(int fd)
{
    struct rlimit files;
    return getrlimit(RLIMIT_NOFILE, &files) == 0 && (rlim_t)fd < files.rlim_cur / 2;
}

bool rw_read_kernel_file(struct rw_kept_file *kept, char *text, size_t room, const char *path, ...)
{
    bool known = kept && kept->open;
    int fd = known ? kept->fd : -1;
    if (!known) {
        char whole[PATH_MAX];
        va_list arguments;
        va_start(arguments, path);
        int length = vsnprintf(whole, sizeof(whole), path, arguments);
        va_end(arguments);
        fd = length < PATH_MAX ? open(whole, O_RDONLY | O_CLOEXEC) : -1;
    }
    ssize_t length = fd < 0 ? 0 : pread(fd, text, room - 1, 0);
    text[length > 0 ? length : 0] = '\0';
    bool keep = kept && length > 0 && (known || rw_may_keep(fd));
    if (kept)
        *kept = (struct rw_kept_file){keep, fd};
    if (fd >= 0 && !keep)
        close(fd);
    return length > 0;
}

void rw_close_kept(struct rw_kept_file *files, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (files[i].open)
            close(files[i].fd);
        files[i].open = false;
    }
}

struct rw_line rw_first_line(const char *folder, const char *name)
{
    struct rw_line line;
    rw_read_kernel_file(NULL, line.text, sizeof(line.text), "%s/%s", folder, name);
    size_t begin = strspn(line.text, " "), end = strcspn(line.text, "\n");
    while (end > begin && line.text[end - 1] == ' ')
        end--;
    memmove(line.text, line.text + begin, end - begin);
    line.text[end - begin] = '\0';
    return line;
}

static int64_t number_at(const char *text)
{
    char *end = NULL;
    int64_t number = text ? strtoll(text, &end, 10) : -1;
    return end == text || number < 0 ? -1 : number;
}

int64_t rw_labelled(const char *text, const char *label)
{
    const char *found = strstr(text, label);
    while (found && found != text && found[-1] != '\n')
        found = strstr(found + 1, label);
    return found ? number_at(found + strlen(label)) : -1;
}

void rw_take_labelled(struct rw_figures *figures, int which, const char *text, const char *label,
                      uint64_t unit)
{
    int64_t number = rw_labelled(text, label);
    if (number >= 0)
        rw_set_figure(figures, which, (uint64_t)number * unit);
}

/* The second field is a name in brackets, which can hold brackets and spaces. */
const char *rw_stat_text(const char *stat, enum rw_stat field)
{
    const char *at = strrchr(stat, ')');
    for (unsigned passed = 2; at && passed < field; passed++)
        at = strchr(at + 1, ' ');
    return at ? at + 1 : NULL;
}

int64_t rw_stat_number(const char *stat, enum rw_stat field)
{
    return number_at(rw_stat_text(stat, field));
}

char *rw_stat_name(const char *stat, struct rw_arena *arena)
{
    const char *begin = strchr(stat, '('), *end = strrchr(stat, ')');
    if (!begin || !end || end < begin)
        return rw_arena_copy(arena, "", 1);
    char *name = rw_arena_copy(arena, begin + 1, end - begin);
    name[end - begin - 1] = '\0';
    return name;
}

int64_t rw_tick_ns(void)
{
    return RW_SECOND / sysconf(_SC_CLK_TCK);
}

int64_t rw_stall_ns(const char *pressure)
{
    const char *total = strncmp(pressure, "some ", 5) == 0 ? strstr(pressure, "total=") : NULL;
    int64_t us = total ? number_at(total + strlen("total=")) : -1;
    return us < 0 || us > INT64_MAX / RW_US ? -1 : us * RW_US;
}

uint32_t rw_read_cores(int thread_id, struct rw_cores *cores)
{
    return sched_getaffinity(thread_id, sizeof(*cores), cores->sets) == 0
               ? CPU_COUNT_S(sizeof(*cores), cores->sets)
               : 0;
}
