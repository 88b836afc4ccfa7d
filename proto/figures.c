#include "figures.h"

Rw__Figures *rw_figures_pack(const struct rw_figures *figures, struct rw_arena *arena)
{
    uint64_t values[RW_FIGURE_COUNT];
    Rw__Figures message = RW__FIGURES__INIT;
    message.known = figures->known;
    for (int which = 0; which < RW_FIGURE_COUNT; which++)
        if (rw_has_figure(figures, which))
            values[message.n_values++] = figures->of[which];
    message.values = rw_arena_copy(arena, values, message.n_values * sizeof(*values));
    return rw_arena_copy(arena, &message, sizeof(message));
}

struct rw_figures rw_figures_unpack(const Rw__Figures *message)
{
    struct rw_figures figures = {0};
    size_t next = 0;
    for (int which = 0; message && which < RW_FIGURE_COUNT && next < message->n_values; which++)
        if (message->known >> which & 1)
            rw_set_figure(&figures, which, message->values[next++]);
    return figures;
}
