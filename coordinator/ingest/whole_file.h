/* Replaces a file whole or not at all, so that a reader never finds half of it. Both return 0 or a
 * negative errno value. */
#ifndef RW_WHOLE_FILE_H
#define RW_WHOLE_FILE_H

#include <stdbool.h>
#include <stddef.h>

/* For a file with one writer. What a kill has left half written is used again. */
int rw_file_replace(const char *path, const void *data, size_t bytes);

/* Only its owner can read it. With `strict`, the result is -EPERM on a file system that cannot see
 * to that. */
int rw_secret_replace(const char *path, const void *data, size_t bytes, bool strict);

#endif
