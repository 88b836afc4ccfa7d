#include "stats.h"

#include <math.h>
#include <stdlib.h>

double rw_select(double *values, size_t count, size_t index)
{
    ptrdiff_t low = 0, high = (ptrdiff_t)count - 1, wanted = (ptrdiff_t)index;
    while (low < high) {
        double pivot = values[low + (high - low) / 2];
        ptrdiff_t left = low, right = high;
        while (left <= right) {
            while (values[left] < pivot)
                left++;
            while (values[right] > pivot)
                right--;
            if (left <= right) {
                double swapped = values[left];
                values[left++] = values[right];
                values[right--] = swapped;
            }
        }
        if (right < wanted)
            low = left;
        if (wanted < left)
            high = right;
    }
    return values[index];
}

double rw_median(double *values, size_t count)
{
    double upper = rw_select(values, count, count / 2);
    return count % 2 ? upper : (upper + rw_select(values, count / 2, count / 2 - 1)) / 2;
}

double rw_spread(double *values, size_t count, double center)
{
    for (size_t i = 0; i < count; i++)
        values[i] = fabs(values[i] - center);
    return 1.4826 * rw_median(values, count);
}

struct rw_middle rw_find_middle(double *values, size_t count)
{
    struct rw_middle middle = {NAN, NAN, NAN, count};
    if (count >= 2) {
        middle.low = rw_select(values, count, (count - 2) / 2);
        middle.middle = rw_select(values, count, count / 2);
        middle.high = rw_select(values, count, (count + 1) / 2);
    }
    return middle;
}

double rw_median_of_others(struct rw_middle middle, double own)
{
    double lower = own <= middle.low ? middle.middle : middle.low;
    double upper = middle.count % 2 == 0  ? lower
                   : own <= middle.middle ? middle.high
                                          : middle.middle;
    return (lower + upper) / 2;
}

double rw_deviation(double sum, double squares, double count)
{
    double mean = sum / count;
    return sqrt(fmax(0, squares / count - mean * mean));
}

int rw_compare_ranks(const void *left, const void *right)
{
    int32_t a = *(const int32_t *)left, b = *(const int32_t *)right;
    return (a > b) - (a < b);
}

void rw_sort_ranks(int32_t *ranks, size_t count)
{
    if (count)
        qsort(ranks, count, sizeof(*ranks), rw_compare_ranks);
}
