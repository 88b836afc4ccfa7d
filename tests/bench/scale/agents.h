/* Plays a simulated job's agents into a real coordinator: a socket for each host, with the real
 * agent's clock probes. */
#ifndef RW_BENCH_AGENTS_H
#define RW_BENCH_AGENTS_H

#include "cluster.h"

/* Takes the coordinator from the variables that `rankwatch run` sets. Prints what it measured as
 * members of a JSON object. Returns whether all batches were acknowledged. */
bool play_agents(struct cluster *cluster);

#endif
