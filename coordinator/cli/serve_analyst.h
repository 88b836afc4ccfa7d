/* The process that analyses one job of `serve`; keeper.h says how the two talk. */
#ifndef RW_SERVE_ANALYST_H
#define RW_SERVE_ANALYST_H

/* Returns the exit status. */
int rw_analyse_served_job(const char *state, const char *id);

#endif
