/* An MPI job with tensor, pipeline and replica groups, whose work is sleep and whose shape and
 * faults are chosen by NAME=VALUE arguments. A rank is (replica * stages + stage) * shards + shard.
 * Rank 0 says when the fault begins, and prints the mean time of the steps from `timed_from` on. */
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MAX_BATCHES 16
#define ACTIVATION_COUNT 256
#define GRADIENT_COUNT 1024

static int argument_count;
static char **arguments;
static int rank, size, stages, shards, stage, step;
static MPI_Comm tensor_group, replica_group;
static double data[MAX_BATCHES + 1][2][GRADIENT_COUNT];

static double number(const char *name, double fallback)
{
    size_t length = strlen(name);
    for (int i = 1; i < argument_count; i++)
        if (strncmp(arguments[i], name, length) == 0 && arguments[i][length] == '=')
            return strtod(arguments[i] + length + 1, NULL);
    return fallback;
}

/* In [0, 1), and the same on all ranks. */
static double chance(int who)
{
    uint64_t bits = (uint64_t)number("seed", 0) * 1000003 + (uint64_t)step * 1009 + (uint64_t)who;
    for (int round = 0; round < 3; round++)
        bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15U;
    return (double)(bits >> 11) * 0x1p-53;
}

static bool fault_is_on(void)
{
    int since = step - (int)number("from", 0);
    return since >= 0 && step < number("until", 1e9) &&
           since % (int)number("period", 1) < number("on", 1);
}

/* A set of ranks is a bit for each. */
static bool is_in(const char *name)
{
    return fault_is_on() && (uint64_t)number(name, 0) >> rank & 1;
}

static void sleep_ms(double ms)
{
    long ns = (long)(ms * 1e6);
    if (ns > 0)
        nanosleep(&(struct timespec){ns / 1000000000, ns % 1000000000}, NULL);
}

static void work(double share)
{
    double ms = share * number("ms", 40);
    ms *= is_in("slow") ? number("factor", 1) : is_in("slow2") ? number("factor2", 1) : 1;
    ms *= 1 + number("uneven", 0) * (2 * chance(rank / shards / stages) - 1);
    ms *= 1 + number("varying", 0) * (2 * chance(0) - 1);
    double longer = number("longer", 1);
    sleep_ms(ms * (stage == (int)number("long_stage", -1) ? longer : 1) * stages /
             (stages - 1 + longer));
}

static void pass(bool backward, int batch, int batches, MPI_Request *sent)
{
    int onward = backward ? -1 : 1;
    if (stage - onward >= 0 && stage - onward < stages)
        MPI_Recv(data[MAX_BATCHES][0], ACTIVATION_COUNT, MPI_DOUBLE, rank - onward * shards,
                 backward, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    work((1.0 + backward) / 3 / batches);
    if (shards > 1)
        MPI_Allreduce(MPI_IN_PLACE, data[MAX_BATCHES][0], ACTIVATION_COUNT, MPI_DOUBLE, MPI_SUM,
                      tensor_group);
    *sent = MPI_REQUEST_NULL;
    if (stage + onward < 0 || stage + onward == stages)
        return;
    if (number("isend", 0) != 0)
        MPI_Isend(data[batch][backward], ACTIVATION_COUNT, MPI_DOUBLE, rank + onward * shards,
                  backward, MPI_COMM_WORLD, sent);
    else
        MPI_Send(data[batch][backward], ACTIVATION_COUNT / 16, MPI_DOUBLE, rank + onward * shards,
                 backward, MPI_COMM_WORLD);
}

static void run_step(void)
{
    int batches = (int)number("batches", 1), done[2] = {0, 0};
    int ahead = number("interleaved", 0) != 0 ? stages - stage : batches;
    MPI_Request requests[2 * MAX_BATCHES];
    if (is_in("pausing") ||
        (fault_is_on() && number("rotating", 0) != 0 && (int)(chance(0) * size) == rank))
        sleep_ms(number("pause_ms", 0));
    while (done[1] < batches) {
        bool backward = done[0] == batches || done[0] - done[1] >= ahead;
        pass(backward, done[backward], batches, &requests[done[0] + done[1]]);
        done[backward]++;
    }
    MPI_Waitall(2 * batches, requests, MPI_STATUSES_IGNORE);
    if (size > stages * shards)
        MPI_Allreduce(MPI_IN_PLACE, data[MAX_BATCHES][1], GRADIENT_COUNT, MPI_DOUBLE, MPI_SUM,
                      replica_group);
    if (number("norm", 1) != 0)
        MPI_Allreduce(MPI_IN_PLACE, data[MAX_BATCHES][1], 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    argument_count = argc;
    arguments = argv;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    stages = (int)number("stages", 1);
    shards = (int)number("shards", 1);
    if (stages < 1 || shards < 1 || size % (stages * shards) || number("batches", 1) > MAX_BATCHES)
        return MPI_Abort(MPI_COMM_WORLD, 2);
    stage = rank / shards % stages;
    MPI_Comm_split(MPI_COMM_WORLD, rank / shards, rank, &tensor_group);
    MPI_Comm_split(MPI_COMM_WORLD, rank % (stages * shards), rank, &replica_group);

    int steps = (int)number("steps", 50), timed_from = (int)number("timed_from", 0);
    double began_s = 0;
    for (step = 0; step < steps; step++) {
        began_s = step == timed_from ? MPI_Wtime() : began_s;
        if (rank == 0 && step == (int)number("from", 0)) {
            puts("the fault begins");
            fflush(stdout);
        }
        run_step();
    }
    if (rank == 0)
        printf("step_s %.6f\n", (MPI_Wtime() - began_s) / (steps - timed_from));
    MPI_Finalize();
    return 0;
}
