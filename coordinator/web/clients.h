/* Bounds on what connections hold. libmicrohttpd ends only idle ones, so clients that drip bytes
 * could keep all places for ever. Any thread may call these. */
#ifndef RW_CLIENTS_H
#define RW_CLIENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct rw_client_limits {
    size_t connections; /* past it, the one that has waited longest for a request is cut */
    int64_t request_ns; /* to send a whole request */
    int64_t answer_ns;  /* to take a whole answer */
    size_t held_bytes;  /* of all answers on their way */
};

struct rw_clients *rw_clients_create(struct rw_client_limits limits);
void rw_clients_destroy(struct rw_clients *clients);

/* A client is cut by shutting its socket down, so that must stay open until it is removed. */
struct rw_client *rw_clients_add(struct rw_clients *clients, int fd, int64_t now_ns);
void rw_client_remove(struct rw_client *client);

/* Its request is whole; its answer has left. */
void rw_client_asked(struct rw_client *client, int64_t now_ns);
void rw_client_served(struct rw_client *client, int64_t now_ns);

/* Whether there is room to hold an answer for it. One alone always fits, as does a small one. */
bool rw_client_hold(struct rw_client *client, size_t bytes);

void rw_clients_cut_overdue(struct rw_clients *clients, int64_t now_ns);

#endif
