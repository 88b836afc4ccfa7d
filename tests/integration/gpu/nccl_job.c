/* A job that uses only NCCL, as nccl_host.c plays it:
 *
 *     nccl_job FILE [version=5] [steps=100] [slow=RANK] [mute=RANK] [rank=N size=N] [twins=1]
 *              [stuck_gpu=RANK] [stuck_host=RANK]
 *
 * A thread plays the GPU. It works out when each kernel starts and ends, meets the other ranks'
 * through FILE, and sleeps until those times. No communicator numbers the ranks as the job does.
 * The `mute` rank's proxy reports no collective.
 * A stuck rank's GPU starts, or its host launches, no kernel from the middle of the job on.
 * With `twins`, the process also holds an idle second rank of the world's communicator. */
#include "base.h"
#include "nccl_host.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_RANKS 8
#define MAX_STEPS 400
#define KERNELS 3 /* in a step */
#define AHEAD (8 * KERNELS)
#define COMPUTE_NS (5 * RW_MS) /* before each kernel */
#define TRANSFER_NS (500 * RW_US)
#define STUCK_S 60

static int rank, size, steps, slow, stuck_gpu;
static struct host_kernel kernels[AHEAD];
static int64_t launches_ns[AHEAD];
static sem_t launched, room;
static _Atomic int64_t (*arrivals_ns)[MAX_RANKS];

static int setting(char **argv, const char *name, const char *variable, int fallback)
{
    const char *text = variable ? getenv(variable) : NULL;
    for (; *argv; argv++)
        if (strncmp(*argv, name, strlen(name)) == 0)
            text = *argv + strlen(name);
    return text ? (int)strtol(text, NULL, 10) : fallback;
}

/* Sleeps until that time, and returns what the GPU's timer read at it. */
static uint64_t reading_at(int64_t host_ns)
{
    struct timespec time = {host_ns / RW_SECOND, host_ns % RW_SECOND};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL) != 0)
        ;
    double drift = 50e-6 * (rank - 1.5);
    return (uint64_t)((1790000000 + 17 * rank) * RW_SECOND + host_ns +
                      (int64_t)(drift * (double)host_ns));
}

static bool takes_part(int other, int kernel)
{
    int distance = (other - rank + size) % size;
    return kernel == 0   ? distance % 2 == 0
           : kernel == 1 ? distance <= 1 || distance == size - 1
                         : true;
}

static void *play_gpu(void *unused)
{
    int64_t now_ns = 0;
    for (int i = 0; i < steps * KERNELS; i++) {
        sem_wait(&launched);
        if (rank == stuck_gpu && i == steps / 2 * KERNELS)
            sleep(STUCK_S);
        now_ns = rw_max(now_ns, launches_ns[i % AHEAD]) + COMPUTE_NS * (rank == slow ? 3 : 2) / 2;
        arrivals_ns[i][rank] = now_ns;
        host_kernel_starts(&kernels[i % AHEAD], reading_at(now_ns));
        for (int other = 0; other < size; other++) {
            while (takes_part(other, i % KERNELS) && !arrivals_ns[i][other])
                usleep(200);
            if (takes_part(other, i % KERNELS))
                now_ns = rw_max(now_ns, arrivals_ns[i][other]);
        }
        now_ns += TRANSFER_NS;
        host_kernel_ends(&kernels[i % AHEAD], reading_at(now_ns));
        sem_post(&room);
    }
    return unused;
}

int main(int argc, char **argv)
{
    int version = setting(argv, "version=", NULL, 5), copies = 1 + setting(argv, "twins=", NULL, 0);
    rank = setting(argv, "rank=", "OMPI_COMM_WORLD_RANK", 0);
    size = setting(argv, "size=", "OMPI_COMM_WORLD_SIZE", 1);
    steps = setting(argv, "steps=", NULL, 100);
    slow = setting(argv, "slow=", NULL, -1);
    stuck_gpu = setting(argv, "stuck_gpu=", NULL, -1);
    int stuck_host = setting(argv, "stuck_host=", NULL, -1);
    bool mute = setting(argv, "mute=", NULL, -1) == rank;
    size_t bytes = sizeof(*arrivals_ns) * MAX_STEPS * KERNELS;
    int fd = argc > 1 ? open(argv[1], O_RDWR | O_CREAT, 0600) : -1;
    if (fd < 0 || ftruncate(fd, (off_t)bytes) < 0 || size > MAX_RANKS || steps > MAX_STEPS)
        return 2;
    arrivals_ns = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    int place = size - 1 - rank;
    struct host_comm *half = host_create(version, 10 + rank % 2, "half", (size + 1) / 2, place / 2);
    struct host_comm *world = host_create(version, 1, "all", copies * size, copies * place);
    struct host_comm *twin =
        copies > 1 ? host_create(version, 1, "all", 2 * size, 2 * place + 1) : NULL;
    const struct host_kernel step[KERNELS] = {
        {.tasks = {{"AllGather", 1 << 16, "ncclInt8", .channels = 2}}},
        {.tasks = {{"Send", 1 << 10, "ncclFloat16", (place + 1) % size, .channels = 1},
                   {"Recv", 1 << 10, "ncclFloat16", (place + size - 1) % size, .channels = 1}}},
        {.tasks = {{"AllReduce", 1 << 18, "ncclFloat32", .channels = 4}}},
    };
    sem_init(&launched, 0, 0);
    sem_init(&room, 0, AHEAD);
    pthread_t gpu;
    pthread_create(&gpu, NULL, play_gpu, NULL);
    for (int i = 0; i < steps * KERNELS; i++) {
        sem_wait(&room);
        if (rank == stuck_host && i == steps / 2 * KERNELS)
            sleep(STUCK_S);
        struct host_kernel *kernel = &kernels[i % AHEAD];
        *kernel = step[i % KERNELS];
        if (mute && i % KERNELS != 1)
            kernel->tasks[0].silent_channels = kernel->tasks[0].channels;
        host_call(i % KERNELS ? world : half, kernel, false);
        launches_ns[i % AHEAD] = rw_monotonic_ns();
        host_launch(kernel, false);
        sem_post(&launched);
    }
    pthread_join(gpu, NULL);
    host_await_proxy(half);
    host_await_proxy(world);
    host_destroy(half);
    host_destroy(world);
    if (twin)
        host_destroy(twin);
    puts("done");
    return 0;
}
