/* The reading side of a ring. It trusts nothing that the ring holds. */
#ifndef RW_RING_READER_H
#define RW_RING_READER_H

#include "note.h"

struct rw_ring_reader {
    struct rw_ring *ring;
    const struct rw_record *records;
    uint64_t mask;
    uint64_t tail;
    uint64_t head;                          /* as of the last rw_ring_look() */
    uint64_t claimed_head;                  /* what the ring said then, sound or not */
    uint64_t stale_shapes;                  /* a bit for each that may be junk */
    struct rw_event shapes[RW_RING_SHAPES]; /* the latest event of each */
    union rw_note note;                     /* the latest */
};

/* Notes how far the writer has got. Returns false at a new sign that the process has written over
 * the ring. Reading then goes on when the head makes sense again, or from where it is seen to move.
 */
bool rw_ring_look(struct rw_ring_reader *reader);

/* After junk: marks every shape as stale, and asks the writer to give each again. */
void rw_ring_distrust(struct rw_ring_reader *reader);

static inline bool rw_ring_is_stale(const struct rw_ring_reader *reader, uint32_t shape)
{
    return reader->stale_shapes >> shape & 1;
}

enum rw_ring_item {
    RW_ITEM_EVENT,
    RW_ITEM_RESHAPED, /* an event that has put a new shape in `shapes` */
    RW_ITEM_CPU_TIME, /* no event: at `begin` the thread had used `end` ns */
    RW_ITEM_NOTE,     /* no event: `note` ended at `begin`, and has the type `shape` */
};

/* Reads the rest of the note that `first` begins. Returns the new tail. */
uint64_t rw_ring_read_note(struct rw_ring_reader *reader, uint64_t tail, struct rw_record first);

/* Reads the item at `*tail`, which starts as the reader's and must not be its head. */
static inline enum rw_ring_item rw_ring_next(struct rw_ring_reader *reader, uint64_t *tail,
                                             struct rw_stamp *stamp)
{
    struct rw_record record = reader->records[(*tail)++ & reader->mask];
    uint32_t index = record.rest & RW_RECORD_SHAPE_MASK;
    struct rw_event *shape = &reader->shapes[index];
    if (RW_LIKELY(!(record.rest & (RW_RECORD_NEW_SHAPE | RW_RECORD_CPU_TIME)))) {
        shape->seq += (uint16_t)(record.rest >> 8);
        *stamp = (struct rw_stamp){record.begin, record.begin + (record.rest >> 24), 0, shape->seq,
                                   index};
        return RW_ITEM_EVENT;
    }
    if ((record.rest & RW_RECORD_NOTE) == RW_RECORD_NOTE) {
        *tail = rw_ring_read_note(reader, *tail, record);
        *stamp = (struct rw_stamp){.begin = record.begin, .shape = (uint8_t)(record.rest >> 8)};
        return RW_ITEM_NOTE;
    }
    if (record.rest & RW_RECORD_CPU_TIME) {
        *stamp = (struct rw_stamp){.begin = record.begin, .end = record.rest >> 8};
        return RW_ITEM_CPU_TIME;
    }
    uint64_t words[RW_EVENT_WORDS] = {record.begin};
    for (size_t i = 1; i < RW_EVENT_WORDS && *tail != reader->head; i += 2)
        memcpy(&words[i], &reader->records[(*tail)++ & reader->mask], sizeof(record));
    memcpy(shape, words, sizeof(*shape));
    reader->stale_shapes &= ~(1ULL << index);
    *stamp = (struct rw_stamp){shape->begin, shape->end, shape->posted, shape->seq, index};
    return RW_ITEM_RESHAPED;
}

/* Gives the records before `tail` back to the writer. */
void rw_ring_release(struct rw_ring_reader *reader, uint64_t tail);

/* Copies the open call, if there is one. Call it before rw_ring_look(): every call that began
 * before the open one, or before this moment if there is none, is then among those found. */
bool rw_ring_in_flight(const struct rw_ring_reader *reader, struct rw_event *event);

#endif
