/* The names and files of a state folder. */
#ifndef RW_SERVE_FILES_H
#define RW_SERVE_FILES_H

#include "alloc.h"

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

#define RW_JOB_ID_BYTES 80

#define RW_JOB_CARD "job.pb"
#define RW_JOB_OUTCOME "outcome.pb"
#define RW_JOB_REPORT "report.pb" /* only of a job of `run`, which fetches it */
#define RW_JOB_RECORDING "journal/0001"

/* NAME-TIME-RANDOM, with a start of `name` in which only harmless characters are left. */
void rw_job_id_make(char id[RW_JOB_ID_BYTES], const char *name, int64_t unix_s);
bool rw_is_job_id(const char *text);

/* The caller frees these. */
char *rw_job_folder(const char *state, const char *id);
char *rw_job_file(const char *state, const char *id, const char *file);

/* These take `path`, and free it. A file is replaced whole or not at all; the result is 0 or a
 * negative errno value. What cannot be read is empty or NULL. */
int rw_file_save(char *path, ProtobufCBinaryData content);
int rw_message_save(char *path, const ProtobufCMessage *message);
ProtobufCBinaryData rw_file_load(char *path, struct rw_arena *arena);
void *rw_message_load(char *path, const ProtobufCMessageDescriptor *descriptor,
                      struct rw_arena *arena);

/* Neither follows a link or leaves the file system. */
uint64_t rw_tree_bytes(const char *folder);
void rw_tree_remove(const char *folder);

#endif
