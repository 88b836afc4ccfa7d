/* The addresses at which other hosts may find this one. */
#ifndef RW_ADDRESSES_H
#define RW_ADDRESSES_H

#include <netinet/in.h>
#include <stddef.h>

#define RW_MAX_ADDRESSES 16

/* Numeric, with brackets around those of IPv6. */
struct rw_addresses {
    char items[RW_MAX_ADDRESSES][INET6_ADDRSTRLEN + 2];
    size_t count;
};

/* With `wanted` NULL, those of all working interfaces, or loopback if there is no other. Else the
 * one that an interface name, host name or address stands for; none if it is not this machine's. */
struct rw_addresses rw_addresses_find(const char *wanted);

/* HOST:PORT of each, with commas. */
#define RW_ADDRESS_LIST_BYTES (RW_MAX_ADDRESSES * (INET6_ADDRSTRLEN + 9))
void rw_addresses_format(const struct rw_addresses *addresses, int port,
                         char list[RW_ADDRESS_LIST_BYTES]);

#endif
