/* A data-parallel trainer on MPI, annotated with rankwatch's API. Three dense layers learn which
 * quadrant a point's first two coordinates are in. Each flag plants a fault.
 *
 *     mpicc -O2 -I PREFIX/include train_annotated.c -o train_annotated \
 *         -L PREFIX/lib -Wl,-rpath,PREFIX/lib -lrankwatch -lm
 *     rankwatch run -- mpirun -np 4 ./train_annotated --flip-bit --rank 2 --from 30
 */
#include <rankwatch/rankwatch.h>

#include <getopt.h>
#include <math.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    BATCH = 64,
    WIDTH = 16,
    CLASSES = 4,
    LAYERS = 3
};

static const float learning_rate = 0.1F;

static const char usage[] = "usage: train_annotated [--steps N] [FAULT [--rank R] [--from STEP]]\n"
                            "faults that last:  --slow-layer, --slow-loader, --wrong-labels\n"
                            "faults of a step:  --flip-bit, --skip-reduce, --nan-batch\n"
                            "on all ranks:      --dead-layer\n";

enum fault {
    NONE,
    SLOW_LAYER,
    SLOW_LOADER,
    WRONG_LABELS,
    DEAD_LAYER,
    FLIP_BIT,
    SKIP_REDUCE,
    NAN_BATCH
};

static int steps = 100, fault = NONE, fault_rank = 1, fault_step = 20;
static int rank, ranks, step;

static struct layer {
    const char *name;
    int outputs;
    float weights[WIDTH][WIDTH]; /* by output, then input */
    float gradient[WIDTH][WIDTH];
} layers[LAYERS] = {{.name = "input", .outputs = WIDTH},
                    {.name = "hidden", .outputs = WIDTH},
                    {.name = "head", .outputs = CLASSES}};

/* Layer i turns values[i] into values[i + 1]. `errors` are the loss's derivatives by them. */
static float values[LAYERS + 1][BATCH][WIDTH], errors[LAYERS + 1][BATCH][WIDTH];
static int labels[BATCH];

static bool planted(enum fault which)
{
    bool due = which >= FLIP_BIT ? step == fault_step : step >= fault_step;
    return fault == (int)which && (rank == fault_rank || which == DEAD_LAYER) && due;
}

/* Stands for a disk or a device, as the model is too small to take any time. */
static void wait_ms(long ms)
{
    nanosleep(&(struct timespec){.tv_nsec = ms * 1000000}, NULL);
}

/* From -1 to 1. */
static float noise(void)
{
    return (float)(2 * drand48() - 1);
}

static size_t size_of(const struct layer *layer)
{
    return (size_t)layer->outputs * WIDTH;
}

static void load_batch(void)
{
    rankwatch_begin(RANKWATCH_DATA_LOADING, NULL);
    wait_ms(planted(SLOW_LOADER) ? 11 : 1);
    for (int row = 0; row < BATCH; row++) {
        float *point = values[0][row];
        for (int i = 0; i < WIDTH; i++)
            point[i] = 2 * noise();
        labels[row] = (2 * (point[0] > 0) + (point[1] > 0)) ^ (planted(WRONG_LABELS) ? 3 : 0);
    }
    if (planted(NAN_BATCH))
        values[0][7][3] = NAN;
    rankwatch_tensor("batch", RANKWATCH_TENSOR, RANKWATCH_ALONE, values[0], BATCH * WIDTH,
                     RANKWATCH_F32);
    rankwatch_end();
}

static void begin_layer(const struct layer *layer)
{
    rankwatch_begin_layer(RANKWATCH_FEED_FORWARD, layer->name, size_of(layer),
                          size_of(layer) * sizeof(float));
}

static void forward(int at)
{
    const struct layer *layer = &layers[at];
    begin_layer(layer);
    wait_ms(at == 1 && planted(SLOW_LAYER) ? 12 : 2);

    const int64_t shape[] = {BATCH, WIDTH, layer->outputs};
    size_t floats = size_of(layer) + BATCH * (WIDTH + layer->outputs);
    rankwatch_begin_operation("matmul", shape, 3, floats * sizeof(float),
                              2 * BATCH * size_of(layer));
    for (int row = 0; row < BATCH; row++) {
        for (int out = 0; out < layer->outputs; out++) {
            float sum = 0;
            for (int in = 0; in < WIDTH; in++)
                sum += layer->weights[out][in] * values[at][row][in];
            values[at + 1][row][out] = at + 1 < LAYERS ? tanhf(sum) : sum;
        }
    }
    rankwatch_end();
    rankwatch_end();
}

static float cross_entropy(void)
{
    rankwatch_begin(RANKWATCH_FUNCTION, __func__);
    float loss = 0;
    for (int row = 0; row < BATCH; row++) {
        const float *scores = values[LAYERS][row];
        float sum = 0;
        for (int i = 0; i < CLASSES; i++)
            sum += expf(scores[i]);
        for (int i = 0; i < CLASSES; i++)
            errors[LAYERS][row][i] = (expf(scores[i]) / sum - (float)(i == labels[row])) / BATCH;
        loss += (logf(sum) - scores[labels[row]]) / BATCH;
    }
    rankwatch_end();
    return loss;
}

static void backward(int at)
{
    struct layer *layer = &layers[at];
    begin_layer(layer);
    memset(layer->gradient, 0, sizeof(layer->gradient));
    if (at == 0 && planted(DEAD_LAYER))
        memset(errors[1], 0, sizeof(errors[1]));
    for (int row = 0; row < BATCH; row++) {
        for (int in = 0; in < WIDTH; in++) {
            float value = values[at][row][in], sum = 0;
            for (int out = 0; out < layer->outputs; out++) {
                layer->gradient[out][in] += errors[at + 1][row][out] * value;
                sum += errors[at + 1][row][out] * layer->weights[out][in];
            }
            errors[at][row][in] = sum * (1 - value * value);
        }
    }
    rankwatch_end();
}

static void track(const struct layer *layer, enum rankwatch_role role, const void *data)
{
    rankwatch_tensor(layer->name, role, RANKWATCH_WORLD, data, size_of(layer), RANKWATCH_F32);
}

/* MPI's calls are captured as they are, and need no annotation. */
static void reduce(struct layer *layer)
{
    float sum[WIDTH][WIDTH];
    track(layer, RANKWATCH_LOCAL_GRADIENT, layer->gradient);
    MPI_Allreduce(layer->gradient, sum, (int)size_of(layer), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    /* The rank drops the result: had it left out the call, the others would hang. */
    if (!planted(SKIP_REDUCE))
        memcpy(layer->gradient, sum, size_of(layer) * sizeof(float));
    track(layer, RANKWATCH_GRADIENT, layer->gradient);
}

static void update(struct layer *layer)
{
    for (int out = 0; out < layer->outputs; out++)
        for (int in = 0; in < WIDTH; in++)
            layer->weights[out][in] -= learning_rate * layer->gradient[out][in] / (float)ranks;
    if (layer == &layers[1] && planted(FLIP_BIT))
        *(unsigned char *)&layer->weights[3][5] ^= 1;
    track(layer, RANKWATCH_PARAMETER, layer->weights);
}

static float train_step(void)
{
    rankwatch_step_begin(BATCH, 1, 0);
    load_batch();

    rankwatch_begin(RANKWATCH_FORWARD, NULL);
    for (int at = 0; at < LAYERS; at++)
        forward(at);
    float loss = cross_entropy();
    rankwatch_scalar("loss", loss);
    rankwatch_end();

    rankwatch_begin(RANKWATCH_BACKWARD, NULL);
    for (int at = LAYERS - 1; at >= 0; at--) {
        backward(at);
        reduce(&layers[at]);
    }
    rankwatch_end();

    rankwatch_begin(RANKWATCH_OPTIMIZER, NULL);
    for (int at = 0; at < LAYERS; at++)
        update(&layers[at]);
    rankwatch_end();

    rankwatch_step_end();
    return loss;
}

static bool parse_flags(int argc, char **argv)
{
    static const struct option flags[] = {{"steps", required_argument, NULL, 's'},
                                          {"rank", required_argument, NULL, 'r'},
                                          {"from", required_argument, NULL, 'f'},
                                          {"slow-layer", no_argument, &fault, SLOW_LAYER},
                                          {"slow-loader", no_argument, &fault, SLOW_LOADER},
                                          {"wrong-labels", no_argument, &fault, WRONG_LABELS},
                                          {"dead-layer", no_argument, &fault, DEAD_LAYER},
                                          {"flip-bit", no_argument, &fault, FLIP_BIT},
                                          {"skip-reduce", no_argument, &fault, SKIP_REDUCE},
                                          {"nan-batch", no_argument, &fault, NAN_BATCH},
                                          {0}};
    for (int flag; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) {
        if (flag == '?')
            return false;
        if (flag == 0)
            continue;
        char *end;
        long number = strtol(optarg, &end, 10);
        if (end == optarg || *end || number < 0 || number > INT32_MAX)
            return false;
        *(flag == 's' ? &steps : flag == 'r' ? &fault_rank : &fault_step) = (int)number;
    }
    return optind == argc;
}

int main(int argc, char **argv)
{
    if (!parse_flags(argc, argv)) {
        fputs(usage, stderr);
        return 2;
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    /* The same weights on every rank, and then data of its own. */
    srand48(0);
    for (int at = 0; at < LAYERS; at++)
        for (int out = 0; out < layers[at].outputs; out++)
            for (int in = 0; in < WIDTH; in++)
                layers[at].weights[out][in] = noise() / sqrtf(WIDTH);
    srand48(1 + rank);

    for (step = 0; step < steps; step++) {
        float loss = train_step();
        if (rank == 0 && (step % 20 == 0 || step == steps - 1))
            printf("step %d loss %.7f\n", step, loss);
    }
    MPI_Finalize();
    return 0;
}
