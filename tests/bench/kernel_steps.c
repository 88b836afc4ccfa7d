/* kernel_steps STEPS STEP_MS: trains on the stand-in for CUPTI, with 10,000 kernels a step.
 *
 * They have 300 names, of the length and likeness of PyTorch's: 120 in a layer's forward pass, 160
 * in its backward pass and 20 in the optimizer. Their usual times differ a thousandfold, each
 * launch varies by 3%, and 1 to 2 us pass between two. Each layer's backward pass ends in a
 * collective. */
#include "cupti_host.h"
#include "random.h"
#include "rankwatch/rankwatch.h"

#include <mpi.h>

enum {
    LAYERS = 35,
    FORWARD = 120,
    BACKWARD = 160,
    OPTIMIZER = 20,
    OPTIMIZER_ROUNDS = 10,
    NAMES = FORWARD + BACKWARD + OPTIMIZER,
    GAP_NS = 1000
};

_Static_assert((FORWARD + BACKWARD) * LAYERS + OPTIMIZER * OPTIMIZER_ROUNDS == 10000, "a step");

static struct standin_work kernels[NAMES];
static uint64_t seed = 1;

#define ANY(list) (list)[random_bits(&seed) % RW_COUNT_OF(list)]

static char *make_name(int number)
{
    static const char *const loops[] = {"vectorized_elementwise", "unrolled_elementwise", "reduce",
                                        "multi_tensor_apply", "index_elementwise"};
    static const char *const functors[] = {"Add",  "Mul",     "Gelu",    "Silu", "Copy",   "Fill",
                                           "Norm", "Softmax", "Dropout", "Sum",  "Rotary", "Lerp"};
    static const char *const types[] = {"float", "c10::BFloat16", "c10::Half", "long"};
    static const int tiles[] = {32, 64, 128, 256};
    char *name;
    const char *functor = ANY(functors), *type = ANY(types);
    CHECK((number % 4 == 0
               ? asprintf(&name,
                          "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize%dx%dx%d_warpgroupsize"
                          "2x1x1_execute_segment_k_off_kernel__%d_cublas",
                          ANY(tiles), ANY(tiles), ANY(tiles), number)
               : asprintf(&name,
                          "void at::native::%s_kernel<%d, at::native::%sFunctor%d<%s>, "
                          "at::detail::Array<char*, 3> >(int, at::native::%sFunctor%d<%s>, "
                          "at::detail::Array<char*, 3>)",
                          ANY(loops), ANY(tiles), functor, number, type, functor, number, type)) >
          0);
    return name;
}

static void make_kernels(int64_t step_ns)
{
    double weights[NAMES], sum = 0;
    for (int i = 0; i < NAMES; i++) {
        weights[i] = pow(1000, random_uniform(&seed));
        sum += weights[i] * (i < FORWARD + BACKWARD ? LAYERS : OPTIMIZER_ROUNDS);
    }
    double busy_ns = (double)step_ns - 10000 * 1.5 * GAP_NS;
    for (int i = 0; i < NAMES; i++) {
        kernels[i] = kernel(make_name(i), 1 + (int64_t)(busy_ns * weights[i] / sum));
        kernels[i].grid = 1 + (int32_t)(random_uniform(&seed) * 8192);
        kernels[i].block = 64 << random_bits(&seed) % 4;
        kernels[i].registers = 16 + random_bits(&seed) % 48;
    }
    kernels[FORWARD + BACKWARD - 1].name = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL";
}

/* The host keeps a little ahead of the GPU. */
static void run_phase(enum rankwatch_kind phase, int first, int count, int rounds)
{
    rankwatch_begin(phase, NULL);
    for (int i = 0; i < count * rounds; i++) {
        struct standin_work work = kernels[first + i % count];
        work.ns = 1 + (int64_t)((double)work.ns * (0.97 + 0.06 * random_uniform(&seed)));
        work.gap_ns = GAP_NS + (int64_t)(GAP_NS * random_uniform(&seed));
        if (i % count == 0)
            sleep_until(stream_ns - 50 * RW_MS);
        launch(work);
    }
    rankwatch_end();
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    make_kernels(strtol(argv[2], NULL, 10) * RW_MS);
    start_cuda();
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    seed += rank;
    stream_ns = rw_monotonic_ns();
    for (long step = strtol(argv[1], NULL, 10); step > 0; step--) {
        rankwatch_step_begin(8, 0, 0);
        run_phase(RANKWATCH_FORWARD, 0, FORWARD, LAYERS);
        run_phase(RANKWATCH_BACKWARD, FORWARD, BACKWARD, LAYERS);
        run_phase(RANKWATCH_OPTIMIZER, FORWARD + BACKWARD, OPTIMIZER, OPTIMIZER_ROUNDS);
        rankwatch_step_end();
    }
    synchronize();
    MPI_Finalize();
    return 0;
}
