/* Finds the word that was meant. */
#ifndef RW_SPELLING_H
#define RW_SPELLING_H

#include <stddef.h>

/* Set `typed`, leave the rest zero, and offer each word that would have been right. */
struct rw_guess {
    const char *typed;
    const char *best; /* NULL while none is near */
    size_t distance;
};

void rw_guess_offer(struct rw_guess *guess, const char *word);

#endif
