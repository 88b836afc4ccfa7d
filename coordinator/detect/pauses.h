/* Finds a rank that pauses much more than its peers, for its loader, its collector or for no known
 * reason. Such pauses can come every few steps, so that no median shows them. */
#ifndef RW_PAUSES_H
#define RW_PAUSES_H

#include "peers.h"

/* Slices from `first` to before `end`. */
struct rw_stretch {
    size_t first;
    size_t end;
};

/* Gives each member the stretch in which its pauses of this measure held its peers up, or an empty
 * one. */
void rw_find_pauses(struct rw_peers *peers, enum rw_measure measure, bool on_cpu,
                    struct rw_stretch *stretches);

#endif
