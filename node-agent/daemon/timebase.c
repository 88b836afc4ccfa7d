#include "timebase.h"

#include "bounds.h"
#include "ticks.h"

#include <string.h>

/* Anchors are kept this far apart: NTP changes the rate no faster, and the history then covers a
 * call of a quarter of an hour. Older ticks are extrapolated. */
#define ANCHOR_SPACING_NS RW_SECOND

struct rw_anchor rw_anchor_now(void)
{
    struct rw_anchor best = {0, 0};
    uint64_t best_width = UINT64_MAX;
    for (int attempt = 0; attempt < 3; attempt++) {
        uint64_t before = rw_ticks(true);
        int64_t ns = rw_monotonic_ns();
        uint64_t width = rw_ticks(true) - before;
        if (width <= best_width) {
            best_width = width;
            best = (struct rw_anchor){before + width / 2, ns};
        }
    }
    return best;
}

void rw_timebase_add(struct rw_timebase *timebase, struct rw_anchor anchor)
{
    struct rw_anchor *anchors = timebase->anchors;
    size_t count = timebase->count;
    if (count && anchor.ticks < anchors[count - 1].ticks &&
        anchor.ns > anchors[count - 1].ns + RW_MS)
        count = 0;
    if (count && (anchor.ticks <= anchors[count - 1].ticks || anchor.ns <= anchors[count - 1].ns))
        return;
    if (count >= 2 && anchors[count - 1].ns - anchors[count - 2].ns < ANCHOR_SPACING_NS)
        count--;
    if (count == RW_TIMEBASE_ANCHORS) {
        count /= 2;
        memmove(anchors, anchors + count, count * sizeof(*anchors));
    }
    anchors[count] = anchor;
    timebase->count = count + 1;
    timebase->line.span_ticks = 0;
}

int64_t rw_timebase_ns(struct rw_timebase *timebase, uint64_t ticks)
{
    if (timebase->count < 2)
        return 0;
    size_t i = timebase->count - 2;
    while (i > 0 && timebase->anchors[i].ticks > ticks)
        i--;
    struct rw_anchor from = timebase->anchors[i], to = timebase->anchors[i + 1];
    double ns_per_tick = (double)(to.ns - from.ns) / (double)(to.ticks - from.ticks);
    timebase->line =
        (struct rw_tick_line){from, to.ticks - from.ticks, (uint64_t)(ns_per_tick * 0x1p32)};
    if (rw_line_holds(timebase->line, ticks))
        return (int64_t)rw_line_ns(timebase->line, ticks);

    double elapsed_ns = (double)(int64_t)(ticks - from.ticks) * ns_per_tick;
    if (elapsed_ns < (double)-from.ns || elapsed_ns > (double)RW_MAX_TIME_NS)
        return 0;
    return from.ns + (int64_t)elapsed_ns;
}
