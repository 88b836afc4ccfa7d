/* `top` on a terminal. */
#ifndef RW_TOP_SCREEN_H
#define RW_TOP_SCREEN_H

#include "top_source.h"

/* How often the source is polled. */
#define RW_TOP_POLL_MS 25

/* Shows the job until it ends or the user quits. Returns false, with the source untouched, if
 * it cannot have the terminal. */
bool rw_top_screen(struct rw_top_source *source);

#endif
