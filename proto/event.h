/* The event model: what a source records, a batch carries and the coordinator analyses.
 *
 * Kinds, operations and flags are stored in journals, so their numbers never change. A reader
 * skips the kinds and operations that it does not know. */
#ifndef RW_EVENT_H
#define RW_EVENT_H

#include <stdint.h>

enum rw_kind {
    RW_KIND_CALL = 1,   /* a blocking operation, from its entry to its exit */
    RW_KIND_START = 2,  /* the call that starts a non-blocking or persistent operation */
    RW_KIND_FINISH = 3, /* the call that saw it complete; repeats the operation's fields */
    RW_KIND_POLL = 4,   /* time spent probing, or testing without completing anything */
};

/* How the members of a group depend on each other in an operation. */
enum rw_sync {
    RW_SYNC_NONE,    /* never matched with another rank's call */
    RW_SYNC_ALL,     /* nobody leaves before everybody has entered */
    RW_SYNC_SOME,    /* a collective that some members can leave early */
    RW_SYNC_MESSAGE, /* one sender and one receiver */
};

/* How the members' `bytes` give the size of a collective. */
enum rw_size_rule {
    RW_SIZE_SAME,       /* all give the whole size */
    RW_SIZE_EQUAL_PART, /* each gives its own block; all blocks are equal and add up */
    RW_SIZE_PART,       /* each gives its own block; they add up */
    RW_SIZE_MEAN,       /* each gives all that it sends; the size is their mean */
};

/* Bus bandwidth over algorithm bandwidth for n ranks, as nccl-tests defines it. */
enum rw_bus_rule {
    RW_BUS_ONE,    /* 1 */
    RW_BUS_SHARE,  /* (n - 1) / n */
    RW_BUS_DOUBLE, /* 2 (n - 1) / n */
};

/* X(number, SYMBOL, name, sync, size rule, bus rule) */
#define RW_OPS(X)                                                                                  \
    X(0, NONE, "none", NONE, SAME, ONE)                                                            \
    X(1, INIT, "init", NONE, SAME, ONE)                                                            \
    X(2, FINALIZE, "finalize", NONE, SAME, ONE)                                                    \
    X(3, OTHER, "other", NONE, SAME, ONE)                                                          \
    X(4, SEND, "send", MESSAGE, SAME, ONE)                                                         \
    X(5, RECV, "recv", MESSAGE, SAME, ONE)                                                         \
    X(6, BARRIER, "barrier", ALL, SAME, ONE)                                                       \
    X(7, BCAST, "bcast", SOME, SAME, ONE)                                                          \
    X(8, REDUCE, "reduce", SOME, SAME, ONE)                                                        \
    X(9, ALLREDUCE, "allreduce", ALL, SAME, DOUBLE)                                                \
    X(10, GATHER, "gather", SOME, EQUAL_PART, SHARE)                                               \
    X(11, GATHERV, "gatherv", SOME, PART, SHARE)                                                   \
    X(12, SCATTER, "scatter", SOME, EQUAL_PART, SHARE)                                             \
    X(13, SCATTERV, "scatterv", SOME, PART, SHARE)                                                 \
    X(14, ALLGATHER, "allgather", ALL, EQUAL_PART, SHARE)                                          \
    X(15, ALLGATHERV, "allgatherv", SOME, PART, SHARE)                                             \
    X(16, ALLTOALL, "alltoall", ALL, SAME, SHARE)                                                  \
    X(17, ALLTOALLV, "alltoallv", SOME, MEAN, SHARE)                                               \
    X(18, ALLTOALLW, "alltoallw", SOME, MEAN, SHARE)                                               \
    X(19, REDUCE_SCATTER, "reduce_scatter", SOME, PART, SHARE)                                     \
    X(20, REDUCE_SCATTER_BLOCK, "reduce_scatter_block", ALL, EQUAL_PART, SHARE)                    \
    X(21, SCAN, "scan", SOME, SAME, ONE)                                                           \
    X(22, EXSCAN, "exscan", SOME, SAME, ONE)                                                       \
    X(23, NEIGHBOR_ALLGATHER, "neighbor_allgather", SOME, MEAN, ONE)                               \
    X(24, NEIGHBOR_ALLGATHERV, "neighbor_allgatherv", SOME, MEAN, ONE)                             \
    X(25, NEIGHBOR_ALLTOALL, "neighbor_alltoall", SOME, MEAN, ONE)                                 \
    X(26, NEIGHBOR_ALLTOALLV, "neighbor_alltoallv", SOME, MEAN, ONE)                               \
    X(27, NEIGHBOR_ALLTOALLW, "neighbor_alltoallw", SOME, MEAN, ONE)                               \
    X(28, COMM_CREATE, "comm_create", SOME, SAME, ONE)

enum rw_op {
#define RW_OP_ENUM(number, symbol, name, sync, size, bus) RW_OP_##symbol = (number),
    RW_OPS(RW_OP_ENUM)
#undef RW_OP_ENUM
    RW_OP_COUNT
};

enum rw_event_flag {
    /* One more operation of the call that the thread's previous event began, as in MPI_Sendrecv
     * or MPI_Waitall. The first event has the call's times; this one's are both the call's end. */
    RW_FLAG_SAME_CALL = 1 << 0,
    /* `seq` means nothing, so the event is matched with no other: a receive that is not complete,
     * a cancelled or failed operation, a peer outside the job. */
    RW_FLAG_UNNUMBERED = 1 << 1,
    /* `tag` tells apart one of the group's persistent collectives, and `seq` counts its starts. */
    RW_FLAG_PERSISTENT = 1 << 2,
    /* Other threads move the data, from the start on, and the caller sleeps while it waits. */
    RW_FLAG_BACKGROUND = 1 << 3,
    /* The job made one blocking call of this START and its FINISH. */
    RW_FLAG_BLOCKING = 1 << 4,
    /* The call only put the operation in a device's queue, so its times say nothing of it. With
     * RW_FLAG_DEVICE they are its launch, and a time by which it was over. */
    RW_FLAG_ENQUEUED = 1 << 5,
    /* A POLL of a thread that tests in the midst of its work, so that its pauses are no waiting. */
    RW_FLAG_AMID_WORK = 1 << 6,
    /* A CALL whose times are those of its work on a GPU, where it can run beside other kernels. A
     * collective's `tag` is part of its number, as NCCL counts each function apart. */
    RW_FLAG_DEVICE = 1 << 7,
    /* The operation ended with an error, as when a peer is lost. `seq` still says which it was. */
    RW_FLAG_FAILED = 1 << 8,
    /* Only in flight: the call was given further requests, and this one may be complete. */
    RW_FLAG_ONE_OF_SEVERAL = 1 << 9,
    /* Only in flight: a receive whose call also sends, to the world rank in `name`. */
    RW_FLAG_ALSO_SENDS = 1 << 10,
    /* Only in flight: the GPU has started it. */
    RW_FLAG_RUNNING = 1 << 11,
};

/* In place of a ring's number, for the chunks of such events. */
#define RW_DEVICE_THREAD 256

#define RW_NO_GROUP 0U
#define RW_NO_PEER (-1)

/* Times are clock ticks in a ring, and nanoseconds of the host's CLOCK_MONOTONIC after it. */
struct rw_event {
    uint64_t begin;
    uint64_t end;
    uint64_t posted; /* FINISH of a receive: when it was started; else 0 */
    uint64_t bytes;  /* see enum rw_size_rule */
    uint32_t group;  /* the process's own index of the group */
    uint32_t seq;    /* counts a group's collectives, or the messages to or from one peer */
    int32_t peer;    /* world rank of the other side or of the root */
    int32_t tag;
    uint32_t name; /* the process's own index of a name, or 0; calls have none */
    uint16_t flags;
    uint8_t kind;
    uint8_t op;
};

/* What changes from one event to the next in a loop. The other fields are the event's shape. */
struct rw_stamp {
    uint64_t begin;
    uint64_t end;
    uint64_t posted;
    uint32_t seq;
    uint32_t shape; /* an index into the holder's table */
};

enum rw_group_flag {
    RW_GROUP_INTER = 1 << 0,   /* two sides: members need not agree on sizes, nor all take part */
    RW_GROUP_OUTSIDE = 1 << 1, /* has members outside the job, which are not listed */
    /* Each member knows only the size and its own place. Events give places for peers and roots. */
    RW_GROUP_PLACED = 1 << 2,
};

/* Something that a process could not capture. Stored in journals. */
enum rw_notice {
    RW_NOTICE_FOREIGN_MPI = 1, /* the text names the MPI library */
    RW_NOTICE_NO_CAPTURE = 2,  /* the text gives the cause */
    RW_NOTICE_REDUCED = 3,     /* the text is a sentence on what is left out */
};

struct rw_op_info {
    const char *name;
    enum rw_sync sync;
    enum rw_size_rule size_rule;
    enum rw_bus_rule bus_rule;
};

/* Indexed by enum rw_op. */
extern const struct rw_op_info rw_ops[RW_OP_COUNT];

#endif
