/* An MPI job that hangs, disagrees or dies as NAME=VALUE arguments say:
 *
 *     hanging pattern=NAME fault=NAME ranks=MASK step=N [steps=N] [ms=N] [pause_ms=N]
 *
 * The ranks in the mask meet the fault in that step. It knows nothing of rankwatch. */
#include <mpi.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define LARGE (1 << 15) /* doubles that no MPI buffers */

static char **arguments;
static int rank, size, count = 16;
static double in[2 * LARGE], out[2 * LARGE];
static MPI_Comm pair;

static const char *text(const char *name, const char *fallback)
{
    size_t length = strlen(name);
    for (char **word = arguments + 1; *word; word++)
        if (strncmp(*word, name, length) == 0 && (*word)[length] == '=')
            return *word + length + 1;
    return fallback;
}

static long number(const char *name, const char *fallback)
{
    return strtol(text(name, fallback), NULL, 10);
}

static void sleep_ms(long ms)
{
    nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
}

static void allreduce(void)
{
    MPI_Allreduce(in, out, count, MPI_DOUBLE, MPI_SUM, WORLD);
}

static void waited(void)
{
    MPI_Request request;
    MPI_Iallreduce(in, out, count, MPI_DOUBLE, MPI_SUM, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void polled(void)
{
    MPI_Request request;
    MPI_Iallreduce(in, out, count, MPI_DOUBLE, MPI_SUM, WORLD, &request);
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done;)
        sleep_ms(1);
}

static void bcast(void)
{
    MPI_Bcast(in, count, MPI_DOUBLE, 0, WORLD);
    MPI_Barrier(WORLD);
}

static void halo(void)
{
    MPI_Request requests[4];
    int left = rank ? rank - 1 : MPI_PROC_NULL, right = rank + 1 < size ? rank + 1 : MPI_PROC_NULL;
    MPI_Irecv(out, count, MPI_DOUBLE, right, 0, WORLD, &requests[0]);
    MPI_Irecv(out + LARGE, count, MPI_DOUBLE, left, 1, WORLD, &requests[1]);
    MPI_Isend(in, count, MPI_DOUBLE, left, 0, WORLD, &requests[2]);
    MPI_Isend(in, count, MPI_DOUBLE, right, 1, WORLD, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void shift(void)
{
    MPI_Sendrecv(in, LARGE, MPI_DOUBLE, rank + 1 < size ? rank + 1 : MPI_PROC_NULL, 0, out, LARGE,
                 MPI_DOUBLE, rank ? rank - 1 : MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
}

static void pipeline(void)
{
    if (rank > 0) {
        MPI_Probe(rank - 1, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(out, count, MPI_DOUBLE, rank - 1, 0, WORLD, MPI_STATUS_IGNORE);
    }
    if (rank + 1 < size)
        MPI_Send(in, count, MPI_DOUBLE, rank + 1, 0, WORLD);
    allreduce();
}

static void pairs(void)
{
    MPI_Allreduce(in, out, count, MPI_DOUBLE, MPI_SUM, pair);
    allreduce();
}

/* Rank 0 takes a result from each of the others, as they come, and then answers all. */
static void anyone(void)
{
    for (int i = 1; rank == 0 && i < size; i++)
        MPI_Recv(out, count, MPI_DOUBLE, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 1; rank == 0 && i < size; i++)
        MPI_Send(in, count, MPI_DOUBLE, i, 1, WORLD);
    if (rank > 0) {
        MPI_Send(in, count, MPI_DOUBLE, 0, 0, WORLD);
        MPI_Recv(out, count, MPI_DOUBLE, 0, 1, WORLD, MPI_STATUS_IGNORE);
    }
}

static const struct {
    const char *name;
    void (*step)(void);
} patterns[] = {{"allreduce", allreduce}, {"waited", waited}, {"polled", polled},
                {"bcast", bcast},         {"halo", halo},     {"shift", shift},
                {"pipeline", pipeline},   {"pairs", pairs},   {"anyone", anyone}};

static bool is_fault(const char *name)
{
    return strcmp(text("fault", ""), name) == 0;
}

static void freeze(int signal)
{
    (void)signal;
    if (is_fault("stop_inside"))
        raise(SIGSTOP);
    else
        sleep(60);
}

/* The others come to the next call only after a signal has caught these ranks in it. */
static void catch_inside(bool chosen)
{
    if (!chosen) {
        sleep_ms(300);
        return;
    }
    signal(SIGALRM, freeze);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100000}, NULL);
}

static void send_in_a_ring(long mask)
{
    int next = (rank + 1) % size;
    while (!(mask >> next & 1))
        next = (next + 1) % size;
    MPI_Send(in, LARGE, MPI_DOUBLE, next, 7, WORLD);
}

static void meet_fault(long mask)
{
    if (is_fault("sleep"))
        sleep_ms(number("pause_ms", "60000"));
    else if (is_fault("spin"))
        for (time_t end = time(NULL) + 60; time(NULL) < end;)
            ;
    else if (is_fault("signal"))
        raise((int)number("signal", "9"));
    else if (is_fault("stop"))
        raise(SIGSTOP);
    else if (is_fault("cycle"))
        send_in_a_ring(mask);
    else if (is_fault("operation"))
        MPI_Barrier(WORLD);
    else if (is_fault("size"))
        count = (int)number("count", "32");
    else if (is_fault("abort"))
        MPI_Abort(WORLD, 7);
    else if (is_fault("exit"))
        exit((int)number("status", "3"));
}

int main(int argc, char **argv)
{
    arguments = argv;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    void (*run_step)(void) = allreduce;
    for (size_t i = 0; i < sizeof(patterns) / sizeof(patterns[0]); i++)
        if (strcmp(text("pattern", ""), patterns[i].name) == 0)
            run_step = patterns[i].step;
    if (run_step == pairs)
        MPI_Comm_split(WORLD, rank / 2, rank, &pair);

    long mask = number("ranks", "0"), steps = number("steps", "30"), ms = number("ms", "5");
    long onset = number("step", "12");
    bool chosen = mask >> rank & 1;
    for (long step = 0; step <= steps; step++) {
        if (ms)
            sleep_ms(ms);
        if (step == onset && chosen) {
            struct timespec now;
            clock_gettime(CLOCK_MONOTONIC, &now);
            printf("fault at %.3f\n", (double)now.tv_sec + 1e-9 * (double)now.tv_nsec);
            fflush(stdout);
            if (is_fault("leave"))
                break;
            meet_fault(mask);
        }
        if (step == onset && (is_fault("stop_inside") || is_fault("sleep_inside")))
            catch_inside(chosen);
        if (step < steps)
            run_step();
        count = 16;
    }
    MPI_Finalize();
    return 0;
}
