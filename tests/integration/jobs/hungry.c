/* An MPI job that wants CPU time, storage or memory, as its NAME=VALUE arguments say.
 *
 * In each of `steps` steps every rank does `work` for `ms`, and from step `from` the rank `slow`
 * also does `fault` for `extra_ms`. `cores` has a core for each rank, such as 0,1,1; the slow rank
 * joins the control group whose list of processes is `group`. Each rank has `threads` idle threads.
 */
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define BLOCK (64 * PAGE)
#define FILE_BYTES (32 * BLOCK)

static char **arguments;
static int file = -1;
static _Alignas(PAGE) char block[BLOCK];
static off_t offset;

static const char *text(const char *name, const char *fallback)
{
    size_t length = strlen(name);
    for (char **argument = arguments + 1; *argument; argument++)
        if (strncmp(*argument, name, length) == 0 && (*argument)[length] == '=')
            return *argument + length + 1;
    return fallback;
}

static double number(const char *name, const char *fallback)
{
    return strtod(text(name, fallback), NULL);
}

static void check(int sound, const char *what)
{
    if (!sound) {
        perror(what);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
}

static double ms_of(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static off_t next_block(void)
{
    return offset = (offset + BLOCK) % FILE_BYTES;
}

static void compute(void)
{
    volatile double sink = 1;
    for (int i = 0; i < 20000; i++)
        sink = sink * 0.5 + 1;
}

/* About 0.1 ms. */
static void multiply(void)
{
    enum {
        SIZE = 56
    };
    static volatile float left[SIZE][SIZE], right[SIZE][SIZE], product[SIZE][SIZE];
    for (int i = 0; i < SIZE; i++)
        for (int k = 0; k < SIZE; k++)
            for (int j = 0; j < SIZE; j++)
                product[i][j] += left[i][k] * right[k][j];
}

static void read_cached(void)
{
    check(pread(file, block, BLOCK, next_block()) == BLOCK, "read");
}

static void read_storage(void)
{
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    read_cached();
}

static void write_synced(void)
{
    check(pwrite(file, block, 4 * PAGE, next_block()) > 0 && fsync(file) == 0, "write");
}

static void touch_new_pages(void)
{
    char *pages = mmap(NULL, BLOCK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(pages != MAP_FAILED, "mmap");
    for (int at = 0; at < BLOCK; at += PAGE)
        pages[at] = 1;
    munmap(pages, BLOCK);
}

static void touch_evicted_pages(void)
{
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    char *pages = mmap(NULL, BLOCK, PROT_READ, MAP_SHARED, file, next_block());
    check(pages != MAP_FAILED, "mmap");
    madvise(pages, BLOCK, MADV_RANDOM);
    for (int at = 0; at < BLOCK; at += 8 * PAGE)
        block[0] = ((volatile char *)pages)[at];
    munmap(pages, BLOCK);
}

/* Each is repeated until its clock has moved on enough. With none, the rank sleeps. Only
 * `multiply` does a fixed amount, and so takes longer on a slower core. */
static const struct activity {
    const char *name;
    void (*once)(void);
    clockid_t clock;
    int needs_file;
} activities[] = {{"sleep", NULL, CLOCK_MONOTONIC, 0},
                  {"log", NULL, CLOCK_MONOTONIC, 1},
                  {"compute", compute, CLOCK_THREAD_CPUTIME_ID, 0},
                  {"multiply", multiply, CLOCK_MONOTONIC, 0},
                  {"copy", read_cached, CLOCK_THREAD_CPUTIME_ID, 1},
                  {"read", read_storage, CLOCK_MONOTONIC, 1},
                  {"sync", write_synced, CLOCK_MONOTONIC, 1},
                  {"minor", touch_new_pages, CLOCK_THREAD_CPUTIME_ID, 0},
                  {"major", touch_evicted_pages, CLOCK_MONOTONIC, 1}};

static void make_file(void)
{
    char name[] = "hungry-XXXXXX";
    check((file = mkstemp(name)) >= 0 && unlink(name) == 0, name);
    memset(block, 1, BLOCK);
    for (int at = 0; at < FILE_BYTES; at += BLOCK)
        check(write(file, block, BLOCK) == BLOCK, "write");
    fsync(file);
    posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM);
}

static const struct activity *prepare(const char *name)
{
    for (size_t i = 0; i < sizeof(activities) / sizeof(activities[0]); i++) {
        if (strcmp(name, activities[i].name) != 0)
            continue;
        if (activities[i].needs_file && file < 0)
            make_file();
        return &activities[i];
    }
    fprintf(stderr, "there is no activity %s\n", name);
    exit(2);
}

static void spend(const struct activity *activity, double ms)
{
    if (!activity->once) {
        if (activity->needs_file)
            check(pwrite(file, block, 4 * PAGE, offset += 4 * PAGE) > 0, "write");
        usleep((useconds_t)(1e3 * ms));
        return;
    }
    if (activity->once == multiply) {
        for (int i = 0; i < (int)(10 * ms); i++)
            multiply();
        return;
    }
    for (double end = ms_of(activity->clock) + ms; ms_of(activity->clock) < end;)
        activity->once();
}

/* The numbers count among the cores that the job was given. */
static void take_core(int rank)
{
    char *list = (char *)text("cores", "");
    cpu_set_t allowed, chosen;
    long wanted = 0;
    if (!*list)
        return;
    for (int i = 0; i <= rank; i++)
        wanted = strtol(list + (i > 0), &list, 10);
    check(sched_getaffinity(0, sizeof(allowed), &allowed) == 0, "affinity");
    CPU_ZERO(&chosen);
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &allowed) && wanted-- == 0)
            CPU_SET(core, &chosen);
    check(sched_setaffinity(0, sizeof(chosen), &chosen) == 0, "affinity");
}

static void join_group(const char *path)
{
    FILE *list = fopen(path, "w");
    check(list && fprintf(list, "%d\n", getpid()) > 0 && fclose(list) == 0, path);
}

static void *idle(void *unused)
{
    pause();
    return unused;
}

int main(int argc, char **argv)
{
    int rank;
    arguments = argv;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int slow = rank == (int)number("slow", "-1"), steps = (int)number("steps", "80");
    take_core(rank);
    if (slow && text("group", NULL))
        join_group(text("group", NULL));
    for (int i = (int)number("threads", "0"); i > 0; i--)
        check(pthread_create(&(pthread_t){0}, NULL, idle, NULL) == 0, "thread");
    const struct activity *work = prepare(text("work", "sleep"));
    const struct activity *fault = slow ? prepare(text("fault", "sleep")) : NULL;
    MPI_Barrier(MPI_COMM_WORLD);

    static double in[1024], out[1024];
    for (int step = 0; step < steps; step++) {
        spend(work, number("ms", "15"));
        if (fault && step >= number("from", "0") && number("extra_ms", "0") > 0)
            spend(fault, number("extra_ms", "0"));
        MPI_Allreduce(in, out, 1024, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
