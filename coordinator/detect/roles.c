#include "roles.h"

/* A rank that does this share of its work between receiving and sending on is fed by another, as
 * a pipeline's stage or a worker is. Ranks that swap halos send first. */
#define DOWNSTREAM_SHARE 0.3

/* A call sets ranks apart only if one of them makes it in one slice of this many. A rare one may
 * fall just outside the window on some ranks. */
#define REGULAR_ONE_IN 3

/* A rank that feeds this many is a server, and those are its workers. */
#define MANY_FED 3

struct traits {
    uint64_t habits;
    uint64_t regular_habits; /* those of a good part of the slices */
    uint32_t senders[2];
    uint32_t depth; /* in a chain: 1 for a rank that nobody feeds, or 0 while unknown */
    uint32_t feeder;
    uint32_t fed; /* how many ranks it is the feeder of */
    uint64_t team;
    bool peerless;
    bool downstream;
    bool present;
};

static struct traits traits_of(const struct rw_slice *slices, size_t slice_count, uint32_t rank)
{
    struct traits traits = {0};
    double compute_ns = 0, downstream_ns = 0;
    uint8_t counts[64] = {0};
    for (size_t i = 0; i < slice_count; i++) {
        const struct rw_cell *cell = &slices[i].cells[rank];
        if (!cell->valid)
            continue;
        traits.present = true;
        traits.peerless |= cell->peerless;
        traits.team = cell->team > traits.team ? cell->team : traits.team;
        traits.habits |= cell->habits;
        for (uint64_t left = cell->habits; left; left &= left - 1)
            if ((size_t)++counts[__builtin_ctzll(left)] * REGULAR_ONE_IN >= slice_count)
                traits.regular_habits |= left & -left;
        compute_ns += cell->ns[RW_COMPUTE];
        downstream_ns += cell->ns[RW_DOWNSTREAM];
        rw_note_sender(traits.senders, cell->senders[0]);
        rw_note_sender(traits.senders, cell->senders[1]);
    }
    traits.downstream = downstream_ns > DOWNSTREAM_SHARE * compute_ns;
    return traits;
}

/* Follows the messages outwards from the ranks that nobody feeds. */
static void trace_chains(struct traits *all, uint32_t count)
{
    for (uint32_t rank = 0; rank < count; rank++)
        all[rank].depth = all[rank].present && !all[rank].downstream;
    bool grew = true;
    for (uint32_t depth = 1; grew && depth < RW_MAX_STAGES; depth++) {
        grew = false;
        for (struct traits *traits = all; traits < all + count; traits++) {
            for (int i = 0; i < 2 && !traits->depth && traits->senders[i]; i++) {
                traits->feeder = traits->senders[i] - 1;
                if (all[traits->feeder].depth == depth) {
                    traits->depth = depth + 1;
                    all[traits->feeder].fed++;
                    grew = true;
                }
            }
        }
    }
}

/* Equal for the replicas of one stage, and for one server's workers. */
static uint64_t place_in_chain(const struct traits *all, uint32_t rank)
{
    const struct traits *traits = &all[rank];
    if (traits->depth <= 1)
        return traits->depth ? 0 : ~(uint64_t)rank;
    return rw_mix(traits->depth, all[traits->feeder].fed >= MANY_FED ? 0 : rank - traits->feeder);
}

/* Whether the chain has as many ranks at each depth, as a server and its workers have not. */
static bool is_pipeline(const struct traits *all, uint32_t count)
{
    uint32_t at_depth[RW_MAX_STAGES + 1] = {0};
    for (uint32_t rank = 0; rank < count; rank++) {
        if (!all[rank].depth || all[rank].peerless)
            return false;
        at_depth[all[rank].depth]++;
    }
    for (uint32_t depth = 2; depth <= RW_MAX_STAGES; depth++)
        if (at_depth[depth] && at_depth[depth] != at_depth[1])
            return false;
    return true;
}

static int compare_members(const void *left, const void *right)
{
    const struct rw_role_member *a = left, *b = right;
    if (a->role != b->role)
        return a->role < b->role ? -1 : 1;
    return a->rank - b->rank;
}

size_t rw_roles_assign(const struct rw_attempt *attempt, const struct rw_slice *slices,
                       size_t slice_count, struct rw_role_member *members)
{
    struct traits *all = rw_calloc(attempt->world_size, sizeof(*all));
    size_t present = 0, downstream = 0;
    uint64_t regular_habits = 0;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        all[rank] = traits_of(slices, slice_count, rank);
        regular_habits |= all[rank].regular_habits;
        present += all[rank].present;
        downstream += all[rank].downstream;
    }
    /* In a chain, only ranks at the same place in it are alike. */
    bool chained = downstream > 0 && downstream < present;
    if (chained)
        trace_chains(all, attempt->world_size);
    bool pipeline = chained && is_pipeline(all, attempt->world_size);
    size_t count = 0;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        const struct traits *traits = &all[rank];
        uint64_t place = chained ? place_in_chain(all, rank) : 0;
        /* It may be a stage of a pipeline that cannot be traced. */
        if (traits->peerless)
            place = traits->team ? traits->team : ~(uint64_t)rank;
        if (traits->present)
            members[count++] =
                (struct rw_role_member){rw_mix(traits->habits & regular_habits, place),
                                        (int32_t)rank, pipeline ? traits->depth : 0};
    }
    free(all);
    qsort(members, count, sizeof(*members), compare_members);
    return count;
}
