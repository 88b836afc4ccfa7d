#include "folders.h"

#include "alloc.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

int rw_make_folders(const char *folder)
{
    char *path = rw_strdup(folder);
    int error = *path ? 0 : ENOENT;
    for (char *slash = path; slash && !error;) {
        slash = strchr(slash + 1, '/');
        if (slash)
            *slash = '\0';
        error = mkdir(path, 0777) < 0 && errno != EEXIST ? errno : 0;
        if (slash)
            *slash = '/';
    }
    free(path);
    return -error;
}
