/* paced_calls SECONDS: each rank makes 10,000 MPI calls a second, and sleeps between them. One in a
 * thousand ends a step and involves all ranks. The rest are of 16 sizes on a group of one, as eight
 * ranks that waited for each other so often would need eight cores. */
#include "base.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    CALLS_A_MS = 10,
    MS_A_STEP = 100,
    SIZES = 16
};

int main(int argc, char **argv)
{
    long seconds = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (seconds <= 0) {
        fputs("usage: paced_calls SECONDS\n", stderr);
        return 2;
    }
    float values[SIZES] = {0};
    MPI_Init(&argc, &argv);
    MPI_Barrier(MPI_COMM_WORLD);
    int64_t start_ns = rw_monotonic_ns();
    for (long call = 1; call <= seconds * 1000 * CALLS_A_MS; call++) {
        MPI_Allreduce(MPI_IN_PLACE, values, 1 + (int)(call % SIZES), MPI_FLOAT, MPI_SUM,
                      call % ((long)CALLS_A_MS * MS_A_STEP) ? MPI_COMM_SELF : MPI_COMM_WORLD);
        int64_t due_ns = start_ns + call / CALLS_A_MS * RW_MS;
        if (call % CALLS_A_MS == 0)
            clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
                            &(struct timespec){due_ns / RW_SECOND, due_ns % RW_SECOND}, NULL);
    }
    MPI_Finalize();
    return 0;
}
