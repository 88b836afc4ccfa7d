#include "locator.h"

#include "stats.h"

#include <math.h>
#include <string.h>

/* A place must have this share of the excess, in this share of the slices. */
#define EXPLAINS 0.5
#define PERSISTENCE 0.6

/* One pass of a layer is named if it has this share of the layer's excess. */
#define MOSTLY 0.8

/* A place must be slowed this many times as much as the rest of the work. A slow processor slows
 * every region, and the largest of them is not to blame. */
#define STANDS_OUT 2.0

/* Of the work; and of the whole work's slowdown. */
#define LARGE_PART 0.1
#define SLOWED_ALIKE 0.25

#define FEWEST_SLICES 2

/* Sums for a step, over the slices in which the rank had the node. */
struct rw_lead {
    double own_ns;
    double peer_ns;
    double slices_ahead; /* by a good part of the rank's excess */
};

static bool is_sampled(const struct rw_node *node)
{
    return node->flags & RW_NAME_SAMPLED;
}

/* Returns how many. */
static size_t choose_peers(const struct rw_peers *peers, size_t member,
                           const struct rw_slice *slice, bool detailed,
                           const struct rw_cell **cells)
{
    size_t count = 0, stride = 1 + (peers->count - 1) / (RW_ENOUGH_PEERS + 1);
    for (size_t i = 0; i < peers->count && count < RW_ENOUGH_PEERS; i += stride) {
        const struct rw_cell *cell = &slice->cells[peers->members[i].rank];
        if (i != member && cell->valid && cell->spot_count && (cell->detailed || !detailed))
            cells[count++] = cell;
    }
    return count;
}

void rw_locator_add(struct rw_locator *locator, const struct rw_attempt *attempt,
                    struct rw_peers *peers, size_t member, size_t slice_index, double excess_ns)
{
    const struct rw_slice *slice = &peers->slices[slice_index];
    const struct rw_cell *own = &slice->cells[peers->members[member].rank], *cells[RW_ENOUGH_PEERS];
    double steps = (double)slice->steps;
    for (int sampled = 0; slice->spots.items && sampled <= own->detailed; sampled++) {
        size_t count = choose_peers(peers, member, slice, sampled, cells);
        if (count == 0)
            continue;
        struct rw_exposure *exposure = &locator->exposures[sampled];
        exposure->slices++;
        exposure->excess_ns += excess_ns / steps;
        exposure->peer_work_ns += rw_peers_others(peers, RW_WORK, member, slice_index) / steps;

        const struct rw_spot *spots = slice->spots.items + own->first_spot;
        for (const struct rw_spot *spot = spots; spot < spots + own->spot_count; spot++) {
            if (is_sampled(attempt->profile.nodes.items[spot->node]) != sampled)
                continue;
            double values[RW_ENOUGH_PEERS], timed = sampled ? 1 : steps;
            for (size_t i = 0; i < count; i++)
                values[i] = rw_spot_ns(slice, cells[i], spot->node);
            double own_ns = spot->ns / timed, peer_ns = rw_median(values, count) / timed;
            while (locator->leads.count <= spot->node)
                RW_PUSH(locator->leads, (struct rw_lead){0});
            struct rw_lead *lead = &locator->leads.items[spot->node];
            lead->own_ns += own_ns;
            lead->peer_ns += peer_ns;
            lead->slices_ahead += own_ns - peer_ns > excess_ns / steps / 8;
        }
    }
}

static struct rw_location means_of(const struct rw_locator *locator, const struct rw_node *node)
{
    const struct rw_exposure *exposure = &locator->exposures[is_sampled(node)];
    const struct rw_lead *lead = &locator->leads.items[node->id];
    bool steady =
        exposure->slices >= FEWEST_SLICES && lead->slices_ahead >= PERSISTENCE * exposure->slices;
    return (struct rw_location){.node = steady ? node : NULL,
                                .compared = true,
                                .own_ns = lead->own_ns / fmax(1, exposure->slices),
                                .peer_ns = lead->peer_ns / fmax(1, exposure->slices)};
}

static double excess_of(struct rw_location place)
{
    return place.own_ns - place.peer_ns;
}

/* A layer that does more work is slow both forward and backward. */
static struct rw_location with_other_pass(const struct rw_locator *locator,
                                          const struct rw_profile *profile,
                                          struct rw_location place)
{
    for (size_t i = 0; i < locator->leads.count; i++) {
        const struct rw_node *node = profile->nodes.items[i];
        if (node->kind != place.node->kind || node->backward == place.node->backward ||
            strcmp(node->text, place.node->text) != 0)
            continue;
        struct rw_location other = means_of(locator, node);
        double most_ns = MOSTLY * (excess_of(place) + excess_of(other));
        if (other.node && fmax(excess_of(place), excess_of(other)) < most_ns)
            return (struct rw_location){place.node, true, true, place.own_ns + other.own_ns,
                                        place.peer_ns + other.peer_ns};
    }
    return place;
}

bool rw_place_stands_out(double lead_ns, double peer_ns, double excess_ns, double peer_work_ns)
{
    return lead_ns >= EXPLAINS * excess_ns &&
           lead_ns * (peer_work_ns - peer_ns) >= STANDS_OUT * (excess_ns - lead_ns) * peer_ns;
}

static bool explains(const struct rw_locator *locator, struct rw_location place)
{
    const struct rw_exposure *exposure = &locator->exposures[is_sampled(place.node)];
    return rw_place_stands_out(excess_of(place), place.peer_ns,
                               exposure->excess_ns / exposure->slices,
                               exposure->peer_work_ns / exposure->slices);
}

struct rw_location rw_locate(const struct rw_locator *locator, const struct rw_profile *profile)
{
    struct rw_location best = {.compared = locator->leads.count > 0};
    for (size_t i = 0; i < locator->leads.count; i++) {
        struct rw_location place = means_of(locator, profile->nodes.items[i]);
        if (place.node && rw_is_layer(place.node->kind))
            place = with_other_pass(locator, profile, place);
        if (place.node && explains(locator, place) &&
            (!best.node || place.node->depth > best.node->depth ||
             (place.node->depth == best.node->depth && excess_of(place) > excess_of(best))))
            best = place;
    }
    return best;
}

bool rw_slowed_throughout(const struct rw_locator *locator, const struct rw_profile *profile)
{
    const struct rw_exposure *all = &locator->exposures[0];
    size_t parts = 0;
    for (size_t i = 0; i < locator->leads.count; i++) {
        const struct rw_lead *lead = &locator->leads.items[i];
        const struct rw_node *node = profile->nodes.items[i];
        if ((node->parent && !rw_is_phase(node->kind)) || is_sampled(node) ||
            lead->peer_ns < LARGE_PART * all->peer_work_ns)
            continue;
        if ((lead->own_ns - lead->peer_ns) * all->peer_work_ns <
            SLOWED_ALIKE * all->excess_ns * lead->peer_ns)
            return false;
        parts++;
    }
    return parts >= 2;
}

void rw_locator_clear(struct rw_locator *locator)
{
    free(locator->leads.items);
    *locator = (struct rw_locator){0};
}

const char *rw_say_pass(const struct rw_node *node, bool both_passes)
{
    if (!node || !rw_is_layer(node->kind))
        return "";
    return both_passes ? " forward and backward" : node->backward ? " backward" : " forward";
}
