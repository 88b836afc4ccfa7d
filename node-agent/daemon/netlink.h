/* Questions to the kernel over netlink. None needs a privilege. */
#ifndef RW_NETLINK_H
#define RW_NETLINK_H

#include <linux/netlink.h>
#include <stdbool.h>
#include <stddef.h>

struct rw_bytes {
    const char *data; /* NULL if there are none */
    size_t size;
};

struct rw_question {
    int protocol;
    int type;
    bool dump;
    const void *body; /* at most 128 bytes */
    size_t size;
};

/* Gives `take` each answer without its header. Returns whether all came. */
bool rw_netlink_ask(struct rw_question question,
                    void (*take)(void *context, struct rw_bytes answer), void *context);

/* The attribute of this type, among those that follow the first `skip` bytes. */
struct rw_bytes rw_netlink_find(struct rw_bytes bytes, size_t skip, int type);

/* Copies to a struct, and zeroes what an older kernel lacks of it. Returns whether there was any.
 */
bool rw_netlink_copy(void *out, size_t size, struct rw_bytes bytes);

#endif
