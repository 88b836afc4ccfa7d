/* An MPI job that counts its own events, and misbehaves on a test's orders: fault_job BOARD.
 *
 * BOARD is a file that the ranks and trial.py map, so the counts outlive a killed rank. A step is a
 * sleep, an order if there is one, and a sum over all ranks. */
#include "descriptors.h"
#include "segment.h"

#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define MAX_RANKS 8
#define MAX_STEPS 30000 /* in case the test has gone */
#define STEP_NS (10 * RW_MS)
#define FLOOD_CALLS 20000
#define PASSING_THREADS 50
#define CROWD (RW_SEGMENT_RINGS + 16)
#define SMALL_STACK (256 << 10)

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition))

struct row {
    int64_t pid;
    _Atomic int64_t steps;
    _Atomic int64_t begun; /* events, of the calls that it has entered */
    _Atomic int64_t finished;
    _Atomic int64_t repeats; /* in how many more steps it follows the order */
    char order[24];
};

static struct board {
    _Atomic int64_t stop;
    struct row rows[MAX_RANKS];
} * board;

static struct row *own;
static const char *program;
static bool exec_at_end;
static uint64_t random_state = 1;

#define COUNTED(events, call)                                                                      \
    ((void)atomic_fetch_add(&own->begun, events), (call),                                          \
     (void)atomic_fetch_add(&own->finished, events))

static void fail(const char *what)
{
    fprintf(stderr, "fault_job: failed: %s\n", what);
    _exit(3);
}

static uint64_t draw(void)
{
    return random_state = rw_mix(random_state, 0);
}

/* Sizes that never repeat make the largest records and batches. Nothing is copied. */
static void lone_call(void)
{
    static char buffer[1 << 20];
    COUNTED(1, MPI_Bcast(buffer, 1 + (int)(draw() % sizeof(buffer)), MPI_CHAR, 0, MPI_COMM_SELF));
}

static void flood(void)
{
    for (int i = 0; i < FLOOD_CALLS; i++)
        lone_call();
}

static struct rw_segment *find_segment(size_t *bytes)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[512];
    void *from = NULL, *to = NULL;
    while (maps && !from && fgets(line, sizeof(line), maps))
        if (strstr(line, "memfd:rankwatch"))
            CHECK(sscanf(line, "%p-%p", &from, &to) == 2);
    CHECK(from && fclose(maps) == 0);
    *bytes = (char *)to - (char *)from;
    return from;
}

/* The order names a part and a filling, as in "junk records" or "zero all". */
static void overwrite(void)
{
    size_t from = 0, to;
    volatile uint64_t *words = (void *)find_segment(&to);
    if (strstr(own->order, "records"))
        from = offsetof(struct rw_segment, records);
    else if (strstr(own->order, "header"))
        to = offsetof(struct rw_segment, definitions);
    bool junk = strstr(own->order, "junk");
    lone_call(); /* so that there is something unread to hit */
    for (size_t i = from / sizeof(*words); i < to / sizeof(*words); i++)
        words[i] = junk ? draw() : 0;
}

static void die(int number)
{
    (void)number;
    kill(getpid(), SIGKILL);
}

/* Dies at the store that takes a record across the next boundary of a page. */
static void die_in_a_record(void)
{
    size_t bytes, page = sysconf(_SC_PAGESIZE);
    struct rw_segment *segment = find_segment(&bytes);
    while (segment->rings[0].head % RW_NEW_SHAPE_RECORDS == 0)
        COUNTED(1, MPI_Barrier(MPI_COMM_SELF));
    char *next = (char *)&segment->records[segment->rings[0].head];
    signal(SIGSEGV, die);
    CHECK(mprotect(next + page - (uintptr_t)next % page, page, PROT_READ) == 0);
    flood();
    fail("a record reached the page");
}

static void await_child(pid_t child, int expected)
{
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == expected);
}

/* Children that call MPI, run the exit handlers, die, and become other programs. */
static void have_children(void)
{
    for (int way = 0; way < 3; way++) {
        pid_t child = fork();
        if (child == 0) {
            MPI_Barrier(MPI_COMM_SELF);
            if (way == 1)
                raise(SIGKILL);
            if (way == 2)
                execl(program, program, (char *)NULL);
            exit(9);
        }
        await_child(child, way == 0 ? W_EXITCODE(9, 0) : way == 1 ? SIGKILL : 0);
    }
    pid_t child;
    CHECK(posix_spawnp(&child, "true", NULL, NULL, (char *[]){"true", NULL}, environ) == 0);
    await_child(child, 0);
    /* Nothing of rankwatch's is among them. */
    CHECK(waitpid(-1, NULL, WNOHANG) < 0);
}

static void ask_for_exec(void)
{
    exec_at_end = true;
}

static pthread_barrier_t together;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static void *visit(void *stays)
{
    int out = 1, in = 0;
    pthread_mutex_lock(&turn);
    COUNTED(1, MPI_Barrier(MPI_COMM_SELF));
    COUNTED(2, MPI_Sendrecv(&out, 1, MPI_INT, 0, 0, &in, 1, MPI_INT, 0, 0, MPI_COMM_SELF,
                            MPI_STATUS_IGNORE));
    pthread_mutex_unlock(&turn);
    CHECK(in == out);
    if (stays)
        pthread_barrier_wait(&together);
    return NULL;
}

static void run_threads(int count, bool stay)
{
    pthread_t threads[CROWD];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, SMALL_STACK);
    pthread_barrier_init(&together, NULL, count);
    for (int i = 0; i < count; i++)
        CHECK(pthread_create(&threads[i], &small, visit, stay ? &together : NULL) == 0);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&together);
    pthread_attr_destroy(&small);
}

static void passing_threads(void)
{
    run_threads(PASSING_THREADS, false);
}

/* More at a time than there are rings. */
static void crowd_of_threads(void)
{
    run_threads(CROWD, true);
}

static void no_descriptors(void)
{
    use_up_descriptors(0);
}

static void dawdle(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 2 * STEP_NS}, NULL);
}

static void obey(void)
{
    static const struct {
        const char *name;
        void (*act)(void);
    } orders[] = {{"flood", flood},
                  {"junk", overwrite},
                  {"zero", overwrite},
                  {"die", die_in_a_record},
                  {"children", have_children},
                  {"exec", ask_for_exec},
                  {"threads", passing_threads},
                  {"crowd", crowd_of_threads},
                  {"descriptors", no_descriptors},
                  {"dawdle", dawdle}};
    for (size_t i = 0; i < RW_COUNT_OF(orders); i++) {
        if (strncmp(own->order, orders[i].name, strlen(orders[i].name)) == 0) {
            orders[i].act();
            own->repeats--;
            return;
        }
    }
    fail("the order is known");
}

int main(int argc, char **argv)
{
    if (argc < 2) /* it is what a rank or its child has become */
        return 0;
    program = argv[0];
    int fd = open(argv[1], O_RDWR | O_CLOEXEC), level, rank;
    board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(board != MAP_FAILED && close(fd) == 0);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CHECK(rank < MAX_RANKS);
    own = &board->rows[rank];
    own->begun = own->finished = 1;
    own->pid = getpid();

    int64_t result = 0, sums[2] = {0, 0};
    while (!sums[1] && own->steps < MAX_STEPS) {
        nanosleep(&(struct timespec){.tv_nsec = STEP_NS}, NULL);
        if (own->repeats > 0)
            obey();
        int64_t parts[2] = {rank + own->steps, board->stop};
        COUNTED(1, MPI_Allreduce(parts, sums, 2, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD));
        result += sums[0];
        own->steps++;
    }
    if (rank == 0)
        CHECK(printf("result %lld\n", (long long)result) > 0 && fflush(stdout) == 0);
    COUNTED(1, MPI_Finalize());
    if (exec_at_end)
        CHECK(execl(program, program, (char *)NULL) == 0);
    return 0;
}
