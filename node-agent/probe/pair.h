/* The connections between the two hosts of a pair. Each calls the other, so that a host that can
 * only call, or only be called, fails with every partner. No wait outlasts the deadline. */
#ifndef RW_PAIR_H
#define RW_PAIR_H

#include "work.h"

#include <sys/socket.h>

struct rw_pair {
    struct rw_work *work;
    int out;
    int in;
    int64_t deadline_ns;
};

/* Returns a socket that listens on a free port of all addresses, or -1. */
int rw_pair_listen(int *port);

/* Returns the address's size, or 0 if the text is no numeric address. */
socklen_t rw_parse_address(const char *text, int port, struct sockaddr_storage *address);

/* Those that return false have put the reason in the work's result. Close it either way. */
bool rw_pair_open(struct rw_pair *pair, struct rw_work *work);
bool rw_pair_send(struct rw_pair *pair, int fd, const void *data, size_t bytes);
bool rw_pair_receive(struct rw_pair *pair, int fd, void *data, size_t bytes);
void rw_pair_close(struct rw_pair *pair);

#endif
