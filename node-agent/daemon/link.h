/* The agent's connection to the coordinator: finds it, measures its clock, and keeps each batch
 * until it is acknowledged. */
#ifndef RW_LINK_H
#define RW_LINK_H

#include "alloc.h"
#include "job_tag.h"
#include "key.h"
#include "wire.pb-c.h"

#include <stdbool.h>

#define RW_BATCH_NS (200 * RW_MS)

/* How many times more rarely the agents of a job with so many hosts send batches and probe their
 * clocks. Each message costs the coordinator as much as a hundred events do. */
static inline int rw_link_calm(int hosts)
{
    return (int)rw_max(1, rw_min(4, hosts / 256));
}

/* `addresses` is a list of HOST:PORT with commas; the first to answer is kept. NULL when none can
 * be used. */
struct rw_link *rw_link_create(const char *addresses, const char *job, const struct rw_key *key);
void rw_link_destroy(struct rw_link *link);

/* Does the link's work until `deadline_ns`, an acknowledgement, or `fd` being readable. */
void rw_link_wait(struct rw_link *link, int64_t deadline_ns, int fd);

/* Whether the coordinator has ever answered, and whether it has lately. */
bool rw_link_established(const struct rw_link *link);
bool rw_link_alive(const struct rw_link *link);

/* Queues a batch and returns its number. Past a cap on memory the oldest batches are lost, which
 * the coordinator sees from the numbers. */
uint64_t rw_link_publish(struct rw_link *link, const Rw__BatchBody *body, bool last,
                         struct rw_arena *arena);

/* The time until the next batch, as the latest one's job calls for. */
int64_t rw_link_interval_ns(const struct rw_link *link);

uint64_t rw_link_acknowledged(const struct rw_link *link);

/* What the coordinator said last. */
int64_t rw_link_hang_timeout_ns(const struct rw_link *link);
uint32_t rw_link_segment(const struct rw_link *link);
bool rw_link_told_to_end(const struct rw_link *link);
bool rw_link_standing(const struct rw_link *link);

/* For the batches that follow: see wire.proto. */
void rw_link_set_quiet(struct rw_link *link, int64_t quiet_ns);
void rw_link_set_leaving(struct rw_link *link, bool leaving);

/* Copies `tag`; `command` must outlive the link. */
void rw_link_set_tag(struct rw_link *link, const struct rw_job_tag *tag, const char *command);

#endif
