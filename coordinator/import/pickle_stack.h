/* The stack, marks and memo of a pickle that is being read. Functions that return a bool or a
 * pointer fail through rw_input_fail(). */
#ifndef RW_PICKLE_STACK_H
#define RW_PICKLE_STACK_H

#include "alloc.h"
#include "map.h"
#include "pickle.h"

/* A container holds copies of its items' `value`, which share what lies below them. So the memo
 * costs no memory, however often it is used. */
struct rw_pickled {
    struct rw_value value;
    struct rw_value *last;
    uint64_t weight; /* values in it, with itself; a long text counts as several */
    uint8_t depth;
    bool sealed; /* it is in a container, and so must not change */
};

struct rw_pickle_stack {
    struct rw_input *input;
    struct rw_arena arena;
    RW_VECTOR(struct rw_pickled *) items;
    RW_VECTOR(size_t) marks;
    struct rw_map memo;
};

void *rw_pickle_alloc(struct rw_pickle_stack *stack, uint64_t bytes);

/* `text` must last as long as the stack. */
bool rw_pickle_push(struct rw_pickle_stack *stack, enum rw_value_type type, const char *text);
bool rw_pickle_pop(struct rw_pickle_stack *stack);
bool rw_pickle_duplicate(struct rw_pickle_stack *stack);

bool rw_pickle_mark(struct rw_pickle_stack *stack);
/* Removes the last mark, and gives the number of items above it. */
bool rw_pickle_unmark(struct rw_pickle_stack *stack, size_t *count);

bool rw_pickle_remember(struct rw_pickle_stack *stack, uint64_t index);
bool rw_pickle_recall(struct rw_pickle_stack *stack, uint64_t index);

/* These move the top `count` items into the container below them, or into a new one. */
bool rw_pickle_extend(struct rw_pickle_stack *stack, enum rw_value_type type, size_t count);
bool rw_pickle_gather(struct rw_pickle_stack *stack, enum rw_value_type type, size_t count);

/* Puts the finished parts of an unfinished dictionary, and of its last member, into them. */
void rw_pickle_salvage(struct rw_pickle_stack *stack);

void rw_pickle_clear(struct rw_pickle_stack *stack);

#endif
