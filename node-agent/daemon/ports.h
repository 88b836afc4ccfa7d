/* The ports of InfiniBand and RoCE adapters, from sysfs. */
#ifndef RW_PORTS_H
#define RW_PORTS_H

#include "alloc.h"
#include "wire.pb-c.h"

#include <net/if.h>
#include <stdbool.h>

#define RW_PORTS_FOLDER "/sys/class/infiniband"
#define RW_MAX_PORTS 16

struct rw_port {
    char name[80];               /* as mlx5_0:1 */
    char interface[IF_NAMESIZE]; /* whose wire it shares, or "" */
    char *folder;
    bool read;
    Rw__LinkSample totals;
    Rw__LinkSample sample; /* since the last; its name is "" if the port was idle */
};

/* All zeros is a new one. */
struct rw_ports {
    bool listed;
    size_t count;
    struct rw_port list[RW_MAX_PORTS];
};

/* Renews each port's `sample`. `folder` has a folder for each adapter. */
void rw_ports_sample(struct rw_ports *ports, const char *folder);
void rw_ports_clear(struct rw_ports *ports);

/* The growth of a link's counters; one that was reset counts as none. */
Rw__LinkSample rw_link_growth(const Rw__LinkSample *now, const Rw__LinkSample *before);

#endif
