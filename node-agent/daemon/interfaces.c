#include "interfaces.h"

void rw_interfaces_attach(struct rw_interfaces *interfaces, Rw__BatchBody *body,
                          struct rw_arena *arena)
{
    (void)interfaces;
    (void)body;
    (void)arena;
}
