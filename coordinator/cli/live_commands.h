/* Runs the user's command once for each message, from a thread of its own. The message is the
 * command's stdin, and what the command prints goes to our stderr. */
#ifndef RW_LIVE_COMMANDS_H
#define RW_LIVE_COMMANDS_H

#include <stdint.h>

/* `command` is for /bin/sh, and must outlive the result. NULL after saying why it cannot. */
struct rw_commands *rw_commands_create(const char *command);

/* Queues a copy. */
void rw_commands_send(struct rw_commands *commands, const char *message);

/* Waits for the commands, and ends those that still run at `deadline_ns`. */
void rw_commands_destroy(struct rw_commands *commands, int64_t deadline_ns);

#endif
