/* PyTorch profiler traces. kineto_events.c reads a file's events, kineto_calls.c makes calls of
 * those that communicate, and kineto.c finds the file's track. */
#ifndef RW_KINETO_H
#define RW_KINETO_H

#include "importer.h"
#include "value.h"
#include "weave.h"

extern const struct rw_importer rw_kineto_importer;

#define RW_KINETO_DEVICES 256

/* What one place in the file says of a process group. Texts are NULL, and numbers RW_UNKNOWN, where
 * it says nothing. */
struct rw_kineto_group {
    const char *name;
    const char *description;
    RW_VECTOR(int32_t) ranks; /* none if the list is absent or shortened */
    int64_t size;
    int64_t first;
    int64_t stride;
    bool resolved;
    struct rw_trace_group *group; /* NULL if its members cannot be found */
};

/* What one event says of an operation, likewise. */
struct rw_kineto_operation {
    int64_t bytes;
    int64_t seq;
    struct rw_kineto_group *group;
    int32_t peer;
    int32_t place; /* of the peer in the group */
    uint32_t call; /* one more than the index of the call that its kernels make */
    uint8_t op;
    bool undivided;
};

/* The times in it are without `base_ns`. */
struct rw_kineto_file {
    struct rw_timeline *timeline;
    struct rw_input *input;
    struct rw_track *track;

    bool is_kineto; /* and not another program's trace */
    int64_t rank;
    int64_t world_size;
    int64_t pid;
    int64_t base_ns;
    const char *host;
    const char *models[RW_KINETO_DEVICES];
    const char *any_model;
    bool models_differ;
    RW_VECTOR(struct rw_kineto_group *) listed_groups;

    struct rw_interval extent;
    struct rw_weave *weave;
    RW_VECTOR(struct rw_trace_step) steps;
    struct {
        uint64_t used_bytes;
        uint64_t reserved_bytes;
    } peaks[RW_KINETO_DEVICES];
    uint64_t kernels;
    uint64_t unusable; /* events */
    uint64_t unusable_line;
    uint64_t unusable_offset;

    struct rw_map groups;
    int64_t strided_members;
    RW_VECTOR(struct rw_kineto_operation) operations;
    uint64_t enqueued;                    /* operations that NCCL was given */
    RW_VECTOR(struct rw_trace_call) gloo; /* calls */
    struct rw_spool *work;                /* the times of the operators that compute */
    struct rw_map callers;                /* threads */
};

void rw_kineto_event(struct rw_kineto_file *file, const struct rw_value *value);

/* Reads an item of pg_config. */
void rw_kineto_list_group(struct rw_kineto_file *file, const struct rw_value *entry);

/* The number of the operation that the event with this name tells of, or 0. */
uint32_t rw_kineto_operation(struct rw_kineto_file *file, const char *name,
                             const struct rw_value *args);

void rw_kineto_gloo_call(struct rw_kineto_file *file, const char *name, const struct rw_value *args,
                         struct rw_interval time);
void rw_kineto_work(struct rw_kineto_file *file, uint64_t thread, struct rw_interval time);

/* These need the track. The first is for rw_weave_finish(), and the second comes after it. */
void rw_kineto_kernel(void *context, const struct rw_launched *kernel,
                      const struct rw_launch *launch);
void rw_kineto_finish_calls(struct rw_kineto_file *file);

void rw_kineto_clear_calls(struct rw_kineto_file *file);

/* kineto_groups.c */

/* The group that an event's arguments tell of, or NULL. */
struct rw_kineto_group *rw_kineto_group_of(struct rw_kineto_file *file,
                                           const struct rw_value *args);
struct rw_trace_group *rw_kineto_resolve(struct rw_kineto_file *file, struct rw_kineto_group *told);

/* Gives the track the groups that its calls without one may be in. */
void rw_kineto_guess_groups(struct rw_kineto_file *file);
void rw_kineto_clear_groups(struct rw_kineto_file *file);

#endif
