/* Publishes messages on a ZeroMQ socket, from a thread of its own. Whenever someone subscribes,
 * the earlier messages go out again, to all. */
#ifndef RW_LIVE_PUBLISHER_H
#define RW_LIVE_PUBLISHER_H

#include "key.h"

/* Listens on a Unix socket for this user, and on `address` unless that is NULL. TCP is guarded by
 * the key. NULL after saying why it cannot listen on `address`. */
struct rw_publisher *rw_publisher_create(const char *job, const char *address,
                                         const struct rw_key *key,
                                         const uint8_t secret[RW_CURVE_BYTES]);

/* As a subscriber gives them to ZeroMQ, or NULL. */
const char *rw_publisher_local(const struct rw_publisher *publisher);
const char *rw_publisher_chosen(const struct rw_publisher *publisher);

/* Queues a copy. */
void rw_publisher_send(struct rw_publisher *publisher, const char *message);

/* Gives subscribers a moment to take what is queued. */
void rw_publisher_destroy(struct rw_publisher *publisher);

#endif
