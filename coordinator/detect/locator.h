/* Finds the region in which a straggler spends its extra time. */
#ifndef RW_LOCATOR_H
#define RW_LOCATOR_H

#include "peers.h"

/* One rank's evidence. All zeros is an empty one. */
struct rw_locator {
    RW_VECTOR(struct rw_lead) leads; /* by node */
    struct rw_exposure {
        double slices;
        double excess_ns; /* these are for a step, summed over the slices */
        double peer_work_ns;
    } exposures[2]; /* all slices, and the detailed ones */
};

/* Adds a slice in which the member had `excess_ns` of extra work. */
void rw_locator_add(struct rw_locator *locator, const struct rw_attempt *attempt,
                    struct rw_peers *peers, size_t member, size_t slice_index, double excess_ns);

struct rw_location {
    const struct rw_node *node; /* NULL if no region stands out */
    bool both_passes;           /* of a layer, together */
    bool compared;              /* there were regions to compare */
    double own_ns;              /* in a step */
    double peer_ns;
};

struct rw_location rw_locate(const struct rw_locator *locator, const struct rw_profile *profile);

/* Whether to name a place that takes peers `peer_ns` and the rank `lead_ns` more, where its whole
 * work takes `excess_ns` more than their `peer_work_ns`. */
bool rw_place_stands_out(double lead_ns, double peer_ns, double excess_ns, double peer_work_ns);

/* What follows a layer's name, such as " forward"; nothing for another node, or none. */
const char *rw_say_pass(const struct rw_node *node, bool both_passes);

/* Whether the large parts of its step are all slowed alike, as by a slower processor. */
bool rw_slowed_throughout(const struct rw_locator *locator, const struct rw_profile *profile);

void rw_locator_clear(struct rw_locator *locator);

#endif
