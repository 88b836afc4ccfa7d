#include "addresses.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void add(struct rw_addresses *addresses, const struct sockaddr *address)
{
    const struct in_addr *four = &((const struct sockaddr_in *)address)->sin_addr;
    const struct in6_addr *six = &((const struct sockaddr_in6 *)address)->sin6_addr;
    bool is_six = address->sa_family == AF_INET6;
    char text[INET6_ADDRSTRLEN];
    if (addresses->count < RW_MAX_ADDRESSES && !(is_six && IN6_IS_ADDR_LINKLOCAL(six)) &&
        inet_ntop(address->sa_family, is_six ? (const void *)six : four, text, sizeof(text)))
        snprintf(addresses->items[addresses->count++], sizeof(addresses->items[0]),
                 is_six ? "[%s]" : "%s", text);
}

/* IPv4 where there is any, else IPv6. */
static void add_interfaces(struct rw_addresses *addresses, const char *name)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return;
    for (int pass = 0; pass < 2 && addresses->count == 0; pass++) {
        for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
            bool working = (one->ifa_flags & IFF_RUNNING) && !(one->ifa_flags & IFF_LOOPBACK);
            if (one->ifa_addr && one->ifa_addr->sa_family == (pass ? AF_INET6 : AF_INET) &&
                (name ? strcmp(name, one->ifa_name) == 0 : working))
                add(addresses, one->ifa_addr);
        }
    }
    freeifaddrs(all);
}

static bool is_local(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool local = fd >= 0 && bind(fd, address->ai_addr, address->ai_addrlen) == 0;
    if (fd >= 0)
        close(fd);
    return local;
}

static void add_host(struct rw_addresses *addresses, const char *host)
{
    char bare[256];
    host += *host == '[';
    snprintf(bare, sizeof(bare), "%.*s", (int)strcspn(host, "]"), host);
    struct addrinfo *all;
    if (getaddrinfo(bare, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &all) != 0)
        return;
    for (const struct addrinfo *one = all; one; one = one->ai_next)
        if (is_local(one))
            add(addresses, one->ai_addr);
    freeaddrinfo(all);
}

struct rw_addresses rw_addresses_find(const char *wanted)
{
    struct rw_addresses addresses = {.count = 0};
    add_interfaces(&addresses, wanted);
    if (addresses.count == 0)
        add_host(&addresses, wanted ? wanted : "127.0.0.1");
    if (wanted && addresses.count > 1)
        addresses.count = 1;
    return addresses;
}

void rw_addresses_format(const struct rw_addresses *addresses, int port,
                         char list[RW_ADDRESS_LIST_BYTES])
{
    *list = '\0';
    for (size_t i = 0, used = 0; i < addresses->count; i++)
        used += snprintf(list + used, RW_ADDRESS_LIST_BYTES - used, "%s%s:%d", i ? "," : "",
                         addresses->items[i], port);
}
