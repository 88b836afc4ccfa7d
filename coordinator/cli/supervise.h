/* Standing between a job and whoever started it, without either noticing. */
#ifndef RW_SUPERVISE_H
#define RW_SUPERVISE_H

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

struct rw_helper {
    pid_t pid; /* 0 once it has ended */
    int channel;
    int status;
    struct rw_helper *next;
};

/* Forks a process that runs `work` and exits with what it returns. The two are joined by a socket
 * that keeps messages apart, and that no other helper has. False, with errno set, on failure. */
bool rw_helper_start(struct rw_helper *helper, int (*work)(const void *context, int channel),
                     const void *context);

/* Closes the channel and waits for the helper, which is the last one started. Returns whether it
 * exited with 0; one that had begun to exit is not affected by `kill_first`. */
bool rw_helper_join(struct rw_helper *helper, bool kill_first);

/* Of a job that was ended for a hang, as timeout(1) has it. */
#define RW_EXIT_HANG 124

/* Runs the job as rw_become() would, passes signals on to it, and returns its wait status. The
 * signals stay blocked afterwards. It tells the coordinator of those that stop the job and, with
 * `may_abort`, ends the job at the coordinator's word. */
int rw_supervise(const char *mode, char **program, const struct rw_helper *coordinator,
                 bool may_abort);

/* Whether a signal that asks this process to end is pending; takes it. */
bool rw_asked_to_stop(void);

/* 128 + the signal for a job that a signal killed, as a shell gives it. */
int rw_exit_status(int wait_status);

/* Dies of the job's signal, if it had one. Else returns its exit status. */
int rw_end_like_job(int wait_status);

#endif
