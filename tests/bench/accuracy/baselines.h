/* Two simple rules that people use to find a slow rank. Each names a rank, or -1 if none stands
 * out. */
#ifndef RW_BENCH_BASELINES_H
#define RW_BENCH_BASELINES_H

#include "simulator.h"

struct baselines {
    int last_to_arrive;
    int least_in_calls;
};

struct baselines find_baselines(const struct sim *sim);

#endif
