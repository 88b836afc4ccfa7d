#include "teardown.h"

#include "alloc.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct relative {
    pid_t pid;
    pid_t parent;
};

/* False for a process that is gone, and for an agent, which has yet to report the ranks' ends. */
static bool read_parent(struct relative *relative)
{
    char path[64], text[256];
    snprintf(path, sizeof(path), "/proc/%d/stat", relative->pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
    fclose(file);
    const char *name_end = strrchr(text, ')');
    if (!name_end || strlen(name_end) < strlen(") S 1") || strstr(text, "(rankwatch-agent)"))
        return false;
    relative->parent = (pid_t)strtol(name_end + strlen(") S "), NULL, 10);
    return true;
}

size_t rw_signal_descendants(int number, const pid_t *spared, size_t spared_count)
{
    RW_VECTOR(struct relative) all = {0};
    DIR *folder = opendir("/proc");
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        struct relative relative = {.pid = (pid_t)strtol(entry->d_name, NULL, 10)};
        for (size_t i = 0; i < spared_count; i++)
            relative.pid = relative.pid == spared[i] ? 0 : relative.pid;
        if (relative.pid > 0 && read_parent(&relative))
            RW_PUSH(all, relative);
    }
    if (folder)
        closedir(folder);

    /* Those that are found move to the front, parents first. */
    size_t found = 0;
    for (size_t next = 0; next <= found; next++) {
        pid_t parent = next ? all.items[next - 1].pid : getpid();
        for (size_t i = found; i < all.count; i++) {
            struct relative relative = all.items[i];
            if (relative.parent == parent) {
                all.items[i] = all.items[found];
                all.items[found++] = relative;
            }
        }
    }
    for (size_t i = 0; number && i < found; i++)
        if (kill(all.items[i].pid, number) == 0)
            kill(all.items[i].pid, SIGCONT);
    free(all.items);
    return found;
}
