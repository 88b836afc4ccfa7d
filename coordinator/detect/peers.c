#include "peers.h"

#include "stats.h"

#include <math.h>

/* A call that sleeps includes the time to get a core again, so the difference can be below 0. */
static double blocked_ns(const struct rw_cell *cell, double length_ns)
{
    double ns = (1 - cell->cpu.running - cell->cpu.queued) * length_ns - cell->ns[RW_ASLEEP];
    return ns < 0 && cell->ns[RW_ASLEEP] > 0 ? 0 : ns;
}

/* A rank that yields while it waits stands in the run queue at no cost to the job. */
static double work_queued_ns(const struct rw_cell *cell, double length_ns)
{
    double queued_ns = cell->cpu.queued * length_ns;
    double left_ns = cell->ns[RW_COMPUTE] - cell->work_cpu_ns - blocked_ns(cell, length_ns);
    return isnan(left_ns) ? queued_ns : fmax(0, fmin(queued_ns, left_ns));
}

/* One that has run ahead and waits all through the slice is no measure of the others' work. */
static bool sat_out(const struct rw_cell *cell, double length_ns)
{
    return !cell->habits && cell->ns[RW_COMPUTE] < length_ns / 1000;
}

double rw_cell_measure(const struct rw_cell *cell, enum rw_measure measure, double length_ns)
{
    if (!cell->valid)
        return NAN;
    switch (measure) {
    case RW_WORK:
        return sat_out(cell, length_ns) ? NAN : cell->ns[RW_COMPUTE];
    case RW_WORK_CPU:
        return cell->work_cpu_ns;
    case RW_IDLE:
        return cell->ns[RW_WAIT] + cell->ns[RW_UNATTRIBUTED];
    case RW_POLLING:
        return cell->ns[RW_POLL_GAP];
    case RW_HANDING_OUT:
        return cell->ns[RW_PREPARING];
    case RW_AS_ROOT:
        return cell->ns[RW_ROOT_DUTY];
    case RW_RUNNING:
        return cell->cpu.running * length_ns;
    case RW_QUEUED:
        return cell->cpu.queued * length_ns;
    case RW_BLOCKED:
        return blocked_ns(cell, length_ns);
    case RW_SPINNING:
        return length_ns - cell->ns[RW_COMPUTE] - cell->ns[RW_ASLEEP];
    case RW_LOADER:
        return cell->ns[RW_LOADING];
    case RW_COLLECTOR:
        return cell->ns[RW_COLLECTING];
    case RW_GPU_WORK:
        return cell->gpu.computing_ns;
    case RW_GPU_CYCLES:
        return cell->gpu.sm_mhz * length_ns;
    case RW_HELPERS:
        return cell->cpu.helpers * length_ns;
    case RW_WORK_QUEUED:
        return work_queued_ns(cell, length_ns);
    case RW_CORE_LOOP:
        return cell->core_loop_ns > 0 ? cell->core_loop_ns : NAN;
    default:
        return cell->resources.of[measure - RW_SAMPLED];
    }
}

double rw_peers_own(const struct rw_peers *peers, enum rw_measure measure, size_t member,
                    size_t slice)
{
    return rw_cell_measure(&peers->slices[slice].cells[peers->members[member].rank], measure,
                           rw_slice_ns(&peers->slices[slice]));
}

/* What comes from a few glances is mostly 0 and now and then large, so its median says little. The
 * mean of the ranks that work least stands in for it. */
static void fill_slice_by_mean(struct rw_peers *peers, enum rw_measure measure, size_t slice,
                               double *values)
{
    size_t known = 0;
    for (size_t member = 0; member < peers->count; member++) {
        values[known] = rw_peers_own(peers, RW_WORK, member, slice);
        known += !isnan(values[known] + rw_peers_own(peers, measure, member, slice));
    }
    double usual_ns = known ? rw_median(values, known) : NAN, sum = 0, count = 0;
    for (size_t member = 0; member < peers->count; member++) {
        double own = rw_peers_own(peers, measure, member, slice);
        if (rw_peers_own(peers, RW_WORK, member, slice) <= usual_ns && !isnan(own)) {
            sum += own;
            count++;
        }
    }
    for (size_t member = 0; member < peers->count; member++)
        peers->others[measure][member * peers->slice_count + slice] =
            count > 0 ? (float)(sum / count) : NAN;
}

static void fill_slice(struct rw_peers *peers, enum rw_measure measure, size_t slice,
                       double *values)
{
    size_t known = 0;
    for (size_t member = 0; member < peers->count; member++) {
        values[known] = rw_peers_own(peers, measure, member, slice);
        known += !isnan(values[known]);
    }
    struct rw_middle middle = rw_find_middle(values, known);
    for (size_t member = 0; member < peers->count; member++)
        peers->others[measure][member * peers->slice_count + slice] =
            (float)rw_median_of_others(middle, rw_peers_own(peers, measure, member, slice));
}

double rw_peers_others(struct rw_peers *peers, enum rw_measure measure, size_t member, size_t slice)
{
    if (!peers->others[measure]) {
        peers->others[measure] = rw_calloc(peers->count * peers->slice_count, sizeof(float));
        double *values = rw_calloc(peers->count, sizeof(*values));
        bool glanced =
            measure == RW_SAMPLED + RW_ON_STORAGE || measure == RW_SAMPLED + RW_ON_MEMORY;
        for (size_t i = 0; i < peers->slice_count; i++)
            (glanced ? fill_slice_by_mean : fill_slice)(peers, measure, i, values);
        free(values);
    }
    return peers->others[measure][member * peers->slice_count + slice];
}

double rw_peers_lead_ns(struct rw_peers *peers, enum rw_measure measure, size_t member,
                        size_t slice)
{
    return rw_peers_own(peers, measure, member, slice) -
           rw_peers_others(peers, measure, member, slice);
}

double rw_peers_lead(struct rw_peers *peers, enum rw_measure measure, size_t member)
{
    double shares[RW_WINDOW_SLICES];
    size_t known = 0;
    for (size_t slice = 0; slice < peers->slice_count; slice++) {
        shares[known] =
            rw_peers_lead_ns(peers, measure, member, slice) / rw_slice_ns(&peers->slices[slice]);
        known += !isnan(shares[known]);
    }
    return known ? rw_median(shares, known) : NAN;
}

double rw_typical_share(const struct rw_peers *peers, enum rw_measure measure)
{
    double *shares = rw_calloc(peers->count, sizeof(*shares));
    size_t known = 0;
    for (size_t member = 0; member < peers->count; member++) {
        double sum_ns = 0, length_ns = 0;
        for (size_t slice = 0; slice < peers->slice_count; slice++) {
            double own_ns = rw_peers_own(peers, measure, member, slice);
            if (!isnan(own_ns)) {
                sum_ns += own_ns;
                length_ns += rw_slice_ns(&peers->slices[slice]);
            }
        }
        if (length_ns > 0)
            shares[known++] = sum_ns / length_ns;
    }
    double share = known ? rw_select(shares, known, (known - 1) / 2) : NAN;
    free(shares);
    return share;
}

bool rw_work_is_on_cpu(const struct rw_peers *peers)
{
    double work = rw_typical_share(peers, RW_WORK);
    return rw_typical_share(peers, RW_BLOCKED) < work / 2 &&
           !(rw_typical_share(peers, RW_GPU_WORK) > work / 2);
}

double rw_peers_length_ns(const struct rw_peers *peers)
{
    double ns = 0;
    for (size_t slice = 0; slice < peers->slice_count; slice++)
        ns += rw_slice_ns(&peers->slices[slice]);
    return ns;
}

void rw_peers_clear(struct rw_peers *peers)
{
    for (int measure = 0; measure < RW_MEASURE_COUNT; measure++) {
        free(peers->others[measure]);
        peers->others[measure] = NULL;
    }
}
