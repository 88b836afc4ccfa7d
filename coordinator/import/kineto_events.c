#include "bounds.h"
#include "kineto.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define MICROSECOND_DIGITS 3
#define CUDA_DEVICE_TYPE 1 /* ROCm's too */
#define WARPS_OF_AN_SM 64

enum category {
    OTHER,
    OPERATOR,
    ANNOTATION,
    PYTHON,
    LAUNCH,
    KERNEL,
    COPY,
    FILL,
};

struct event {
    const struct rw_value *value;
    const struct rw_value *args;
    const char *name;
    enum category category;
    struct rw_interval time;
    uint64_t thread;
};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static enum category category_of(const char *name)
{
    /* The short names are those of PyTorch 1. */
    static const struct {
        const char *name;
        enum category category;
    } rows[] = {
        {"cpu_op", OPERATOR},    {"cuda_runtime", LAUNCH},
        {"kernel", KERNEL},      {"python_function", PYTHON},
        {"cuda_driver", LAUNCH}, {"user_annotation", ANNOTATION},
        {"gpu_memcpy", COPY},    {"gpu_memset", FILL},
        {"hip_runtime", LAUNCH}, {"operator", OPERATOR},
        {"runtime", LAUNCH},     {"memcpy", COPY},
        {"memset", FILL},        {"", OPERATOR},
    };
    for (size_t i = 0; i < RW_COUNT_OF(rows); i++)
        if (strcasecmp(name, rows[i].name) == 0)
            return rows[i].category;
    return OTHER;
}

static uint32_t small_number(const struct rw_value *args, const char *key)
{
    return (uint32_t)rw_value_count(rw_value_get(args, key), UINT32_MAX, 0);
}

static void read_triple(const struct rw_value *list, uint32_t *triple)
{
    const struct rw_value *item = rw_value_first(list);
    for (int i = 0; item && i < 3; i++, item = item->next)
        triple[i] = (uint32_t)rw_value_count(item, UINT32_MAX, 0);
}

static float occupancy_of(const struct rw_value *args)
{
    double percent = 0, warps = 0;
    if (!rw_value_real(rw_value_get(args, "est. achieved occupancy %"), &percent) ||
        !(percent >= 0 && percent <= 100))
        return 0;
    /* The estimate is rounded, and is also 0 where it could not be made. */
    rw_value_real(rw_value_get(args, "warps per SM"), &warps);
    if (percent == 0 && warps > 0 && 100 * warps / WARPS_OF_AN_SM < 1)
        return (float)(warps / WARPS_OF_AN_SM);
    return (float)(percent / 100);
}

/* One more than the file's, so that 0 is none. */
static uint64_t correlation_of(const struct rw_value *args)
{
    return rw_value_count(rw_value_get(args, "correlation"), INT64_MAX - 1, -1) + 1;
}

static void take_activity(struct rw_kineto_file *file, const struct event *event)
{
    const struct rw_value *args = event->args, *device = rw_value_get(args, "device");
    const struct rw_value *stream = rw_value_get(args, "stream");
    device = device ? device : rw_value_get(event->value, "pid");
    stream = stream ? stream : rw_value_get(event->value, "tid");
    struct rw_launched launched = {
        .activity = {.begin_ns = event->time.begin_ns,
                     .end_ns = event->time.end_ns,
                     .bytes = rw_value_count(rw_value_get(args, "bytes"), 1LL << 50, 0),
                     .device = (uint32_t)rw_value_count(device, RW_KINETO_DEVICES - 1, 0),
                     .stream = (uint32_t)rw_value_count(stream, UINT32_MAX, 0)},
        .text = rw_timeline_text(file->timeline, event->name),
        .correlation = correlation_of(args),
        .kind = event->category == COPY ? RW_NAME_COPY : RW_NAME_FILL};
    if (event->category == KERNEL) {
        struct rw_activity *activity = &launched.activity;
        read_triple(rw_value_get(args, "grid"), activity->grid);
        read_triple(rw_value_get(args, "block"), activity->block);
        activity->shared_bytes = small_number(args, "shared memory");
        activity->registers = small_number(args, "registers per thread");
        activity->occupancy = occupancy_of(args);
        bool collective = rw_is_collective_kernel(event->name);
        launched.kind = collective ? RW_NAME_COLLECTIVE_KERNEL : RW_NAME_KERNEL;
        launched.operation = collective ? rw_kineto_operation(file, NULL, args) : 0;
        file->kernels++;
    }
    rw_weave_activity(file->weave, &launched);
}

static void add_span(struct rw_kineto_file *file, const struct event *event, struct rw_span span)
{
    span.begin_ns = event->time.begin_ns;
    span.end_ns = span.type == RW_SPAN_LAUNCH ? span.begin_ns : event->time.end_ns;
    span.thread = event->thread;
    rw_weave_span(file->weave, &span);
}

/* Most calls of the runtime only ask or wait. */
static bool may_launch(const char *name)
{
    static const char *const idle[] = {"Get",         "Event",  "Synchronize", "Query",
                                       "IsCapturing", "PeekAt", "SetDevice",   "Occupancy"};
    if (strcmp(name, "cudaLaunchKernel") == 0) /* most are */
        return true;
    for (size_t i = 0; i < RW_COUNT_OF(idle); i++)
        if (strstr(name, idle[i]))
            return false;
    return true;
}

/* Whether the name is this word, but for its case and marks such as "## forward ##". */
static bool is_word(const char *name, const char *word)
{
    name += strspn(name, "#[ ");
    size_t length = strlen(word);
    return strncasecmp(name, word, length) == 0 && !name[length + strspn(name + length, "#] ")];
}

static enum rw_name_kind kind_of_annotation(const char *name)
{
    if (starts_with(name, "enumerate(DataLoader)") || is_word(name, "data_loading"))
        return RW_NAME_DATA_LOADING;
    if (starts_with(name, "Optimizer.step#") || is_word(name, "optimizer"))
        return RW_NAME_OPTIMIZER;
    if (strstr(name, "DataParallel.forward") || is_word(name, "forward"))
        return RW_NAME_FORWARD;
    if (is_word(name, "Python GC"))
        return RW_NAME_GC;
    return is_word(name, "backward") ? RW_NAME_BACKWARD : RW_NAME_FUNCTION;
}

/* The name is a class and the number of its instance, such as Linear_3. */
static void take_module(struct rw_kineto_file *file, const struct event *event, const char *name)
{
    const char *number = strrchr(name, '_');
    char type[RW_MAX_TEXT_BYTES];
    snprintf(type, sizeof(type), "%.*s", number ? (int)(number - name) : (int)sizeof(type), name);
    enum rw_name_kind kind = strcasestr(type, "attention") ? RW_NAME_ATTENTION
                             : strcasestr(type, "mlp") || strcasestr(type, "feedforward")
                                 ? RW_NAME_FEED_FORWARD
                                 : RW_NAME_LAYER;
    add_span(file, event,
             (struct rw_span){.type = RW_SPAN_REGION,
                              .kind = kind,
                              .text = rw_timeline_text(file->timeline, name),
                              .type_text = rw_timeline_text(file->timeline, type)});
}

static void take_step(struct rw_kineto_file *file, const struct event *event, const char *number)
{
    RW_PUSH(file->steps,
            (struct rw_trace_step){.begin_ns = event->time.begin_ns,
                                   .end_ns = event->time.end_ns,
                                   .number = rw_min(strtoll(number, NULL, 10), 1LL << 40)});
    rw_map_put(&file->callers, event->thread, file);
    add_span(file, event, (struct rw_span){.type = RW_SPAN_STEP});
}

static void take_operation(struct rw_kineto_file *file, const struct event *event, const char *name)
{
    uint32_t operation = rw_kineto_operation(file, name, event->args);
    if (operation)
        add_span(file, event, (struct rw_span){.type = RW_SPAN_OPERATION, .link = operation});
    file->enqueued += name != NULL;
}

/* Old releases do not tell annotations from operators, so both are known by their names. */
static void take_host_event(struct rw_kineto_file *file, const struct event *event)
{
    const char *name = event->name;
    if (starts_with(name, "aten::")) {
        rw_kineto_work(file, event->thread, event->time);
    } else if (starts_with(name, "autograd::engine::evaluate_function")) {
        add_span(file, event,
                 (struct rw_span){.type = RW_SPAN_AUTOGRAD,
                                  .kind = RW_NAME_BACKWARD,
                                  .text = "backward",
                                  .type_text = ""});
    } else if (starts_with(name, "ProfilerStep#") && isdigit((unsigned char)strchr(name, '#')[1])) {
        take_step(file, event, strchr(name, '#') + 1);
    } else if (starts_with(name, "c10d::")) {
        rw_map_put(&file->callers, event->thread, file);
    } else if (strcmp(name, "record_param_comms") == 0) {
        take_operation(file, event, NULL);
    } else if (starts_with(name, "nccl:")) {
        take_operation(file, event, name + strlen("nccl:"));
    } else if (starts_with(name, "gloo:")) {
        rw_kineto_gloo_call(file, name + strlen("gloo:"), event->args, event->time);
    } else if (event->category == ANNOTATION || kind_of_annotation(name) != RW_NAME_FUNCTION) {
        add_span(file, event,
                 (struct rw_span){.type = RW_SPAN_REGION,
                                  .kind = kind_of_annotation(name),
                                  .text = rw_timeline_text(file->timeline, name),
                                  .type_text = ""});
    }
}

static void take_memory(struct rw_kineto_file *file, const struct rw_value *args)
{
    int64_t device = rw_value_count(rw_value_get(args, "Device Id"), RW_KINETO_DEVICES - 1, -1);
    if (device < 0 || small_number(args, "Device Type") != CUDA_DEVICE_TYPE)
        return;
    uint64_t *used = &file->peaks[device].used_bytes;
    uint64_t *reserved = &file->peaks[device].reserved_bytes;
    *used =
        rw_max((int64_t)*used, rw_value_count(rw_value_get(args, "Total Allocated"), INT64_MAX, 0));
    *reserved = rw_max((int64_t)*reserved,
                       rw_value_count(rw_value_get(args, "Total Reserved"), INT64_MAX, 0));
}

static bool read_time(const struct rw_value *event, struct rw_interval *time)
{
    int64_t ns = 0;
    bool sound = rw_value_scaled(rw_value_get(event, "ts"), MICROSECOND_DIGITS, &time->begin_ns) &&
                 rw_value_scaled(rw_value_get(event, "dur"), MICROSECOND_DIGITS, &ns) && ns >= 0 &&
                 ns < RW_LONGEST_NS && time->begin_ns > RW_EARLIEST_NS &&
                 time->begin_ns < RW_LATEST_NS - ns;
    time->end_ns = sound ? time->begin_ns + ns : 0;
    return sound;
}

static void note_unusable(struct rw_kineto_file *file)
{
    if (file->unusable++ == 0) {
        file->unusable_line = file->input->line;
        file->unusable_offset = file->input->offset;
    }
}

void rw_kineto_event(struct rw_kineto_file *file, const struct rw_value *value)
{
    const char *phase = rw_value_text(rw_value_get(value, "ph"), "");
    struct event event = {.value = value,
                          .args = rw_value_get(value, "args"),
                          .name = rw_value_text(rw_value_get(value, "name"), "")};
    if (value->type != RW_VALUE_OBJECT)
        note_unusable(file);
    if (strcmp(event.name, "[memory]") == 0)
        take_memory(file, event.args);
    if (strcmp(phase, "X") != 0)
        return;
    const char *category = rw_value_text(rw_value_get(value, "cat"), "");
    event.category = category_of(category);
    bool module = event.category == PYTHON && starts_with(event.name, "nn.Module: ");
    if (event.category == OTHER || (event.category == PYTHON && !module) ||
        (!*category && starts_with(event.name, "PyTorch Profiler")))
        return;
    file->is_kineto |= *category != '\0';
    /* CUPTI gives a record that it could not time a start of zero. */
    bool timed = read_time(value, &event.time);
    if (!timed || (event.category >= KERNEL && event.time.end_ns == 0)) {
        note_unusable(file);
        return;
    }
    file->extent.begin_ns = rw_min(file->extent.begin_ns, event.time.begin_ns);
    file->extent.end_ns = rw_max(file->extent.end_ns, event.time.end_ns);
    if (event.category >= KERNEL) {
        take_activity(file, &event);
        return;
    }
    event.thread = rw_mix_text(0, rw_value_text(rw_value_get(value, "tid"), ""));
    if (file->pid == 0)
        file->pid = rw_value_count(rw_value_get(value, "pid"), INT32_MAX, 0);
    if (module)
        take_module(file, &event, event.name + strlen("nn.Module: "));
    else if (event.category != LAUNCH)
        take_host_event(file, &event);
    else if (correlation_of(event.args) && may_launch(event.name))
        add_span(file, &event,
                 (struct rw_span){.type = RW_SPAN_LAUNCH,
                                  .kind = strstr(event.name, "LaunchKernel") ? RW_NAME_KERNEL : 0,
                                  .link = correlation_of(event.args)});
}
