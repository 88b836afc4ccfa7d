/* The hosts that need attention, as `sbatch --exclude` takes them. */
#ifndef RW_EXCLUDE_H
#define RW_EXCLUDE_H

#include "draft.h"

/* Whether neither a shell nor Slurm could take the name for anything but one host. */
bool rw_is_plain_host(const char *name);

/* The plain names among the hosts of `unhealthy_host` faults, with commas. A name loses its domain,
 * as in Slurm, unless another host of the report has the same first part. The caller frees it. */
char *rw_exclude_list(const Rw__Report *report);

#endif
