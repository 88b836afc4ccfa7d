#include "recording.h"

#include "folders.h"
#include "frame.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define RECORDING_FORMAT "%s/%04u"

static int compare_numbers(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

/* The entries of `folder` whose names are a number and `suffix`. */
static struct rw_numbers list_numbers(const char *folder, const char *suffix)
{
    struct rw_numbers numbers = {0};
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        size_t digits = strspn(entry->d_name, "0123456789");
        if (digits >= 4 && digits <= 9 && strcmp(entry->d_name + digits, suffix) == 0)
            RW_PUSH(numbers, (uint32_t)strtoul(entry->d_name, NULL, 10));
    }
    if (listing)
        closedir(listing);
    if (numbers.count)
        qsort(numbers.items, numbers.count, sizeof(uint32_t), compare_numbers);
    return numbers;
}

struct rw_numbers rw_recording_segments(const char *recording)
{
    return list_numbers(recording, RW_SEGMENT_SUFFIX);
}

int rw_recording_create(const char *folder, char **path)
{
    char *journal = rw_format("%s/journal", folder);
    int result = rw_make_folders(journal);
    /* Reports go into `folder` itself, and only when the job has ended. */
    if (result == 0 && access(folder, W_OK) < 0)
        result = -errno;
    *path = NULL;
    struct rw_numbers taken = list_numbers(journal, "");
    uint32_t number = taken.count ? taken.items[taken.count - 1] : 0;
    free(taken.items);
    while (result == 0 && !*path) {
        *path = rw_format(RECORDING_FORMAT, journal, ++number);
        if (mkdir(*path, 0777) < 0) {
            result = errno == EEXIST ? 0 : -errno;
            free(*path);
            *path = NULL;
        }
    }
    free(journal);
    return result;
}

/* Takes `path`, and gives it back if it is a recording. */
static char *if_recording(char *path)
{
    struct rw_numbers segments = rw_recording_segments(path);
    free(segments.items);
    if (segments.count)
        return path;
    free(path);
    return NULL;
}

static char *newest_in(const char *journal)
{
    struct rw_numbers numbers = list_numbers(journal, "");
    char *found = NULL;
    while (!found && numbers.count)
        found = if_recording(rw_format(RECORDING_FORMAT, journal, numbers.items[--numbers.count]));
    free(numbers.items);
    return found;
}

char *rw_recording_find(const char *folder)
{
    char *journal = rw_format("%s/journal", folder), *found = newest_in(journal);
    free(journal);
    if (!found)
        found = if_recording(rw_strdup(folder));
    return found ? found : newest_in(folder);
}
