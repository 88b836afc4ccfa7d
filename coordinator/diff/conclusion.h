/* A diff's verdict, severity and summary, from its rows. */
#ifndef RW_CONCLUSION_H
#define RW_CONCLUSION_H

#include "noise.h"

#include <string.h>

/* Smaller differences between the machines are not worth a word. */
#define RW_NOTABLE 0.03

/* Users count on seeing a change of this size in a layer. */
#define RW_BLURRED 0.2

/* `field` may be NULL. */
static inline bool rw_is(const char *field, const char *word)
{
    return field && strcmp(field, word) == 0;
}

void rw_conclude_diff(struct rw_leeway leeway, struct rw_draft *draft, Rw__Diff *diff);

#endif
