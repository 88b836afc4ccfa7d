/* The hosts' history across jobs and sweeps, in the file fleet.db of a state folder, and the report
 * on it. docs/fleet.md has the rules.
 *
 * Each call opens the file and closes it again, so any thread or process may make one at any time.
 * A call waits up to RW_FLEET_PATIENCE_S for others. */
#ifndef RW_FLEET_H
#define RW_FLEET_H

#include "draft.h"

#define RW_FLEET_FILE "fleet.db"
#define RW_FLEET_PATIENCE_S 10

/* Why a call returned false, with the file's name: a line for the user. */
struct rw_fleet_error {
    char text[1024];
};

/* Makes the folder and the history where they are missing, and checks that it can be added to. */
bool rw_fleet_prepare(const char *state, struct rw_fleet_error *error);

/* Adds the report of a job or a sweep, all or nothing, in place of any with the same `id`. It
 * prepares the folder too. */
bool rw_fleet_store(const char *state, const char *id, int64_t ended_unix_s,
                    const Rw__Report *report, struct rw_fleet_error *error);

/* Fills an empty draft with the report on the last `since_s` seconds. It writes nothing. A folder
 * that has no history yet gives `insufficient_data`; a folder that is missing is an error. */
bool rw_fleet_report(const char *state, int64_t since_s, int64_t now_unix_s, struct rw_draft *draft,
                     struct rw_fleet_error *error);

/* What the latest sweeps that found no fault with a host measured there. */
struct rw_fleet_past;
#define RW_FLEET_PAST_SWEEPS 16

/* Reads the past of these hosts, each in sweeps with its present `setup`, which may be NULL. It is
 * empty where there is no history, and NULL on an error. */
struct rw_fleet_past *rw_fleet_past_read(const char *state, const char *const *hosts,
                                         const char *const *setups, size_t count,
                                         struct rw_fleet_error *error);
void rw_fleet_past_destroy(struct rw_fleet_past *past);

/* Copies out a figure's values, the newest first, and returns their number. A figure is named as
 * its field in a host's part of the sweep's report. `past` may be NULL. */
size_t rw_fleet_past_values(const struct rw_fleet_past *past, const char *host, const char *figure,
                            double values[RW_FLEET_PAST_SWEEPS]);

#endif
