#include "spelling.h"

#include "base.h"

#include <stdbool.h>
#include <string.h>

#define MAX_WORD 48

/* Letters to add, drop, change or swap. */
static size_t edits_between(const char *a, const char *b)
{
    size_t rows = strlen(a), columns = strlen(b);
    int64_t cost[MAX_WORD + 1][MAX_WORD + 1];
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (!i || !j) {
                cost[i][j] = (int64_t)(i + j);
                continue;
            }
            cost[i][j] = rw_min(rw_min(cost[i - 1][j], cost[i][j - 1]) + 1,
                                cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = rw_min(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return (size_t)cost[rows][columns];
}

void rw_guess_offer(struct rw_guess *guess, const char *word)
{
    const char *typed = guess->typed;
    if (strlen(typed) > MAX_WORD || strlen(word) > MAX_WORD)
        return;
    size_t distance = edits_between(typed, word);
    bool slip = distance <= (strlen(word) + 2) / 3 && distance < strlen(typed);
    bool part = strlen(typed) > 2 && (strstr(word, typed) || strstr(typed, word));
    if ((slip || part) && (!guess->best || distance < guess->distance)) {
        guess->best = word;
        guess->distance = distance;
    }
}
