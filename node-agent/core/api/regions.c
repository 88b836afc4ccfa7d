/* Each thread's stack of open regions. */
#include "device.h"
#include "recorder.h"
#include "segment.h"

#include <malloc.h>

/* Asking malloc walks its free lists. A thread spends on that at most one part in this many of its
 * time, after a first allowance of about a millisecond. */
#define HEAP_ONE_IN 200
#define HEAP_ALLOWANCE_TICKS 3000000

/* A range that has ended, and keeps its place for the regions that are still open inside it. */
#define ENDED UINT64_MAX

struct frame {
    uint64_t begin;
    uint64_t call_ticks;
    uint64_t bytes;
    uint64_t flops;
    uint64_t heap_bytes; /* 0 if not measured */
    uint64_t range;      /* its id, or 0 for a region of any other kind */
    uint32_t range_key;
    uint32_t name;  /* if it has none, that of the region around it */
    uint32_t outer; /* the stack's `innermost` before it */
    bool recorded;
    bool backward;
};

struct rw_stack {
    _Alignas(64) const struct rw_ring_writer *owner;
    int32_t thread_id;
    uint32_t depth; /* also counts those past the limit */
    uint64_t heap_due;
    _Atomic uint64_t recorded;
    _Atomic uint32_t *innermost; /* in its ring, where the agent sees it */
    struct frame frames[RW_MAX_DEPTH];
};

static struct rw_stack stacks[RW_SEGMENT_RINGS];

/* On GPUs, autograd's own threads launch the kernels of the thread that is in its backward phase.
 */
static struct rw_stack *_Atomic in_backward;

struct rw_stack *rw_stack_of_thread(void)
{
    const struct rw_ring_writer *writer = rw_writer();
    if (!writer)
        return NULL;
    struct rw_stack *stack = &stacks[writer->number];
    int32_t thread_id = atomic_load_explicit(&writer->ring->thread_id, memory_order_relaxed);
    if (stack->thread_id != thread_id) {
        stack->owner = writer;
        stack->thread_id = thread_id;
        stack->depth = 0;
        stack->innermost = &writer->ring->region;
    }
    return stack;
}

uint32_t rw_stack_depth(const struct rw_stack *stack)
{
    return stack ? stack->depth : 0;
}

uint32_t rw_region_of_launch(void)
{
    /* A thread that has no ring is not given one for this. */
    const struct rw_stack *own = rw_thread_writer ? rw_stack_of_thread() : NULL,
                          *lent = in_backward;
    uint32_t region = own ? *own->innermost : 0;
    return region || !lent ? region : *lent->innermost;
}

uint64_t rw_regions_recorded(void)
{
    uint64_t total = 0;
    for (size_t i = 0; i < RW_COUNT_OF(stacks); i++)
        total += atomic_load_explicit(&stacks[i].recorded, memory_order_relaxed);
    return total;
}

uint64_t rw_heap_bytes(void)
{
#if defined(__GLIBC__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 233
    struct mallinfo2 heap = mallinfo2();
    /* Never 0 where malloc is in use. */
    return heap.uordblks + heap.hblkhd;
#else
    return 0;
#endif
}

static uint64_t charged_heap_bytes(struct rw_stack *stack, uint64_t now)
{
    uint64_t bytes = rw_heap_bytes(), credit = (uint64_t)HEAP_ONE_IN * HEAP_ALLOWANCE_TICKS;
    if (now > credit && stack->heap_due < now - credit)
        stack->heap_due = now - credit;
    stack->heap_due += HEAP_ONE_IN * (uint64_t)rw_max(0, (int64_t)(rw_now() - now));
    return bytes;
}

static uint32_t begin(struct rw_stack *stack, const struct rw_label *label, uint64_t bytes,
                      uint64_t flops, bool with_heap)
{
    if (!stack || !rw_capturing())
        return 0;
    uint32_t depth = stack->depth;
    stack->depth += depth < UINT32_MAX;
    if (depth >= RW_MAX_DEPTH)
        return depth;
    struct frame *frame = &stack->frames[depth];
    uint32_t parent = depth ? frame[-1].name : 0;
    const struct rw_name *name = label && !rw_stopped ? rw_name_find(parent, label) : NULL;
    *frame = (struct frame){.name = name ? name->index : parent, .recorded = name};
    if (!name)
        return depth;
    frame->outer = atomic_load_explicit(stack->innermost, memory_order_relaxed);
    atomic_store_explicit(stack->innermost, name->index, memory_order_relaxed);
    frame->backward = label->kind == RW_NAME_BACKWARD;
    if (frame->backward)
        in_backward = stack;
    frame->bytes = bytes;
    frame->flops = flops;
    frame->call_ticks = stack->owner->call_ticks;
    frame->begin = rw_now();
    if (with_heap && label->kind == RW_NAME_FUNCTION && frame->begin >= stack->heap_due) {
        frame->heap_bytes = charged_heap_bytes(stack, frame->begin);
        frame->begin = rw_now();
    }
    return depth;
}

uint32_t rw_region_begin(struct rw_stack *stack, const struct rw_label *label, uint64_t bytes,
                         uint64_t flops)
{
    return begin(stack, label, bytes, flops, true);
}

void rw_region_begin_untimed(struct rw_stack *stack, const struct rw_label *label)
{
    uint32_t depth = rw_region_begin(stack, NULL, 0, 0);
    if (rw_stack_depth(stack) <= depth || depth >= RW_MAX_DEPTH || rw_stopped)
        return;
    struct frame *frame = &stack->frames[depth];
    const struct rw_name *name = rw_name_find(frame->name, label);
    if (name)
        frame->name = name->index;
}

static void record(struct rw_stack *stack, const struct frame *frame)
{
    uint64_t end = rw_now();
    struct rw_region_note note = {.duration = (uint64_t)rw_max(0, (int64_t)(end - frame->begin)),
                                  .in_calls = stack->owner->call_ticks - frame->call_ticks,
                                  .bytes = frame->bytes,
                                  .flops = frame->flops,
                                  .name = frame->name};
    if (frame->heap_bytes)
        note.heap_change = 2 * (int64_t)(charged_heap_bytes(stack, end) - frame->heap_bytes) + 1;
    struct rw_ring_writer *writer = rw_writer();
    if (writer)
        rw_note(writer, RW_NOTE_REGION, end, &note, sizeof(note));
    uint64_t recorded = atomic_load_explicit(&stack->recorded, memory_order_relaxed);
    atomic_store_explicit(&stack->recorded, recorded + 1, memory_order_relaxed);
}

void rw_regions_end(struct rw_stack *stack, uint32_t depth, uint64_t bytes, uint64_t flops)
{
    while (stack && stack->depth > depth && rw_capturing()) {
        if (--stack->depth >= RW_MAX_DEPTH)
            continue;
        struct frame *frame = &stack->frames[stack->depth];
        if (stack->depth == depth) {
            frame->bytes += bytes;
            frame->flops += flops;
        }
        if (frame->recorded)
            atomic_store_explicit(stack->innermost, frame->outer, memory_order_relaxed);
        if (frame->backward)
            in_backward = NULL;
        if (frame->recorded && !rw_stopped)
            record(stack, frame);
    }
    while (stack && stack->depth - 1 < RW_MAX_DEPTH &&
           stack->frames[stack->depth - 1].range == ENDED)
        stack->depth--;
}

void rw_region_end_innermost(struct rw_stack *stack)
{
    uint32_t depth = rw_stack_depth(stack);
    while (depth - 1 < RW_MAX_DEPTH && stack->frames[depth - 1].range)
        depth--;
    if (depth)
        rw_regions_end(stack, depth - 1, 0, 0);
}

void rw_range_begin(struct rw_stack *stack, const struct rw_label *label, uint64_t id, uint32_t key)
{
    if (!stack || stack->depth >= RW_MAX_DEPTH / 2)
        return;
    for (const struct frame *frame = stack->frames; frame < stack->frames + stack->depth; frame++)
        if (frame->range && frame->range != ENDED && frame->range_key == key)
            return;
    uint32_t depth = begin(stack, label, 0, 0, false);
    if (stack->depth == depth + 1) {
        stack->frames[depth].range = id;
        stack->frames[depth].range_key = key;
    }
}

void rw_range_end(struct rw_stack *stack, uint64_t id)
{
    if (!stack || !rw_capturing())
        return;
    struct frame *top = stack->frames + rw_min(stack->depth, RW_MAX_DEPTH), *frame = stack->frames;
    while (frame < top && frame->range != id)
        frame++;
    if (frame == top)
        return;
    if (frame->recorded && !rw_stopped)
        record(stack, frame);
    for (struct frame *inner = frame + 1; inner < top && frame->recorded; inner++)
        inner->outer = inner->outer == frame->name ? frame->outer : inner->outer;
    if (frame->recorded && *stack->innermost == frame->name)
        atomic_store_explicit(stack->innermost, frame->outer, memory_order_relaxed);
    frame->recorded = false;
    frame->range = ENDED;
    rw_regions_end(stack, stack->depth, 0, 0);
}
