/* The coordinator of one run. It is a process of its own, so that whatever becomes of it, `run`
 * still waits for the job and exits with its status.
 *
 * Over `channel` it sends one struct rw_coordinator_ready, and receives a byte when the job starts.
 * While the job runs, it receives an int for each signal that stops the job, which is the signal's
 * number negated, and sends a byte if the job hangs and is to be ended. It receives the job's
 * status as an int, and then sends a byte now and then until it has delivered the report. */
#ifndef RW_COORDINATOR_H
#define RW_COORDINATOR_H

#include "addresses.h"
#include "job_tag.h"
#include "key.h"
#include "options.h"
#include "report.pb-c.h"
#include "wire.pb-c.h"

struct rw_coordinator_plan {
    const struct rw_options *options;
    const char *recording;
    struct rw_addresses addresses;
    char job[17];
    struct rw_key key; /* these two only with --coordinator */
    struct rw_job_tag tag;
};

struct rw_coordinator_ready {
    int error; /* an errno value, if it could not listen; ECANCELED if it has said why */
    char key[RW_KEY_TEXT_BYTES];
    char addresses[RW_ADDRESS_LIST_BYTES];
};

/* Returns the process's exit status. */
int rw_coordinate(const struct rw_coordinator_plan *plan, int channel);

/* The job and its options. The caller frees `command`. */
Rw__SegmentStart rw_describe_run(const struct rw_coordinator_plan *plan, const char *addresses);

/* Saves the report of a job that hangs, and has `run` end it. */
void rw_abort_job(const struct rw_coordinator_plan *plan, int channel, const Rw__Report *report);

/* Ignores the signals that end a job, so that the verdict is given whatever ended it. */
void rw_outlive_job(void);

#endif
