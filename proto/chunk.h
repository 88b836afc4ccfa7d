/* Events to and from the columns of a Chunk; wire.proto has the format. */
#ifndef RW_CHUNK_H
#define RW_CHUNK_H

#include "alloc.h"
#include "event.h"
#include "wire.pb-c.h"

#include <stdbool.h>

/* Times are stored in units of 16 ns. Reading the clock takes longer than that, and the bits below
 * would be a third of the journal. */
#define RW_TIME_SHIFT 4

struct rw_chunk_encoder *rw_chunk_encoder_create(void);
void rw_chunk_encoder_destroy(struct rw_chunk_encoder *encoder);

#define RW_CHUNK_BLOCK 128

/* Whether RW_CHUNK_BLOCK more events and shapes fit. If not, take the chunk first. */
bool rw_chunk_has_room(const struct rw_chunk_encoder *encoder);

/* The index of the event's shape, until the chunk is taken. */
uint32_t rw_chunk_shape(struct rw_chunk_encoder *encoder, const struct rw_event *event);

/* Adds events whose end is not before their begin. */
void rw_chunk_encode(struct rw_chunk_encoder *encoder, const struct rw_stamp *stamps, size_t count);
void rw_chunk_encode_event(struct rw_chunk_encoder *encoder, const struct rw_event *event);

/* Moves the events so far into a chunk in `arena`. NULL when there are none. */
Rw__Chunk *rw_chunk_take(struct rw_chunk_encoder *encoder, uint32_t thread, struct rw_arena *arena);

/* The group and kind of each shape, for shape < rw_chunk_shape_count(). */
size_t rw_chunk_shape_count(const Rw__Chunk *chunk);
uint32_t rw_chunk_shape_group(const Rw__Chunk *chunk, size_t shape);
enum rw_kind rw_chunk_shape_kind(const Rw__Chunk *chunk, size_t shape);

/* Decodes an untrusted chunk into `events`, which has room for RW_MAX_CHUNK_EVENTS. Returns their
 * number, or -EBADMSG. All times come out below RW_MAX_TIME_NS. */
int rw_chunk_decode(const Rw__Chunk *chunk, struct rw_event *events);

#endif
