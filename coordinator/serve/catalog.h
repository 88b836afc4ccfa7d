/* Every job that is kept, as the threads of `serve` share it. The desk opens and closes jobs, the
 * keeper has them analysed and deletes them, and the web reads. */
#ifndef RW_CATALOG_H
#define RW_CATALOG_H

#include "draft.h"
#include "job.h"
#include "jobs.pb-c.h"

#include <pthread.h>
#include <stdatomic.h>

enum rw_phase {
    RW_RUNNING, /* the desk holds it, and only it moves it on */
    RW_ENDING,  /* its reports are being made; only the keeper moves it on */
    RW_ENDED,   /* it may be reopened or deleted as soon as the lock is released */
};

/* What an analyst sends. The first four are packed messages. */
enum rw_bulletin {
    RW_LISTING,  /* a JobEntry */
    RW_REPORT,   /* the latest Report */
    RW_NEWS,     /* as in RunAnswer */
    RW_SNAPSHOT, /* for `top` */
    RW_PROGRESS, /* a struct rw_progress_note */
};

struct rw_entry {
    char id[RW_JOB_ID_BYTES]; /* these four never change */
    char *name;
    uint64_t family;
    uint64_t first_launch;

    _Atomic uint64_t bytes;
    _Atomic uint32_t unread; /* the segment that its analyst has got to */
    atomic_bool hangs;

    enum rw_phase phase; /* the rest needs the catalog's lock */
    int64_t ended_unix_s;
    bool lost;
    int64_t settled_ns; /* when it became RW_ENDED in this process, or 0 */
    ProtobufCBinaryData bulletins[RW_PROGRESS];
    uint64_t news_check;
    int64_t snapshot_ns;
    bool snapshot_wanted;
    bool snapshot_collected;
    bool unfinished; /* its report is not in the history */
    int failures;
    int64_t retry_ns;
    struct rw_worker *worker; /* the keeper's */
};

struct rw_entries {
    struct rw_entry **items;
    size_t count;
    size_t capacity;
};

struct rw_catalog {
    pthread_mutex_t lock;
    struct rw_entries all;    /* about in the order of their starts */
    struct rw_entries active; /* those that are not RW_ENDED */
    int wake;                 /* the keeper's eventfd */
    _Atomic uint64_t bytes;
    _Atomic uint64_t deleted;
};

bool rw_catalog_init(struct rw_catalog *catalog);
void rw_catalog_clear(struct rw_catalog *catalog);

/* The job as a list shows it, before anything is known of its ranks. */
Rw__JobEntry *rw_job_listing(const struct rw_job *job, struct rw_draft *memory);

/* Those from here on take the lock themselves. `outcome` is NULL for a job that has none. */
struct rw_entry *rw_catalog_add(struct rw_catalog *catalog, const struct rw_job *job,
                                const Rw__JobOutcome *outcome, uint64_t bytes);
void rw_catalog_close(struct rw_catalog *catalog, struct rw_entry *entry, const struct rw_job *job);

/* NULL unless the job is RW_ENDED. */
struct rw_entry *rw_catalog_reopen(struct rw_catalog *catalog, const char *id);

void rw_catalog_list(struct rw_catalog *catalog, struct rw_draft *memory, Rw__JobList *list);

/* Fills an empty draft with the latest report of a job that has not ended. */
bool rw_catalog_live(struct rw_catalog *catalog, const char *id, struct rw_draft *draft);

/* Those from here on need the lock. */
struct rw_entry *rw_entries_find(const struct rw_entries *entries, const char *id);
void rw_entries_remove(struct rw_entries *entries, const struct rw_entry *entry);
ProtobufCBinaryData rw_entry_copy(const struct rw_entry *entry, enum rw_bulletin kind,
                                  struct rw_arena *arena);
void rw_entry_post(struct rw_entry *entry, enum rw_bulletin kind, ProtobufCBinaryData content);
void rw_entry_destroy(struct rw_entry *entry);

#endif
