/* Robust statistics. Each function reorders the values, of which there is at least one. */
#ifndef RW_STATS_H
#define RW_STATS_H

#include <stddef.h>
#include <stdint.h>

/* The value that would stand at `index` if they were sorted. */
double rw_select(double *values, size_t count, size_t index);

double rw_median(double *values, size_t count);

/* Without any one value, the median of the rest is among the same three of all. */
struct rw_middle {
    double low; /* all NaN for fewer than two values */
    double middle;
    double high;
    size_t count;
};

struct rw_middle rw_find_middle(double *values, size_t count);
double rw_median_of_others(struct rw_middle middle, double own);

/* The standard deviation that the median distance from `center` implies. Overwrites the values. */
double rw_spread(double *values, size_t count, double center);

/* The plain standard deviation of `count` values, from their sum and that of their squares. */
double rw_deviation(double sum, double squares, double count);

/* Ascending; there may be none. */
void rw_sort_ranks(int32_t *ranks, size_t count);

/* For bsearch() in those. */
int rw_compare_ranks(const void *left, const void *right);

#endif
