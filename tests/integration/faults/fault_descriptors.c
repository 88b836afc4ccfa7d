/* A preload under which MPI's own start takes all but SPARE_DESCRIPTORS of rank 1's descriptors.
 * Capture starts next. */
#include "descriptors.h"

#include <mpi.h>
#include <stdlib.h>

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    int error = PMPI_Init_thread(argc, argv, required, provided), rank;
    const char *spare = getenv("SPARE_DESCRIPTORS");
    if (spare && PMPI_Comm_rank(MPI_COMM_WORLD, &rank) == MPI_SUCCESS && rank == 1)
        use_up_descriptors((int)strtol(spare, NULL, 10));
    return error;
}
