#ifndef FAULT_DESCRIPTORS_H
#define FAULT_DESCRIPTORS_H

#include <sys/resource.h>
#include <unistd.h>

/* Leaves this process room for only `spare` more descriptors. */
static inline void use_up_descriptors(int spare)
{
    enum {
        LIMIT = 256
    };
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT});
    int taken[LIMIT], count = 0;
    while (count < LIMIT && (taken[count] = dup(STDERR_FILENO)) >= 0)
        count++;
    while (spare-- > 0 && count > 0)
        close(taken[--count]);
}

#endif
