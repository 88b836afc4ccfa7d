#include "work.h"

#include <stdarg.h>
#include <stdio.h>

void rw_work_figure(struct rw_work *work, enum rw_measure measure, double value)
{
    Rw__ProbeFigure figure = RW__PROBE_FIGURE__INIT;
    figure.measure = measure;
    figure.value = value;
    work->result.figures = work->figures;
    work->figures[work->result.n_figures++] = rw_arena_copy(&work->arena, &figure, sizeof(figure));
}

void rw_work_like(struct rw_work *work, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(work->like, sizeof(work->like), format, arguments);
    va_end(arguments);
    work->result.like = work->like;
}

bool rw_work_ends(struct rw_work *work, enum rw_outcome outcome, const char *format, ...)
{
    if (work->result.error && work->result.outcome >= outcome)
        return false;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(work->error, sizeof(work->error), format, arguments);
    va_end(arguments);
    work->result.error = work->error;
    work->result.outcome = outcome;
    return false;
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double rw_quantile(double *values, size_t count, double share)
{
    qsort(values, count, sizeof(*values), ascending);
    return values[(size_t)(share * (double)(count - 1))];
}
