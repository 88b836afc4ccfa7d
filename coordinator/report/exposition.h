/* Prometheus's text format: samples come in any order, and leave by family. */
#ifndef RW_EXPOSITION_H
#define RW_EXPOSITION_H

#include "alloc.h"
#include "map.h"

#include <stdio.h>

/* All zeros is an empty one. */
struct rw_exposition {
    const char *job_name; /* a label of the samples that are added next, or NULL */
    RW_VECTOR(struct rw_family *) families;
    struct rw_map family_index;
};

/* Names and values in turn. A pair whose value is NULL is left out. */
struct rw_labels {
    const char *words[8];
};
#define RW_LABELS(...) ((struct rw_labels){{__VA_ARGS__}})

/* Adds `value` to the sample with these labels, unless it is not finite. `name` gets the prefix
 * rankwatch_, and is a counter's if it ends in _total. It and `help` must outlive the exposition.
 */
void rw_expose(struct rw_exposition *exposition, const char *name, const char *help,
               struct rw_labels labels, double value);

/* A sample for each verdict that there is, which is 1 for this one. */
void rw_expose_verdict(struct rw_exposition *exposition, const char *name, const char *help,
                       const char *verdict);

/* Prints it, and empties it. */
void rw_exposition_print(struct rw_exposition *exposition, FILE *out);

#endif
