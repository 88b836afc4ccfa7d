#include "pickle_stack.h"

#include <inttypes.h>
#include <string.h>

/* For an entry of the stack or the memo, with the spare room that they keep. */
#define ENTRY_BYTES 48

/* A shared text is read at each use. */
#define TEXT_BYTES_A_VALUE 64

static bool fits(struct rw_pickle_stack *stack, uint64_t bytes)
{
    uint64_t used =
        stack->arena.used_bytes + ENTRY_BYTES * (uint64_t)(stack->items.count + stack->memo.count);
    return (bytes <= RW_PICKLE_MAX_MEMORY_BYTES && used + bytes <= RW_PICKLE_MAX_MEMORY_BYTES) ||
           rw_input_fail(stack->input, "the pickle needs more than %d MiB of memory",
                         RW_PICKLE_MAX_MEMORY_BYTES >> 20);
}

void *rw_pickle_alloc(struct rw_pickle_stack *stack, uint64_t bytes)
{
    return fits(stack, bytes) ? rw_arena_alloc(&stack->arena, bytes) : NULL;
}

static size_t above_mark(const struct rw_pickle_stack *stack)
{
    return stack->items.count -
           (stack->marks.count ? stack->marks.items[stack->marks.count - 1] : 0);
}

static bool holds(struct rw_pickle_stack *stack, size_t count)
{
    return above_mark(stack) >= count ||
           rw_input_fail(stack->input, "the pickle is damaged: an opcode lacks its operands");
}

static bool too_deep(struct rw_pickle_stack *stack)
{
    return rw_input_fail(stack->input, "the pickle is nested more than %d deep",
                         RW_PICKLE_MAX_DEPTH);
}

static struct rw_pickled *create(struct rw_pickle_stack *stack, enum rw_value_type type,
                                 const char *text)
{
    struct rw_pickled *item = rw_pickle_alloc(stack, sizeof(*item));
    if (item)
        *item = (struct rw_pickled){.value = {.type = type, .key = "", .text = text},
                                    .weight = 1 + strlen(text) / TEXT_BYTES_A_VALUE};
    return item;
}

static bool push(struct rw_pickle_stack *stack, struct rw_pickled *item)
{
    if (!item || !fits(stack, 0))
        return false;
    RW_PUSH(stack->items, item);
    return true;
}

bool rw_pickle_push(struct rw_pickle_stack *stack, enum rw_value_type type, const char *text)
{
    return push(stack, create(stack, type, text));
}

bool rw_pickle_pop(struct rw_pickle_stack *stack)
{
    size_t count;
    if (above_mark(stack) == 0)
        return rw_pickle_unmark(stack, &count);
    stack->items.count--;
    return true;
}

bool rw_pickle_duplicate(struct rw_pickle_stack *stack)
{
    return holds(stack, 1) && push(stack, stack->items.items[stack->items.count - 1]);
}

bool rw_pickle_mark(struct rw_pickle_stack *stack)
{
    if (stack->marks.count == RW_PICKLE_MAX_DEPTH)
        return too_deep(stack);
    RW_PUSH(stack->marks, stack->items.count);
    return true;
}

bool rw_pickle_unmark(struct rw_pickle_stack *stack, size_t *count)
{
    *count = above_mark(stack);
    if (stack->marks.count == 0)
        return rw_input_fail(stack->input, "the pickle is damaged: an opcode lacks its mark");
    stack->marks.count--;
    return true;
}

bool rw_pickle_remember(struct rw_pickle_stack *stack, uint64_t index)
{
    if (!holds(stack, 1) || !fits(stack, 0))
        return false;
    rw_map_put(&stack->memo, index, stack->items.items[stack->items.count - 1]);
    return true;
}

bool rw_pickle_recall(struct rw_pickle_stack *stack, uint64_t index)
{
    struct rw_pickled *item = rw_map_get(&stack->memo, index);
    if (!item)
        return rw_input_fail(stack->input, "the pickle is damaged: its memo has no value %" PRIu64,
                             index);
    return push(stack, item);
}

static bool attach(struct rw_pickle_stack *stack, struct rw_pickled *container, const char *key,
                   struct rw_pickled *item)
{
    item->sealed = true;
    if (container->sealed)
        return rw_input_fail(stack->input, "the pickle has a value that contains itself");
    if (item->depth == RW_PICKLE_MAX_DEPTH)
        return too_deep(stack);
    if (container->weight + item->weight > RW_PICKLE_MAX_VALUES)
        return rw_input_fail(stack->input, "the pickle expands to more than %d values",
                             RW_PICKLE_MAX_VALUES);
    struct rw_value *copy = rw_pickle_alloc(stack, sizeof(*copy));
    if (!copy)
        return false;
    *copy = item->value;
    copy->key = key;
    *(container->last ? &container->last->next : &container->value.first) = copy;
    container->last = copy;
    container->weight += item->weight;
    container->depth = rw_max(container->depth, item->depth + 1);
    return true;
}

static bool fill(struct rw_pickle_stack *stack, struct rw_pickled *container, size_t count)
{
    bool keyed = container->value.type == RW_VALUE_OBJECT;
    if (keyed && count % 2)
        return rw_input_fail(stack->input, "the pickle is damaged: a key has no value");
    stack->items.count -= count;
    for (size_t at = stack->items.count; at < stack->items.count + count; at++) {
        const char *key = keyed ? stack->items.items[at++]->value.text : "";
        if (!attach(stack, container, key, stack->items.items[at]))
            return false;
    }
    return true;
}

bool rw_pickle_extend(struct rw_pickle_stack *stack, enum rw_value_type type, size_t count)
{
    if (!holds(stack, count + 1))
        return false;
    struct rw_pickled *container = stack->items.items[stack->items.count - count - 1];
    if (container->value.type != type)
        return rw_input_fail(stack->input, "the pickle is damaged: it adds to what is no %s",
                             type == RW_VALUE_LIST ? "list" : "dictionary");
    return fill(stack, container, count);
}

bool rw_pickle_gather(struct rw_pickle_stack *stack, enum rw_value_type type, size_t count)
{
    struct rw_pickled *container = create(stack, type, "");
    return container && holds(stack, count) && fill(stack, container, count) &&
           push(stack, container);
}

static void drop_to_level(struct rw_pickle_stack *stack, size_t marks)
{
    if (stack->marks.count > marks) {
        stack->items.count = stack->marks.items[marks];
        stack->marks.count = marks;
    }
}

/* The last item of the member that was being written may be unfinished, and is left out. */
static void close_member(struct rw_pickle_stack *stack)
{
    size_t count;
    drop_to_level(stack, 2);
    rw_pickle_unmark(stack, &count);
    size_t first = stack->items.count - count;
    if (above_mark(stack) > count && count > 0) {
        struct rw_pickled *member = stack->items.items[first - 1];
        bool keyed = member->value.type == RW_VALUE_OBJECT;
        size_t whole = (count - 1) & ~(size_t)keyed;
        stack->items.count = first + whole;
        if (keyed || member->value.type == RW_VALUE_LIST)
            fill(stack, member, whole);
    }
    stack->items.count = first;
}

void rw_pickle_salvage(struct rw_pickle_stack *stack)
{
    if (stack->items.count == 0 || stack->items.items[0]->value.type != RW_VALUE_OBJECT)
        return;
    /* The only member of a dictionary is written without a mark. */
    drop_to_level(stack, stack->marks.count && stack->marks.items[0] == 1 ? 2 : 0);
    if (stack->marks.count == 2)
        close_member(stack);
    stack->marks.count = 0;
    if (stack->items.count % 2 == 0 && !rw_pickle_push(stack, RW_VALUE_NULL, ""))
        return;
    fill(stack, stack->items.items[0], stack->items.count - 1);
}

void rw_pickle_clear(struct rw_pickle_stack *stack)
{
    rw_arena_clear(&stack->arena);
    rw_map_clear(&stack->memo, NULL);
    free(stack->items.items);
    free(stack->marks.items);
}
