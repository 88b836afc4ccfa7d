/* Which ranks do the same work, and so may be compared, as told by the calls that they make. */
#ifndef RW_ROLES_H
#define RW_ROLES_H

#include "attempt.h"

/* Ranks further down a chain are left without peers. */
#define RW_MAX_STAGES 256

struct rw_role_member {
    uint64_t role;
    int32_t rank;
    uint32_t stage; /* of a pipeline, from 1; or 0 if the job is not known to be one */
};

/* Fills `members`, which has room for all ranks, with those that were seen in the slices. They are
 * sorted by role, then rank. Returns their number. */
size_t rw_roles_assign(const struct rw_attempt *attempt, const struct rw_slice *slices,
                       size_t slice_count, struct rw_role_member *members);

/* The roles in the latest slices. */
struct rw_cast {
    struct rw_role_member *members;
    size_t count;
};

/* The end of the role that begins at `first`. */
static inline size_t rw_role_end(const struct rw_role_member *members, size_t count, size_t first)
{
    size_t end = first + 1;
    while (end < count && members[end].role == members[first].role)
        end++;
    return end;
}

#endif
